"""NMS alone on one core, beside the best of five peers at each size."""

from collections.abc import Callable, Iterator
from functools import partial

import lsnms
import numpy as np
import torch
import torchvision

from benchmarks import openvino_peer
from benchmarks.inputs import Inputs
from benchmarks.timing import Row, each_of, race
from rpnprep import layers, ops
from rpnprep.ops.grids import list_anchors
from rpnprep.support.arrays import Array

try:
    import powerboxes
except ModuleNotFoundError:
    powerboxes = None

THRESHOLD, LIMIT, GROUPS = 0.7, 300, 5
LISTS = 8  # of each size, taken in turn, so that no branch predictor learns one by heart


def run(inputs: Inputs) -> Iterator[Row]:
    if not powerboxes:
        print("powerboxes is left out: it is the fastest peer on few boxes, but has no build for Python 3.14")
    decoded = list(_decoded(inputs))
    for count in 1000, 3000, 12_000:
        lists = [np.random.default_rng(0).permutation(dets[:count]) for dets in decoded]
        for limit, grouped in (None, False), (LIMIT, False), (None, True), (LIMIT, True):
            yield _time("RPN", lists, limit, grouped)
    for kind in "clustered", "sparse":
        for count in 100, 1000, 10_000, 100_000:
            lists = [scattered_boxes(kind, count, seed) for seed in range(LISTS if count < 100_000 else 1)]
            yield _time(kind, lists, None, False)
            if count >= 1000:
                yield _time(kind, lists, LIMIT, False)


def _decoded(inputs: Inputs) -> Iterator[Array]:
    """Each image's (K, 5) boxes and scores, best first, before NMS."""
    batch = inputs.batch({}, LISTS)
    for n, ((scores, deltas),) in enumerate(batch.outputs):
        boxes = layers.bbox_transform_inv(list_anchors(batch.grids, n), deltas.reshape(-1, 4))
        dets = np.column_stack(
            [
                layers.clip_boxes(boxes, batch.variants.resized[n]) + np.float32([0, 0, 1, 1]),
                scores.ravel()[1::2],
            ]
        )
        yield dets[np.argsort(-dets[:, 4])]


def scattered_boxes(kind: str, count: int, seed: int = 0) -> Array:
    """(count, 5) boxes and distinct scores: in clusters of about 50, or apart so that they barely overlap."""
    rng = np.random.default_rng([count, seed])
    places = count // 50 if kind == "clustered" else count
    sides = rng.uniform(20, 100, (places, 2))
    centers = rng.uniform(0, 120 * places**0.5, (places, 2)) + 200
    own = rng.integers(places, size=count) if kind == "clustered" else np.arange(count)
    corners = np.hstack([centers - sides / 2, centers + sides / 2])[own]
    corners += np.tile(sides[own], 2) * rng.normal(0, 0.08, (count, 4))
    return np.column_stack([corners, (rng.permutation(count) + 1) / count]).astype(np.float32)


def _calls(dets: Array, limit: int | None, grouped: bool) -> dict[str, Callable[[], Array]]:
    """Ours first. A peer with no groups gets them moved apart beforehand, and one with no limit is cut."""
    boxes, scores = dets[:, :4].copy(), dets[:, 4].copy()
    groups = np.arange(len(dets)) % GROUPS if grouped else None
    calls = {
        "ours": partial(ops.nms, boxes, scores, THRESHOLD, groups, limit),
        "OpenVINO": openvino_peer.nms(boxes, scores, THRESHOLD, groups, limit),
    }
    apart = boxes + (0.0 if groups is None else groups[:, None] * (boxes.max() + 1.0))
    wide = apart.astype(np.float64), scores.astype(np.float64), THRESHOLD, 0.0
    unlimited = {"lsnms": partial(lsnms.nms, *wide)}
    is_short = len(dets) <= 3000  # the quadratic peers are never the best beyond
    if is_short:
        unlimited["torchvision"] = partial(torchvision.ops.nms, *map(torch.tensor, wide[:2]), THRESHOLD)
    if powerboxes:
        unlimited["powerboxes, R-tree"] = partial(powerboxes.rtree_nms, apart, *wide[1:])
        if is_short:
            unlimited["powerboxes"] = partial(powerboxes.nms, apart, *wide[1:])
    return calls | {name: lambda call=call: call()[:limit] for name, call in unlimited.items()}


def _time(kind: str, lists: list[Array], limit: int | None, grouped: bool) -> Row:
    calls = [_calls(dets, limit, grouped) for dets in lists]
    for ours, *rivals in map(dict.values, calls):
        for rival in rivals:
            np.testing.assert_array_equal(ours(), rival())
    _, *names = calls[0]
    works = {name: each_of([own[name] for own in calls]) for name in calls[0]}
    _, name = min(zip(race([works[name] for name in names], rounds=3, least=0.01), names, strict=True))
    time, best = race(
        [works["ours"], works[name]], len(lists), rounds=15 if len(lists) > 1 else 3, least=0.02
    )
    count = len(lists[0])
    work = (
        f"ops.nms, {count:,} {kind} boxes{f' in {GROUPS} groups' * grouped}{f', to {limit}' if limit else ''}"
    )
    return Row(work, time, name, best, 1.5 if count >= 1000 else None)
