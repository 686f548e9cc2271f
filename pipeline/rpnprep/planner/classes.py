"""Compare a run's class list with the stored one. A trained model depends on the numbers."""

import json
from collections.abc import Sequence

from rpnprep.datasets.classes import ClassNumbers
from rpnprep.errors import UsageError

LISTED = 8


def class_changes(stored: Sequence[str], classes: Sequence[str]) -> list[str]:
    """A phrase for each class that is new, gone, respelled or renumbered."""
    before = _stored_numbers(stored, classes)
    kept = set(before.values())
    changes = [f"{name!r} is no longer a class" for old, name in enumerate(stored, 1) if old not in kept]
    for number, name in enumerate(classes, 1):
        if (old := before.get(number)) is None:
            changes.append(f"{name!r} is new, as {number}")
        elif old != number:
            changes.append(f"{name!r} is {number}, and was {old}")
        elif stored[old - 1] != name:
            changes.append(f"{stored[old - 1]!r} is now spelled {name!r}")
    return changes


def check_numbers_hold(stored: Sequence[str], classes: Sequence[str]) -> None:
    """Raises UsageError if a stored class would get another number."""
    before = _stored_numbers(stored, classes)
    if all(number == old for number, old in before.items()):
        return
    changes = class_changes(stored, classes)
    shown = "; ".join(changes[:LISTED]) + (
        f"; and {len(changes) - LISTED:,} more" if changes[LISTED:] else ""
    )
    new = [name for number, name in enumerate(classes, 1) if number not in before]
    keeping = json.dumps([*stored, *new], ensure_ascii=False)
    raise UsageError(
        f"the data's classes would renumber the stored ones: {shown}. Nothing was changed. Pass --replace "
        f"for the new numbers, or keep the stored ones with data.classes = {keeping}"
    )


def _stored_numbers(stored: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """By a class's number now, the one that it had."""
    numbers = ClassNumbers(classes)
    return {number: old for old, name in enumerate(stored, 1) if (number := numbers.get(name))}
