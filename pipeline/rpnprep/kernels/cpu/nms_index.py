"""An index of kept boxes that names the few which could suppress a candidate.

An IoU above t bounds how far two boxes' centres lie apart and how much their sides differ. So each of
centre x, centre y, width and height is cut into bins, and every bin has a bit set of the kept boxes
that could suppress a box in that bin. A candidate ANDs its four sets, and tests what is left exactly.
The bounds are loose by more than any rounding, and binning is monotonic, so nothing is missed.

The sets are stored in blocks of 512 kept boxes. Each group has its own chain of blocks. A group is a
pyramid level or, for very many boxes, a vertical strip of one, which keeps the work near linear.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from rpnprep.kernels.cpu.boxes import Box, length, load, store, suppresses
from rpnprep.kernels.interface import Array, Real
from rpnprep.kernels.jit import as_int, at, lowest_bit, step

BINS = 64
WORDS = 8  # of one bin's set in one block: a cache line
BLOCK = 64 * WORDS
BLOCK_WORDS = 4 * BINS * WORDS

Four = tuple[int, int, int, int]


class Index(NamedTuple):
    sets: Array  # (blocks, 4, BINS, WORDS), flat
    boxes: Array  # (blocks, BLOCK, 4), flat
    used: Array  # (blocks,) boxes in each; block g is the first of group g
    following: Array  # (blocks,) the next block of the chain, or 0
    last: Array  # (groups + 1,) the block that each group is filling; then the next free block


class Frame(NamedTuple):
    """How values become bins. Centres are doubled: x1 + x2. Any frame is right; a tight one is fast."""

    left: float
    top: float
    x_scale: float  # bins a pixel
    y_scale: float
    strips: int
    longest: float  # no side is longer


def empty_index(groups: int, entries: int) -> Index:
    blocks = groups + entries // BLOCK
    sets, links = np.zeros(blocks * BLOCK_WORDS + WORDS, np.int64), np.zeros((2, blocks), np.int64)
    aligned = sets[-sets.ctypes.data % 64 // 8 :]
    return Index(aligned, np.empty(blocks * BLOCK * 4, np.float32), links[0], links[1], np.arange(groups + 1))


@step
def _x_bin(center: float, frame: Frame) -> int:
    """Counted across all the strips."""
    return int(min(max((center - frame.left) * frame.x_scale, 0.0), frame.strips * BINS - 1.0))


@step
def _y_bin(center: float, frame: Frame) -> int:
    return int(min(max((center - frame.top) * frame.y_scale, 0.0), BINS - 1.0))


@step
def _size_bin(side: float, frame: Frame) -> int:
    """Eight bins an octave, down from the longest side, read off the float's exponent and first bits."""
    longest, own = np.float64(frame.longest).view(np.int64), np.float64(side).view(np.int64)
    return min(max(as_int(longest >> 49) - as_int(own >> 49), 0), BINS - 1)


@step
def _measures(box: Box, offset: Real) -> tuple[float, float, float, float]:
    width, height = length(box[0], box[2], offset), length(box[1], box[3], offset)
    return np.float64(box[0]) + box[2], np.float64(box[1]) + box[3], np.float64(width), np.float64(height)


@step
def place(box: Box, frame: Frame, offset: Real) -> int:
    """A box's four bins, packed: height, width and y a byte each, then x."""
    x, y, width, height = _measures(box, offset)
    return (
        _x_bin(x, frame) << 24
        | _y_bin(y, frame) << 16
        | _size_bin(width, frame) << 8
        | _size_bin(height, frame)
    )


def _shared_words(context: Any, sets: Any, starts: Any) -> Any:
    """As bits, which of the WORDS words from each of four `starts` have a bit in common: one vector AND."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        line = ir.VectorType(ir.IntType(64), WORDS)
        common = ir.Constant(line, [-1] * WORDS)
        for axis in range(4):
            address = builder.gep(data, [builder.extract_value(arguments[1], axis)])
            common = builder.and_(common, builder.load(builder.bitcast(address, line.as_pointer()), align=8))
        flags = builder.icmp_unsigned("!=", common, ir.Constant(line, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(WORDS)), ir.IntType(64))

    return numba.int64(sets, starts), generate


shared_words: Callable[[Array, Four], int] = intrinsic(_shared_words)


@step
def is_suppressed(index: Index, first_group: int, box: Box, bins: int, threshold: Real, offset: Real) -> bool:
    sets, block = index.sets, first_group + (bins >> 24) // BINS
    while True:
        start = block * BLOCK_WORDS
        x, y = start + ((bins >> 24) % BINS) * WORDS, start + (BINS + (bins >> 16 & 255)) * WORDS
        width, height = (
            start + (2 * BINS + (bins >> 8 & 255)) * WORDS,
            start + (3 * BINS + (bins & 255)) * WORDS,
        )
        words = shared_words(sets, (x, y, width, height))
        tested = 0
        # One loop for words and bits alike, so that the only branches to mispredict are its two exits.
        while words:
            word = lowest_bit(words)
            suspects = (
                sets[at(x + word)] & sets[at(y + word)] & sets[at(width + word)] & sets[at(height + word)]
            )
            suspects &= ~tested
            if suppresses(
                load(index.boxes, block * BLOCK + 64 * word + lowest_bit(suspects)), box, threshold, offset
            ):
                return True
            more = -as_int(suspects & (suspects - 1) != 0)  # all ones while this word has other suspects
            tested = (tested | (suspects & -suspects)) & more
            words &= (words - 1) | more
        block = index.following[at(block)]
        if not block:
            return False


@step
def reach(side: float, threshold: float, longest: float) -> tuple[float, float]:
    """The longest side of a box that this one can suppress, and how far off its doubled centre can be.

    IoU is at most the IoU along one axis, which is over t only if the overlap exceeds t / (1 + t) of
    the two sides' sum.
    """
    loose = 0.9999 * threshold
    other = min(side * (1.0 / loose), longest)
    return other, (side + other) * ((1.0 - loose) / (1.0 + loose))


@step
def insert(index: Index, first_group: int, box: Box, frame: Frame, threshold: Real, offset: Real) -> None:
    x, y, width, height = _measures(box, offset)
    if not (width > 0 and height > 0):  # an empty box suppresses nothing
        return
    (widest, dx), (tallest, dy) = (
        reach(width, threshold, frame.longest),
        reach(height, threshold, frame.longest),
    )
    left, right = _x_bin(x - dx, frame), _x_bin(x + dx, frame)
    ys = _y_bin(y - dy, frame), _y_bin(y + dy, frame)
    widths = _size_bin(widest, frame), _size_bin(0.9999 * threshold * width, frame)
    heights = _size_bin(tallest, frame), _size_bin(0.9999 * threshold * height, frame)
    for strip in range(left // BINS, right // BINS + 1):
        block = index.last[first_group + strip]
        if index.used[block] == BLOCK:
            index.following[block] = index.last[first_group + strip] = index.last[-1]
            block = index.last[-1]
            index.last[-1] += 1
        slot = index.used[block]
        index.used[block] += 1
        store(index.boxes, block * BLOCK + slot, box)
        word, bit = block * BLOCK_WORDS + (slot >> 6), 1 << (slot & 63)
        _set(index.sets, word, (max(left - strip * BINS, 0), min(right - strip * BINS, BINS - 1)), bit)
        _set(index.sets, word + BINS * WORDS, ys, bit)
        _set(index.sets, word + 2 * BINS * WORDS, widths, bit)
        _set(index.sets, word + 3 * BINS * WORDS, heights, bit)


@step
def _set(sets: Array, word: int, bins: tuple[int, int], bit: int) -> None:
    # Four at a time, the last repeated, which spares most of the mispredicted loop exits.
    for each in range(bins[0], bins[1] + 1, 4):
        for ahead in range(4):
            sets[at(word + min(each + ahead, bins[1]) * WORDS)] |= bit
