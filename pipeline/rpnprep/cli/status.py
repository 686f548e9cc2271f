"""`rpnprep status`"""

from typing import TYPE_CHECKING

from rpnprep.cli import options
from rpnprep.cli.console import as_ranges, emit, say
from rpnprep.wording import counted

if TYPE_CHECKING:
    from rpnprep.planner.plan import Plan


def status(
    target: options.JobOrOutput,
    data: options.Data = None,
    split: options.Split = None,
    out: options.Out = None,
    preset: options.Preset = None,
    rpn: options.Rpn = None,
    assignments: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Say which shards are stale, and why."""
    from rpnprep.planner.plan import make_plan

    given = {"data": data, "split": split, "out": out, "preset": preset, "rpn": rpn}
    job, named = options.job_or_recorded(target, assignments, **given)
    show_status(make_plan(job, named=named), as_json)


def show_status(plan: "Plan", as_json: bool) -> None:
    from rpnprep.cli.summary import introduce, show_class_changes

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
        changes = {
            "class_changes": plan.class_changes,
            "rpn_rows": plan.rpn_rows if plan.choice.source else 0,
        }
        return emit(place | {"stale": stale, "emptied": emptied, "dropped_tables": dropped} | changes)

    introduce(plan.recipe.job, plan.dataset, plan.choice)
    show_class_changes(plan)
    say(f"{plan.location.label} is {state}; {len(plan.work):,} of {counted(len(numbers), 'shard')} stale")
    groups: dict[tuple[str, str], list[int]] = {}
    for shard in plan.work:
        for why in dict.fromkeys(shard.stale.values()):
            tables = ", ".join(stage for stage, reason in shard.stale.items() if reason == why)
            groups.setdefault((tables, why), []).append(shard.number)
    for (tables, why), affected in groups.items():
        say(f"  shard {as_ranges(affected)}: {tables}: {why}")
    if plan.work and plan.choice.source:
        say(f"  the RPN is needed for {counted(plan.rpn_rows, 'row')}")
    if emptied:
        say(f"  shard {as_ranges(emptied)}: no images left, so to be removed")
    if dropped:
        say(f"  {', '.join(dropped)}: not in this job, so to be removed")
    return say("Everything is up to date") if up_to_date else None
