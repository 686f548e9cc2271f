"""The numbers of a report. The page, the terminal and `--json` all show these."""

from dataclasses import dataclass

import numpy as np

from rpnprep.datasets.problems import ProblemGroup
from rpnprep.report import recall
from rpnprep.report.coco_recall import CocoRecall
from rpnprep.report.objects import GOOD_IOU, MatchedBy
from rpnprep.report.statistics import Moments, Statistics
from rpnprep.store.files import digest
from rpnprep.support.arrays import Array

FEW_OBJECTS = 20  # a share of fewer says little
SIZE_EDGES = (16, 32, 64, 128, 256, 512)  # of the square root of an object's area, in resized pixels
SIZE_NAMES = ("under 16", "16 to 32", "32 to 64", "64 to 128", "128 to 256", "256 to 512", "512 and up")


@dataclass(frozen=True)
class Group:
    """Some objects. The first three shares add up to 1."""

    name: str
    objects: int
    by_threshold: float
    by_best_anchor: float
    unmatched: float
    poor_fit: float  # the share whose best anchor is below GOOD_IOU
    best_iou: list[float]  # its 5th, 25th, 50th, 75th and 95th percentiles
    recall: float | None  # at GOOD_IOU, with all proposals
    average_recall: float | None


@dataclass(frozen=True)
class ShapeUse:
    level: int
    width: float
    height: float
    usable: float  # the share of its anchors that pass the border rule
    foreground: int


@dataclass(frozen=True)
class Deltas:
    """The foreground's dx, dy, dw and dh as stored, so already multiplied by `weights`."""

    count: int
    weights: list[float]
    mean: list[float]
    deviation: list[float]


@dataclass(frozen=True)
class Recall:
    images: int
    objects: int
    mean_proposals: float
    counts: list[int]  # the last is the most that any image has
    ious: list[float]
    recall: list[list[float]]  # by count, then by IoU
    average_recall: list[float]  # by count
    shared_recall: float  # at GOOD_IOU with all proposals, if one may serve several objects


@dataclass(frozen=True)
class Figures:
    output: str
    data: str
    rpn: str | None
    short_side: int
    images: int
    image_ids_digest: str  # equal for outputs of the same images
    masked_objects: int  # difficult ones that the preset does not train on; in no other figure
    overall: Group | None  # None without objects
    by_size: list[Group]
    by_class: list[Group]  # the worst fitted first, but those with FEW_OBJECTS last
    shapes: list[ShapeUse]
    median_foreground: float  # anchors per image, before sampling
    images_without_foreground: int
    images_over_quota: int
    deltas: dict[str, Deltas]
    proposals: Recall | None
    coco_recall: CocoRecall | None
    problems: list[ProblemGroup]


def trained(statistics: Statistics) -> Array:
    return statistics.objects[statistics.objects["outcome"] != MatchedBy.MASKED]


def object_sizes(objects: Array) -> Array:
    return np.sqrt(objects["sides"].prod(axis=1, dtype=np.float64))


def make_figures(statistics: Statistics) -> Figures:
    job = statistics.job
    manifest = statistics.manifest
    objects = trained(statistics)
    fg = np.array([image.fg for image in statistics.images], int)
    by_class = _groups(objects, objects["label"] - 1, manifest.classes)
    moments = {
        "anchors": (statistics.anchor_deltas, job.anchor_targets.coder_weights),
        "rois": (statistics.roi_deltas, job.roi_targets.coder_weights),
    }
    return Figures(
        output=statistics.location.label,
        data=str(manifest.identity),
        rpn=manifest.rpn,
        short_side=statistics.short_side,
        images=len(fg),
        image_ids_digest=digest([image.image_id for image in statistics.images]),
        masked_objects=len(statistics.objects) - len(objects),
        overall=_group("all", objects) if len(objects) else None,
        by_size=_groups(objects, np.digitize(object_sizes(objects), SIZE_EDGES), SIZE_NAMES),
        by_class=sorted(
            by_class, key=lambda group: (group.objects < FEW_OBJECTS, -group.poor_fit, group.best_iou[2])
        ),
        shapes=_shapes(statistics),
        median_foreground=float(np.median(fg)) if len(fg) else 0,
        images_without_foreground=int((fg == 0).sum()),
        images_over_quota=int((fg > job.anchor_targets.fg_quota).sum()),
        deltas={name: _deltas(sums, weights) for name, (sums, weights) in moments.items() if sums.count},
        proposals=_recall(statistics),
        coco_recall=statistics.coco.result() if statistics.coco else None,
        problems=statistics.problems.groups(),
    )


def _groups(objects: Array, numbers: Array, names: tuple[str, ...]) -> list[Group]:
    parts = np.split(objects[np.argsort(numbers)], np.bincount(numbers, minlength=len(names)).cumsum()[:-1])
    return [_group(name, part) for name, part in zip(names, parts, strict=False) if len(part)]


def _group(name: str, objects: Array) -> Group:
    shares = np.bincount(objects["outcome"], minlength=len(MatchedBy)) / len(objects)
    sought = objects["found_iou"][~np.isnan(objects["found_iou"])]
    recalls = recall.count_found(sought) / len(sought) if len(sought) else None
    return Group(
        name=name,
        objects=len(objects),
        by_threshold=float(shares[MatchedBy.THRESHOLD]),
        by_best_anchor=float(shares[MatchedBy.BEST_ANCHOR]),
        unmatched=float(shares[MatchedBy.UNMATCHED]),
        poor_fit=float(np.mean(objects["best_iou"] < GOOD_IOU)),
        best_iou=np.percentile(objects["best_iou"], [5, 25, 50, 75, 95]).tolist(),
        recall=None if recalls is None else float(recalls[0]),
        average_recall=None if recalls is None else float(recalls.mean()),
    )


def _shapes(statistics: Statistics) -> list[ShapeUse]:
    offset = statistics.job.boxes.inclusive
    boxes = [(level, box) for level, base in enumerate(statistics.manifest.base_anchors) for box in base]
    usable = (statistics.shape_usable / np.maximum(statistics.shape_laid, 1)).tolist()
    return [
        ShapeUse(level, x2 - x1 + offset, y2 - y1 + offset, share, fg)
        for (level, (x1, y1, x2, y2)), share, fg in zip(
            boxes, usable, statistics.shape_fg.tolist(), strict=True
        )
    ]


def _deltas(sums: Moments, weights: tuple[float, ...]) -> Deltas:
    return Deltas(sums.count, list(weights), sums.mean.tolist(), sums.deviation.tolist())


def _recall(statistics: Statistics) -> Recall | None:
    sought = int((~np.isnan(statistics.objects["found_iou"])).sum())
    if not sought:
        return None
    most = max(statistics.proposal_counts)
    counts = [*(count for count in recall.COUNTS if count < most), most]
    shares = statistics.found[: len(counts)] / sought
    return Recall(
        images=len(statistics.proposal_counts),
        objects=sought,
        mean_proposals=float(np.mean(statistics.proposal_counts)),
        counts=counts,
        ious=[round(float(iou), 2) for iou in recall.IOUS],
        recall=shares.tolist(),
        average_recall=shares.mean(axis=1).tolist(),
        shared_recall=statistics.found_shared / sought,
    )
