"""Prove a card before it is given work: the job's rules on a small batch, and its model on a picture."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rpnprep.config import Job
from rpnprep.errors import RpnprepError
from rpnprep.geometry.grids import level_shapes, make_grids
from rpnprep.kernels import cuda, kernels_for
from rpnprep.kernels.interface import Array, Kernels, LevelMaps, Objects
from rpnprep.sampling.generator import draw_keys
from rpnprep.stages.anchor_targets import anchor_targets
from rpnprep.stages.proposals import proposals
from rpnprep.stages.recipe import Recipe
from rpnprep.stages.roi_targets import roi_targets

SIZES = np.array([[120, 168], [152, 104]])
SMALL_ANCHORS = {"strides": (8, 16), "base_size": "stride", "scales": (2, 4), "shapes": None}
# What a worker holds besides what its trial shows: a CUDA context, and a batch of maps with its scratch.
WORKER_BYTES = 1 << 30


def prove_gpu(recipe: Recipe, with_model: bool, to_beat: float | None) -> int:
    """How many workers like this one the card can hold, this one included. Raises if it cannot serve.

    `to_beat` is the seconds a picture that the model must stay under.
    """
    model, insisted = recipe.model if with_model else None, recipe.job.run.device == "cuda"
    if reason := cuda.why_no_gpu():
        raise RpnprepError(reason)
    # The model comes first: a function is known to use the GPU by its making the process's context.
    if model and not (network := model.prepare("cuda")).on_gpu and not insisted:
        raise RpnprepError(network.gpu_obstacle() or f"the RPN {model.name} stays on the CPU")
    if model and to_beat and (seconds := model.seconds_per_picture("cuda")) > to_beat:
        raise RpnprepError(
            f"the RPN takes {seconds * 1e3:.1f} ms a picture on it, and {to_beat * 1e3:.1f} ms on the "
            "cores that would feed it"
        )
    compare_with_cpu(recipe.job, kernels_for("cuda"))
    # A real picture can be twice the trial's size, so this worker may yet take as much again.
    held = cuda.held_bytes()
    return max((cuda.free_bytes() - held) // (WORKER_BYTES + 2 * held), 0) + 1


def compare_with_cpu(job: Job, kernels: Kernels) -> None:
    """Raises RpnprepError unless every stage gives the CPU's result, to the bit."""
    job = job.model_copy(update={"anchors": job.anchors.model_copy(update=SMALL_ANCHORS)})
    ours, expected = _stages(job, kernels), _stages(job, kernels_for("cpu"))
    for stage in expected:
        if not all(map(np.array_equal, _arrays(ours[stage]), _arrays(expected[stage]))):
            raise RpnprepError(f"its {stage} for a small batch are not the CPU's")


def _stages(job: Job, kernels: Kernels) -> dict[str, Any]:
    rng, grids = np.random.default_rng(0), make_grids(job, SIZES)
    corners = rng.uniform(0, 50, (8, 2))
    boxes = np.hstack([corners, corners + rng.uniform(12, 50, (8, 2))]).astype(np.float32)
    objects = Objects(boxes[:7], np.arange(7) == 2, np.array([0, 4, 7]), boxes[7:], np.array([0, 0, 1]))
    keys = draw_keys(0, [(str(image), False, 0) for image in range(len(SIZES))], 0, "anchors")

    def random_maps(rows: int, cols: int, shapes: int) -> LevelMaps:
        deltas = rng.normal(0, 0.3, (rows * cols, shapes, 4)).astype(np.float32)
        return LevelMaps(rng.random((rows * cols, shapes), np.float32), deltas)

    maps = [[random_maps(*shape) for shape in level_shapes(grids, image)] for image in range(len(SIZES))]
    kept = proposals(grids, maps, SIZES, np.ones(len(SIZES)), job, kernels)
    return {
        "anchor targets": anchor_targets(grids, objects, keys, job, kernels),
        "proposals": kept,
        "RoI targets": roi_targets(kept, objects, np.ones(7, np.int32), keys, job, kernels),
    }


def _arrays(result: Any) -> Iterator[Array]:
    for member in result:
        yield from _arrays(member) if isinstance(member, tuple) else [member]
