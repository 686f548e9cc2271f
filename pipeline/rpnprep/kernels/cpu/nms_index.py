"""An index of kept boxes that names the few which could suppress a candidate.

An IoU above t bounds how far two boxes' centres lie apart and how much their areas and aspect ratios differ.
So each of these four is cut into bins, and every bin has a bit set of the kept boxes
that could suppress a box in that bin. A candidate ANDs its four sets, and tests what is left exactly.
The bounds are loose by more than any rounding, and binning is monotonic, so nothing is missed.

The sets are stored in blocks of 512 kept boxes. Each group of boxes, such as a pyramid level, has its
own chain of blocks. For very many boxes, each vertical strip of a group has one, which keeps the work
near linear. Suspects come newest first: a box is most often suppressed by one of a similar score.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from rpnprep.kernels.cpu.boxes import Box, length, store
from rpnprep.kernels.jit import as_int, inline, lowest_bit, unsigned
from rpnprep.support.arrays import Array, Real

BIN_BITS = 6
BINS = 1 << BIN_BITS
WORDS = 8  # of one bin's set in one block: a cache line
BLOCK = 64 * WORDS
BLOCK_WORDS = 4 * BINS * WORDS
NO_BLOCK = 2**31 - 1

Four = tuple[int, int, int, int]


class Index(NamedTuple):
    sets: Array  # (blocks, 4, BINS, WORDS), flat
    boxes: Array  # (blocks, BLOCK, 4), flat
    used: Array  # (blocks,) boxes in each; block g is the first of chain g
    previous: Array  # (blocks,) the one before it in its chain, or NO_BLOCK
    last: Array  # (chains + 1,) the block that each chain is filling; then the next free block


class Binning(NamedTuple):
    """How values become bins. Centres are doubled: x1 + x2. Any binning is right; a tight one is fast."""

    left: float
    top: float
    x_scale: float  # bins per pixel
    y_scale: float
    strips: int
    longest: float  # no side is longer


def index_room(chains: int, entries: int) -> tuple[Array, Array]:
    """The memory for `empty_index`."""
    blocks = chains + entries // BLOCK
    return np.zeros(blocks * (BLOCK_WORDS + 3) + WORDS + 1, np.int64), np.empty(
        blocks * BLOCK * 4, np.float32
    )


@inline
def empty_index(chains: int, words: Array, boxes: Array) -> Index:
    blocks = len(boxes) // (4 * BLOCK)
    used = words[:blocks]
    previous = words[blocks : 2 * blocks]
    last = words[2 * blocks : 2 * blocks + chains + 1]
    for chain in range(chains + 1):
        last[chain] = chain
    previous[:chains] = NO_BLOCK
    sets = words[3 * blocks + 1 :]
    return Index(sets[-as_int(sets.ctypes.data) % 64 // 8 :], boxes, used, previous, last)


@inline
def _x_bin(center: float, binning: Binning) -> int:
    """Counted across all the strips."""
    return as_int(
        np.int32(min(max((center - binning.left) * binning.x_scale, 0.0), binning.strips * BINS - 1.0))
    )


@inline
def _y_bin(center: float, binning: Binning) -> int:
    return as_int(np.int32(min(max((center - binning.top) * binning.y_scale, 0.0), BINS - 1.0)))


@inline
def _log_bin(value: float) -> int:
    """Eight bins an octave, read off the float's exponent and first bits. They are used modulo BINS."""
    return as_int(np.float64(value).view(np.int64) >> 49)


@inline
def _log_bins(value: float, factor: float) -> tuple[int, int]:
    """The bins of everything within `factor` of `value`."""
    low = _log_bin(value * (1.0 / factor))
    return low, min(_log_bin(value * factor), low + BINS - 1)


@inline
def _measures(box: Box, offset: Real) -> tuple[float, float, float, float]:
    width, height = length(box[0], box[2], offset), length(box[1], box[3], offset)
    return np.float64(box[0]) + box[2], np.float64(box[1]) + box[3], np.float64(width), np.float64(height)


@inline
def find_lines(box: Box, binning: Binning, offset: Real) -> tuple[int, int, int, int, int]:
    """A box's strip, and where a block has the sets of its four bins."""
    x, y, width, height = _measures(box, offset)
    x_bin, y_bin = _x_bin(x, binning), _y_bin(y, binning)
    area, aspect = _log_bin(width * height), _log_bin(width / height)
    last = BINS - 1
    return (
        x_bin >> BIN_BITS,
        (x_bin & last) * WORDS,
        (BINS + y_bin) * WORDS,
        (2 * BINS + (area & last)) * WORDS,
        (3 * BINS + (aspect & last)) * WORDS,
    )


def _intersect(context: Any, sets: Any, starts: Any, out: Any, place: Any) -> Any:
    """Store at `place` the AND of the WORDS words from each of four `starts`. As bits, which are not 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), WORDS)

        def address(which: int, start: Any) -> Any:
            data = context.make_array(signature.args[which])(context, builder, arguments[which]).data
            return builder.bitcast(builder.gep(data, [start]), line.as_pointer())

        common = ir.Constant(line, [-1] * WORDS)
        for axis in range(4):
            common = builder.and_(
                common, builder.load(address(0, builder.extract_value(arguments[1], axis)), align=8)
            )
        builder.store(common, address(2, arguments[3]), align=8)
        flags = builder.icmp_unsigned("!=", common, ir.Constant(line, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(WORDS)), ir.IntType(64))

    return numba.int64(sets, starts, out, place), generate


intersect: Callable[[Array, Four, Array, int], int] = intrinsic(_intersect)


@inline
def find_suspects(index: Index, block: int, lines: Four, suspects: Array, row: int) -> int:
    """Fill a row of `suspects` with the block's boxes in all four sets.

    Returns one number: the row, above WORDS bits that say which of its words are not 0.
    """
    start = block * BLOCK_WORDS
    starts = start + lines[0], start + lines[1], start + lines[2], start + lines[3]
    return row << WORDS | intersect(index.sets, starts, suspects, row * WORDS)


@inline
def has_suspects(found: int) -> bool:
    return found % (1 << WORDS) != 0


@inline
def take_suspect(suspects: Array, found: int) -> tuple[int, int]:
    """Take the first out of a row of `suspects`: its slot in the block, and what is left of `found`."""
    word = lowest_bit(found)
    place = unsigned((found >> WORDS) * WORDS + word)
    bits = suspects[place]
    suspects[place] = rest = bits & (bits - 1)
    return 64 * word + lowest_bit(bits), found & (found - (rest == 0))


@inline
def _loose(threshold: Real) -> float:
    return 0.9999 * threshold + 1e-60


@inline
def reach(side: float, threshold: Real, longest: float) -> float:
    """How far off, along one axis, the doubled centre of a box that this one suppresses can be.

    IoU is at most the IoU along that axis. This is over t only if the other side is under side / t, and
    the overlap exceeds t / (1 + t) of the two sides' sum.
    """
    loose = _loose(threshold)
    return (side + min(side * (1.0 / loose), longest)) * ((1.0 - loose) / (1.0 + loose))


@inline
def find_spans(box: Box, binning: Binning, threshold: Real, offset: Real, spans: Array, place: int) -> None:
    """Fill a column of (8, N) `spans` with the first and last of the bins in which `box` could suppress."""
    x, y, width, height = _measures(box, offset)
    dx, dy = reach(width, threshold, binning.longest), reach(height, threshold, binning.longest)
    # If one box is p times as wide and the other q times as tall, IoU is at most 1 / (p + q - 1).
    max_area_ratio = 1.0 / _loose(threshold)
    spans[0, place], spans[1, place] = _x_bin(x - dx, binning), _x_bin(x + dx, binning)
    spans[2, place], spans[3, place] = _y_bin(y - dy, binning), _y_bin(y + dy, binning)
    spans[4, place], spans[5, place] = _log_bins(width * height, max_area_ratio)
    spans[6, place], spans[7, place] = _log_bins(width / height, (0.5 + 0.5 * max_area_ratio) ** 2)


@inline
def insert(index: Index, first_chain: int, box: Box, offset: Real, spans: Array) -> None:
    """`spans` is the box's column from `find_spans`."""
    if not (length(box[0], box[2], offset) > 0 and length(box[1], box[3], offset) > 0):
        return  # an empty box suppresses nothing
    left, right = as_int(spans[0]), as_int(spans[1])
    for strip in range(left // BINS, right // BINS + 1):
        block = index.last[first_chain + strip]
        if index.used[block] == BLOCK:
            index.previous[index.last[-1]] = block
            block = index.last[first_chain + strip] = index.last[-1]
            index.last[-1] += 1
        index.used[block] += 1
        slot = BLOCK - index.used[block]
        store(index.boxes, block * BLOCK + slot, box)
        word = block * BLOCK_WORDS + (slot >> 6)
        bit = 1 << (slot & 63)
        _set(index.sets, word, (max(left - strip * BINS, 0), min(right - strip * BINS, BINS - 1)), bit)
        for axis in range(1, 4):
            _set(
                index.sets,
                word + axis * BINS * WORDS,
                (as_int(spans[2 * axis]), as_int(spans[2 * axis + 1])),
                bit,
            )


@inline
def _set(sets: Array, word: int, bins: tuple[int, int], bit: int) -> None:
    first, last = bins
    if last - first < 3:
        for ahead in range(3):
            sets[unsigned(word + min(first + ahead, last) % BINS * WORDS)] |= bit
        return
    # Four at a time, some of them twice, which spares most of the mispredicted loop exits.
    for each in range(first, last + 1, 4):
        start = min(each, last - 3) * WORDS
        for ahead in range(4):
            sets[unsigned(word + (start + ahead * WORDS) % (BINS * WORDS))] |= bit
