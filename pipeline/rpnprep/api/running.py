"""`run`, in this process: plan, execute, and sum up the output."""

import time
from collections import Counter

from rpnprep.api.planning import plan_run, plan_status
from rpnprep.api.request import JobRequest
from rpnprep.api.results import (
    DevicesUsed,
    FailedShard,
    Listener,
    Progress,
    RunResult,
    Started,
    TableSize,
    Workers,
)
from rpnprep.config.advice import advice_on_recall
from rpnprep.datasets.problems import ProblemTally, count_unaccepted
from rpnprep.executor.placement import Placement
from rpnprep.executor.run import Outcome, run_plan
from rpnprep.planner.forecast import MEASURES
from rpnprep.planner.plan import Plan
from rpnprep.planner.staleness import ShardState
from rpnprep.store import files
from rpnprep.store.files import Counts

PROBLEMS_LISTED = 10  # of each kind


def run_job(
    request: JobRequest,
    chosen: set[int] | None = None,
    force: bool = False,
    replace: bool = False,
    on_event: Listener = lambda event: None,
) -> RunResult:
    """For a process that is rpnprep's own: a run loads the user's model, and may start Ray."""
    started = time.perf_counter()
    plan = plan_run(request, chosen, force, replace)
    on_event(plan_status(plan))
    total = sum(len(state.entries) for state in plan.work)
    done = 0

    def on_start(placement: Placement) -> None:
        on_event(Started(len(plan.work), len(plan.shards), str(placement)))
        on_event(Progress(0, total))

    def on_shard(state: ShardState) -> None:
        nonlocal done
        done += len(state.entries)
        on_event(Progress(done, total))

    return _summary(plan, run_plan(plan, on_start, on_shard), started)


def _summary(plan: Plan, outcome: Outcome, started: float) -> RunResult:
    counts: dict[str, Counter[str]] = {stage: Counter() for stage in plan.manifest.stages}
    sizes: Counter[str] = Counter()
    tally = ProblemTally(plan.resolved.job.data.accept, PROBLEMS_LISTED)
    for number, shard in outcome.shards.items():
        for stage, own in shard.current.items():
            counts[stage].update(own._asdict())
            sizes[stage] += shard.receipts[files.table_file(stage, number)].size
            if own.problems:  # of earlier runs too, so that an unmended rejection fails every run alike
                tally.add(files.read_problems(plan.location, stage, number))
    images = Counts(**counts["images"])
    recall = Counts(**counts.get("proposals", Counter())).recall
    problems = tally.groups()
    return RunResult(
        output=plan.location.label,
        ok=not (outcome.failures or count_unaccepted(problems)),
        state=outcome.state,
        ran=_workers(outcome),
        shards=len(plan.shards),
        redone=[state.number for state in plan.work if not outcome.shards[state.number].stale],
        failed=[FailedShard(number, *failure) for number, failure in sorted(outcome.failures.items())],
        images=images.images,
        objects=images.objects,
        tables={stage: TableSize(own["rows"], sizes[stage]) for stage, own in counts.items()},
        rpn=plan.manifest.rpn,
        rpn_rows=outcome.rpn_rows,
        removed={measure: outcome.removed[measure] for measure in MEASURES},
        classes=plan.dataset.classes.names,
        classes_from=plan.dataset.classes.source,
        class_changes=plan.class_changes,
        recall=recall,
        advice=" ".join(advice_on_recall(plan.resolved.job, recall.get("0.5", 1))),
        problems=problems,
        stage_seconds=dict(outcome.seconds),
        seconds=time.perf_counter() - started,
    )


def _workers(outcome: Outcome) -> Workers | None:
    if (asked := outcome.placement) is None:
        return None
    return Workers(
        device="cuda" if any(kernels != "cpu" for kernels, _ in outcome.devices) else "cpu",
        workers=asked.gpu_workers or asked.cpu_workers,
        gpus=asked.gpus,
        cpu_workers=asked.cpu_workers if asked.gpu_workers else 0,
        devices=[DevicesUsed(*devices, shards) for devices, shards in outcome.devices.most_common()],
    )
