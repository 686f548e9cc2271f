"""Start the workers that a plan calls for: in this process, on a local Ray, or on the user's cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from rpnprep.executor import cluster, placement
from rpnprep.executor.task import Result, Task
from rpnprep.executor.worker import Assignment, run_in_process
from rpnprep.planner.plan import Plan
from rpnprep.planner.staleness import ShardState


class Dispatcher:
    """What it connects to or starts ends with the `stack` that it was given."""

    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        """Try the model, join the user's cluster if there is one, and choose the workers."""
        settings = plan.resolved.job.run
        self._plan = plan
        self._address = placement.cluster_address(settings)
        work = placement.measure(plan)
        if self._address is None:
            self.placement, to_beat = placement.place_locally(plan, work)
        else:
            stack.enter_context(cluster.existing_cluster(self._address))
            self.placement, to_beat = placement.place_on_cluster(plan, work, cluster.resources(work.shards))
        self._assignment = Assignment(
            plan.resolved, plan.location, work.pictures > 0, work.takes_gpu, to_beat
        )

    def start(self, stack: ExitStack) -> Iterator[Result]:
        """Return once a worker is ready. The shards are computed as the results are read."""
        tasks = list(map(self._task, self._plan.work))
        if not self.placement.workers:
            return run_in_process(self._assignment, self.placement.gpus > 0, tasks)
        if self._address is None:
            stack.enter_context(cluster.local_cluster(self.placement))
        from rpnprep.executor.pool import PATIENCE_SECONDS, Pool  # imports Ray

        patience = None if self._address is None else PATIENCE_SECONDS if cluster.has_free_gpu() else 0
        # On the user's own machine, a function that takes a GPU by itself is not kept from it.
        hide_gpus = self._address is not None or not self._assignment.takes_gpu
        pool = stack.enter_context(closing(Pool(self._assignment, self.placement, tasks, hide_gpus)))
        pool.start(patience)
        return pool.results()

    def _task(self, state: ShardState) -> Task:
        kept = "" if "images" in state.stale else state.annotations
        return Task(state.number, state.entries, tuple(state.stale), state.generation, kept)
