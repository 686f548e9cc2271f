"""`proposal_layer`"""

from collections.abc import Sequence
from typing import Any

from rpnprep import ops
from rpnprep.layers.arguments import ON_MAPS, Keywords, feature_size, image_info, with_batch_index
from rpnprep.ops.array_kinds import AnyArray, kind_of, to_numpy

KEYWORDS = Keywords("proposals", *ON_MAPS, "boxes.inclusive", "boxes.center", "anchor_targets.coder_weights")


def proposal_layer(
    rpn_cls_prob: Any,
    rpn_bbox_pred: Any,
    im_info: Any,
    cfg_key: str | bytes,
    feat_stride: int | Sequence[int] | None = None,
    anchor_scales: Sequence[float] | None = None,
    *,
    return_scores: bool = False,
    **settings: Any,
) -> AnyArray:
    """One image's proposals, best first.

    Takes (1, H, W, 2A) probabilities; (1, H, W, 4A) deltas; [[height, width, scale]]; and "TRAIN" or
    "TEST", which chooses the limits.

    Returns (N, 5) float32 rows of 0, x1, y1, x2, y2; with `return_scores`, those and the (N,) scores.
    """
    mode = cfg_key.decode() if isinstance(cfg_key, bytes) else str(cfg_key)  # TensorFlow passes bytes
    given = {"anchors.strides": feat_stride, "anchors.scales": anchor_scales, "proposals.mode": mode.lower()}
    rules = KEYWORDS.rules(settings, given)
    size, scale = image_info(im_info)
    cells = feature_size(rpn_cls_prob, "rpn_cls_prob", rules)
    (boxes,), (scores,) = ops.proposals(
        rpn_cls_prob, rpn_bbox_pred, [size], rules, scales=[scale], feature_sizes=[cells]
    )
    rois = kind_of(boxes).give(with_batch_index(to_numpy(boxes)))
    return (rois, scores) if return_scores else rois
