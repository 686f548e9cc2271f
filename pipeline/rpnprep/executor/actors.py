"""A run's Ray actors as the driver sees them: start one, call it, stop it, and hear from the next."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray

from rpnprep.errors import OutputError
from rpnprep.executor.placement import FEEDING_CORES, Placement
from rpnprep.executor.task import Task
from rpnprep.executor.worker import Assignment, RayWorker

log = logging.getLogger(__name__)
_ACTOR = ray.remote(RayWorker)


@dataclass(eq=False)
class Member:
    """One worker."""

    actor: Any
    on_gpu: bool
    granted: bool = False  # Ray has given it its cores, and its share of a card
    card: str = ""
    admitted: bool = False  # it has been let onto its card
    covered: bool = False  # CPU workers have been asked for in its place
    task: Task | None = None


Handler = Callable[[Member, Any], None]


class Actors:
    def __init__(self, assignment: Assignment, placement: Placement, hide_gpus: bool) -> None:
        """With `hide_gpus`, CPU workers see no card."""
        self._assignment = assignment
        self._placement = placement
        self._hide_gpus = hide_gpus
        resolved = assignment.resolved
        self._shared = ray.put(
            assignment._replace(resolved=resolved._replace(source=resolved.source_for([])))
        )
        self._calls: dict[Any, tuple[Member, Handler]] = {}
        self.members: set[Member] = set()

    def add(self, on_gpu: bool, covered: bool = False) -> Member:
        """A covered worker holds no cores, since those that stand in for it may have taken them all."""
        cores = self._placement.gpu_worker_cores if on_gpu else 1
        environment = {"OMP_NUM_THREADS": str(cores or FEEDING_CORES)}
        if self._assignment.resolved.job.rpn.precision == "float32":
            environment["NVIDIA_TF32_OVERRIDE"] = "0"  # cuDNN and cuBLAS obey it under any framework
        if self._hide_gpus and not on_gpu:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        kind = _ACTOR.options(
            num_cpus=0 if covered else cores, num_gpus=self._placement.gpu_share if on_gpu else 0
        )
        device = "cuda" if on_gpu else "cpu"
        member = Member(kind.remote(self._shared, device, environment, log.getEffectiveLevel()), on_gpu)
        member.covered = covered
        self.members.add(member)
        return member

    def call(self, member: Member, then: Handler, method: str, *arguments: Any) -> None:
        """`hear` passes the answer to `then`."""
        sent = (self._with_source(each) if isinstance(each, Task) else each for each in arguments)
        self._calls[member.actor.call.remote(method, *sent)] = member, then

    def _with_source(self, task: Task) -> Task:
        """Only now, so that the boxes of the tasks that wait stay on disk."""
        entries = task.entries if "proposals" in task.stages else []
        return task._replace(source=self._assignment.resolved.source_for(entries))

    def stop(self, member: Member) -> None:
        self.members.discard(member)
        ray.kill(member.actor)

    def hear(self, on_loss: Handler) -> None:
        """Handle the next answer, if one comes within a second. `on_loss` gets why a worker is gone."""
        for reference in ray.wait(list(self._calls), timeout=1)[0]:
            member, then = self._calls.pop(reference)
            if member not in self.members:
                continue
            try:
                answer, records = ray.get(reference)
            except ray.exceptions.RayError as error:
                log.debug("a worker was lost", exc_info=True)
                answer = str(error).strip().rpartition("\n")[2]
                records = []
                then = on_loss
            for record in records:
                logging.getLogger(record.name).handle(record)
            if isinstance(answer, OutputError):
                raise answer
            then(member, answer)
