"""Run the built-in RPN's ONNX graph on our own CUDA kernels.

onnxruntime's GPU build cannot be installed beside its CPU build, and needs gigabytes of libraries. This
needs only what the other kernels do. It knows only the operators that `training/export.py` writes.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from operator import add, mul
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
import onnx

from rpnprep.kernels.cuda import network
from rpnprep.kernels.cuda.memory import reporting_memory_errors
from rpnprep.support.arrays import Array

ACTIVATIONS = {"Relu": network.RELU, "HardSigmoid": network.HARD_SIGMOID, "HardSwish": network.HARD_SWISH}


class Step(NamedTuple):
    function: Callable[..., Any]
    inputs: list[str]
    output: str


class CudaGraph:
    """`weights` stand in, by name, for those that the file leaves out."""

    def __init__(self, path: Path, weights: Mapping[str, Array]) -> None:
        graph = onnx.load(path, load_external_data=False).graph
        self._constants: dict[str, Any] = {"": None, **weights}  # "" is an input that is left out
        for tensor in graph.initializer:
            if tensor.name not in weights:
                self._constants[tensor.name] = onnx.numpy_helper.to_array(tensor)
        self._input = graph.input[0].name
        self._outputs = [each.name for each in graph.output]
        self._steps: list[Step] = []
        nodes = list(graph.node)
        uses = Counter(name for node in graph.node for name in node.input)
        only_user = {name: node for node in nodes for name in node.input if uses[name] == 1}
        while nodes:
            node = nodes.pop(0)
            if node.op_type == "Conv":
                step, fused = self._convolution(node, only_user)
                self._steps.append(step)
                nodes = [each for each in nodes if each.output[0] not in fused]
            else:
                self._add(node)
        self._last_use = {name: step.output for step in self._steps for name in step.inputs}

    @reporting_memory_errors
    def __call__(self, pictures: Array) -> list[tuple[Array, Array]]:
        """Each level's scores and deltas, on the host."""
        values = {self._input: cupy.asarray(pictures)}
        for function, inputs, output in self._steps:
            values[output] = function(*(values.get(name, self._constants.get(name)) for name in inputs))
            for name in inputs:
                if self._last_use[name] == output:
                    values.pop(name, None)
        maps = [values[name].get() for name in self._outputs]
        return list(zip(maps[0::2], maps[1::2], strict=True))

    def _add(self, node: onnx.NodeProto) -> None:
        """A node whose inputs are all constants becomes one itself."""
        inputs = list(node.input)
        output = node.output[0]
        function = partial(OPERATORS[node.op_type], **_attributes(node))
        if self._constants.keys() >= set(inputs):
            self._constants[output] = function(*(self._constants[name] for name in inputs))
            return
        self._steps.append(Step(function, inputs, output))

    def _convolution(
        self, node: onnx.NodeProto, only_user: Mapping[str, onnx.NodeProto]
    ) -> tuple[Step, set[str]]:
        """With the batch norm and activation that follow it, if any; and the outputs of those."""
        weights, *given = (self._constants[name].astype(np.float64) for name in node.input[1:])
        bias = given[0] if given else np.zeros(len(weights))
        settings = _attributes(node)
        layer = network.Convolution(
            *(settings[name][0] for name in ("kernel_shape", "strides", "pads", "dilations"))
        )
        outputs = [node.output[0]]
        if (norm := only_user.get(outputs[-1])) and norm.op_type == "BatchNormalization":
            scale, shift, mean, variance = (self._constants[name] for name in norm.input[1:])
            factor = scale / np.sqrt(variance.astype(np.float64) + _attributes(norm)["epsilon"])
            weights = weights * factor[:, None, None, None]
            bias = (bias - mean) * factor + shift
            outputs.append(norm.output[0])
        if (activation := only_user.get(outputs[-1])) and activation.op_type in ACTIVATIONS:
            layer = layer._replace(activation=ACTIVATIONS[activation.op_type])
            outputs.append(activation.output[0])
        convolve = network.ConvLayer(layer, weights, bias, depthwise=settings["group"] > 1)
        return Step(convolve, [node.input[0]], outputs[-1]), set(outputs[1:])


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": add,
    "Mul": mul,
    "Relu": lambda values: cupy.maximum(values, np.float32(0)),
    "ReduceMean": lambda values, **over_the_plane: network.average(values),
    "Resize": lambda values, *twice, **bilinear: network.double_size(values),
    "Concat": lambda *scales, axis: np.concatenate(scales, axis),
    "Constant": lambda value: onnx.numpy_helper.to_array(value),
}
