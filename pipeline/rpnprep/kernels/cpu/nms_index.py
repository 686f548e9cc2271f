"""An index of kept boxes that names the few which could suppress a candidate.

An IoU above t bounds how far two boxes' centres lie apart and how much their areas and aspect ratios differ.
So each of these four is cut into bins, and every bin has a bit set of the kept boxes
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

from rpnprep.kernels.cpu.boxes import Box, length, store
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


def index_room(groups: int, entries: int) -> tuple[Array, Array]:
    """The memory for `empty_index`."""
    blocks = groups + entries // BLOCK
    return np.zeros(blocks * (BLOCK_WORDS + 3) + WORDS + 1, np.int64), np.empty(
        blocks * BLOCK * 4, np.float32
    )


@step
def empty_index(groups: int, words: Array, boxes: Array) -> Index:
    blocks = len(boxes) // (4 * BLOCK)
    used, following, last = (
        words[:blocks],
        words[blocks : 2 * blocks],
        words[2 * blocks : 2 * blocks + groups + 1],
    )
    for group in range(groups + 1):
        last[group] = group
    sets = words[3 * blocks + 1 :]
    return Index(sets[-as_int(sets.ctypes.data) % 64 // 8 :], boxes, used, following, last)


@step
def _x_bin(center: float, frame: Frame) -> int:
    """Counted across all the strips."""
    return int(min(max((center - frame.left) * frame.x_scale, 0.0), frame.strips * BINS - 1.0))


@step
def _y_bin(center: float, frame: Frame) -> int:
    return int(min(max((center - frame.top) * frame.y_scale, 0.0), BINS - 1.0))


@step
def _log_bin(value: float) -> int:
    """Eight bins an octave, read off the float's exponent and first bits. They are used modulo BINS."""
    return as_int(np.float64(value).view(np.int64) >> 49)


@step
def _log_bins(value: float, factor: float) -> tuple[int, int]:
    """The bins of everything within `factor` of `value`."""
    low = _log_bin(value * (1.0 / factor))
    return low, min(_log_bin(value * factor), low + BINS - 1)


@step
def _measures(box: Box, offset: Real) -> tuple[float, float, float, float]:
    width, height = length(box[0], box[2], offset), length(box[1], box[3], offset)
    return np.float64(box[0]) + box[2], np.float64(box[1]) + box[3], np.float64(width), np.float64(height)


@step
def place(box: Box, frame: Frame, offset: Real) -> int:
    """A box's bins, packed: aspect ratio, area and y a byte each, then x."""
    x, y, width, height = _measures(box, offset)
    area, aspect = _log_bin(width * height) % BINS, _log_bin(width / height) % BINS
    return _x_bin(x, frame) << 24 | _y_bin(y, frame) << 16 | area << 8 | aspect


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
def _lines(block: int, bins: int) -> Four:
    """Where a block has the sets of these packed bins."""
    start = block * 4 * BINS
    x, y, area, aspect = (bins >> 24) % BINS, bins >> 16 & 255, bins >> 8 & 255, bins & 255
    return (
        (start + x) * WORDS,
        (start + BINS + y) * WORDS,
        (start + 2 * BINS + area) * WORDS,
        (start + 3 * BINS + aspect) * WORDS,
    )


@step
def _suspects(sets: Array, lines: Four, word: int) -> int:
    x, y, area, aspect = lines
    return sets[at(x + word)] & sets[at(y + word)] & sets[at(area + word)] & sets[at(aspect + word)]


@step
def first_block(first_group: int, bins: int) -> int:
    return first_group + (bins >> 24) // BINS


@step
def words_with_suspects(index: Index, block: int, bins: int) -> int:
    return shared_words(index.sets, _lines(block, bins))


@step
def next_suspect(index: Index, block: int, bins: int, words: int, tested: int) -> tuple[int, int, int]:
    """A row of `index.boxes`, then what is left of `words`, and the bits tested in the first of them."""
    word = lowest_bit(words)
    suspects = _suspects(index.sets, _lines(block, bins), word) & ~tested
    more = -as_int(suspects & (suspects - 1) != 0)  # all ones while this word has other suspects
    row = block * BLOCK + 64 * word + lowest_bit(suspects)
    return row, words & ((words - 1) | more), (tested | (suspects & -suspects)) & more


@step
def _loose(threshold: Real) -> float:
    return 0.9999 * threshold + 1e-60


@step
def reach(side: float, threshold: Real, longest: float) -> float:
    """How far off, along one axis, the doubled centre of a box that this one suppresses can be.

    IoU is at most the IoU along that axis. This is over t only if the other side is under side / t, and
    the overlap exceeds t / (1 + t) of the two sides' sum.
    """
    loose = _loose(threshold)
    return (side + min(side * (1.0 / loose), longest)) * ((1.0 - loose) / (1.0 + loose))


@step
def insert(index: Index, first_group: int, box: Box, frame: Frame, threshold: Real, offset: Real) -> None:
    x, y, width, height = _measures(box, offset)
    if not (width > 0 and height > 0):  # an empty box suppresses nothing
        return
    dx, dy = reach(width, threshold, frame.longest), reach(height, threshold, frame.longest)
    left, right = _x_bin(x - dx, frame), _x_bin(x + dx, frame)
    ys = _y_bin(y - dy, frame), _y_bin(y + dy, frame)
    # If one box is p times as wide and the other q times as tall, IoU is at most 1 / (p + q - 1).
    most = 1.0 / _loose(threshold)
    areas, aspects = _log_bins(width * height, most), _log_bins(width / height, (0.5 + 0.5 * most) ** 2)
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
        _set(index.sets, word + 2 * BINS * WORDS, areas, bit)
        _set(index.sets, word + 3 * BINS * WORDS, aspects, bit)


@step
def _set(sets: Array, word: int, bins: tuple[int, int], bit: int) -> None:
    # Four at a time, the last repeated, which spares most of the mispredicted loop exits.
    for each in range(bins[0], bins[1] + 1, 4):
        for ahead in range(4):
            sets[at(word + min(each + ahead, bins[1]) % BINS * WORDS)] |= bit
