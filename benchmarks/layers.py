"""`rpnprep.layers` and NMS on one core, one call for each image."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import lsnms
import numpy as np
import powerboxes
import torch
import torchvision

from benchmarks import peers
from benchmarks.batches import padded_batches
from benchmarks.inputs import ONE_LEVEL, Batch, Inputs
from benchmarks.timing import Row, race
from rpnprep import layers, ops
from rpnprep.ops.grids import grid_shapes, list_anchors
from rpnprep.support.arrays import Array


def run(inputs: Inputs) -> Iterator[Row]:
    yield from _anchor_target_layer(inputs)
    batch = inputs.batch({}, 16)
    yield time_proposal_layer(batch, "TRAIN", 12_000, 2000, 25)
    yield time_proposal_layer(batch, "TEST", 6000, 300, 6)
    for kind in "clustered", "sparse":
        for count in 100, 300, 1000, 10_000, 100_000:
            yield _nms(kind, count)


def _anchor_target_layer(inputs: Inputs) -> Iterator[Row]:
    batch = inputs.batch(ONE_LEVEL, 32)
    own_rules = ops.Rules(batch.job)
    peer = peers.Torchvision(own_rules)
    images = padded_batches(batch.variants, own_rules, 1)
    calls = []
    for image in images:
        ((rows, cols, per_cell),) = grid_shapes(own_rules, image.canvas)
        gt = np.column_stack([image.boxes[0].numpy(), image.classes[0].numpy()]).astype(np.float32)
        calls.append(
            (np.zeros((1, rows, cols, 2 * per_cell), np.float32), gt, None, None, [[*image.sizes[0], 1]])
        )
    rules = {
        "preset": "torchvision",
        "layout": "nhwc",
        "scores": "pairs",
        "step": "stride",
        "strides": 16,
        "scales": (8, 16, 32),
    }

    for image, call in zip(images, calls, strict=True):
        labels, deltas, _, _ = peer.anchor_targets(image.anchors, image.boxes[0], dense=True)
        ours = layers.anchor_target_layer(*call, **rules, batch_size=1_000_000)
        np.testing.assert_array_equal(ours[0].ravel(), labels)
        fg = labels == 1  # torchvision sends every other anchor to object 0
        np.testing.assert_allclose(ours[1].reshape(-1, 4)[fg], deltas[fg], rtol=0, atol=1e-5)

    def ours_under(settings: dict[str, Any]) -> None:
        for call in calls:
            layers.anchor_target_layer(*call, **settings)

    def theirs() -> None:
        for image in images:
            peer.anchor_targets(image.anchors, image.boxes[0], dense=True)

    same_rules, default, time = race(
        [partial(ours_under, rules), partial(ours_under, {}), theirs], len(calls)
    )
    yield Row("layers.anchor_target_layer, dense", same_rules, "torchvision", time, 5)
    yield Row("layers.anchor_target_layer, dense, the default preset", default)


def time_proposal_layer(batch: Batch, mode: str, before: int, after: int, target: int) -> Row:
    """The whole layer, beside lsnms's NMS alone on boxes that are already decoded, filtered and cut."""
    calls, candidates = [], []
    for n, ((scores, deltas),) in enumerate(batch.outputs):
        size = batch.variants.resized[n]
        scale = batch.variants.scale[n]
        calls.append((scores, deltas, np.float32([[*size, scale]]), mode))
        boxes = layers.clip_boxes(
            layers.bbox_transform_inv(list_anchors(batch.grids, n), deltas.reshape(-1, 4)), size
        )
        large = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + 1 >= 16 * np.float32(scale)).all(axis=1))
        best = large[np.argsort(-scores.ravel()[1::2][large], kind="stable")[:before]]
        candidates.append(
            (boxes[best] + np.array([0.0, 0, 1, 1]), scores.ravel()[1::2][best].astype(np.float64))
        )

    def ours() -> list[Array]:
        return [layers.proposal_layer(*call) for call in calls]

    def theirs() -> list[Array]:
        return [lsnms.nms(boxes, scores, 0.7, 0.0) for boxes, scores in candidates]

    for rois, kept, (boxes, _) in zip(ours(), theirs(), candidates, strict=True):
        _check_kept(rois[:, 1:], boxes[kept[:after]] - [0, 0, 1, 1])
    times = race([ours, theirs], len(calls))
    return Row(
        f"layers.proposal_layer, {before:,} to {after:,}", times[0], "lsnms, NMS alone", times[1], target
    )


def _check_kept(ours: Array, theirs: Array) -> None:
    """lsnms's IoU is float64 and the frameworks' float32, so they may part right on the threshold."""
    shared = min(len(ours), len(theirs))
    differing = np.flatnonzero(np.abs(ours[:shared] - theirs[:shared]).max(axis=1) > 1e-2)
    if len(differing):
        row = differing[0]
        closest = layers.bbox_overlaps([ours[row], theirs[row]], ours[:row]).max(axis=1)
        assert (abs(closest - 0.7) < 1e-6).any(), f"proposal {row} differs"
    else:
        assert len(ours) == len(theirs)


def scattered_boxes(kind: str, count: int) -> Array:
    """(count, 5) boxes and distinct scores: in clusters of about 50, or apart so that they barely overlap."""
    rng = np.random.default_rng(count)
    places = count // 50 if kind == "clustered" else count
    sides = rng.uniform(20, 100, (places, 2))
    centers = rng.uniform(0, 120 * places**0.5, (places, 2)) + 200
    own = rng.integers(places, size=count) if kind == "clustered" else np.arange(count)
    corners = np.hstack([centers - sides / 2, centers + sides / 2])[own]
    corners += np.tile(sides[own], 2) * rng.normal(0, 0.08, (count, 4))
    return np.column_stack([corners, (rng.permutation(count) + 1) / count]).astype(np.float32)


def _nms(kind: str, count: int) -> Row:
    dets = scattered_boxes(kind, count)
    boxes = dets[:, :4].copy()
    wide = dets[:, :4].astype(np.float64)
    scores = dets[:, 4].astype(np.float64)
    rivals = {
        "lsnms": partial(lsnms.nms, wide, scores, 0.7, 0.0),
        "powerboxes, R-tree": partial(powerboxes.rtree_nms, boxes, scores, 0.7, 0.0),
    }
    if count <= 10_000:  # these are quadratic: seconds a call at 100,000, and never the best there
        rivals["torchvision"] = partial(
            torchvision.ops.nms, torch.tensor(boxes), torch.tensor(dets[:, 4]), 0.7
        )
        rivals["powerboxes"] = partial(powerboxes.nms, boxes, scores, 0.7, 0.0)
    ours = partial(ops.nms, boxes, dets[:, 4].copy(), 0.7)
    for rival in rivals.values():
        np.testing.assert_array_equal(ours(), rival())
    time, *others = race([ours, *rivals.values()])
    best, name = min(zip(others, rivals, strict=True))
    return Row(f"ops.nms, {count:,} {kind} boxes", time, name, best, 2)
