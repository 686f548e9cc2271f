"""Which workers a run asks for. What each GPU can really take is found out by `pool`."""

import logging
import math
import os
import sys
from importlib.util import find_spec
from typing import NamedTuple

from rpnprep.config.job import Run
from rpnprep.errors import UsageError
from rpnprep.kernels import cuda
from rpnprep.planner.plan import Plan
from rpnprep.stages.graph import STAGES
from rpnprep.support.cores import usable_cores
from rpnprep.support.wording import counted

RAY_SECONDS = 5.0  # to start and stop Ray
GPU_SECONDS = 6.0  # a GPU must save each core this much to make up for starting CUDA and checking the card
WORKERS_PER_GPU = 4  # one cannot keep it busy, as cores do the reading and writing
FEEDING_CORES = 4  # that decode pictures for one GPU worker, at most
MOST_PER_GPU = 16  # however many are asked for; each holds a CUDA context

log = logging.getLogger(__name__)


class Resources(NamedTuple):
    cpus: int
    gpus: int
    cpus_per_gpu: int  # on the node that has fewest; 0 if there is no node with a GPU yet


class Workload(NamedTuple):
    """What a plan's stale shards need."""

    shards: int
    cpu_seconds: float = 0  # on one core, without a model's
    kernel_seconds: float = 0  # the part of those that a GPU takes over
    pictures: int = 0  # that a model is to run on
    gpu_obstacle: str = ""  # what keeps that model off this machine's GPUs
    takes_gpu: bool = False  # the model used a GPU without being asked to
    model_seconds: float = math.inf  # unknown for a user's model, which is also safer in a worker


class Placement(NamedTuple):
    """With no workers of either kind, the run is in-process, on a GPU if `gpus` is 1."""

    cpu_workers: int = 0
    gpu_workers: int = 0
    gpus: int = 0
    gpu_worker_cores: int = 1  # several where they decode pictures ahead of a model

    def __str__(self) -> str:
        return f"on Ray, {counted(self.workers, 'worker')}" if self.workers else "in-process"

    @property
    def workers(self) -> int:
        return self.cpu_workers + self.gpu_workers

    @property
    def cores(self) -> int:
        return self.cpu_workers + self.gpu_workers * self.gpu_worker_cores

    @property
    def per_gpu(self) -> int:
        return -(-self.gpu_workers // self.gpus)

    @property
    def gpu_share(self) -> float:
        """Each worker's part of a GPU. Ray fills one GPU before the next, so this spreads workers evenly."""
        return (10_000 // self.per_gpu) / 10_000


def cluster_address(settings: Run) -> str | None:
    """The job's, else Ray's own `RAY_ADDRESS`, which `ray job submit` sets. Raises UsageError."""
    if settings.address == "local":  # Ray's word for "start a new one", which would skip our precautions
        raise UsageError("--address takes a running cluster; leave it out for a local Ray")
    if settings.address and settings.workers == 0:
        raise UsageError("--workers 0 runs in-process, so it cannot go with --address")
    inherited = os.environ.get("RAY_ADDRESS", "")
    # An http address is the job server's, which takes submissions and cannot be joined.
    if inherited == "local" or inherited.startswith(("http://", "https://")) or settings.workers == 0:
        if inherited and settings.address == "auto":  # Ray would put the one for the other
            raise UsageError("--address auto cannot go with this RAY_ADDRESS, which names no cluster to join")
        inherited = ""
    return settings.address or inherited or None


def check_device(settings: Run) -> None:
    if not cluster_address(settings) and settings.device == "cuda" and not cuda.count_gpus():
        raise UsageError(f"--device cuda needs a GPU: {cuda.why_no_gpu()}")


def measure(plan: Plan) -> Workload:
    """If a model is to run, it is first loaded and tried here. Raises UsageError."""
    variants = len(plan.resolved.job.image.variants)
    rows = {
        stage: variants * sum(len(state.entries) for state in plan.work if stage in state.stale)
        for stage in STAGES
    }
    cpu = sum(rows[name] * stage.seconds for name, stage in STAGES.items())
    kernel = sum(rows[name] * stage.gpu_seconds for name, stage in STAGES.items())
    work = Workload(len(plan.work), cpu, kernel)
    if plan.resolved.model and plan.rpn_rows:
        network = plan.resolved.model.prepare("cpu")
        obstacle = "" if plan.resolved.job.run.device == "cpu" else network.gpu_obstacle()
        passes = (
            -(-plan.rpn_rows // variants)
            if plan.resolved.model.model.settings.passes == "picture"
            else plan.rpn_rows
        )
        seconds = passes * plan.resolved.model.model.seconds_per_pass
        return work._replace(
            model_seconds=seconds, pictures=passes, gpu_obstacle=obstacle, takes_gpu=network.on_gpu
        )
    return work


def gpu_pays(plan: Plan, work: Workload, cpus: int) -> tuple[bool, float | None]:
    """Whether to ask for GPUs; and if only for speed, a core's seconds per picture for them to beat."""
    settings = plan.resolved.job.run
    model = plan.resolved.model
    if settings.device != "auto" or settings.workers or work.takes_gpu:
        return settings.device != "cpu", None
    per_picture = model.seconds_per_picture("cpu") if model and work.pictures else None
    saved = (work.kernel_seconds + work.pictures * (per_picture or 0)) / min(cpus, work.shards)
    log.info("a GPU could save each core %.1f s, and is used if that is over %g s", saved, GPU_SECONDS)
    return saved > GPU_SECONDS, per_picture


def place(settings: Run, resources: Resources, work: Workload) -> Placement:
    """On a Ray that has these resources, whose GPUs are all to be used."""
    cpus, gpus, cpus_per_gpu = resources
    workers = min(settings.workers or max(cpus, 1), work.shards)
    if not gpus:
        return Placement(workers)
    gpu_only, feeding = settings.device == "cuda" or work.takes_gpu, work.pictures and not work.gpu_obstacle
    # Unless a model is on the card, a shard is mostly work for a core, so a run kept to GPUs needs many.
    per_gpu = MOST_PER_GPU if settings.workers or (gpu_only and not feeding) else WORKERS_PER_GPU
    if cpus_per_gpu and not settings.workers:
        per_gpu = min(per_gpu, cpus_per_gpu)
    gpu_workers = min(workers, gpus * per_gpu)
    placement = Placement(0, gpu_workers, min(gpus, gpu_workers))

    cores = max(min(cpus_per_gpu // placement.per_gpu, FEEDING_CORES), 1) if feeding else 1
    cores = cores if cpus_per_gpu else 0  # a node that is yet to come may have any number, so none is held
    spare = workers - gpu_workers
    if not settings.workers:
        spare = min(spare, max(cpus - gpu_workers * cores, 0))
    return placement._replace(cpu_workers=0 if gpu_only else spare, gpu_worker_cores=cores)


def place_locally(plan: Plan, work: Workload) -> tuple[Placement, float | None]:
    """Also gives `gpu_pays`' seconds to beat."""
    settings = plan.resolved.job.run
    cpus = 1 if settings.workers == 0 else usable_cores()
    gpus = 0
    to_beat = None
    # In this order, so that a run which will not use the GPU does not wait for CuPy to load.
    if settings.device == "cuda" or (settings.device == "auto" and _has_cupy()):
        if settings.device == "auto" and work.gpu_obstacle:
            log.warning("the RPN runs on the CPU, because %s", work.gpu_obstacle)
        else:
            wanted, to_beat = gpu_pays(plan, work, cpus)
            gpus = cuda.count_gpus() if wanted else 0
            if wanted and not gpus:
                log.warning("running on the CPU, because %s", cuda.why_no_gpu())
    on_ray = place(settings, Resources(cpus, gpus, max(cpus // max(gpus, 1), 1)), work)
    if settings.workers is None:
        seconds = work.cpu_seconds + (work.model_seconds if work.pictures else 0)
        use_ray = seconds == math.inf or seconds * (1 - 1 / on_ray.workers) > RAY_SECONDS
    else:
        use_ray = settings.workers > 0
    return on_ray if use_ray else Placement(gpus=min(gpus, 1)), to_beat


def place_on_cluster(plan: Plan, work: Workload, resources: Resources) -> tuple[Placement, float | None]:
    """Like `place_locally`. Raises UsageError."""
    settings = plan.resolved.job.run
    if settings.device == "cuda" and not resources.gpus:
        raise UsageError("--device cuda needs a GPU, and the cluster has none, nor an autoscaler to add one")
    wanted, to_beat = gpu_pays(plan, work, max(resources.cpus, 1)) if resources.gpus else (False, None)
    work = work._replace(gpu_obstacle="")  # the nodes with GPUs need not be like this one
    return place(settings, resources if wanted else resources._replace(gpus=0), work), to_beat


def _has_cupy() -> bool:
    return sys.modules["cupy"] is not None if "cupy" in sys.modules else find_spec("cupy") is not None
