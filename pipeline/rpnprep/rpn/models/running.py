"""A model as a source of maps: loaded once a process, fed in batches, and checked."""

import io
import traceback
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import xxhash
from PIL import Image

from rpnprep.config import Job
from rpnprep.datasets.record import Entry
from rpnprep.errors import Rejection, RpnprepError, UsageError
from rpnprep.geometry.grids import level_shapes, make_grids
from rpnprep.geometry.resize import pad
from rpnprep.kernels.interface import Array, LevelMaps
from rpnprep.rpn.layout import check_maps
from rpnprep.rpn.models.model import Model, Network, Outputs
from rpnprep.rpn.source import Request

# A prime, so that one side of the trial picture is no multiple of a stride, and shows how a grid is rounded.
TRIAL_EXTRA_WIDTH = 37
PACKAGE = str(Path(__file__).parents[2])
PLACES = {"source", "checkpoint", "backbone_dir"}  # settings that say where files are, not what they hold


@dataclass(frozen=True)
class ModelSource:
    model: Model
    digest: str  # the model's, when the run was planned
    root: Path
    trial: Request  # without its picture
    is_model = True

    @classmethod
    def of(cls, model: Model, job: Job, root: Path) -> Self:
        side = job.image.short_sides[0]
        resized = np.array([[side, side + TRIAL_EXTRA_WIDTH]])
        sizes = tuple(resized[0].tolist()), tuple(pad(resized, job.image)[0].tolist())
        trial = Request(b"", 1, False, *sizes, level_shapes(make_grids(job, resized), 0))
        return cls(model, model.digest(), root, trial)

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def identity(self) -> str:
        declared = self.model.settings.model_dump_json(exclude=PLACES)
        return xxhash.xxh3_128_hexdigest(f"{self.digest} {declared}".encode())

    def input_file(self, entry: Entry, flipped: bool, short_side: int) -> str | None:
        return entry.picture

    def can_use_gpu(self) -> bool:
        return self.model.can_use_gpu()

    def prepare(self) -> None:
        """Load the model, and run it on one picture."""
        content = io.BytesIO()
        Image.radial_gradient("L").save(content, "BMP")
        try:
            (answer,) = self.maps([self.trial._replace(content=content.getvalue())], "cpu")
        except RpnprepError as error:
            raise UsageError(str(error)) from None
        except Exception as error:  # a user's model can raise anything
            raise UsageError(f"the RPN {self.name} cannot be run: {_described(error)}") from None
        # Like the values in any other picture's maps, a NaN in these says nothing about the rest.
        if isinstance(answer, Rejection) and answer.kind != "map_not_finite":
            height, width = self.trial.padded
            raise UsageError(
                f"the RPN {self.name} does not fit this job: for a {width} x {height} picture, {answer}"
            )

    def maps(self, requests: Sequence[Request], device: str) -> list[list[LevelMaps] | Rejection]:
        network, size = _loaded(self.model, self.digest, device), self.model.settings.batch_size
        by_canvas = defaultdict(list)
        for row, request in enumerate(requests):
            by_canvas[request.padded].append(row)
        answers: dict[int, list[LevelMaps] | Rejection] = {}
        for rows in by_canvas.values():
            for start in range(0, len(rows), size):
                answers |= self._batch({row: requests[row] for row in rows[start : start + size]}, network)
        return [answers[row] for row in range(len(requests))]

    def _batch(
        self, requests: dict[int, Request], network: Network
    ) -> dict[int, list[LevelMaps] | Rejection]:
        answers: dict[int, list[LevelMaps] | Rejection] = {}
        pictures = {}
        for row, request in requests.items():
            try:
                pictures[row] = self.model.feed(request)
            except Rejection as rejection:
                answers[row] = rejection
        outputs = self._run(list(pictures.values()), network) if pictures else []
        for place, row in enumerate(pictures):
            own = [(scores[place : place + 1], deltas[place : place + 1]) for scores, deltas in outputs]
            try:
                answers[row] = check_maps(own, requests[row].grids, self.model.settings)
            except Rejection as rejection:
                answers[row] = rejection
        return answers

    def _run(self, pictures: list[Array], network: Network) -> Outputs:
        settings = self.model.settings
        # Frameworks pick their arithmetic by the batch's shape. Filling a short batch up keeps a picture's
        # maps the same whatever it is batched with.
        batch = np.stack(pictures + pictures[-1:] * (settings.batch_size - len(pictures)))
        if settings.input_layout == "nhwc":
            batch = np.ascontiguousarray(batch.transpose(0, 2, 3, 1))
        try:
            outputs = network(batch)
        except RpnprepError:
            raise
        except Exception as error:  # onnxruntime has no type for it, and PyTorch has several
            if any(words in str(error).lower() for words in ("out of memory", "allocate memory")):
                raise MemoryError(f"the RPN, at rpn.batch_size = {settings.batch_size}: {error}") from None
            if isinstance(error, MemoryError):
                raise
            height, width = pictures[0].shape[1:]
            raise RpnprepError(
                f"the RPN {self.name} cannot be run on a {width} x {height} picture: {_described(error)}"
            ) from None
        for maps in (each for level in outputs for each in level):
            if maps.ndim != 4 or len(maps) != len(batch):
                raise RpnprepError(
                    f"the RPN {self.name} gave a map of shape {maps.shape} for a batch of {len(batch)}; "
                    "maps have four axes, and the batch comes first"
                )
        return outputs


def _described(error: Exception) -> str:
    """With the last line that ran outside the installed packages, which is likely the user's own."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if "-packages" not in each.filename and PACKAGE not in each.filename]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


@lru_cache(maxsize=1)
def _loaded(model: Model, digest: str, device: str) -> Network:
    if model.digest() != digest:
        raise RpnprepError(f"the files of the RPN {model.name} are not those that the run began with")
    return model.load(device)
