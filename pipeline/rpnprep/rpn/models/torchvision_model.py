"""`torchvision:NAME`: the backbone and RPN head of one of torchvision's Faster R-CNNs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rpnprep.datasets.pictures import decode_picture
from rpnprep.errors import UsageError
from rpnprep.rpn.models.model import Model, Network, Outputs, files_digest
from rpnprep.rpn.source import Request
from rpnprep.support.arrays import Array

ARCHITECTURES = ("fasterrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn_v2")
PRESET = "torchvision"  # which has their anchors
PUBLISHED = "COCO_V1"


@dataclass(frozen=True)
class TorchvisionModel(Model):
    architecture: str
    checkpoint: Path | None

    def digest(self) -> str:
        return f"{self.architecture} {files_digest(self.checkpoint) if self.checkpoint else PUBLISHED}"

    def load(self, device: str) -> Network:
        try:
            import torchvision
        except ImportError as error:
            raise UsageError(f"{self.name} needs the packages torch and torchvision: {error}") from None
        from rpnprep.rpn.models.pytorch import TorchNetwork, hand_over

        build = torchvision.models.get_model_builder(self.architecture)
        model = _from_checkpoint(build, self.checkpoint) if self.checkpoint else _published(build)

        def forward(batch: Any) -> Outputs:
            levels = zip(*model.rpn.head(list(model.backbone(batch).values())), strict=True)
            return [(hand_over(scores, device), hand_over(deltas, device)) for scores, deltas in levels]

        return TorchNetwork(model, forward, device, self.settings.precision == "tf32")

    def feed(self, request: Request) -> Array:
        """As the model's own transform does: normalise, then resize without antialiasing, then pad."""
        import torch
        from torch.nn import functional

        from rpnprep.rpn.models.pytorch import one_thread

        pixels = np.asarray(decode_picture(request.content, request.orientation, request.flipped))
        picture = torch.from_numpy(self.channels_first(pixels).copy()).float() / 255
        mean, std = (
            torch.tensor([value / 255 for value in values])[:, None, None]
            for values in (self.settings.mean, self.settings.std)
        )
        with one_thread():
            resized = functional.interpolate(
                ((picture - mean) / std)[None], request.resized, mode="bilinear"
            )[0]
        below, right = (padded - side for padded, side in zip(request.padded, request.resized, strict=True))
        return functional.pad(resized, (0, right, 0, below)).numpy()


def _published(build: Any) -> Any:
    try:
        return build(weights=PUBLISHED)
    except OSError as error:
        raise UsageError(
            f"torchvision's published weights cannot be had: {error}. "
            "Set rpn.checkpoint to a file of weights, or pass RPN=none (--rpn none) for anchor targets only"
        ) from None


def _from_checkpoint(build: Any, path: Path) -> Any:
    import torch
    from torchvision.ops import FrozenBatchNorm2d

    from rpnprep.rpn.models.pytorch import load_weights, read_checkpoint

    weights = {
        name: each for name, each in read_checkpoint(path).items() if not name.startswith("roi_heads.")
    }
    model = build(weights=None, weights_backbone=None)
    del model.roi_heads  # so the checkpoint may have any number of classes
    # A model that began from pretrained weights has frozen batch norms, which round differently and have
    # no counter.
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.BatchNorm2d) and f"{name}.num_batches_tracked" not in weights:
            model.set_submodule(name, FrozenBatchNorm2d(module.num_features))
    load_weights(model, weights)
    return model
