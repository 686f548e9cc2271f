"""The settings of one of torchvision's R-CNNs."""

from typing import Any

import torch
from torchvision.models.detection import _utils
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import box_iou

from rpnprep.model_settings.reading import (
    Keys,
    Shapes,
    centred_shapes,
    limits,
    pixel_settings,
    require,
    require_plain,
    sampling,
)
from rpnprep.ops.rules import MAX_SIZE_DELTA

PRESET = "torchvision"
PROBE_SIDE = 384  # of the blank picture that shows a backbone's strides


def job_settings(model: Any, train: bool = True) -> Keys:
    """With the picture sizes of training, or else of eval mode. A model need not have an RPN of its own."""
    require_parts(model)
    transform = model.transform
    require_plain(transform, GeneralizedRCNNTransform, "transform")
    require(transform.fixed_size is None, "its transform has a fixed_size")
    settings = {
        "preset": PRESET,
        "image.short_sides": transform.min_size if train else transform.min_size[-1:],
        "image.max_side": transform.max_size,
        "image.pad_to": transform.size_divisible,
    }
    settings |= pixel_settings(
        "rgb", *([255 * each for each in values] for values in (transform.image_mean, transform.image_std))
    )
    if hasattr(model.rpn, "head"):
        settings |= {"anchors.strides": _strides(model), "anchors.shapes": anchor_shapes(model.rpn)}
        settings |= rpn_settings(model.rpn)
    return settings | roi_settings(model.roi_heads)


def require_parts(model: Any) -> None:
    require(
        hasattr(model, "rpn") and hasattr(model, "roi_heads"),
        f"a {type(model).__name__} has no rpn and roi_heads",
    )


def anchor_shapes(rpn: Any) -> Shapes:
    require_plain(rpn, RegionProposalNetwork, "rpn")
    require_plain(rpn.anchor_generator, AnchorGenerator, "rpn.anchor_generator")
    return centred_shapes(rpn.anchor_generator.cell_anchors)


def rpn_settings(rpn: Any) -> Keys:
    """All but the anchors."""
    return {
        **_matching(rpn, "rpn", "anchor_targets"),
        "anchor_targets.bg_threshold": rpn.proposal_matcher.low_threshold,
        "anchor_targets.best_anchor": rpn.proposal_matcher.allow_low_quality_matches,
        **limits("train", rpn._pre_nms_top_n["training"], rpn._post_nms_top_n["training"]),
        **limits("test", rpn._pre_nms_top_n["testing"], rpn._post_nms_top_n["testing"]),
        "proposals.nms_threshold": rpn.nms_thresh,
        "proposals.min_size": rpn.min_size,
        "proposals.min_score": rpn.score_thresh or None,
    }


def roi_settings(heads: Any) -> Keys:
    require_plain(heads, RoIHeads, "roi_heads")
    settings = _matching(heads, "roi_heads", "roi_targets")
    require(not heads.proposal_matcher.allow_low_quality_matches, "roi_heads allows low-quality matches")
    return settings | {"roi_targets.bg_range": (0, heads.proposal_matcher.low_threshold)}


def _matching(module: Any, name: str, section: str) -> Keys:
    """The settings that the RPN and the RoI heads have in common."""
    sampler = module.fg_bg_sampler
    require_plain(module.proposal_matcher, _utils.Matcher, f"{name}.proposal_matcher")
    require_plain(sampler, _utils.BalancedPositiveNegativeSampler, f"{name}.fg_bg_sampler")
    require_plain(module.box_coder, _utils.BoxCoder, f"{name}.box_coder")
    require(module.box_similarity is box_iou, f"{name}.box_similarity is not box_iou")
    require(
        module.box_coder.bbox_xform_clip == MAX_SIZE_DELTA, f"{name}.box_coder has another bbox_xform_clip"
    )
    return {
        f"{section}.fg_threshold": module.proposal_matcher.high_threshold,
        f"{section}.coder_weights": module.box_coder.weights,
        **sampling(section, sampler.batch_size_per_image, sampler.positive_fraction),
    }


def _strides(model: Any) -> list[int]:
    """The model does not state them. It runs in eval mode, so that no statistic moves."""
    modes = {module: module.training for module in model.backbone.modules()}
    try:
        with torch.no_grad():
            features = model.backbone.eval()(next(model.parameters()).new_zeros(1, 3, PROBE_SIDE, PROBE_SIDE))
    finally:
        for module, training in modes.items():
            module.training = training
    levels = features.values() if isinstance(features, dict) else [features]
    return [round(PROBE_SIDE / level.shape[-1]) for level in levels]
