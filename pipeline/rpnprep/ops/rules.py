"""A framework's rules: its settings, and the plain numbers that the kernels take.

Faster R-CNN leaves many details open, and each framework settles them in its own way. A preset lists its
choices. Thresholds are rounded to the kernels' precision here and nowhere else.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from rpnprep.kernels.interface import NO_LIMIT, AnchorRule, Coder, GridRule, ProposalRule, RoiRule
from rpnprep.ops.base_anchors import base_anchors
from rpnprep.presets.settings import Settings, flatten
from rpnprep.support.arrays import Real
from rpnprep.support.ragged import offsets_of

MAX_SIZE_DELTA = math.log(1000 / 16)


def rules(preset: str = "tffrcnn", overrides: Mapping[str, Any] | None = None) -> "Rules":
    """The rules of a preset, with any settings overridden by dotted key. Raises ValueError.

    `preset` is "tffrcnn", "py-faster-rcnn", "torchvision", "detectron2" or "mmdet".
    """
    given = flatten(overrides) if overrides else {}
    if given.setdefault("preset", preset) != preset:
        raise ValueError(f"the overrides name the preset {given['preset']!r}, but the call names {preset!r}")
    return _validated(tuple([(key, _hashable(value)) for key, value in given.items()]))


@lru_cache(maxsize=256)  # validation takes longer than labelling an image
def _validated(settings: tuple[tuple[str, Any], ...]) -> "Rules":
    return Rules(Settings.from_keys(dict(settings)))


def _hashable(value: Any) -> Any:
    if isinstance(value, (list, tuple, range, set)):
        return tuple(map(_hashable, value))
    return _hashable(value.tolist()) if hasattr(value, "tolist") else value


@dataclass(frozen=True, eq=False, repr=False)
class Rules:
    settings: Settings

    def __repr__(self) -> str:
        return f"<rules of preset {self.settings.preset}>"

    @cached_property
    def iou_offset(self) -> Real:
        """What is added to x2 - x1 to get a width. Its type is the precision of the IoU."""
        return np.dtype(self.settings.boxes.iou_dtype).type(self.settings.boxes.inclusive)

    @cached_property
    def grid_rule(self) -> GridRule:
        anchors = self.settings.anchors
        targets = self.settings.anchor_targets
        by_level = base_anchors(anchors, self.settings.boxes.inclusive)
        return GridRule(
            base=np.concatenate(by_level),
            levels=offsets_of([len(level) for level in by_level]),
            strides=np.array(anchors.strides, np.int64),
            step_is_canvas_over_grid=anchors.step == "canvas_over_grid",
            has_border=targets.border != "off",
            border_margin=targets.border_margin,
            padding_is_excluded=targets.padding == "exclude",
            pad_to=self.settings.image.pad_to,
        )

    @cached_property
    def anchor_rule(self) -> AnchorRule:
        real = type(self.iou_offset)
        targets = self.settings.anchor_targets
        return AnchorRule(
            offset=self.iou_offset,
            fg_threshold=real(targets.fg_threshold),
            bg_threshold=real(targets.bg_threshold),
            best_anchor_min_iou=real(targets.best_anchor_min_iou if targets.best_anchor else np.inf),
            dontcare_threshold=real(self.settings.boxes.dontcare_threshold),
            border_after_matching=targets.border == "after_matching",
            best_anchor_target_is_claimer=targets.best_anchor_target == "claimer",
            background_overrides=targets.background_overrides,
            ignore_difficult=self.settings.boxes.difficult == "ignore",
        )

    @cached_property
    def proposal_rule(self) -> ProposalRule:
        proposals = self.settings.proposals
        pre_nms, post_nms = (limit if limit > 0 else NO_LIMIT for limit in proposals.limits)
        low, high = np.array(proposals.aspect_range or (0, np.inf), np.float32)
        return ProposalRule(
            pre_nms=pre_nms,
            post_nms=post_nms,
            nms_threshold=np.float32(
                round_nms_threshold(proposals.nms_threshold, proposals.nms_threshold_dtype)
            ),
            filter_first=proposals.filter_first,
            aspect_range_low=low,
            aspect_range_high=high,
        )

    @cached_property
    def roi_rule(self) -> RoiRule:
        real = type(self.iou_offset)
        targets = self.settings.roi_targets
        return RoiRule(
            offset=self.iou_offset,
            fg_threshold=real(targets.fg_threshold),
            bg_range_low=real(targets.bg_range[0]),
            bg_range_high=real(targets.bg_range[1]),
            dontcare_threshold=real(self.settings.boxes.dontcare_threshold),
            ignore_difficult=self.settings.boxes.difficult == "ignore",
        )

    @cached_property
    def anchor_coder(self) -> Coder:
        return self._coder(self.settings.anchor_targets.coder_weights)

    @cached_property
    def roi_coder(self) -> Coder:
        return self._coder(self.settings.roi_targets.coder_weights)

    def _coder(self, weights: tuple[float, float, float, float]) -> Coder:
        wx, wy, ww, wh = np.array(weights, np.float32)
        return Coder(
            offset=np.float32(self.settings.boxes.inclusive),
            midpoint=self.settings.boxes.center == "midpoint",
            wx=wx,
            wy=wy,
            ww=ww,
            wh=wh,
            low=np.float32(-MAX_SIZE_DELTA if self.settings.proposals.cap_shrinking else -np.inf),
            high=np.float32(MAX_SIZE_DELTA),
        )


@lru_cache(maxsize=256)
def round_nms_threshold(threshold: float, dtype: str) -> float:
    """The float32 that a float32 IoU must exceed, for a threshold that the framework holds as `dtype`."""
    if not 0 <= threshold <= 1:
        raise ValueError(f"the NMS threshold is an IoU, from 0 to 1, not {threshold}")
    rounded = np.float32(threshold)
    # A float32 exceeds a float64 exactly when it exceeds the greatest float32 not above it.
    if dtype == "float64" and float(rounded) > threshold:
        rounded = np.nextafter(rounded, np.float32(0))
    return float(rounded)
