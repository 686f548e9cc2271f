"""Run tasks on Ray, a bounded number at a time."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from rpnprep.errors import OutputError, RpnprepError, UsageError
from rpnprep.executor.local_ray import start_local_ray
from rpnprep.executor.placement import Placement, place_on
from rpnprep.executor.task import Result, Task, run_task
from rpnprep.planner.plan import Plan

RETRIES = 3  # after a lost worker or node. Errors that a task raises are never retried.
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def local_cluster(placement: Placement) -> Iterator[Placement]:
    with _connected():
        start_local_ray(placement.all_workers, placement.gpus, **QUIET)
        yield placement


@contextmanager
def existing_cluster(plan: Plan) -> Iterator[Placement]:
    import ray

    settings = plan.recipe.job.run
    if settings.address == "local":  # Ray's word for "start a new one", which would skip our precautions
        raise UsageError("--address takes a running cluster; leave it out for a local Ray")
    with _connected():
        try:
            ray.init(address=settings.address, **QUIET)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise UsageError(f"cannot join the Ray cluster at {settings.address}: {error}") from None
        resources = ray.cluster_resources()
        cpus, gpus = (int(resources.get(name, 0)) for name in ("CPU", "GPU"))
        yield place_on(settings, cpus, gpus, len(plan.work), plan.recipe.source)


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    finally:
        import ray

        ray.shutdown(wait_for_processes=True)


def run_on_ray(
    tasks: Iterable[Task],
    placement: Placement,
    at_once: int,
    function: Callable[[Task, str], Result] = run_task,
) -> Iterator[Result]:
    """Results in the order they finish. `at_once` bounds the tasks sent to the placement's device."""
    import ray

    # Ray ends a GPU task's process by default, which would load the kernels and the model for each shard.
    remotes = {
        device: ray.remote(num_cpus=1, num_gpus=share, max_calls=0, max_retries=RETRIES)(function)
        for device, share in (("cpu", 0), ("cuda", placement.gpu_share))
    }
    # Every worker gets a task before any is queued. None is queued for the CPU, to take a GPU task's core.
    first = min(placement.workers, at_once)
    free = deque(
        [placement.device] * first + ["cpu"] * placement.cpu_workers + [placement.device] * (at_once - first)
    )
    waiting = iter(tasks)
    running: dict[Any, tuple[int, str]] = {}
    while True:
        for task in islice(waiting, len(free)):
            device = free.popleft()
            running[remotes[device].remote(task, device)] = task.number, device
        if not running:
            return
        (done,), _ = ray.wait(list(running))
        number, device = running.pop(done)
        free.append(device)
        try:
            result = ray.get(done)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, OutputError):
                raise error.cause from None
            raise RpnprepError(f"a worker could not run shard {number}: {error.cause!r}") from None
        except ray.exceptions.RayError as error:
            result = Result(
                number, {}, {}, {}, f"its worker was lost {RETRIES + 1} times: {type(error).__name__}"
            )
        yield result
