"""View an RPN's raw outputs as `LevelMaps`, whatever their layout, and refuse those that cannot be right.

Only methods that NumPy and CuPy arrays share are used, so maps stay on their device.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_

import numpy as np

from rpnprep.errors import Rejection
from rpnprep.kernels.interface import LevelMaps
from rpnprep.ops.grids import GridShape
from rpnprep.presets.layers import MapLayout
from rpnprep.support.arrays import DeviceArray, all_finite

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
    arrays = {}
    for level, ((scores, deltas), (rows, cols, per_cell)) in enumerate(zip(outputs, grids, strict=True)):
        per_anchor = 1 if layout.scores == "logits" else 2
        for name, values, width in (f"scores_{level}", scores, per_anchor), (f"deltas_{level}", deltas, 4):
            _check_shape(values, name, (images, rows, cols, per_cell * width), layout)
            arrays[name] = _by_cell(values, images, layout)
    # Joined before it is looked at, so that a GPU is waited for once.
    if not reduce(and_, map(all_finite, arrays.values())):
        name = next(name for name, values in arrays.items() if not all_finite(values))
        raise Rejection("map_not_finite", f"{name} holds NaN or infinity")

    levels = []
    for level, (rows, cols, per_cell) in enumerate(grids):
        scores = arrays[f"scores_{level}"]
        if layout.scores != "logits":
            _check_probabilities(scores, f"scores_{level}", layout.scores)
            scores = _classes(scores, layout.scores)[1]
        levels.append((scores, arrays[f"deltas_{level}"].reshape(images, rows * cols, per_cell, 4)))
    return [[LevelMaps(scores[image], deltas[image]) for scores, deltas in levels] for image in range(images)]


def _by_cell(values: DeviceArray, images: int, layout: MapLayout) -> DeviceArray:
    """(images, cells, channels) float32"""
    first, second, third = values.shape[-3:]
    if values.dtype != np.float32:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    if layout.layout == "nhwc":
        return values.reshape(images, first * second, third)
    return values.reshape(images, first, second * third).swapaxes(1, 2)


def _classes(channels: DeviceArray, order: str) -> tuple[DeviceArray, DeviceArray]:
    """Background and foreground probabilities."""
    if order == "pairs":
        return channels[..., 0::2], channels[..., 1::2]
    half = channels.shape[-1] // 2
    return channels[..., :half], channels[..., half:]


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
