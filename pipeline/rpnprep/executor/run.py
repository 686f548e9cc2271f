"""Bring an output up to date, in an order that leaves it sound wherever the run is cut short."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from rpnprep.errors import OutputError
from rpnprep.executor.dispatch import Dispatcher
from rpnprep.executor.placement import Placement
from rpnprep.executor.task import Failure, Result, publish
from rpnprep.planner.plan import Plan
from rpnprep.planner.staleness import ShardState
from rpnprep.store import files, lock
from rpnprep.store.location import UNFINISHED, Location
from rpnprep.store.manifest import MANIFEST, Manifest, Shard
from rpnprep.store.verify import DAMAGED

PUBLISHERS = 16  # threads, for an object store, where each request takes tens of milliseconds


@dataclass
class Outcome:
    state: str = "unfinished"
    placement: Placement | None = None  # what was asked for
    devices: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # shards by kernels' and RPN's
    failures: dict[int, Failure] = field(default_factory=dict)  # by shard
    seconds: Counter[str] = field(default_factory=Counter)  # by stage, added over the workers


def run_plan(
    plan: Plan,
    on_start: Callable[[Placement], None] = lambda placement: None,
    on_shard: Callable[[ShardState], None] = lambda state: None,
) -> Outcome:
    """Afterwards `plan.shards` describes the output as it now is."""
    outcome, location = Outcome(), plan.location
    with ExitStack() as stack:
        # First, so that a wrong model or address leaves nothing behind.
        dispatcher = Dispatcher(plan, stack) if plan.work else None
        check_lock = stack.enter_context(lock.locked(location))
        _discard_staged(location)  # so that a run which has lost the lock has nothing left to publish
        stack.callback(_tidy_up, location, check_lock)
        if location.read(MANIFEST) != plan.seen:  # a run came and went while we planned
            raise lock.busy(location)

        with ExitStack() as workers:
            results: Iterator[Result] = iter(())
            if dispatcher:
                outcome.placement = dispatcher.placement
                on_start(dispatcher.placement)
                results = dispatcher.start(workers)
            check_lock()
            _prepare(plan)
            states = {state.number: state for state in plan.work}
            for result in workers.enter_context(closing(_published(results, location, check_lock))):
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


def _published(
    results: Iterator[Result], location: Location, check_lock: Callable[[], None]
) -> Generator[Result, None, None]:
    """Each result, once its files are in place."""

    def put_in_place(result: Result) -> Result:
        check_lock()
        publish(location, result)
        return result

    if location.is_local:
        yield from map(put_in_place, results)
        return
    with ThreadPoolExecutor(PUBLISHERS) as threads:
        pending: deque[Future[Result]] = deque()
        for result in results:
            pending.append(threads.submit(put_in_place, result))
            while pending and (pending[0].done() or len(pending) > PUBLISHERS):
                yield pending.popleft().result()
        yield from (each.result() for each in pending)


def _discard_staged(location: Location) -> None:
    for name in location.sizes(UNFINISHED):
        location.remove(name)


def _tidy_up(location: Location, check_lock: Callable[[], None]) -> None:
    with suppress(OutputError):  # without the lock, what is staged may be another run's
        check_lock()
        _discard_staged(location)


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
    for name in leaving:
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
        outcome.devices[result.devices.get("kernels", "cpu"), result.devices.get("rpn")] += 1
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
