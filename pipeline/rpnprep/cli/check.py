"""`rpnprep check`"""

from typer import Exit

from rpnprep.api.results import CheckResult
from rpnprep.cli import options
from rpnprep.cli.console import emit, say
from rpnprep.cli.problems import show_problems
from rpnprep.cli.summary import narration, show_classes
from rpnprep.support.wording import counted

SIZE_HEADINGS = "under 32 x 32", "up to 96 x 96", "larger"
NOTES_LISTED = 5


def check(
    job: options.JobOrOutput,
    data: options.Data = None,
    split: options.Split = None,
    preset: options.Preset = None,
    rpn: options.Rpn = None,
    proposals: options.Proposals = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """List every repair and rejection that a run would make; write nothing."""
    from rpnprep.api.checking import check_job

    with narration(as_json) as on_event:
        result = check_job(
            options.request(
                job, assignments, data=data, split=split, preset=preset, rpn=rpn, proposals=proposals
            ),
            on_event,
        )
    (emit if as_json else _show)(result)
    raise Exit(0 if result.ok else 1)


def _show(result: CheckResult) -> None:
    show_classes(list(result.classes), result.classes_from)
    width = max(map(len, ["class", *result.classes]))
    say(f"{'class':<{width}}{'objects':>10}" + "".join(f"{heading:>15}" for heading in SIZE_HEADINGS))
    for name, sizes in result.classes.items():
        say(f"{name:<{width}}{sum(sizes.values()):>10,}" + "".join(f"{n:>15,}" for n in sizes.values()))
    show_problems(result.problems, NOTES_LISTED)
    say(
        f"{result.usable:,} of {counted(result.images, 'image')} usable, "
        f"with {counted(result.objects, 'object')}"
    )
