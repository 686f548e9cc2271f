"""From `rpn.source` to a source of maps, refusing before any work one that cannot serve the job.

Every run comes through here, even one with nothing to do, so no model is loaded: see `ModelSource.prepare`.
"""

import os
from pathlib import Path
from typing import NamedTuple

from rpnprep.config import Job
from rpnprep.config.proposal_file import box_format
from rpnprep.datasets.types import Dataset
from rpnprep.errors import UsageError
from rpnprep.rpn.folder import MapsFolder
from rpnprep.rpn.models import fitted
from rpnprep.rpn.models.description import Description
from rpnprep.rpn.models.frameworks import framework_of
from rpnprep.rpn.models.model import Model
from rpnprep.rpn.models.onnx_file import OnnxFile, read_graph
from rpnprep.rpn.models.python_callable import PythonCallable
from rpnprep.rpn.models.running import ModelSource
from rpnprep.rpn.source import Source
from rpnprep.support.memo import Memo


class ResolvedRpn(NamedTuple):
    source: Source | None
    why_none: str = ""  # completes "Anchor targets only, because ..."


def resolve_rpn(job: Job, dataset: Dataset, memo: Memo | None = None) -> ResolvedRpn:
    name = job.rpn.source
    if name is None:
        return _default(job, dataset)
    if name.lower() == "none":
        return ResolvedRpn(None, "the RPN is none")
    if name.lower() != "builtin" and (format := box_format(name)):
        from rpnprep.rpn.box_files.opening import open_box_file

        return ResolvedRpn(open_box_file(_absolute(name), format, job, dataset, memo or Memo()))
    if name.lower() != "builtin" and os.path.isdir(os.path.expanduser(name)):
        return ResolvedRpn(_folder(_absolute(name), job, dataset))
    model = _named(name, job)
    if not dataset.has_pictures:
        cause = dataset.unmatched or f"{dataset.root} has none of this split's"
        raise UsageError(f"the RPN {name} needs pictures, and {cause}")
    return ResolvedRpn(ModelSource.of(model, job, dataset.root))


def _default(job: Job, dataset: Dataset) -> ResolvedRpn:
    if not dataset.has_pictures:
        cause = f": {dataset.unmatched}" if dataset.unmatched else ""
        return ResolvedRpn(None, f"the images have no pictures for an RPN to run on{cause}")
    name, path = (
        ("the sample's tiny model", fitted.SAMPLE) if dataset.is_sample else ("builtin", fitted.BUILTIN)
    )
    return ResolvedRpn(ModelSource.of(_onnx(name, path, job), job, dataset.root))


def _named(name: str, job: Job) -> Model:
    module, _, attribute = name.partition(":")
    if name.lower() == "builtin":
        return _onnx("builtin", fitted.BUILTIN, job)
    if name.lower().endswith(".onnx"):
        return _onnx(name, _absolute(name), job)
    checkpoint = _absolute(job.rpn.checkpoint) if job.rpn.checkpoint else None
    if kind := framework_of(name):
        return kind.of(name, job, checkpoint)
    if all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        _require_preprocessing(name, job)
        folders = [str(_absolute(job.rpn.folder))] if job.rpn.folder else []
        return PythonCallable(
            name, job.rpn, job.image, (*filter(os.path.isdir, folders), os.getcwd()), checkpoint
        )
    raise UsageError(
        f"rpn.source: {name!r} is not a folder of maps, an .onnx file, torchvision:NAME, detectron2:CONFIG, "
        "mmdet:CONFIG, module:callable, builtin or none"
    )


def _onnx(name: str, path: Path, job: Job) -> Model:
    if job.rpn.checkpoint:
        raise UsageError(f"rpn.checkpoint is for a framework's model and module:callable, not for {name}")
    if description := Description.find(read_graph(path), name):
        backbone_dir = _absolute(job.rpn.backbone_dir) if job.rpn.backbone_dir else None
        return fitted.Fitted.of(name, path, description, job, backbone_dir)
    _require_preprocessing(name, job)
    return OnnxFile(name, job.rpn, job.image, path)


def _require_preprocessing(name: str, job: Job) -> None:
    if job.rpn.preprocessing == "undeclared":
        raise UsageError(
            f"what does {name} take? The models of {job.preset} mostly take BGR with no deviations, "
            f"and others RGB with ImageNet's. Pass --set rpn.preprocessing={job.preset} or =imagenet, "
            "or set rpn.channels, rpn.mean and rpn.std"
        )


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
