"""Areas and overlaps. The type of `offset` sets the precision, as arithmetic widens to it."""

import numpy as np

from rpnprep.kernels.interface import Array, Real
from rpnprep.kernels.jit import at, kernel, step

Box = tuple[Real, Real, Real, Real]
ZERO = np.float32(0)  # a bare 0 would widen float32 arithmetic


@step
def load(boxes: Array, row: int) -> Box:
    """A row of (R, 4) boxes, flattened: loops vectorise only when the compiler knows the row's length."""
    return boxes[at(4 * row)], boxes[at(4 * row + 1)], boxes[at(4 * row + 2)], boxes[at(4 * row + 3)]


@step
def store(boxes: Array, row: int, box: Box) -> None:
    boxes[at(4 * row)], boxes[at(4 * row + 1)], boxes[at(4 * row + 2)], boxes[at(4 * row + 3)] = box


@step
def length(low: Real, high: Real, offset: Real) -> Real:
    return type(offset)(high) - type(offset)(low) + offset


@step
def area(box: Box, offset: Real) -> Real:
    return length(box[0], box[2], offset) * length(box[1], box[3], offset)


@step
def intersection(a: Box, b: Box, offset: Real) -> Real:
    width = length(max(a[0], b[0]), min(a[2], b[2]), offset)
    height = length(max(a[1], b[1]), min(a[3], b[3]), offset)
    return (width if width > ZERO else ZERO) * (height if height > ZERO else ZERO)


@step
def iou(a: Box, b: Box, offset: Real) -> Real:
    shared = intersection(a, b, offset)
    ratio = shared / (area(a, offset) + area(b, offset) - shared)
    return ratio if shared > ZERO else ZERO


@step
def share_exceeds(shared: Real, areas: Real, threshold: Real) -> bool:
    """iou > threshold, for a threshold of 0 or more. With no case for disjoint boxes, it has no branch."""
    return shared / (areas - shared) > threshold


@step
def exceeds(a: Box, b: Box, threshold: Real, offset: Real) -> bool:
    return share_exceeds(intersection(a, b, offset), area(a, offset) + area(b, offset), threshold)


@kernel
def _overlaps(boxes: Array, others: Array, offset: Real, out: Array) -> None:
    for row in range(out.shape[0]):
        box = load(boxes, row)
        for column in range(out.shape[1]):
            out[row, column] = iou(box, load(others, column), offset)


def overlaps(boxes: Array, others: Array, offset: Real) -> Array:
    out = np.empty((len(boxes), len(others)), offset.dtype)
    _overlaps(boxes.ravel(), others.ravel(), offset, out)
    return out
