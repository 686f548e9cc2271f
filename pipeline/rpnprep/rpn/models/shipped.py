"""The two models in the package: `builtin`, and the sample's. `examples/ship.py` makes both."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rpnprep.config import Job
from rpnprep.config.rpn import Rpn
from rpnprep.kernels.interface import Array
from rpnprep.rpn.models import backbone
from rpnprep.rpn.models.model import Model, Network, Outputs, files_digest
from rpnprep.rpn.models.onnx_file import OnnxNetwork, has_cuda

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

    def can_use_gpu(self) -> bool:
        return has_cuda()

    def load(self, device: str) -> Network:
        published = backbone.backbone_weights(self.backbone_dir) if self.path == BUILTIN else {}
        used = {name: each for name, each in published.items() if _is_in_graph(name)}
        graph = OnnxNetwork(self.path, device, used)

        def network(batch: Array) -> Outputs:
            rows, cols = (side // STRIDE if self.rounds_down else None for side in batch.shape[2:])
            scores, deltas = (each[:, :, :rows, :cols] for each in graph(batch)[0])
            if self.settings.scores == "halves":
                foreground = np.exp(-np.logaddexp(0, -scores))
                scores = np.concatenate([1 - foreground, foreground], axis=1)
            return [(scores, deltas)]

        return network


def shipped(path: Path, job: Job, backbone_dir: Path | None) -> Shipped:
    """The job's layout and preprocessing describe a user's model, so these have their own."""
    scores = "logits" if job.rpn.scores == "logits" else "halves"
    settings = Rpn.model_validate({"layout": "nchw", "scores": scores, "batch_size": job.rpn.batch_size})
    return Shipped(NAMES[path], settings, path, job.anchors.grid == "floor", backbone_dir)


def _is_in_graph(name: str) -> bool:
    """The published file also holds ImageNet's classifier, and counters."""
    return not name.startswith(("conv_head.", "classifier.")) and not name.endswith(".num_batches_tracked")
