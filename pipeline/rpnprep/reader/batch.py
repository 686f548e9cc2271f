"""Records as a padded batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpnprep import ops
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
    proposals: list[Array | None]  # (P, 4), best first. These three have None for an image without proposals
    scores: list[Array | None]  # (P,)
    rois: list[ops.SampledRois | None]


def collate(records: Sequence[Record], *, canvas: tuple[int, int] | None = None) -> Batch:
    """Works as a DataLoader's `collate_fn`. Each record is sampled for its own epoch.

    Pictures have the job's `rpn.channels`, `rpn.mean` and `rpn.std`, so a network trained on them can
    serve as its RPN. `canvas` is by default the smallest that the preset's framework would use.
    """
    if not len(records):
        raise ValueError("a batch needs at least one record")
    sizes = [(record.resized_height, record.resized_width) for record in records]
    if canvas is None:
        canvas = tuple(pad(np.max(sizes, axis=0), records[0].rules.settings.image).tolist())
    anchors = [record.anchor_sample(canvas=canvas) for record in records]
    pictures = np.zeros((len(records), 3, *canvas), np.float32)
    fed = records[0].job.rpn
    for picture, record in zip(pictures, records, strict=True):
        normalise(record.image(), fed.channels, fed.mean, fed.std, picture)
    found = [record.proposals() if record.has_proposals else (None, None) for record in records]
    return Batch(
        keys=[(record.image_id, record.flipped, record.short_side) for record in records],
        pictures=pictures,
        image_sizes=sizes,
        boxes=[record.gt_boxes for record in records],
        classes=[record.gt_class for record in records],
        difficult=[record.gt_difficult for record in records],
        anchors=anchors,
        proposals=[boxes for boxes, _ in found],
        scores=[scores for _, scores in found],
        rois=[record.roi_sample() if record.has_proposals else None for record in records],
    )
