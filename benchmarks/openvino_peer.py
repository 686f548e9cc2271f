"""OpenVINO, the fastest other proposal code on a CPU, set up to be as fast as it can.

Each graph is compiled for its input's own shape, runs on one thread, and shares its inputs and outputs.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rpnprep.support.arrays import Array

sys.modules["openvino_telemetry"] = None  # if that is installed, importing OpenVINO reports to its makers

import openvino  # noqa: E402
import openvino.opset13 as graph  # noqa: E402

CORE = openvino.Core()
Call = Callable[[], Sequence[Array]]


def _compiled(build: Callable[..., list[Any]], *inputs: Array) -> Call:
    parameters = [graph.parameter(each.shape, each.dtype) for each in inputs]
    model = openvino.Model(build(*parameters), parameters)
    request = CORE.compile_model(
        model, "CPU", {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    ).create_infer_request()
    for place, each in enumerate(inputs):
        request.set_input_tensor(place, openvino.Tensor(each, shared_memory=True))
    # Its Python wrapper takes as long over the arguments as a small NMS does.
    infer = super(openvino.InferRequest, request).infer
    return lambda kept_alive=inputs: list(infer({}, True, False).values())


def _kept_rows(boxes: Any, scores: Any, threshold: float, limit: int, groups: int = 1) -> Any:
    """`scores` is (groups, boxes), with 0 for the boxes of other groups. One group comes out in order.

    A kept box's row is the last of three columns.
    """
    lists = graph.unsqueeze(boxes, 0), graph.reshape(scores, [1, groups, -1], False)
    least = np.float32(0 if groups > 1 else -np.inf)
    kept = graph.non_max_suppression(
        *lists, np.int64(limit), np.float32(threshold), least, sort_result_descending=groups > 1
    )
    return kept.output(0)


def nms(
    boxes: Array, scores: Array, threshold: float, groups: Array | None, limit: int | None
) -> Callable[[], Array]:
    """Scores are positive."""
    count = 1 if groups is None else int(groups.max()) + 1
    by_group = scores if groups is None else scores * (groups == np.arange(count)[:, None])
    call = _compiled(
        lambda *pair: [_kept_rows(*pair, threshold, limit or len(boxes), count)], boxes, by_group
    )
    return lambda: call()[0][:limit, 2]


def composed_layer(
    probabilities: Array, deltas: Array, anchors: Array, size: Array, before: int, after: int
) -> Call:
    """Top-N, decoding, clipping and NMS in one graph, with inclusive pixels and no size filter."""
    sides = anchors[:, 2:] - anchors[:, :2] + 1
    centres = anchors[:, :2] + 0.5 * sides

    def build(probabilities: Any, deltas: Any) -> list[Any]:
        scores = graph.gather(graph.reshape(probabilities, [-1, 2], False), 1, 1)
        scores, rows = graph.topk(scores, min(before, len(anchors)), 0, "max", "value").outputs()
        shifts, growths = graph.split(
            graph.gather(graph.reshape(deltas, [-1, 4], False), rows, 0), 1, 2
        ).outputs()
        own_sides, own_centres = (graph.gather(each, rows, 0) for each in (sides, centres))
        middle = graph.add(graph.multiply(shifts, own_sides), own_centres)
        half = graph.multiply(graph.multiply(graph.exp(growths), own_sides), np.float32(0.5))
        boxes = graph.concat([graph.subtract(middle, half), graph.add(middle, half)], 1)
        boxes = graph.minimum(graph.relu(boxes), np.tile(size[::-1] - 1, 2).astype(np.float32))
        kept = _kept_rows(graph.add(boxes, np.float32([0, 0, 1, 1])), scores, 0.7, after)
        return [graph.gather(boxes, graph.gather(kept, 2, 1), 0)]

    return _compiled(build, probabilities, deltas)


def proposal_op(probabilities: Array, deltas: Array, size: Array, before: int, after: int) -> Call:
    """Its own `Proposal`, on maps that are already in the layout that it takes."""
    whole = {
        "base_size": 16,
        "pre_nms_topn": before,
        "post_nms_topn": after,
        "feat_stride": 16,
        "min_size": 1,
    }
    settings = {name: np.uint32(value) for name, value in whole.items()}
    settings |= {"nms_thresh": 0.7, "ratio": [0.5, 1.0, 2.0], "scale": [8.0, 16.0, 32.0]}
    halves = np.concatenate([probabilities[..., 0::2], probabilities[..., 1::2]], axis=3)
    maps = (each.transpose(0, 3, 1, 2).copy() for each in (halves, deltas))
    return _compiled(lambda *pair: [graph.proposal(*pair, np.float32([*size, 1]), settings).output(0)], *maps)


def generate_proposals(
    maps: Sequence[tuple[Array, Array]], anchors: Array, size: Array, before: int, after: int
) -> Call:
    """`GenerateProposals` on each level, and then the best of all levels: boxes and logits."""

    def build(*inputs: Any) -> list[Any]:
        levels, start = [], 0
        for logits, deltas in zip(inputs[0::2], inputs[1::2], strict=True):
            _, per_cell, rows, cols = logits.shape
            own = anchors[start : (start := start + rows * cols * per_cell)].reshape(rows, cols, per_cell, 4)
            levels.append(
                graph.generate_proposals(
                    np.float32([[*size, 1]]), own, deltas, logits, 1e-3, 0.7, before, after
                )
            )
        boxes, scores = (graph.concat([level.output(which) for level in levels], 0) for which in (0, 1))
        scores, rows = graph.topk(scores, after, 0, "max", "value").outputs()
        return [graph.gather(boxes, rows, 0).output(0), scores]

    return _compiled(build, *(each for level in maps for each in level))
