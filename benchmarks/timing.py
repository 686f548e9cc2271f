"""Time two ways of doing the same work, and lay out the results."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

Work = Callable[[], object]


class Row(NamedTuple):
    work: str
    ours: float  # seconds for one item, like `theirs`
    peer: str = ""
    theirs: float | None = None
    target: float | None = None  # the least ratio that the project aims for

    def __str__(self) -> str:
        line = f"{self.work:<62}{_duration(self.ours):>10}"
        if self.theirs is None:
            return line
        ratio = self.theirs / self.ours
        verdict = (
            ""
            if self.target is None
            else f"  {'meets' if ratio >= self.target else 'MISSES'} {self.target:g}x"
        )
        return f"{line}  {self.peer:<22}{_duration(self.theirs):>10}{ratio:>8.1f}x{verdict}"


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def each_of(works: Sequence[Work]) -> Work:
    def in_turn() -> None:
        for work in works:
            work()

    return in_turn


def race(works: Sequence[Work], items: int = 1, rounds: int = 15, least: float = 0.05) -> list[float]:
    """Median seconds an item for each of `works`, which are warmed up and then take turns.

    A turn repeats its work for at least `least` seconds.
    """
    for work in works:
        work()
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, samples, strict=True):
            calls = 0
            started = time.perf_counter()
            while (elapsed := time.perf_counter() - started) < least or not calls:
                work()
                calls += 1
            own.append(elapsed / calls / items)
    return [statistics.median(own) for own in samples]
