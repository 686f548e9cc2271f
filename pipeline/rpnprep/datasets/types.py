"""The types that every data format is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from rpnprep.config.inputs import Format
from rpnprep.datasets.problems import Finding, Problem
from rpnprep.errors import UsageError
from rpnprep.presets.geometry import Flaw
from rpnprep.support.memo import Memo

Box = tuple[float, float, float, float]
ExifFrame = Literal["displayed", "raw"]
LARGEST_FRACTION = 1.5  # augmentation and rounding leave fractions of a side a little over 1


class NoData(UsageError):
    """The root holds nothing of the job's format."""


class Entry(NamedTuple):
    """Where one image's inputs are: all that the driver holds, and all that a worker is sent."""

    image_id: str
    annotation: str  # relative to the data set's root
    picture: str | None  # likewise; None if none was found
    payload: bytes | None = None  # this image's part of an annotation file that holds many
    problems: tuple[Problem, ...] = ()  # found while listing, such as an id given twice
    context: bytes = b""  # what the data set says about all its annotation files, such as YOLO's names
    usual_frame: ExifFrame = "displayed"  # in which the data set's rotated photos were labelled


class Classes(NamedTuple):
    """A class's number is its place in `names`, from 1."""

    names: tuple[str, ...]
    source: str  # where they come from, in words
    ids: tuple[str | None, ...] = ()  # what the data set calls each, if it numbers its classes


AbsentPictures = Callable[[Sequence[Entry]], dict[str, str]]  # by id: where those that were not found belong


class Listing(NamedTuple):
    """What a format finds in the chosen splits."""

    entries: list[Entry]  # sorted by image_id, each id once
    classes: Classes  # the data set's own
    notes: list[Problem]  # about the data set, and about files that make no image
    unmatched: str = ""  # if there are pictures and none is an image's: an example of each
    listed: Sequence[str] = ()  # where text files list the images: each line's annotation or picture
    absent_pictures: AbsentPictures | None = None  # if the annotations name them


class Located(NamedTuple):
    """A data set that has been found, and not yet read."""

    root: Path
    splits: tuple[str, ...]
    list_images: Callable[[Memo], Listing]


@dataclass(frozen=True)
class Dataset:
    """The images of the chosen splits, with all that is decided for them as a whole."""

    format: Format
    root: Path
    splits: tuple[str, ...]
    entries: list[Entry]  # sorted by image_id, each id once
    classes: Classes
    has_pictures: bool
    unmatched: str  # these three as in Listing
    listed: Sequence[str]
    absent_pictures: AbsentPictures | None
    is_sample: bool

    def picture_paths(self) -> dict[str, str]:
        """By id, relative to the root: the pictures that were found, and those that are only named."""
        absent = self.absent_pictures(self.entries) if self.absent_pictures else {}
        return absent | {entry.image_id: entry.picture for entry in self.entries if entry.picture}

    def listed_ids(self) -> list[str | None]:
        """In the order of the splits' text files, if there are any. None is an image that was left out."""
        if not self.listed:
            return []
        ids = {file: entry.image_id for entry in self.entries for file in (entry.annotation, entry.picture)}
        return list(map(ids.get, self.listed))


class Label(NamedTuple):
    """One object as its file gives it, not yet checked."""

    name: str
    box: Box  # two corners, in the annotation's units
    kind: int  # see `ops/ground_truth.py`
    id: str | None = None  # these three only where the format has them
    category_id: str | None = None
    area: float | None = None
    flaws: Sequence[Flaw] = ()  # that only its format can have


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
    findings: Sequence[Finding] = ()  # the parser's own repairs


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
    unclipped: Sequence[Box] = ()  # `boxes` before they were clipped to the image
    is_deep: bool = False  # the picture has more than 8 bits a channel
