"""Read a record's boxes as the preset's framework would, still in original pixels."""

import numpy as np

from rpnprep.config import Job
from rpnprep.support.arrays import Array


def framework_boxes(boxes: Array, job: Job) -> Array:
    """(G, 4) continuous boxes -> the preset's pixel convention."""
    boxes = boxes.copy()
    if job.data.format == "voc" and job.boxes.voc != "exact":
        boxes += np.array([0, 0, -1, -1]) + job.data.origin  # the numbers in the file
        return boxes if job.boxes.voc == "as_written" else np.trunc(boxes) - job.data.origin
    if job.boxes.inclusive:
        boxes[:, 2:] = np.maximum(boxes[:, 2:] - 1, boxes[:, :2])
    return boxes
