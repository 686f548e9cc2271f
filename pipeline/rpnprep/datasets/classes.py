"""The class list: the job's own, or else the data set's."""

import re
from collections.abc import Iterable, Sequence

from rpnprep.config.inputs import Data, class_key
from rpnprep.datasets.problems import Finding
from rpnprep.datasets.types import Classes
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.limits import MAX_NAME_LENGTH

DONTCARE_KEY = "dontcare"
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class ClassNumbers:
    """Looks a name up as it is spelled, and else in any letter case and spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name: number for number, name in enumerate(names, 1)}
        self._folded = {class_key(name): number for name, number in reversed(self._exact.items())}

    def get(self, name: str) -> int | None:
        return self._exact.get(name) or self._folded.get(class_key(name))


def choose_classes(own: Classes, data: Data) -> Classes:
    """They depend on the job and the data, never on earlier runs."""
    if data.classes is None:
        return own
    numbers = ClassNumbers(data.classes)
    taken: dict[int, tuple[str, str | None]] = {}
    for name, category_id in zip(own.names, own.ids, strict=False):
        if number := numbers.get(name):
            if number in taken:
                both = f"{taken[number][0]!r} and {name!r}"
                raise UsageError(f"data.classes: {own.source} has two classes, {both}; list both")
            taken[number] = name, category_id
    ids = tuple(taken[number][1] if number in taken else None for number in range(1, len(data.classes) + 1))
    return Classes(data.classes, "data.classes", ids)


def check_name(name: str) -> str:
    """The name's `class_key`. Raises Rejection if it cannot be a class."""
    if len(name) > MAX_NAME_LENGTH:
        raise Rejection("too_large", f"a name has {len(name):,} characters; the limit is {MAX_NAME_LENGTH:,}")
    key = class_key(name)
    if not key:
        raise Rejection("malformed", "an object's class name is blank")
    if CONTROL.search(key):
        raise Rejection("malformed", f"the class name {name!r:.60} holds a control character")
    return key


def unknown_class(name: str) -> Finding:
    return "unknown_class", "rejection", f"class {class_key(name)!r} is not in the class list"


def classes_by_name(names: Iterable[str]) -> tuple[str, ...]:
    """For a format without a list: the names in lower case, so that no one file's spelling decides."""
    return tuple(sorted({class_key(name) for name in names} - {DONTCARE_KEY}))
