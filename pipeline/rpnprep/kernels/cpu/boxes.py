"""Areas and overlaps. The type of `offset` sets the precision, as arithmetic widens to it."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from rpnprep.kernels.interface import GroundTruth
from rpnprep.kernels.jit import inline, kernel, unsigned
from rpnprep.support.arrays import Array, Real

Box = tuple[Real, Real, Real, Real]
ZERO = np.float32(0)  # a bare 0 would widen float32 arithmetic


def flat_boxes(ground_truth: GroundTruth) -> GroundTruth:
    """As `load` takes them."""
    boxes, difficult, offsets, dontcare, dontcare_offsets = ground_truth
    return GroundTruth(boxes.ravel(), difficult, offsets, dontcare.ravel(), dontcare_offsets)


@inline
def load(boxes: Array, row: int) -> Box:
    """A row of (R, 4) boxes, flattened: loops vectorise only when the compiler knows the row's length."""
    return (
        boxes[unsigned(4 * row)],
        boxes[unsigned(4 * row + 1)],
        boxes[unsigned(4 * row + 2)],
        boxes[unsigned(4 * row + 3)],
    )


@inline
def store(boxes: Array, row: int, box: Box) -> None:
    (
        boxes[unsigned(4 * row)],
        boxes[unsigned(4 * row + 1)],
        boxes[unsigned(4 * row + 2)],
        boxes[unsigned(4 * row + 3)],
    ) = box


def _copy_box(context: Any, source: Any, row: Any, target: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(which: int) -> Any:
            data = context.make_array(signature.args[which])(context, builder, arguments[which]).data
            return builder.gep(
                builder.bitcast(data, ir.VectorType(ir.FloatType(), 4).as_pointer()), [arguments[which + 1]]
            )

        builder.store(builder.load(address(0), align=4), address(2), align=4)

    return numba.void(source, numba.int64, target, numba.int64), generate


# `store(target, place, load(source, row))` for float32, in one move where the compiler would make four.
copy_box: Callable[[Array, int, Array, int], None] = intrinsic(_copy_box)


@inline
def length(low: Real, high: Real, offset: Real) -> Real:
    return type(offset)(high) - type(offset)(low) + offset


@inline
def area(box: Box, offset: Real) -> Real:
    return length(box[0], box[2], offset) * length(box[1], box[3], offset)


@inline
def intersection(a: Box, b: Box, offset: Real) -> Real:
    width = length(max(a[0], b[0]), min(a[2], b[2]), offset)
    height = length(max(a[1], b[1]), min(a[3], b[3]), offset)
    return (width if width > ZERO else ZERO) * (height if height > ZERO else ZERO)


@inline
def iou(a: Box, b: Box, offset: Real) -> Real:
    shared = intersection(a, b, offset)
    ratio = shared / (area(a, offset) + area(b, offset) - shared)
    return ratio if shared > ZERO else ZERO


@inline
def share_exceeds(shared: Real, areas: Real, threshold: Real) -> bool:
    """iou > threshold, for a threshold of 0 or more. With no case for disjoint boxes, it has no branch."""
    return shared / (areas - shared) > threshold


@inline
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


@kernel
def first_bad_box(boxes: Array, offset: float, limit: float) -> int:
    """The first of (R, 4) boxes that has no area, or a coordinate that is NaN or past `limit`; else -1."""
    for row in range(len(boxes)):
        x1, y1, x2, y2 = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        has_area = length(x1, x2, np.float32(offset)) > ZERO and length(y1, y2, np.float32(offset)) > ZERO
        if not (has_area and min(x1, y1) >= -limit and max(x2, y2) <= limit):
            return row
    return -1
