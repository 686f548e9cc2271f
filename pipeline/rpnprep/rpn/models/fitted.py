"""A model that `rpnprep fit` made, such as `builtin`. It brings its own anchors and input size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rpnprep.config import Job, make_job
from rpnprep.config.rpn import Rpn
from rpnprep.datasets.pictures import load_picture
from rpnprep.errors import RpnprepError
from rpnprep.ops import Rules
from rpnprep.ops.grids import grid_shapes
from rpnprep.presets.settings import Settings
from rpnprep.rpn.models import backbone
from rpnprep.rpn.models.description import Description, input_size
from rpnprep.rpn.models.model import Model, Network, Outputs, files_digest
from rpnprep.rpn.models.onnx_file import OnnxNetwork
from rpnprep.rpn.source import Request
from rpnprep.support.arrays import Array

WEIGHTS = Path(__file__).parent / "weights"
BUILTIN, SAMPLE = WEIGHTS / "builtin.onnx", WEIGHTS / "sample.onnx"


@dataclass(frozen=True)
class Fitted(Model):
    path: Path
    description: Description
    backbone_dir: Path | None
    uses_anchors = False
    passes_at_once = 16

    @classmethod
    def of(
        cls, name: str, path: Path, description: Description, job: Job, backbone_dir: Path | None
    ) -> "Fitted":
        """The job's layout and preprocessing describe a user's model, so this has its own."""
        return cls(
            name,
            Rpn(layout="nchw", scores="logits", passes="picture"),
            job.image,
            path,
            description,
            backbone_dir,
        )

    @property
    def is_pretrained(self) -> bool:
        return self.description.backbone == "mobilenet"

    @property
    def resizing(self) -> dict[str, Any]:
        return {}

    @property
    def seconds_per_pass(self) -> float:
        return self.description.pixels * (1e-7 if self.is_pretrained else 3e-8)

    @property
    def fed(self) -> str:
        return f"each picture once, at about {self.description.pixels:,} pixels"

    def digest(self) -> str:
        return files_digest(self.path) + (backbone.SHA256 if self.is_pretrained else "")

    def load(self, device: str) -> Network:
        return FittedNetwork(self, device)

    def own_rules(self, rules: Rules) -> Rules:
        return _own_rules(self.description, rules.settings)

    def own_request(self, request: Request, rules: Rules) -> Request:
        size = input_size(request.size, self.description.pixels)
        # The larger of the two, so that `proposals.min_size` holds on both axes.
        scale = max(size[0] / request.size[0], size[1] / request.size[1])
        return request._replace(
            flipped=False, resized=size, padded=size, scale=scale, grids=tuple(grid_shapes(rules, size))
        )

    def pixels(self, request: Request) -> Array:
        return load_picture(request.content, request.orientation, request.flipped, request.resized)


@lru_cache(maxsize=8)
def _own_rules(description: Description, job: Settings) -> Rules:
    """The network's anchors, with the job's threshold and limits."""
    proposals = job.proposals.model_dump() | {"min_size_frame": "original"}
    proposals["sigmoid"] = job.proposals.sigmoid or job.rpn.scores != "logits"
    # A preset's least size would throw away the small objects that the network was fitted to.
    if job.proposals.min_size == make_job({"preset": job.preset}).proposals.min_size:
        proposals["min_size"] = min(job.proposals.min_size, description.small_side)
    return description.rules({"proposals": proposals})


class FittedNetwork(Network):
    def __init__(self, model: Fitted, device: str) -> None:
        published = backbone.backbone_weights(model.backbone_dir) if model.is_pretrained else {}
        weights = {name: each for name, each in published.items() if _is_in_graph(name)}
        self._model = model
        on_cpu = OnnxNetwork(model.path, "cpu", weights)
        self._graph: Callable[[Array], Outputs] = on_cpu
        self.on_gpu = self.ignores_batch = device == "cuda" and not self.gpu_obstacle()
        if self.on_gpu:
            from rpnprep.rpn.models.cuda_graph import CudaGraph

            self._graph = CudaGraph(model.path, weights)
            _compare(self._graph, on_cpu)

    def __call__(self, batch: Array) -> Outputs:
        return self._graph(batch)

    def gpu_obstacle(self) -> str:
        if not self._model.is_pretrained:
            return "it is too small to gain from a GPU"
        return "" if find_spec("onnx") else "the package onnx, of the CUDA extras, is not installed"


def _compare(on_gpu: Callable[[Array], Outputs], on_cpu: Callable[[Array], Outputs]) -> None:
    noise = np.random.default_rng(0).standard_normal((1, 3, 64, 96), np.float32)
    for level in zip(on_gpu(noise), on_cpu(noise), strict=True):
        if not all(np.allclose(*pair, rtol=1e-3, atol=1e-3) for pair in zip(*level, strict=True)):
            raise RpnprepError("the GPU's maps of a trial picture are not the CPU's")


def _is_in_graph(name: str) -> bool:
    """The published file also holds ImageNet's classifier, and counters."""
    return not name.startswith(("conv_head.", "classifier.")) and not name.endswith(".num_batches_tracked")
