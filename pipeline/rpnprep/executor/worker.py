"""A process that computes shards on one device for as long as a run lasts."""

import logging
import os
from collections.abc import Iterator
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any, NamedTuple

from rpnprep.errors import OutputError, RpnprepError, UsageError
from rpnprep.executor.task import Result, Task, run_task
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.store.location import Location
from rpnprep.support.allocator import keep_freed_memory

log = logging.getLogger(__name__)


class Assignment(NamedTuple):
    """What all the workers of a run share."""

    resolved: ResolvedJob
    location: Location
    with_model: bool  # some shard needs the model run
    takes_gpu: bool  # the model uses a GPU without being asked to
    to_beat: float | None  # a core's seconds per picture, if a GPU is to be used only where it is faster

    @property
    def may_leave_gpu(self) -> bool:
        return self.resolved.job.run.device == "auto"

    def gpu_fault(self, result: Result) -> str:
        """Why a GPU's shard is to be tried elsewhere, if it is.

        Running out of memory and a lost context look like any other error that was not foreseen.
        """
        if not (result.failure and result.failure.traceback):
            return ""
        log.debug("shard %d failed on a GPU\n%s", result.number, result.failure.traceback)
        return result.failure.cause

    def leave_gpu(self, cause: str) -> None:
        """Tell the user, or raise UsageError if the job insists on GPUs."""
        if not self.may_leave_gpu:
            raise UsageError(f"--device cuda cannot use the GPU: {cause}")
        log.warning("the CPU takes over from a GPU: %s", cause)


class Worker:
    def __init__(self, assignment: Assignment, device: str) -> None:
        self._assignment = assignment
        self._resolved = assignment.resolved._replace(device=device)

    def prove_gpu(self, cores: int | None) -> int | str:
        """How many workers the card can hold, or why it cannot serve. It must beat `cores`, if given."""
        from rpnprep.executor.gpu_trial import prove_gpu

        to_beat = self._assignment.to_beat / cores if self._assignment.to_beat and cores else None
        try:
            return prove_gpu(self._resolved, self._assignment.with_model, to_beat)
        except Exception as error:  # drivers, compilers and frameworks share no narrower base
            log.debug("the GPU failed its trial", exc_info=True)
            kind = "" if isinstance(error, RpnprepError) else f"{type(error).__name__}: "
            return kind + " ".join(str(error).split())

    def run(self, task: Task) -> Result:
        return run_task(self._resolved, self._assignment.location, task)


def run_in_process(assignment: Assignment, on_gpu: bool, tasks: list[Task]) -> Iterator[Result]:
    """The GPU is proved at once; the shards are computed as the result is read."""
    on_cpu = Worker(assignment, "cpu")
    gpu_worker = Worker(assignment, "cuda") if on_gpu else None
    if gpu_worker and isinstance(cause := gpu_worker.prove_gpu(cores=1), str):
        assignment.leave_gpu(cause)
        gpu_worker = None

    def results(gpu_worker: Worker | None) -> Iterator[Result]:
        for task in tasks:
            result = (gpu_worker or on_cpu).run(task)
            if gpu_worker and assignment.may_leave_gpu and (fault := assignment.gpu_fault(result)):
                assignment.leave_gpu(fault)
                gpu_worker = None
                result = on_cpu.run(task)
            yield result

    return results(gpu_worker)


class RayWorker(Worker):
    """A Ray actor. An actor keeps the card that it was granted, where each task may be granted another."""

    def __init__(self, assignment: Assignment, device: str, environment: dict[str, str], level: int) -> None:
        super().__init__(assignment, device)
        os.environ.update(environment)
        keep_freed_memory()
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logger = logging.getLogger("rpnprep")
        logger.addHandler(QueueHandler(self._records))
        logger.setLevel(level)
        logger.propagate = False

    def call(self, method: str, *arguments: Any) -> tuple[Any, list[logging.LogRecord]]:
        """A method's result or OutputError, and what has been logged, for the driver's handlers."""
        try:
            answer = getattr(self, method)(*arguments)
        except OutputError as error:
            answer = error
        return answer, [self._records.get() for _ in range(self._records.qsize())]

    def card(self) -> str:
        """A name for the granted GPU that is unique in the cluster."""
        import ray

        return f"{ray.get_runtime_context().get_node_id()} {ray.get_gpu_ids()}"

    def load_libraries(self) -> None:
        """Done while another worker tries the card, since it does not touch the card."""
        import rpnprep.executor.gpu_trial  # noqa: F401
        from rpnprep.kernels import cuda

        cuda.count_gpus()
