"""`check`: the stages of a run, with no model and no output."""

from collections import Counter

import numpy as np
import pyarrow as pa

from rpnprep.api.planning import job_inputs
from rpnprep.api.request import JobRequest
from rpnprep.api.results import CheckResult, Listener, Progress
from rpnprep.datasets import open_dataset
from rpnprep.datasets.problems import ProblemTally, count_unaccepted
from rpnprep.planner.layout import first_cut
from rpnprep.rpn.pictures_only import PicturesOnly
from rpnprep.rpn.resolve import resolve_rpn
from rpnprep.stages.graph import STAGES, stages_of
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.stages.shard import compute_shard
from rpnprep.store.columns import BOX, from_table, join_columns
from rpnprep.support.ragged import owners

SIZES = "small", "medium", "large"
SIZE_LIMITS = 32**2, 96**2 + 1  # COCO's, in original pixels


def check_job(request: JobRequest, on_event: Listener) -> CheckResult:
    job, _ = request.resolve()
    dataset = open_dataset(job)
    rpn = resolve_rpn(job, dataset)
    classes = dataset.classes.names
    inputs = job_inputs(job, dataset, rpn)
    on_event(inputs)
    source = PicturesOnly(dataset.root) if rpn.source and rpn.source.is_model else rpn.source
    resolved = ResolvedJob(job, dataset.root, classes, source, "cpu")
    # Those that read files, and not another stage's table.
    stages = [stage for stage in stages_of(source is not None) if not STAGES[stage].reads]

    tally = ProblemTally(job.data.accept, None)
    objects: Counter[tuple[int, int]] = Counter()
    done = usable = 0
    for entries in first_cut(dataset.entries, job.output.shard_size):
        results = list(compute_shard(resolved, entries, stages))
        tally.add(problem for result in results for problem in result.problems)
        objects.update(_classes_and_sizes(results[0].table, len(job.image.variants), job.boxes.inclusive))
        usable += results[0].stamp.counts.images
        done += len(entries)
        on_event(Progress(done, inputs.images))

    problems = tally.groups()
    return CheckResult(
        ok=not count_unaccepted(problems),
        images=inputs.images,
        usable=usable,
        objects=objects.total(),
        classes={
            name: {size: objects[number, place] for place, size in enumerate(SIZES)}
            for number, name in enumerate(classes, 1)
        },
        classes_from=dataset.classes.source,
        problems=problems,
        inputs=inputs,
    )


def _classes_and_sizes(images: pa.Table, variants: int, inclusive: bool) -> list[tuple[int, int]]:
    """Each object's class and place in SIZES, from the first variant of each image."""
    columns = from_table(images)
    boxes, offsets = join_columns(columns, BOX, "gt_")
    row = owners(offsets)
    sides = np.rint((boxes[:, 2:] - boxes[:, :2]) / np.array(columns["scale"])[row, None] + inclusive)
    sizes = np.digitize(sides.prod(axis=1), SIZE_LIMITS)
    first = row % variants == 0
    return list(zip(columns["gt_class"].values[first].tolist(), sizes[first].tolist(), strict=True))
