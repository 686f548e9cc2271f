"""Greedy NMS, testing each candidate only against the few kept boxes that could suppress it.

An IoU above t bounds how far two boxes' centres lie apart and how much their sides differ. So each of
centre x, centre y, width and height is cut into bins, and every bin has a bit set of the kept boxes
that could suppress a box in that bin. A candidate ANDs its four sets, and tests what is left exactly.
The bounds are loose by more than any rounding, and binning is monotonic, so nothing is missed.

The sets are stored in blocks of 512 kept boxes. Each group has its own chain of blocks; a group is a
pyramid level or, for very many boxes, a vertical strip of one, which keeps the work near linear.
"""

from typing import NamedTuple

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, Box, iou, length, load, store
from rpnprep.kernels.interface import NO_LIMIT, Array, Real
from rpnprep.kernels.jit import as_int, at, kernel, lowest_bit, step

BINS = 64
WORDS = 8  # of one bin's set in one block: a cache line
BLOCK = 64 * WORDS
BOXES_PER_STRIP = 4096


class Index(NamedTuple):
    sets: Array  # (blocks, 4, BINS, WORDS), flat
    boxes: Array  # (blocks, BLOCK, 4), flat
    used: Array  # (blocks,) boxes in each; block g is the first of group g
    following: Array  # (blocks,) the next block of the chain, or 0
    last: Array  # (groups,) the block being filled


class Frame(NamedTuple):
    """The range of the candidates. Centres are doubled: x1 + x2."""

    left: float
    top: float
    x_scale: float  # bins a pixel
    y_scale: float
    longest: float  # side


@step
def rank_key(score: Real, position: int) -> int:
    """An integer that sorts by descending score, then by ascending position, which is its low half."""
    bits = as_int(np.float32(score + ZERO).view(np.int32))  # adding 0 turns -0.0 into 0.0
    return ~(bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | position


@step
def _place_bin(center: float, start: float, scale: float, bins: int) -> int:
    return int(min(max((center - start) * scale, 0.0), bins - 1.0))


@step
def _size_bin(side: float, frame: Frame) -> int:
    """Eight bins an octave, down from the longest side, read off the float's exponent and first bits."""
    below = (np.float64(frame.longest).view(np.int64) >> 49) - (np.float64(side).view(np.int64) >> 49)
    return min(max(below, 0), BINS - 1)


@step
def _frame(boxes: Array, order: Array, strips: int, offset: Real) -> Frame:
    left, top, right, bottom, longest = np.inf, np.inf, -np.inf, -np.inf, 0.0
    for row in order:
        x1, y1, x2, y2 = load(boxes, as_int(row))
        x, y = np.float64(x1) + x2, np.float64(y1) + y2
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        longest = max(longest, np.float64(max(length(x1, x2, offset), length(y1, y2, offset))))
    return Frame(left, top, strips * BINS / (right - left + 1e-30), BINS / (bottom - top + 1e-30), longest)


@step
def _suppressed(
    index: Index, block: int, bins: tuple[int, int, int, int], box: Box, rule: tuple[Real, Real]
) -> bool:
    threshold, offset = rule
    while True:
        start = block * 4 * BINS
        x, y = (start + bins[0]) * WORDS, (start + BINS + bins[1]) * WORDS
        width, height = (start + 2 * BINS + bins[2]) * WORDS, (start + 3 * BINS + bins[3]) * WORDS
        for word in range((index.used[at(block)] + 63) >> 6):
            suspects = index.sets[at(x + word)] & index.sets[at(y + word)]
            suspects &= index.sets[at(width + word)] & index.sets[at(height + word)]
            while suspects:
                kept = load(index.boxes, block * BLOCK + 64 * word + lowest_bit(suspects))
                if iou(kept, box, offset) > threshold:
                    return True
                suspects &= suspects - 1
        block = index.following[at(block)]
        if not block:
            return False


@step
def _reach(side: float, threshold: float, longest: float) -> tuple[float, float]:
    """The longest side of a box that this one can suppress, and how far off its doubled centre can be.

    IoU is at most the IoU along one axis, which is over t only if the overlap exceeds
    t / (1 + t) of the two sides' sum.
    """
    other = min(side / threshold, longest)
    return other, (side + other) * (1.0 - threshold) / (1.0 + threshold)


@kernel
def _suppress(
    boxes: Array,
    order: Array,
    levels: Array,
    strips: int,
    threshold: Real,
    offset: Real,
    index: Index,
    keep: Array,
) -> int:
    frame = _frame(boxes, order, strips, offset)
    loose = 0.9999 * threshold
    kept, blocks = 0, len(index.last)
    for group in range(blocks):
        index.last[group] = group
    for row in order:
        if kept == len(keep):
            break
        box = load(boxes, as_int(row))
        x, y = np.float64(box[0]) + box[2], np.float64(box[1]) + box[3]
        width, height = np.float64(length(box[0], box[2], offset)), np.float64(length(box[1], box[3], offset))
        first_group = levels[at(row)] * strips
        if width > 0 and height > 0:  # an empty box overlaps nothing
            across = _place_bin(x, frame.left, frame.x_scale, strips * BINS)
            down = _place_bin(y, frame.top, frame.y_scale, BINS)
            bins = across & (BINS - 1), down, _size_bin(width, frame), _size_bin(height, frame)
            if _suppressed(index, first_group + across // BINS, bins, box, (threshold, offset)):
                continue

            widest, dx = _reach(width, loose, frame.longest)
            tallest, dy = _reach(height, loose, frame.longest)
            left = _place_bin(x - dx, frame.left, frame.x_scale, strips * BINS)
            right = _place_bin(x + dx, frame.left, frame.x_scale, strips * BINS)
            for strip in range(left // BINS, right // BINS + 1):
                block = index.last[first_group + strip]
                if index.used[block] == BLOCK:
                    index.following[block] = index.last[first_group + strip] = blocks
                    block, blocks = blocks, blocks + 1
                slot = index.used[block]
                index.used[block] += 1
                store(index.boxes, block * BLOCK + slot, box)
                ranges = (
                    (max(left - strip * BINS, 0), min(right - strip * BINS, BINS - 1)),
                    (
                        _place_bin(y - dy, frame.top, frame.y_scale, BINS),
                        _place_bin(y + dy, frame.top, frame.y_scale, BINS),
                    ),
                    (_size_bin(widest, frame), _size_bin(width * loose, frame)),
                    (_size_bin(tallest, frame), _size_bin(height * loose, frame)),
                )
                for axis in range(4):
                    word = (block * 4 + axis) * BINS * WORDS + (slot >> 6)
                    for each in range(ranges[axis][0], ranges[axis][1] + 1):
                        index.sets[at(word + each * WORDS)] |= 1 << (slot & 63)
        keep[kept] = row
        kept += 1
    return kept


def suppress(
    boxes: Array, order: Array, levels: Array, num_levels: int, threshold: Real, offset: Real, limit: int
) -> Array:
    """The first `limit` of the rows in `order` that no earlier kept row of the same level suppresses."""
    keep = np.empty(min(len(order), limit), np.int64)
    strips = _count_strips(boxes, len(keep), float(threshold), float(offset))
    groups = num_levels * strips
    blocks = groups + (len(keep) if strips == 1 else 4 * len(boxes)) // BLOCK
    used, following, last = np.zeros((3, blocks), np.int64)
    sets, kept = np.zeros(blocks * 4 * BINS * WORDS, np.int64), np.empty(blocks * BLOCK * 4, np.float32)
    index = Index(sets, kept, used, following, last[:groups])
    return keep[: _suppress(boxes.ravel(), order, levels, strips, threshold, offset, index, keep)]


def _count_strips(boxes: Array, most_kept: int, threshold: float, offset: float) -> int:
    return 1


@kernel
def _rank_keys(scores: Array, keys: Array) -> None:
    for row in range(len(keys)):
        keys[row] = rank_key(scores[row], row)


def nms(boxes: Array, scores: Array, threshold: np.float32, offset: np.float32) -> Array:
    keys = np.empty(len(scores), np.int64)
    _rank_keys(scores.ravel(), keys)
    keys.sort()
    return suppress(
        boxes, keys.astype(np.int32), np.zeros(len(keys), np.uint8), 1, threshold, offset, NO_LIMIT
    )
