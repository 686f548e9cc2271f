"""The types that every data format is read into."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from rpnprep.config.inputs import Format
from rpnprep.datasets.problems import Problem

Box = tuple[float, float, float, float]
FindPicture = Callable[[Path, str, str, bytes], str | None]  # root, picture folder, annotation, its content
HasOnly = Callable[[bytes, Container[str]], bool]  # a quick proof that a file has no class name but these


class PictureSearch(NamedTuple):
    """How to find the picture that an annotation file names."""

    folder: str
    find: FindPicture


class ClassSearch(NamedTuple):
    """How to collect the class names of a data set that has no list of them."""

    folders: tuple[str, ...]  # the annotation folders of every split
    suffix: str
    usual_classes: tuple[str, ...]  # the list, if it has every name that is found
    has_only: HasOnly | None


class Entry(NamedTuple):
    """Where one image's inputs are: all that the driver holds, and all that a worker is sent."""

    image_id: str
    annotation: str  # relative to the data set's root
    picture: str | None  # likewise; None if none was found
    payload: bytes | None = None  # this image's part of an annotation file that holds many
    problems: tuple[Problem, ...] = ()  # found while listing, such as an id given twice
    picture_search: PictureSearch | None = None  # if only its annotation can say which picture it has
    context: bytes = b""  # what the data set says about all its annotation files, such as YOLO's names


@dataclass(frozen=True)
class Dataset:
    """The images of the chosen splits."""

    format: Format
    root: Path
    splits: tuple[str, ...]
    entries: list[Entry]  # sorted by image_id, each id once
    classes: tuple[str, ...] | None = None  # the data set's own list, where the format has one
    class_search: ClassSearch | None = None  # where the names are found otherwise
    has_pictures: bool = False
    is_sample: bool = False
    category_ids: tuple[str, ...] = ()  # what the data set calls each of `classes`
    split_files: tuple[str, ...] = ()  # the text files that list the splits' ids, where there are any


class Label(NamedTuple):
    """One object as its file gives it, not yet checked."""

    name: str
    box: Box  # two corners, in the annotation's units
    kind: int  # see `ops/ground_truth.py`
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


class AnnotatedImage(NamedTuple):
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
