"""Which cells of an anchor plane can overlap a box enough to matter.

On a grid, the overlap's width depends only on the column, and its height only on the row. Along one
axis it is min(anchor side, box side, mean side - distance between the centres). These bounds are taken
in float64 and loosened by `Axis.slack`, which exceeds any float32 rounding of an anchor's edge, so a
window never misses an anchor. What is inside a window is then computed exactly.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rpnprep.kernels.cpu.boxes import Box, length
from rpnprep.kernels.jit import inline
from rpnprep.support.arrays import Real

Plane = Any  # one PLANE record


class Axis(NamedTuple):
    """A plane's anchors against one box, along x or y."""

    anchor_side: float
    box_side: float
    center: float  # the cell, as a fraction, whose anchor would be centred on the box
    cells_per_pixel: float
    start: int
    stop: int
    slack: float
    max_overlap: float  # the greatest overlap in [start, stop), or 0


@inline
def _axis(
    anchor: tuple[Real, Real], box: tuple[Real, Real], cells: tuple[int, int, int], offset: float
) -> Axis:
    pixels_per_cell, start, stop = cells
    anchor_side, box_side = length(anchor[0], anchor[1], offset), length(box[0], box[1], offset)
    cells_per_pixel = 1.0 / pixels_per_cell
    center = 0.5 * (np.float64(box[0]) + box[1] - anchor[0] - anchor[1]) * cells_per_pixel
    nearest = min(max(np.rint(center), float(start)), stop - 1.0)
    max_overlap = 0.5 * (anchor_side + box_side) - abs(nearest - center) * pixels_per_cell
    max_overlap = max(min(max_overlap, min(anchor_side, box_side)), 0.0) if start < stop else 0.0
    return Axis(
        anchor_side, box_side, center, cells_per_pixel, start, stop, 0.01 + 1e-6 * anchor_side, max_overlap
    )


@inline
def axes(base: Box, plane: Plane, box: Box, offset: Real, past_border: bool) -> tuple[Axis, Axis]:
    """x and y, over all of the image's own cells, or over the part that passes the border rule."""
    across = plane.step_x, (0 if past_border else plane.col0), (plane.own_cols if past_border else plane.col1)
    down = plane.step_y, (0 if past_border else plane.row0), (plane.own_rows if past_border else plane.row1)
    x = _axis((base[0], base[2]), (box[0], box[2]), across, np.float64(offset))
    return x, _axis((base[1], base[3]), (box[1], box[3]), down, np.float64(offset))


@inline
def sure_iou(x: Axis, y: Axis) -> float:
    """An IoU that the plane's best anchor certainly reaches."""
    shared = max(x.max_overlap - x.slack, 0.0) * max(y.max_overlap - y.slack, 0.0)
    return shared / ((x.anchor_side + x.slack) * (y.anchor_side + y.slack) + x.box_side * y.box_side - shared)


@inline
def needed_area(x: Axis, y: Axis, iou: float) -> float:
    """An intersection below which the computed IoU is certainly below `iou`."""
    areas = (x.anchor_side - x.slack) * (y.anchor_side - y.slack) + x.box_side * y.box_side
    return 0.9999 * areas * iou / (1.0 + iou)


@inline
def window(axis: Axis, overlap: float) -> tuple[int, int]:
    """The range of cells whose anchors may overlap the box by this much."""
    if overlap > axis.max_overlap + axis.slack:
        return 0, 0
    reach = (0.5 * (axis.anchor_side + axis.box_side) - overlap + axis.slack) * axis.cells_per_pixel
    return max(math.ceil(axis.center - reach), axis.start), min(
        math.floor(axis.center + reach) + 1, axis.stop
    )


@inline
def anchor_at(base: Box, plane: Plane, row: int, col: int) -> Box:
    x, y = np.float32(col * plane.step_x), np.float32(row * plane.step_y)
    return base[0] + x, base[1] + y, base[2] + x, base[3] + y


@inline
def index_at(plane: Plane, row: int, col: int) -> int:
    return plane.first + (row * plane.cols + col) * plane.per_cell
