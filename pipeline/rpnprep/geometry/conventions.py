"""Read an annotation's boxes as the preset's framework would, still in original pixels."""

import numpy as np

from rpnprep.config import Job
from rpnprep.support.arrays import Array


def framework_boxes(boxes: Array, sizes: Array, job: Job) -> Array:
    """(G, 4) continuous boxes, not yet clipped -> the preset's pixel convention, inside the image.

    sizes: (G, 2) the height and width of each box's image.
    """
    rule = getattr(job.boxes, job.data.format, "exact")  # a format's rule is the setting of its name
    if rule in ("as_written", "minus_one"):
        boxes = boxes + job.data.origin - np.array([0, 0, 1, 1]) * job.data.inclusive  # the file's numbers
        if rule == "minus_one":
            boxes = np.trunc(boxes) - job.data.origin
        return boxes.clip(0, np.tile(sizes[:, ::-1], 2) - job.boxes.inclusive)
    if rule == "float32":  # the last bit decides which anchors tie for a small object
        corners, sides = boxes[:, :2].astype(np.float32), (boxes[:, 2:] - boxes[:, :2]).astype(np.float32)
        boxes = np.hstack([corners, corners + sides]).astype(np.float64)
    boxes = boxes.clip(0, np.tile(sizes[:, ::-1], 2))
    if job.boxes.inclusive:
        boxes[:, 2:] = np.maximum(boxes[:, 2:] - 1, boxes[:, :2])
    return np.trunc(boxes) if rule == "truncated" else boxes
