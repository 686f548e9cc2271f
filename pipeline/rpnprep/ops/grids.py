"""Where a batch's anchors lie (Faster R-CNN, section 3.1.1; for several levels, FPN, section 4.1).

Images are padded on the right and below to one canvas. Each level divides the canvas into a grid of cells,
and each cell holds a copy of that level's base anchors. Anchors are numbered by level, row, column and shape.

Two rules take anchors out of training. The border rule (`anchor_targets.border`) takes out those that cross
the edge of their own image. The padding rule (`anchor_targets.padding`) takes out the cells that exist only
because another image of the batch is larger. Neither applies to proposals.
"""

from typing import TypeVar

import numpy as np

from rpnprep.kernels import cpu_kernels
from rpnprep.kernels.interface import Grids
from rpnprep.ops.rules import Rules
from rpnprep.presets.geometry import ImageSettings
from rpnprep.support.arrays import Array
from rpnprep.support.limits import MAX_ANCHORS

GridShape = tuple[int, int, int]  # rows, columns, anchors per cell
Sides = TypeVar("Sides", int, Array)


def pad(sizes: Sides, settings: ImageSettings) -> Sides:
    """The canvas that an image would have in a batch of one."""
    return -(-sizes // settings.pad_to) * settings.pad_to


def grid_sizes(canvases: Array, rules: Rules) -> Array:
    """(N, 2) canvas heights and widths -> (N, L, 2) rows and columns."""
    strides = rules.grid_rule.strides[:, None]
    return (
        canvases[:, None] // strides
        if rules.settings.anchors.grid == "floor"
        else -(-canvases[:, None] // strides)
    )


def grid_shapes(rules: Rules, canvas: tuple[int, int]) -> list[GridShape]:
    """For each level."""
    cells = grid_sizes(np.array([canvas]), rules)[0].tolist()
    per_cell = np.diff(rules.grid_rule.levels).tolist()
    return [(rows, cols, shapes) for (rows, cols), shapes in zip(cells, per_cell, strict=True)]


def count_anchors(rules: Rules, sizes: Array) -> Array:
    """For (N, 2) image sizes, each on its own canvas."""
    cells = grid_sizes(pad(sizes, rules.settings.image), rules)
    return cells.prod(axis=2) @ np.diff(rules.grid_rule.levels)


def make_grids(
    rules: Rules, sizes: Array, canvas: tuple[int, int] | None = None, feature_sizes: Array | None = None
) -> Grids:
    """The anchors of (N, 2) image sizes. Without a `canvas`, each image has its own, as in a batch of one.

    `feature_sizes` is the (L, 2) rows and columns of a network whose grids do not follow `anchors.grid`.
    """
    sizes = np.array(sizes, np.int64, order="C")
    canvases = pad(sizes, rules.settings.image) if canvas is None else np.array([canvas], np.int64)
    cells = grid_sizes(canvases, rules) if feature_sizes is None else feature_sizes[None]
    grids, most = cpu_kernels().lay_grids(rules.grid_rule, sizes, canvases, cells)
    if most > MAX_ANCHORS:
        raise ValueError(f"an image would have {most:,} anchors; the limit is {MAX_ANCHORS:,}")
    return grids


def level_shapes(grids: Grids, image: int) -> list[GridShape]:
    """For each level of one image."""
    planes = grids.planes[image].tolist()
    firsts = map(planes.__getitem__, grids.levels[:-1].tolist())
    return [(rows, cols, per_cell) for _, per_cell, rows, cols, *_ in firsts]


def list_anchors(grids: Grids, image: int) -> Array:
    """Every anchor of one image, as (K, 4) float32."""
    return cpu_kernels().list_anchors(grids, image)


def list_inside(grids: Grids, image: int) -> tuple[Array, Array]:
    """The indices and boxes of an image's anchors that pass the border and padding rules, unordered."""
    return cpu_kernels().list_inside(grids, image)


def count_inside(grids: Grids) -> Array:
    """(N,) anchors that pass them."""
    planes = grids.planes
    return ((planes["row1"] - planes["row0"]) * (planes["col1"] - planes["col0"])).sum(axis=1, dtype=np.int32)
