"""The ways in which four numbers can stand for a box."""

import numpy as np

from rpnprep.config.proposal_file import Corners
from rpnprep.geometry.resize import resize
from rpnprep.presets.geometry import ImageSettings
from rpnprep.support.arrays import Array

CORNERS: dict[Corners, str] = {
    "xyxy": "x1, y1, x2, y2",
    "xywh": "x, y, width, height",
    "yxyx": "y1, x1, y2, x2",
    "cxcywh": "centre x, centre y, width, height",
}
OVERHANG = 0.02  # of a side, and a pixel more: a box that goes further does not lie in the image


def as_corners(numbers: Array, corners: Corners) -> Array:
    """(P, 4) -> float64 x1, y1, x2, y2."""
    first, second = numbers[:, :2].astype(np.float64), numbers[:, 2:4].astype(np.float64)
    if corners == "yxyx":
        first, second = first[:, ::-1], second[:, ::-1]
    elif corners == "xywh":
        second = first + second
    elif corners == "cxcywh":
        first, second = first - second / 2, first + second / 2
    return np.hstack([first, second])


def in_original_pixels(boxes: Array, frame: str, size: tuple[int, int], image: ImageSettings) -> Array:
    """`frame` is one of `proposal_file.frame`, and `size` the picture's height and width."""
    if frame == "original":
        return boxes
    span = (
        resize(np.array([size]), np.array(image.short_sides[-1:]), image)[0][0] if frame == "resized" else 1
    )
    return boxes * np.tile((np.array(size) / np.maximum(span, 1))[::-1], 2)


def are_inverted(boxes: Array) -> Array:
    return (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])


def count_strays(boxes: Array, size: tuple[int, int]) -> int:
    """How many more boxes pass the image's right or bottom edge than its left or top.

    Boxes that were never clipped pass all four alike. Those of a larger frame pass only the far two.
    """
    sides = np.array(size[::-1])
    margin = OVERHANG * sides + 1
    far, near = boxes[:, 2:] > sides + margin, boxes[:, :2] < -margin
    return int((far[:, 0] | far[:, 1]).sum() - (near[:, 0] | near[:, 1]).sum())


def reach(boxes: Array, size: tuple[int, int]) -> str:
    return (
        f"reach to x = {boxes[:, 2].max():g} and y = {boxes[:, 3].max():g}, but it is {size[1]} x {size[0]}"
    )
