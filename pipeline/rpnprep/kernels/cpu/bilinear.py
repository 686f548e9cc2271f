"""Bilinear resizing of (H, W, 3) uint8 pictures, with no antialiasing: along the rows, and then down."""

import numpy as np

from rpnprep.kernels.jit import kernel
from rpnprep.support.arrays import Array

ONE = 2048  # OpenCV's weights have 11 bits


def resize_bilinear(
    pixels: Array, size: tuple[int, int], steps: tuple[float, float], fixed_point: bool
) -> Array:
    """To float32, or in `fixed_point` to uint8. `steps` are the source's pixels per row and column."""
    height, width = size
    above, below, down = _taps(height, pixels.shape[0], steps[0])
    left, right, along = _taps(width, pixels.shape[1], steps[1])
    along = np.where(left == right, np.float32(0), along)
    down, along = (np.stack([1 - each, each], axis=1) for each in (down, along))
    if fixed_point:
        down, along = (np.rint(each * ONE).astype(np.int32) for each in (down, along))
    rows, places = np.unique([above, below], return_inverse=True)
    wide = np.empty((len(rows), width * 3), along.dtype)
    _blend_columns(np.require(pixels, requirements=["C", "W"]), rows, left, right, along, wide)
    resized = np.empty((height, width * 3), np.uint8 if fixed_point else np.float32)
    (_blend_rows_fixed if fixed_point else _blend_rows)(wide, places.reshape(2, -1), down, resized)
    return resized.reshape(height, width, 3)


def _taps(length: int, source: int, step: float) -> tuple[Array, Array, Array]:
    """Each new pixel's two neighbours in the source, and the second one's share."""
    centres = ((np.arange(length) + 0.5) * step - 0.5).astype(np.float32)
    floors = np.floor(centres)
    first = floors.astype(np.int64)
    return first.clip(0, source - 1), (first + 1).clip(0, source - 1), centres - floors


@kernel
def _blend_columns(pixels: Array, rows: Array, left: Array, right: Array, weights: Array, out: Array) -> None:
    for place, row in enumerate(rows):
        for x in range(len(left)):
            for channel in range(3):
                out[place, 3 * x + channel] = (
                    pixels[row, left[x], channel] * weights[x, 0]
                    + pixels[row, right[x], channel] * weights[x, 1]
                )


@kernel
def _blend_rows(wide: Array, places: Array, weights: Array, out: Array) -> None:
    for y in range(len(out)):
        above, below = wide[places[0, y]], wide[places[1, y]]
        for x in range(len(above)):
            out[y, x] = above[x] * weights[y, 0] + below[x] * weights[y, 1]


@kernel
def _blend_rows_fixed(wide: Array, places: Array, weights: Array, out: Array) -> None:
    """The 22 bits of the two weights are dropped in the steps that OpenCV's 16-bit lanes take."""
    for y in range(len(out)):
        above, below = wide[places[0, y]], wide[places[1, y]]
        for x in range(len(above)):
            out[y, x] = (
                ((above[x] >> 4) * weights[y, 0] >> 16) + ((below[x] >> 4) * weights[y, 1] >> 16) + 2
            ) >> 2
