"""The two models in the package: `builtin`, and the sample's. `examples/ship.py` makes both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rpnprep.config import Job
from rpnprep.config.rpn import Rpn
from rpnprep.errors import RpnprepError
from rpnprep.rpn.models import backbone
from rpnprep.rpn.models.model import Model, Network, Outputs, files_digest
from rpnprep.rpn.models.onnx_file import OnnxNetwork
from rpnprep.support.arrays import Array

WEIGHTS = Path(__file__).parent / "weights"
BUILTIN, SAMPLE = WEIGHTS / "builtin.onnx", WEIGHTS / "sample.onnx"
NAMES = {BUILTIN: "builtin", SAMPLE: "the sample's tiny model"}
PRESET = "tffrcnn"  # whose anchors they were trained for
STRIDE = 16


@dataclass(frozen=True)
class Shipped(Model):
    """Its graph gives channels-first logits on a grid that is rounded up. The job gets what it asks for."""

    path: Path
    rounds_down: bool
    backbone_dir: Path | None

    def digest(self) -> str:
        return files_digest(self.path) + (backbone.SHA256 if self.path == BUILTIN else "")

    def load(self, device: str) -> Network:
        return ShippedNetwork(self, device)


class ShippedNetwork(Network):
    def __init__(self, model: Shipped, device: str) -> None:
        published = backbone.backbone_weights(model.backbone_dir) if model.path == BUILTIN else {}
        weights = {name: each for name, each in published.items() if _is_in_graph(name)}
        self._model = model
        on_cpu = OnnxNetwork(model.path, "cpu", weights)
        self._graph: Callable[[Array], Sequence[Array]] = lambda batch: on_cpu(batch)[0]
        if device == "cuda" and not self.gpu_obstacle():
            from rpnprep.rpn.models.cuda_graph import CudaGraph

            on_gpu = CudaGraph(model.path, weights)
            _compare(on_gpu, self._graph)
            self._graph = on_gpu
            self.on_gpu = True
            self.ignores_batch = True

    def __call__(self, batch: Array) -> Outputs:
        rows, cols = (side // STRIDE if self._model.rounds_down else None for side in batch.shape[2:])
        scores, deltas = (each[:, :, :rows, :cols] for each in self._graph(batch))
        if self._model.settings.scores == "halves":
            foreground = np.exp(-np.logaddexp(0, -scores))
            scores = np.concatenate([1 - foreground, foreground], axis=1)
        return [(scores, deltas)]

    def gpu_obstacle(self) -> str:
        if self._model.path != BUILTIN:
            return "it is too small to gain from a GPU"
        return "" if find_spec("onnx") else "the package onnx, of the CUDA extras, is not installed"


def _compare(on_gpu: Callable[[Array], Sequence[Array]], on_cpu: Callable[[Array], Sequence[Array]]) -> None:
    noise = np.random.default_rng(0).standard_normal((1, 3, 70, 101), np.float32)
    for ours, expected in zip(on_gpu(noise), on_cpu(noise), strict=True):
        if not np.allclose(ours, expected, rtol=1e-3, atol=1e-3):
            raise RpnprepError("the GPU's maps of a trial picture are not the CPU's")


def shipped(path: Path, job: Job, backbone_dir: Path | None) -> Shipped:
    """The job's layout and preprocessing describe a user's model, so these have their own."""
    scores = "logits" if job.rpn.scores == "logits" else "halves"
    settings = Rpn.model_validate({"layout": "nchw", "scores": scores, "batch_size": job.rpn.batch_size})
    return Shipped(NAMES[path], settings, path, job.anchors.grid == "floor", backbone_dir)


def _is_in_graph(name: str) -> bool:
    """The published file also holds ImageNet's classifier, and counters."""
    return not name.startswith(("conv_head.", "classifier.")) and not name.endswith(".num_batches_tracked")
