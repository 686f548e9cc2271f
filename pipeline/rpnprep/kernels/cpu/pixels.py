"""Resize and normalise (H, W, 3) pictures."""

import numpy as np

from rpnprep.kernels.jit import inline, kernel, on_stack, unsigned
from rpnprep.support.arrays import Array

ONE = 2048  # OpenCV's weights have 11 bits

Taps = tuple[Array, Array, Array]  # each new pixel's two neighbours in the source, and their weights


def resize_bilinear(
    pixels: Array,
    size: tuple[int, int],
    steps: tuple[float, float],
    fixed_point: bool,
    mirrored: bool,
    rounded: bool,
) -> Array:
    """Along the rows and then down, with no antialiasing. `steps` are source pixels per row and column.

    The source is uint8. So is the result, if it is in `fixed_point` or `rounded`; else it is float32.
    """
    height, width = size
    above, below, down = _taps(height, pixels.shape[0], steps[0])
    left, right, along = (each[:: -1 if mirrored else 1] for each in _taps(width, pixels.shape[1], steps[1]))
    along = np.where(left == right, np.float32(0), along)
    down, along = (np.stack([1 - each, each], axis=1) for each in (down, along))
    if fixed_point:
        down, along = (np.rint(each * ONE).astype(np.int32) for each in (down, along))
    source = np.require(pixels, requirements=["C", "W"]).reshape(len(pixels), -1)
    resized = np.empty((height, width * 3), np.uint8 if fixed_point or rounded else np.float32)
    wide = np.empty((2, width * 3), along.dtype)
    _resize(source, (above, below, down), (3 * left, 3 * right, along), wide, fixed_point, resized)
    return resized.reshape(height, width, 3)


def _taps(length: int, source: int, step: float) -> tuple[Array, Array, Array]:
    """Each new pixel's two neighbours in the source, and the second one's share."""
    centres = ((np.arange(length) + 0.5) * step - 0.5).astype(np.float32)
    floors = np.floor(centres)
    first = floors.astype(np.int64)
    return first.clip(0, source - 1), (first + 1).clip(0, source - 1), centres - floors


@inline
def _blend_columns(source: Array, taps: Taps, out: Array) -> None:
    left, right, weights = taps
    for x in range(len(left)):
        first, second, own, other = left[x], right[x], weights[x, 0], weights[x, 1]
        for channel in range(3):
            out[unsigned(3 * x + channel)] = (
                source[unsigned(first + channel)] * own + source[unsigned(second + channel)] * other
            )


@kernel
def _resize(source: Array, down: Taps, along: Taps, wide: Array, fixed_point: bool, out: Array) -> None:
    """`wide` holds the last even and the last odd row of the source, each at the new width."""
    held = on_stack(np.int64, 2)
    held[:] = -1
    above, below, weights = down
    for y in range(len(out)):
        for row in above[y], below[y]:
            if held[row % 2] != row:
                held[row % 2] = row
                _blend_columns(source[row], along, wide[row % 2])
        upper, lower, own, other = wide[above[y] % 2], wide[below[y] % 2], weights[y, 0], weights[y, 1]
        target = out[y]
        if fixed_point:  # the weights' 22 bits are dropped in the steps that OpenCV's 16-bit lanes take
            for x in range(len(target)):
                parts = (np.int32(upper[x]) >> 4) * np.int32(own), (np.int32(lower[x]) >> 4) * np.int32(other)
                target[x] = ((parts[0] >> 16) + (parts[1] >> 16) + 2) >> 2
        else:
            for x in range(len(target)):
                value = upper[x] * own + lower[x] * other
                target[x] = np.rint(value) if target.itemsize == 1 else value


@kernel
def normalise(rows: Array, channels: Array, mean: Array, std: Array, planes: Array) -> None:
    """These `channels` of (H, 3W) pixels, less `mean` and over `std`, into the top left of three planes."""
    for y in range(len(rows)):
        row = rows[y]
        for plane in range(3):
            target, channel, less, over = planes[plane, y], channels[plane], mean[plane], std[plane]
            for x in range(len(row) // 3):
                target[x] = (np.float32(row[unsigned(3 * x + channel)]) - less) / over
