"""The objects that anchors are tuned for, and how well a job's anchors fit them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rpnprep import ragged
from rpnprep.config import Job
from rpnprep.datasets import Dataset, Entry, Reading, read_input
from rpnprep.geometry.grids import make_grids
from rpnprep.geometry.variants import make_variants
from rpnprep.kernels import kernels_for, rules
from rpnprep.kernels.interface import Array, Objects
from rpnprep.problems import Problem


@dataclass(frozen=True)
class Targets:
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
        # No threshold bears on an object's best IoU, and at 1 the kernel visits the fewest anchors.
        rule = rules.anchor_rule(job)
        one, never = np.array([1, np.inf], rule.offset.dtype)
        rule = rule._replace(fg_threshold=one, bg_threshold=one, claim_threshold=never)
        grids, best = make_grids(job, sizes), np.empty(len(self), np.float32)
        best[order] = (
            kernels_for("cpu").match_anchors(grids, objects, rule, rules.anchor_coder(job)).gt_best_iou
        )
        return best

    @cached_property
    def _by_size(self) -> tuple[Array, Array, Objects]:
        """Nor do an object's neighbours, so all images of one size can be matched as one image."""
        sizes, group, counts = np.unique(self.resized, axis=0, return_inverse=True, return_counts=True)
        order, offsets = np.argsort(group.ravel(), kind="stable"), ragged.offsets_of(counts)
        no_areas = np.zeros((0, 4), np.float32), np.zeros_like(offsets)
        return sizes, order, Objects(self.boxes[order], np.zeros(len(self), bool), offsets, *no_areas)


def read_targets(
    job: Job, dataset: Dataset, entries: Sequence[Entry], classes: Sequence[str]
) -> tuple[Targets, list[Problem]]:
    """The objects that the job trains on, unflipped, once for each short side."""
    reading = Reading(job, classes)
    outcomes = [reading.record(read_input(dataset.root, entry)) for entry in entries]
    places = [place for place, (record, _) in enumerate(outcomes) if record]
    variants, problems = make_variants([record for record, _ in outcomes if record], job)

    row = ragged.owners(variants.objects.offsets)
    targets = Targets(
        np.array(places, int)[variants.record[row]], variants.resized[row], variants.objects.boxes
    )
    masked = variants.objects.difficult & (job.boxes.difficult == "ignore")
    problems = [problem for _, found in outcomes for problem in found] + problems
    return targets.take(~variants.flipped[row] & ~masked), problems
