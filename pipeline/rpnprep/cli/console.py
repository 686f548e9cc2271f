"""Lines for the terminal. Names from the data stay text: no markup, and no control characters."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any


def say(line: str = "") -> None:
    print(_printable(line), flush=True)


def complain(line: str) -> None:
    print(_printable(line), file=sys.stderr, flush=True)


def emit(report: Any) -> None:
    print(json.dumps(report, indent=2))


def _printable(line: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def as_ranges(numbers: Iterable[int]) -> str:
    """3,7-9"""
    runs = (
        [n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    )
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


@contextmanager
def progress(total: int, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """A bar over `total` images, on a terminal only. Gives the function that advances it."""
    if not (shown and total and sys.stderr.isatty()):
        yield lambda images: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.MofNCompleteColumn(), "images", bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda images: bar.advance(task, images)
