"""Problems on the terminal."""

from typing import TYPE_CHECKING

from rpnprep.cli.console import say
from rpnprep.support.wording import counted

if TYPE_CHECKING:
    from rpnprep.datasets.problems import ProblemGroup


def show_problems(groups: "list[ProblemGroup]", most_notes: int | None) -> None:
    """Rejections and repairs are listed as far as they were kept; notes up to `most_notes`."""
    if not groups:
        say("Problems: none")
    for group in groups:
        say(f"{counted(group.count, group.action)}: {group.kind}")
        listed = group.listed[: most_notes if group.action == "note" else None]
        for problem in listed:
            image = "" if problem.image_id in problem.file else f", image {problem.image_id}"
            say(f"  {problem.file}{image}{' (flipped)' if problem.flipped else ''}: {problem.detail}")
        if group.count > len(listed):
            say(f"  and {group.count - len(listed):,} more")
        for detail, images in group.unknown_classes.items():
            say(f"  in {counted(images, 'image')}: {detail}")
