"""Put a trained RPN into the package: `python -m examples.ship out/train/rpn.pt`."""

import argparse
from pathlib import Path

import onnx

import rpnprep
from examples.export import export
from examples.networks import Rpn, shapes_of
from rpnprep.config import make_job

FOLDER = Path(__file__).parents[1] / "pipeline/rpnprep/rpn/models/weights"
FILES = {"mobilenet": "builtin.onnx", "tiny": "sample.onnx"}
PRETRAINED = "network.backbone.body."


def ship(network: Rpn, path: Path) -> None:
    """Whichever nine anchors it was trained with, `network` is changed to fit the default ones."""
    network.move_to_anchors(shapes_of(rpnprep.layers.generate_anchors(), inclusive=True))
    export(network, make_job({"anchors.grid": "ceil", "rpn.layout": "nchw", "rpn.scores": "logits"}), path)
    model = onnx.load(path)
    _leave_out_pretrained(model.graph)
    onnx.save(model, path)


def _leave_out_pretrained(graph: onnx.GraphProto) -> None:
    """Those weights keep only their shape and their published name, by which rpnprep fills them in."""
    for node in graph.node:
        node.input[:] = [name.removeprefix(PRETRAINED) for name in node.input]
    for tensor in graph.initializer:
        if tensor.name.startswith(PRETRAINED):
            tensor.name = tensor.name.removeprefix(PRETRAINED)
            onnx.external_data_helper.set_external_data(tensor, "model.safetensors")
            tensor.ClearField("raw_data")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="the rpn.pt that examples.train wrote")
    trained = Rpn.load(parser.parse_args().weights)
    ship(trained, FOLDER / FILES[trained.backbone_name])
