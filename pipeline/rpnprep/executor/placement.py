"""Where a run's shards are computed: on which device, and by how many workers."""

from typing import NamedTuple

from rpnprep.config.job import Run
from rpnprep.cores import usable_cores
from rpnprep.errors import UsageError
from rpnprep.kernels import cuda
from rpnprep.planner.plan import Plan
from rpnprep.rpn.source import Source
from rpnprep.wording import counted

# One core's seconds for a row of each table, roughly, and what starting and stopping Ray costs.
ROW_SECONDS = {"images": 1e-4, "anchor_targets": 5e-5, "proposals": 2e-3, "roi_targets": 2e-4}
RAY_SECONDS = 5.0
TASKS_PER_GPU = 4  # one cannot keep it busy, as cores do the reading and writing; each holds a CUDA context


class Placement(NamedTuple):
    device: str
    workers: int  # tasks at a time on that device; 0 is this process
    gpus: int
    cpu_workers: int = 0  # beside those on GPUs

    def __str__(self) -> str:
        device = "the CPU" if self.device == "cpu" else f"{counted(self.gpus, 'GPU')} (cuda)"
        if self.workers == 0:
            return f"in-process, on {device}"
        others = f", and {self.cpu_workers} on the CPU" if self.cpu_workers else ""
        return f"on Ray, {counted(self.workers, 'worker')}, on {device}{others}"

    @property
    def all_workers(self) -> int:
        return self.workers + self.cpu_workers

    @property
    def gpu_share(self) -> float:
        """Each task's part of a GPU. Ray fills one GPU before the next, so this spreads workers evenly."""
        return (10_000 // -(-self.workers // self.gpus)) / 10_000 if self.gpus else 0


def check_device(settings: Run) -> None:
    if settings.address and settings.workers == 0:
        raise UsageError("--workers 0 runs in-process, so it cannot go with --address")
    if settings.device == "cuda" and not settings.address and not cuda.count_gpus():
        raise UsageError(f"--device cuda needs a GPU: {cuda.why_no_gpu()}")


def place_on(settings: Run, cpus: int, gpus: int, shards: int, source: Source | None = None) -> Placement:
    """On a Ray that has these resources."""
    gpus = 0 if settings.device == "cpu" else gpus
    if settings.device == "cuda" and not gpus:
        raise UsageError(f"--device cuda needs a GPU, and the cluster at {settings.address} has none")
    workers = settings.workers or max(min(cpus, gpus * TASKS_PER_GPU or cpus, shards), 1)
    # Most of a shard is work for a core, and both devices' kernels give the same bytes. A model's do not.
    spare = min(cpus, shards) - workers if settings.device == "auto" and not settings.workers else 0
    cpu_workers = spare if spare > 0 and not (source and source.can_use_gpu()) else 0
    return Placement("cuda" if gpus else "cpu", workers, min(gpus, workers), cpu_workers)


def place_locally(plan: Plan) -> Placement:
    settings, source = plan.recipe.job.run, plan.recipe.source
    gpus = 0 if settings.device == "cpu" else cuda.count_gpus()
    on_ray = place_on(settings, usable_cores(), gpus, len(plan.work), source)
    if settings.workers is None:
        per_image = sum(
            len(state.entries) * ROW_SECONDS[stage] for state in plan.work for stage in state.stale
        )
        seconds = per_image * len(plan.recipe.job.image.variants)
        runs_model = source and source.is_model and any("proposals" in state.stale for state in plan.work)
        use_ray = runs_model or seconds - seconds / on_ray.all_workers > RAY_SECONDS
    else:
        use_ray = settings.workers > 0
    return on_ray if use_ray else Placement(on_ray.device, 0, min(on_ray.gpus, 1))
