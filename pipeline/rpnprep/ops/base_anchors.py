"""The anchors of one cell, for each level (Faster R-CNN, section 3.1.1).

A cell has one anchor for each scale and aspect ratio. The frameworks agree on that, and differ in what
they round and in the order of the anchors.
"""

from typing import Any

import numpy as np

from rpnprep.errors import UsageError
from rpnprep.presets.geometry import AnchorSettings
from rpnprep.support.arrays import Array


def base_anchors(settings: AnchorSettings, inclusive: bool) -> tuple[Array, ...]:
    """For each level, the (A, 4) float32 anchors of cell (0, 0), in resized pixels."""
    levels = []
    for level, stride in enumerate(settings.strides):
        base = stride if settings.base_size == "stride" else settings.base_size
        sizes = np.array(settings.shapes[level]) if settings.shapes else _sizes(settings, base)
        if sizes.min() < 1:
            raise UsageError(f"anchors: level {level} has a shape under one pixel: {sizes.min():g}")
        # Inclusive anchors are centred on the first cell's pixels, the others on its corner.
        center, half = ((base - 1) / 2, (sizes - 1) / 2) if inclusive else (0, sizes / 2)
        anchors = np.hstack([center - half, center + half]).astype(np.float32)
        levels.append(anchors)
    return tuple(levels)


def _sizes(settings: AnchorSettings, base: int) -> Array:
    """(A, 2) widths and heights."""
    real: Any = np.float32 if settings.formula in ("rounded_corners", "float32") else np.float64
    ratios = np.array(settings.ratios, real)[:, None]
    scales = np.array(settings.scales, real)
    if settings.formula == "rounded_base":
        unit_width = np.rint(np.sqrt(base * base / ratios))
        widths = unit_width * scales
        heights = np.rint(unit_width * ratios) * scales
    elif settings.formula == "float64":
        widths = np.sqrt((base * scales) ** 2 / ratios)
        heights = ratios * widths
    else:
        widths = 1 / np.sqrt(ratios) * (base * scales)
        heights = np.sqrt(ratios) * (base * scales)
    sizes = np.stack([widths, heights], axis=-1)
    if settings.formula == "rounded_corners":
        sizes = 2 * np.rint(sizes / 2)
    return (sizes if settings.order == "ratio_outer" else sizes.swapaxes(0, 1)).reshape(-1, 2)
