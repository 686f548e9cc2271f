"""Greedy NMS: a candidate is tested only against boxes already kept, and the work stops at the limit."""

import numpy as np

from rpnprep.kernels import all_finite
from rpnprep.kernels.cpu.boxes import ZERO, Box, exceeds, length, load, store
from rpnprep.kernels.cpu.nms_few import FEW, suppress_few
from rpnprep.kernels.cpu.nms_index import (
    BINS,
    Frame,
    Index,
    empty_index,
    first_block,
    index_room,
    insert,
    next_suspect,
    place,
    reach,
    words_with_suspects,
)
from rpnprep.kernels.cpu.ranking import rank
from rpnprep.kernels.interface import NO_LIMIT, Array, Real
from rpnprep.kernels.jit import as_int, at, kernel, on_stack, step

BOXES_PER_STRIP = 4096
CHUNK = 48  # candidates, a multiple of 8; on real maps, 128 is a third slower at 6,000 to 300
INT64 = np.dtype(np.int64)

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
    round, in loops that do not branch, and those that are settled drop out: here a block of the index a
    round, and within that a suspect a round.
    """
    hit, bins, blocks, standing = work[0], work[1], work[2], work[3]
    for n in range(len(rows)):
        bins[n], hit[n], standing[n] = place(load(boxes, as_int(rows[n])), frame, rule[1]), 0, n
        blocks[n] = first_block(levels[rows[n]] * strips, bins[n])
    count = len(rows)
    while count:
        _sift_blocks(boxes, rows, count, rule, index, work)
        before, count = count, 0
        for turn in range(before):
            n = standing[at(count)] = standing[turn]
            block = blocks[at(n)] = index.following[at(blocks[at(n)])]
            count += (hit[at(n)] == 0) & (block != 0)


@step
def _sift_blocks(
    boxes: Array, rows: Array, standing_count: int, rule: Rule, index: Index, work: Array
) -> None:
    """Test each standing candidate against the suspects in its present block, one a round."""
    hit, bins, blocks, standing = work[0], work[1], work[2], work[3]
    words, tested, suspects, active = work[4], work[5], work[6], work[7]
    count = 0
    for turn in range(standing_count):
        n = active[at(count)] = standing[turn]
        words[at(n)], tested[at(n)] = words_with_suspects(index, blocks[at(n)], bins[at(n)]), 0
        count += words[at(n)] != 0
    while count:
        for turn in range(count):
            n = at(active[turn])
            suspects[turn], words[n], tested[n] = next_suspect(index, blocks[n], bins[n], words[n], tested[n])
        before, count = count, 0
        for turn in range(before):
            n = active[at(count)] = active[turn]
            lost = exceeds(load(index.boxes, suspects[turn]), load(boxes, as_int(rows[at(n)])), *rule)
            hit[at(n)] = lost
            count += (not lost) & (words[at(n)] != 0)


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
    groups: int,
    strips: int,
    threshold: float,
    offset: float,
    words: Array,
    kept_boxes: Array,
    keep: Array,
) -> int:
    """A chunk at a time: first against the boxes kept from earlier chunks, then among its own."""
    rule, index = (np.float32(threshold), np.float32(offset)), empty_index(groups, words, kept_boxes)
    work, recent = on_stack(np.int64, (8, CHUNK)), on_stack(np.float32, (5, CHUNK))
    recent[:] = ZERO  # _admit computes with whole vectors, and stray subnormal numbers would be slow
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
    groups = num_levels * strips
    room = index_room(groups, len(keep) if strips == 1 else 4 * len(order))
    return keep[
        : _suppress(
            boxes.ravel(), order, levels, groups, strips, float(threshold), float(offset), *room, keep
        )
    ]


@kernel
def _split(dets: Array, boxes: Array, scores: Array) -> None:
    """NumPy is five times slower at copying short rows."""
    for row in range(len(scores)):
        store(boxes, row, (dets[row, 0], dets[row, 1], dets[row, 2], dets[row, 3]))
        scores[row] = dets[row, 4]


def nms(dets: Array, threshold: float, offset: float) -> Array | None:
    count = len(dets)
    if count <= FEW:
        keep = np.empty(count, INT64)
        kept = suppress_few(dets, threshold, offset, keep)
        return keep[:kept] if kept >= 0 else None
    if not all_finite(dets):
        return None
    boxes, scores = np.empty(4 * count, np.float32), np.empty(count, np.float32)
    _split(dets, boxes, scores)
    return suppress(boxes, rank(scores), np.zeros(count, np.uint8), 1, threshold, offset, NO_LIMIT)
