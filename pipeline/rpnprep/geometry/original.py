"""From an unflipped variant's boxes back to the picture's own pixels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rpnprep.config import Job
from rpnprep.geometry.resize import box_scales
from rpnprep.support.arrays import Array

NOISE = 4e-7  # of a coordinate: the most that a few float32 steps have moved it
DECIMALS = 5  # finer than float32 is at 128 pixels


def original_boxes(boxes: Array, image: Array, images: Mapping[str, Any], job: Job) -> Array:
    """(R, 4) stored boxes -> float64 continuous ones. `image` is each box's row of the table `images`.

    A coordinate that was a whole number of hundredths comes back as exactly that, so that an IoU which
    was exactly on a threshold still is.
    """
    sizes = np.array([images["width"], images["height"]] * 2, float).T
    resized = np.array([images["resized_height"], images["resized_width"]]).T
    scales = box_scales(sizes[:, 1::-1], resized, np.array(images["scale"]), job.image)
    exact = boxes / scales[image]
    exact[:, 2:] += job.boxes.inclusive
    # The last pixel of an enlarged picture starts within the original's last, so it ends past the edge.
    exact = exact.clip(0, (sizes + job.boxes.inclusive)[image])
    plain = exact.round(2)
    return np.where(abs(exact - plain) <= NOISE * (exact + 2), plain, exact.round(DECIMALS))


def coco_boxes(boxes: Array) -> Array:
    """`original_boxes` as x, y, width, height."""
    return np.hstack([boxes[:, :2], (boxes[:, 2:] - boxes[:, :2]).round(DECIMALS)])
