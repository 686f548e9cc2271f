"""One shard's work, wherever it runs: read the inputs, compute, and write the files."""

import ctypes
import platform
import time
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


class Task(NamedTuple):
    recipe: Recipe
    location: Location
    number: int
    entries: list[Entry]
    stages: tuple[str, ...]
    stored_rows: dict[str, int]  # by stage: those that must not all be replaced by rejections


class Result(NamedTuple):
    """What the driver gets back: a few numbers, never rows."""

    number: int
    counts: dict[str, dict[str, int]]  # by finished stage
    receipts: dict[str, Receipt]
    seconds: dict[str, float]
    failure: str | None = None


def run_task(task: Task, device: str) -> Result:
    """Raises OutputError if the output cannot be written, since then no other shard can be either."""
    _keep_freed_memory()
    result = Result(task.number, {}, {}, {"writing": 0.0})
    try:
        _compute_and_write(task._replace(recipe=task.recipe._replace(device=device)), result)
    except Damaged as error:
        return result._replace(failure=str(error))
    except OutputError:
        raise
    except RpnprepError as error:
        return result._replace(failure=str(error))
    except Exception as error:  # such as a user's model; it would fail again, so it is reported, not retried
        return result._replace(failure=f"{type(error).__name__}: {error}")
    return result


@cache
def _keep_freed_memory() -> None:
    """glibc would return each batch's memory to the system, and faulting it in again is a third of a job."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 1 << 30)
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows


def _compute_and_write(task: Task, result: Result) -> None:
    from rpnprep.stages.shard import compute_shard  # loads Numba, which a driver may never need

    location, reuse = task.location, None
    if "roi_targets" in task.stages and "proposals" not in task.stages:
        stored = ShardFile(location, files.table_file("proposals", task.number))
        reuse = stored.read(), stored.stamp

    for stage, table, problems, stamp, seconds in compute_shard(
        task.recipe, task.entries, task.stages, reuse
    ):
        started = time.perf_counter()
        if not len(table) and task.stored_rows.get(stage, 0) >= FEW_ROWS:
            cause = next(
                (f" ({each.file}: {each.detail})" for each in problems if each.action == "rejection"), ""
            )
            raise RpnprepError(
                f"all its inputs were rejected{cause}, so its stored {stage} were kept; "
                "if this is meant, pass --replace"
            )
        if stage == "proposals":
            location.remove(
                files.table_file("roi_targets", task.number)
            )  # its ranks are of the old proposals

        name = files.problems_file(stage, task.number)
        if files.has_problems_file(stage, stamp):
            columns = {field: [row[place] for row in problems] for place, field in enumerate(Problem._fields)}
            result.receipts[name] = files.write_file(location, name, to_table("problems", columns), stamp)
        else:
            location.remove(name)
        name = files.table_file(stage, task.number)
        result.receipts[name] = files.write_file(location, name, table, stamp)
        result.counts[stage], result.seconds[stage] = stamp.counts, seconds
        result.seconds["writing"] += time.perf_counter() - started
