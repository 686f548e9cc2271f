"""Greedy non-maximum suppression (Faster R-CNN, section 3.3).

Go through the boxes from the highest score down. Keep a box unless its IoU with a box that is already kept,
of the same group, is strictly above the threshold. Stop when `limit` boxes are kept.

Of equal scores, the earlier row is the better one. Boxes, scores and IoUs are float32.

For how the kernels avoid most pairs of many boxes, see `kernels/cpu/nms.py` and `kernels/cuda/nms.cu`.
"""

import operator

import numpy as np

from rpnprep.kernels.interface import NO_LIMIT
from rpnprep.ops.arguments import as_boxes, check_rules, whole_numbers
from rpnprep.ops.array_kinds import AnyArray, kind_of
from rpnprep.ops.rules import Rules, round_nms_threshold


def nms(
    boxes: AnyArray,
    scores: AnyArray,
    threshold: float,
    groups: AnyArray | None = None,
    limit: int | None = None,
    *,
    rules: Rules | None = None,
) -> AnyArray:
    """The int64 rows that are kept, best first.

    boxes, scores: (P, 4) and (P,).
    groups: (P,) whole numbers, such as classes or levels. A box suppresses only those of its own group.
    limit: the most rows to return, over all groups.
    rules: whose convention for a box's width to follow. By default, torchvision's: x2 - x1.
    """
    offset, threshold_dtype = 0.0, "float64"
    if rules is not None:
        check_rules(rules)
        offset = float(rules.iou_offset)
        threshold_dtype = rules.settings.proposals.nms_threshold_dtype
    rounded = round_nms_threshold(float(threshold), threshold_dtype)
    max_kept = NO_LIMIT if limit is None else min(operator.index(limit), NO_LIMIT)
    if max_kept < 0:
        raise ValueError(f"limit is {limit}; pass None for no limit")

    kind = kind_of(boxes, scores)
    with kind.selected():
        boxes = as_boxes(kind.take(boxes, np.float32), "boxes")
        scores = kind.take(scores, np.float32)
        if groups is not None:
            groups = kind.take(groups) if kind_of(groups) == kind else whole_numbers(groups, "groups")
            if groups.dtype.kind in "iub":
                groups = groups.astype(np.int64, order="C", copy=False)
            else:
                groups = whole_numbers(groups, "groups")
        for name, values in ("scores", scores), ("groups", groups):
            if values is not None and values.shape != boxes.shape[:1]:
                raise ValueError(f"{name} has shape {values.shape}, but there are {len(boxes)} boxes")
        kept = kind.kernels.nms(boxes, scores, groups, rounded, offset, max_kept or 1)
    if kept is None:
        raise ValueError("the boxes or scores hold NaN or infinity")
    return kind.give(kept if max_kept else kept[:0])
