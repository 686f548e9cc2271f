"""What all the shards of a run share. Kept apart from the stages, so that planning loads no kernels."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rpnprep.config import Job
from rpnprep.datasets import Entry, ImageFiles
from rpnprep.datasets.problems import Problem
from rpnprep.geometry.variants import Variants, checked_variants
from rpnprep.kernels import cuda
from rpnprep.rpn.box_files.source import BoxFile
from rpnprep.rpn.models.running import ModelSource
from rpnprep.rpn.source import Source


class ResolvedJob(NamedTuple):
    job: Job
    root: Path
    classes: tuple[str, ...]
    source: Source | None
    device: str

    @property
    def model(self) -> ModelSource | None:
        return self.source if isinstance(self.source, ModelSource) else None

    def source_for(self, entries: Iterable[Entry]) -> Source | None:
        """What a worker is sent for these images. A file's boxes go along, since only the driver has them."""
        return self.source.share(entries) if isinstance(self.source, BoxFile) else self.source

    def variants(self, inputs: Iterable[ImageFiles]) -> tuple[Variants, list[Problem]]:
        return checked_variants(inputs, self.job, self.classes)

    def devices(self, with_rpn: bool) -> dict[str, str]:
        """Where this process runs the kernels and, `with_rpn`, a model: "cpu", or "cuda:" and the card."""
        on_gpu = {"kernels": self.device == "cuda"}
        if with_rpn and self.model:
            on_gpu["rpn"] = self.model.runs_on_gpu(self.device)
        card = cuda.card_name() if on_gpu["kernels"] else "chosen by the RPN"
        return {part: f"cuda: {card}" if used else "cpu" for part, used in on_gpu.items()}
