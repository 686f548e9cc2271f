"""Which boxes train the detection head, as which class, and towards where (Fast R-CNN, section 2.3).

The names are settings of `roi_targets`.

1. The candidates are an image's proposals and, unless `add_objects` is "off", its ground-truth boxes.
   With `jitter`, a slightly shifted copy of each of those joins too.
2. A candidate whose best IoU with an object is at least `fg_threshold` is foreground. It takes that
   object's class, and regresses to it.
3. A candidate whose best IoU is in `bg_range` is background, class 0. Any other is ignored.
4. So is one that lies mostly in don't-care areas, or reaches `fg_threshold` with an ignored difficult object.
5. The loss sees a random sample of `batch_size` RoIs per image: foreground up to `fg_fraction` of them, and
   background for the rest. With too few candidates the sample is short, and nothing is repeated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rpnprep.kernels import cpu_kernels
from rpnprep.kernels.interface import FOREGROUND, GroundTruth, Kernels, Proposals, RoiMatches
from rpnprep.ops.arguments import (
    Seed,
    check_rules,
    given_truth,
    image_seeds,
    join_boxes,
    join_values,
    whole_numbers,
)
from rpnprep.ops.array_kinds import NUMPY, AnyArray, ArrayKind, kind_of
from rpnprep.ops.rules import Rules
from rpnprep.support import ragged
from rpnprep.support.arrays import Array, all_finite, to_host

JITTER_POSITION = 1 << 32  # where an image's random stream holds its jitter, far past its sample
MAX_CLASS = 2**31 - 1


class SampledRois(NamedTuple):
    """One image's sample, or a whole batch's, concatenated."""

    rois: AnyArray  # (R, 4) float32
    labels: AnyArray  # (R,) int32 class; 0 is background
    deltas: AnyArray  # (R, 4) float32; 0 for background
    gt: AnyArray  # (R,) int32 object within the image; -1 for background
    iou: AnyArray  # (R,) float32, the best with any object
    scores: AnyArray  # (R,) float32; 1 for an added object


class DenseRoiTargets(NamedTuple):
    """One image's sample, with four columns for each class."""

    rois: AnyArray  # (R, 4) float32
    labels: AnyArray  # (R,) int32 class; 0 is background
    deltas: AnyArray  # (R, 4C) float32, like the weights, with only its own class's columns filled
    inside_weights: AnyArray
    outside_weights: AnyArray


def roi_targets(
    proposals: Sequence[AnyArray],
    boxes: Sequence[AnyArray],
    classes: Sequence[AnyArray],
    rules: Rules,
    *,
    seed: Seed = None,
    scores: Sequence[AnyArray] | None = None,
    difficult: Sequence[AnyArray] | None = None,
    dontcare: Sequence[AnyArray] | None = None,
) -> "RoiTargets":
    """Label and sample the RoIs of a batch. Every array argument is a list with an entry for each image.

    proposals: (P, 4) boxes, such as those of `ops.proposals`.
    boxes, classes: (G, 4) ground truth, and (G,) class numbers from 1.
    scores: the proposals' (P,) scores, if the sample is to carry them. By default, 1.
    seed, difficult, dontcare: as for `anchor_targets`.
    """
    check_rules(rules)
    proposals, boxes = list(proposals), list(boxes)
    kind = kind_of(*proposals, *boxes)
    images = len(proposals)
    candidates, offsets = join_boxes(proposals, "proposals", images)
    given_scores = np.ones(len(candidates)) if scores is None else join_values(scores, "scores", offsets)
    if not (all_finite(candidates) and np.isfinite(given_scores).all()):
        raise ValueError("proposals or scores holds NaN or infinity")
    given = given_truth(boxes, difficult, dontcare, images, rules)
    numbers = whole_numbers(join_values(classes, "classes", given.offsets), "classes")
    if len(bad := numbers[(numbers < 1) | (numbers > MAX_CLASS)]):
        raise ValueError(f"classes holds {bad[0]}, but classes count from 1, since 0 is the background")

    batch = Proposals(candidates, given_scores.astype(np.float32), offsets)
    numbers = numbers if given.rows is None else numbers[given.rows]
    with kind.selected():
        matches = match_rois(batch, given.ground_truth, rules, kind.kernels)
        seeds = image_seeds(seed, images, "rois")
        sample, sample_offsets = sample_rois(
            batch, matches, given.ground_truth, numbers, seeds, rules, kind.kernels
        )
    matched = np.where(matches.label == FOREGROUND, matches.gt, np.int32(-1))
    matches = matches._replace(gt=given.as_given(matched, offsets))
    sample = sample._replace(gt=given.as_given(sample.gt, sample_offsets))
    return RoiTargets(matches, offsets, sample, sample_offsets, rules, kind)


class RoiTargets:
    """A batch's RoI targets. Each method returns a list with new arrays for each image."""

    def __init__(
        self,
        matches: RoiMatches,
        offsets: Array,
        sample: SampledRois,
        sample_offsets: Array,
        rules: Rules,
        kind: ArrayKind,
    ) -> None:
        self._matches = matches
        self._offsets = offsets
        self._sample = sample
        self._sample_offsets = sample_offsets
        self._rules = rules
        self._kind = kind

    def labels(self) -> list[AnyArray]:
        """(P,) int8 for the proposals, before sampling: 1 foreground, 0 background, -1 ignored."""
        return self._kind.give_each(self._matches.label, self._offsets)

    def matched(self) -> list[AnyArray]:
        """(P,) int32: the row of `boxes` that each foreground proposal matches, and -1 for the others."""
        return self._kind.give_each(self._matches.gt, self._offsets)

    def sampled(self) -> list[SampledRois]:
        """The sample, with one set of deltas for each RoI."""
        columns = (self._kind.give_each(values, self._sample_offsets) for values in self._sample)
        return list(map(SampledRois, *columns))

    def dense(self, num_classes: int) -> list[DenseRoiTargets]:
        """The same sample with deltas for each class. `num_classes` counts the background."""
        columns = (NUMPY.give_each(values, self._sample_offsets) for values in self._sample)
        dense = (per_class(sample, num_classes, self._rules) for sample in map(SampledRois, *columns))
        return [DenseRoiTargets(*map(self._kind.give, each)) for each in dense]


def match_rois(proposals: Proposals, ground_truth: GroundTruth, rules: Rules, kernels: Kernels) -> RoiMatches:
    """Steps 2 to 4, for the proposals."""
    return kernels.match_rois(proposals.boxes, proposals.offsets, ground_truth, rules.roi_rule)


def sample_rois(
    proposals: Proposals,
    matches: RoiMatches,
    ground_truth: GroundTruth,
    classes: Array,
    seeds: Array,
    rules: Rules,
    kernels: Kernels,
) -> tuple[SampledRois, Array]:
    """Steps 1 and 5, with a uint64 seed for each image. Returns the batch's sample and its offsets."""
    settings = rules.settings.roi_targets
    added, own_gt = _added_objects(ground_truth, seeds, rules)
    added_matches = match_rois(added, ground_truth, rules, kernels)
    runs = [proposals.offsets, added.offsets + len(proposals.boxes)]
    if settings.add_objects == "prepend":
        runs.reverse()
        # Each is tied to itself, so that of two equal boxes the second does not take the first's class.
        added_matches = added_matches._replace(gt=np.where(own_gt >= 0, own_gt, added_matches.gt))

    # A candidate's number is its place among all the batch's proposals, followed by all the added objects.
    labels = np.concatenate([matches.label, added_matches.label])
    sampled, offsets = cpu_kernels().sample_rois(
        labels, np.array(runs), seeds, settings.batch_size, settings.fg_quota, settings.order == "candidate"
    )
    rois = np.concatenate([proposals.boxes, added.boxes]).take(sampled, axis=0)
    scores = np.concatenate([proposals.scores, added.scores])[sampled]
    iou = np.concatenate([matches.iou, added_matches.iou])[sampled]

    fg, fg_offsets = ragged.select(offsets, labels[sampled] == FOREGROUND)
    gt = np.full(len(sampled), -1, np.int32)
    gt[fg] = np.concatenate([matches.gt, added_matches.gt])[sampled[fg]]
    targets = gt[fg] + ground_truth.offsets[ragged.owners(fg_offsets)]
    sampled_classes = np.zeros(len(sampled), np.int32)
    sampled_classes[fg] = classes[targets]
    deltas = np.zeros_like(rois)
    pairs = rois.take(fg, axis=0), ground_truth.boxes.take(targets, axis=0)
    deltas[fg] = to_host(kernels.encode(*pairs, rules.roi_coder))
    return SampledRois(rois, sampled_classes, deltas, gt, iou, scores), offsets


def _added_objects(ground_truth: GroundTruth, seeds: Array, rules: Rules) -> tuple[Proposals, Array]:
    """Each image's objects and then their jittered copies; and which object each is, or -1 for a copy."""
    settings = rules.settings.roi_targets
    masked = ground_truth.difficult & rules.roi_rule.ignore_difficult
    rows, offsets = ragged.select(ground_truth.offsets, ~masked & (settings.add_objects != "off"))
    boxes = ground_truth.boxes[rows]
    image = ragged.owners(offsets)
    own_gt = (rows - ground_truth.offsets[image]).astype(np.int32)
    if settings.jitter:
        positions = JITTER_POSITION + 2 * own_gt[:, None].astype(np.int64) + (0, 1)
        shifts = cpu_kernels().uniform(seeds[image].repeat(2), positions.ravel()).reshape(-1, 2) - np.float32(
            0.5
        )
        shifts *= settings.jitter * (boxes[:, 2:] - boxes[:, :2] + rules.settings.boxes.inclusive)
        order = np.argsort(np.concatenate([image, image]), kind="stable")
        boxes = np.concatenate([boxes, boxes + shifts[:, [0, 1, 0, 1]]])[order]
        own_gt = np.concatenate([own_gt, np.full_like(own_gt, -1)])[order]
        offsets = 2 * offsets
    return Proposals(boxes, np.ones(len(boxes), np.float32), offsets), own_gt


def per_class(sample: SampledRois, num_classes: int, rules: Rules) -> DenseRoiTargets:
    """One image's sample, in NumPy, with four columns for each class."""
    if (highest := sample.labels.max(initial=0)) >= num_classes:
        raise ValueError(
            f"a RoI has class {highest}, but {num_classes} classes with the background end below it"
        )
    fg = np.flatnonzero(sample.labels)
    inside = np.array(rules.settings.loss.roi_inside, np.float32)
    dense = np.zeros((3, len(sample.labels), num_classes, 4), np.float32)
    for array, values in zip(dense, (sample.deltas[fg], inside, inside > 0), strict=True):
        array[fg, sample.labels[fg]] = values
    return DenseRoiTargets(sample.rois, sample.labels, *dense.reshape(3, len(sample.labels), 4 * num_classes))
