"""`rpnprep.ops` on one core, with torch tensors in padded batches, as a trainer calls it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from benchmarks import peers
from benchmarks.batches import PaddedBatch, padded_batches
from benchmarks.inputs import FPN, ONE_LEVEL, Batch, Inputs
from benchmarks.timing import Row, race
from rpnprep import ops

Race = Callable[..., list[float]]


def run(inputs: Inputs) -> Iterator[Row]:
    for size in 2, 16:
        yield time_anchor_targets(
            inputs, f"one level, batch of {size}", ONE_LEVEL, 128, size, 60 if size > 2 else None
        )
        yield time_anchor_targets(inputs, f"FPN, batch of {size}", FPN, 16, size, 200)
    yield time_anchor_targets(inputs, "one level, batch of 16, by image", ONE_LEVEL, 128, 16, None, "sampled")
    yield time_anchor_targets(inputs, "FPN, batch of 2, dense", FPN, 16, 2, None, "dense")
    job, variants = inputs.variants({}, 128)
    rules = ops.Rules(job)
    batches = padded_batches(variants, rules, 16)
    (time,) = race([lambda: [_anchor_targets(each, rules).flat() for each in batches]], len(variants))
    yield Row("anchor targets, the default preset, batch of 16", time)

    batch = inputs.batch(FPN, 8)
    yield time_proposals("proposals, FPN, batch of 2", batch, 2, 20)
    rng = np.random.default_rng(0)
    noise = [[(_distinct(rng, scores), deltas) for scores, deltas in own] for own in batch.outputs]
    yield time_proposals("proposals, FPN, uniform-random scores", batch._replace(outputs=noise), 2, 20)
    for size in 2, 16:
        yield _roi_targets(inputs.batch(ONE_LEVEL, 32), size)


def _distinct(rng: np.random.Generator, like: np.ndarray) -> np.ndarray:
    return (
        (rng.permutation(like.size) / like.size + rng.random() * 1e-3).astype(np.float32).reshape(like.shape)
    )


def _anchor_targets(batch: PaddedBatch, rules: ops.Rules) -> ops.AnchorTargets:
    return ops.anchor_targets(batch.boxes, batch.sizes, rules, canvas=batch.canvas)


def time_anchor_targets(
    inputs: Inputs,
    name: str,
    settings: dict[str, Any],
    images: int,
    size: int,
    target: int | None,
    form: str = "flat",
    device: str = "cpu",
    race: Race = race,
) -> Row:
    job, variants = inputs.variants(settings, images)
    rules = ops.Rules(job)
    peer = peers.Torchvision(rules)
    batches = padded_batches(variants, rules, size, device=device)
    for batch in batches:
        ours = _anchor_targets(batch, rules)
        for boxes, labels, sparse, sample in zip(
            batch.boxes, ours.labels(), ours.sparse(), ours.sampled(), strict=True
        ):
            their_labels, deltas, fg, bg = peer.anchor_targets(batch.anchors, boxes)
            assert torch.equal(labels.float(), their_labels)
            torch.testing.assert_close(sparse.fg_deltas, deltas, rtol=0, atol=1e-5)
            assert sample.labels.bincount(minlength=2).tolist() == [bg.sum(), fg.sum()]
        assert torch.equal(ours.flat().index, torch.cat([sample.index for sample in ours.sampled()]))

    def with_ops() -> None:
        for batch in batches:
            getattr(_anchor_targets(batch, rules), form)()

    def with_torchvision() -> None:
        for batch in batches:
            for boxes in batch.boxes:
                peer.anchor_targets(batch.anchors, boxes, form == "dense")

    time, their_time = race([with_ops, with_torchvision], len(variants))
    return Row(f"anchor targets, {name}", time, "torchvision", their_time, target)


def _proposals(batch: PaddedBatch, rules: ops.Rules) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    return ops.proposals(batch.scores, batch.deltas, batch.sizes, rules, canvas=batch.canvas)


def time_proposals(
    work: str,
    images: Batch,
    size: int,
    target: int,
    device: str = "cpu",
    race: Race = race,
    check: Callable[..., None] = peers.check_proposals,
) -> Row:
    """Our time includes checking the maps for NaN, which torchvision does not do."""
    rules = ops.Rules(images.job)
    peer = peers.Torchvision(rules)
    batches = padded_batches(images.variants, rules, size, images.outputs, device)
    theirs = [(batch.anchors, *batch.for_torchvision(rules), batch.sizes) for batch in batches]
    for batch, arguments in zip(batches, theirs, strict=True):
        for results in zip(*_proposals(batch, rules), *peer.proposals(*arguments), strict=True):
            check(*(each.cpu().numpy() for each in results))
    works = [
        lambda: [_proposals(batch, rules) for batch in batches],
        lambda: [peer.proposals(*each) for each in theirs],
    ]
    time, their_time = race(works, len(images.outputs))
    return Row(work, time, "torchvision", their_time, target)


def _roi_targets(images: Batch, size: int) -> Row:
    rules = ops.Rules(images.job)
    peer = peers.Torchvision(rules)
    batches = padded_batches(images.variants, rules, size, images.outputs)
    calls = [(_proposals(batch, rules)[0], batch.boxes, batch.classes) for batch in batches]
    for call in calls:
        their_samples = peer.roi_targets(*call)[2]
        for ours, boxes, classes, theirs in zip(
            ops.roi_targets(*call, rules).sampled(), *call[1:], their_samples, strict=True
        ):
            (matched,), (labels,) = peer.heads.assign_targets_to_proposals([ours.rois], [boxes], [classes])
            deltas = peer.heads.box_coder.encode_single(boxes[matched], ours.rois)
            assert torch.equal(ours.labels.long(), labels)
            torch.testing.assert_close(ours.deltas[labels > 0], deltas[labels > 0], rtol=0, atol=1e-5)
            assert (len(labels), (labels > 0).sum()) == (len(theirs), (theirs > 0).sum())
    works = [
        lambda: [ops.roi_targets(*call, rules).sampled() for call in calls],
        lambda: [peer.roi_targets(*call) for call in calls],
    ]
    time, their_time = race(works, len(images.outputs))
    return Row(f"RoI targets, batch of {size}", time, "torchvision", their_time)
