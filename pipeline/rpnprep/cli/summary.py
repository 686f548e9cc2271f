"""What a command says as it goes, and what a run says when it is over."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from rpnprep.api.progress import progress_bar
from rpnprep.api.results import Event, JobInputs, Listener, RunResult, Started, Status
from rpnprep.cli.console import as_ranges, complain, say
from rpnprep.cli.problems import show_problems
from rpnprep.support.wording import counted, listed

CAUSES_LISTED = 10  # of failed shards
REMOVED = {"proposals": "rows of proposals"}


@contextmanager
def narration(as_json: bool) -> Iterator[Listener]:
    """Under --json nothing else may reach stdout, where Ray and models print too."""
    if as_json:
        with redirect_stdout(sys.stderr):
            yield lambda event: None
        return

    step = ""

    def on_event(event: Event) -> None:
        nonlocal step
        if isinstance(event, JobInputs):
            introduce(event)
        elif isinstance(event, Status):
            introduce(event.inputs, event.class_changes)
            if not (event.stale or event.emptied or event.dropped_tables):
                say("Every shard is up to date")
        elif isinstance(event, Started):
            say(f"Computing {event.shards:,} of {counted(event.total_shards, 'shard')} {event.where}")
        else:
            if event.step and event.step != step and not sys.stderr.isatty():
                say(f"{event.step.capitalize()}: {counted(event.total, 'image')}")
            step = event.step
            advance(event)

    with progress_bar(sys.stderr.isatty()) as advance:
        yield on_event


def introduce(inputs: JobInputs, class_changes: list[str] | None = None) -> None:
    size = f"{counted(inputs.images, 'image')}, preset {inputs.preset}"
    if inputs.is_sample:
        say(f"No data was given, so this is the built-in {inputs.format} sample: {size}")
    else:
        say(f"Data: {inputs.data}, {inputs.format} {'+'.join(inputs.splits)}, {size}")
    fed = f", fed {inputs.fed}" if inputs.fed else ""
    say(f"RPN: {inputs.rpn}{fed}" if inputs.rpn else f"Anchor targets only, because {inputs.why_no_rpn}")
    for change in class_changes or ():
        say(f"Classes: {change}")


def show_classes(names: Sequence[str], source: str) -> None:
    numbered = [f"{number} {name}" for number, name in enumerate(names, 1)]
    say(f"Classes, from {source}: {listed(numbered) or 'none'}")


def show_summary(result: RunResult) -> None:
    say(f"{'':<15}{'rows':>12}{'bytes':>16}{'worker seconds':>16}")
    for name in *result.tables, "writing":
        table = result.tables.get(name)
        seconds = result.stage_seconds.get(name)
        sizes = f"{table.rows:>12,}{table.bytes:>16,}" if table else " " * 28
        if table or seconds:
            say(f"{name:<15}{sizes}{f'{seconds:.2f}' if seconds else '-':>16}")
    for used in result.ran.devices if result.ran else ():
        rpn = f", RPN on {used.rpn}" if used.rpn else ""
        say(f"{counted(used.shards, 'shard')}: kernels on {used.kernels}{rpn}")
    if result.ran and "proposals" in result.tables:
        say(f"Rows of proposals: {result.rpn_rows:,} new, of {result.tables['proposals'].rows:,}")
    if removed := [f"{REMOVED.get(key, key)}: {count:,}" for key, count in result.removed.items() if count]:
        say(f"Removed {'; '.join(removed)}")
    if result.recall:
        say(f"Recall of non-difficult objects by {result.rpn}: {by_iou(result.recall)}")
    if result.advice:
        say(result.advice)
    show_classes(result.classes, result.classes_from)
    show_problems(result.problems, most_notes=1)
    _show_failures(result)
    state = "" if result.state == "complete" else f", and is {result.state}"
    say(
        f"{result.output} holds {counted(result.images, 'image')} and "
        f"{counted(result.objects, 'object')}{state}. "
        f"Wrote {len(result.redone):,} of {counted(result.shards, 'shard')} in {result.seconds:.1f} s."
    )


def by_iou(recall: dict[str, float]) -> str:
    return ", ".join(f"{share:.3f} at IoU {iou}" for iou, share in recall.items())


def _show_failures(result: RunResult) -> None:
    by_cause: dict[str, list[int]] = {}
    for failure in result.failed:
        by_cause.setdefault(failure.cause, []).append(failure.shard)
    tracebacks = {failure.cause: failure.traceback or "" for failure in result.failed}
    for cause, numbers in list(by_cause.items())[:CAUSES_LISTED]:
        for line in tracebacks[cause].splitlines():
            complain(line)
        complain(f"error: shard {as_ranges(numbers)} failed: {cause}")
