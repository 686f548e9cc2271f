"""The types that every data format is read into."""

from typing import NamedTuple

from rpnprep.problems import Problem

# What a box stands for. The preset decides what becomes of all but the first.
ORDINARY, DIFFICULT, CROWD, DONTCARE = range(4)


class Entry(NamedTuple):
    """Where one image's inputs are: all that the driver holds, and all that a worker is sent."""

    image_id: str
    annotation: str  # relative to the data set's root
    picture: str | None  # likewise; None if none was found
    payload: bytes | None = None  # this image's part of an annotation file that holds many
    problems: tuple[Problem, ...] = ()  # found while listing, such as an id given twice


class Record(NamedTuple):
    """One image's checked annotation."""

    image_id: str
    file: str | None  # the picture, relative to the data set's root
    annotation: str
    width: int
    height: int
    orientation: int  # the EXIF orientation to apply to the picture's pixels to get this frame; 1 is none
    boxes: list[tuple[float, float, float, float]]  # x1, y1, x2, y2: original pixels, continuous, from 0
    classes: list[int]  # from 1; 0 for DONTCARE
    kinds: list[int]
