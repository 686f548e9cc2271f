"""Keep a run's Ray workers supplied with shards, and replace those that fail.

One worker tries each card first, and says how many the card can hold. Under `auto`, a GPU worker that cannot
serve gives its cores to CPU workers. Workers that Ray has not yet placed are what an autoscaler sees.
"""

import logging
import math
import time
from collections import Counter, deque
from collections.abc import Iterator

import ray

from rpnprep.errors import RpnprepError
from rpnprep.executor.actors import Actors, Member
from rpnprep.executor.placement import Placement
from rpnprep.executor.task import Failure, Result, Task
from rpnprep.executor.worker import Assignment
from rpnprep.support.wording import counted

RETRIES = 3  # after a lost worker or node
PATIENCE_SECONDS = 5.0  # after which a wait for a cluster's resources is shown, and CPU workers stand in
REMINDER_SECONDS = 60.0

log = logging.getLogger(__name__)


class Pool:
    def __init__(
        self, assignment: Assignment, placement: Placement, tasks: list[Task], hide_gpus: bool
    ) -> None:
        """Call `close` when done."""
        self._assignment = assignment
        self._placement = placement
        self._actors = Actors(assignment, placement, hide_gpus)
        self._members = self._actors.members
        self._limit = assignment.resolved.job.run.workers or math.inf  # on shards under way
        self._queue = deque(tasks)
        self._unfinished = {task.number for task in tasks}
        self._results: deque[Result] = deque()
        self._idle: deque[Member] = deque()
        self._busy: set[Member] = set()
        self._capacity: dict[str, int] = {}  # by card, once its first worker has reported
        self._losses: Counter[tuple[int, bool]] = Counter()  # by shard, and whether on a GPU
        self._failed_starts = 0  # since the last worker that started
        self._first_cause = ""  # for leaving a GPU; the user is told no other
        self._next_look = math.inf

    def start(self, patience: float | None) -> None:
        """Return once a worker is ready. On a cluster, `patience` is the seconds to wait for a GPU."""
        for on_gpu in [True] * self._placement.gpu_workers + [False] * self._placement.cpu_workers:
            self._add(on_gpu)
        self._started = self._last_shown = time.monotonic()
        if patience is not None:
            self._next_look = self._started + patience
        while not self._idle:
            self._handle_next()

    def results(self) -> Iterator[Result]:
        """In the order they finish."""
        while self._unfinished or self._results:
            self._dispatch()
            if self._results:
                yield self._results.popleft()
            else:
                self._handle_next()

    def close(self) -> None:
        for member in list(self._members):
            self._dismiss(member)

    def _add(self, on_gpu: bool, covered: bool = False) -> None:
        self._actors.call(self._actors.add(on_gpu, covered), self._granted, "card")

    def _dismiss(self, member: Member) -> None:
        self._actors.stop(member)
        self._busy.discard(member)
        if member in self._idle:
            self._idle.remove(member)

    def _handle_next(self) -> None:
        if time.monotonic() >= self._next_look:
            self._look_at_the_wait()
        self._actors.hear(self._lost)

    # A worker's start

    def _granted(self, member: Member, card: str) -> None:
        member.granted = True
        self._failed_starts = 0
        if member.on_gpu:
            member.card = card
            self._actors.call(member, lambda member, nothing: None, "load_libraries")
            self._admit(card)
        else:
            self._idle.append(member)

    def _admit(self, card: str) -> None:
        """Let as many workers start on the card as it can hold, or one while that is not known."""
        on_card = [member for member in self._members if member.card == card]
        on_card.sort(key=lambda member: not member.admitted)
        for place, member in enumerate(on_card):
            if member.admitted or member not in self._members:
                continue
            if place < self._capacity.get(card, 1):
                member.admitted = True
                is_busy = card in self._capacity  # a busy card cannot be timed
                cores = self._placement.per_gpu * max(self._placement.gpu_worker_cores, 1)
                self._actors.call(member, self._proved, "prove_gpu", None if is_busy else cores)
            elif card in self._capacity:
                self._leave_gpu(member, "it has no room for more workers")

    def _proved(self, member: Member, verdict: int | str) -> None:
        if isinstance(verdict, str):
            self._capacity.setdefault(member.card, 0)  # if the first fails, the others would fail alike
            self._leave_gpu(member, verdict)
        else:
            log.info("a GPU has room for %s", counted(verdict, "worker"))
            self._capacity.setdefault(member.card, verdict)
            self._idle.appendleft(member)
        self._admit(member.card)

    # Failures and waits

    def _leave_gpu(self, member: Member, cause: str) -> None:
        """Raises UsageError if the run may use only GPUs, and has none left."""
        log.info("a GPU worker was dismissed: %s", cause)
        self._dismiss(member)
        self._note(cause)
        if self._assignment.may_leave_gpu:
            self._cover(member)
        elif not self._members:
            self._assignment.leave_gpu(self._first_cause)

    def _note(self, cause: str) -> None:
        if not self._first_cause:
            self._first_cause = cause
            if self._assignment.may_leave_gpu:
                self._assignment.leave_gpu(cause)

    def _cover(self, member: Member) -> None:
        """Ask for CPU workers in place of a GPU worker, once."""
        on_cpu = sum(not each.on_gpu for each in self._members)
        if on_cpu and member.covered:
            return
        if self._assignment.takes_gpu and any(each.admitted for each in self._members):
            return  # they would load the model on a card all the same
        member.covered = True
        cores = 1 if self._assignment.resolved.job.run.workers else max(self._placement.gpu_worker_cores, 1)
        for _ in range(min(cores, len(self._unfinished) - on_cpu)):
            self._add(on_gpu=False)

    def _lost(self, member: Member, cause: str) -> None:
        task = member.task
        if task is None and member.on_gpu:
            refuse = self._proved if member.admitted else self._leave_gpu
            refuse(member, f"a worker ended as it started: {cause}")
            return
        if task is None:
            self._failed_starts += 1
            if self._failed_starts > RETRIES * self._placement.workers:
                raise RpnprepError(f"Ray's workers end as they start: {cause}")
        else:
            self._losses[task.number, member.on_gpu] += 1
            losses = self._losses[task.number, member.on_gpu]
            if member.on_gpu and self._assignment.may_leave_gpu and losses > 1:
                self._put_back(member)
                self._leave_gpu(member, f"its workers keep ending: {cause}")
                return
            if losses > RETRIES:
                self._finish(
                    Result.empty(task.number, Failure(f"its worker was lost {losses} times: {cause}"))
                )
            self._put_back(member)
        self._dismiss(member)
        self._add(member.on_gpu, member.covered)

    def _look_at_the_wait(self) -> None:
        now = time.monotonic()
        self._next_look = now + 1
        waiting = [member for member in self._members if not member.granted]
        for member in waiting:
            if member.on_gpu and self._assignment.may_leave_gpu and not member.covered:
                if ray.cluster_resources().get("GPU"):
                    self._note("the cluster has not granted it, as other jobs may hold it")
                self._dismiss(member)
                self._cover(member)
                self._add(on_gpu=True, covered=True)
        pause = PATIENCE_SECONDS if self._last_shown == self._started else REMINDER_SECONDS
        if not any(member.granted for member in self._members) and now - self._last_shown >= pause:
            self._last_shown = now
            free = ray.available_resources()
            total = ray.cluster_resources()
            shares = (f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}s" for name in ("CPU", "GPU"))
            log.warning("waiting for the cluster to grant a worker; %s are free", " and ".join(shares))

    # Shards

    def _dispatch(self) -> None:
        while self._idle and self._queue and len(self._busy) < self._limit:
            self._send(self._idle.popleft(), self._queue.popleft())
        # Or an autoscaler would add nodes that find no work.
        ungranted = [each for each in self._members if not (each.granted or each.on_gpu)]
        for member in ungranted[len(self._queue) :]:
            self._dismiss(member)
        if self._queue:
            return
        # A core may need minutes for a shard that an idle GPU does in seconds. The first to finish counts.
        raced = {each.task.number for each in self._busy if each.task and each.on_gpu}
        unraced = self._unfinished - raced if self._assignment.with_model else set()
        slow = [each.task for each in self._busy if each.task and each.task.number in unraced]
        while slow and self._idle and self._idle[0].on_gpu and len(self._busy) < self._limit:
            self._send(self._idle.popleft(), slow.pop())
        for member in self._members - self._busy:
            if not (member.on_gpu and slow):
                self._dismiss(member)

    def _send(self, member: Member, task: Task) -> None:
        member.task = task
        self._busy.add(member)
        self._actors.call(member, self._computed, "run", task)

    def _computed(self, member: Member, result: Result) -> None:
        if member.on_gpu and (fault := self._assignment.gpu_fault(result)):
            self._losses[result.number, True] += 1
            has_another_try = len(self._members) > 1 and self._losses[result.number, True] <= RETRIES
            if self._assignment.may_leave_gpu or has_another_try:
                self._put_back(member)
                self._leave_gpu(member, fault)
                return
        self._busy.remove(member)
        member.task = None
        (self._idle.appendleft if member.on_gpu else self._idle.append)(member)
        self._finish(result)

    def _finish(self, result: Result) -> None:
        if result.number in self._unfinished:
            self._unfinished.remove(result.number)
            self._results.append(result)

    def _put_back(self, member: Member) -> None:
        """Last in the queue, so that a shard which no GPU can take does not keep them from the others."""
        self._busy.discard(member)
        task = member.task
        if task and task.number in self._unfinished and all(each.task is not task for each in self._busy):
            self._queue.append(task)
