"""`status`: a plan, as the user sees it."""

from rpnprep.api.request import JobRequest
from rpnprep.api.results import JobInputs, StaleShard, Status
from rpnprep.config import Job
from rpnprep.datasets import Dataset
from rpnprep.executor.placement import check_device
from rpnprep.planner.plan import Plan, make_plan
from rpnprep.rpn.models.running import ModelSource
from rpnprep.rpn.resolve import ResolvedRpn


def job_status(request: JobRequest, replace: bool = False) -> Status:
    job, named = request.resolve()
    return plan_status(make_plan(job, replace=replace, named=named))


def plan_run(request: JobRequest, chosen: set[int] | None, force: bool, replace: bool) -> Plan:
    job, named = request.resolve()
    check_device(job.run)
    return make_plan(job, chosen=chosen, force=force, replace=replace, named=named)


def plan_status(plan: Plan) -> Status:
    stored = plan.stored
    numbers = {state.number for state in plan.shards}
    emptied = [shard.number for shard in stored.shards if shard.number not in numbers] if stored else []
    dropped = [stage for stage in stored.stages if stage not in plan.manifest.stages] if stored else []
    return Status(
        output=plan.location.label,
        state=stored.state if stored else "new",
        up_to_date=stored is not None
        and stored.state == "complete"
        and not (plan.work or emptied or dropped),
        shards=len(numbers),
        stale=[StaleShard(state.number, len(state.entries), dict(state.stale)) for state in plan.work],
        emptied=emptied,
        dropped_tables=dropped,
        class_changes=plan.class_changes,
        rpn_rows=plan.rpn_rows if plan.rpn.source else 0,
        inputs=job_inputs(plan.resolved.job, plan.dataset, plan.rpn),
    )


def job_inputs(job: Job, dataset: Dataset, rpn: ResolvedRpn) -> JobInputs:
    return JobInputs(
        data=str(dataset.root),
        format=dataset.format,
        splits=dataset.splits,
        is_sample=dataset.is_sample,
        images=len(dataset.entries),
        preset=job.preset,
        rpn=rpn.source.name if rpn.source else None,
        why_no_rpn=rpn.why_none,
        fed=rpn.source.model.fed if isinstance(rpn.source, ModelSource) else "",
    )
