"""The objects that COCO's average recall seeks.

For COCO data they come from the annotations, as pycocotools reads them: a preset may have truncated or
dropped the stored ones, or kept the crowds among them.
"""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from rpnprep.config import Job
from rpnprep.datasets import Entry
from rpnprep.datasets.formats import coco
from rpnprep.errors import Rejection, UsageError
from rpnprep.geometry.original import coco_boxes, original_boxes
from rpnprep.ops.ground_truth import CROWD
from rpnprep.reader import Reader
from rpnprep.reader.unflipped import Columns
from rpnprep.store.columns import BOX, join_columns
from rpnprep.support import ragged
from rpnprep.support.arrays import Array

log = logging.getLogger(__name__)


class Objects(NamedTuple):
    """Within an image they are by category, which settles equal IoUs."""

    boxes: Array  # (G, 4) x, y, width, height, in original pixels
    areas: Array
    offsets: Array


FindObjects = Callable[[Columns], Objects]  # from some rows of `images`


def object_finder(reader: Reader) -> FindObjects | None:
    """None if the figure cannot be had."""
    job = reader.job
    if "proposals" not in reader.tables:
        return None
    if job.data.format == "coco":
        try:
            return partial(_annotated, {entry.image_id: entry for entry in reader.dataset().entries}, job)
        except UsageError as error:
            if job.boxes.crowd == "keep" or job.boxes.coco == "truncated":
                log.warning(
                    "under this preset, COCO's average recall needs the annotations (--data): %s", error
                )
                return None
    return partial(_stored, job)


def _stored(job: Job, images: Columns) -> Objects:
    stored, offsets = join_columns(images, BOX, "gt_")
    image = ragged.owners(offsets)
    boxes = coco_boxes(original_boxes(stored, image, images, job))
    areas = images["gt_area"].values if "gt_area" in images else boxes[:, 2] * boxes[:, 3]
    rows, offsets = ragged.select(offsets, ~images["gt_difficult"].values)
    rows = rows[np.lexsort((images["gt_class"].values[rows], image[rows]))]
    return Objects(boxes[rows], areas[rows], offsets)


def _annotated(entries: Mapping[str, Entry], job: Job, images: Columns) -> Objects:
    """An image that has since left the data set, or been spoilt, keeps its stored objects."""
    stored = _stored(job, images)
    parts = []
    for row, image_id in enumerate(images["image_id"]):
        own = slice(*stored.offsets[row : row + 2])
        found = _parsed(entries.get(image_id))
        parts.append(np.column_stack([stored.boxes[own], stored.areas[own]]) if found is None else found)
    rows = np.concatenate([np.zeros((0, 5)), *parts])
    return Objects(rows[:, :4].copy(), rows[:, 4], ragged.offsets_of(list(map(len, parts))))


def _parsed(entry: Entry | None) -> Array | None:
    """(G, 5): each box and its area."""
    if not (entry and entry.payload):
        return None
    try:
        labels = [each for each in coco.parse(entry.payload, entry.context).labels if each.kind != CROWD]
    except Rejection:
        return None
    labels.sort(key=lambda each: (each.category_id or "").zfill(32))
    boxes = coco_boxes(np.array([each.box for each in labels], float).reshape(-1, 4))
    stated = np.array([each.area for each in labels], float)
    return np.column_stack([boxes, np.where(np.isnan(stated), boxes[:, 2] * boxes[:, 3], stated)])
