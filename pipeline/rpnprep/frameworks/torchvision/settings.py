"""Read a torchvision model's rules off its modules, and refuse what no setting can express."""

from collections.abc import Sequence
from typing import Any

from torchvision.models.detection import _utils
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import box_iou

from rpnprep import ops
from rpnprep.ops.rules import MAX_SIZE_DELTA

Shapes = tuple[tuple[tuple[float, float], ...], ...]  # each level's anchor widths and heights


def require(condition: bool, cause: str) -> None:
    if not condition:
        raise ValueError(f"rpnprep cannot reproduce this model: {cause}")


def require_plain(part: Any, kinds: tuple[type, ...], name: str) -> None:
    """A subclass, or a method that was set on the instance, may compute anything."""
    require(
        type(part) in kinds, f"{name} is a {type(part).__name__}, not torchvision's own {kinds[0].__name__}"
    )
    replaced = [key for key in vars(part) if callable(getattr(kinds[0], key, None))]
    require(not replaced, f"{name} has its own {', '.join(replaced)}")


def anchor_shapes(rpn: Any) -> Shapes:
    require_plain(rpn.anchor_generator, (AnchorGenerator,), "rpn.anchor_generator")
    levels = [level.tolist() for level in rpn.anchor_generator.cell_anchors]
    centred = all((x1, y1) == (-x2, -y2) for level in levels for x1, y1, x2, y2 in level)
    require(centred, "its anchors are not centred on their cell's corner")
    return tuple(tuple((2 * x2, 2 * y2) for _, _, x2, y2 in level) for level in levels)


def rpn_rules(rpn: Any, shapes: Shapes, strides: Sequence[int]) -> ops.Rules:
    """For the mode that `rpn` is in."""
    pre_nms, post_nms = rpn.pre_nms_top_n(), rpn.post_nms_top_n()
    require(min(pre_nms, post_nms) > 0, "its RPN keeps no proposals")
    settings = {
        "anchors.strides": strides,
        "anchors.shapes": shapes,
        "anchor_targets": _matching(rpn, "rpn")
        | {
            "bg_threshold": rpn.proposal_matcher.low_threshold,
            "best_anchor": rpn.proposal_matcher.allow_low_quality_matches,
        },
        "proposals.train_pre_nms": pre_nms,
        "proposals.train_post_nms": post_nms,
        "proposals.nms_threshold": rpn.nms_thresh,
        "proposals.min_size": rpn.min_size,
    }
    return ops.rules("torchvision", settings)


def roi_rules(heads: Any) -> ops.Rules:
    settings = _matching(heads, "roi_heads") | {"bg_range": (0, heads.proposal_matcher.low_threshold)}
    require(not heads.proposal_matcher.allow_low_quality_matches, "roi_heads allows low-quality matches")
    return ops.rules("torchvision", {"roi_targets": settings})


def _matching(module: Any, name: str) -> dict[str, Any]:
    """The settings that the RPN and the RoI heads have in common."""
    require_plain(module.proposal_matcher, (_utils.Matcher,), f"{name}.proposal_matcher")
    require_plain(module.fg_bg_sampler, (_utils.BalancedPositiveNegativeSampler,), f"{name}.fg_bg_sampler")
    require_plain(module.box_coder, (_utils.BoxCoder,), f"{name}.box_coder")
    require(module.box_similarity is box_iou, f"{name}.box_similarity is not box_iou")
    require(
        module.box_coder.bbox_xform_clip == MAX_SIZE_DELTA, f"{name}.box_coder has another bbox_xform_clip"
    )
    size = module.fg_bg_sampler.batch_size_per_image
    return {
        "fg_threshold": module.proposal_matcher.high_threshold,
        "batch_size": size,
        "fg_fraction": int(size * module.fg_bg_sampler.positive_fraction) / size,  # as torchvision rounds it
        "coder_weights": module.box_coder.weights,
    }
