"""Compare a run's class list with the stored one. A trained model depends on the numbers."""

import json
from collections.abc import Sequence

from rpnprep.config.inputs import class_key
from rpnprep.datasets.classes import distinct_names
from rpnprep.errors import UsageError

LISTED = 8


def class_changes(stored: Sequence[str], classes: Sequence[str]) -> list[str]:
    """A phrase for each class that is new, gone, respelled or renumbered."""
    before, after = _numbers(stored), _numbers(classes)
    changes = [f"{name!r} is no longer a class" for name in stored if class_key(name) not in after]
    for number, name in enumerate(classes, 1):
        if (old := before.get(class_key(name))) is None:
            changes.append(f"{name!r} is new, as {number}")
        elif old != number:
            changes.append(f"{name!r} is {number}, and was {old}")
        elif stored[old - 1] != name:
            changes.append(f"{stored[old - 1]!r} is now spelled {name!r}")
    return changes


def check_numbers_hold(stored: Sequence[str], classes: Sequence[str]) -> None:
    """Raises UsageError if a stored class would get another number."""
    before, after = _numbers(stored), _numbers(classes)
    if all(after.get(key, number) == number for key, number in before.items()):
        return
    changes = class_changes(stored, classes)
    shown = "; ".join(changes[:LISTED]) + (
        f"; and {len(changes) - LISTED:,} more" if changes[LISTED:] else ""
    )
    keeping = json.dumps(distinct_names([*stored, *classes]), ensure_ascii=False)
    raise UsageError(
        f"the data's classes would renumber the stored ones: {shown}. Nothing was changed. Pass --replace "
        f"for the new numbers, or keep the stored ones with data.classes = {keeping}"
    )


def _numbers(classes: Sequence[str]) -> dict[str, int]:
    return {class_key(name): number for number, name in enumerate(classes, 1)}
