"""The small box functions that the three layers are made of."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from rpnprep.geometry.anchors import base_anchors
from rpnprep.kernels import kernels_for, rules
from rpnprep.kernels.interface import Array, DeviceArray
from rpnprep.layers.arguments import FLOAT32, device_of, job_for, not_finite

_CODER = ("boxes", "anchor_targets", "proposals")


def generate_anchors(
    base_size: int = 16,
    ratios: Sequence[float] = (0.5, 1, 2),
    scales: Sequence[float] = (8, 16, 32),
    **settings: Any,
) -> Array:
    """The (A, 4) float64 anchors of cell (0, 0)."""
    job = job_for(
        ("anchors", "boxes"), {"base_size": base_size, "ratios": ratios, "scales": scales, **settings}
    )
    return base_anchors(job.anchors, job.boxes.inclusive)[0].astype(np.float64)


def bbox_overlaps(boxes: Any, query_boxes: Any, **settings: Any) -> DeviceArray:
    """(N, 4) and (K, 4) -> (N, K) IoU."""
    device, offset = device_of(boxes, query_boxes), rules.iou_offset(job_for(("boxes",), settings))
    boxes = device.boxes(boxes, "boxes", dtype=offset.dtype)
    return device.kernels.overlaps(
        boxes, device.boxes(query_boxes, "query_boxes", dtype=offset.dtype), offset
    )


def bbox_transform(boxes: Any, gt_boxes: Any, **settings: Any) -> DeviceArray:
    """The (N, 4) float32 deltas that take each of `boxes` to the same row of `gt_boxes`."""
    device, coder = device_of(boxes, gt_boxes), rules.anchor_coder(job_for(_CODER, settings))
    boxes, targets = device.boxes(boxes, "boxes"), device.boxes(gt_boxes, "gt_boxes")
    if len(boxes) != len(targets):
        raise ValueError(f"boxes has {len(boxes)} rows, but gt_boxes has {len(targets)}")
    if not all((each[:, 2:] - each[:, :2] + coder.offset > 0).all() for each in (boxes, targets)):
        raise ValueError("a box is inverted or has no area")
    return device.kernels.encode(boxes, targets, coder)


def bbox_transform_inv(boxes: Any, deltas: Any, **settings: Any) -> DeviceArray:
    """(N, 4) boxes moved by (N, 4) deltas, or by (N, 4K) for each of K classes; float32."""
    device, coder = device_of(boxes, deltas), rules.anchor_coder(job_for(_CODER, settings))
    boxes, deltas = device.boxes(boxes, "boxes"), device.boxes(deltas, "deltas", columns=0)
    if len(boxes) != len(deltas):
        raise ValueError(f"boxes has {len(boxes)} rows, but deltas has {len(deltas)}")
    repeated = boxes if deltas.shape[1] == 4 else boxes.repeat(deltas.shape[1] // 4, axis=0)
    return device.kernels.decode(repeated, deltas.reshape(-1, 4), coder).reshape(deltas.shape)


def clip_boxes(boxes: Any, im_shape: Sequence[float], **settings: Any) -> DeviceArray:
    """A copy of (N, 4) or (N, 4K) boxes, clipped to an image of (height, width)."""
    device, inclusive = device_of(boxes), job_for(("boxes",), settings).boxes.inclusive
    clipped = device.boxes(boxes, "boxes", columns=0, dtype=None).copy()
    for axis in 0, 1:
        clipped[:, axis::2] = clipped[:, axis::2].clip(0, float(im_shape[1 - axis]) - inclusive)
    return clipped


def nms(dets: Any, threshold: float, **settings: Any) -> DeviceArray:
    """(N, 5) rows of x1, y1, x2, y2, score -> the int64 rows that are kept, best first.

    A box goes if its float32 IoU with a better kept one is strictly above `threshold`. Of equal
    scores, the earlier row is the better.
    """
    rounded, offset = _nms_rule(float(threshold), **settings)
    if type(dets) is np.ndarray and dets.dtype is FLOAT32 and dets.ndim == 2 and dets.shape[1] == 5:
        kernels = kernels_for("cpu")  # the general way would take a fifth of a small call
    else:
        device = device_of(dets)
        kernels, dets = device.kernels, device.rows(dets, "dets", 5)
    kept = kernels.nms(dets, rounded, offset)
    if kept is None:
        raise not_finite("dets")
    return kept


@lru_cache(maxsize=256)
def _nms_rule(threshold: float, **settings: Any) -> tuple[float, float]:
    job = job_for(("boxes", "proposals"), {"nms_threshold": threshold, **settings})
    return float(rules.nms_threshold(job)), float(job.boxes.inclusive)
