"""Greedy NMS: a candidate is tested only against boxes already kept, and the work stops at the limit."""

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, iou, length, load
from rpnprep.kernels.cpu.nms_index import (
    BINS,
    Frame,
    Index,
    best_suspect,
    empty_index,
    first_block,
    insert,
    is_suppressed,
    place,
    reach,
)
from rpnprep.kernels.cpu.ranking import COUNT_UP_TO, rank, rank_by_counting
from rpnprep.kernels.interface import NO_LIMIT, Array, Real
from rpnprep.kernels.jit import as_int, at, kernel, step

BOXES_PER_STRIP = 4096
CHUNK = 256  # candidates whose bins are worked out together, ahead of the branches that would stall them


@step
def _frame(boxes: Array, order: Array, strips: int, threshold: Real, offset: Real) -> Frame:
    """The centres' range comes from a sample. There are as many of `strips` as boxes seldom straddle."""
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for row in order[:: len(order) // 256 + 1]:
        x1, y1, x2, y2 = load(boxes, as_int(row))
        x, y = np.float64(x1) + x2, np.float64(y1) + y2
        left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
    bits = 0  # positive floats order as their bits do, and a maximum of integers vectorises
    for row in range(len(boxes) // 4):
        x1, y1, x2, y2 = load(boxes, row)
        bits = max(
            bits, as_int(np.float32(max(length(x1, x2, offset), length(y1, y2, offset))).view(np.int32))
        )
    longest = np.float64(np.int32(bits).view(np.float32))

    if strips > 1:
        spans = 1e-30
        for row in order:
            x1, _, x2, _ = load(boxes, as_int(row))
            spans += 2 * reach(np.float64(max(length(x1, x2, offset), ZERO)), threshold, longest)
        # No narrower than the mean span, so the boxes enter at most three strips each, on average.
        strips = int(max(1.0, min(float(strips), (right - left) * len(order) / spans)))
    return Frame(
        left, top, strips * BINS / (right - left + 1e-30), BINS / (bottom - top + 1e-30), strips, longest
    )


@kernel
def _suppress(
    boxes: Array,
    order: Array,
    levels: Array,
    strips: int,
    threshold: Real,
    offset: Real,
    index: Index,
    scratch: Array,
    keep: Array,
) -> int:
    frame, kept = _frame(boxes, order, strips, threshold, offset), 0
    bins, left = scratch[0], scratch[1]
    for start in range(0, len(order), CHUNK):
        rows = order[start : start + CHUNK]
        for n in range(len(rows)):
            bins[n] = place(load(boxes, as_int(rows[n])), frame, offset)
        # Most candidates fall to the first box that they are tested against. Sifting those out with no
        # branch lets the processor overlap the tests.
        remaining = 0
        for n in range(len(rows)):
            box, own = load(boxes, as_int(rows[n])), bins[n]
            suspect = best_suspect(index, first_block(levels[rows[n]] * strips, own), own)
            bins[at(remaining)], left[at(remaining)] = own, rows[n]
            remaining += not iou(suspect, box, offset) > threshold

        for n in range(remaining):
            box, group = load(boxes, left[n]), levels[at(left[n])] * strips
            if not is_suppressed(index, first_block(group, bins[n]), box, bins[n], threshold, offset):
                insert(index, group, box, frame, threshold, offset)
                keep[kept] = left[n]
                kept += 1
                if kept == len(keep):
                    return kept
    return kept


def suppress(
    boxes: Array, order: Array, levels: Array, num_levels: int, threshold: Real, offset: Real, limit: int
) -> Array:
    """The first `limit` of the rows in `order` that no earlier kept row of the same level suppresses."""
    keep = np.empty(min(len(order), limit), np.int64)
    strips = len(keep) // BOXES_PER_STRIP + 1
    index = empty_index(num_levels * strips, len(keep) if strips == 1 else 4 * len(order))
    scratch = np.empty((2, CHUNK), np.int64)
    return keep[: _suppress(boxes.ravel(), order, levels, strips, threshold, offset, index, scratch, keep)]


@kernel
def _suppress_few(boxes: Array, scores: Array, threshold: Real, offset: Real, scratch: Array) -> int:
    """With so few boxes, testing every kept one in a vector loop costs less than setting up an index.

    One call and one allocation, since each costs as much as the work. The result is left in `scratch[0]`.
    """
    keep, order = scratch[0], scratch[1][: len(scores)]
    rank_by_counting(scores, keep, order)
    x1, y1, x2, y2 = (
        scratch[2].view(np.float32),
        scratch[3].view(np.float32),
        scratch[4].view(np.float32),
        scratch[5].view(np.float32),
    )
    kept = 0
    for row in order:
        box, hits = (boxes[at(row), 0], boxes[at(row), 1], boxes[at(row), 2], boxes[at(row), 3]), False
        for slot in range(kept):
            hits |= iou((x1[slot], y1[slot], x2[slot], y2[slot]), box, offset) > threshold
        x1[at(kept)], y1[at(kept)], x2[at(kept)], y2[at(kept)] = box
        keep[at(kept)] = row
        kept += not hits
    return kept


def nms(boxes: Array, scores: Array, threshold: np.float32, offset: np.float32) -> Array:
    if len(scores) <= COUNT_UP_TO:
        scratch = np.empty((6, len(scores)), np.int64)
        return scratch[0, : _suppress_few(boxes, scores, threshold, offset, scratch)]
    return suppress(
        boxes, rank(scores.ravel()), np.zeros(len(scores), np.uint8), 1, threshold, offset, NO_LIMIT
    )
