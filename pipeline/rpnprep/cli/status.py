"""`rpnprep status`"""

from rpnprep.api.results import Status
from rpnprep.cli import options
from rpnprep.cli.console import as_ranges, emit, say
from rpnprep.cli.summary import introduce
from rpnprep.support.wording import counted


def status(
    target: options.JobOrOutput,
    data: options.Data = None,
    split: options.Split = None,
    out: options.Out = None,
    preset: options.Preset = None,
    rpn: options.Rpn = None,
    proposals: options.Proposals = None,
    assignments: options.Set = None,
    replace: options.Replace = False,
    as_json: options.Json = False,
) -> None:
    """Say which shards are stale, and why."""
    from rpnprep.api.planning import job_status

    request = options.request(
        target, assignments, data=data, split=split, out=out, preset=preset, rpn=rpn, proposals=proposals
    )
    show_status(job_status(request, replace), as_json)


def show_status(status: Status, as_json: bool) -> None:
    if as_json:
        return emit(status)
    introduce(status.inputs, status.class_changes)
    say(
        f"{status.output} is {status.state}; {len(status.stale):,} of {counted(status.shards, 'shard')} stale"
    )
    groups: dict[tuple[str, str], list[int]] = {}
    for stale in status.stale:
        for why in dict.fromkeys(stale.tables.values()):
            tables = ", ".join(table for table, reason in stale.tables.items() if reason == why)
            groups.setdefault((tables, why), []).append(stale.shard)
    for (tables, why), affected in groups.items():
        say(f"  shard {as_ranges(affected)}: {tables}: {why}")
    if status.stale and status.inputs.rpn:
        say(f"  the RPN is needed for {counted(status.rpn_rows, 'row')}")
    if status.emptied:
        say(f"  shard {as_ranges(status.emptied)}: no images left, so to be removed")
    if status.dropped_tables:
        say(f"  {', '.join(status.dropped_tables)}: not in this job, so to be removed")
    return say("Everything is up to date") if status.up_to_date else None
