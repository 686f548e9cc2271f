"""One shard's work. A worker computes it and stages its files; only the run's driver publishes them."""

import logging
import time
import traceback
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from rpnprep.datasets.problems import Problem
from rpnprep.datasets.types import Entry
from rpnprep.errors import OutputError, RpnprepError
from rpnprep.geometry.variants import VariantKey
from rpnprep.planner.staleness import memo_file
from rpnprep.rpn.source import Source
from rpnprep.stages.graph import readers_of
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.stages.reuse import ProposalRow, StoredProposals
from rpnprep.stages.spares import list_spares, save_spare, stored_rows
from rpnprep.store import files
from rpnprep.store.columns import to_table
from rpnprep.store.files import Counts, Damaged, Receipt, ShardFile
from rpnprep.store.location import Location
from rpnprep.support.memo import Memo

CHECKPOINT_SECONDS = 10.0  # of a model's work that a killed worker may lose

if TYPE_CHECKING:
    from rpnprep.stages.shard import StageResult

log = logging.getLogger(__name__)


class Task(NamedTuple):
    number: int
    entries: list[Entry]
    stages: tuple[str, ...]
    generation: int = 0
    annotations: str = ""  # see History
    source: Source | None = None  # in place of the job's: see `ResolvedJob.source_for`


class Failure(NamedTuple):
    cause: str
    traceback: str | None = None  # only of an error that was not foreseen, for which the GPU may be to blame


class Result(NamedTuple):
    """What the driver gets back: a few numbers and names, never rows."""

    number: int
    counts: dict[str, Counts]  # by finished stage
    receipts: dict[str, Receipt]
    changes: list[tuple[str, str | None]]  # in order: a file, and what is staged for it or None to remove it
    seconds: dict[str, float]
    devices: dict[str, str]  # see Stamp
    rejections: list[Problem]  # the first of each stage
    rpn_rows: list[int]  # how many the RPN made, batch by batch
    failure: Failure | None = None

    @classmethod
    def empty(cls, number: int, failure: Failure | None = None) -> "Result":
        return cls(number, {}, {}, [], {"writing": 0.0}, {}, [], [], failure)


def run_task(resolved: ResolvedJob, location: Location, task: Task) -> Result:
    """Raises OutputError if the output cannot be written, since then no other shard can be either."""
    result = Result.empty(task.number)
    try:
        _compute_and_stage(resolved._replace(source=task.source or resolved.source), location, task, result)
    except RpnprepError as error:
        if isinstance(error, OutputError) and not isinstance(error, Damaged):
            raise
        log.debug("shard %d failed", task.number, exc_info=True)
        return result._replace(failure=Failure(str(error)))
    except Exception as error:
        return result._replace(failure=Failure(f"{type(error).__name__}: {error}", traceback.format_exc()))
    log.debug("shard %d: %s took %.2f s", task.number, ", ".join(task.stages), sum(result.seconds.values()))
    return result


def publish(location: Location, result: Result) -> None:
    for name, staged in result.changes:
        if staged:
            location.publish(staged, name)
        else:
            location.remove(name)


class _Checkpoints:
    """Saves a model's new rows as spares from time to time, so that a run which is cut short keeps them."""

    def __init__(self, location: Location, task: Task) -> None:
        self._location = location
        self._task = task
        self._unsaved: dict[VariantKey, ProposalRow] = {}
        self._last = time.monotonic()

    def add(self, rows: dict[VariantKey, ProposalRow]) -> None:
        self._unsaved |= rows
        if time.monotonic() - self._last >= CHECKPOINT_SECONDS:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            save_spare(self._location, self._task.number, self._task.generation, self._unsaved)
        self._unsaved = {}
        self._last = time.monotonic()


def _compute_and_stage(resolved: ResolvedJob, location: Location, task: Task, result: Result) -> None:
    from rpnprep.stages.shard import History, compute_shard  # loads Numba, which a driver may never need

    checkpoints = _Checkpoints(location, task)
    memo = Memo(location.read(memo_file(task.number)))

    def on_rows(rows: dict[VariantKey, ProposalRow]) -> None:
        result.rpn_rows.append(len(rows))
        if resolved.model:  # maps are as quickly read again
            checkpoints.add(rows)

    history = History(memo, task.annotations, on_rows=on_rows)
    if "proposals" in task.stages:
        history = history._replace(
            reusable=StoredProposals(stored_rows(location, task.number, task.generation))
        )
    elif "roi_targets" in task.stages:
        stored = ShardFile(location, files.table_file("proposals", task.number))
        history = history._replace(proposals=(stored.read(), stored.stamp))

    try:
        for made in compute_shard(resolved, task.entries, task.stages, history):
            _stage(
                location, task, made._replace(stamp=made.stamp._replace(generation=task.generation)), result
            )
    except BaseException:
        with suppress(OutputError):
            checkpoints.save()
        raise
    if not result.rpn_rows:
        result.devices.pop("rpn", None)  # it ran in an earlier run
    if memo.changed:
        result.changes.append((memo_file(task.number), location.stage(memo_file(task.number), memo.encode())))


def _stage(location: Location, task: Task, made: "StageResult", result: Result) -> None:
    stage, table, problems, stamp, seconds = made
    started = time.perf_counter()
    columns = {field: [row[place] for row in problems] for place, field in enumerate(Problem._fields)}
    problems_table = to_table("problems", columns) if files.has_problems_file(stage, stamp) else None
    # A table that was computed from this one goes first, so that it is never found beside the new rows.
    tables = dict.fromkeys(files.table_file(reader, task.number) for reader in readers_of(stage))
    tables[files.problems_file(stage, task.number)] = problems_table
    tables[files.table_file(stage, task.number)] = table
    if stage == "proposals":
        tables |= dict.fromkeys(list_spares(location, task.number))
    for name, each in tables.items():
        staged = None
        if each is not None:
            content = files.encode(each, stamp)
            staged = location.stage(name, content)
            result.receipts[name] = files.receipt_for(content, stamp)
        result.changes.append((name, staged))
    result.counts[stage] = stamp.counts
    result.seconds[stage] = seconds
    result.devices.update(stamp.devices)
    result.rejections.extend(islice((each for each in problems if each.action == "rejection"), 1))
    result.seconds["writing"] += time.perf_counter() - started
