"""`rpnprep status`"""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from rpnprep.cli import options
from rpnprep.cli.console import as_ranges, emit, say
from rpnprep.wording import counted

if TYPE_CHECKING:
    from rpnprep.planner.plan import Plan


def status(
    target: Annotated[
        str, Argument(metavar="JOB_OR_OUT", help="A job as for `run`, or an output, for its own job.")
    ],
    data: options.Data = None,
    split: options.Split = None,
    out: options.Out = None,
    preset: options.Preset = None,
    rpn: options.Rpn = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Say which shards are stale, and why."""
    from rpnprep.config import make_job
    from rpnprep.planner.plan import make_plan
    from rpnprep.store.location import PRIVATE, Location
    from rpnprep.store.manifest import Manifest

    given = {"data": data, "split": split, "out": out, "preset": preset, "rpn": rpn}
    if "://" in target or os.path.isdir(os.path.join(target, PRIVATE)):
        stored = Manifest.require(Location(target)).job.dotted()
        job = make_job(stored | {"output.dir": target} | options.overrides(assignments, **given))
    else:
        job = options.job_from(target, assignments, **given)
    show_status(make_plan(job), as_json)


def show_status(plan: "Plan", as_json: bool) -> None:
    from rpnprep.cli.summary import introduce

    stored, numbers = plan.stored, {state.number for state in plan.shards}
    state = stored.state if stored else "new"
    emptied = [shard.number for shard in stored.shards if shard.number not in numbers] if stored else []
    dropped = [stage for stage in stored.stages if stage not in plan.manifest.stages] if stored else []
    up_to_date = state == "complete" and not (plan.work or emptied or dropped)
    if as_json:
        stale = [
            {"shard": shard.number, "images": len(shard.entries), "tables": shard.stale}
            for shard in plan.work
        ]
        place = {
            "output": plan.location.label,
            "state": state,
            "up_to_date": up_to_date,
            "shards": len(numbers),
        }
        return emit(place | {"stale": stale, "emptied": emptied, "dropped_tables": dropped})

    introduce(plan.recipe.job, plan.dataset, plan.choice)
    say(f"{plan.location.label} is {state}; {len(plan.work):,} of {counted(len(numbers), 'shard')} stale")
    groups: dict[tuple[str, str], list[int]] = {}
    for shard in plan.work:
        for why in dict.fromkeys(shard.stale.values()):
            tables = ", ".join(stage for stage, reason in shard.stale.items() if reason == why)
            groups.setdefault((tables, why), []).append(shard.number)
    for (tables, why), affected in groups.items():
        say(f"  shard {as_ranges(affected)}: {tables}: {why}")
    if emptied:
        say(f"  shard {as_ranges(emptied)}: no images left, so to be removed")
    if dropped:
        say(f"  {', '.join(dropped)}: not in this job, so to be removed")
    return say("Everything is up to date") if up_to_date else None
