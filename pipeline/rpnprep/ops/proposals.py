"""From an RPN's maps to proposals (Faster R-CNN, section 3.3; for several levels, FPN, section 4.1).

The names are settings of `proposals`.

1. Move each anchor by its deltas, and clip the box to its own image, not to the canvas.
2. On each level, keep the `pre_nms` boxes with the highest scores.
3. Remove the boxes with a side under `min_size` or a shape outside `aspect_range`. With `filter_first`,
   this comes before step 2.
4. On each level, run NMS at `nms_threshold`: see `nms.py`.
5. Merge the levels, and keep the `post_nms` best that reach `min_score`.

`mode` picks the train or the test limits.

Of equal scores, the anchor with the lower index is the better one.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rpnprep.errors import Rejection
from rpnprep.kernels.interface import Grids, Kernels, LevelMaps, Proposals
from rpnprep.ops.arguments import Size, as_sizes, batch_grids, check_rules
from rpnprep.ops.array_kinds import AnyArray, kind_of, to_numpy
from rpnprep.ops.grids import level_shapes
from rpnprep.ops.maps import check_maps
from rpnprep.ops.rules import Rules
from rpnprep.support import ragged
from rpnprep.support.arrays import Array

SMALLEST_SIDE = np.finfo(np.float32).tiny  # so that an empty box always fails the size filter


def proposals(
    scores: Sequence[AnyArray],
    deltas: Sequence[AnyArray],
    image_sizes: Sequence[Size],
    rules: Rules,
    *,
    canvas: Size | None = None,
    scales: Sequence[float] | None = None,
    feature_sizes: Sequence[Size] | None = None,
) -> tuple[list[AnyArray], list[AnyArray]]:
    """For each image of a padded batch, its (P, 4) proposals and their (P,) scores, in float32, best first.

    scores, deltas: one batched map for each level, laid out as `rpn.layout` and `rpn.scores` say. For the
        FPN presets those are (N, A, H, W) logits and (N, 4A, H, W). Maps on a GPU are read where they are.
    image_sizes, canvas, feature_sizes: as for `anchor_targets`.
    scales: how much each image was enlarged, if `min_size` counts original pixels. By default, 1.
    """
    check_rules(rules)
    scores, deltas = _by_level(scores), _by_level(deltas)
    if len(scores) != len(deltas):
        raise ValueError(f"scores has {len(scores)} levels, but deltas has {len(deltas)}")
    kind = kind_of(*scores, *deltas)
    sizes = as_sizes(image_sizes, "image_sizes")
    grids = batch_grids(sizes, rules, canvas, feature_sizes)
    factors = np.ones(len(sizes)) if scales is None else to_numpy(scales).astype(np.float64)
    if factors.shape != (len(sizes),) or not all(0 < factor < np.inf for factor in factors.tolist()):
        raise ValueError(f"scales takes a positive number for each of the {len(sizes)} images, not {factors}")
    if not len(sizes):
        return [], []

    with kind.selected():
        outputs = list(zip(map(kind.take, scores), map(kind.take, deltas), strict=True))
        try:
            maps = check_maps(outputs, level_shapes(grids, 0), rules.settings.rpn, len(sizes))
        except Rejection as rejection:
            raise ValueError(rejection.detail) from None
        kept = select_proposals(grids, maps, sizes, factors, rules, kind.kernels)
    return kind.give_each(kept.boxes, kept.offsets), kind.give_each(kept.scores, kept.offsets)


def _by_level(maps: Any) -> list[AnyArray]:
    """From a list or a dict of levels, or from the only one."""
    return [maps] if hasattr(maps, "ndim") else list(maps.values() if isinstance(maps, Mapping) else maps)


def select_proposals(
    grids: Grids,
    maps: Sequence[Sequence[LevelMaps]],
    sizes: Array,
    scales: Array,
    rules: Rules,
    kernels: Kernels,
) -> Proposals:
    """Steps 1 to 5, from `maps[image][level]`, (N, 2) image sizes and (N,) scales."""
    settings = rules.settings.proposals
    inset, least = rules.settings.boxes.inclusive, np.float32(settings.min_size)
    pixels = (
        scales.astype(np.float32) if settings.min_size_frame == "original" else [np.float32(1)] * len(sizes)
    )
    rows = [
        (width - inset, height - inset, max(least * pixel, SMALLEST_SIDE))
        for (height, width), pixel in zip(sizes.tolist(), pixels, strict=True)
    ]
    bounds = np.array(rows, np.float32).reshape(-1, 3)
    kept = kernels.propose(grids, maps, bounds, rules.proposal_rule, rules.anchor_coder)
    if settings.sigmoid and rules.settings.rpn.scores == "logits":
        sigmoid = 1 / (1 + np.exp(-np.maximum(kept.scores, -700, dtype=np.float64)))
        kept = kept._replace(scores=sigmoid.astype(np.float32))
    if settings.min_score is not None:  # a lower score never suppresses a higher, so this may come last
        passed, offsets = ragged.select(kept.offsets, kept.scores >= settings.min_score)
        kept = Proposals(kept.boxes[passed], kept.scores[passed], offsets)
    return kept
