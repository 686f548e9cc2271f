"""Numbers and flags as annotation files spell them, and how many objects they may hold."""

import math
from typing import Any

from rpnprep.datasets.filesystem import text_lines
from rpnprep.errors import Rejection
from rpnprep.support.limits import MAX_OBJECTS

FLAGS = {"": False, "none": False, "unspecified": False}
FLAGS |= dict.fromkeys(("0", "0.0", "false", "no"), False) | dict.fromkeys(("1", "1.0", "true", "yes"), True)


def check_count(objects: int) -> None:
    """Parsers call this before they read the objects, so that the refusal is quick."""
    if objects > MAX_OBJECTS:
        raise Rejection("too_large", f"it has {objects:,} objects, and the limit is {MAX_OBJECTS:,}")


def rows(content: bytes) -> list[tuple[str, list[str]]]:
    """The objects of a text file, each as where it stands and its fields."""
    lines = text_lines(content)
    check_count(len(lines) - lines.count(""))
    return [(f"line {row}", line.split()) for row, line in enumerate(lines, 1) if line]


def number(value: Any, what: str) -> float:
    """`value` as a finite number. `what` names it in the rejection."""
    try:
        if math.isfinite(result := float(value)) and not isinstance(value, bool):
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    if value is None:
        raise Rejection("bad_number", f"{what} is missing")
    hint = "; write decimals with a point and no separators" if "," in str(value) else ""
    raise Rejection("bad_number", f"{what} is {value!r:.60}, which is not a finite number{hint}")


def side(value: Any, what: str) -> float:
    """An image's width or height; 0 if it was left blank."""
    return number(value, what) if value is not None and str(value).strip() else 0.0


def flag(value: Any, what: str) -> bool:
    result = FLAGS.get(str(value).strip().lower())
    if result is None:
        raise Rejection("bad_number", f"{what} is {value!r:.60}, which is neither 0 nor 1")
    return result
