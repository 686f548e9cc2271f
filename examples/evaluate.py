"""A detection head's VOC 2007 mAP on another output, scored by pycocotools."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from examples.features import Extractor
from examples.train_head import Head
from rpnprep import ops
from rpnprep.reader import Reader, Record
from rpnprep.support.arrays import Array

PROPOSALS, LEAST_SCORE, NMS_THRESHOLD, DETECTIONS = 300, 0.01, 0.45, 100


def mean_average_precision(head: Head, reader: Reader, features: Extractor) -> float:
    """At IoU 0.5 and eleven recalls, on the unflipped pictures. Difficult objects count neither way."""
    side = reader.job.image.short_sides[-1]
    records = [record for record in reader if not record.flipped and record.short_side == side]
    objects, detections = [], []
    for image, record in enumerate(records):
        # pycocotools ignores an object whose area is out of range.
        objects += _rows(
            image, record.gt_boxes, record.gt_class, "area", np.where(record.gt_difficult, -1, 1)
        )
        if record.has_proposals and (seen := features(record)) is not None:
            boxes, classes, scores = _detect(head, seen, record)
            detections += _rows(image, boxes, classes, "score", scores)
    if not detections:
        return 0
    with redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": image} for image in range(len(records))],
            "categories": [{"id": number + 1} for number in range(len(reader.classes))],
            "annotations": [row | {"id": number + 1, "iscrowd": 0} for number, row in enumerate(objects)],
        }
        truth.createIndex()
        scoring = COCOeval(truth, truth.loadRes(detections), "bbox")
        settings = scoring.params
        settings.iouThrs, settings.recThrs = np.array([0.5]), np.linspace(0, 1, 11)
        settings.areaRng, settings.maxDets = [[0, np.inf]], [DETECTIONS]
        scoring.evaluate()
        scoring.accumulate()
    precision = scoring.eval["precision"]
    return float(precision[precision >= 0].mean())


def _detect(head: Head, features: Any, record: Record) -> tuple[Array, Array, Array]:
    """Boxes, classes and scores."""
    rois = record.proposals()[0][:PROPOSALS]
    with torch.no_grad():
        logits, deltas = head(features, torch.from_numpy(rois))
    boxes = record.decode_rois(rois, deltas.numpy()).clip(
        0, [record.resized_width, record.resized_height] * 2
    )
    probabilities = logits.softmax(1).numpy()[:, 1:]
    roi, label = np.nonzero(probabilities > LEAST_SCORE)
    scores = probabilities[roi, label]
    keep = ops.nms(boxes[roi], scores, NMS_THRESHOLD, groups=label, limit=DETECTIONS)
    return boxes[roi[keep]], label[keep] + 1, scores[keep]


def _rows(image: int, boxes: Array, classes: Array, name: str, values: Array) -> list[dict[str, Any]]:
    return [
        {"image_id": image, "category_id": number, "bbox": [x1, y1, x2 - x1, y2 - y1], name: value}
        for (x1, y1, x2, y2), number, value in zip(
            boxes.tolist(), classes.tolist(), values.tolist(), strict=True
        )
    ]
