"""Boxes to regression deltas and back, in float32."""

import math

import numpy as np

from rpnprep.kernels.cpu.boxes import Box, length, load, store
from rpnprep.kernels.interface import Coder
from rpnprep.kernels.jit import inline, kernel, on_stack
from rpnprep.support.arrays import Array, Real

BATCH = 256  # boxes that are decoded at a time
HALF = np.float32(0.5)
LN2 = math.log(2)
LOG2_E = 1 / math.log(2)
ATANH = tuple(2 / power for power in range(21, 0, -2))
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))


@inline
def exp(x: Real) -> Real:
    """exp in float64, rounded to float32. Unlike libm's, it vectorises and is the same everywhere."""
    wide = max(np.float64(x), -80.0)  # the result stays a normal float32
    doublings = np.rint(wide * LOG2_E)
    rest = wide - doublings * LN2
    series = 0.0
    for coefficient in TAYLOR:
        series = series * rest + coefficient
    return np.float32(series * np.int64((np.int32(doublings) + 1023) << 52).view(np.float64))


@inline
def log(x: Real) -> Real:
    """log in float64, rounded to float32.

    With x = m * 2**k and m near 1, log x = k log 2 + 2 atanh((m - 1) / (m + 1)).
    """
    bits = np.float64(x).view(np.int64)
    doublings = (bits - SQRT_HALF_BITS) >> 52
    rest = np.int64(bits - (doublings << 52)).view(np.float64)
    ratio = (rest - 1.0) / (rest + 1.0)
    series = 0.0
    for coefficient in ATANH:
        series = series * (ratio * ratio) + coefficient
    return np.float32(np.int32(doublings) * LN2 + series * ratio)


@inline
def center_and_size(box: Box, coder: Coder) -> Box:
    width, height = length(box[0], box[2], coder.offset), length(box[1], box[3], coder.offset)
    x = (box[0] + box[2]) * HALF if coder.midpoint else box[0] + HALF * width
    y = (box[1] + box[3]) * HALF if coder.midpoint else box[1] + HALF * height
    return x, y, width, height


@inline
def encode_box(box: Box, target: Box, coder: Coder) -> Box:
    x, y, width, height = center_and_size(box, coder)
    to_x, to_y, to_width, to_height = center_and_size(target, coder)
    return (
        coder.wx * (to_x - x) / width,
        coder.wy * (to_y - y) / height,
        coder.ww * log(to_width / width),
        coder.wh * log(to_height / height),
    )


@inline
def decode_into(boxes: Array, deltas: Array, coder: Coder) -> None:
    """Move flat boxes by their deltas, in place.

    One `exp` is a long chain of steps. In a loop of their own, the processor overlaps many of them.
    """
    scaled = on_stack(np.float32, (4, BATCH))
    dx, dy, dw, dh = scaled[0], scaled[1], scaled[2], scaled[3]
    for start in range(0, len(boxes), 4 * BATCH):
        own, moves = boxes[start : start + 4 * BATCH], deltas[start:]
        count = len(own) // 4
        for n in range(count):
            move = load(moves, n)
            dx[n], dy[n] = move[0] / coder.wx, move[1] / coder.wy
            dw[n], dh[n] = move[2] / coder.ww, move[3] / coder.wh
        for n in range(count):
            dw[n] = exp(min(max(dw[n], coder.low), coder.high))
            dh[n] = exp(min(max(dh[n], coder.low), coder.high))
        for n in range(count):
            x, y, width, height = center_and_size(load(own, n), coder)
            x, y = dx[n] * width + x, dy[n] * height + y
            half_width, half_height = HALF * (dw[n] * width), HALF * (dh[n] * height)
            store(own, n, (x - half_width, y - half_height, x + half_width, y + half_height))


@kernel
def _encode(boxes: Array, targets: Array, coder: Coder, out: Array) -> None:
    for row in range(len(out) // 4):
        store(out, row, encode_box(load(boxes, row), load(targets, row), coder))


@kernel
def _decode(boxes: Array, deltas: Array, coder: Coder) -> None:
    decode_into(boxes, deltas, coder)


def encode(boxes: Array, targets: Array, coder: Coder) -> Array:
    out = np.empty(boxes.shape, np.float32)
    _encode(boxes.ravel(), targets.ravel(), coder, out.ravel())
    return out


def decode(boxes: Array, deltas: Array, coder: Coder) -> Array:
    out = boxes.copy()
    _decode(out.ravel(), deltas.ravel(), coder)
    return out
