"""IoU, and the deltas between two boxes (Faster R-CNN, section 3.1.2, equation 2).

The deltas from a box to its target are the shift of the centre, in units of the box's width and height, and
the logarithms of the ratios of the sides. Each is multiplied by its entry of `coder_weights`.
"""

from typing import Any

import numpy as np

from rpnprep.ops.arguments import as_boxes, check_rules
from rpnprep.ops.array_kinds import AnyArray, ArrayKind, kind_of
from rpnprep.ops.rules import Rules
from rpnprep.support.arrays import DeviceArray, all_finite


def overlaps(boxes: AnyArray, others: AnyArray, rules: Rules) -> AnyArray:
    """(R, 4) and (G, 4) boxes -> (R, G) IoU, in the precision of `boxes.iou_dtype`."""
    check_rules(rules)
    kind = kind_of(boxes, others)
    with kind.selected():
        boxes = _finite(kind, boxes, "boxes", rules.iou_offset.dtype)
        others = _finite(kind, others, "others", rules.iou_offset.dtype)
        return kind.give(kind.kernels.overlaps(boxes, others, rules.iou_offset))


def encode(boxes: AnyArray, targets: AnyArray, rules: Rules, *, rois: bool = False) -> AnyArray:
    """The (R, 4) float32 deltas from each of `boxes` to the same row of `targets`.

    They have the weights of `anchor_targets`, or with `rois` those of `roi_targets`.
    """
    check_rules(rules)
    kind = kind_of(boxes, targets)
    coder = rules.roi_coder if rois else rules.anchor_coder
    with kind.selected():
        pair = _row_by_row(kind, boxes, targets, "targets")
        if not all((each[:, 2:] - each[:, :2] + coder.offset > 0).all() for each in pair):
            raise ValueError("a box is inverted or has no area")
        return kind.give(kind.kernels.encode(*pair, coder))


def decode(boxes: AnyArray, deltas: AnyArray, rules: Rules, *, rois: bool = False) -> AnyArray:
    """The inverse of `encode`: (R, 4) float32 boxes, not clipped.

    With inclusive pixels, x2 and y2 come out one larger than they were encoded, as in those frameworks.
    """
    check_rules(rules)
    kind = kind_of(boxes, deltas)
    coder = rules.roi_coder if rois else rules.anchor_coder
    with kind.selected():
        return kind.give(kind.kernels.decode(*_row_by_row(kind, boxes, deltas, "deltas"), coder))


def _row_by_row(
    kind: ArrayKind, boxes: AnyArray, others: AnyArray, name: str
) -> tuple[DeviceArray, DeviceArray]:
    boxes = _finite(kind, boxes, "boxes")
    others = _finite(kind, others, name)
    if len(boxes) != len(others):
        raise ValueError(f"boxes has {len(boxes)} rows, but {name} has {len(others)}")
    return boxes, others


def _finite(kind: ArrayKind, values: AnyArray, name: str, dtype: Any = np.float32) -> DeviceArray:
    array = as_boxes(kind.take(values, dtype), name)
    if not all_finite(array):
        raise ValueError(f"{name} holds NaN or infinity")
    return array
