"""`torchvision:NAME`: the backbone and RPN head of one of torchvision's Faster R-CNNs."""

import json
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np

from rpnprep.config.rpn import PIXEL_KEYS
from rpnprep.datasets.pictures import decode_picture
from rpnprep.errors import UsageError
from rpnprep.model_settings.reading import Keys
from rpnprep.rpn.models.checkpoints import read_checkpoint
from rpnprep.rpn.models.frameworks.base import Forward, FrameworkModel, load_rpn_weights, settings_module
from rpnprep.rpn.source import Request
from rpnprep.support.arrays import Array
from rpnprep.support.atomic import replacing
from rpnprep.support.cache import cache_dir
from rpnprep.version import __version__

PUBLISHED = "COCO_V1"


class TorchvisionModel(FrameworkModel):
    @classmethod
    def architecture_of(cls, name: str, checkpoint: Path | None) -> str:
        if not (architecture := name.partition(":")[2]).isidentifier() or "rcnn" not in architecture:
            raise UsageError(
                f"rpn.source: torchvision: takes the name of an R-CNN, such as fasterrcnn_resnet50_fpn, "
                f"not {architecture!r}"
            )
        return architecture

    @classmethod
    def settings_of(cls, name: str) -> Keys:
        """Kept in the cache, so that a run with nothing to do need not import torch."""
        architecture = cls.architecture_of(name, None)
        kept = cache_dir() / "models" / f"{__version__} {' '.join(_installed())} {architecture}.json"
        with suppress(OSError, ValueError):
            return json.loads(kept.read_text())
        reading = settings_module(name)
        text = json.dumps(reading.job_settings(_builder(architecture)(weights_backbone=None), train=False))
        with suppress(OSError), replacing(kept) as unfinished:
            unfinished.write_text(text)
        return json.loads(text)

    @property
    def resizing(self) -> dict[str, Any]:
        """It resizes in its own way, whatever `image.resample` says."""
        return {key: value for key, value in super().resizing.items() if key != "resample"}

    def digest(self) -> str:
        return super().digest() if self.checkpoint else f"{self.architecture} {PUBLISHED}"

    def build(self) -> tuple[Any, Forward, Keys]:
        # Its weights may have been trained with another mean, which the job then gives.
        settings = {key: value for key, value in self.settings_of(self.name).items() if key not in PIXEL_KEYS}
        build = _builder(self.architecture)
        model = _from_checkpoint(build, self.checkpoint) if self.checkpoint else _published(build)
        return model, lambda batch: model.rpn.head(list(model.backbone(batch).values())), settings

    def feed(self, request: Request) -> Array:
        """As the model's own transform does: normalise, then resize without antialiasing, then pad."""
        import torch
        from torch.nn import functional

        from rpnprep.rpn.models.pytorch import one_thread

        pixels = np.asarray(decode_picture(request.content, request.orientation, request.flipped))
        in_order = pixels if self.settings.channels == "rgb" else pixels[..., ::-1]
        picture = torch.from_numpy(in_order.transpose(2, 0, 1).copy()).float() / 255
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


def _installed() -> list[str]:
    return [each.version for each in distributions(name="torchvision")]


def _builder(architecture: str) -> Any:
    import torchvision

    known = [name for name in torchvision.models.list_models(torchvision.models.detection) if "rcnn" in name]
    if architecture not in known:
        raise UsageError(f"rpn.source: torchvision: takes one of {', '.join(known)}, not {architecture!r}")
    return torchvision.models.get_model_builder(architecture)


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

    weights = read_checkpoint(path)
    model = build(weights=None, weights_backbone=None)
    # A model that began from pretrained weights has frozen batch norms, which round differently and have
    # no counter.
    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.BatchNorm2d) and f"{name}.num_batches_tracked" not in weights:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, FrozenBatchNorm2d(module.num_features))
    load_rpn_weights(model, weights, "roi_heads")
    return model
