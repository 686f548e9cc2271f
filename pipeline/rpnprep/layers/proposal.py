"""`proposal_layer`"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rpnprep.errors import Rejection
from rpnprep.geometry.grids import level_shapes
from rpnprep.kernels.interface import DeviceArray
from rpnprep.layers.arguments import device_of, image_info, job_for, map_grids
from rpnprep.rpn.layout import check_maps
from rpnprep.stages.proposals import proposals


def proposal_layer(
    rpn_cls_prob: Any,
    rpn_bbox_pred: Any,
    im_info: Any,
    cfg_key: str | bytes,
    feat_stride: int | Sequence[int] = 16,
    anchor_scales: Sequence[float] = (8, 16, 32),
    *,
    return_scores: bool = False,
    **settings: Any,
) -> DeviceArray:
    """One image's proposals, best first.

    Takes (1, H, W, 2A) probabilities; (1, H, W, 4A) deltas; [[height, width, scale]]; and "TRAIN" or
    "TEST", which chooses the limits.

    Returns (N, 5) float32 rows of 0, x1, y1, x2, y2; with `return_scores`, those and the (N,) scores.
    """
    mode = (cfg_key.decode() if isinstance(cfg_key, bytes) else cfg_key).lower()  # TensorFlow passes bytes
    given = {"strides": feat_stride, "scales": anchor_scales, "mode": mode, **settings}
    job = job_for(("proposals", "anchors", "rpn", "boxes", "anchor_targets"), given)
    xp, kernels = device_of(rpn_cls_prob, rpn_bbox_pred)
    outputs = xp.asarray(rpn_cls_prob), xp.asarray(rpn_bbox_pred)
    height, width, scale = image_info(im_info)
    grids = map_grids(outputs[0], "rpn_cls_prob", height, width, job)
    try:
        maps = check_maps([outputs], level_shapes(grids, 0), job.rpn)
    except Rejection as rejection:
        raise ValueError(rejection.detail) from None

    kept = proposals(grids, [maps], np.array([[height, width]]), np.array([scale]), job, kernels)
    rois = np.zeros((len(kept.boxes), 5), np.float32)
    rois[:, 1:] = kept.boxes
    return (xp.asarray(rois), xp.asarray(kept.scores)) if return_scores else xp.asarray(rois)
