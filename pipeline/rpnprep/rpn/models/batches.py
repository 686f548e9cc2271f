"""Feed pictures to a loaded network in batches, and check what it gives."""

import logging
import re
import traceback
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rpnprep.errors import Rejection, RpnprepError
from rpnprep.ops.maps import check_maps
from rpnprep.rpn.models.model import Model, Network, Outputs
from rpnprep.rpn.models.watching import INSTALLED, OURS
from rpnprep.rpn.proposal_layer import Maps
from rpnprep.rpn.source import Request
from rpnprep.support.arrays import Array
from rpnprep.support.cores import usable_threads

BATCH_PIXELS = 4_000_000  # for a network whose maps do not depend on the batch: eight pictures of 600 x 800
# The frameworks have no common types for these.
NO_MEMORY = re.compile(r"(?i)out of memory|\boom\b|alloc")
DEVICE_FAULT = re.compile(r"(?i)cuda|cudnn|cublas")

log = logging.getLogger(__name__)


class ModelRaised(Exception):
    """The model's own code raised, or called `sys.exit`. The text says what, and where."""


class Batch(NamedTuple):
    requests: dict[int, Request]  # those that could be decoded, by row
    pictures: Array | None  # theirs, as the network takes them
    rejections: dict[int, Rejection]


class Runner:
    """`trial` is a picture that the network is known to take."""

    def __init__(self, model: Model, network: Network, trial: Request) -> None:
        self.model = model
        self.network = network
        self.trial = trial
        self._logged: set[tuple[tuple[str, int | None], ...]] = set()

    def maps(self, requests: Sequence[Request]) -> list[Maps]:
        answers: dict[int, Maps] = {}
        for batch in self._decoded(requests):
            with suppress(ModelRaised):
                answers |= self.answers(batch)
                continue
            # If the trial picture now fails too, the fault is the machine's, and no picture is blamed.
            self.answers(self.decode({0: self.trial}))
            answers |= batch.rejections
            answers |= {row: self._alone(request) for row, request in batch.requests.items()}
        return [answers[row] for row in range(len(requests))]

    @cached_property
    def trial_answer(self) -> Maps:
        """Raises ModelRaised."""
        return self.answers(self.decode({0: self.trial}))[0]

    def batch_size(self, request: Request) -> int:
        if self.network.ignores_batch:
            return max(BATCH_PIXELS // (request.padded[0] * request.padded[1]), 1)
        return self.model.settings.batch_size

    def decode(self, requests: dict[int, Request]) -> Batch:
        """The requests have one canvas."""
        decoded = {}
        rejections = {}
        settings = self.model.settings
        for row, request in requests.items():
            try:
                decoded[row] = self.model.feed(request)
            except Rejection as rejection:
                rejections[row] = rejection
        pictures = list(decoded.values())
        if not pictures:
            return Batch({}, None, rejections)
        if not self.network.ignores_batch:
            # Frameworks pick their arithmetic by the batch's shape. Filling a short batch up keeps a
            # picture's maps the same whatever it is batched with.
            pictures += pictures[-1:] * (settings.batch_size - len(pictures))
        if settings.input_layout == "nhwc":
            pictures = [each.transpose(1, 2, 0) for each in pictures]
        return Batch({row: requests[row] for row in decoded}, np.array(pictures, order="C"), rejections)

    def answers(self, batch: Batch) -> dict[int, Maps]:
        """Raises ModelRaised."""
        answers: dict[int, Maps] = dict(batch.rejections)
        outputs = [] if batch.pictures is None else self._run(batch.pictures)
        for place, (row, request) in enumerate(batch.requests.items()):
            own = [(scores[place : place + 1], deltas[place : place + 1]) for scores, deltas in outputs]
            try:
                (answers[row],) = check_maps(own, request.grids, self.model.settings)
            except Rejection as rejection:
                answers[row] = rejection
        return answers

    def _decoded(self, requests: Sequence[Request]) -> Iterator[Batch]:
        """While a GPU runs one batch, each of this process's cores decodes another."""
        groups = self._groups(requests)
        if not self.network.on_gpu:
            yield from map(self.decode, groups)
            return
        threads = usable_threads()
        with ThreadPoolExecutor(threads) as pool:
            ahead: deque[Future[Batch]] = deque()
            for group in groups:
                ahead.append(pool.submit(self.decode, group))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _groups(self, requests: Sequence[Request]) -> Iterator[dict[int, Request]]:
        by_canvas = defaultdict(list)
        for row, request in enumerate(requests):
            by_canvas[request.padded].append(row)
        for rows in by_canvas.values():
            size = self.batch_size(requests[rows[0]])
            for start in range(0, len(rows), size):
                yield {row: requests[row] for row in rows[start : start + size]}

    def _alone(self, request: Request) -> Maps:
        try:
            return self.answers(self.decode({0: request}))[0]
        except ModelRaised as raised:
            error = raised.__cause__ or raised
            if isinstance(error, OSError) or DEVICE_FAULT.search(str(error)):  # not the picture's doing
                raise
            lines = tuple((each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__))
            level = logging.DEBUG if lines in self._logged else logging.WARNING
            log.log(level, "the RPN %s raised on a picture", self.model.name, exc_info=error)
            self._logged.add(lines)
            return Rejection("model_error", f"the RPN raised {raised}")

    def _run(self, pictures: Array) -> Outputs:
        try:
            outputs = self.network(pictures)
        except (RpnprepError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            if NO_MEMORY.search(str(error)):
                raise MemoryError(f"the RPN, at rpn.batch_size = {len(pictures)}: {error}") from None
            raise ModelRaised(described(error)) from error
        for maps in (each for level in outputs for each in level):
            if maps.ndim != 4 or len(maps) != len(pictures):
                raise RpnprepError(
                    f"the RPN {self.model.name} gave a map of shape {maps.shape} for a batch of "
                    f"{len(pictures)}; maps have four axes, and the batch comes first"
                )
        return outputs


def described(error: BaseException) -> str:
    """With the last line that ran outside the installed packages, which is likely the user's own."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not (INSTALLED.match(each.filename) or each.filename.startswith(OURS))]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"
