"""Bring an output up to date, in an order that leaves it sound wherever the run is cut short."""

import math
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from rpnprep.errors import OutputError
from rpnprep.executor.dispatch import Dispatcher
from rpnprep.executor.placement import Placement
from rpnprep.executor.preparation import prepare
from rpnprep.executor.task import Failure, Result, publish
from rpnprep.planner import guards
from rpnprep.planner.forecast import Discard, measured, total
from rpnprep.planner.plan import Plan
from rpnprep.planner.staleness import ShardState
from rpnprep.stages.spares import SPARES
from rpnprep.store import files, lock
from rpnprep.store.files import Counts, Receipt
from rpnprep.store.location import UNFINISHED, Location
from rpnprep.store.manifest import MANIFEST, Manifest, State
from rpnprep.store.verify import DAMAGED

PUBLISHERS = 16  # threads, for an object store, where each request takes tens of milliseconds


@dataclass
class ShardFiles:
    """What one shard has in the output, as the run goes on."""

    stale: set[str]  # stages
    counts: dict[str, Counts]  # of the stages that have a file, stale or not
    receipts: dict[str, Receipt]

    @property
    def current(self) -> dict[str, Counts]:
        return {stage: counts for stage, counts in self.counts.items() if stage not in self.stale}


@dataclass
class Outcome:
    shards: dict[int, ShardFiles]
    state: State = "unfinished"
    placement: Placement | None = None  # what was asked for
    devices: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # shards by kernels' and RPN's
    failures: dict[int, Failure] = field(default_factory=dict)  # by shard
    seconds: Counter[str] = field(default_factory=Counter)  # by stage, added over the workers
    removed: Counter[str] = field(default_factory=Counter)  # see forecast.MEASURES
    rpn_rows: int = 0  # that were made, not reused


def run_plan(
    plan: Plan,
    on_start: Callable[[Placement], None] = lambda placement: None,
    on_shard: Callable[[ShardState], None] = lambda state: None,
) -> Outcome:
    location = plan.location
    outcome = Outcome(
        {
            each.number: ShardFiles(set(each.stale), dict(each.counts), dict(each.receipts))
            for each in plan.shards
        }
    )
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
            prepare(plan)
            states = {state.number: state for state in plan.work}
            # What goes with a whole shard or table has gone by now.
            redone = {state.number for state in plan.work if state.in_place}
            outcome.removed = total(state.removals for state in plan.found if state.number not in redone)
            results = _guarded(results, plan, states)
            for result in workers.enter_context(closing(_published(results, location, check_lock))):
                _record(states[result.number], result, outcome)
                on_shard(states[result.number])

        check_lock()
        manifest = _final_manifest(plan, outcome)
        if manifest != Manifest.load(location):
            manifest.save(location)
        outcome.state = manifest.state
        if manifest.state == "complete":
            location.remove(DAMAGED)
            location.remove_folder(SPARES)
    return outcome


def _unforeseen(state: ShardState, result: Result) -> Counter[str]:
    """What a shard has lost beyond its forecast, as to maps that turn out bad, or a disk that goes away."""
    return (
        Counter({key: state.survivors[key] - count for key, count in measured(result.counts).items()})
        + Counter()
    )


def _guarded(results: Iterator[Result], plan: Plan, states: dict[int, ShardState]) -> Iterator[Result]:
    """Hold back the shards with unforeseen losses, until it is known whether those break the one rule."""
    totals = plan.totals
    discards = list(plan.discards)
    held = []
    for result in results:
        if plan.replace or not (lost := _unforeseen(states[result.number], result)):
            yield result
            continue
        held.append(result)
        example = result.rejections[-1] if result.rejections else None
        cause = (
            f"of rejections such as {example.file}: {example.detail}" if example else "the data has changed"
        )
        # Which images lost them is not known here, so they count as the fewest that could have.
        rows = lost["proposals"] / len(plan.resolved.job.image.variants)
        images = range(max(lost["images"], math.ceil(rows), 1))
        discards += [Discard(f"{result.number} {n}", "images", 0, cause) for n in images]
        discards += [
            Discard(f"{result.number} 0", measure, amount, cause) for measure, amount in lost.items()
        ]
    if held and (part := guards.sizeable_part(discards, totals)):
        failure = Failure(f"{part}. These shards were left as they were; if this is meant, pass --replace")
        held = [Result.empty(result.number, failure) for result in held]
    yield from held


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


def _record(state: ShardState, result: Result, outcome: Outcome) -> None:
    if result.counts:
        outcome.removed += state.removals + _unforeseen(state, result)
    outcome.rpn_rows += sum(result.rpn_rows)
    own = outcome.shards[state.number]
    for stage, counts in result.counts.items():
        own.stale.remove(stage)
        own.counts[stage] = counts
        own.receipts.pop(files.problems_file(stage, state.number), None)
    own.receipts |= result.receipts
    outcome.seconds.update(result.seconds)
    if result.failure is None:
        outcome.devices[result.devices.get("kernels", "cpu"), result.devices.get("rpn")] += 1
    else:
        outcome.failures[state.number] = result.failure


def _final_manifest(plan: Plan, outcome: Outcome) -> Manifest:
    shards = outcome.shards.values()
    if any(each.stale & each.counts.keys() for each in shards):
        state = "mixed"
    else:
        state = "unfinished" if any(each.stale for each in shards) else "complete"
    rows = {number: each.counts.get("images", Counts()).rows for number, each in outcome.shards.items()}
    return plan.manifest.model_copy(
        update={
            "state": state,
            "shards": [shard._replace(rows=rows[shard.number]) for shard in plan.manifest.shards],
            "files": dict(sorted(item for each in shards for item in each.receipts.items())),
        }
    )
