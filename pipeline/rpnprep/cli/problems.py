"""Problems, grouped by kind for the terminal and for scripts."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from rpnprep.cli.console import counted, say
from rpnprep.problems import Problem

ACTIONS = ("rejection", "repair", "note")


class ProblemTally:
    """Counts every problem, and keeps the first `most` of each kind."""

    def __init__(self, accept: Iterable[str], most: int | None) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self.unaccepted = 0  # rejections that data.accept does not cover
        self._accept, self._most = set(accept), most
        self._examples: dict[tuple[str, str], list[Problem]] = {}
        self._unknown_classes: Counter[str] = Counter()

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
                self._unknown_classes[problem.detail] += 1

    def report(self) -> list[dict[str, Any]]:
        groups = sorted(self.counts, key=lambda group: (ACTIONS.index(group[0]), group[1]))
        return [
            {
                "action": action,
                "kind": kind,
                "count": self.counts[action, kind],
                "listed": [problem._asdict() for problem in self._examples[action, kind]],
            }
            for action, kind in groups
        ]

    def show(self, most_notes: int | None) -> None:
        """Rejections and repairs are listed as far as they were kept; notes up to `most_notes`."""
        if not self.counts:
            say("Problems: none")
        for group in self.report():
            say(f"{counted(group['count'], group['action'])}: {group['kind']}")
            listed = group["listed"][: most_notes if group["action"] == "note" else None]
            for problem in listed:
                where = problem["file"] + (
                    "" if problem["image_id"] in problem["file"] else f", image {problem['image_id']}"
                )
                say(f"  {where}{' (flipped)' if problem['flipped'] else ''}: {problem['detail']}")
            if group["count"] > len(listed):
                say(f"  and {group['count'] - len(listed):,} more")
            if group["kind"] == "unknown_class":
                for detail, images in self._unknown_classes.most_common():
                    say(f"  in {counted(images, 'image')}: {detail}")
