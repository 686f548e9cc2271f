"""From `rpn.source` to a source of maps, refusing before any work one that cannot serve the job.

Every run comes through here, even one with nothing to do, so no model is loaded: see `ModelSource.prepare`.
"""

import os
from pathlib import Path
from typing import NamedTuple

from rpnprep.config import Job
from rpnprep.datasets.types import Dataset
from rpnprep.errors import UsageError
from rpnprep.rpn.folder import MapsFolder
from rpnprep.rpn.models import shipped, torchvision_model
from rpnprep.rpn.models.anchor_mismatch import anchor_mismatch
from rpnprep.rpn.models.model import Model
from rpnprep.rpn.models.onnx_file import OnnxFile
from rpnprep.rpn.models.python_callable import PythonCallable
from rpnprep.rpn.models.running import ModelSource
from rpnprep.rpn.source import Source


class ResolvedRpn(NamedTuple):
    source: Source | None
    why_none: str = ""  # completes "Anchor targets only, because ..."


def resolve_rpn(job: Job, dataset: Dataset) -> ResolvedRpn:
    name = job.rpn.source
    if name is None:
        return _default(job, dataset)
    if name.lower() == "none":
        return ResolvedRpn(None, "the RPN is none")
    if name.lower() != "builtin" and os.path.isdir(os.path.expanduser(name)):
        return ResolvedRpn(_folder(_absolute(name), job, dataset))
    model = _named(name, job)
    if not dataset.has_pictures:
        raise UsageError(f"the RPN {name} needs pictures, and {dataset.root} has none of this split's")
    return ResolvedRpn(ModelSource.of(model, job, dataset.root))


def _default(job: Job, dataset: Dataset) -> ResolvedRpn:
    if difference := anchor_mismatch(job, shipped.PRESET):
        return ResolvedRpn(None, f"no RPN was named and the built-in one is for other anchors ({difference})")
    if not dataset.has_pictures:
        return ResolvedRpn(None, "the data set has no pictures for an RPN to run on")
    model = _shipped(shipped.SAMPLE if dataset.is_sample else shipped.BUILTIN, job)
    return ResolvedRpn(ModelSource.of(model, job, dataset.root))


def _named(name: str, job: Job) -> Model:
    module, _, attribute = name.partition(":")
    if name.lower() == "builtin":
        _require_anchors(name, job, shipped.PRESET)
        return _shipped(shipped.BUILTIN, job)
    if name.lower().endswith(".onnx"):
        _refuse_checkpoint(name, job)
        return OnnxFile(name, job.rpn, _absolute(name))
    checkpoint = _absolute(job.rpn.checkpoint) if job.rpn.checkpoint else None
    if module == "torchvision":
        if attribute not in (known := torchvision_model.ARCHITECTURES):
            raise UsageError(f"rpn.source: torchvision: takes {' or '.join(known)}, not {attribute!r}")
        _require_anchors(name, job, torchvision_model.PRESET)
        return torchvision_model.TorchvisionModel(name, job.rpn, attribute, checkpoint)
    if all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        folders = [str(_absolute(job.rpn.folder))] if job.rpn.folder else []
        return PythonCallable(name, job.rpn, (*filter(os.path.isdir, folders), os.getcwd()), checkpoint)
    raise UsageError(
        f"rpn.source: {name!r} is not a folder of maps, an .onnx file, torchvision:NAME, module:callable, "
        "builtin or none"
    )


def _shipped(path: Path, job: Job) -> Model:
    _refuse_checkpoint(shipped.NAMES[path], job)
    return shipped.shipped(path, job, _absolute(job.rpn.backbone_dir) if job.rpn.backbone_dir else None)


def _require_anchors(name: str, job: Job, preset: str) -> None:
    if difference := anchor_mismatch(job, preset):
        raise UsageError(f"the RPN {name} needs the anchors of the preset {preset}, but {difference}")


def _refuse_checkpoint(name: str, job: Job) -> None:
    if job.rpn.checkpoint:
        raise UsageError(f"rpn.checkpoint is for torchvision:NAME and module:callable, not for {name}")


def _absolute(name: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(name)))


def _folder(root: Path, job: Job, dataset: Dataset) -> MapsFolder:
    sides = job.image.short_sides
    source = MapsFolder(root, job.rpn, by_side=len(sides) > 1 or (root / str(sides[0])).is_dir())
    for side in sides:
        names = (source.input_file(entry, False, side) for entry in dataset.entries)
        if not any(os.path.exists(f"{root}/{name}") for name in names):
            example = source.input_file(dataset.entries[0], False, side)
            raise UsageError(f"rpn.source: {root} has no maps of this split's images, such as {example}")
    return source
