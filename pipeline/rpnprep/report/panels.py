"""What to draw of one image variant: groups of boxes, each with a colour and a line in the legend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpnprep.config import Job
from rpnprep.reader import Record
from rpnprep.report.objects import MatchedBy, outcomes
from rpnprep.support.arrays import Array

# Told apart with any common colour blindness, and bright enough for a dimmed photo.
BLUE = "#56b4e9"
AMBER = "#f0c030"
RED = "#ff5a36"
GREEN = "#2fd0a0"
PINK = "#e58fd0"
WHITE = "#ffffff"
GREY = "#a0a6b0"
OUTCOMES = {  # in drawing order, so that the worst are on top and get their labels first
    MatchedBy.MASKED: ("difficult", GREY),
    MatchedBy.THRESHOLD: ("matched by threshold", BLUE),
    MatchedBy.BEST_ANCHOR: ("best anchor only", AMBER),
    MatchedBy.UNMATCHED: ("unmatched", RED),
}


class Layer(NamedTuple):
    name: str
    boxes: Array  # (R, 4), in resized pixels and the preset's convention
    color: str
    width: int = 1
    labels: Sequence[str] = ()
    fill: bool = False


class Panel(NamedTuple):
    title: str
    layers: list[Layer]  # the last is on top


def object_outcomes(record: Record, job: Job) -> Array:
    row = record.row("anchor_targets")
    return outcomes(record.gt_difficult, row["fg_gt"], row["fg_iou"], job)


def object_labels(record: Record, classes: Sequence[str], ious: Array) -> Array:
    """The built-in font has only ASCII, so other names go by their number."""
    names = [
        classes[label - 1] if classes[label - 1].isascii() else f"class {label}" for label in record.gt_class
    ]
    return np.array([f"{name[:24]} {iou:.2f}" for name, iou in zip(names, ious, strict=True)], object)


def variant_panels(record: Record, job: Job, classes: Sequence[str], top: int, epoch: int) -> list[Panel]:
    """Objects and foreground anchors; with proposals, also the `top` ones and `epoch`'s sample of RoIs."""
    row = record.row("anchor_targets")
    boxes = record.gt_boxes
    outcome = object_outcomes(record, job)
    labels = object_labels(record, classes, row["gt_best_iou"])
    by_outcome = [
        Layer(name, boxes[outcome == kind], color, 2, labels[outcome == kind].tolist())
        for kind, (name, color) in OUTCOMES.items()
    ]
    areas = Layer("don't care", record.dontcare_boxes, PINK, fill=True)
    objects = Layer("objects", boxes, WHITE, 2)

    threshold = job.anchor_targets.fg_threshold
    anchors = record.anchors()[row["fg_index"]]
    strong = row["fg_iou"] >= threshold
    foreground = [
        Layer("by the best-anchor rule", anchors[~strong], AMBER),
        Layer(f"IoU {threshold:g} or more", anchors[strong], BLUE),
    ]
    panels = [
        Panel("Objects, with their best anchor's IoU", [areas, *by_outcome]),
        Panel("Foreground anchors, before sampling", [*foreground, objects]),
    ]
    if record.has_proposals:
        proposals = record.proposals()[0]
        rois = record.roi_sample(epoch)
        sampled = [
            Layer("background", rois.rois[rois.labels == 0], GREY + "60"),
            Layer("foreground", rois.rois[rois.labels > 0], GREEN),
        ]
        title = f"Top {min(top, len(proposals)):,} of {len(proposals):,} proposals"
        panels.append(Panel(title, [Layer("proposals", proposals[:top], PINK), objects]))
        panels.append(Panel(f"RoIs sampled for epoch {epoch}", [*sampled, objects]))
    return panels
