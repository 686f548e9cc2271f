"""Numbers and flags as annotation files spell them."""

import math
from typing import Any

from rpnprep.errors import Rejection

FLAGS = {"": False, "none": False, "unspecified": False}
FLAGS |= dict.fromkeys(("0", "0.0", "false", "no"), False) | dict.fromkeys(("1", "1.0", "true", "yes"), True)


def number(value: Any, what: str) -> float:
    """`value` as a finite number. `what` names it in the rejection."""
    try:
        if math.isfinite(result := float(value)):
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
