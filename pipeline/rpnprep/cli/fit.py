"""`rpnprep fit`"""

import shlex
from typing import Annotated

from typer import Exit, Option

from rpnprep.cli import options
from rpnprep.cli.console import emit, say
from rpnprep.cli.problems import show_problems
from rpnprep.cli.summary import by_iou, narration
from rpnprep.support.wording import counted


def fit(
    job: options.JobOrOutput,
    to: Annotated[str, Option(metavar="FILE.onnx", help="The RPN to write, for --rpn.")],
    data: options.Data = None,
    split: options.Split = None,
    preset: options.Preset = None,
    device: Annotated[
        str | None, Option(metavar="auto|cpu|cuda", help="Default: a GPU, if there is one.")
    ] = None,
    assignments: options.Set = None,
    epochs: Annotated[
        int | None, Option(metavar="N", help="Default: 12; more for few images, fewer for many.")
    ] = None,
    disk: Annotated[float, Option(metavar="GB", help="The most that features take in TMPDIR.")] = 4,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Do not start from builtin's head.")] = False,
    replace: Annotated[bool, Option("--replace", help="Overwrite the file if it exists.")] = False,
    as_json: options.Json = False,
) -> None:
    """Train the built-in RPN's head on your own annotations, and score it on held-out images."""
    from rpnprep.api.fitting import fit_job

    request = options.request(job, assignments, data=data, split=split, preset=preset, device=device)
    with narration(as_json) as on_event:
        result = fit_job(request, to, epochs, disk, from_scratch, replace, on_event)
    if as_json:
        emit(result)
    else:
        if result.problems:
            show_problems(result.problems, None)
        say(
            f"Trained for {counted(result.epochs, 'epoch')} on {counted(result.images, 'image')}, "
            f"at about {result.pixels:,} pixels, on the {result.device}"
        )
        say(f"Recall at 300 proposals on {counted(len(result.held_out), 'held-out image')}:")
        say(f"  before: {by_iou(result.recall_before)}, by {result.compared_with}")
        say(f"  after:  {by_iou(result.recall_after)}")
        if sum(result.recall_after.values()) <= sum(result.recall_before.values()):
            say(f"On these, it is no better than {result.compared_with}.")
        say(
            f"Wrote {to} in {result.seconds:.0f} s. To use it, under any preset, pass --rpn {shlex.quote(to)}"
        )
    raise Exit(1 if any(group.unaccepted for group in result.problems) else 0)
