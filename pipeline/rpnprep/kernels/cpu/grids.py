"""Lay the base anchors over each image's feature grids, and list them."""

import math

import numpy as np

from rpnprep.kernels.cpu.boxes import load, store
from rpnprep.kernels.cpu.windows import anchor_at, index_at
from rpnprep.kernels.interface import BACKGROUND, IGNORED, PLANE, GridRule, Grids
from rpnprep.kernels.jit import as_int, inline, kernel, unsigned
from rpnprep.support.arrays import Array, Real


@inline
def _first_reaching(limit: int, edge: Real, step: int) -> int:
    """The first cell at which `edge`, shifted in float32, is at least `limit`."""
    cell = math.ceil((limit - np.float64(edge)) / step)
    return cell - as_int(np.float32((cell - 1) * step) + edge >= limit)  # the sum may round up to the limit


@inline
def _lay_axis(
    rule: GridRule, stride: int, size: int, canvas: int, cells: int, low: Real, high: Real
) -> tuple[int, int, int, int]:
    """Along x or y: the step, the image's own cells, and the range of those that pass the border rule."""
    step = max(canvas // max(cells, 1), 1) if rule.step_is_canvas_over_grid else stride
    own_canvas = -(-size // rule.pad_to) * rule.pad_to
    own = min(-(-own_canvas // stride), cells) if rule.padding_is_excluded else cells
    if not rule.has_border:
        return step, own, 0, own
    start = min(max(_first_reaching(-rule.border_margin, low, step), 0), own)
    stop = min(max(_first_reaching(size + rule.border_margin, high, step), start), own)
    return step, own, start, stop


@kernel
def _lay(rule: GridRule, sizes: Array, canvases: Array, cells: Array, planes: Array, counts: Array) -> int:
    most = 0
    for image in range(len(sizes)):
        canvas = canvases[image % len(canvases)]
        own_cells = cells[image % len(cells)]
        count = 0
        for level in range(len(rule.strides)):
            first, stop = rule.levels[level], rule.levels[level + 1]
            rows, cols = own_cells[level, 0], own_cells[level, 1]
            stride = rule.strides[level]
            for shape in range(first, stop):
                plane = planes[image, shape]
                box = rule.base[shape]
                plane.first = count + shape - first
                plane.per_cell = stop - first
                plane.rows, plane.cols = rows, cols
                down = _lay_axis(rule, stride, sizes[image, 0], canvas[0], rows, box[1], box[3])
                across = _lay_axis(rule, stride, sizes[image, 1], canvas[1], cols, box[0], box[2])
                plane.step_y, plane.own_rows, plane.row0, plane.row1 = down
                plane.step_x, plane.own_cols, plane.col0, plane.col1 = across
            count += rows * cols * (stop - first)
        counts[image] = count
        most = max(most, count)
    return most


def lay_grids(rule: GridRule, sizes: Array, canvases: Array, cells: Array) -> tuple[Grids, int]:
    """From int64 (N, 2) sizes, (N, 2) canvases and (N, L, 2) grid sizes, all with height before width.

    A single row of canvases or grid sizes serves every image.
    Also returns the most anchors of any image. The grids are valid only if that fits an int32.
    """
    planes = np.empty((len(sizes), len(rule.base)), PLANE)
    counts = np.empty(len(sizes), np.int32)
    most = _lay(rule, sizes, canvases, cells, planes, counts)
    return Grids(rule.base, rule.levels, planes, counts), most


@kernel
def _list(base: Array, planes: Array, out: Array) -> None:
    for shape in range(len(planes)):
        plane = planes[shape]
        for row in range(plane.rows):
            for col in range(plane.cols):
                store(out, index_at(plane, row, col), anchor_at(load(base, shape), plane, row, col))


def list_anchors(grids: Grids, image: int) -> Array:
    anchors = np.empty((grids.num_anchors[image], 4), np.float32)
    _list(grids.base.ravel(), grids.planes[image], anchors.ravel())
    return anchors


@kernel
def _list_inside(base: Array, planes: Array, index: Array, out: Array) -> int:
    count = 0
    for shape in range(len(planes)):
        plane = planes[shape]
        for row in range(plane.row0, plane.row1):
            for col in range(plane.col0, plane.col1):
                index[unsigned(count)] = index_at(plane, row, col)
                store(out, count, anchor_at(load(base, shape), plane, row, col))
                count += 1
    return count


def list_inside(grids: Grids, image: int) -> tuple[Array, Array]:
    """The indices and boxes of the anchors that pass the border and padding rules, plane by plane."""
    index = np.empty(grids.num_anchors[image], np.int64)
    anchors = np.empty((len(index), 4), np.float32)
    count = _list_inside(grids.base.ravel(), grids.planes[image], index, anchors.ravel())
    return index[:count], anchors[:count]


@kernel
def _label_inside(planes: Array, labels: Array) -> None:
    for plane in planes:
        for row in range(plane.row0, plane.row1):
            for col in range(plane.col0, plane.col1):
                labels[unsigned(index_at(plane, row, col))] = BACKGROUND


def border_labels(grids: Grids, image: int) -> Array:
    """int8: BACKGROUND for each anchor that passes the border and padding rules, else IGNORED."""
    labels = np.full(grids.num_anchors[image], IGNORED, np.int8)
    _label_inside(grids.planes[image], labels)
    return labels
