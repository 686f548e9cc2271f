"""Lines for the terminal. Names from the data stay text: no markup, and no control characters."""

import json
import sys
from collections.abc import Iterable
from dataclasses import is_dataclass
from itertools import groupby
from typing import Any


def say(line: str = "") -> None:
    print(_printable(line), flush=True)


def complain(line: str) -> None:
    print(_printable(line), file=sys.stderr, flush=True)


def emit(result: Any) -> None:
    print(json.dumps(jsonable(result), indent=2))


def jsonable(value: Any) -> Any:
    """Data classes and named tuples become objects."""
    if is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: jsonable(each) for key, each in value.items()}
    return list(map(jsonable, value)) if isinstance(value, list | tuple) else value


def _printable(line: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def as_ranges(numbers: Iterable[int]) -> str:
    """3,7-9"""
    runs = (
        [n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    )
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
