"""Label anchors without an anchors x objects matrix.

Each object visits only the anchors that can reach the background threshold or its own best IoU, and
leaves marks on them. One pass over the marked anchors, in index order, then turns marks into labels.
Unmarked anchors are background.
"""

from typing import NamedTuple

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, Box, area, intersection, iou, length, load, store
from rpnprep.kernels.cpu.coder import encode_box
from rpnprep.kernels.cpu.windows import anchor_at, axes, index_at, needed_area, sure_iou, window
from rpnprep.kernels.interface import AnchorMatches, AnchorRule, Coder, Grids, GroundTruth
from rpnprep.kernels.jit import add, as_int, bit_set, inline, kernel, lowest_bit, unsigned
from rpnprep.support.arrays import Array, Real

USUAL_MARKS = 3072  # room for this many listed anchors an image is set aside; more takes another call
MOST_ROOM = 4 << 20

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
    columns: Array  # (2, columns), for the current object and plane: the width shared, and the anchor's


@inline
def _mark(marks: Marks, index: int, flag: int) -> None:
    add(marks.touched, index)
    marks.flags[unsigned(index)] |= flag


@inline
def _visit(base: Array, planes: Array, box: Box, gt: int, mask: bool, rule: AnchorRule, marks: Marks) -> Real:
    """Mark the anchors of one object, and return its best IoU. `mask` says that it is difficult."""
    reached = 0.0
    for shape in range(len(planes)):
        x, y = axes(load(base, shape), planes[shape], box, rule.offset, rule.border_after_matching)
        reached = max(reached, sure_iou(x, y))
    floor = min(reached, np.float64(rule.bg_threshold))
    notable = min(0.9999 * reached, np.float64(rule.fg_threshold))  # below this: neither best nor strong

    best, ties, own_area = type(rule.offset)(0), 0, area(box, rule.offset)
    for shape in range(len(planes)):
        plane, cell = planes[shape], load(base, shape)
        x, y = axes(cell, plane, box, rule.offset, rule.border_after_matching)
        needed = needed_area(x, y, floor)
        top, bottom = window(y, needed / (x.most + x.slack))
        if top >= bottom:
            continue
        # What depends only on the column is computed once, by the operations that `iou` would use.
        widths, sides = marks.columns[0], marks.columns[1]
        first, last = window(x, needed / (y.most + y.slack))
        for col in range(first, last):
            x1, _, x2, _ = anchor_at(cell, plane, 0, col)
            widths[unsigned(col)] = max(length(max(x1, box[0]), min(x2, box[2]), rule.offset), ZERO)
            sides[unsigned(col)] = length(x1, x2, rule.offset)
        for row in range(top, bottom):
            _, y1, _, y2 = anchor_at(cell, plane, row, 0)
            height, side = length(max(y1, box[1]), min(y2, box[3]), rule.offset), length(y1, y2, rule.offset)
            if height <= ZERO:
                continue
            left, right = window(x, needed / height)
            inner = unsigned(plane.col1 - plane.col0 if plane.row0 <= row < plane.row1 else 0)
            for col in range(max(left, first), min(right, last)):
                shared = widths[unsigned(col)] * height
                overlap = shared / (sides[unsigned(col)] * side + own_area - shared)
                index, inside = index_at(plane, row, col), unsigned(col - plane.col0) < inner
                marks.near[unsigned(index >> 6)] |= as_int((overlap >= rule.bg_threshold) & inside) << (
                    index & 63
                )
                if overlap < notable:
                    continue
                if overlap >= best:
                    ties = 1 if overlap > best else ties + 1
                    best, marks.ties[unsigned(ties - 1)] = overlap, index if inside else ~index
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
        plane, cell = planes[shape], load(base, shape)
        x, y = axes(cell, plane, box, rule.offset, False)
        (left, right), (top, bottom) = window(x, np.float64(0)), window(y, np.float64(0))
        for row in range(top, bottom):
            for col in range(left, right):
                anchor, index = anchor_at(cell, plane, row, col), index_at(plane, row, col)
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
    """The first best object of a claimed anchor. It need not have visited: its IoU may be low."""
    # IoUs order as their bits do. Two reductions of integers vectorise, which a crowded image needs.
    count = len(boxes) // 4
    best, best_gt = 0, count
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
) -> tuple[int, int]:
    """Append one image's foreground and ignored anchors to `out` at `ends`, and clear the marks."""
    fg, ignored = ends
    for word in range(len(marks.touched)):
        near, touched = marks.near[word], marks.touched[word]
        if not near | touched:
            continue
        marks.near[word] = marks.touched[word] = 0
        neither = near
        while touched:
            index, bit = 64 * word + lowest_bit(touched), touched & -touched
            touched ^= bit
            flags, marks.flags[unsigned(index)] = marks.flags[unsigned(index)], 0
            if flags & MASKED or (flags & COVERED and marks.cover[index] > rule.dontcare_threshold):
                neither |= bit
                continue
            if not flags & (STRONG | CLAIMED) or (rule.background_overrides and not near & bit):
                continue
            neither &= ~bit
            anchor = _anchor(base, planes, index)
            if flags & CLAIMED and rule.best_anchor_target_is_claimer:
                gt = marks.claimer[index]
            else:
                gt = marks.best_gt[index] if flags & STRONG else _own_best(anchor, boxes, rule.offset)
            box = load(boxes, gt)
            out.fg_index[fg], out.fg_gt[fg], out.fg_iou[fg] = index, gt, iou(anchor, box, rule.offset)
            store(out.fg_deltas, fg, encode_box(anchor, box, coder))
            fg += 1
        while neither:
            out.ignore_index[unsigned(ignored)] = 64 * word + lowest_bit(neither)
            neither &= neither - 1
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
    image, ends = start, (as_int(0), as_int(0))
    while image < len(grids.planes) and max(ends[0], ends[1]) + len(marks.flags) < len(out.fg_index):
        planes, first, last = (
            grids.planes[image],
            ground_truth.offsets[image],
            ground_truth.offsets[image + 1],
        )
        for gt in range(first, last):
            mask, box = rule.ignore_difficult and ground_truth.difficult[gt], load(ground_truth.boxes, gt)
            out.gt_best_iou[gt] = _visit(grids.base, planes, box, gt - first, mask, rule, marks)
        for dontcare in range(ground_truth.dontcare_offsets[image], ground_truth.dontcare_offsets[image + 1]):
            _cover(grids.base, planes, load(ground_truth.dontcare, dontcare), rule, marks)
        ends = _label(
            grids.base, planes, ground_truth.boxes[4 * first : 4 * last], rule, coder, marks, out, ends
        )
        image += 1
        out.fg_offsets[image], out.ignore_offsets[image] = ends
    return image, ends[0], ends[1]


def match_anchors(grids: Grids, ground_truth: GroundTruth, rule: AnchorRule, coder: Coder) -> AnchorMatches:
    images, most = len(grids.planes), int(grids.num_anchors.max(initial=0))
    # Of the arrays made empty here, only the pages that get written are ever backed by memory.
    sets, reals, ints = (
        bit_set(most, 2),
        np.empty((2, most), rule.offset.dtype),
        np.empty((3, most), np.int32),
    )
    flags, columns = np.zeros(most, np.uint8), np.empty((2, most), rule.offset.dtype)
    marks = Marks(sets[0], sets[1], flags, reals[0], ints[0], ints[1], reals[1], ints[2], columns)
    offsets, gt_best_iou = np.zeros((2, images + 1), np.int64), np.empty(len(ground_truth.boxes), np.float32)
    grids = Grids(grids.base.ravel(), *grids[1:])
    ground_truth = GroundTruth(
        ground_truth.boxes.ravel(),
        *ground_truth[1:3],
        ground_truth.dontcare.ravel(),
        ground_truth.dontcare_offsets,
    )

    start = 0
    parts: list[tuple[Array, ...]] = []
    while start < images or not parts:
        room = most + min(USUAL_MARKS * (images - start), MOST_ROOM) + 1
        lists, ious, deltas = (
            np.empty((3, room), np.int32),
            np.empty(room, np.float32),
            np.empty((room, 4), np.float32),
        )
        out = AnchorMatches(
            lists[0], lists[1], ious, deltas.ravel(), offsets[0], lists[2], offsets[1], gt_best_iou
        )
        stop, fg, ignored = _match(start, grids, ground_truth, rule, coder, marks, out)
        if start:
            offsets[:, start + 1 : stop + 1] += offsets[:, start, None]
        parts.append((lists[0, :fg], lists[1, :fg], ious[:fg], deltas[:fg], lists[2, :ignored]))
        start = stop
    joined = parts[0] if len(parts) == 1 else [np.concatenate(each) for each in zip(*parts, strict=True)]
    fg_index, fg_gt, fg_iou, fg_deltas, ignore_index = joined
    return AnchorMatches(
        fg_index, fg_gt, fg_iou, fg_deltas, offsets[0], ignore_index, offsets[1], gt_best_iou
    )
