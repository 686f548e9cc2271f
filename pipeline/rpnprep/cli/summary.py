"""What a run says before it starts, and when it is over."""

from collections import Counter
from typing import Any

from rpnprep.cli.console import as_ranges, complain, say
from rpnprep.cli.problems import show_problems
from rpnprep.config import Job
from rpnprep.datasets import Dataset
from rpnprep.executor.run import Outcome
from rpnprep.planner.forecast import MEASURES
from rpnprep.planner.plan import Plan
from rpnprep.problems import Problem, ProblemTally
from rpnprep.rpn.resolve import Choice
from rpnprep.store import files
from rpnprep.wording import counted

EXAMPLES = 10  # problems of one kind, or failed shards, that a run lists


def introduce(job: Job, dataset: Dataset, choice: Choice) -> None:
    size = f"{counted(len(dataset.entries), 'image')}, preset {job.preset}"
    if dataset.is_sample:
        say(f"No data was given, so this is the built-in {dataset.format} sample: {size}")
    else:
        say(f"Data: {dataset.root}, {dataset.format} {'+'.join(dataset.splits)}, {size}")
    say(f"RPN: {choice.source.name}" if choice.source else f"Anchor targets only, because {choice.why_none}")


def show_class_changes(plan: Plan) -> None:
    for change in plan.class_changes:
        say(f"Classes: {change}")


def stored_problems(plan: Plan) -> ProblemTally:
    """Those of the whole output, not just of this run: an unmended rejection fails every run alike."""
    tally = ProblemTally(plan.recipe.job.data.accept, EXAMPLES)
    for state in plan.shards:
        for stage, counts in state.counts.items():
            if counts["problems"] and stage not in state.stale:
                table = files.ShardFile(plan.location, files.problems_file(stage, state.number)).read()
                tally.add(Problem(**row) for row in table.to_pylist())
    return tally


def summarize(plan: Plan, outcome: Outcome, problems: ProblemTally, seconds: float) -> dict[str, Any]:
    totals: dict[str, Counter[str]] = {stage: Counter() for stage in plan.manifest.stages}
    for state in plan.shards:
        for stage in state.counts.keys() - state.stale.keys():
            size = state.receipts[files.table_file(stage, state.number)].size
            totals[stage].update(state.counts[stage], bytes=size)
    found = totals.get("proposals", Counter())
    return {
        "output": plan.location.label,
        "state": outcome.state,
        "ran": _ran(outcome),
        "shards": len(plan.shards),
        "redone": [state.number for state in plan.work if not state.stale],
        "failed": [{"shard": number, **each._asdict()} for number, each in sorted(outcome.failures.items())],
        "images": totals["images"]["images"],
        "objects": totals["images"]["objects"],
        "tables": {
            stage: {"rows": total["rows"], "bytes": total["bytes"]} for stage, total in totals.items()
        },
        "rpn": plan.manifest.rpn,
        "rpn_rows": outcome.rpn_rows,
        "removed": {measure: outcome.removed[measure] for measure in MEASURES},
        "class_changes": plan.class_changes,
        "recall": {
            iou: found[f"found at {iou}"] / found["sought"] for iou in ("0.5", "0.7") if found["sought"]
        },
        "problems": problems.report(),
        "stage_seconds": dict(outcome.seconds),
        "seconds": seconds,
    }


def _ran(outcome: Outcome) -> dict[str, Any] | None:
    """The workers that were asked for, and the devices that did the work."""
    if (asked := outcome.placement) is None:
        return None
    return {
        "device": "cuda" if any(kernels != "cpu" for kernels, _ in outcome.devices) else "cpu",
        "workers": asked.gpu_workers or asked.cpu_workers,
        "gpus": asked.gpus,
        "cpu_workers": asked.cpu_workers if asked.gpu_workers else 0,
        "devices": [
            {"kernels": kernels, "rpn": rpn, "shards": shards}
            for (kernels, rpn), shards in outcome.devices.most_common()
        ],
    }


def show_summary(summary: dict[str, Any], problems: ProblemTally) -> None:
    say(f"{'':<15}{'rows':>12}{'bytes':>16}{'worker seconds':>16}")
    for name in *summary["tables"], "writing":
        table, seconds = summary["tables"].get(name), summary["stage_seconds"].get(name)
        sizes = f"{table['rows']:>12,}{table['bytes']:>16,}" if table else " " * 28
        if table or seconds:
            say(f"{name:<15}{sizes}{f'{seconds:.2f}' if seconds else '-':>16}")
    for used in summary["ran"]["devices"] if summary["ran"] else ():
        rpn = f", RPN on {used['rpn']}" if used["rpn"] else ""
        say(f"{counted(used['shards'], 'shard')}: kernels on {used['kernels']}{rpn}")
    if summary["ran"] and "proposals" in summary["tables"]:
        say(f"Rows of proposals: {summary['rpn_rows']:,} new, of {summary['tables']['proposals']['rows']:,}")
    if removed := [f"{MEASURES[key]}: {count:,}" for key, count in summary["removed"].items() if count]:
        say(f"Removed {'; '.join(removed)}")
    if summary["recall"]:
        recalls = ", ".join(f"{share:.3f} at IoU {iou}" for iou, share in summary["recall"].items())
        say(f"Recall of non-difficult objects by {summary['rpn']}: {recalls}")
    show_problems(problems, most_notes=1)

    by_cause: dict[str, list[int]] = {}
    for failure in summary["failed"]:
        by_cause.setdefault(failure["cause"], []).append(failure["shard"])
    tracebacks = {failure["cause"]: failure["traceback"] or "" for failure in summary["failed"]}
    for cause, numbers in list(by_cause.items())[:EXAMPLES]:
        for line in tracebacks[cause].splitlines():
            complain(line)
        complain(f"error: shard {as_ranges(numbers)} failed: {cause}")
    state = "" if summary["state"] == "complete" else f", and is {summary['state']}"
    say(
        f"{summary['output']} holds {counted(summary['images'], 'image')} and "
        f"{counted(summary['objects'], 'object')}{state}. "
        f"Wrote {len(summary['redone']):,} of {counted(summary['shards'], 'shard')} "
        f"in {summary['seconds']:.1f} s."
    )
