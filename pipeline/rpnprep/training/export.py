"""Write a network as an ONNX file, and read a head back from one."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from rpnprep.rpn.models.description import Description
from rpnprep.training.network import Backbone, Head

PRETRAINED, HEAD = "backbone.body.", "head."


class Maps(nn.Module):
    """From normalised pictures to each level's logits and deltas."""

    def __init__(self, backbone: Backbone, head: Head) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head

    def forward(self, pictures: Tensor) -> Sequence[Tensor]:
        return [maps for level in self.head(self.backbone(pictures)) for maps in level]


def write_onnx(network: nn.Module, levels: int, path: Path) -> None:
    """With the outputs' names that `rpnprep run --rpn` takes."""
    outputs = [f"{kind}_{level}" for level in range(levels) for kind in ("scores", "deltas")]
    axes = {"pictures": {0: "batch", 2: "height", 3: "width"}}
    axes |= {name: {axis: f"{name}_axis_{axis}" for axis in range(4)} for name in outputs}
    # The tracing exporter takes a second and needs no further package. Unfolded, weights keep their names.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.cpu().eval(),
            (torch.zeros(1, 3, 64, 96),),
            path,
            input_names=["pictures"],
            output_names=outputs,
            dynamic_axes=axes,
            dynamo=False,
            do_constant_folding=False,
            opset_version=17,
        )


def write_fitted(backbone: Backbone, head: Head, description: Description, path: Path) -> None:
    """Pretrained weights keep only their shape and their published name, by which rpnprep fills them in."""
    write_onnx(Maps(backbone, head), len(description.shapes), path)
    model = onnx.load(path)
    for node in model.graph.node:
        node.input[:] = [name.removeprefix(PRETRAINED) for name in node.input]
        node.name = ""
    for tensor in model.graph.initializer:
        if tensor.name.startswith(PRETRAINED):
            tensor.name = tensor.name.removeprefix(PRETRAINED)
            onnx.external_data_helper.set_external_data(tensor, "model.safetensors")
            tensor.ClearField("raw_data")
    onnx.helper.set_model_props(model, {"rpnprep": description.model_dump_json()})
    onnx.save(model, path)


def read_head(head: Head, path: Path) -> None:
    """Give `head` the weights of a file from `write_fitted`."""
    stored = onnx.load(path, load_external_data=False).graph.initializer
    weights = {
        tensor.name.removeprefix(HEAD): torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in stored
        if tensor.name.startswith(HEAD)
    }
    head.load_state_dict(head.state_dict() | weights)  # the file has no counters
