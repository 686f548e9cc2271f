"""Which annotated boxes are ground truth.

The paper knows only ordinary objects, but data sets have three more kinds of box.
A difficult object, a COCO crowd or a don't-care box is kept as an object, removed, or used to mask the
anchors and RoIs on it, as `boxes.difficult`, `boxes.crowd` and `boxes.dontcare` say.
"""

import numpy as np

from rpnprep.kernels.interface import GroundTruth
from rpnprep.presets.geometry import BoxSettings
from rpnprep.support import ragged
from rpnprep.support.arrays import Array

ORDINARY, DIFFICULT, CROWD, DONTCARE = range(4)  # the kinds of annotated box


def roles(kinds: Array, settings: BoxSettings) -> tuple[Array, Array]:
    """Which boxes are objects, and which are don't-care areas. The rest are removed."""
    is_object = np.array([True, settings.difficult != "drop", settings.crowd == "keep", False])
    is_dontcare = np.array([False, False, settings.crowd == "ignore", settings.dontcare == "ignore"])
    return is_object[kinds], is_dontcare[kinds]


def select_ground_truth(
    boxes: Array, kinds: Array, offsets: Array, settings: BoxSettings, usable: Array | bool = True
) -> tuple[GroundTruth, Array]:
    """The ground truth among a batch's `usable` annotated boxes, and each object's row in `boxes`."""
    is_object, is_dontcare = roles(kinds, settings)
    rows, object_offsets = ragged.select(offsets, is_object & usable)
    dontcare, dontcare_offsets = ragged.select(offsets, is_dontcare & usable)
    return GroundTruth(
        boxes[rows], kinds[rows] == DIFFICULT, object_offsets, boxes[dontcare], dontcare_offsets
    ), rows


def ordinary_objects(boxes: Array, offsets: Array) -> GroundTruth:
    """Ground truth with nothing difficult and no don't-care area."""
    return GroundTruth(
        boxes, np.zeros(len(boxes), bool), offsets, boxes[:0], np.zeros(len(offsets), np.int64)
    )


def take_images(ground_truth: GroundTruth, images: Array) -> tuple[GroundTruth, Array]:
    """The ground truth of some images, and each of their objects' row in the whole."""
    rows, offsets = ragged.take(ground_truth.offsets, images)
    dontcare, dontcare_offsets = ragged.take(ground_truth.dontcare_offsets, images)
    boxes = ground_truth.boxes[rows]
    return GroundTruth(
        boxes, ground_truth.difficult[rows], offsets, ground_truth.dontcare[dontcare], dontcare_offsets
    ), rows
