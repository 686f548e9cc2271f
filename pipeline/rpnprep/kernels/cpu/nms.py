"""Greedy NMS: a candidate is tested only against boxes already kept, and the work stops at the limit."""

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, Box, exceeds, length, load, store
from rpnprep.kernels.cpu.nms_index import (
    BINS,
    Frame,
    Index,
    empty_index,
    insert,
    next_suspect,
    place,
    reach,
    start_search,
)
from rpnprep.kernels.cpu.ranking import rank, rank_by_counting
from rpnprep.kernels.interface import NO_LIMIT, Array, Real
from rpnprep.kernels.jit import as_int, at, kernel, step

BOXES_PER_STRIP = 4096
# Both are multiples of the 8 that _admit rounds up to.
FEW = 256  # boxes that need no index
CHUNK = 64  # candidates; 32 to 128 time within 3% of each other on real maps

Rule = tuple[Real, Real]  # the threshold, and the offset of a width


@step
def _frame(boxes: Array, order: Array, strips: int, threshold: Real, offset: Real) -> Frame:
    """The centres' range comes from a sample. There are as many of `strips` as boxes seldom straddle."""
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for row in order[:: len(order) // 128 + 1]:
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


@step
def _sift(
    boxes: Array, rows: Array, levels: Array, strips: int, frame: Frame, rule: Rule, index: Index, work: Array
) -> None:
    """Set `work[0]` to which of `rows` some box of the index suppresses.

    One candidate's tests would be a chain of branches that cannot be predicted. So all take one step a
    round, in loops that do not branch, and those that are settled drop out.
    """
    hit, bins, blocks, words, tested, suspects, active = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
        work[6],
    )
    for n in range(len(rows)):
        bins[n], active[n] = place(load(boxes, as_int(rows[n])), frame, rule[1]), n
    for n in range(len(rows)):
        blocks[n], words[n], tested[n] = start_search(index, levels[rows[n]] * strips, bins[n])
    count = len(rows)
    while count:
        for turn in range(count):
            n = at(active[turn])
            suspects[turn], search = next_suspect(index, bins[n], (blocks[n], words[n], tested[n]))
            blocks[n], words[n], tested[n] = search
        for turn in range(count):
            n = at(active[turn])
            hit[n] = exceeds(load(index.boxes, suspects[turn]), load(boxes, as_int(rows[n])), *rule)
        before, count = count, 0
        for turn in range(before):
            n = active[at(count)] = active[turn]
            count += (hit[at(n)] == 0) & (blocks[at(n)] >= 0)


@step
def _admit(recent: Array, count: int, box: Box, level: Real, rule: Rule) -> bool:
    """Whether none of the `count` recent boxes of its level suppresses `box`. It is written after them.

    `recent` has a row for each coordinate and one for the level, so that the loop vectorises.
    """
    x1, y1, x2, y2, levels, hit = recent[0], recent[1], recent[2], recent[3], recent[4], False
    for slot in range((count + 7) & ~7):  # in whole vectors
        hit |= (
            exceeds((x1[slot], y1[slot], x2[slot], y2[slot]), box, *rule)
            & (levels[slot] == level)
            & (slot < count)
        )
    x1[at(count)], y1[at(count)], x2[at(count)], y2[at(count)], levels[at(count)] = *box, level
    return not hit


@kernel
def _suppress(
    boxes: Array,
    order: Array,
    levels: Array,
    strips: int,
    rule: Rule,
    index: Index,
    work: Array,
    recent: Array,
    keep: Array,
) -> int:
    """A chunk at a time: first against the boxes kept from earlier chunks, then among its own."""
    frame, kept = _frame(boxes, order, strips, *rule), 0
    for start in range(0, len(order), CHUNK):
        rows, count, admitted = order[start : start + CHUNK], 0, as_int(0)
        _sift(boxes, rows, levels, strips, frame, rule, index, work)
        for n in range(len(rows)):
            work[1, at(count)] = rows[n]
            count += work[0, n] == 0
        for row in work[1, :count]:
            keep[kept + admitted] = row
            admitted += _admit(recent, admitted, load(boxes, row), np.float32(levels[at(row)]), rule)
            if kept + admitted == len(keep):
                return len(keep)
        for row in keep[kept : kept + admitted]:
            insert(index, levels[at(row)] * strips, load(boxes, row), frame, *rule)
        kept += admitted
    return kept


def suppress(
    boxes: Array, order: Array, levels: Array, num_levels: int, threshold: Real, offset: Real, limit: int
) -> Array:
    """The first `limit` of the rows in `order` that no earlier kept row of the same level suppresses."""
    keep = np.empty(min(len(order), limit), np.int64)
    strips = len(keep) // BOXES_PER_STRIP + 1
    index = empty_index(num_levels * strips, len(keep) if strips == 1 else 4 * len(order))
    scratch = np.empty((7, CHUNK), np.int64), np.zeros((5, CHUNK), np.float32)
    return keep[: _suppress(boxes.ravel(), order, levels, strips, (threshold, offset), index, *scratch, keep)]


@kernel
def _suppress_few(
    boxes: Array, scores: Array, threshold: Real, offset: Real, work: Array, recent: Array
) -> int:
    """Sort and suppress in one call, which costs as much as the work. Fills `work[0]`."""
    keep, order, kept = work[0], work[1], as_int(0)
    rank_by_counting(scores, keep, order)
    for row in order:
        box, keep[at(kept)] = (
            (boxes[at(row), 0], boxes[at(row), 1], boxes[at(row), 2], boxes[at(row), 3]),
            row,
        )
        kept += _admit(recent, kept, box, ZERO, (threshold, offset))
    return kept


@kernel
def _pack(boxes: Array, scores: Array, packed: Array, own: Array) -> None:
    """Contiguous copies. NumPy is five times slower at copying short rows."""
    for row in range(len(own)):
        store(packed, row, (boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]))
        own[row] = scores[row]


def nms(boxes: Array, scores: Array, threshold: np.float32, offset: np.float32) -> Array:
    if len(scores) <= FEW:
        work, recent = np.empty((2, len(scores)), np.int64), np.empty((5, FEW), np.float32)
        return work[0, : _suppress_few(boxes, scores, threshold, offset, work, recent)]
    packed, own, levels = (
        np.empty(boxes.shape, np.float32),
        np.empty(len(scores), np.float32),
        np.zeros(len(scores), np.uint8),
    )
    _pack(boxes, scores, packed.ravel(), own)
    return suppress(packed, rank(own), levels, 1, threshold, offset, NO_LIMIT)
