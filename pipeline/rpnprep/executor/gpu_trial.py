"""Prove a card before it is given work: the job's rules on a small batch, and its model on a picture."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rpnprep.config import Job
from rpnprep.errors import RpnprepError
from rpnprep.kernels import cuda, kernels_for
from rpnprep.kernels.interface import GroundTruth, Kernels, LevelMaps
from rpnprep.ops import Rules
from rpnprep.ops.anchor_targets import match_anchors
from rpnprep.ops.grids import level_shapes, make_grids
from rpnprep.ops.proposals import select_proposals
from rpnprep.ops.roi_targets import match_rois, sample_rois
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.support.arrays import Array

SIZES = np.array([[120, 168], [152, 104]])
SMALL_ANCHORS = {"strides": (8, 16), "base_size": "stride", "scales": (2, 4), "shapes": None}
# What a worker holds besides what its trial shows: a CUDA context, and a batch of maps with its scratch.
WORKER_BYTES = 1 << 30


def prove_gpu(resolved: ResolvedJob, with_model: bool, to_beat: float | None) -> int:
    """How many workers like this one the card can hold, this one included. Raises if it cannot serve.

    `to_beat` is the seconds a picture that the model must stay under.
    """
    model = resolved.model if with_model else None
    insisted = resolved.job.run.device == "cuda"
    if reason := cuda.why_no_gpu():
        raise RpnprepError(reason)
    # The model comes first: a function is known to use the GPU by its making the process's context.
    if model and not (network := model.prepare("cuda")).on_gpu and not insisted:
        raise RpnprepError(network.gpu_obstacle() or f"the RPN {model.name} stays on the CPU")
    if model and to_beat and (seconds := model.seconds_per_picture("cuda")) > to_beat:
        raise RpnprepError(
            f"the RPN takes {seconds * 1e3:.1f} ms per picture on it, and {to_beat * 1e3:.1f} ms on the "
            "cores that would feed it"
        )
    compare_with_cpu(resolved.job, kernels_for("cuda"))
    # A real picture can be twice the trial's size, so this worker may yet take as much again.
    held = cuda.held_bytes()
    return max((cuda.free_bytes() - held) // (WORKER_BYTES + 2 * held), 0) + 1


def compare_with_cpu(job: Job, kernels: Kernels) -> None:
    """Raises RpnprepError unless every stage gives the CPU's result, to the bit."""
    rules = Rules(job.model_copy(update={"anchors": job.anchors.model_copy(update=SMALL_ANCHORS)}))
    ours, expected = _stages(rules, kernels), _stages(rules, kernels_for("cpu"))
    for stage in expected:
        if not all(map(np.array_equal, _arrays(ours[stage]), _arrays(expected[stage]))):
            raise RpnprepError(f"its {stage} for a small batch are not the CPU's")


def _stages(rules: Rules, kernels: Kernels) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    grids = make_grids(rules, SIZES)
    corners = rng.uniform(0, 50, (8, 2))
    boxes = np.hstack([corners, corners + rng.uniform(12, 50, (8, 2))]).astype(np.float32)
    ground_truth = GroundTruth(
        boxes[:7], np.arange(7) == 2, np.array([0, 4, 7]), boxes[7:], np.array([0, 0, 1])
    )

    def random_maps(rows: int, cols: int, shapes: int) -> LevelMaps:
        deltas = rng.normal(0, 0.3, (rows * cols, shapes, 4)).astype(np.float32)
        return LevelMaps(rng.random((rows * cols, shapes), np.float32), deltas)

    maps = [[random_maps(*shape) for shape in level_shapes(grids, image)] for image in range(len(SIZES))]
    kept = select_proposals(grids, maps, SIZES, np.ones(len(SIZES)), rules, kernels)
    matches = match_rois(kept, ground_truth, rules, kernels)
    seeds = np.arange(len(SIZES), dtype=np.uint64)
    return {
        "anchor targets": match_anchors(grids, ground_truth, rules, kernels),
        "proposals": kept,
        "RoI targets": (
            matches,
            sample_rois(kept, matches, ground_truth, np.ones(7, np.int32), seeds, rules, kernels),
        ),
    }


def _arrays(result: Any) -> Iterator[Array]:
    for member in result:
        yield from _arrays(member) if isinstance(member, tuple) else [member]
