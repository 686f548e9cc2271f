"""The rows of the `problems` table, and a tally of them by kind."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

Action = Literal["rejection", "repair", "note"]  # gravest first


class Problem(NamedTuple):
    image_id: str
    file: str  # relative to the data or maps folder, so that moving those changes nothing
    stage: str  # the table that was being made: images, anchor_targets or proposals
    kind: str  # a short snake_case name to group by
    action: Action
    detail: str
    flipped: bool | None = None  # the variant, if only one is affected
    short_side: int | None = None


class ProblemTally:
    """Counts every problem, and keeps the first `most` of each kind."""

    def __init__(self, accept: Iterable[str], most: int | None) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.unaccepted = 0  # rejections that data.accept does not cover
        self._accept, self._most = set(accept), most
        self._examples: dict[tuple[str, str], list[Problem]] = {}
        self.unknown_classes: Counter[str] = Counter()

    def add(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            group = problem.action, problem.kind
            self.counts[group] += 1
            if self._most is None or self.counts[group] <= self._most:
                self._examples.setdefault(group, []).append(problem)
            if problem.action == "rejection":
                self.unaccepted += self._accept.isdisjoint(
                    (problem.kind, f"{problem.kind}:{problem.image_id}")
                )
            if problem.kind == "unknown_class":
                self.unknown_classes[problem.detail] += 1

    def report(self) -> list[dict[str, Any]]:
        groups = sorted(self.counts, key=lambda group: (get_args(Action).index(group[0]), group[1]))
        return [
            {
                "action": action,
                "kind": kind,
                "count": self.counts[action, kind],
                "listed": [problem._asdict() for problem in self._examples[action, kind]],
            }
            for action, kind in groups
        ]
