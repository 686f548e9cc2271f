"""Label boxes by their best IoU with their image's objects. The inner loops run over boxes, and vectorise."""

from typing import Any

import numpy as np

from rpnprep.kernels.cpu.boxes import ZERO, area, flat_boxes, intersection, iou, load
from rpnprep.kernels.interface import BACKGROUND, FOREGROUND, IGNORED, GroundTruth, RoiMatches, RoiRule
from rpnprep.kernels.jit import kernel
from rpnprep.support.arrays import Array


@kernel
def _match(
    boxes: Array,
    offsets: Array,
    ground_truth: GroundTruth,
    rule: RoiRule,
    best: Array,
    cover: Array,
    out: RoiMatches,
) -> None:
    for image in range(len(offsets) - 1):
        start, stop = offsets[image], offsets[image + 1]
        own = boxes[4 * start : 4 * stop]
        count = stop - start
        labels = out.label[start:stop]
        matches = out.gt[start:stop]
        ious = out.iou[start:stop]
        for row in range(count):
            best[row] = ZERO
            cover[row] = ZERO
            matches[row] = 0

        first = ground_truth.offsets[image]
        for gt in range(first, ground_truth.offsets[image + 1]):
            box = load(ground_truth.boxes, gt)
            number = np.int32(gt - first)
            # As an integer: those order like non-negative floats, and their maximum vectorises.
            highest: Any = np.int32(0)
            for row in range(count):
                overlap = iou(load(own, row), box, rule.offset)
                highest = max(highest, np.float32(overlap).view(np.int32))
                matches[row] = number if overlap > best[row] else matches[row]
                best[row] = overlap if overlap > best[row] else best[row]
            out.gt_best_iou[gt] = np.int32(highest).view(np.float32)
            if rule.ignore_difficult and ground_truth.difficult[gt]:
                for row in range(count):
                    if iou(load(own, row), box, rule.offset) >= rule.fg_threshold:
                        cover[row] = np.inf  # masked, whatever the don't-care areas add

        for dontcare in range(ground_truth.dontcare_offsets[image], ground_truth.dontcare_offsets[image + 1]):
            box = load(ground_truth.dontcare, dontcare)
            for row in range(count):
                shared = intersection(load(own, row), box, rule.offset)
                cover[row] += shared / area(load(own, row), rule.offset) if shared > ZERO else ZERO

        for row in range(count):
            label = (
                BACKGROUND if (best[row] >= rule.bg_range_low) & (best[row] < rule.bg_range_high) else IGNORED
            )
            label = FOREGROUND if best[row] >= rule.fg_threshold else label
            labels[row] = IGNORED if cover[row] > rule.dontcare_threshold else label
            ious[row] = best[row]


def match_rois(boxes: Array, offsets: Array, ground_truth: GroundTruth, rule: RoiRule) -> RoiMatches:
    count = len(boxes)
    gt_best_iou = np.empty(len(ground_truth.boxes), np.float32)
    out = RoiMatches(
        np.empty(count, np.int8), np.empty(count, np.int32), np.empty(count, np.float32), gt_best_iou
    )
    best, cover = np.empty((2, (offsets[1:] - offsets[:-1]).max(initial=0)), rule.offset.dtype)
    _match(boxes.ravel(), offsets, flat_boxes(ground_truth), rule, best, cover, out)
    return out
