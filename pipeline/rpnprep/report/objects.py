"""What became of each object of one shard."""

from enum import IntEnum
from typing import Any

import numpy as np

from rpnprep.config import Job
from rpnprep.store.columns import BOX, join_columns
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import owners

GOOD_IOU = 0.5  # an anchor or a proposal below this does not fit its object


class MatchedBy(IntEnum):
    THRESHOLD = 0  # a foreground anchor regresses to it, with at least the foreground threshold
    BEST_ANCHOR = 1  # some do, but only through the best-anchor rule
    UNMATCHED = 2  # none does
    MASKED = 3  # it is difficult, and the preset trains on no difficult object


OBJECT = np.dtype(
    [
        ("image", np.int32),
        ("label", np.int32),
        ("sides", np.float32, 2),  # width and height, in resized pixels
        ("best_iou", np.float32),  # with an anchor
        ("outcome", np.int8),
        ("too_thin", bool),  # a proposal of its size would not pass proposals.min_size
        ("found_iou", np.float32),  # with the proposal that it is paired with; NaN if recall leaves it out
    ]
)


def outcomes(difficult: Array, fg_gt: Array, fg_iou: Array, job: Job) -> Array:
    """Each object's `MatchedBy`, from the object and the IoU of each foreground anchor."""
    found = np.full(len(difficult), MatchedBy.UNMATCHED, np.int8)
    found[fg_gt] = MatchedBy.BEST_ANCHOR
    found[fg_gt[fg_iou >= job.anchor_targets.fg_threshold]] = MatchedBy.THRESHOLD
    found[difficult & (job.boxes.difficult == "ignore")] = MatchedBy.MASKED
    return found


def describe_objects(images: dict[str, Any], anchors: dict[str, Any], job: Job) -> Array:
    """An OBJECT for each, from the same rows of `images` and `anchor_targets`, without `found_iou` yet."""
    boxes, offsets = join_columns(images, BOX, "gt_")
    objects = np.empty(len(boxes), OBJECT)
    objects["image"] = owners(offsets)
    objects["label"] = images["gt_class"].values
    objects["sides"] = boxes[:, 2:] - boxes[:, :2] + job.boxes.inclusive
    objects["best_iou"] = anchors["gt_best_iou"].values
    objects["found_iou"] = np.nan

    fg_gt = anchors["fg_gt"].values + offsets[owners(anchors["fg_gt"].offsets)]
    objects["outcome"] = outcomes(images["gt_difficult"].values, fg_gt, anchors["fg_iou"].values, job)
    scale = np.array(images["scale"])[objects["image"]] if job.proposals.min_size_frame == "original" else 1
    objects["too_thin"] = objects["sides"].min(axis=1) < job.proposals.min_size * scale
    return objects
