"""Problems on the terminal."""

from rpnprep.cli.console import say
from rpnprep.problems import ProblemTally
from rpnprep.wording import counted


def show_problems(tally: ProblemTally, most_notes: int | None) -> None:
    """Rejections and repairs are listed as far as they were kept; notes up to `most_notes`."""
    if not tally.counts:
        say("Problems: none")
    for group in tally.report():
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
            for detail, images in tally.unknown_classes.most_common():
                say(f"  in {counted(images, 'image')}: {detail}")
