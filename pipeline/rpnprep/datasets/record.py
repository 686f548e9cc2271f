"""The types that every data format is read into."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from rpnprep.config.inputs import Format
from rpnprep.memo import Memo
from rpnprep.problems import Problem

# What a box stands for. The preset decides what becomes of all but the first.
ORDINARY, DIFFICULT, CROWD, DONTCARE = range(4)

Box = tuple[float, float, float, float]


class Entry(NamedTuple):
    """Where one image's inputs are: all that the driver holds, and all that a worker is sent."""

    image_id: str
    annotation: str  # relative to the data set's root
    picture: str | None  # likewise; None if none was found
    payload: bytes | None = None  # this image's part of an annotation file that holds many
    problems: tuple[Problem, ...] = ()  # found while listing, such as an id given twice
    picture_folder: str | None = None  # where to look for the picture that a VOC file names, if needed
    context: bytes = b""  # what the data set says about all its annotation files, such as YOLO's names


@dataclass(frozen=True)
class Dataset:
    """The images of the chosen splits. Making one reads no image's own annotation file."""

    format: Format
    root: Path
    splits: tuple[str, ...]
    entries: list[Entry]  # sorted by image_id, each id once
    classes: tuple[str, ...] | None = None  # the data set's own list, where the format has one
    annotation_folders: tuple[str, ...] = ()  # of every split: where class names come from otherwise
    is_sample: bool = False
    category_ids: tuple[str, ...] = ()  # what the data set calls each of `classes`

    @cached_property
    def has_pictures(self) -> bool:
        """Listing knows only that a VOC file may name a picture of another stem. Reading settles it."""
        from rpnprep.datasets.inputs import with_pictures  # which needs the types above

        may_name_one = (entry for entry in self.entries if entry.picture_folder is not None)
        return any(entry.picture for entry in self.entries) or any(
            with_pictures(self.root, [entry], Memo())[0].picture for entry in may_name_one
        )


class Label(NamedTuple):
    """One object as its file gives it, not yet checked."""

    name: str
    box: Box  # two corners, in the annotation's units
    kind: int
    id: str | None = None  # these three only where the format has them
    category_id: str | None = None
    area: float | None = None


class Origin(NamedTuple):
    """How an object is known in its annotation file."""

    id: str  # its own id, or else its position in the image's annotation, from 1
    category_id: str  # its category's id or class number, or else its class name as written
    area: float  # the stated one, or else its box's, in original pixels


class Annotation(NamedTuple):
    """One image as its file gives it, not yet checked."""

    size: tuple[float, float] | None  # width, height; 0 where blank; None if the format has no size
    labels: list[Label]
    units: Literal["pixel_numbers", "pixels", "fractions"]  # VOC's inclusive corners; continuous; of a side


class Record(NamedTuple):
    """One image's checked annotation."""

    image_id: str
    file: str | None  # the picture, relative to the data set's root
    annotation: str
    width: int
    height: int
    orientation: int  # the EXIF orientation to apply to the picture's pixels to get this frame; 1 is none
    boxes: list[Box]  # x1, y1, x2, y2: original pixels, continuous, from 0
    classes: list[int]  # from 1; 0 for DONTCARE
    kinds: list[int]
    origins: list[Origin]
    picture_size: tuple[int, int] | None  # width and height of the stored pixels, if they could be read
