"""Whole proposal layers on one core, one call for each image, beside OpenVINO's."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import openvino_peer, peers
from benchmarks.inputs import FPN, Batch, Inputs
from benchmarks.timing import Row, each_of, race
from rpnprep import layers, ops
from rpnprep.ops.grids import list_anchors
from rpnprep.support.arrays import Array


def run(inputs: Inputs) -> Iterator[Row]:
    batch = inputs.batch({}, 32)
    yield _one_level(batch, "TRAIN", 12_000, 2000, 7)
    yield _one_level(batch, "TEST", 6000, 300, 10)
    yield time_pyramid("ops.proposals, FPN", inputs.batch(FPN, 8), 7)


def _one_level(batch: Batch, mode: str, before: int, after: int, target: int) -> Row:
    """The faster of OpenVINO's two forms has no size filter, so ours is off too."""
    ours, rivals = [], {"OpenVINO, composed": [], "OpenVINO, Proposal": []}
    for n, (maps,) in enumerate(batch.outputs):
        size = batch.variants.resized[n]
        ours.append(partial(layers.proposal_layer, *maps, np.float32([[*size, 1]]), mode, min_size=0))
        composed = openvino_peer.composed_layer(*maps, list_anchors(batch.grids, n), size, before, after)
        _check_kept(ours[-1]()[:, 1:], composed()[0])
        rivals["OpenVINO, composed"].append(composed)
        rivals["OpenVINO, Proposal"].append(openvino_peer.proposal_op(*maps, size, before, after))
    time, *others = race(list(map(each_of, [ours, *rivals.values()])), len(ours))
    best, name = min(zip(others, rivals, strict=True))
    return Row(f"layers.proposal_layer, {before:,} to {after:,}", time, name, best, target)


def _check_kept(ours: Array, theirs: Array) -> None:
    """The two round an IoU differently, so they may part right on the threshold."""
    shared = min(len(ours), len(theirs))
    differing = np.flatnonzero(np.abs(ours[:shared] - theirs[:shared]).max(axis=1) > 1e-2)
    if len(differing):
        row = differing[0]
        closest = layers.bbox_overlaps([ours[row], theirs[row]], ours[:row]).max(axis=1)
        assert (abs(closest - 0.7) < 1e-5).any(), f"proposal {row} differs"
    else:
        assert len(ours) == len(theirs)


def time_pyramid(work: str, batch: Batch, target: int | None) -> Row:
    """Our time includes checking the maps for NaN, which OpenVINO does not do."""
    rules = ops.Rules(batch.job)
    ours, theirs = [], []
    for n, maps in enumerate(batch.outputs):
        size = batch.variants.resized[n]
        ours.append(partial(ops.proposals, *zip(*maps, strict=True), [size.tolist()], rules))
        theirs.append(
            openvino_peer.generate_proposals(
                maps, list_anchors(batch.grids, n), size, *rules.settings.proposals.limits
            )
        )
        ((boxes,), (scores,)), expected = ours[-1](), theirs[-1]()
        peers.check_proposals(boxes, scores, expected[0], 1 / (1 + np.exp(-expected[1])))
    time, their_time = race([each_of(ours), each_of(theirs)], len(ours))
    return Row(work, time, "OpenVINO", their_time, target)
