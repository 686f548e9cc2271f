"""Each setting that reaches a kernel, on a few boxes whose results can be worked out by hand.

Unless a test says otherwise, the image is 10 x 40, and its four anchors are the 10 x 10 squares that tile it.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rpnprep import ops

F = np.float32
# Inclusive pixels centre an anchor on its cell, so anchor n covers the pixels 10 n to 10 n + 9.
TILES = {
    "anchors.strides": 10,
    "anchors.base_size": 10,
    "anchors.shapes": [[[10, 10]]],
    "rpn.layout": "nchw",
    "rpn.scores": "logits",
    "proposals.min_size": 0,
    "roi_targets.jitter": 0,
}


def rules(section="", **settings):
    """A keyword with `__` names its own section."""
    keys = (name.replace("__", ".") if "__" in name else f"{section}.{name}" for name in settings)
    return ops.rules("tffrcnn", TILES | dict(zip(keys, settings.values(), strict=True)))


def spans(*pairs):
    """Boxes of the image's height, from their first and last columns."""
    return F([[first, 0, last, 9] for first, last in pairs]).reshape(-1, 4)


def targets(boxes, width=40, canvas=None, difficult=None, dontcare=None, **settings):
    masks = {"difficult": difficult and [difficult], "dontcare": dontcare and [spans(*dontcare)]}
    own = rules("anchor_targets", **settings)
    return ops.anchor_targets([spans(*boxes)], [(10, width)], own, canvas=canvas, seed=0, **masks)


# (0, 15) has IoU 10/16 with anchor 0 and 6/20 with anchor 1. (20, 21) has 2/10 with anchor 2.
@pytest.mark.parametrize(
    ("boxes", "settings", "labels"),
    [
        ([(0, 15)], {}, [1, -1, 0, 0]),
        ([(0, 15)], {"fg_threshold": 0.3}, [1, 1, 0, 0]),
        ([(0, 15)], {"bg_threshold": 0.31}, [1, 0, 0, 0]),
        ([(0, 15)], {"best_anchor": False}, [-1, -1, 0, 0]),
        ([(5, 14)], {}, [1, 1, 0, 0]),
        ([(20, 21)], {}, [0, 0, 1, 0]),
        ([(20, 21)], {"best_anchor_min_iou": 0.21}, [0, 0, 0, 0]),
        ([(20, 21), (0, 15)], {"background_overrides": True}, [1, -1, 0, 0]),
        # The image ends at 38, so anchor 3 crosses its border. (28, 37) is nearest to that one.
        ([(28, 37)], {"width": 38, "canvas": (10, 40)}, [0, 0, 1, -1]),
        ([(28, 37)], {"width": 38, "canvas": (10, 40), "border": "after_matching"}, [0, 0, 0, -1]),
        ([(28, 37)], {"width": 38, "canvas": (10, 40), "border": "off"}, [0, 0, 0, 1]),
        ([(28, 37)], {"width": 38, "canvas": (10, 40), "border_margin": 2}, [0, 0, 0, 1]),
        ([(28, 37)], {"width": 38, "canvas": (10, 40), "border_margin": 1}, [0, 0, 1, -1]),
        ([], {"width": 15, "canvas": (10, 40), "border": "off"}, [0, 0, 0, 0]),
        ([], {"width": 15, "canvas": (10, 40), "border": "off", "padding": "exclude"}, [0, 0, -1, -1]),
        (
            [],
            {"width": 5, "canvas": (10, 40), "border": "off", "padding": "exclude", "image__pad_to": 25},
            [0, 0, 0, -1],
        ),
        ([(8, 29)], {"width": 20, "canvas": (10, 40), "border": "after_matching"}, [0, 1, -1, -1]),
        ([(18, 29)], {"width": 20, "canvas": (10, 40), "border": "after_matching"}, [0, 0, -1, -1]),
        (
            [(18, 29)],
            {"width": 20, "canvas": (10, 40), "border": "after_matching", "padding": "exclude"},
            [0, 1, -1, -1],
        ),
        ([], {"width": 35}, [0, 0, 0]),
        ([], {"width": 35, "anchors__grid": "ceil"}, [0, 0, 0, -1]),
        ([(0, 9)], {"difficult": [1]}, [-1, 0, 0, 0]),
        ([(0, 9)], {"difficult": [1], "boxes__difficult": "keep"}, [1, 0, 0, 0]),
        ([(0, 9)], {"difficult": [1], "boxes__difficult": "drop"}, [0, 0, 0, 0]),
        ([], {"dontcare": [(4, 14)]}, [-1, 0, 0, 0]),
        ([], {"dontcare": [(4, 14)], "boxes__dontcare_threshold": 0.4}, [-1, -1, 0, 0]),
        ([], {"dontcare": [(4, 14)], "boxes__dontcare": "drop"}, [0, 0, 0, 0]),
        # An IoU of 6/20 is below this threshold, until both are rounded to float32.
        ([(0, 15)], {"bg_threshold": 0.3 + 1e-9}, [1, 0, 0, 0]),
        ([(0, 15)], {"bg_threshold": 0.3 + 1e-9, "boxes__iou_dtype": "float32"}, [1, -1, 0, 0]),
    ],
    ids=str,
)
def test_anchor_labels(boxes, settings, labels):
    assert targets(boxes, **settings).labels().tolist() == [labels]


def test_a_claimed_anchor_regresses_to_its_own_best_object_or_to_its_claimer():
    boxes = [(0, 9), (2, 5)]
    assert targets(boxes).matched().tolist() == [[0, -1, -1, -1]]
    assert targets(boxes, best_anchor_target="claimer").matched().tolist() == [[1, -1, -1, -1]]


def test_the_step_between_cells():
    steps = {"stride": [0, 10, 20, 30], "canvas_over_grid": [0, 11, 22, 33]}
    assert {
        step: ops.anchors((10, 47), rules("anchors", step=step))[:, 0].tolist() for step in steps
    } == steps


@pytest.mark.parametrize(
    ("settings", "deltas"),
    [
        ({}, [0.3, 0, np.log(1.6), 0]),
        ({"coder_weights": (10, 1, 5, 1)}, [3, 0, 5 * np.log(1.6), 0]),
    ],
)
def test_anchor_deltas(settings, deltas):
    assert_allclose(targets([(0, 15)], **settings).sparse()[0].fg_deltas, [deltas], rtol=1e-6)


def test_inclusive_pixels_and_the_centre():
    box, still = [[0, 0, 9, 9]], [[0, 0, 0, 0]]
    assert ops.decode(box, still, rules()).tolist() == [[0, 0, 10, 10]]
    assert ops.decode(box, still, rules("boxes", center="midpoint")).tolist() == [[-0.5, -0.5, 9.5, 9.5]]
    assert ops.decode(box, still, rules("boxes", inclusive=False)).tolist() == [[0, 0, 9, 9]]


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({}, [2, 2]),
        ({"batch_size": 3, "fg_fraction": 1}, [1, 2]),
        ({"batch_size": 3, "fg_fraction": 0.4}, [2, 1]),
    ],
)
def test_the_anchor_sample(settings, counts):
    assert np.bincount(targets([(5, 14)], **settings).sampled()[0].labels).tolist() == counts


@pytest.mark.parametrize(
    ("boxes", "settings", "weights"),
    [
        ([(0, 9)], {"anchor_outside": "foreground"}, [1, 0, 0, 0]),
        ([(0, 9)], {"anchor_outside": "sample"}, [1 / 4] * 4),
        ([(0, 9)], {"anchor_outside": "batch"}, [1 / 256] * 4),
        ([(0, 9)], {"anchor_outside": "balanced"}, [1 / 2, 1 / 6, 1 / 6, 1 / 6]),
        ([(0, 9)], {"anchor_outside": "balanced", "positive_weight": 0.4}, [0.4, 0.2, 0.2, 0.2]),
        ([], {"anchor_outside": "sample_floored"}, [1 / 5] * 4),
    ],
    ids=str,
)
def test_outside_weights(boxes, settings, weights):
    result = targets(boxes, **{f"loss__{name}": value for name, value in settings.items()})
    assert_allclose(result.sampled()[0].outside_weights, weights, rtol=1e-6)
    assert_allclose(result.dense().outside_weights[0].T, [weights] * 4, rtol=1e-6)


def test_inside_weights():
    assert targets([(0, 9)], loss__anchor_inside=(1, 2, 0, 4)).dense().inside_weights[0, :2].tolist() == [
        [1, 2, 0, 4],
        [0] * 4,
    ]
    own = rules("loss", roi_inside=(1, 2, 0, 4))
    (dense,) = ops.roi_targets([[]], [spans((0, 9))], [[1]], own).dense(2)
    assert (dense.inside_weights.tolist(), dense.outside_weights.tolist()) == (
        [[0, 0, 0, 0, 1, 2, 0, 4]],
        [[0, 0, 0, 0, 1, 1, 0, 1]],
    )


def proposals(dx=(0, 0, 0, 0), dw=(0, 0, 0, 0), scale=1, **settings):
    """From the logits 4, 3, 2 and 1. Unmoved, anchor n becomes 10 n to 10 n + 10, clipped to 39."""
    deltas = np.zeros((1, 4, 1, 4), F)
    deltas[0, 0, 0], deltas[0, 2, 0] = dx, dw
    own = rules("proposals", **settings)
    (boxes,), (scores,) = ops.proposals([F([[[[4, 3, 2, 1]]]])], [deltas], [(10, 40)], own, scales=[scale])
    return boxes, scores


NARROW = {"dw": (np.log(0.2), 0, 0, 0)}  # the best box is 3 x 10
CLOSE = {"dx": (0, -0.9, 0, 0)}  # the two best have an IoU of 10/12


@pytest.mark.parametrize(
    ("settings", "logits"),
    [
        ({}, [4, 3, 2, 1]),
        ({"train_pre_nms": 2}, [4, 3]),
        ({"train_post_nms": 3, "test_post_nms": 1}, [4, 3, 2]),
        ({"mode": "test", "test_post_nms": 1}, [4]),
        ({"mode": "test", "test_pre_nms": 2, "train_pre_nms": 1}, [4, 3]),
        (CLOSE, [4, 2, 1]),
        (CLOSE | {"nms_threshold": 0.84}, [4, 3, 2, 1]),
        (CLOSE | {"train_pre_nms": 2}, [4]),
        (CLOSE | {"train_post_nms": 2}, [4, 2]),
        (CLOSE | {"nms_threshold": float(F(10 / 12)) - 1e-9}, [4, 3, 2, 1]),
        (CLOSE | {"nms_threshold": float(F(10 / 12)) - 1e-9, "nms_threshold_dtype": "float64"}, [4, 2, 1]),
        (NARROW | {"min_size": 4}, [3, 2, 1]),
        (NARROW | {"min_size": 4, "scale": 0.5}, [4, 3, 2, 1]),
        (NARROW | {"min_size": 4, "scale": 0.5, "min_size_frame": "resized"}, [3, 2, 1]),
        (NARROW | {"aspect_range": (0.5, 9)}, [3, 2, 1]),
        (NARROW | {"aspect_range": (0.1, 1.05)}, [4, 1]),
        (NARROW | {"min_size": 4, "train_pre_nms": 2}, [3, 2]),
        (NARROW | {"min_size": 4, "train_pre_nms": 2, "filter_first": False}, [3]),
    ],
    ids=str,
)
def test_which_proposals_are_kept(settings, logits):
    assert proposals(**settings)[1].tolist() == logits


def test_how_proposals_are_decoded():
    def best(**settings):
        return proposals(**settings)[0][0, [0, 2]]

    assert_allclose(best(dw=(-20, 0, 0, 0)), [5, 5])
    assert_allclose(best(dw=(-20, 0, 0, 0), cap_shrinking=True), [4.92, 5.08], rtol=1e-6)
    assert_allclose(best(dx=(2, 0, 0, 0), anchor_targets__coder_weights=(10, 1, 1, 1)), [2, 12])
    assert_allclose(proposals(sigmoid=True)[1], [0.982014, 0.952574, 0.880797, 0.731059], rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "scores"),
    [
        ({"scores": "pairs", "layout": "nhwc"}, [[[[0.9, 0.1, 0.2, 0.8]]]]),
        ({"scores": "halves", "layout": "nhwc"}, [[[[0.9, 0.2, 0.1, 0.8]]]]),
        ({"scores": "logits", "layout": "nchw"}, [[[[0.1]], [[0.8]]]]),
    ],
)
def test_map_layouts(settings, scores):
    own = rules("rpn", anchors__shapes=[[[10, 10], [4, 4]]], **settings)
    deltas = np.zeros((1, 1, 1, 8) if settings["layout"] == "nhwc" else (1, 8, 1, 1), F)
    (boxes,), (kept,) = ops.proposals([F(scores)], [deltas], [(10, 10)], own)
    assert (boxes.tolist(), kept.tolist()) == ([[3, 3, 7, 7], [0, 0, 9, 9]], F([0.8, 0.1]).tolist())


ROIS = spans((30, 39), (0, 3), (0, 5))  # IoU 0, 0.4 and 0.6 with the object


def rois(difficult=None, dontcare=None, boxes=((0, 9),), **settings):
    masks = {"difficult": difficult and [difficult], "dontcare": dontcare and [spans(*dontcare)]}
    classes = [[7, 8][: len(boxes)]]
    return ops.roi_targets(
        [ROIS], [spans(*boxes)], classes, rules("roi_targets", **settings), seed=0, **masks
    )


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ({}, [0, 0, 1]),
        ({"fg_threshold": 0.7}, [0, 0, -1]),
        ({"bg_range": (0.1, 0.5)}, [-1, 0, 1]),
        ({"bg_range": (0, 0.4)}, [0, -1, 1]),
        ({"difficult": [1]}, [0, 0, -1]),
        ({"difficult": [1], "boxes__difficult": "keep"}, [0, 0, 1]),
        ({"difficult": [1], "boxes__difficult": "drop"}, [0, 0, 0]),
        ({"dontcare": [(30, 35)]}, [-1, 0, 1]),
        ({"dontcare": [(30, 35)], "boxes__dontcare_threshold": 0.6}, [0, 0, 1]),
    ],
    ids=str,
)
def test_roi_labels(settings, labels):
    assert rois(**settings).labels()[0].tolist() == labels


@pytest.mark.parametrize(
    ("settings", "right_edges", "classes"),
    [
        ({}, [5, 9, 39, 3], [7, 7, 0, 0]),
        ({"order": "candidate"}, [39, 3, 5, 9], [0, 0, 7, 7]),
        ({"add_objects": "prepend"}, [9, 5, 39, 3], [7, 7, 0, 0]),
        ({"add_objects": "off"}, [5, 39, 3], [7, 0, 0]),
        ({"batch_size": 2, "fg_fraction": 1}, [5, 9], [7, 7]),
        ({"fg_fraction": 0}, [39, 3], [0, 0]),
        ({"boxes": [(0, 9)] * 2}, [5, 9, 9, 39, 3], [7, 7, 7, 0, 0]),
        ({"boxes": [(0, 9)] * 2, "add_objects": "prepend"}, [9, 9, 5, 39, 3], [7, 8, 7, 0, 0]),
    ],
    ids=str,
)
def test_the_roi_sample(settings, right_edges, classes):
    (sample,) = rois(**settings).sampled()
    assert (sample.rois[:, 2].tolist(), sample.labels.tolist()) == (right_edges, classes)


def test_roi_deltas_and_jitter():
    assert_allclose(rois().sampled()[0].deltas[0], [10 / 3, 0, 5 * np.log(10 / 6), 0], rtol=1e-6)
    assert_allclose(
        rois(coder_weights=(3, 1, 1, 1)).sampled()[0].deltas[0], [1, 0, np.log(10 / 6), 0], rtol=1e-6
    )
    small, large = (rois(jitter=jitter).sampled()[0].rois[2] - [0, 0, 9, 9] for jitter in (0.1, 0.2))
    assert 0 < np.abs(small).max() <= 0.5
    assert_allclose(large, 2 * small, atol=1e-5)


def test_min_score_cuts_each_images_list():
    rng = np.random.default_rng(0)
    maps = rng.normal(0, 1, (2, 9, 6, 6)), rng.normal(0, 0.1, (2, 36, 6, 6))
    settings = {"anchors.strides": 16, "anchors.scales": [1, 2, 3]}
    (_, usual), (_, cut) = (
        ops.proposals(*maps, [(96, 96)] * 2, ops.rules("torchvision", settings | more))
        for more in ({}, {"proposals.min_score": 0.6})
    )
    for whole, part in zip(usual, cut, strict=True):
        assert 0 < len(part) < len(whole)
        np.testing.assert_array_equal(part, whole[whole >= 0.6])
