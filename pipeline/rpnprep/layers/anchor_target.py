"""`anchor_target_layer`"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpnprep.kernels.interface import Grids, Kernels
from rpnprep.layers.arguments import (
    ON_MAPS,
    ON_OBJECTS,
    Keywords,
    annotations,
    feature_size,
    image_info,
    image_seed,
)
from rpnprep.ops import AnchorTargets, Rules
from rpnprep.ops.anchor_targets import match_anchors
from rpnprep.ops.arguments import as_sizes, batch_grids, given_truth
from rpnprep.ops.array_kinds import AnyArray, kind_of
from rpnprep.ops.grids import list_inside
from rpnprep.ops.ground_truth import ordinary_objects
from rpnprep.support.arrays import Array, to_host
from rpnprep.support.ragged import whole

KEYWORDS = Keywords(
    "anchor_targets",
    *ON_MAPS,
    *ON_OBJECTS,
    "loss.anchor_inside",
    "loss.anchor_outside",
    "loss.positive_weight",
)


def anchor_target_layer(
    rpn_cls_score: Any,
    gt_boxes: Any,
    gt_ishard: Any,
    dontcare_areas: Any,
    im_info: Any,
    feat_stride: int | Sequence[int] | None = None,
    anchor_scales: Sequence[float] | None = None,
    *,
    seed: int | None = None,
    **settings: Any,
) -> tuple[AnyArray, ...]:
    """Label and sample one image's anchors.

    Takes a (1, H, W, 2A) map, of which only the shape is used; (G, 5) boxes and classes; (G,) difficult
    flags or None; (D, 4) don't-care areas or None; and [[height, width, scale]].

    Returns float32 labels (1, H, W, A), which are 1, 0 or -1, then deltas, inside weights and outside
    weights (1, H, W, 4A). Every anchor inside the image has the deltas to its best object.
    """
    rules = KEYWORDS.rules(settings, {"anchors.strides": feat_stride, "anchors.scales": anchor_scales})
    kind = kind_of(rpn_cls_score, gt_boxes)
    cells = feature_size(rpn_cls_score, "rpn_cls_score", rules)
    grids = batch_grids(as_sizes([image_info(im_info)[0]], "im_info"), rules, None, [cells])
    gt, masks = annotations(gt_boxes, gt_ishard, dontcare_areas)
    ground_truth = given_truth([gt[:, :4]], **masks, images=1, rules=rules).ground_truth
    with kind.selected():
        matches = match_anchors(grids, ground_truth, rules, kind.kernels)
        labels, deltas, *weights = AnchorTargets(grids, matches, image_seed(seed), rules).dense()
        if len(ground_truth.boxes):
            _fill_deltas(deltas[0], grids, ground_truth.boxes, rules, kind.kernels)
    deltas[0, matches.fg_index] = matches.fg_deltas  # a claimed anchor may regress to another object
    shape = 1, *cells, -1 if all(cells) else 0
    return tuple(kind.give(array.reshape(shape)) for array in (labels.astype(np.float32), deltas, *weights))


def _fill_deltas(deltas: Array, grids: Grids, boxes: Array, rules: Rules, kernels: Kernels) -> None:
    """Give every anchor inside the image the deltas to its best object, as the original does."""
    inside, anchors = list_inside(grids, 0)
    best = kernels.match_rois(
        anchors, whole(anchors), ordinary_objects(boxes, whole(boxes)), rules.roi_rule
    ).gt
    encoded = to_host(kernels.encode(anchors, boxes.take(best, axis=0), rules.anchor_coder))
    # With each four floats as one item, NumPy scatters several times faster.
    deltas.view(np.complex128).ravel()[inside] = encoded.view(np.complex128).ravel()
