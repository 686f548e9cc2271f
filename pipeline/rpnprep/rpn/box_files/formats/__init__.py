"""One module per format. Each has `read(path, job)`, which yields `Batch`es and raises `BadFile`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import Self

from rpnprep.config.proposal_file import Corners
from rpnprep.datasets.formats.coco_json import id_text
from rpnprep.support.arrays import Array

NO_SCORE = -np.inf
Key = str | int  # what the file calls an image, or else its position there, from 0


class BadFile(Exception):
    """Its text follows the file's name in a message."""


class Batch(NamedTuple):
    """Some of a file's boxes. An image's boxes may be spread over several batches."""

    keys: Sequence[Key]
    image: Array  # (R,) each box's place in `keys`
    boxes: Array  # (R, 4), continuous and from 0
    scores: Array  # (R,)
    corners: Corners  # what the format takes the four numbers for
    lists_images: bool  # an image without boxes would still be in the file

    @classmethod
    def of_image(cls, key: Key, boxes: Any, scores: Any, corners: Corners) -> Self:
        """From arrays or lists. `scores` may be None."""
        boxes = _numbers(boxes, f"the boxes of image {key!r:.60}")
        if boxes.size == 0 or boxes.shape == (4,):
            boxes = boxes.reshape(-1, 4)
        if boxes.ndim != 2 or boxes.shape[1] != 4:
            raise BadFile(f"the boxes of image {key!r:.60} have the shape {boxes.shape}, not (N, 4)")
        if scores is None:
            scores = np.full(len(boxes), NO_SCORE)
        scores = _numbers(scores, f"the scores of image {key!r:.60}").ravel()
        if len(scores) != len(boxes):
            raise BadFile(f"image {key!r:.60} has {len(boxes):,} boxes, but {len(scores):,} scores")
        return cls([key], np.zeros(len(boxes), np.intp), boxes, scores, corners, True)


def as_key(value: Any) -> str:
    """7, 7.0 and "7" are the same image."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadFile(f"an image id is {type(value).__name__}, not a number or text")
    return id_text(value)


def _numbers(values: Any, what: str) -> Array:
    try:
        with np.errstate(all="ignore"):
            return np.array(values, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise BadFile(f"{what} are not an array of numbers") from None
