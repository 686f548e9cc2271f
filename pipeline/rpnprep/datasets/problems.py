"""The rows of the `problems` table, and a tally of them by kind."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

Action = Literal["rejection", "repair", "note"]  # gravest first
Finding = tuple[str, Action, str]  # a problem's kind, action and detail


class Problem(NamedTuple):
    image_id: str
    file: str  # relative to the data or maps folder, so that moving those changes nothing
    stage: str  # the table that was being made: images, anchor_targets or proposals
    kind: str  # a short snake_case name to group by
    action: Action
    detail: str
    flipped: bool | None = None  # the variant, if only one is affected
    short_side: int | None = None


class ProblemGroup(NamedTuple):
    """The problems of one kind."""

    action: Action
    kind: str
    count: int  # type: ignore[assignment]
    unaccepted: int  # rejections that `data.accept` does not cover
    listed: list[Problem]  # all of them, or the first few
    unknown_classes: dict[str, int]  # for the kind `unknown_class`: how many images have each detail


class ProblemTally:
    """Counts every problem, and keeps the first `most` of each kind."""

    def __init__(self, accept: Iterable[str], most: int | None) -> None:
        self._accept = set(accept)
        self._most = most
        self._counts: Counter[tuple[Action, str]] = Counter()
        self._unaccepted: Counter[tuple[Action, str]] = Counter()
        self._listed: dict[tuple[Action, str], list[Problem]] = {}
        self._unknown_classes: Counter[str] = Counter()

    def add(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            group = problem.action, problem.kind
            self._counts[group] += 1
            if self._most is None or self._counts[group] <= self._most:
                self._listed.setdefault(group, []).append(problem)
            if problem.action == "rejection":
                self._unaccepted[group] += self._accept.isdisjoint(
                    (problem.kind, f"{problem.kind}:{problem.image_id}")
                )
            if problem.kind == "unknown_class":
                self._unknown_classes[problem.detail] += 1

    def groups(self) -> list[ProblemGroup]:
        """The gravest first."""
        return [
            ProblemGroup(
                *group,
                self._counts[group],
                self._unaccepted[group],
                self._listed[group],
                dict(self._unknown_classes.most_common()) if group[1] == "unknown_class" else {},
            )
            for group in sorted(self._counts, key=lambda group: (get_args(Action).index(group[0]), group[1]))
        ]


def count_unaccepted(groups: Iterable[ProblemGroup]) -> int:
    return sum(group.unaccepted for group in groups)
