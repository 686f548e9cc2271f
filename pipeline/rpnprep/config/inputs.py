"""Settings that say what to read."""

import unicodedata
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from rpnprep.presets.section import OneOrMany, Section

Format = Literal["voc", "coco", "kitti", "yolo"]
NUMBERED: tuple[Format, ...] = ("coco", "yolo")  # they know a class by its number, so `A` and `a` may be two


def class_key(name: str) -> str:
    """What all spellings of one class share: letter case, spacing and Unicode composition don't count."""
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


class Data(Section):
    format: Format = "voc"
    """How the annotations are stored."""
    root: str | None = None
    """The data set's folder. Without it, the job runs on the built-in sample."""
    split: str | None = None
    """A split, or several joined by `+`. Without it, the format's usual training split."""
    pictures: str | None = None
    """The pictures' folder, relative to the root or the current folder. Without it, the root is searched."""
    classes: Annotated[tuple[str, ...], OneOrMany] | None = None
    """The class names, in order. Without them, they come from the data set."""
    origin: Annotated[int, Field(ge=0, le=1)] = 1
    """The number of the first pixel in VOC files."""
    inclusive: bool = True
    """Whether xmax in VOC files is the last pixel inside. With `false`, it is xmin + width."""
    unit: Literal["auto", "pixels"] = "auto"
    """`auto` stops a job whose boxes seem to be percentages of a side; `pixels` takes them as written."""
    long_rows: Literal["auto", "polygon", "box"] = "auto"
    """A YOLO row of more than five values is a polygon, or a box and then keypoints, a score or an id."""
    trust_size: Literal["neither", "annotation", "picture"] = "neither"
    """Which size counts where the annotation and the picture differ by over a pixel; `neither` rejects."""
    accept: Annotated[tuple[str, ...], OneOrMany] = ()
    """Known rejections that leave the exit status 0, each as `kind` or `kind:image_id`."""

    @field_validator("classes")
    @classmethod
    def _distinct_names(cls, names: tuple[str, ...] | None, info: ValidationInfo) -> tuple[str, ...] | None:
        if names == ():
            raise ValueError("the list is empty; leave it out to take the data set's classes")
        seen = set()
        for name in names or ():
            key = class_key(name)
            if not key:
                raise ValueError("a name is blank")
            if key == "__background__":
                raise ValueError(f"leave out {name!r}: the background is always class 0")
            if info.data.get("format") in NUMBERED:
                key = " ".join(name.split())
            if key in seen:
                raise ValueError(f"{name!r} is listed twice, in this or another spelling")
            seen.add(key)
        return names
