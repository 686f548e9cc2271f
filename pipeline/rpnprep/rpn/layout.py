"""View an RPN's raw outputs as `LevelMaps`, whatever their layout, and refuse those that cannot be right.

Only methods that NumPy and CuPy arrays share are used, so maps stay on their device.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np

from rpnprep.config.rpn import Rpn
from rpnprep.errors import Rejection
from rpnprep.kernels import all_finite
from rpnprep.kernels.interface import DeviceArray, LevelMaps

Grid = tuple[int, int, int]  # rows, columns, anchors a cell
SUM_TOLERANCE = 0.01  # wide enough for probabilities that were computed in 16 bits


def check_maps(
    outputs: Sequence[tuple[DeviceArray, DeviceArray]], grids: Sequence[Grid], settings: Rpn
) -> list[LevelMaps]:
    """One image's (scores, deltas) for each level, with or without a batch axis of 1. Raises Rejection."""
    if len(outputs) != len(grids):
        raise Rejection(
            "map_shape", f"the maps have {len(outputs)} levels, but anchors.strides has {len(grids)}"
        )
    arrays = {}
    for level, ((scores, deltas), grid) in enumerate(zip(outputs, grids, strict=True)):
        per_anchor = 1 if settings.scores == "logits" else 2
        for name, values, width in (f"scores_{level}", scores, per_anchor), (f"deltas_{level}", deltas, 4):
            _check_shape(values, name, grid, width, settings)
            arrays[name] = _by_cell(values, settings)
    # Joined before it is looked at, so that a GPU is waited for once.
    if not reduce(and_, map(all_finite, arrays.values())):
        name = next(name for name, values in arrays.items() if not all_finite(values))
        raise Rejection("map_not_finite", f"{name} holds NaN or infinity")

    levels = []
    for level, (rows, cols, per_cell) in enumerate(grids):
        scores = arrays[f"scores_{level}"]
        if settings.scores != "logits":
            _check_probabilities(scores, f"scores_{level}", settings.scores)
            scores = _classes(scores, settings.scores)[1]
        levels.append(LevelMaps(scores, arrays[f"deltas_{level}"].reshape(rows * cols, per_cell, 4)))
    return levels


def _by_cell(values: DeviceArray, settings: Rpn) -> DeviceArray:
    """(cells, channels) float32"""
    first, second, third = values.shape[-3:]
    if values.dtype != np.float32:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    if settings.layout == "nhwc":
        return values.reshape(first * second, third)
    return values.reshape(first, second * third).T


def _classes(channels: DeviceArray, order: str) -> tuple[DeviceArray, DeviceArray]:
    """Background and foreground probabilities."""
    half = channels.shape[1] // 2
    return (
        (channels[:, 0::2], channels[:, 1::2])
        if order == "pairs"
        else (channels[:, :half], channels[:, half:])
    )


def _check_shape(values: DeviceArray, name: str, grid: Grid, per_anchor: int, settings: Rpn) -> None:
    rows, cols, per_cell = grid
    channels = per_cell * per_anchor
    layouts = {"nhwc": (1, rows, cols, channels), "nchw": (1, channels, rows, cols)}
    shape = (1, *values.shape) if values.ndim == 3 else tuple(values.shape)
    expected = layouts[settings.layout]
    if shape != expected:
        if shape in layouts.values() or len(shape) != 4 or shape[0] != 1:
            decides = f"rpn.layout, which is {settings.layout!r}, decides the axes"
        elif shape[3 if settings.layout == "nhwc" else 1] != channels:
            decides = "anchors.scales, anchors.ratios, rpn.scores and rpn.layout decide the channels"
        else:
            decides = "anchors.grid, anchors.strides and the image settings decide the grid"
        raise Rejection("map_shape", f"{name} has shape {tuple(values.shape)}, not {expected}; {decides}")
    if values.dtype.kind != "f":
        raise Rejection("map_dtype", f"{name} holds {values.dtype}, not floating-point numbers")


def _check_probabilities(channels: DeviceArray, name: str, declared: str) -> None:
    def sum_to_one(order: str) -> bool:
        background, foreground = _classes(channels, order)
        sums = background + foreground
        return bool((sums.min() >= 1 - SUM_TOLERANCE) & (sums.max() <= 1 + SUM_TOLERANCE))

    if channels.size == 0:
        return
    if channels.min() < 0 or channels.max() > 1:
        cause = "has values outside 0 to 1, so it likely holds logits; apply a softmax to them"
    elif sum_to_one(declared):
        return
    elif sum_to_one(other := "halves" if declared == "pairs" else "pairs"):
        cause = f'sums to 1 as {other}, not as {declared}; set rpn.scores = "{other}"'
    else:
        cause = "sums to 1 neither as pairs nor as halves, so it is not a softmax's output"
    raise Rejection("map_layout", f"{name} {cause}")
