"""What all the shards of a run share. Kept apart from the stages, so that planning loads no kernels."""

from pathlib import Path
from typing import NamedTuple

from rpnprep.config import Job
from rpnprep.rpn.source import Source


class Recipe(NamedTuple):
    job: Job
    root: Path
    classes: tuple[str, ...]
    source: Source | None
    device: str
