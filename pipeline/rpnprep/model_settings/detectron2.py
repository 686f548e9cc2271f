"""The settings of one of Detectron2's R-CNNs."""

import os
from typing import Any

from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import build_model
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.proposal_generator.rpn import RPN
from detectron2.modeling.roi_heads import Res5ROIHeads, StandardROIHeads
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads

from rpnprep.errors import UsageError
from rpnprep.model_settings.reading import (
    Keys,
    Shapes,
    centred_shapes,
    just_above,
    limits,
    pixel_settings,
    require,
    require_plain,
    sampling,
)
from rpnprep.ops.rules import MAX_SIZE_DELTA

PRESET = "detectron2"
ROI_HEADS = CascadeROIHeads, StandardROIHeads, Res5ROIHeads


def read_config(config: Any) -> CfgNode:
    """A CfgNode, or the path of a YAML file."""
    if isinstance(config, CfgNode):
        return config
    if not (isinstance(config, str | os.PathLike) and os.fspath(config).endswith((".yaml", ".yml"))):
        raise UsageError(f"a Detectron2 config is a CfgNode or a YAML file, not {config!r:.80}")
    cfg = get_cfg()
    try:
        cfg.merge_from_file(os.fspath(config), allow_unsafe=False)
    except Exception as error:  # yacs asserts, and YAML has its own types
        raise UsageError(f"{config} is no config that Detectron2 reads: {error}") from None
    return cfg


def build(cfg: CfgNode) -> Any:
    """On the CPU, with random weights."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.DEVICE = "cpu"
    return build_model(cfg)


def job_settings(cfg: CfgNode, train: bool = True) -> Keys:
    """With the picture sizes and flips of training, or else the sizes of inference."""
    model = build(cfg)
    require_parts(model)
    given = cfg.INPUT
    require(given.FORMAT in ("RGB", "BGR"), f"INPUT.FORMAT is {given.FORMAT}")
    settings = {"preset": PRESET, "image.pad_to": model.backbone.size_divisibility or 1}
    settings |= pixel_settings(given.FORMAT.lower(), cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
    if train:
        stored = (
            not given.CROP.ENABLED
            and given.RANDOM_FLIP != "vertical"
            and given.MIN_SIZE_TRAIN_SAMPLING == "choice"
        )
        require(
            stored, "crops, vertical flips and a range of sizes cannot be stored; attach(model) serves them"
        )
        settings |= {
            "image.short_sides": given.MIN_SIZE_TRAIN,
            "image.max_side": given.MAX_SIZE_TRAIN,
            "image.flip": given.RANDOM_FLIP == "horizontal",
        }
    else:
        settings |= {"image.short_sides": given.MIN_SIZE_TEST, "image.max_side": given.MAX_SIZE_TEST}
    if (rpn := model.proposal_generator) is not None:
        settings |= {"anchors.shapes": anchor_shapes(rpn)} | rpn_settings(rpn)
    if hasattr(model, "roi_heads"):
        settings |= roi_settings(model.roi_heads)
        coder = (
            cfg.MODEL.ROI_BOX_CASCADE_HEAD.BBOX_REG_WEIGHTS[0]
            if isinstance(model.roi_heads, CascadeROIHeads)
            else cfg.MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS
        )
        settings["roi_targets.coder_weights"] = coder
    return settings


def require_parts(model: Any) -> None:
    require(hasattr(model, "proposal_generator"), f"a {type(model).__name__} has no proposal_generator")


def anchor_shapes(rpn: Any) -> Shapes:
    require_plain(rpn, RPN, "proposal_generator")
    require_plain(rpn.anchor_generator, DefaultAnchorGenerator, "anchor_generator")
    require(rpn.anchor_generator.offset == 0, "its anchors are not centred on their cell's corner")
    return centred_shapes(rpn.anchor_generator.cell_anchors)


def rpn_settings(rpn: Any) -> Keys:
    """All but the anchors' shapes."""
    require_plain(rpn.box2box_transform, Box2BoxTransform, "box2box_transform")
    require(rpn.box2box_transform.scale_clamp == MAX_SIZE_DELTA, "box2box_transform has another scale_clamp")
    background, foreground = _thresholds(rpn.anchor_matcher, "anchor_matcher")
    margin = rpn.anchor_boundary_thresh
    return {
        "anchors.strides": rpn.anchor_generator.strides,
        "anchor_targets.fg_threshold": foreground,
        "anchor_targets.bg_threshold": background,
        "anchor_targets.best_anchor": rpn.anchor_matcher.allow_low_quality_matches,
        "anchor_targets.border": "off" if margin < 0 else "after_matching",
        "anchor_targets.border_margin": max(margin, 0),
        "anchor_targets.coder_weights": rpn.box2box_transform.weights,
        **sampling("anchor_targets", rpn.batch_size_per_image, rpn.positive_fraction),
        **limits("train", rpn.pre_nms_topk[True], rpn.post_nms_topk[True]),
        **limits("test", rpn.pre_nms_topk[False], rpn.post_nms_topk[False]),
        "proposals.nms_threshold": rpn.nms_thresh,
        "proposals.min_size": just_above(rpn.min_box_size),
    }


def roi_settings(heads: Any) -> Keys:
    """Of the first stage, and without the coder, which belongs to the box predictor."""
    require_plain(
        heads, next((kind for kind in ROI_HEADS if isinstance(heads, kind)), StandardROIHeads), "roi_heads"
    )
    background, foreground = _thresholds(heads.proposal_matcher, "proposal_matcher")
    require(not heads.proposal_matcher.allow_low_quality_matches, "roi_heads allows low-quality matches")
    return {
        "roi_targets.fg_threshold": foreground,
        "roi_targets.bg_range": (0, background),
        "roi_targets.add_objects": "append" if heads.proposal_append_gt else "off",
        **sampling("roi_targets", heads.batch_size_per_image, heads.positive_fraction),
    }


def _thresholds(matcher: Any, name: str) -> tuple[float, float]:
    """Where background ends, and where foreground begins."""
    require_plain(matcher, Matcher, name)
    require(list(matcher.labels) in ([0, 1], [0, -1, 1]), f"{name} has the labels {matcher.labels}")
    return matcher.thresholds[1], matcher.thresholds[-2]
