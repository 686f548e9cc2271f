"""Settings that place images, boxes and anchors. The `tffrcnn` preset changes only `boxes.coco`."""

from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator
from typing_extensions import Self

from rpnprep.errors import UsageError
from rpnprep.presets.section import OneOrMany, Positive, Section, Threshold
from rpnprep.support.limits import MAX_RESIZED_SIDE

Side = Annotated[int, Field(gt=0, le=MAX_RESIZED_SIDE)]
Dtype = Literal["float32", "float64"]
Flaw = Literal["inverted", "outside", "zero_area", "bad_polygon"]
LevelShapes = Annotated[tuple[tuple[Positive, Positive], ...], Field(min_length=1, max_length=256)]


class ImageSettings(Section):
    short_sides: Annotated[tuple[Side, ...], OneOrMany, Field(min_length=1)] = (600,)
    """Target lengths of the shorter side. Each is a stored variant."""
    max_side: Side = 1000
    """The cap on the longer side."""
    flip: bool = True
    """Also store each image mirrored left to right."""
    exif: Literal["auto", "displayed", "raw"] = "auto"
    """The frame of a rotated photo's boxes. `auto` goes by the annotated sizes of the data set."""
    scale_rule: Literal["rounded_cap", "smaller_ratio", "two_steps"] = "rounded_cap"
    """How `max_side` applies. `rounded_cap`: only if the scaled long side, rounded, is over it.
    `smaller_ratio`: the smaller of the two scales counts. `two_steps`: scale, and then shrink."""
    rounding: Literal["half_even", "half_up", "floor"] = "half_even"
    """How a scaled side becomes whole pixels."""
    resample: Literal["float", "opencv", "antialiased"] = "float"
    """How pictures are resized, always bilinearly. `float`: in floating point. `opencv`: in OpenCV's 8-bit
    arithmetic. `antialiased`: as Pillow does."""
    pad_to: Side = 1
    """The canvas is padded up to a multiple of this."""
    box_scale: Literal["uniform", "per_axis"] = "uniform"
    """Boxes are multiplied by the unrounded scale (`uniform`), or by new size / old size (`per_axis`)."""
    box_dtype: Dtype = "float64"
    """The precision in which boxes are scaled and flipped. They are stored as float32."""
    flip_first: bool = True
    """Flip before resizing, not after."""
    clip_boxes: bool = False
    """Clip scaled boxes to the resized image."""

    @field_validator("short_sides")
    @classmethod
    def _ascending(cls, sides: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(sides)))

    @property
    def variants(self) -> list[tuple[bool, int]]:
        """(flipped, short side) of every variant of an image, in stored order."""
        flips = (False, True) if self.flip else (False,)
        return [(flipped, side) for side in self.short_sides for flipped in flips]

    def stored_side(self, wanted: int | None) -> int:
        """The short side that a command asks for; by default, the largest."""
        if wanted not in (None, *self.short_sides):
            stored = ", ".join(map(str, self.short_sides))
            raise UsageError(f"--short-side: {wanted!r} is not stored; there are {stored}")
        return wanted or self.short_sides[-1]


class BoxSettings(Section):
    inclusive: bool = True
    """Whether x2 and y2 are the last pixel inside, so that a width is x2 - x1 + 1."""
    voc: Literal["exact", "as_written", "minus_one"] = "exact"
    """How VOC's corners are read. `exact`: a box covers exactly its pixels. `as_written`: unchanged.
    `minus_one`: truncated, and then all less 1."""
    coco: Literal["exact", "float32", "truncated"] = "exact"
    """How COCO's x + width is found. `exact`: in float64. `float32`: in float32. `truncated`: as inclusive
    corners, cut to whole pixels."""
    drop: Annotated[tuple[Flaw, ...], OneOrMany] = ()
    """Flawed objects to drop, as a repair: `inverted`, `outside`, COCO's `zero_area` and `bad_polygon`."""
    class_order: Literal["id", "file"] = "id"
    """COCO categories are numbered in the order of their ids (`id`), or as they are listed (`file`)."""
    placeholder_classes: Literal["drop", "keep"] = "drop"
    """Whether an unused background or parent category, or one named `dontcare`, takes a class number."""
    iou_dtype: Dtype = "float64"
    """The precision of the IoU that labels anchors and RoIs."""
    center: Literal["corner_plus_half", "midpoint"] = "corner_plus_half"
    """A centre is x1 + width / 2 (`corner_plus_half`), or (x1 + x2) / 2 (`midpoint`). They round apart."""
    min_side: Annotated[float, Field(ge=0, le=1e5)] = 0
    """Objects with a side under this many original pixels are dropped, as those with no area are."""
    difficult: Literal["ignore", "drop", "keep"] = "ignore"
    """A difficult object makes the anchors and RoIs on it ignored (`ignore`), is removed (`drop`), or is
    an ordinary object (`keep`)."""
    crowd: Literal["ignore", "drop", "keep"] = "ignore"
    """A COCO crowd is a don't-care area (`ignore`), is removed (`drop`), or is an object (`keep`)."""
    dontcare: Literal["ignore", "drop"] = "ignore"
    """A `DontCare` box is a don't-care area (`ignore`), or is removed (`drop`)."""
    dontcare_threshold: Threshold = 0.5
    """An anchor or RoI with more than this share of its area in don't-care areas is left out."""


class AnchorSettings(Section):
    strides: Annotated[tuple[Side, ...], OneOrMany, Field(min_length=1, max_length=16)] = (16,)
    """One stride per level, finest first."""
    base_size: Side | Literal["stride"] = 16
    """The length that `scales` multiply: a number, or each level's stride."""
    scales: Annotated[tuple[Positive, ...], OneOrMany, Field(min_length=1, max_length=16)] = (8, 16, 32)
    """Anchor sizes, in units of `base_size`."""
    ratios: Annotated[tuple[Positive, ...], OneOrMany, Field(min_length=1, max_length=16)] = (0.5, 1, 2)
    """Anchor heights over widths."""
    shapes: tuple[LevelShapes, ...] | None = None
    """For each level, a list of [width, height]. Replaces `scales` and `ratios`."""
    formula: Literal["rounded_base", "rounded_corners", "float32", "float64"] = "rounded_base"
    """How a size and a ratio become an anchor. `rounded_base`: the base shape is rounded, and then scaled.
    `rounded_corners`: the corners are rounded. `float32`, `float64`: unrounded, in that precision."""
    order: Literal["ratio_outer", "scale_outer"] = "ratio_outer"
    """The order of the anchors of one cell."""
    grid: Literal["floor", "ceil"] = "floor"
    """How padded size / stride becomes a number of cells."""
    step: Literal["stride", "canvas_over_grid"] = "stride"
    """The distance between cells: the `stride`, or padded size // cells (`canvas_over_grid`)."""

    @model_validator(mode="after")
    def _shapes_for_every_level(self) -> Self:
        if self.shapes is not None and len(self.shapes) != len(self.strides):
            raise ValueError(f"shapes has {len(self.shapes)} levels, but strides has {len(self.strides)}")
        return self
