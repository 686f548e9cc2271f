"""The objects that anchors are tuned for, and how well a job's anchors fit them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from typing_extensions import Self

from rpnprep.config import Job
from rpnprep.datasets import Dataset, Entry, read_image_files
from rpnprep.datasets.problems import Problem
from rpnprep.geometry.variants import checked_variants
from rpnprep.kernels.interface import GroundTruth
from rpnprep.ops import Rules
from rpnprep.ops.anchor_targets import best_anchor_ious
from rpnprep.ops.grids import make_grids
from rpnprep.ops.ground_truth import ordinary_objects
from rpnprep.support import ragged
from rpnprep.support.arrays import Array


@dataclass(frozen=True)
class TuningObjects:
    """G objects, each with the size of its image. Both are in resized pixels."""

    image: Array  # (G,) place among the entries that were read
    resized: Array  # (G, 2) height and width
    boxes: Array  # (G, 4)

    def __len__(self) -> int:
        return len(self.image)

    def take(self, chosen: Array) -> Self:
        return type(self)(self.image[chosen], self.resized[chosen], self.boxes[chosen])

    def sides(self, job: Job) -> Array:
        """(G, 2) widths and heights."""
        return (self.boxes[:, 2:] - self.boxes[:, :2]).astype(np.float64) + job.boxes.inclusive

    def best_ious(self, job: Job) -> Array:
        """(G,) the `gt_best_iou` that a run of `job` would store."""
        sizes, order, objects = self._by_size
        rules = Rules(job)
        best = np.empty(len(self), np.float32)
        best[order] = best_anchor_ious(make_grids(rules, sizes), objects, rules)
        return best

    @cached_property
    def _by_size(self) -> tuple[Array, Array, GroundTruth]:
        """Neighbours do not bear on an object's best IoU, so all images of one size are matched as one."""
        sizes, group, counts = np.unique(self.resized, axis=0, return_inverse=True, return_counts=True)
        order = np.argsort(group.ravel(), kind="stable")
        offsets = ragged.offsets_of(counts)
        return sizes, order, ordinary_objects(self.boxes[order], offsets)


def read_objects(
    job: Job, dataset: Dataset, entries: Sequence[Entry], classes: Sequence[str]
) -> tuple[TuningObjects, list[Problem]]:
    """The objects that the job trains on, unflipped, once for each short side."""
    inputs = (read_image_files(dataset.root, entry) for entry in entries)
    variants, problems = checked_variants(inputs, job, classes)
    place_of = {entry.image_id: place for place, entry in enumerate(entries)}
    places = np.array([place_of[image.image_id] for image in variants.images], int)

    row = ragged.owners(variants.ground_truth.offsets)
    targets = TuningObjects(places[variants.image[row]], variants.resized[row], variants.ground_truth.boxes)
    masked = variants.ground_truth.difficult & (job.boxes.difficult == "ignore")
    return targets.take(~variants.flipped[row] & ~masked), problems
