"""Label anchors by the rule in `ops/anchor_targets.py`, without an anchors x objects matrix.

Each object visits only the anchors that can reach the background threshold or its own best IoU, and
leaves marks on them (`_visit`). One pass over the marked anchors, in index order, then turns marks into
labels (`_label`). An unmarked anchor is background, if it passes the border and padding rules.
"""

from typing import NamedTuple

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, Box, area, flat_boxes, intersection, iou, length, load, store
from rpnprep.kernels.cpu.coder import encode_box
from rpnprep.kernels.cpu.scratch import PerThread
from rpnprep.kernels.cpu.windows import anchor_at, axes, index_at, needed_area, sure_iou, window
from rpnprep.kernels.interface import AnchorMatches, AnchorRule, Coder, Grids, GroundTruth
from rpnprep.kernels.jit import add, as_int, bit_set, inline, kernel, lowest_bit, unsigned
from rpnprep.support.arrays import Array, Real

SPARE_ROOM = 1 << 18  # for listed anchors, beyond one image's worst case; more takes another call

STRONG = 1  # at least the foreground threshold with some object
CLAIMED = 2  # tied for some object's best
MASKED = 4  # on a difficult object
COVERED = 8  # touches a don't-care area


class Marks(NamedTuple):
    """Scratch, by anchor index. The bit sets and `flags` are zero between images."""

    near: Array  # bit set of anchors at the background threshold or above with some object
    touched: Array  # bit set of the few anchors with flags
    flags: Array
    best_iou: Array  # valid where STRONG, like best_gt
    best_gt: Array
    claimer: Array  # valid where CLAIMED
    cover: Array  # valid where COVERED: the share of the anchor in don't-care areas
    ties: Array  # the current object's best anchors; ~index for one that fails the border rule
    rows: Array  # (2, rows), for the current object and plane: the height shared, and the anchor's


@inline
def _mark(marks: Marks, index: int, flag: int) -> None:
    add(marks.touched, index)
    marks.flags[unsigned(index)] |= flag


@inline
def _visit(base: Array, planes: Array, box: Box, gt: int, mask: bool, rule: AnchorRule, marks: Marks) -> Real:
    """Mark the anchors of one object, and return its best IoU. `mask` says that it is difficult."""
    best_iou_bound = 0.0
    for shape in range(len(planes)):
        x, y = axes(load(base, shape), planes[shape], box, rule.offset, rule.border_after_matching)
        best_iou_bound = max(best_iou_bound, sure_iou(x, y))
    min_iou_to_visit = min(best_iou_bound, np.float64(rule.bg_threshold))
    # Below this, an anchor is neither the best nor strong.
    min_iou_to_record = min(0.9999 * best_iou_bound, np.float64(rule.fg_threshold))

    best = type(rule.offset)(0)
    ties = 0
    own_area = area(box, rule.offset)
    for shape in range(len(planes)):
        plane = planes[shape]
        cell = load(base, shape)
        x, y = axes(cell, plane, box, rule.offset, rule.border_after_matching)
        needed = needed_area(x, y, min_iou_to_visit)
        left, right = window(x, needed / (y.max_overlap + y.slack))
        if left >= right:
            continue
        # What depends only on the row is computed once, by the operations that `iou` would use.
        heights, sides = marks.rows[0], marks.rows[1]
        top, bottom = window(y, needed / (x.max_overlap + x.slack))
        for row in range(top, bottom):
            _, y1, _, y2 = anchor_at(cell, plane, row, 0)
            heights[unsigned(row)] = max(length(max(y1, box[1]), min(y2, box[3]), rule.offset), ZERO)
            sides[unsigned(row)] = length(y1, y2, rule.offset)
        # Trimming the window's corners would cost more, in mispredicted loop exits, than it saves.
        row0, down = as_int(plane.row0), as_int(plane.cols) * plane.per_cell
        for col in range(left, right):
            x1, _, x2, _ = anchor_at(cell, plane, 0, col)
            width, side = length(max(x1, box[0]), min(x2, box[2]), rule.offset), length(x1, x2, rule.offset)
            if width <= ZERO:
                continue
            inside_rows = unsigned(plane.row1 - row0 if plane.col0 <= col < plane.col1 else 0)
            index = index_at(plane, top - 1, col)
            for row in range(top, bottom):
                index += down
                shared = width * heights[unsigned(row)]
                overlap = shared / (side * sides[unsigned(row)] + own_area - shared)
                inside = unsigned(row - row0) < inside_rows
                is_near = as_int((overlap >= rule.bg_threshold) & inside)
                marks.near[unsigned(index >> 6)] |= is_near << (index & 63)
                if overlap < min_iou_to_record:
                    continue
                if overlap >= best:
                    ties = 1 if overlap > best else ties + 1
                    best = overlap
                    marks.ties[unsigned(ties - 1)] = index if inside else ~index
                if overlap >= rule.fg_threshold and inside:
                    if not marks.flags[index] & STRONG or overlap > marks.best_iou[index]:
                        marks.best_iou[index], marks.best_gt[index] = overlap, gt
                    _mark(marks, index, STRONG | (MASKED if mask else 0))

    if best > ZERO:
        _claim(marks.ties[:ties], gt, best >= rule.best_anchor_min_iou, mask, marks)
    return best


@inline
def _claim(ties: Array, gt: int, claim: bool, mask: bool, marks: Marks) -> None:
    first = ties[0]
    for tie in ties:
        if max(tie, ~tie) < max(first, ~first):
            first = tie
        if claim and tie >= 0:
            _mark(marks, as_int(tie), CLAIMED)
            marks.claimer[tie] = gt
    if mask and first >= 0:
        _mark(marks, as_int(first), MASKED)


@inline
def _cover(base: Array, planes: Array, box: Box, rule: AnchorRule, marks: Marks) -> None:
    """Add one don't-care area's share of each anchor that it touches."""
    for shape in range(len(planes)):
        plane = planes[shape]
        cell = load(base, shape)
        x, y = axes(cell, plane, box, rule.offset, False)
        (left, right), (top, bottom) = window(x, np.float64(0)), window(y, np.float64(0))
        for row in range(top, bottom):
            for col in range(left, right):
                anchor = anchor_at(cell, plane, row, col)
                index = index_at(plane, row, col)
                share = intersection(anchor, box, rule.offset) / area(anchor, rule.offset)
                marks.cover[index] = marks.cover[index] + share if marks.flags[index] & COVERED else share
                _mark(marks, index, COVERED)


@inline
def _anchor(base: Array, planes: Array, index: int) -> Box:
    shape = 0  # the first of the anchor's level
    while index >= index_at(planes[shape], as_int(planes[shape].rows), 0):
        shape += planes[shape].per_cell
    plane = planes[shape]
    cell, within = divmod(index - plane.first, plane.per_cell)
    return anchor_at(load(base, shape + within), plane, cell // plane.cols, cell % plane.cols)


@inline
def _own_best(anchor: Box, boxes: Array, offset: Real) -> int:
    """The first best object of a claimed anchor. Its window may have missed the anchor, so all are tried."""
    # IoUs order as their bits do. Two reductions of integers vectorise, which a crowded image needs.
    count = len(boxes) // 4
    best = 0
    best_gt = count
    for gt in range(count):
        best = max(best, _iou_bits(anchor, load(boxes, gt), offset))
    for gt in range(count):
        best_gt = min(best_gt, gt if _iou_bits(anchor, load(boxes, gt), offset) == best else count)
    return best_gt


@inline
def _iou_bits(a: Box, b: Box, offset: Real) -> int:
    return as_int(np.float64(iou(a, b, offset)).view(np.int64))


@inline
def _label(
    base: Array,
    planes: Array,
    boxes: Array,
    rule: AnchorRule,
    coder: Coder,
    marks: Marks,
    out: AnchorMatches,
    ends: tuple[int, int],
    anchors: int,
) -> tuple[int, int]:
    """Append one image's foreground and ignored anchors to `out` at `ends`, and clear the marks."""
    fg, ignored = ends
    for word in range(anchors // 64 + 1):
        near = marks.near[word]
        touched = marks.touched[word]
        if not near | touched:
            continue
        marks.near[word] = marks.touched[word] = 0
        ignored_bits = near
        while touched:
            index = 64 * word + lowest_bit(touched)
            bit = touched & -touched
            touched ^= bit
            flags = marks.flags[unsigned(index)]
            marks.flags[unsigned(index)] = 0
            if flags & MASKED or (flags & COVERED and marks.cover[index] > rule.dontcare_threshold):
                ignored_bits |= bit
                continue
            if not flags & (STRONG | CLAIMED) or (rule.background_overrides and not near & bit):
                continue
            ignored_bits &= ~bit
            anchor = _anchor(base, planes, index)
            if flags & CLAIMED and rule.best_anchor_target_is_claimer:
                gt = marks.claimer[index]
            else:
                gt = marks.best_gt[index] if flags & STRONG else _own_best(anchor, boxes, rule.offset)
            box = load(boxes, gt)
            out.fg_index[fg] = index
            out.fg_gt[fg] = gt
            out.fg_iou[fg] = iou(anchor, box, rule.offset)
            store(out.fg_deltas, fg, encode_box(anchor, box, coder))
            fg += 1
        while ignored_bits:
            out.ignore_index[unsigned(ignored)] = 64 * word + lowest_bit(ignored_bits)
            ignored_bits &= ignored_bits - 1
            ignored += 1
    return fg, ignored


@kernel
def _match(
    start: int,
    grids: Grids,
    ground_truth: GroundTruth,
    rule: AnchorRule,
    coder: Coder,
    marks: Marks,
    out: AnchorMatches,
) -> tuple[int, int, int]:
    """Match images from `start` while `out` surely has room. Returns the next image and the room used."""
    boxes, difficult, offsets, dontcare, dontcare_offsets = ground_truth
    image = start
    ends = as_int(0), as_int(0)
    while image < len(grids.planes) and max(ends[0], ends[1]) + grids.num_anchors[image] < len(out.fg_index):
        planes = grids.planes[image]
        first, last = offsets[image], offsets[image + 1]
        for gt in range(first, last):
            mask = rule.ignore_difficult and difficult[gt]
            out.gt_best_iou[gt] = _visit(grids.base, planes, load(boxes, gt), gt - first, mask, rule, marks)
        for each in range(dontcare_offsets[image], dontcare_offsets[image + 1]):
            _cover(grids.base, planes, load(dontcare, each), rule, marks)
        own = boxes[4 * first : 4 * last]
        ends = _label(
            grids.base, planes, own, rule, coder, marks, out, ends, as_int(grids.num_anchors[image])
        )
        image += 1
        out.fg_offsets[image], out.ignore_offsets[image] = ends
    return image, ends[0], ends[1]


def _working_arrays(anchors: int, real: Real) -> tuple[Marks, list[Array]]:
    """The marks, and room for the five lists of `AnchorMatches`. Only pages that get written take memory."""
    near, touched = bit_set(anchors, 2)
    best_iou, cover = np.empty((2, anchors), real)
    best_gt, claimer, ties = np.empty((3, anchors), np.int32)
    rows = np.empty((2, anchors), real)
    marks = Marks(near, touched, np.zeros(anchors, np.uint8), best_iou, best_gt, claimer, cover, ties, rows)
    room = anchors + SPARE_ROOM
    fg_index, fg_gt, ignore_index = np.empty((3, room), np.int32)
    return marks, [fg_index, fg_gt, np.empty(room, np.float32), np.empty(4 * room, np.float32), ignore_index]


WORKING_ARRAYS = PerThread(_working_arrays)


def match_anchors(grids: Grids, ground_truth: GroundTruth, rule: AnchorRule, coder: Coder) -> AnchorMatches:
    images = len(grids.planes)
    marks, (index, gt, iou, deltas, ignore_index) = WORKING_ARRAYS.get(
        max(grids.num_anchors.tolist(), default=0), type(rule.offset)
    )
    fg_offsets = np.zeros(images + 1, np.int64)
    ignore_offsets = fg_offsets.copy()
    gt_best_iou = np.empty(len(ground_truth.boxes), np.float32)
    out = AnchorMatches(index, gt, iou, deltas, fg_offsets, ignore_index, ignore_offsets, gt_best_iou)
    flat = Grids(grids.base.ravel(), *grids[1:]), flat_boxes(ground_truth)

    start = 0
    parts: list[tuple[Array, ...]] = []
    while start < images or not parts:
        stop, fg, ignored = _match(start, *flat, rule, coder, marks, out)
        if start:
            for offsets in fg_offsets, ignore_offsets:
                offsets[start + 1 : stop + 1] += offsets[start]
        used = index[:fg], gt[:fg], iou[:fg], deltas[: 4 * fg].reshape(fg, 4), ignore_index[:ignored]
        parts.append(tuple([each.copy() for each in used]))
        start = stop
    index, gt, iou, deltas, ignore_index = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    return AnchorMatches(index, gt, iou, deltas, fg_offsets, ignore_index, ignore_offsets, gt_best_iou)
