"""python -m benchmarks.gpu [--data VOC] [--maps DIR] [--fpn-maps DIR]: the CUDA kernels beside torchvision.

Times are for one image or call. Ours include bringing the results to the host; torchvision's stay on the GPU.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
import torch
import torchvision

from benchmarks import gpu_jobs, peers
from benchmarks.inputs import FPN, ONE_LEVEL, Batch, Inputs
from benchmarks.timing import Row, Work, race
from rpnprep import layers
from rpnprep.kernels import kernels_for
from rpnprep.kernels.interface import Proposals
from rpnprep.ops import Rules
from rpnprep.ops.grids import list_anchors, make_grids
from rpnprep.stages.anchor_targets import AnchorTargets, anchor_targets
from rpnprep.stages.proposals import proposals
from rpnprep.stages.seeds import variant_seeds
from rpnprep.stages.shard import MAP_ANCHORS
from rpnprep.support.arrays import Array


class Scale(NamedTuple):
    peer_device: str = "cuda"
    anchor_images: int = 256  # in a batch
    map_anchors: int = MAP_ANCHORS["cuda"]  # in a batch of maps, as in a job
    map_images: int = 30_000  # in a whole job
    builtin_images: int = 5_000
    model_images: int = 200
    rounds: int = 5


def run(inputs: Inputs, scale: Scale) -> Iterator[Row]:
    for name, settings in ("one level", ONE_LEVEL), ("FPN", FPN):
        yield _anchor_targets(inputs, name, settings, scale)
        yield from _proposals(name, _repeated(inputs.batch(settings, 32), scale.map_anchors), scale)
    yield _nms(inputs.batch(ONE_LEVEL, 1), scale)
    yield from gpu_jobs.from_maps(inputs, scale.map_images, scale.peer_device)
    yield from gpu_jobs.from_builtin(inputs, scale.builtin_images, scale.peer_device)
    yield gpu_jobs.from_a_model(inputs, scale.model_images, scale.peer_device)


def _race(works: list[Work], items: int, scale: Scale) -> list[float]:
    """The clock stops only when the whole device is idle, whichever library gave it work."""
    synchronised = [lambda work=work: (work(), cupy.cuda.runtime.deviceSynchronize()) for work in works]
    return race(synchronised, items, scale.rounds)


def _anchor_targets(inputs: Inputs, name: str, settings: dict[str, Any], scale: Scale) -> Row:
    job, variants = inputs.variants(settings | {"image.flip": False}, scale.anchor_images)
    peer = peers.Torchvision(job)
    tensors = peers.as_tensors(variants, make_grids(Rules(job), variants.resized), scale.peer_device)

    def ours() -> AnchorTargets:
        keys = variant_seeds(job.seed, variants.keys, 0, "anchors")
        return anchor_targets(
            make_grids(Rules(job), variants.resized), variants.ground_truth, keys, job, kernels_for("cuda")
        )

    def theirs() -> None:
        for image in tensors:
            peer.anchor_targets(image)

    matches = ours().matches
    for n, image in enumerate(tensors):
        own, ignored = slice(*matches.fg_offsets[n : n + 2]), slice(*matches.ignore_offsets[n : n + 2])
        found = matches.fg_index[own], matches.ignore_index[ignored], matches.fg_deltas[own]
        peers.check_anchor_targets(*peer.anchor_targets(image)[:2], *found)
    time, their_time = _race([ours, theirs], len(tensors), scale)
    return Row(f"anchor targets with sampling, {name}", time, "torchvision", their_time, 30)


def _repeated(batch: Batch, anchors: int) -> Batch:
    """The batch's images in turn, each time in memory of their own so that no cache holds them."""
    rows = np.arange(max(anchors // batch.grids.num_anchors.max(), 1)) % len(batch.outputs)
    variants = batch.variants.take(rows)
    outputs = [[(scores.copy(), deltas.copy()) for scores, deltas in batch.outputs[row]] for row in rows]
    return Batch(batch.job, variants, make_grids(batch.job, variants.resized), outputs)


def _proposals(name: str, batch: Batch, scale: Scale) -> Iterator[Row]:
    job, variants, images = batch.job, batch.variants, len(batch.outputs)
    uploaded = batch._replace(
        outputs=[[tuple(map(cupy.asarray, pair)) for pair in own] for own in batch.outputs]
    )
    on_host, on_device = batch.maps(), uploaded.maps()
    peer, tensors = peers.Torchvision(job), peers.as_tensors(variants, batch.grids, scale.peer_device)
    their_maps = [peers.channels_first(own, job, scale.peer_device) for own in batch.outputs]

    def ours(maps: Any = on_device, device: str = "cuda") -> Proposals:
        return proposals(batch.grids, maps, variants.resized, variants.scale, job, kernels_for(device))

    def theirs() -> list[torch.Tensor]:
        return [peer.proposals(image, *own)[0] for image, own in zip(tensors, their_maps, strict=True)]

    expected = ours(on_host, "cpu")
    np.testing.assert_equal(ours(), expected)
    np.testing.assert_equal(ours(on_host), expected)
    for own, their_boxes in zip(np.split(expected.boxes, expected.offsets[1:-1]), theirs(), strict=True):
        _check_nearly_the_same(own, their_boxes)

    size = sum(array.nbytes for image in batch.outputs for level in image for array in level)
    times = _race([ours, theirs, uploaded.maps, lambda: ours(on_host), *_plain_copies(size)], images, scale)
    yield Row(f"proposals, {name}, {images} images' maps on the GPU", times[0], "torchvision", times[1], 30)
    yield Row("  checking those maps, which torchvision does not do", times[2])
    pinned, ordinary = (f"{size / images / time / 1e9:.0f} GB/s" for time in times[4:])
    yield Row("  the same maps in ordinary host memory", times[3], f"pinned copy, {pinned}", times[4], 0.5)
    yield Row("  the same", times[3], f"plain copy, {ordinary}", times[5])


def _check_nearly_the_same(boxes: Array, their_boxes: torch.Tensor) -> None:
    """On a GPU, torchvision rounds otherwise than on a CPU, which moves a few IoUs across the threshold."""
    distances = (torch.tensor(boxes, device=their_boxes.device)[:, None] - their_boxes).abs().amax(dim=2)
    for axis in 0, 1:
        assert (distances.amin(dim=axis) <= 1e-2).float().mean() >= 0.99, "torchvision keeps other boxes"


def _plain_copies(size: int) -> list[Work]:
    """Of this many bytes to the device, in one piece: from pinned memory, and from ordinary memory."""
    pinned, ordinary = cupy.cuda.alloc_pinned_memory(size), np.ones(size, np.uint8)
    memory, array = cupy.cuda.alloc(size), cupy.empty(size, np.uint8)
    return [lambda: memory.copy_from_host_async(pinned.ptr, size), lambda: array.set(ordinary)]


def _nms(batch: Batch, scale: Scale) -> Row:
    ((maps,),), size = batch.maps(), batch.variants.resized[0]
    boxes = layers.bbox_transform_inv(list_anchors(batch.grids, 0), maps.deltas.reshape(-1, 4))
    best = np.sort(np.argsort(-maps.scores.ravel())[:12_000])
    dets = np.column_stack([layers.clip_boxes(boxes, size), maps.scores.ravel()])[best].astype(np.float32)
    on_device = cupy.asarray(dets)
    tensors = [torch.tensor(part.copy(), device=scale.peer_device) for part in (dets[:, :4], dets[:, 4])]
    works = [lambda: layers.nms(on_device, 0.7, inclusive=False), lambda: torchvision.ops.nms(*tensors, 0.7)]

    kept = works[0]().get()
    np.testing.assert_array_equal(kept, layers.nms(dets, 0.7, inclusive=False))
    _check_nearly_the_same(dets[kept, :4], tensors[0][works[1]()])
    time, their_time = _race(works, 1, scale)
    return Row(f"layers.nms, {len(dets):,} boxes", time, "torchvision", their_time, 2)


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
