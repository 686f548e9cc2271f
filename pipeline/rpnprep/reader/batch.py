"""Records as a padded batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpnprep import ops
from rpnprep.config.rpn import IMAGENET_MEAN, IMAGENET_STD
from rpnprep.geometry.pictures import normalise
from rpnprep.ops.grids import pad
from rpnprep.reader.record import Record
from rpnprep.support.arrays import Array


class Batch(NamedTuple):
    """NumPy arrays. Each list has an item for each image, and boxes are in the pixels of `pictures`."""

    keys: list[tuple[str, bool, int]]  # image_id, flipped, short_side
    pictures: Array  # (N, 3, H, W) float32, normalised, and then padded with zeros on the right and below
    image_sizes: list[tuple[int, int]]  # height and width, before padding
    boxes: list[Array]  # (G, 4)
    classes: list[Array]  # (G,), from 1
    difficult: list[Array]  # (G,)
    anchors: list[ops.SampledAnchors]  # the sample among the anchors of this batch's canvas
    proposals: list[Array] | None  # (P, 4), best first. These three are None if the output has no RPN
    scores: list[Array] | None  # (P,)
    rois: list[ops.SampledRois] | None


def collate(
    records: Sequence[Record],
    *,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
    canvas: tuple[int, int] | None = None,
) -> Batch:
    """Works as a DataLoader's `collate_fn`. Each record is sampled for its own epoch.

    mean, std: of red, green and blue, for pixel values of 0 to 255.
    canvas: the batch's height and width. By default, the smallest that the preset's framework would use.
    """
    if not len(records):
        raise ValueError("a batch needs at least one record")
    sizes = [(record.resized_height, record.resized_width) for record in records]
    if canvas is None:
        canvas = tuple(pad(np.max(sizes, axis=0), records[0].rules.settings.image).tolist())
    anchors = [record.anchor_sample(canvas=canvas) for record in records]
    pictures = np.zeros((len(records), 3, *canvas), np.float32)
    for picture, record in zip(pictures, records, strict=True):
        normalise(record.image(), mean, std, picture)
    boxes = scores = rois = None
    if "proposals" in records[0].tables:
        boxes, scores = map(list, zip(*(record.proposals() for record in records), strict=True))
        rois = [record.roi_sample() for record in records]
    return Batch(
        keys=[(record.image_id, record.flipped, record.short_side) for record in records],
        pictures=pictures,
        image_sizes=sizes,
        boxes=[record.gt_boxes for record in records],
        classes=[record.gt_class for record in records],
        difficult=[record.gt_difficult for record in records],
        anchors=anchors,
        proposals=boxes,
        scores=scores,
        rois=rois,
    )
