"""Which anchors are positive, and what they regress to (Faster R-CNN, sections 3.1.2, 3.1.3 and 3.3).

Take the IoU of every anchor with every ground-truth object. The names are settings of `anchor_targets`.

1. An anchor is foreground (positive) if its best IoU is at least `fg_threshold`.
2. So is each object's best anchor, with all that tie for it, if that IoU is above 0 and at least
   `best_anchor_min_iou`. The object is said to claim them. `best_anchor = false` turns this off.
3. Any other anchor is background (negative) if its best IoU is below `bg_threshold`, and else ignored.
   With `background_overrides`, even a claimed anchor is background below that threshold.
4. Whatever the above say, an anchor is ignored if
   - it fails the border or padding rule of `grids.py`. Then it does not compete in step 2 either, unless
     it only crosses the border and `border` is "after_matching";
   - more than `boxes.dontcare_threshold` of it lies in don't-care areas;
   - `boxes.difficult` is "ignore", and it reaches `fg_threshold` with a difficult object or is that
     object's first best anchor.
5. A foreground anchor regresses to the object with which it has the highest IoU, the first on a tie.
   With `best_anchor_target = "claimer"`, a claimed anchor regresses to the last object that claims it.
6. The loss sees a random sample of `batch_size` anchors per image: foreground up to `fg_fraction` of
   them, and background for the rest.

The kernels get this result without the full matrix: see `kernels/cpu/anchors.py`.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rpnprep.kernels import cpu_kernels
from rpnprep.kernels.interface import (
    FOREGROUND,
    IGNORED,
    AnchorMatches,
    AnchorSample,
    Grids,
    GroundTruth,
    Kernels,
)
from rpnprep.ops.arguments import (
    Seed,
    Size,
    as_size,
    as_sizes,
    batch_grids,
    check_rules,
    given_truth,
    image_seeds,
)
from rpnprep.ops.array_kinds import NUMPY, AnyArray, ArrayKind, kind_of
from rpnprep.ops.grids import count_inside, list_anchors
from rpnprep.ops.rules import Rules
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import owners, select


class SparseAnchorLabels(NamedTuple):
    """One image's labels before sampling. An anchor in neither list is background if it passes `grids.py`."""

    fg_index: AnyArray  # (F,) int32, ascending
    fg_gt: AnyArray  # (F,) int32: the object that each regresses to
    fg_iou: AnyArray  # (F,) float32, with that object
    fg_deltas: AnyArray  # (F, 4) float32
    ignore_index: AnyArray  # int32, ascending


class SampledAnchors(NamedTuple):
    """One image's sample."""

    index: AnyArray  # (S,) int32, ascending
    labels: AnyArray  # (S,) int8: 1 foreground, 0 background
    deltas: AnyArray  # (S, 4) float32; 0 for background
    outside_weights: AnyArray  # (S,) float32


class FlatAnchorSample(NamedTuple):
    """The `SampledAnchors` of all images, end to end."""

    image: AnyArray  # (S,) int64, ascending
    index: AnyArray
    labels: AnyArray
    deltas: AnyArray
    outside_weights: AnyArray


class DenseAnchorTargets(NamedTuple):
    labels: AnyArray  # (N, K) int8: 1 foreground, 0 background, -1 not sampled
    deltas: AnyArray  # (N, K, 4) float32, like the weights; filled for all foreground, sampled or not
    inside_weights: AnyArray
    outside_weights: AnyArray


def anchor_targets(
    boxes: Sequence[AnyArray],
    image_sizes: Sequence[Size],
    rules: Rules,
    *,
    canvas: Size | None = None,
    seed: Seed = None,
    difficult: Sequence[AnyArray] | None = None,
    dontcare: Sequence[AnyArray] | None = None,
    feature_sizes: Sequence[Size] | None = None,
) -> "AnchorTargets":
    """Label the anchors of a padded batch.

    boxes: a (G, 4) array of ground truth for each image; G may be 0.
    image_sizes: the (height, width) of each image, before padding.
    canvas: the padded batch's (height, width). By default, the smallest that the framework would use.
    seed: of the sample: one number, or one for each image. Without it, each call samples anew.
    difficult, dontcare: (G,) flags, and (D, 4) areas, for each image.
    feature_sizes: each level's (rows, columns), for a network that rounds them otherwise than the rules.
    """
    check_rules(rules)
    boxes = list(boxes)
    kind = kind_of(*boxes)
    sizes = as_sizes(image_sizes, "image_sizes")
    grids = batch_grids(sizes, rules, canvas, feature_sizes)
    given = given_truth(boxes, difficult, dontcare, len(sizes), rules)
    with kind.selected():
        matches = match_anchors(grids, given.ground_truth, rules, kind.kernels)
    if given.rows is not None:
        matches = matches._replace(fg_gt=given.as_given(matches.fg_gt, matches.fg_offsets))
    return AnchorTargets(grids, matches, image_seeds(seed, len(sizes), "anchors"), rules, kind)


def anchors(canvas: Size, rules: Rules, *, feature_sizes: Sequence[Size] | None = None) -> Array:
    """The (K, 4) float32 anchors of a canvas, in NumPy, in order level, row, column, shape."""
    check_rules(rules)
    canvas = as_size(canvas, "canvas")
    return list_anchors(batch_grids(np.array([canvas]), rules, canvas, feature_sizes), 0)


class AnchorTargets:
    """A batch's anchor targets, in any of several forms. Each call returns new arrays, of the same sample."""

    def __init__(
        self, grids: Grids, matches: AnchorMatches, seeds: Array, rules: Rules, kind: ArrayKind = NUMPY
    ) -> None:
        self._grids = grids
        self._matches = matches
        self._seeds = seeds
        self._rules = rules
        self._kind = kind
        self._shape = len(seeds), int(grids.num_anchors[0]) if len(seeds) else 0

    def labels(self) -> AnyArray:
        """(N, K) int8 before sampling: 1 foreground, 0 background, -1 ignored."""
        matches = self._matches
        labels = np.zeros(self._shape, np.int8)
        for image in np.flatnonzero(count_inside(self._grids) < self._grids.num_anchors).tolist():
            labels[image] = cpu_kernels().border_labels(self._grids, image)
        labels.ravel()[self._positions(matches.ignore_index, matches.ignore_offsets)] = IGNORED
        labels.ravel()[self._positions(matches.fg_index, matches.fg_offsets)] = FOREGROUND
        return self._kind.give(labels)

    def matched(self) -> AnyArray:
        """(N, K) int32: the row of `boxes` that each foreground anchor regresses to; else -1."""
        foreground = self._positions(self._matches.fg_index, self._matches.fg_offsets)
        return self._kind.scatter(self._shape, -1, foreground, self._matches.fg_gt)

    def sparse(self) -> list[SparseAnchorLabels]:
        """For each image, the labels before sampling as lists."""
        matches = self._matches
        foreground = matches.fg_index, matches.fg_gt, matches.fg_iou, matches.fg_deltas
        columns = [self._kind.give_each(values, matches.fg_offsets) for values in foreground]
        ignored = self._kind.give_each(matches.ignore_index, matches.ignore_offsets)
        return list(map(SparseAnchorLabels, *columns, ignored))

    def sampled(self) -> list[SampledAnchors]:
        """For each image, the sampled anchors alone. This is all that a loss needs."""
        each = (self._kind.give_each(values, self._sample.offsets) for values in self._sampled_columns())
        return list(map(SampledAnchors, *each))

    def flat(self) -> FlatAnchorSample:
        """The same sample, in one array a column for the whole batch. This is the fastest form."""
        columns = owners(self._sample.offsets), *self._sampled_columns()
        return FlatAnchorSample(*(self._kind.give(values.copy()) for values in columns))

    def dense(self) -> DenseAnchorTargets:
        """The same sample, with a value for every anchor."""
        matches = self._matches
        sample = self._sample
        scatter = self._kind.scatter
        sampled = self._positions(sample.indices, sample.offsets)
        inside = np.array(self._rules.settings.loss.anchor_inside, np.float32)
        per_delta = *self._shape, 4
        return DenseAnchorTargets(
            labels=scatter(self._shape, IGNORED, sampled, sample.labels),
            deltas=scatter(
                per_delta, 0, self._positions(matches.fg_index, matches.fg_offsets), matches.fg_deltas
            ),
            inside_weights=scatter(per_delta, 0, sampled[sample.labels == FOREGROUND], inside),
            outside_weights=scatter(per_delta, 0, sampled, outside_weights(sample, self._rules)[:, None]),
        )

    @cached_property
    def _sample(self) -> AnchorSample:
        return sample_anchors(self._grids, self._matches, self._seeds, self._rules)

    def _sampled_columns(self) -> tuple[Array, ...]:
        sample = self._sample
        deltas = cpu_kernels().sampled_deltas(self._matches, sample)
        return sample.indices, sample.labels, deltas, outside_weights(sample, self._rules)

    def _positions(self, index: Array, offsets: Array) -> Array:
        """Each image's anchor indices as positions in an (N, K) array."""
        return index if self._shape[0] == 1 else owners(offsets) * self._shape[1] + index


def match_anchors(grids: Grids, ground_truth: GroundTruth, rules: Rules, kernels: Kernels) -> AnchorMatches:
    """Steps 1 to 5."""
    return kernels.match_anchors(grids, ground_truth, rules.anchor_rule, rules.anchor_coder)


def sample_anchors(grids: Grids, matches: AnchorMatches, seeds: Array, rules: Rules) -> AnchorSample:
    """Step 6, with a uint64 seed for each image. It runs on the host, so that every device samples alike."""
    settings = rules.settings.anchor_targets
    return cpu_kernels().sample_anchors(grids, matches, seeds, settings.batch_size, settings.fg_quota)


def best_anchor_ious(grids: Grids, ground_truth: GroundTruth, rules: Rules) -> Array:
    """(G,) each object's best IoU with an anchor that competes for it."""
    # No threshold bears on that, and with thresholds of 1 the kernel visits the fewest anchors.
    one, never = np.array([1, np.inf], rules.iou_offset.dtype)
    rule = rules.anchor_rule._replace(fg_threshold=one, bg_threshold=one, best_anchor_min_iou=never)
    return cpu_kernels().match_anchors(grids, ground_truth, rule, rules.anchor_coder).gt_best_iou


def outside_weights(sample: AnchorSample, rules: Rules) -> Array:
    """The float32 weight of each sampled anchor's box loss, as `loss.anchor_outside` says."""
    share = rules.settings.loss.positive_weight
    sizes = sample.offsets[1:] - sample.offsets[:-1]

    def by_label() -> tuple[Array, Array]:
        """Each image's foreground and background, counting at least one of each."""
        ends = select(sample.offsets, sample.labels)[1]
        fg = ends[1:] - ends[:-1]
        return np.maximum(fg, 1), np.maximum(sizes - fg, 1)

    match rules.settings.loss.anchor_outside:
        case "foreground":
            return sample.labels.astype(np.float32)
        case "balanced":
            fg, bg = by_label()
            return np.where(
                sample.labels, (share / fg).repeat(sizes), ((1 - share) / bg).repeat(sizes)
            ).astype(np.float32)
        case "sample":
            divisors = np.maximum(sizes, 1)
        case "batch":
            divisors = np.full(len(sizes), rules.settings.anchor_targets.batch_size)
        case "sample_floored":
            divisors = np.add(*by_label())
    return (1 / divisors).astype(np.float32).repeat(sizes)
