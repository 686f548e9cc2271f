"""`rpnprep run`"""

from typing import Annotated

from typer import Exit, Option

from rpnprep.cli import options
from rpnprep.cli.console import complain, emit
from rpnprep.cli.status import show_status
from rpnprep.cli.summary import narration, show_summary


def run(
    job: options.JobOrOutput,
    data: options.Data = None,
    split: options.Split = None,
    out: options.Out = None,
    preset: options.Preset = None,
    rpn: options.Rpn = None,
    proposals: options.Proposals = None,
    device: Annotated[
        str | None, Option(metavar="auto|cpu|cuda", help="Default: a GPU, where it works and saves time.")
    ] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Ray workers; 0 runs in-process.")] = None,
    address: Annotated[
        str | None, Option(metavar="RAY", help="A running Ray cluster. Default: RAY_ADDRESS.")
    ] = None,
    assignments: options.Set = None,
    shards: Annotated[str | None, Option(metavar="3,7-9", help="Redo these shards, and no others.")] = None,
    force: Annotated[bool, Option("--force", help="Redo every shard, stale or not.")] = False,
    replace: options.Replace = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what is stale and why; write nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    """Compute the shards that are missing or stale."""
    from rpnprep.api.planning import plan_run, plan_status
    from rpnprep.api.running import run_job

    where = {"device": device, "workers": workers, "address": address}
    request = options.request(
        job,
        assignments,
        data=data,
        split=split,
        out=out,
        preset=preset,
        rpn=rpn,
        proposals=proposals,
        **where,
    )
    chosen = None if shards is None else options.parse_shards(shards)
    if dry_run:
        return show_status(plan_status(plan_run(request, chosen, force, replace)), as_json)
    try:
        with narration(as_json) as on_event:
            result = run_job(request, chosen, force, replace, on_event)
    except KeyboardInterrupt:
        complain("Stopped. Finished shards are kept; run the same command to go on.")
        raise Exit(130) from None
    (emit if as_json else show_summary)(result)
    raise Exit(0 if result.ok else 1)
