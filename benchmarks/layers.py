"""`layers.anchor_target_layer` on one core, one call for each image."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.batches import padded_batches
from benchmarks.inputs import ONE_LEVEL, Inputs
from benchmarks.timing import Row, race
from rpnprep import layers, ops
from rpnprep.ops.grids import grid_shapes


def run(inputs: Inputs) -> Iterator[Row]:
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
