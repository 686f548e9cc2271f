"""Launch network.cu. Arrays are float32 (images, channels, rows, columns), on the device."""

from typing import NamedTuple

import cupy
import numpy as np

from rpnprep.kernels.cuda.launch import Module, blocks, grid_for
from rpnprep.kernels.cuda.memory import upload
from rpnprep.kernels.cuda.source import CONV_CHANNELS, CONV_PIXELS, THREADS
from rpnprep.support.arrays import Array, DeviceArray

NETWORK = Module("network.cu")
LINEAR, RELU, HARD_SIGMOID, HARD_SWISH = range(4)
PIXELS_PER_BLOCK = 4 * THREADS  # where one pixel is too little work for a thread


class Maps(NamedTuple):
    values: DeviceArray
    images: int
    channels: int
    rows: int
    cols: int


class Convolution(NamedTuple):
    """With a square window, followed by an activation."""

    side: int
    stride: int
    padding: int
    dilation: int
    activation: int = LINEAR


class ConvLayer:
    """`weights` is (output channels, input channels, side, side), with 1 input channel if `depthwise`."""

    def __init__(self, layer: Convolution, weights: Array, bias: Array, depthwise: bool) -> None:
        self._layer = layer
        self._channels = len(bias)
        self._depthwise = depthwise
        if not depthwise:
            missing = -len(bias) % CONV_CHANNELS
            bias, weights = np.pad(bias, (0, missing)), np.pad(weights, [(0, missing), *[(0, 0)] * 3])
            weights = weights.reshape(-1, CONV_CHANNELS, *weights.shape[1:]).transpose(0, 3, 4, 2, 1)
        self._parameters = upload((weights, np.float32), (bias, np.float32))

    def __call__(self, values: DeviceArray) -> DeviceArray:
        layer = self._layer
        source = _maps(values)
        reach = layer.dilation * (layer.side - 1) + 1
        rows, cols = ((side + 2 * layer.padding - reach) // layer.stride + 1 for side in values.shape[2:])
        out = _empty(source.images, self._channels, rows, cols)
        if self._depthwise:
            kernel = "convolve_depthwise"
            grid = _by_plane(out)
        else:
            threads = blocks(out.images * rows * cols, CONV_PIXELS)
            kernel = "convolve"
            grid = grid_for(blocks(out.channels, CONV_CHANNELS), threads)
        NETWORK.launch(kernel, grid, source, out, layer, *self._parameters)
        return out.values


def average(values: DeviceArray) -> DeviceArray:
    """Over all axes but the first two, which are kept with length 1."""
    images, channels = values.shape[:2]
    (values,) = upload((values, np.float32))
    means = cupy.empty((images, channels, *[1] * (values.ndim - 2)), np.float32)
    NETWORK.launch("average_rows", (means.size, 1), values, values.size // means.size, means)
    return means


def double_size(values: DeviceArray) -> DeviceArray:
    source = _maps(values)
    out = _empty(source.images, source.channels, 2 * source.rows, 2 * source.cols)
    NETWORK.launch("double_size", _by_plane(out), source, out)
    return out.values


def _maps(values: DeviceArray) -> Maps:
    return Maps(upload((values, np.float32))[0], *values.shape)


def _empty(*shape: int) -> Maps:
    return Maps(cupy.empty(shape, np.float32), *shape)


def _by_plane(out: Maps) -> tuple[int, int]:
    return grid_for(out.images * out.channels, out.rows * out.cols, PIXELS_PER_BLOCK)
