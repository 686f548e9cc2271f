"""A variant's pixels, resized and flipped as its framework does it."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from rpnprep.datasets.pictures import decode_picture
from rpnprep.kernels import cpu_kernels
from rpnprep.presets.geometry import ImageSettings
from rpnprep.support.arrays import Array


def variant_pixels(
    content: bytes,
    orientation: int,
    flipped: bool,
    size: tuple[int, int],
    resized: tuple[int, int],
    scale: float,
    settings: ImageSettings,
    rounded: bool = False,
) -> Array:
    """(H, W, 3) RGB from 0 to 255, in float32 or uint8, as `image.resample` has it. Raises Rejection.

    `size` is the annotation's height and width, which the picture's own may differ from.
    With `rounded`, the pixels are always uint8.
    """
    picture = decode_picture(content, orientation, flipped and settings.flip_first)
    mirrored = flipped and not settings.flip_first
    if settings.resample == "antialiased":
        picture = picture.resize(resized[::-1], Image.Resampling.BILINEAR)
        return np.array(ImageOps.mirror(picture) if mirrored else picture)
    # Pixels move as the boxes do: by the unrounded scale, or by each side's own ratio.
    exact = (size[0] * scale, size[1] * scale) if settings.box_scale == "uniform" else resized
    steps = picture.height / exact[0], picture.width / exact[1]
    fixed_point = settings.resample == "opencv"
    return cpu_kernels().resize_bilinear(np.array(picture), resized, steps, fixed_point, mirrored, rounded)


def normalise(rgb: Array, channels: str, mean: Sequence[float], std: Sequence[float], canvas: Array) -> None:
    """Write (H, W, 3) pixels into the top left corner of a float32 `canvas` that has its `channels` first."""
    if rgb.shape[0] > canvas.shape[1] or rgb.shape[1] > canvas.shape[2]:
        raise ValueError(f"a picture of {rgb.shape[:2]} does not fit a canvas of {canvas.shape[1:]}")
    rows = np.require(rgb, requirements=["C", "W"]).reshape(len(rgb), -1)
    order = np.array(["rgb".index(each) for each in channels])
    cpu_kernels().normalise(rows, order, np.array(mean, np.float32), np.array(std, np.float32), canvas)
