"""View an RPN's raw outputs as `LevelMaps`, whatever their layout, and refuse those that cannot be right.

Maps stay on their device.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np

from rpnprep.errors import Rejection
from rpnprep.kernels import cpu_kernels
from rpnprep.kernels.interface import LevelMaps
from rpnprep.ops.grids import GridShape
from rpnprep.presets.layers import MapLayout
from rpnprep.support.arrays import DeviceArray, all_finite, on_gpu

FLOAT32 = np.dtype(np.float32)
SUM_TOLERANCE = 0.01  # wide enough for probabilities that were computed in 16 bits


def check_maps(
    outputs: Sequence[tuple[DeviceArray, DeviceArray]],
    grids: Sequence[GridShape],
    layout: MapLayout,
    images: int = 1,
) -> list[list[LevelMaps]]:
    """A batch's (scores, deltas) for each level -> views, by image and level. Raises Rejection.

    The maps of one image may lack the batch axis.
    """
    if len(outputs) != len(grids):
        raise Rejection(
            "map_shape", f"the maps have {len(outputs)} levels, but anchors.strides has {len(grids)}"
        )
    are_logits = layout.scores == "logits"
    arrays = {}
    for level, ((scores, deltas), (rows, cols, per_cell)) in enumerate(zip(outputs, grids, strict=True)):
        for name, values, width in (
            (f"scores_{level}", scores, 2 - are_logits),
            (f"deltas_{level}", deltas, 4),
        ):
            _check_shape(values, name, (images, rows, cols, per_cell * width), layout)
            arrays[name] = _as_float32(values)
    # Joined before it is looked at, so that a GPU is waited for once.
    if not reduce(and_, map(all_finite, arrays.values())):
        name = next(name for name, values in arrays.items() if not all_finite(values))
        raise Rejection("map_not_finite", f"{name} holds NaN or infinity")

    levels = []
    for level, (rows, cols, per_cell) in enumerate(grids):
        scores, deltas = arrays[f"scores_{level}"], arrays[f"deltas_{level}"]
        by_cell = _by_cell(scores, images, layout)
        if not are_logits:
            _check_probabilities(scores, f"scores_{level}", (rows, cols, per_cell), layout)
            by_cell = by_cell[..., 1::2] if layout.scores == "pairs" else by_cell[..., per_cell:]
        levels.append((by_cell, _by_cell(deltas, images, layout).reshape(images, rows * cols, per_cell, 4)))
    return [[LevelMaps(scores[image], deltas[image]) for scores, deltas in levels] for image in range(images)]


def _as_float32(values: DeviceArray) -> DeviceArray:
    if values.dtype == FLOAT32:
        return values
    with np.errstate(over="ignore"):
        return values.astype(FLOAT32)


def _by_cell(values: DeviceArray, images: int, layout: MapLayout) -> DeviceArray:
    """(images, cells, channels)"""
    first, second, third = values.shape[-3:]
    if layout.layout == "nhwc":
        return values.reshape(images, first * second, third)
    return values.reshape(images, first, second * third).swapaxes(1, 2)


def _check_shape(values: DeviceArray, name: str, nhwc: tuple[int, int, int, int], layout: MapLayout) -> None:
    images, rows, cols, channels = nhwc
    layouts = {"nhwc": nhwc, "nchw": (images, channels, rows, cols)}
    shape = (1, *values.shape) if values.ndim == 3 else tuple(values.shape)
    expected = layouts[layout.layout]
    if shape != expected:
        if shape in layouts.values() or len(shape) != 4:
            decides = f"rpn.layout, which is {layout.layout!r}, decides the axes"
        elif shape[0] != images:
            decides = "the first axis is the batch's images"
        elif shape[3 if layout.layout == "nhwc" else 1] != channels:
            decides = "anchors.scales, anchors.ratios, rpn.scores and rpn.layout decide the channels"
        else:
            decides = "the canvas, anchors.grid and anchors.strides decide the grid"
        raise Rejection("map_shape", f"{name} has shape {tuple(values.shape)}, not {expected}; {decides}")
    if values.dtype.kind != "f":
        raise Rejection("map_dtype", f"{name} holds {values.dtype}, not floating-point numbers")


def _check_probabilities(values: DeviceArray, name: str, grid: GridShape, layout: MapLayout) -> None:
    rows, cols, per_cell = grid
    channel = rows * cols if layout.layout == "nchw" else 1
    gaps = {"pairs": channel, "halves": channel * per_cell}
    if values.size == 0 or _are_probabilities(values, gaps[declared := layout.scores]):
        return
    if values.min() < 0 or values.max() > 1:
        cause = "has values outside 0 to 1, so it likely holds logits; apply a softmax to them"
    elif _are_probabilities(values, gaps[other := "halves" if declared == "pairs" else "pairs"]):
        cause = f'sums to 1 as {other}, not as {declared}; set rpn.scores = "{other}"'
    else:
        cause = "sums to 1 neither as pairs nor as halves, so it is not a softmax's output"
    raise Rejection("map_layout", f"{name} {cause}")


def _are_probabilities(values: DeviceArray, gap: int) -> bool:
    """Whether each background value, and the foreground value `gap` places on, are a softmax's output."""
    if not on_gpu(values):
        return cpu_kernels().are_probabilities(values.ravel(), gap, SUM_TOLERANCE)
    classes = values.reshape(-1, 2, gap)
    sums = classes[:, 0] + classes[:, 1]
    in_range = (values.min() >= 0) & (values.max() <= 1)
    return bool(in_range & (sums.min() >= 1 - SUM_TOLERANCE) & (sums.max() <= 1 + SUM_TOLERANCE))
