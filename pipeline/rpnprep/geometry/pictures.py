"""A variant's pixels, resized and flipped as its framework does it."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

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
) -> Array:
    """(H, W, 3) RGB from 0 to 255, in float32 or uint8, as `image.resample` has it. Raises Rejection.

    `size` is the annotation's height and width, which the picture's own may differ from.
    """
    picture = decode_picture(content, orientation, flipped and settings.flip_first)
    if settings.resample == "antialiased":
        pixels = np.array(picture.resize(resized[::-1], Image.Resampling.BILINEAR))
    else:
        # Pixels move as the boxes do: by the unrounded scale, or by each side's own ratio.
        exact = (size[0] * scale, size[1] * scale) if settings.box_scale == "uniform" else resized
        steps = picture.height / exact[0], picture.width / exact[1]
        pixels = cpu_kernels().resize_bilinear(
            np.array(picture), resized, steps, settings.resample == "opencv"
        )
    return pixels[:, ::-1] if flipped and not settings.flip_first else pixels


def normalise(pixels: Array, mean: Sequence[float], std: Sequence[float], canvas: Array) -> None:
    """Write (H, W, 3) pixels into the top left corner of a float32 `canvas` that has its channels first."""
    picture = canvas[:, : pixels.shape[0], : pixels.shape[1]]
    picture[:] = pixels.transpose(2, 0, 1)
    picture -= np.array(mean, np.float32)[:, None, None]
    picture /= np.array(std, np.float32)[:, None, None]
