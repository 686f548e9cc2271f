"""Bring an output up to date, in an order that leaves it sound wherever the run is cut short."""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from rpnprep.executor import on_ray
from rpnprep.executor.placement import Placement, place_locally
from rpnprep.executor.task import Result, Task, run_task
from rpnprep.planner.plan import Plan
from rpnprep.planner.staleness import ShardState
from rpnprep.store import files, lock
from rpnprep.store.location import UNFINISHED
from rpnprep.store.manifest import MANIFEST, Manifest, Shard
from rpnprep.store.verify import DAMAGED


@dataclass
class Outcome:
    state: str = "unfinished"
    placement: Placement | None = None
    redone: int = 0
    failures: dict[int, str] = field(default_factory=dict)  # by shard
    seconds: Counter[str] = field(default_factory=Counter)  # by stage, added over the workers


def run_plan(
    plan: Plan,
    on_start: Callable[[Placement], None] = lambda placement: None,
    on_shard: Callable[[ShardState], None] = lambda state: None,
) -> Outcome:
    """Afterwards `plan.shards` describes the output as it now is."""
    outcome, location, settings = Outcome(), plan.location, plan.recipe.job.run
    if plan.recipe.source and any("proposals" in state.stale for state in plan.work):
        plan.recipe.source.prepare()
    with ExitStack() as stack:
        if plan.work and settings.address:  # first, so that a wrong address leaves nothing behind
            outcome.placement = stack.enter_context(on_ray.existing_cluster(plan))
        elif plan.work:
            outcome.placement = place_locally(plan)
        check_lock = stack.enter_context(lock.locked(location))
        if location.read(MANIFEST) != plan.seen:  # a run came and went while we planned
            raise lock.busy(location)
        _prepare(plan)

        if outcome.placement:
            on_start(outcome.placement)
            states = {state.number: state for state in plan.work}
            with closing(_results(plan, outcome.placement)) as results:
                for result in results:
                    _record(states[result.number], result, outcome)
                    on_shard(states[result.number])

        check_lock()
        manifest = _final_manifest(plan)
        if manifest != Manifest.load(location):
            manifest.save(location)
        outcome.state = manifest.state
        if manifest.state == "complete":
            location.remove(DAMAGED)
    return outcome


def _results(plan: Plan, placement: Placement) -> Generator[Result, None, None]:
    def task(state: ShardState) -> Task:
        stored = {} if plan.replace else {stage: counts["rows"] for stage, counts in state.counts.items()}
        return Task(plan.recipe, plan.location, state.number, state.entries, tuple(state.stale), stored)

    tasks, settings = map(task, plan.work), plan.recipe.job.run
    queued = 2 * placement.workers  # so that no worker waits for the driver
    if not placement.workers:
        yield from (run_task(task, placement.device) for task in tasks)
    elif settings.address:  # on a larger cluster, only this bound holds a run to --workers
        yield from on_ray.run_on_ray(tasks, placement, settings.workers or queued)
    else:
        with on_ray.local_cluster(placement):
            yield from on_ray.run_on_ray(tasks, placement, queued)


def _prepare(plan: Plan) -> None:
    """Mark the output unfinished, and remove our files that could hold a key that is about to move."""
    location, manifest = plan.location, plan.manifest
    staying = {(stage, state.number) for stage in manifest.stages for state in plan.shards if state.in_place}
    names = (name for name in files.list_files(location) if files.parse_name(name) not in staying)
    leaving = [name for name in names if not files.is_foreign(location, name)]
    if leaving:
        # The new ranges are recorded only afterwards, so that no run takes a leftover for a new shard's file.
        before = plan.stored or manifest.model_copy(update={"shards": []})
        before.model_copy(update={"state": "unfinished"}).save(location)
    for name in [*leaving, *location.sizes(UNFINISHED)]:
        location.remove(name)
    for folder in {name.partition("/")[0] for name in leaving}:
        location.remove_if_empty(folder)
    if plan.work:
        manifest.save(location)


def _record(state: ShardState, result: Result, outcome: Outcome) -> None:
    for stage, counts in result.counts.items():
        del state.stale[stage]
        state.counts[stage] = counts
        state.receipts.pop(files.problems_file(stage, state.number), None)
    state.receipts |= result.receipts
    outcome.seconds.update(result.seconds)
    if result.failure is None:
        outcome.redone += 1
    else:
        outcome.failures[state.number] = result.failure


def _final_manifest(plan: Plan) -> Manifest:
    stale = [
        stage in state.counts for state in plan.shards for stage in state.stale
    ]  # True where a file is left
    return plan.manifest.model_copy(
        update={
            "state": "mixed" if any(stale) else "unfinished" if stale else "complete",
            "shards": [
                Shard(s.number, s.first, s.counts.get("images", {}).get("rows", 0)) for s in plan.shards
            ],
            "files": dict(sorted(item for state in plan.shards for item in state.receipts.items())),
        }
    )
