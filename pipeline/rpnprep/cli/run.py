"""`rpnprep run`"""

import sys
import time
from contextlib import nullcontext, redirect_stdout
from typing import Annotated

from typer import Exit, Option

from rpnprep.cli import options
from rpnprep.cli.console import complain, emit, progress, say
from rpnprep.cli.status import show_status
from rpnprep.wording import counted


def run(
    job: options.JobOrOutput,
    data: options.Data = None,
    split: options.Split = None,
    out: options.Out = None,
    preset: options.Preset = None,
    rpn: options.Rpn = None,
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
    replace: Annotated[bool, Option("--replace", help="Go ahead where a run would be refused.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what is stale and why; write nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    """Compute the shards that are missing or stale."""
    started = time.perf_counter()
    from rpnprep.cli import summary
    from rpnprep.executor.placement import Placement, check_device
    from rpnprep.executor.run import run_plan
    from rpnprep.planner.plan import make_plan

    where = {"device": device, "workers": workers, "address": address}
    settings, named = options.job_or_recorded(
        job, assignments, data=data, split=split, out=out, preset=preset, rpn=rpn, **where
    )
    check_device(settings.run)
    chosen = None if shards is None else options.parse_shards(shards)
    plan = make_plan(settings, chosen=chosen, force=force, replace=replace, named=named)
    if dry_run:
        return show_status(plan, as_json)

    def tell(line: str) -> None:
        if not as_json:
            say(line)

    def announce(placement: Placement) -> None:
        tell(f"Computing {len(plan.work):,} of {counted(len(plan.shards), 'shard')} {placement}")

    if not as_json:
        summary.introduce(settings, plan.dataset, plan.choice)
        summary.show_class_changes(plan)
    if not plan.work and not any(state.removals for state in plan.found):
        tell("Every shard is up to date")
    try:
        with (
            redirect_stdout(sys.stderr) if as_json else nullcontext(),  # Ray and models print there too
            progress(sum(len(state.entries) for state in plan.work), shown=not as_json) as advance,
        ):
            outcome = run_plan(plan, announce, lambda state: advance(len(state.entries)))
    except KeyboardInterrupt:
        complain("Stopped. Finished shards are kept; run the same command to go on.")
        raise Exit(130) from None

    problems = summary.stored_problems(plan)
    report = summary.summarize(plan, outcome, problems, time.perf_counter() - started)
    if as_json:
        emit(report)
    else:
        summary.show_summary(report, problems)
    raise Exit(1 if outcome.failures or problems.unaccepted else 0)
