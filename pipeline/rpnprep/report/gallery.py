"""The worst images, as pictures for the page."""

import base64
import io
from typing import NamedTuple

import numpy as np

from rpnprep.reader import Reader
from rpnprep.report.drawing import backdrop, draw_layers
from rpnprep.report.objects import GOOD_IOU, MatchedBy
from rpnprep.report.panels import BLUE, GREY, RED, Layer, object_labels
from rpnprep.report.statistics import Statistics
from rpnprep.support.arrays import Array

PICTURES = 6  # in a gallery
LONGEST_SIDE = 400


class Picture(NamedTuple):
    image_id: str
    failed: int
    objects: int
    has_photo: bool
    jpeg: str  # base64


def worst_for_anchors(statistics: Statistics, reader: Reader) -> list[Picture]:
    objects = statistics.objects
    counted = objects["outcome"] != MatchedBy.MASKED
    failed = (objects["best_iou"] < GOOD_IOU) | (objects["outcome"] == MatchedBy.UNMATCHED)
    return _worst(statistics, reader, "anchor_targets", counted, counted & failed)


def worst_for_proposals(statistics: Statistics, reader: Reader) -> list[Picture]:
    ious = statistics.objects["found_iou"]
    return _worst(statistics, reader, "proposals", ~np.isnan(ious), ious < GOOD_IOU)


def _worst(
    statistics: Statistics, reader: Reader, table: str, counted: Array, failed: Array
) -> list[Picture]:
    """The images with the most `failed` objects, each labelled with its `gt_best_iou` in `table`."""
    failures = np.bincount(statistics.objects["image"][failed])
    pictures = []
    for image in np.argsort(-failures, kind="stable")[: min(PICTURES, np.count_nonzero(failures))]:
        record = reader.get(statistics.images[image].image_id, short_side=statistics.short_side)
        own = statistics.objects["image"] == image
        boxes = record.gt_boxes
        bad = failed[own]
        judged = counted[own]
        labels = object_labels(record, reader.classes, record.row(table)["gt_best_iou"])
        layers = [
            Layer("left out", boxes[~judged], GREY),
            Layer("fine", boxes[judged & ~bad], BLUE, 2),
            Layer("failed", boxes[bad], RED, 2, labels[bad][:4].tolist()),
        ]
        photo, why_blank = backdrop(record, LONGEST_SIDE)
        jpeg = io.BytesIO()
        draw_layers(photo, record, layers, statistics.job.boxes.inclusive).save(
            jpeg, "JPEG", quality=80, subsampling=0
        )
        content = base64.b64encode(jpeg.getvalue()).decode()
        pictures.append(Picture(record.image_id, int(bad.sum()), int(judged.sum()), not why_blank, content))
    return pictures
