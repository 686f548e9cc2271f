"""The small box functions that the three layers are made of. Like the originals, they skip extra columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpnprep import ops
from rpnprep.layers.arguments import Keywords, rows_of
from rpnprep.ops.array_kinds import AnyArray, ArrayKind, kind_of, to_numpy
from rpnprep.support.arrays import Array, DeviceArray, all_finite

ENCODING = "boxes.inclusive", "boxes.center", "anchor_targets.coder_weights"
ANCHOR_KEYWORDS = Keywords(
    "boxes.inclusive", "anchors.strides", "anchors.shapes", "anchors.formula", "anchors.order"
)
OVERLAP_KEYWORDS = Keywords("boxes.inclusive", "boxes.iou_dtype")
ENCODE_KEYWORDS = Keywords(*ENCODING)
DECODE_KEYWORDS = Keywords(*ENCODING, "proposals.cap_shrinking")
CLIP_KEYWORDS = Keywords("boxes.inclusive")
NMS_KEYWORDS = Keywords("boxes.inclusive", "proposals.nms_threshold_dtype")


def generate_anchors(
    base_size: int | None = None,
    ratios: Sequence[float] | None = None,
    scales: Sequence[float] | None = None,
    **settings: Any,
) -> Array:
    """The (A, 4) float64 anchors of cell (0, 0). What is not given is the preset's."""
    given = {"anchors.base_size": base_size, "anchors.ratios": ratios, "anchors.scales": scales}
    rule = ANCHOR_KEYWORDS.rules(settings, given).grid_rule
    first, *others = np.split(rule.base, rule.levels[1:-1])
    if not all(np.array_equal(first, level) for level in others):
        raise ValueError(
            f"each of the {len(rule.strides)} levels has its own anchors; pass strides= for one of them"
        )
    return first.astype(np.float64)


def bbox_overlaps(boxes: Any, query_boxes: Any, **settings: Any) -> AnyArray:
    """(N, 4) and (K, 4) -> (N, K) IoU."""
    kind = kind_of(boxes, query_boxes)
    with kind.selected():
        pair = _corners(kind, boxes, "boxes"), _corners(kind, query_boxes, "query_boxes")
        return kind.give(ops.overlaps(*pair, OVERLAP_KEYWORDS.rules(settings)))


def bbox_transform(boxes: Any, gt_boxes: Any, **settings: Any) -> AnyArray:
    """The (N, 4) float32 deltas that take each of `boxes` to the same row of `gt_boxes`."""
    kind = kind_of(boxes, gt_boxes)
    with kind.selected():
        pair = _corners(kind, boxes, "boxes"), _corners(kind, gt_boxes, "gt_boxes")
        return kind.give(ops.encode(*pair, ENCODE_KEYWORDS.rules(settings)))


def bbox_transform_inv(boxes: Any, deltas: Any, **settings: Any) -> AnyArray:
    """(N, 4) boxes moved by (N, 4) deltas, or by (N, 4K) for each of K classes; float32."""
    kind = kind_of(boxes, deltas)
    with kind.selected():
        boxes = _corners(kind, boxes, "boxes")
        deltas = _per_class(kind, deltas, "deltas")
        if len(boxes) != len(deltas):
            raise ValueError(f"boxes has {len(boxes)} rows, but deltas has {len(deltas)}")
        repeated = boxes if deltas.shape[1] == 4 else boxes.repeat(deltas.shape[1] // 4, axis=0)
        decoded = ops.decode(repeated, deltas.reshape(-1, 4), DECODE_KEYWORDS.rules(settings))
        return kind.give(decoded.reshape(deltas.shape))


def clip_boxes(boxes: Any, im_shape: Sequence[float], **settings: Any) -> AnyArray:
    """A copy of (N, 4) or (N, 4K) boxes, clipped to an image of (height, width)."""
    inclusive = CLIP_KEYWORDS.rules(settings).settings.boxes.inclusive
    kind = kind_of(boxes)
    with kind.selected():
        clipped = _per_class(kind, boxes, "boxes").copy()
        if not all_finite(clipped):
            raise ValueError("boxes holds NaN or infinity")
        height, width, *rest = to_numpy(im_shape).tolist()
        if not (0 < height < np.inf and 0 < width < np.inf) or (rest and height <= 4 < rest[0]):
            raise ValueError(f"im_shape must start with the image's height and width, not be {im_shape}")
        for axis, side in enumerate((width, height)):
            clipped[:, axis::2] = clipped[:, axis::2].clip(0, float(side) - inclusive)
        return kind.give(clipped)


def nms(dets: Any, threshold: float, **settings: Any) -> AnyArray:
    """(N, 5) rows of x1, y1, x2, y2, score -> the int64 rows that are kept, best first."""
    kind = kind_of(dets)
    with kind.selected():
        dets = rows_of(kind.take(dets, np.float32), "dets", 5, or_more=True)
        return kind.give(ops.nms(dets[:, :4], dets[:, 4], threshold, rules=NMS_KEYWORDS.rules(settings)))


def _corners(kind: ArrayKind, boxes: AnyArray, name: str) -> DeviceArray:
    return rows_of(kind.take(() if boxes is None else boxes), name, 4, or_more=True)


def _per_class(kind: ArrayKind, values: AnyArray, name: str) -> DeviceArray:
    array = kind.take(values)
    if array.ndim == 2 and array.shape[1] % 4 == 0:
        return array
    if array.shape == (0,):
        return array.reshape(0, 4)
    raise ValueError(f"{name} has shape {array.shape}, not (N, 4K)")
