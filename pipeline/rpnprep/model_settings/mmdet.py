"""The settings of one of MMDetection's two-stage detectors."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from mmdet.models import CascadeRoIHead, RPNHead, StandardRoIHead
from mmdet.models.task_modules import (
    AnchorGenerator,
    BboxOverlaps2D,
    DeltaXYWHBBoxCoder,
    MaxIoUAssigner,
    RandomSampler,
)
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.registry import DefaultScope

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

PRESET = "mmdet"
# The steps of a pipeline that move no box, and the two that a job expresses.
STORABLE = {
    "LoadImageFromFile",
    "LoadAnnotations",
    "LoadProposals",
    "PackDetInputs",
    "PhotoMetricDistortion",
    "RandomFlip",
    "Resize",
    "RandomChoiceResize",
}


def read_config(config: Any) -> Config:
    """A Config, or the path of its file."""
    if isinstance(config, Config):
        return config
    if not isinstance(config, str | os.PathLike):
        raise UsageError(f"an MMDetection config is a Config or its file, not {config!r:.80}")
    try:
        return Config.fromfile(config)
    except Exception as error:  # a config is Python
        raise UsageError(f"{config} is no config that MMDetection reads: {error}") from None


def build(model_config: Mapping[str, Any]) -> Any:
    """With random weights."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        return MODELS.build(copy.deepcopy(model_config))


def job_settings(cfg: Config, train: bool = True) -> Keys:
    """With the picture sizes and flips of training, or else the sizes of testing."""
    model = build(cfg.model)
    require_parts(model)
    settings = {"preset": PRESET, "image.pad_to": model.data_preprocessor.pad_size_divisor}
    settings |= preprocessing(cfg)
    settings |= _resizing(cfg.train_dataloader if train else cfg.test_dataloader, train)
    if has_rpn(model):
        rpn = model.rpn_head
        settings |= {"anchors.shapes": anchor_shapes(rpn)} | anchor_settings(rpn)
        for_training = model.train_cfg.get("rpn_proposal", rpn.test_cfg) if model.train_cfg else rpn.test_cfg
        modes = [proposal_settings(for_training, "train"), proposal_settings(rpn.test_cfg, "test")]
        settings |= modes[1] | modes[0] if train else modes[0] | modes[1]
    # Used as an RPN, a model need not have a second stage that can be reproduced.
    with nullcontext() if train else suppress(UsageError):
        if stages := roi_stages(model):
            head = model.roi_head.bbox_head
            first = head[0] if isinstance(model.roi_head, CascadeRoIHead) else head
            settings |= roi_settings(*stages[0]) | {
                "roi_targets.coder_weights": _coder_weights(first.bbox_coder)
            }
    return settings


def preprocessing(cfg: Config) -> Keys:
    given = cfg.model.data_preprocessor
    require(
        not given.get("pad_value") and not given.get("batch_augments"),
        "its data_preprocessor has a pad_value or batch_augments",
    )
    channels = (
        "rgb" if given.get("bgr_to_rgb") or given.get("rgb_to_bgr") else "bgr"
    )  # either swaps what is loaded
    return pixel_settings(channels, given.get("mean") or (0, 0, 0), given.get("std") or (1, 1, 1))


def require_parts(model: Any) -> None:
    require(
        has_rpn(model) or hasattr(model, "roi_head"), f"a {type(model).__name__} has no rpn_head or roi_head"
    )


def has_rpn(model: Any) -> bool:
    return getattr(model, "rpn_head", None) is not None


def anchor_shapes(rpn: Any) -> Shapes:
    require_plain(rpn, RPNHead, "rpn_head")
    require_plain(rpn.prior_generator, AnchorGenerator, "anchor_generator")
    return centred_shapes(rpn.prior_generator.base_anchors)


def anchor_settings(rpn: Any) -> Keys:
    """All but the shapes. A model that was built for testing alone has no targets."""
    require(rpn.use_sigmoid_cls, "its RPN's scores are a softmax's")
    require(all(x == y for x, y in rpn.prior_generator.strides), "its strides differ between the axes")
    settings = {
        "anchors.strides": [stride for stride, _ in rpn.prior_generator.strides],
        "anchor_targets.coder_weights": _coder_weights(rpn.bbox_coder),
    }
    if not rpn.train_cfg:
        return settings
    assigner = rpn.assigner
    low, high = _background(assigner, rpn.sampler)
    require(
        low == 0 and not rpn.sampler.add_gt_as_proposals,
        "its RPN has a least IoU for background, or adds the objects",
    )
    require(rpn.train_cfg["pos_weight"] <= 0, "its RPN has a pos_weight")
    require(assigner.gt_max_assign_all or not assigner.match_low_quality, "its RPN has gt_max_assign_all off")
    margin = rpn.train_cfg["allowed_border"]
    return settings | {
        "anchor_targets.fg_threshold": assigner.pos_iou_thr,
        "anchor_targets.bg_threshold": high,
        "anchor_targets.best_anchor": assigner.match_low_quality,
        "anchor_targets.best_anchor_min_iou": assigner.min_pos_iou,
        "anchor_targets.border": "off" if margin < 0 else "before_matching",
        "anchor_targets.border_margin": max(margin, 0),
        **sampling("anchor_targets", rpn.sampler.num, rpn.sampler.pos_fraction),
    }


def proposal_settings(cfg: Mapping[str, Any], mode: str) -> Keys:
    require(is_plain_nms(cfg["nms"]), f"its RPN's NMS is {dict(cfg['nms'])}")
    require(cfg.get("min_bbox_size", -1) >= 0, "its RPN has no min_bbox_size, so it keeps empty boxes")
    return {
        **limits(mode, cfg.get("nms_pre") or -1, cfg["max_per_img"]),
        "proposals.nms_threshold": cfg["nms"]["iou_threshold"],
        "proposals.min_size": just_above(cfg["min_bbox_size"]),
    }


def is_plain_nms(cfg: Mapping[str, Any]) -> bool:
    return cfg.get("type", "nms") == "nms" and cfg.keys() <= {"type", "iou_threshold", "split_thr"}


def roi_stages(model: Any) -> list[tuple[Any, Any]]:
    """Each stage's assigner and sampler."""
    if (head := getattr(model, "roi_head", None)) is None:
        return []
    is_cascade = isinstance(head, CascadeRoIHead)
    require_plain(head, CascadeRoIHead if is_cascade else StandardRoIHead, "roi_head")
    if is_cascade:
        return list(zip(head.bbox_assigner, head.bbox_sampler, strict=True))
    return [(head.bbox_assigner, head.bbox_sampler)] if head.bbox_assigner else []


def roi_settings(assigner: Any, sampler: Any) -> Keys:
    """Without the coder, which belongs to the box head."""
    bg_range = _background(assigner, sampler)
    require(not assigner.match_low_quality, "its RoI assigner has match_low_quality on")
    return {
        "roi_targets.fg_threshold": assigner.pos_iou_thr,
        "roi_targets.bg_range": bg_range,
        "roi_targets.add_objects": "prepend" if sampler.add_gt_as_proposals else "off",
        **sampling("roi_targets", sampler.num, sampler.pos_fraction),
    }


def _background(assigner: Any, sampler: Any) -> tuple[float, float]:
    """The range of its IoUs, if these two are as plain as both stages need."""
    require_plain(assigner, MaxIoUAssigner, "an assigner")
    require_plain(assigner.iou_calculator, BboxOverlaps2D, "an iou_calculator")
    require_plain(sampler, RandomSampler, "a sampler")
    require(assigner.iou_calculator.dtype is None, "an iou_calculator has a dtype")
    require(
        assigner.ignore_iof_thr <= 0 and not assigner.perm_repeat_gt_cfg,
        "an assigner has an ignore_iof_thr or a perm_repeat_gt_cfg",
    )
    require(sampler.neg_pos_ub < 0, "a sampler has a neg_pos_ub")
    return assigner.neg_iou_thr if isinstance(assigner.neg_iou_thr, tuple) else (0, assigner.neg_iou_thr)


def _coder_weights(coder: Any) -> tuple[float, ...]:
    require_plain(coder, DeltaXYWHBBoxCoder, "a bbox_coder")
    require(
        coder.clip_border and not coder.add_ctr_clamp and not any(coder.means),
        "a bbox_coder has means, clamps centres or does not clip",
    )
    return tuple(1 / each for each in coder.stds)


def _resizing(loader: Mapping[str, Any], train: bool) -> Keys:
    dataset = loader["dataset"]
    while "pipeline" not in dataset:  # within a RepeatDataset, a ConcatDataset and the like
        dataset = dataset["dataset"] if "dataset" in dataset else dataset["datasets"][0]
    steps = dict(_steps(dataset["pipeline"]))
    advice = "cannot be stored; attach(model) serves it"
    require(steps.keys() <= STORABLE, f"{', '.join(sorted(steps.keys() - STORABLE))} {advice}")
    resize = steps.get("Resize") or steps.get("RandomChoiceResize") or {}
    scales = resize.get("scales") or [resize.get("scale")]
    plain = (
        resize.get("keep_ratio")
        and resize.get("backend", "cv2") == "cv2"
        and resize.get("interpolation", "bilinear") == "bilinear"
    )
    require(plain and all(scales) and len({max(scale) for scale in scales}) == 1, f"its resizing {advice}")
    settings: Keys = {"image.short_sides": [min(scale) for scale in scales], "image.max_side": max(scales[0])}
    flip = steps.get("RandomFlip", {})
    require(flip.get("direction", "horizontal") == "horizontal", f"a vertical flip {advice}")
    return settings | {"image.flip": bool(flip.get("prob"))} if train else settings


def _steps(pipeline: list[Mapping[str, Any]]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for step in pipeline:
        name = getattr(step["type"], "__name__", step["type"]).rpartition(".")[2]
        yield from _steps(step["transforms"]) if name == "ProposalBroadcaster" else [(name, step)]
