"""python -m benchmarks.gpu [--data VOC] [--maps DIR] [--fpn-maps DIR]: `ops` beside torchvision on a GPU.

Times are for one image or call, with tensors on the GPU going in and coming out.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
import torch
import torchvision

from benchmarks import gpu_jobs, gpu_staging, online, training
from benchmarks.inputs import FPN, ONE_LEVEL, Batch, Inputs
from benchmarks.timing import Row, Work, race
from rpnprep import layers, ops
from rpnprep.ops.grids import list_anchors
from rpnprep.support.arrays import Array


class Scale(NamedTuple):
    peer_device: str = "cuda"
    batch_sizes: tuple[int, ...] = (2, 16)
    images: int = 32
    map_images: int = 30_000  # in a whole job
    builtin_images: int = 5_000
    model_images: int = 200
    step: training.Step = training.Step("cuda", batch=8, rounds=5)
    rounds: int = 5


def run(inputs: Inputs, scale: Scale) -> Iterator[Row]:
    yield from time_ops(inputs, scale)
    yield from training.run(inputs, scale.step)
    yield from gpu_jobs.from_maps(inputs, scale.map_images, scale.peer_device)
    yield from gpu_jobs.from_builtin(inputs, scale.builtin_images, scale.peer_device)
    yield gpu_jobs.from_a_model(inputs, scale.model_images, scale.peer_device)


def time_ops(inputs: Inputs, scale: Scale) -> Iterator[Row]:
    where: dict[str, Any] = {"device": scale.peer_device, "race": partial(_race, scale=scale)}
    for name, settings in ("one level", ONE_LEVEL), ("FPN", FPN):
        images = _repeated(inputs.batch(settings, scale.images), scale.images)
        yield gpu_staging.time_upload(name, images, where["race"])
        for size in scale.batch_sizes:
            work = f"{name}, batch of {size}"
            yield online.time_anchor_targets(inputs, work, settings, scale.images, size, 30, **where)
            yield online.time_proposals(
                f"proposals, {work}", images, size, 30, **where, check=_check_nearly_the_same
            )
    yield _nms(inputs.batch(ONE_LEVEL, 1), scale)


def _race(works: list[Work], items: int, scale: Scale) -> list[float]:
    """The clock stops only when the whole device is idle, whichever library gave it work."""
    synchronised = [lambda work=work: (work(), cupy.cuda.runtime.deviceSynchronize()) for work in works]
    return race(synchronised, items, scale.rounds)


def _repeated(batch: Batch, images: int) -> Batch:
    rows = np.arange(images) % len(batch.outputs)
    return batch._replace(variants=batch.variants.take(rows), outputs=[batch.outputs[row] for row in rows])


def _check_nearly_the_same(boxes: Array, scores: Array, their_boxes: Array, their_scores: Array) -> None:
    """On a GPU, torchvision rounds otherwise than on a CPU, which moves a few IoUs across the threshold."""
    distances = np.abs(boxes[:, None] - their_boxes).max(axis=2)
    for axis in 0, 1:
        assert (distances.min(axis=axis) <= 1e-2).mean() >= 0.99, "torchvision keeps other boxes"


def _nms(batch: Batch, scale: Scale) -> Row:
    (((pairs, deltas),),) = batch.outputs
    decoded = ops.decode(list_anchors(batch.grids, 0), deltas.reshape(-1, 4), ops.Rules(batch.job))
    best = np.sort(np.argsort(-pairs.ravel()[1::2])[:12_000])
    boxes = layers.clip_boxes(decoded, batch.variants.resized[0])[best]
    scores = pairs.ravel()[1::2][best]
    tensors = [torch.tensor(part, device=scale.peer_device) for part in (boxes, scores)]
    works = [partial(nms, *tensors, 0.7) for nms in (ops.nms, torchvision.ops.nms)]

    ours, theirs = (work().cpu().numpy() for work in works)
    np.testing.assert_array_equal(ours, ops.nms(boxes, scores, 0.7))
    _check_nearly_the_same(boxes[ours], scores[ours], boxes[theirs], scores[theirs])
    time, their_time = _race(works, 1, scale)
    return Row(f"ops.nms, {len(boxes):,} boxes", time, "torchvision", their_time, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu")
    parser.add_argument("--data", type=Path, help="a VOC folder; default: generated annotations")
    parser.add_argument("--maps", type=Path, help="one-level maps of some of its images; default: generated")
    parser.add_argument("--fpn-maps", type=Path, help="five-level maps likewise")
    given = vars(parser.parse_args())
    if not torch.cuda.is_available():
        parser.error("this build of torch cannot use the GPU, so there is nothing to compare with")
    with tempfile.TemporaryDirectory() as scratch:
        sources = ", ".join(f"{name}: {path or 'generated'}" for name, path in given.items())
        print(f"{torch.cuda.get_device_name()}; {sources}")
        for row in run(Inputs(Path(scratch), **given), Scale()):
            print(row, flush=True)
