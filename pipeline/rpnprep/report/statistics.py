"""One pass over an output, a shard at a time, that keeps a few numbers for each object and image."""

from typing import Any, NamedTuple

import numpy as np

from rpnprep.datasets.problems import ProblemTally
from rpnprep.ops import Rules
from rpnprep.ops.grids import make_grids
from rpnprep.reader import Reader
from rpnprep.reader.unflipped import Unflipped
from rpnprep.report import recall
from rpnprep.report.coco_objects import object_finder
from rpnprep.report.coco_recall import CocoTally
from rpnprep.report.objects import OBJECT, describe_objects
from rpnprep.store import files
from rpnprep.store.columns import BOX, DELTAS, join_columns
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import owners

PROBLEMS_LISTED = 5  # of each kind


class Moments:
    """Of dx, dy, dw and dh."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = np.zeros(4)
        self._squares = np.zeros(4)

    def add(self, deltas: Array) -> None:
        self.count += len(deltas)
        self._sum += deltas.sum(axis=0, dtype=np.float64)
        self._squares += np.square(deltas, dtype=np.float64).sum(axis=0)

    @property
    def mean(self) -> Array:
        return self._sum / self.count

    @property
    def deviation(self) -> Array:
        return np.sqrt(np.maximum(self._squares / self.count - self.mean**2, 0))


class ImageCounts(NamedTuple):
    image_id: str
    fg: int  # anchors, before sampling
    bg: int


class Statistics:
    """Of the unflipped variant at one short side, so that no object counts twice; but of all problems."""

    def __init__(self, reader: Reader, short_side: int) -> None:
        self.location = reader.location
        self.manifest = manifest = reader.manifest
        self.job = manifest.job
        self.short_side = short_side
        self._rows = Unflipped(self.location, manifest, short_side).rows
        self._rules = Rules(self.job)
        self.images: list[ImageCounts] = []
        shapes = sum(map(len, manifest.base_anchors))
        self.shape_laid, self.shape_usable, self.shape_fg = np.zeros((3, shapes), np.int64)
        self.anchor_deltas = Moments()
        self.roi_deltas = Moments()
        self.found = np.zeros((len(recall.COUNTS), len(recall.IOUS)), np.int64)
        self.found_shared = 0  # objects at the lowest IoU, if one proposal may serve several
        self.proposal_counts: list[int] = []  # of the images that have proposals
        self.problems = ProblemTally(self.job.data.accept, PROBLEMS_LISTED)
        find_objects = object_finder(reader)
        self.coco = CocoTally(self.job, find_objects) if find_objects else None
        parts = [self._add_shard(shard.number) for shard in manifest.shards]
        self.objects = np.concatenate([np.empty(0, OBJECT), *parts])

    def _add_shard(self, shard: int) -> Array:
        images = self._rows("images", shard)
        anchors = self._rows(
            "anchor_targets", shard, without=("ignore_index", "sample_index", "sample_label")
        )
        objects = describe_objects(images, anchors, self.job)
        objects["image"] += len(self.images)
        self.images += map(ImageCounts, images["image_id"], anchors["num_fg"], anchors["num_bg"])
        self._add_shapes(images, anchors)
        self.anchor_deltas.add(join_columns(anchors, DELTAS).values)
        if "proposals" in self.manifest.stages:
            proposals = self._rows("proposals", shard, without=("score",))
            objects["found_iou"] = self._add_recall(images, proposals)
            if self.coco:
                self.coco.add(images, proposals)
            rois = self._rows("roi_targets", shard, without=(*BOX, "score", "ignore_rank"))
            self.roi_deltas.add(join_columns(rois, DELTAS).values[rois["label"].values > 0])
        for stage in self.manifest.stages:
            if files.problems_file(stage, shard) in self.manifest.files:
                self.problems.add(files.read_problems(self.location, stage, shard))
        return objects

    def _add_shapes(self, images: dict[str, Any], anchors: dict[str, Any]) -> None:
        grids = make_grids(self._rules, np.array([images["resized_height"], images["resized_width"]], int).T)
        planes = grids.planes
        index, offsets = anchors["fg_index"]
        self.shape_laid += (planes["rows"] * planes["cols"]).sum(axis=0)
        usable = (planes["row1"] - planes["row0"]) * (planes["col1"] - planes["col0"])
        self.shape_usable += usable.sum(axis=0)

        starts = planes["first"][:, grids.levels[:-1]][owners(offsets)]  # (F, L)
        level = (index[:, None] >= starts).sum(axis=1) - 1
        within = (index - starts[np.arange(len(index)), level]) % np.diff(grids.levels)[level]
        self.shape_fg += np.bincount(grids.levels[level] + within, minlength=len(self.shape_fg))

    def _add_recall(self, images: dict[str, Any], proposals: dict[str, Any]) -> Array:
        """Returns the shard's `found_iou`. Difficult objects are not sought, in any preset."""
        boxes, offsets = join_columns(images, BOX, "gt_")
        kept, kept_offsets = join_columns(proposals, BOX)
        row_of = {image_id: row for row, image_id in enumerate(images["image_id"])}
        rows = [row_of[image_id] for image_id in proposals["image_id"]]  # a rejected variant has no proposals
        present = np.isin(owners(offsets), rows)
        easy = ~images["gt_difficult"].values
        numbers = [offsets[row] + np.flatnonzero(easy[offsets[row] : offsets[row + 1]]) for row in rows]
        each_image = zip(numbers, np.split(kept, kept_offsets[1:]), strict=False)
        pairs = recall.close_pairs(((gt, boxes[gt], own) for gt, own in each_image), self._rules.iou_offset)

        for place, count in enumerate(recall.COUNTS):
            paired = recall.paired_ious(pairs, count, len(boxes))
            self.found[place] += recall.count_found(paired)
        self.found_shared += len(np.unique(pairs.gt))
        self.proposal_counts += np.diff(kept_offsets).tolist()
        return np.where(present & easy, paired, np.nan)
