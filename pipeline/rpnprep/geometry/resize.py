"""How large an image becomes, and where its boxes land. Each step rounds as its framework does."""

import numpy as np

from rpnprep.presets.geometry import ImageSettings
from rpnprep.support.arrays import Array


def resize(sizes: Array, short_sides: Array, settings: ImageSettings) -> tuple[Array, Array]:
    """(N, 2) original heights and widths -> the (N, 2) resized ones, and the (N,) unrounded scales."""
    short = sizes.min(axis=1)
    long = sizes.max(axis=1)
    scales = short_sides / short
    if settings.scale_rule == "two_steps":
        exact = np.where(sizes == short[:, None], short_sides[:, None], sizes * scales[:, None])
        shrink = np.minimum(settings.max_side / exact.max(axis=1), 1)
        exact, scales = exact * shrink[:, None], scales * shrink
    else:
        capped = settings.max_side / long
        rounded = settings.scale_rule == "rounded_cap"
        over = np.rint(scales * long) > settings.max_side if rounded else capped < scales
        scales = np.where(over, capped, scales)
        exact = sizes * scales[:, None]

    if settings.rounding == "half_even":
        return np.rint(exact).astype(np.int32), scales
    return np.floor(exact + (0.5 if settings.rounding == "half_up" else 0)).astype(np.int32), scales


def place_boxes(
    boxes: Array,
    sizes: Array,
    resized: Array,
    scales: Array,
    flipped: Array,
    settings: ImageSettings,
    offset: int,
) -> Array:
    """(G, 4) boxes in original pixels -> float32 in resized pixels.

    The other arrays have a row for each box, or one for all. `offset` is 1 where x2 and y2 are inclusive.
    """
    real = np.dtype(settings.box_dtype)
    boxes = boxes.astype(real)
    sizes = sizes.astype(real)
    resized = resized.astype(real)
    if settings.flip_first:
        _mirror(boxes, sizes[:, 1] - offset, flipped)
    boxes *= box_scales(sizes, resized, scales.astype(real), settings)
    if settings.clip_boxes:
        np.clip(boxes, 0, resized[:, [1, 0, 1, 0]] - offset, out=boxes)
    if not settings.flip_first:
        _mirror(boxes, resized[:, 1] - offset, flipped)
    return boxes.astype(np.float32)


def box_scales(sizes: Array, resized: Array, scales: Array, settings: ImageSettings) -> Array:
    """For each row of these, the factors on a box's coordinates."""
    return scales[:, None] if settings.box_scale == "uniform" else (resized / sizes)[:, [1, 0, 1, 0]]


def _mirror(boxes: Array, right_edge: Array, flipped: Array) -> None:
    boxes[:, 0::2] = np.where(flipped[:, None], right_edge[:, None] - boxes[:, 2::-2], boxes[:, 0::2])
