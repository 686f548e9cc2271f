"""The job's three stages on one core, a batch at a time as a worker runs them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks import peers
from benchmarks.inputs import FPN, ONE_LEVEL, Batch, Inputs
from benchmarks.timing import Row, race
from rpnprep.kernels import kernels_for
from rpnprep.kernels.interface import Proposals
from rpnprep.ops import Rules
from rpnprep.ops.grids import make_grids
from rpnprep.stages.anchor_targets import AnchorTargets, anchor_targets
from rpnprep.stages.proposals import proposals
from rpnprep.stages.roi_targets import roi_targets
from rpnprep.stages.seeds import variant_seeds

CPU = kernels_for("cpu")


def run(inputs: Inputs) -> Iterator[Row]:
    yield time_anchor_targets(inputs, "one level", ONE_LEVEL, 256, 40)
    yield time_anchor_targets(inputs, "FPN", FPN, 32, 200)
    yield time_anchor_targets(inputs, "the default preset", {}, 256, None)
    batch = inputs.batch(FPN, 8)
    yield time_proposals("proposals, FPN", batch, 15)
    rng = np.random.default_rng(0)
    noise = [[(_distinct(rng, scores), deltas) for scores, deltas in own] for own in batch.outputs]
    yield time_proposals("proposals, FPN, uniform-random scores", batch._replace(outputs=noise), 15)
    yield _roi_targets(inputs.batch(ONE_LEVEL, 32))


def _distinct(rng: np.random.Generator, like: np.ndarray) -> np.ndarray:
    return (
        (rng.permutation(like.size) / like.size + rng.random() * 1e-3).astype(np.float32).reshape(like.shape)
    )


def time_anchor_targets(
    inputs: Inputs, name: str, settings: dict[str, Any], images: int, target: int | None
) -> Row:
    job, variants = inputs.variants(settings, images)
    work = f"anchor targets with sampling, {name}"

    def ours() -> AnchorTargets:
        keys = variant_seeds(job.seed, variants.keys, 0, "anchors")
        return anchor_targets(make_grids(Rules(job), variants.resized), variants.ground_truth, keys, job, CPU)

    if target is None:  # torchvision has no such rules
        return Row(work, *race([ours], len(variants)))
    peer, tensors = (
        peers.Torchvision(job),
        peers.as_tensors(variants, make_grids(Rules(job), variants.resized)),
    )
    matches, sample = ours()
    for n, image in enumerate(tensors):
        labels, deltas, fg, bg = peer.anchor_targets(image)
        own, ignored = slice(*matches.fg_offsets[n : n + 2]), slice(*matches.ignore_offsets[n : n + 2])
        found = matches.fg_index[own], matches.ignore_index[ignored], matches.fg_deltas[own]
        peers.check_anchor_targets(labels, deltas, *found)
        assert np.bincount(sample.labels[slice(*sample.offsets[n : n + 2])]).tolist() == [bg.sum(), fg.sum()]

    def theirs() -> None:
        for image in tensors:
            peer.anchor_targets(image)

    times = race([ours, theirs], len(variants))
    return Row(work, times[0], "torchvision", times[1], target)


def propose(batch: Batch, maps: Any = None) -> Proposals:
    return proposals(
        batch.grids, maps or batch.maps(), batch.variants.resized, batch.variants.scale, batch.job, CPU
    )


def time_proposals(work: str, batch: Batch, target: int) -> Row:
    """Our time includes checking the maps for NaN, which torchvision does not do."""
    peer, tensors = peers.Torchvision(batch.job), peers.as_tensors(batch.variants, batch.grids)
    maps = [peers.channels_first(own, batch.job) for own in batch.outputs]

    def theirs() -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [peer.proposals(image, *own) for image, own in zip(tensors, maps, strict=True)]

    kept = propose(batch)
    for n, (boxes, scores) in enumerate(theirs()):
        own = slice(*kept.offsets[n : n + 2])
        peers.check_proposals(kept.boxes[own], kept.scores[own], boxes.numpy(), scores.numpy())
    times = race([lambda: propose(batch), theirs], len(tensors))
    return Row(work, times[0], "torchvision", times[1], target)


def _roi_targets(batch: Batch) -> Row:
    job, variants, kept = batch.job, batch.variants, propose(batch)
    peer, tensors = peers.Torchvision(job), peers.as_tensors(variants, batch.grids)
    boxes = [torch.tensor(each) for each in np.split(kept.boxes, kept.offsets[1:-1])]

    def ours() -> Any:
        keys = variant_seeds(job.seed, variants.keys, 0, "rois")
        return roi_targets(kept, variants.ground_truth, variants.classes, keys, job, CPU)

    def theirs() -> list[tuple[torch.Tensor, ...]]:
        return [peer.roi_targets(image, own) for image, own in zip(tensors, boxes, strict=True)]

    sample = ours().sample
    for n, (image, drawn) in enumerate(zip(tensors, theirs(), strict=True)):
        own = slice(*sample.offsets[n : n + 2])
        rois, labels = torch.tensor(sample.boxes[own]), sample.labels[own]
        (matched,), (their_labels,) = peer.heads.assign_targets_to_proposals(
            [rois], [image.boxes], [image.labels]
        )
        deltas = peer.heads.box_coder.encode_single(image.boxes[matched], rois).numpy()
        np.testing.assert_array_equal(labels, their_labels)
        np.testing.assert_allclose(sample.deltas[own][labels > 0], deltas[labels > 0], rtol=0, atol=1e-5)
        assert (len(labels), (labels > 0).sum()) == (len(drawn[2]), (drawn[2] > 0).sum())
    times = race([ours, theirs], len(tensors))
    return Row("RoI targets", times[0], "torchvision", times[1], 8)
