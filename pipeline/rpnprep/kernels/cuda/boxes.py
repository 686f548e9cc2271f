"""Launch boxes.cu: overlaps, encoding and decoding."""

import cupy
import numpy as np

from rpnprep.kernels.cuda.launch import Module, grid_for
from rpnprep.kernels.cuda.memory import upload
from rpnprep.kernels.interface import Coder
from rpnprep.support.arrays import DeviceArray, Real


def overlaps(boxes: DeviceArray, others: DeviceArray, offset: Real) -> DeviceArray:
    real = type(offset)
    boxes, others = upload((boxes, real), (others, real))
    out = cupy.empty((len(boxes), len(others)), real)
    arguments = boxes, len(boxes), others, len(others), offset, out
    Module("boxes.cu", real).launch("overlaps", grid_for(1, out.size), *arguments)
    return out


def encode(boxes: DeviceArray, targets: DeviceArray, coder: Coder) -> DeviceArray:
    return _row_by_row("encode", boxes, targets, coder)


def decode(boxes: DeviceArray, deltas: DeviceArray, coder: Coder) -> DeviceArray:
    return _row_by_row("decode", boxes, deltas, coder)


def _row_by_row(kernel: str, boxes: DeviceArray, others: DeviceArray, coder: Coder) -> DeviceArray:
    boxes, others = upload((boxes, np.float32), (others, np.float32))
    out = cupy.empty((len(boxes), 4), np.float32)
    Module("boxes.cu").launch(kernel, grid_for(1, len(boxes)), boxes, others, len(boxes), coder, out)
    return out
