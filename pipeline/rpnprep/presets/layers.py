"""Settings of the three layers. The defaults are the `tffrcnn` preset."""

from typing import Annotated, Literal

from pydantic import Field, model_validator
from typing_extensions import Self

from rpnprep.presets.section import CoderWeights, Count, Fraction, Positive, Section, Threshold

Limit = Annotated[int, Field(lt=2**31)]


class SamplingSettings(Section):
    batch_size: Count
    fg_fraction: Fraction

    @property
    def fg_quota(self) -> int:
        """The most foreground in a sample. The margin keeps 100 x 0.29 from falling to 28."""
        return int(self.batch_size * self.fg_fraction + 1e-9)


class AnchorTargetSettings(SamplingSettings):
    fg_threshold: Threshold = 0.7
    """An anchor with at least this IoU is foreground."""
    bg_threshold: Threshold = 0.3
    """An anchor whose best IoU is below this is background."""
    border: Literal["before_matching", "after_matching", "off"] = "before_matching"
    """When anchors that cross the image's border are taken out."""
    border_margin: Annotated[int, Field(ge=0, le=100_000)] = 0
    """How many pixels an anchor may cross the border by."""
    padding: Literal["use", "exclude"] = "use"
    """In a padded batch, the cells beyond an image's own padded size are matched and sampled (`use`), or
    left out (`exclude`)."""
    best_anchor: bool = True
    """Anchors tied for an object's best IoU are foreground."""
    best_anchor_min_iou: Fraction = 0.0
    """The least IoU for the best-anchor rule. It must be above 0 in any case."""
    best_anchor_target: Literal["own_best", "claimer"] = "own_best"
    """A best anchor regresses to its own best object (`own_best`), or to the last object that it is the
    best anchor of (`claimer`)."""
    background_overrides: bool = False
    """An anchor below `bg_threshold` is background even if it is an object's best."""
    batch_size: Count = 256
    """Anchors in a sample."""
    fg_fraction: Fraction = 0.5
    """The largest share of foreground in a sample."""
    coder_weights: CoderWeights = (1, 1, 1, 1)
    """Factors on dx, dy, dw and dh, which proposals undo."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.bg_threshold > self.fg_threshold:
            raise ValueError(f"bg_threshold {self.bg_threshold} is above fg_threshold {self.fg_threshold}")
        return self


class MapLayout(Section):
    layout: Literal["nhwc", "nchw"] = "nhwc"
    """The axis order of the RPN's maps."""
    scores: Literal["pairs", "halves", "logits"] = "pairs"
    """Softmax probabilities as (A, 2) `pairs` or (2, A) `halves`, or one logit per anchor."""
    preprocessing: Literal["declared", "undeclared", "imagenet", "detectron2", "py-faster-rcnn"] = "declared"
    """What a model is fed. `imagenet`, `detectron2` and `py-faster-rcnn` set `channels`, `mean` and `std`.
    `declared`: those three count as they are. `undeclared`: a model of your own is refused."""


class ProposalSettings(Section):
    mode: Literal["train", "test"] = "train"
    """Which pair of limits applies."""
    train_pre_nms: Limit = 12000
    """Boxes per level before NMS, in train mode. Each limit is off at 0 or less."""
    train_post_nms: Limit = 2000
    """Boxes per image after NMS, in train mode."""
    test_pre_nms: Limit = 6000
    """Boxes per level before NMS, in test mode."""
    test_post_nms: Limit = 300
    """Boxes per image after NMS, in test mode."""
    nms_threshold: Fraction = 0.7
    """A box with more than this IoU with a better one of its level is removed."""
    nms_threshold_dtype: Literal["float32", "float64"] = "float32"
    """The precision of the threshold, against which a float32 IoU is compared."""
    min_size: Annotated[float, Field(ge=0, le=1e5)] = 16
    """The shortest side of a proposal. Empty boxes are always removed."""
    min_size_frame: Literal["original", "resized"] = "original"
    """The pixels that `min_size` counts."""
    aspect_range: tuple[Positive, Positive] | None = None
    """The least and greatest width / height, such as [0.2, 5]. Without it, any."""
    filter_first: bool = True
    """The size and aspect filters come before the top-N cut, not after."""
    min_score: float | None = None
    """Proposals whose stored score is lower are removed."""
    cap_shrinking: bool = False
    """Size deltas are also capped from below, at -ln(1000 / 16)."""
    sigmoid: bool = False
    """Logits are stored as probabilities. They are ranked as logits either way."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.aspect_range and self.aspect_range[0] > self.aspect_range[1]:
            raise ValueError(f"aspect_range {list(self.aspect_range)} must be [least, greatest]")
        return self

    @property
    def limits(self) -> tuple[int, int]:
        """The limits before and after NMS for this mode."""
        if self.mode == "train":
            return self.train_pre_nms, self.train_post_nms
        return self.test_pre_nms, self.test_post_nms


class RoiTargetSettings(SamplingSettings):
    fg_threshold: Threshold = 0.5
    """A RoI with at least this IoU takes its object's class."""
    bg_range: tuple[Fraction, Fraction] = (0.0, 0.5)
    """A RoI whose best IoU is in [low, high) is background."""
    add_objects: Literal["append", "prepend", "off"] = "append"
    """Objects join the candidates after the proposals (`append`); before them, each matched to itself
    (`prepend`); or not at all (`off`)."""
    jitter: Fraction = 0.05
    """A copy of each added object joins too, shifted by up to half this share of its sides. 0 is off."""
    batch_size: Count = 300
    """RoIs in a sample."""
    fg_fraction: Fraction = 0.3
    """The largest share of foreground in a sample."""
    order: Literal["fg_first", "candidate"] = "fg_first"
    """A sample lists foreground first (`fg_first`), or keeps the candidates' order (`candidate`)."""
    coder_weights: CoderWeights = (10, 10, 5, 5)
    """Factors on dx, dy, dw and dh: the inverses of the normalising deviations."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        low, high = self.bg_range
        if not low <= high <= self.fg_threshold:
            raise ValueError(f"bg_range {[low, high]} must ascend, and end at or below fg_threshold")
        return self


class LossSettings(Section):
    anchor_inside: tuple[float, float, float, float] = (1, 1, 1, 1)
    """Inside weights of a foreground anchor."""
    anchor_outside: Literal["foreground", "sample", "balanced", "batch", "sample_floored"] = "foreground"
    """The outside weight of a sampled anchor. `foreground`: 1 on foreground, else 0. `sample`: 1 / sample
    size. `balanced`: p / fg on foreground, and (1 - p) / bg on background. `batch`: 1 / `batch_size`.
    `sample_floored`: 1 / (max(fg, 1) + max(bg, 1))."""
    positive_weight: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The p of `balanced`."""
    roi_inside: tuple[float, float, float, float] = (1, 1, 1, 1)
    """Inside weights of a foreground RoI. Outside weights are 1 where these are positive."""
