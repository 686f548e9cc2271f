"""A model as a source of proposals: loaded once per process, and tried on one picture before any work."""

import io
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image
from typing_extensions import Self

from rpnprep.config import Job
from rpnprep.config.rpn import PLACES
from rpnprep.datasets.types import Entry
from rpnprep.errors import Rejection, RpnprepError, UsageError
from rpnprep.ops import Rules
from rpnprep.ops.grids import grid_shapes, pad
from rpnprep.rpn.models import dependencies
from rpnprep.rpn.models.batches import ModelRaised, Runner, described
from rpnprep.rpn.models.model import Model, Network
from rpnprep.rpn.models.watching import Watch, forget_modules
from rpnprep.rpn.placing import place, unplace
from rpnprep.rpn.proposal_layer import Maps, from_maps
from rpnprep.rpn.source import Answer, Request
from rpnprep.store.files import digest
from rpnprep.support.cache import shelter_library_caches
from rpnprep.support.limits import MAX_ANCHORS
from rpnprep.support.memo import Memo

# A prime, so that one side of the trial picture is no multiple of a stride, and shows how a grid is rounded.
TRIAL_EXTRA_WIDTH = 37
FORMAT_1_SETTINGS = {"layout", "scores", "input_layout", "channels", "mean", "std", "batch_size"}


@dataclass(frozen=True)
class ModelSource:
    model: Model
    digest: str  # the model's, when the run was planned
    root: Path
    trial: Request  # without its picture
    dependencies: tuple[tuple[str, str], ...] = ()  # see `identified`
    is_model = True

    @classmethod
    def of(cls, model: Model, job: Job, root: Path) -> Self:
        side = min(job.image.short_sides[0], job.image.max_side)
        width = min(side + TRIAL_EXTRA_WIDTH, job.image.max_side)
        resized = np.array([[max(width - TRIAL_EXTRA_WIDTH, -(-side // 2)), width]])
        sizes = tuple(resized[0].tolist()), tuple(pad(resized, job.image)[0].tolist())
        trial = Request(b"", 1, False, sizes[0], *sizes, 1, tuple(grid_shapes(Rules(job), sizes[1])))
        if model.settings.passes == "picture":
            trial = model.own_request(trial, model.own_rules(Rules(job)))
        return cls(model, model.digest(), root, trial)

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def uses_anchors(self) -> bool:
        return self.model.uses_anchors

    @property
    def identity(self) -> str:
        """Defaults are left out, so that a new setting changes nothing."""
        declared = self.model.settings.model_dump(
            mode="json", exclude={*PLACES, "preprocessing"}, exclude_defaults=True
        )
        declared |= self.model.resizing
        folder = self.model.folder
        loaded = [self.name, dependencies.identifying(dict(self.dependencies), folder)] if folder else []
        return digest([self.digest, declared, *loaded])

    @property
    def format_1_identity(self) -> str:
        declared = self.model.settings.model_dump_json(include=FORMAT_1_SETTINGS)
        return xxhash.xxh3_128_hexdigest(f"{self.digest} {declared}{self.model.resizing or ''}".encode())

    def identified(self, recorded: Mapping[str, str], memo: Memo) -> Self:
        """With what a Python model loads. It is loaded and watched only if `recorded` no longer holds."""
        if self.model.folder is None:
            return self
        start = {f"model:{self.name} in {self.model.folder}": self.digest}
        loaded = [name for name in recorded if name not in start]
        if (found := start | dependencies.look_up(loaded, memo)) == recorded:
            return replace(self, dependencies=tuple(found.items()))

        watch = Watch(self.name.partition(":")[0].partition(".")[0])
        self._load_under(watch)
        if watch.created_an_input:
            watch.forget_writes()
            self._load_under(watch)
        found = start | dependencies.look_up(watch.dependencies, memo)
        identified = replace(self, dependencies=tuple(found.items()))
        _LOADED[identified, "cpu"] = _LOADED.pop((self, "cpu"))
        return identified

    def _load_under(self, watch: Watch) -> None:
        _unload()
        self.model.feed(self._trial())  # or the files of our own kernels would pass for the model's
        with watch.watching():
            self.prepare("cpu")

    def input_file(self, entry: Entry, flipped: bool, short_side: int) -> str | None:
        return entry.picture

    def proposals(self, requests: Sequence[Request], rules: Rules, device: str) -> list[Answer]:
        if self.model.settings.passes == "variant":
            return from_maps(self.maps(requests, device), requests, rules, device)
        own_rules = self.model.own_rules(rules)
        of_picture = {(each.content, each.orientation, each.size): each for each in requests}
        passes = [self.model.own_request(each, own_rules) for each in of_picture.values()]
        answers = from_maps(self.maps(passes, device), passes, own_rules, device)
        found = dict(zip(of_picture, zip(passes, answers, strict=True), strict=True))

        def placed(request: Request) -> Answer:
            own, answer = found[request.content, request.orientation, request.size]
            if isinstance(answer, Rejection) or own == request:
                return answer
            return place(unplace(answer, own, own_rules), request, rules)

        return list(map(placed, requests))

    def maps(self, requests: Sequence[Request], device: str) -> list[Maps]:
        return self._runner(device).maps(requests)

    def runs_on_gpu(self, device: str) -> bool:
        return self._runner(device).network.on_gpu

    def prepare(self, device: str) -> Network:
        """Load the model, and run it on the trial picture. Raises UsageError."""
        size = "{1} x {0}".format(*self.trial.padded)
        if (anchors := sum(rows * cols * shapes for rows, cols, shapes in self.trial.grids)) > MAX_ANCHORS:
            raise UsageError(
                f"a {size} picture has {anchors:,} anchors, and the limit is {MAX_ANCHORS:,}; "
                "lower image.short_sides or image.max_side"
            )
        try:
            runner = self._runner(device)
            answer = runner.trial_answer
        except RpnprepError as error:
            raise UsageError(str(error)) from error
        except ModelRaised as error:
            raise UsageError(f"the RPN {self.name} cannot be run on a {size} picture: {error}") from error
        except (Exception, SystemExit) as error:  # loading a user's model can raise anything
            raise UsageError(f"the RPN {self.name} cannot be run: {described(error)}") from error
        # Like the values in any other picture's maps, a NaN in these says nothing about the rest.
        if isinstance(answer, Rejection) and answer.kind != "map_not_finite":
            raise UsageError(f"the RPN {self.name} does not fit this job: for a {size} picture, {answer}")
        return runner.network

    def seconds_per_picture(self, device: str) -> float:
        """The prepared network's time on a full batch of the trial picture: a GPU's, or else one core's."""
        runner = self._runner(device)
        size = runner.batch_size(runner.trial)
        batch = runner.decode(dict.fromkeys(range(size), runner.trial))
        clock = time.perf_counter if runner.network.on_gpu else time.process_time
        started = clock()
        runner.answers(batch)
        return (clock() - started) / size

    def _trial(self) -> Request:
        content = io.BytesIO()
        Image.radial_gradient("L").save(content, "BMP")
        return self.trial._replace(content=content.getvalue())

    def _runner(self, device: str) -> Runner:
        if (self, device) not in _LOADED:
            _unload()
            changed = dependencies.first_changed(dict(self.dependencies))
            if changed or self.model.digest() != self.digest:
                which = f": {changed} differs" if changed else ""
                raise RpnprepError(
                    f"the files of the RPN {self.name} are not those that the run began with{which}"
                )
            shelter_library_caches()
            _LOADED[self, device] = Runner(self.model, self.model.load(device), self._trial())
        return _LOADED[self, device]


_LOADED: dict[tuple[ModelSource, str], Runner] = {}  # at most one, with its device


def _unload() -> None:
    for source, _ in _LOADED:
        forget_modules(dict(source.dependencies))
    _LOADED.clear()
