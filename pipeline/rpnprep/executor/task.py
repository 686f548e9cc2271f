"""One shard's work. A worker computes it and stages its files; only the run's driver publishes them."""

import ctypes
import logging
import platform
import time
import traceback
from functools import cache
from typing import NamedTuple

from rpnprep.datasets.record import Entry
from rpnprep.errors import OutputError, RpnprepError
from rpnprep.problems import Problem
from rpnprep.stages.recipe import Recipe
from rpnprep.store import files
from rpnprep.store.columns import to_table
from rpnprep.store.files import Damaged, Receipt, ShardFile
from rpnprep.store.location import Location

FEW_ROWS = 8  # a shard that loses all of fewer rows than this may really have only bad inputs
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

log = logging.getLogger(__name__)


class Task(NamedTuple):
    number: int
    entries: list[Entry]
    stages: tuple[str, ...]
    stored_rows: dict[str, int]  # by stage: those that must not all be replaced by rejections


class Failure(NamedTuple):
    cause: str
    traceback: str | None = None  # only of an error that was not foreseen, for which the GPU may be to blame


class Result(NamedTuple):
    """What the driver gets back: a few numbers and names, never rows."""

    number: int
    counts: dict[str, dict[str, int]]  # by finished stage
    receipts: dict[str, Receipt]
    changes: list[tuple[str, str | None]]  # in order: a file, and what is staged for it or None to remove it
    seconds: dict[str, float]
    devices: dict[str, str]  # see Stamp
    failure: Failure | None = None

    @classmethod
    def empty(cls, number: int, failure: Failure | None = None) -> "Result":
        return cls(number, {}, {}, [], {"writing": 0.0}, {}, failure)


def run_task(recipe: Recipe, location: Location, task: Task) -> Result:
    """Raises OutputError if the output cannot be written, since then no other shard can be either."""
    _keep_freed_memory()
    result = Result.empty(task.number)
    try:
        _compute_and_stage(recipe, location, task, result)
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


@cache
def _keep_freed_memory() -> None:
    """glibc would return each batch's memory to the system, and faulting it in again is a third of a job."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 1 << 30)
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows


def _compute_and_stage(recipe: Recipe, location: Location, task: Task, result: Result) -> None:
    from rpnprep.stages.shard import compute_shard  # loads Numba, which a driver may never need

    reuse = None
    if "roi_targets" in task.stages and "proposals" not in task.stages:
        stored = ShardFile(location, files.table_file("proposals", task.number))
        reuse = stored.read(), stored.stamp

    for stage, table, problems, stamp, seconds in compute_shard(recipe, task.entries, task.stages, reuse):
        started = time.perf_counter()
        if not len(table) and task.stored_rows.get(stage, 0) >= FEW_ROWS:
            cause = next(
                (f" ({each.file}: {each.detail})" for each in problems if each.action == "rejection"), ""
            )
            raise RpnprepError(
                f"all its inputs were rejected{cause}, so its stored {stage} were kept; "
                "if this is meant, pass --replace"
            )
        columns = {field: [row[place] for row in problems] for place, field in enumerate(Problem._fields)}
        problems_table = to_table("problems", columns) if files.has_problems_file(stage, stamp) else None
        # Stored RoI targets go before the proposals do, since their ranks are of the old ones.
        tables = {files.table_file("roi_targets", task.number): None} if stage == "proposals" else {}
        tables[files.problems_file(stage, task.number)] = problems_table
        tables[files.table_file(stage, task.number)] = table
        contents = {
            name: None if each is None else files.encode(each, stamp) for name, each in tables.items()
        }
        for name, content in contents.items():
            result.changes.append((name, None if content is None else location.stage(name, content)))
            if content is not None:
                result.receipts[name] = files.receipt_for(content, stamp)
        result.counts[stage], result.seconds[stage] = stamp.counts, seconds
        result.devices.update(stamp.devices)
        result.seconds["writing"] += time.perf_counter() - started
