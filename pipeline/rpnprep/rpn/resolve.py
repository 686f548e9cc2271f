"""From `rpn.source` to a source of maps, refusing before any work one that cannot serve the job."""

import os
from pathlib import Path
from typing import NamedTuple

from rpnprep.config import Job
from rpnprep.datasets.record import Dataset
from rpnprep.errors import UsageError
from rpnprep.rpn.folder import MapsFolder
from rpnprep.rpn.source import Source


class Choice(NamedTuple):
    source: Source | None
    why_none: str = ""


def resolve_rpn(job: Job, dataset: Dataset) -> Choice:
    name = job.rpn.source
    if name is None:
        return Choice(None, "no RPN was named")
    if name.lower() == "none":
        return Choice(None, "the RPN is none")
    if os.path.isdir(os.path.expanduser(name)):
        return Choice(_folder(Path(os.path.abspath(os.path.expanduser(name))), job, dataset))
    raise UsageError(f"rpn.source: {name!r} is not a folder of maps")


def _folder(root: Path, job: Job, dataset: Dataset) -> MapsFolder:
    sides = job.image.short_sides
    source = MapsFolder(root, job.rpn, by_side=len(sides) > 1 or (root / str(sides[0])).is_dir())
    for side in sides:
        names = (source.input_file(entry, False, side) for entry in dataset.entries)
        if not any(os.path.exists(f"{root}/{name}") for name in names):
            example = source.input_file(dataset.entries[0], False, side)
            raise UsageError(f"rpn.source: {root} has no maps of this split's images, such as {example}")
    return source
