"""A batch of annotated images, expanded to one row for each flip and scale."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from typing_extensions import Self

from rpnprep.config import Job
from rpnprep.datasets import AnnotationChecker, ImageFiles
from rpnprep.datasets.problems import Action, Problem
from rpnprep.datasets.types import AnnotatedImage
from rpnprep.geometry.conventions import framework_boxes
from rpnprep.geometry.resize import place_boxes, resize
from rpnprep.kernels.interface import GroundTruth
from rpnprep.ops import Rules
from rpnprep.ops.grids import count_anchors
from rpnprep.ops.ground_truth import roles, select_ground_truth, take_images
from rpnprep.support import ragged
from rpnprep.support.arrays import Array
from rpnprep.support.limits import MAX_ANCHORS

VariantKey = tuple[str, bool, int]  # image_id, flipped, short_side


@dataclass(frozen=True)
class Variants:
    """N image variants. Sizes are (height, width); `ground_truth` is in resized pixels."""

    images: Sequence[AnnotatedImage]
    image: Array  # (N,) index into `images`
    flipped: Array  # (N,) bool
    short_side: Array  # (N,) int32
    size: Array  # (N, 2) int32, original
    resized: Array  # (N, 2) int32
    scale: Array  # (N,) float64, unrounded
    ground_truth: GroundTruth
    classes: Array  # (G,) int32
    source: Array  # (G,) each object's place among all the boxes of `images`

    def __len__(self) -> int:
        return len(self.image)

    @property
    def row_images(self) -> list[AnnotatedImage]:
        """Each row's image."""
        return [self.images[index] for index in self.image.tolist()]

    @property
    def keys(self) -> list[VariantKey]:
        image_ids = [each.image_id for each in self.row_images]
        return list(zip(image_ids, self.flipped.tolist(), self.short_side.tolist(), strict=True))

    def take(self, rows: Array) -> Self:
        ground_truth, gt = take_images(self.ground_truth, rows)
        per_row = ("image", "flipped", "short_side", "size", "resized", "scale")
        return replace(
            self,
            ground_truth=ground_truth,
            classes=self.classes[gt],
            source=self.source[gt],
            **{name: getattr(self, name)[rows] for name in per_row},
        )

    def problem(
        self, row: int, stage: str, kind: str, action: Action, detail: str, file: str | None = None
    ) -> Problem:
        """A problem that affects one variant, by default blamed on its annotation."""
        image = self.images[self.image[row]]
        variant = (bool(self.flipped[row]), int(self.short_side[row]))
        return Problem(image.image_id, file or image.annotation, stage, kind, action, detail, *variant)


def checked_variants(
    inputs: Iterable[ImageFiles], job: Job, classes: Sequence[str]
) -> tuple[Variants, list[Problem]]:
    """Of the images that can be used, and every note, repair and rejection."""
    checker = AnnotationChecker(job, classes)
    outcomes = [checker.check(each) for each in inputs]
    variants, problems = make_variants([image for image, _ in outcomes if image], job)
    return variants, [problem for _, found in outcomes for problem in found] + problems


def make_variants(images: Sequence[AnnotatedImage], job: Job) -> tuple[Variants, list[Problem]]:
    """Every variant that the job asks for, image by image, less those that cannot be made."""
    flips, sides = zip(*job.image.variants, strict=True)
    image = np.repeat(np.arange(len(images)), len(flips))
    flipped, short_side = np.tile(flips, len(images)), np.tile(np.array(sides, np.int32), len(images))
    size = np.array([(each.height, each.width) for each in images], np.int32).reshape(-1, 2)[image]
    resized, scale = resize(size, short_side, job.image)

    listed = ragged.offsets_of([len(each.boxes) for each in images])
    source, offsets = ragged.take(listed, image)
    row = ragged.owners(offsets)
    original = np.array(list(chain.from_iterable(each.unclipped or each.boxes for each in images)), float)
    original = original.reshape(-1, 4)[source]
    classes = np.fromiter(chain.from_iterable(each.classes for each in images), np.int32)[source]
    kinds = np.fromiter(chain.from_iterable(each.kinds for each in images), np.int32)[source]
    offset = int(job.boxes.inclusive)
    boxes = framework_boxes(original, size[row], job)
    boxes = place_boxes(boxes, size[row], resized[row], scale[row], flipped[row], job.image, offset)

    is_object, is_dontcare = roles(kinds, job.boxes)
    # A box that is empty in one variant leaves them all, so that objects have the same numbers in each.
    flat = (boxes[:, 2:] - boxes[:, :2] + offset <= 0).any(axis=1)
    slight = (original[:, 2:] - original[:, :2] < job.boxes.min_side - 1e-9).any(axis=1)
    empty = np.unique(source[(is_object | is_dontcare) & (flat | slight)])
    ground_truth, gt = select_ground_truth(boxes, kinds, offsets, job.boxes, usable=~np.isin(source, empty))
    variants = Variants(
        images, image, flipped, short_side, size, resized, scale, ground_truth, classes[gt], source[gt]
    )

    problems = []
    for box, owner in zip(empty, ragged.owners(listed)[empty], strict=True):
        detail = f"dropped object {box - listed[owner] + 1}, which is too thin as this preset reads it"
        where = images[owner].image_id, images[owner].annotation
        problems.append(Problem(*where, "images", "empty_box", "repair", detail))
    variants, rejections = _usable(variants, job)
    return variants, problems + rejections


def _usable(variants: Variants, job: Job) -> tuple[Variants, list[Problem]]:
    """Leave out each image that has an impossible variant, so that every stored image has them all."""
    anchors = count_anchors(Rules(job), variants.resized)
    unusable = (variants.resized.min(axis=1) < 1) | (anchors > MAX_ANCHORS)
    problems = {}
    for row in np.flatnonzero(unusable).tolist():
        height, width = variants.resized[row]
        if anchors[row] > MAX_ANCHORS:
            kind = "too_many_anchors"
            cause = f"has {anchors[row]:,} anchors; the limit is {MAX_ANCHORS:,}"
        else:
            kind, cause = "too_thin", "has no pixels"
        image = variants.images[variants.image[row]]
        detail = f"resized to {width} x {height}, it {cause}"
        problem = Problem(image.image_id, image.annotation, "images", kind, "rejection", detail)
        problems[variants.image[row]] = problem
    if problems:
        variants = variants.take(np.flatnonzero(~np.isin(variants.image, list(problems))))
    return variants, list(problems.values())
