"""Lay the base anchors over each image's feature grids, and apply the border rule."""

import numpy as np

from rpnprep.config import Job
from rpnprep.config.caching import per_job
from rpnprep.config.geometry import Anchors
from rpnprep.geometry.anchors import base_anchors
from rpnprep.geometry.resize import pad
from rpnprep.kernels.interface import PLANE, Array, Grids
from rpnprep.ragged import offsets_of


def grid_sizes(padded: Array, settings: Anchors) -> Array:
    """(N, 2) canvas heights and widths -> (N, L, 2) rows and columns."""
    strides = np.array(settings.strides)[:, None]
    return padded[:, None] // strides if settings.grid == "floor" else -(-padded[:, None] // strides)


def count_anchors(job: Job, resized: Array) -> Array:
    per_cell = [len(level) for level in base_anchors(job.anchors, job.boxes.inclusive)]
    return grid_sizes(pad(resized, job.image), job.anchors).prod(axis=2) @ per_cell


def make_grids(job: Job, resized: Array, cells: Array | None = None) -> Grids:
    """The anchors of images of (N, 2) resized heights and widths, on the job's or the given grid sizes."""
    by_level = base_anchors(job.anchors, job.boxes.inclusive)
    base, per_cell = np.concatenate(by_level), np.array([len(level) for level in by_level])
    levels = offsets_of(per_cell)
    level = np.repeat(np.arange(len(per_cell)), per_cell)  # of each shape

    padded = pad(resized, job.image)
    if cells is None:
        cells = grid_sizes(padded, job.anchors)
    if job.anchors.step == "stride":
        steps = np.broadcast_to(np.array(job.anchors.strides)[:, None], cells.shape)
    else:
        steps = np.maximum(padded[:, None] // np.maximum(cells, 1), 1)
    counts = cells[..., 0] * cells[..., 1] * per_cell
    ends = counts.cumsum(axis=1)

    planes = np.zeros((len(resized), len(base)), PLANE)
    planes["first"] = (ends - counts)[:, level] + (np.arange(len(base)) - levels[level])
    planes["per_cell"] = per_cell[level]
    for axis, (count, step, start, stop) in enumerate(_AXES):
        planes[count], planes[step] = cells[:, level, axis], steps[:, level, axis]
        planes[stop] = planes[count]
        if job.anchor_targets.border != "off":
            margin, low, high = job.anchor_targets.border_margin, base[:, 1 - axis], base[:, 3 - axis]
            planes[start] = _first_reaching(-margin, low, planes[step]).clip(0, planes[count])
            beyond = _first_reaching(resized[:, axis, None] + margin, high, planes[step])
            planes[stop] = beyond.clip(planes[start], planes[count])
    return Grids(base, levels, planes, ends[:, -1].astype(np.int32))


@per_job(4096)
def image_grids(job: Job, height: int, width: int, cells: tuple[int, int] | None = None) -> Grids:
    """`make_grids` for one image, remembered. `cells` overrides the rows and columns of a single level."""
    return make_grids(job, np.array([[height, width]]), None if cells is None else np.array([[cells]]))


_AXES = (("rows", "step_y", "row0", "row1"), ("cols", "step_x", "col0", "col1"))


def _first_reaching(limit: Array | int, edge: Array, step: Array) -> Array:
    """The first cell at which `edge`, shifted in float32, is at least `limit`."""
    cell = np.ceil((limit - edge.astype(np.float64)) / step)
    return cell - (((cell - 1) * step).astype(np.float32) + edge >= limit)  # the sum may round up to it


def count_inside(grids: Grids) -> Array:
    """(N,) anchors that pass the border rule."""
    planes = grids.planes
    return ((planes["row1"] - planes["row0"]) * (planes["col1"] - planes["col0"])).sum(axis=1, dtype=np.int32)


def level_shapes(grids: Grids, image: int) -> list[tuple[int, int, int]]:
    """Rows, columns and anchors a cell, for each level of one image."""
    planes = grids.planes[image].tolist()
    return [
        (rows, cols, per_cell)
        for _, per_cell, rows, cols, *_ in map(planes.__getitem__, grids.levels[:-1].tolist())
    ]


def list_anchors(grids: Grids, image: int) -> Array:
    """Every anchor of one image, as (num_anchors, 4) float32."""
    anchors = np.empty((grids.num_anchors[image], 4), np.float32)
    for base, plane in zip(grids.base, grids.planes[image], strict=True):
        x = (np.arange(plane["cols"]) * plane["step_x"]).astype(np.float32)
        y = (np.arange(plane["rows"]) * plane["step_y"]).astype(np.float32)
        view = _plane_view(anchors, plane)
        for column, shift in enumerate((x, y[:, None], x, y[:, None])):
            view[..., column] = shift + base[column]
    return anchors


def inside_mask(grids: Grids, image: int) -> Array:
    """Which anchors of one image pass the border rule."""
    mask = np.zeros(grids.num_anchors[image], bool)
    for plane in grids.planes[image]:
        _plane_view(mask, plane)[plane["row0"] : plane["row1"], plane["col0"] : plane["col1"]] = True
    return mask


def inside_anchors(grids: Grids, image: int) -> tuple[Array, Array]:
    """The indices and boxes of one image's anchors that pass the border rule."""
    index = np.flatnonzero(inside_mask(grids, image))
    return index, list_anchors(grids, image).take(index, axis=0)


def _plane_view(per_anchor: Array, plane: np.void) -> Array:
    rows, cols = int(plane["rows"]), int(plane["cols"])
    view = per_anchor[plane["first"] :: plane["per_cell"]][: rows * cols]
    return view.reshape(rows, cols, *per_anchor.shape[1:])
