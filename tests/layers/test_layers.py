import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rpnprep import layers
from rpnprep.config import make_job
from rpnprep.ops import Rules
from rpnprep.ops.grids import list_anchors, make_grids
from rpnprep.ops.maps import check_maps
from tests import oracle, scenes

F, JOB = np.float32, make_job()
INFO, SCORES = F([[400, 500, 1.25]]), np.zeros((1, 25, 31, 18), F)
ANCHORS = list_anchors(make_grids(Rules(JOB), np.array([[400, 500]])), 0)
GT = F([[40, 50, 250, 200, 3], [260, 100, 400, 380, 1], [300, 20, 430, 140, 2]])
HARD, AREAS = np.array([0, 0, 1]), F([[0, 220, 200, 399]])
OUTPUTS = scenes.random_outputs(np.random.default_rng(0), [(25, 31, 9)], JOB.rpn)[0]


def test_anchor_target_layer():
    labels, deltas, inside, outside = layers.anchor_target_layer(
        SCORES, GT, HARD, AREAS, INFO, [16], [8, 16, 32]
    )
    assert [each.shape for each in (labels, deltas, inside, outside)] == [(1, 25, 31, 9)] + [
        (1, 25, 31, 36)
    ] * 3
    assert {each.dtype for each in (labels, deltas, inside, outside)} == {np.dtype(F)}
    within = oracle.passes_border(ANCHORS, np.array([400, 500]), JOB)
    expected, matched, *_ = oracle.anchor_labels(ANCHORS, within, GT[:, :4], HARD > 0, AREAS, JOB)
    labels = labels.ravel()
    assert_array_equal(labels[labels >= 0], expected[labels >= 0])
    assert ((labels >= 0).sum(), (labels == 1).sum()) == (256, (expected == 1).sum())
    encoded = oracle.encode(ANCHORS, GT[matched, :4], JOB)
    assert_allclose(deltas.reshape(-1, 4), encoded * within[:, None], rtol=1e-6)
    assert_array_equal(inside.reshape(-1, 4), np.repeat(labels[:, None] == 1, 4, axis=1))
    assert_array_equal(outside, inside)


def test_samples_follow_the_seed_or_numpys_global_state():
    def draw(**seed):
        return layers.anchor_target_layer(SCORES, GT, None, None, INFO, **seed)[0].tobytes()

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    np.random.seed(0)  # noqa: NPY002
    first, second = draw(), draw()
    np.random.seed(0)  # noqa: NPY002
    assert draw() == first != second


def test_when_no_anchor_fits_every_label_is_minus_one():
    labels, *others = layers.anchor_target_layer(
        np.zeros((1, 6, 62, 18)), [[5, 5, 90, 90, 1]], [], [], [100, 1000, 1]
    )
    assert (labels == -1).all()
    assert not np.any(others)


@pytest.mark.parametrize(("key", "mode"), [("TRAIN", "train"), (b"TEST", "test")])
def test_proposal_layer(key, mode):
    job = make_job({"proposals.mode": mode, "proposals.train_pre_nms": 900})
    rois, scores = layers.proposal_layer(*OUTPUTS, INFO, key, return_scores=True, train_pre_nms=900)
    (maps,) = check_maps([OUTPUTS], [(25, 31, 9)], job.rpn)
    boxes, expected = oracle.proposals(ANCHORS, maps, (400, 500), 1.25, job)
    assert rois.dtype == F
    assert_array_equal(rois, np.column_stack([np.zeros(len(boxes)), boxes]))
    assert_array_equal(scores, expected)


def test_the_older_score_layout():
    halves = OUTPUTS[0].reshape(1, 25, 31, 9, 2).swapaxes(3, 4).reshape(1, 25, 31, 18)
    expected = layers.proposal_layer(*OUTPUTS, INFO, "TEST")
    assert_array_equal(layers.proposal_layer(halves, OUTPUTS[1], INFO, "TEST", scores="halves"), expected)


def test_proposal_target_layer():
    proposals, given = layers.proposal_layer(*OUTPUTS, INFO, "TRAIN", return_scores=True)
    rois, labels, deltas, inside, outside, scores = layers.proposal_target_layer(
        proposals, GT, HARD, AREAS, 4, scores=given
    )
    assert [each.shape for each in (rois, labels, deltas, scores)] == [(300, 5), (300, 1), (300, 16), (300,)]
    state, matched, *_ = oracle.roi_labels(rois[:, 1:], GT[:, :4], HARD > 0, AREAS, JOB)
    assert state.tolist() == sorted(state, reverse=True)
    assert state.min() == 0
    assert_array_equal(labels.ravel(), GT[matched, 4] * state)
    slot = np.repeat((np.arange(4) == labels) & (labels > 0), 4, axis=1)
    assert_array_equal(inside, slot)
    assert_array_equal(outside, slot)
    encoded = oracle.encode(rois[:, 1:], GT[matched, :4], JOB, "roi_targets")
    assert_allclose(deltas, np.tile(encoded, 4) * slot, rtol=1e-6)
    score_of = dict(zip(map(bytes, proposals), given, strict=True))
    assert scores.tolist() == [score_of.get(bytes(roi), 1) for roi in rois]


def test_ordinary_objects_join_with_a_jittered_copy_each():
    rois = layers.proposal_target_layer(np.zeros((0, 5)), GT, HARD, None, 4, seed=0)[0][:, 1:]
    assert_array_equal(rois[:2], GT[:2, :4])
    shifts = (rois[2:] - rois[:2]) / np.tile(rois[:2, 2:] - rois[:2, :2] + 1, 2)
    assert_allclose(shifts[:, :2], shifts[:, 2:], atol=1e-6)
    assert 0 < np.abs(shifts).min() < np.abs(shifts).max() <= 0.025


def test_prepended_objects_are_tied_to_themselves():
    twins = [[10, 10, 90, 90, 1], [10, 10, 90, 90, 2]]
    for preset, expected in ("mmdet", [1, 2]), ("detectron2", [1, 1]):
        assert (
            layers.proposal_target_layer([], twins, None, None, 3, preset=preset)[1].ravel().tolist()
            == expected
        )


def test_no_roi_in_either_band():
    results = layers.proposal_target_layer([[0, 0, 0, 9, 9]], [], None, None, 3, bg_range=(0.1, 0.5))
    assert [each.shape for each in results] == [(0, 5), (0, 1), (0, 12), (0, 12), (0, 12)]


def test_box_functions():
    assert layers.generate_anchors()[0].tolist() == [-84, -40, 99, 55]
    assert layers.generate_anchors(8, [1], 2 ** np.arange(1, 3)).tolist() == [
        [-4, -4, 11, 11],
        [-12, -12, 19, 19],
    ]
    assert layers.bbox_overlaps([[0, 0, 9, 9]], [[0, 0, 9, 4], [20, 0, 29, 9]]).tolist() == [[0.5, 0]]
    assert_allclose(
        layers.bbox_transform([[0, 0, 9, 9]], [[5, 0, 14, 19]]), [[0.5, 0.5, 0, np.log(2)]], rtol=1e-6
    )
    assert layers.bbox_transform_inv([[0, 0, 9, 9]], [[0, 0, 0, 0, 1, 0, 0, 0]]).tolist() == [
        [0, 0, 10, 10, 10, 0, 20, 10]
    ]
    assert layers.clip_boxes(F([[-5, -5, 50, 50]]), (20, 30)).tolist() == [[0, 0, 29, 19]]
    assert layers.nms([[0, 0, 9, 9, 0.5], [0, 0, 9, 4, 0.9]], 0.5).tolist() == [1, 0]
    assert layers.nms([], 0.5).tolist() == []
    assert layers.bbox_transform_inv(np.zeros((0, 4)), np.zeros((0, 8))).shape == (0, 8)


def test_torchvision_compares_with_an_unrounded_threshold():
    dets = [[0, 0, 10, 10, 0.9], [0, 0, 10, 3, 0.5]]  # float32(0.3) is a little above 0.3
    assert [len(layers.nms(dets, 0.3, preset=preset)) for preset in ("torchvision", "mmdet")] == [1, 2]


def test_a_preset_brings_its_anchors():
    assert layers.generate_anchors(preset="torchvision", strides=4).tolist() == [
        [-23, -11, 23, 11],
        [-16, -16, 16, 16],
        [-11, -23, 11, 23],
    ]
    labels = layers.anchor_target_layer(np.zeros((1, 3, 25, 31)), GT, None, None, INFO, 16, preset="mmdet")[0]
    assert labels.shape == (1, 25, 31, 3)


def test_a_class_column_is_skipped_as_in_the_originals():
    for function in layers.bbox_overlaps, layers.bbox_transform:
        assert_array_equal(function(GT, GT[::-1]), function(GT[:, :4], GT[::-1, :4]))
    assert_array_equal(layers.bbox_transform_inv(GT, F([[0] * 4] * 3)), GT[:, :4] + [0, 0, 1, 1])


def test_pandas_frames_and_series():
    gt = pd.DataFrame(GT, columns=["x1", "y1", "x2", "y2", "class"], index=[7, 5, 3])
    as_pandas = gt, pd.Series(HARD > 0, index=gt.index), pd.DataFrame(AREAS)
    np.testing.assert_equal(
        layers.anchor_target_layer(SCORES, *as_pandas, pd.Series(INFO[0]), seed=0),
        layers.anchor_target_layer(SCORES, GT, HARD, AREAS, INFO, seed=0),
    )
    np.testing.assert_equal(
        layers.proposal_target_layer(pd.DataFrame([[0, 9, 9, 99, 99]]), *as_pandas, 4, seed=0),
        layers.proposal_target_layer([[0, 9, 9, 99, 99]], GT, HARD, AREAS, 4, seed=0),
    )
    assert layers.nms(gt, 0.05).tolist() == layers.nms(GT, 0.05).tolist() == [0, 2]


def test_float16_is_widened_before_any_geometry():
    assert layers.nms(np.float16([[0, 0, 300, 300, 1], [0, 0, 300, 299, 0.5]]), 0.7).tolist() == [0]


@pytest.mark.parametrize(
    ("call", "saying"),
    [
        (lambda: layers.nms([[0, 0, 1, np.nan, 1]], 0.5), "NaN"),
        (lambda: layers.nms([[0, 0, 1, 1, np.inf]], 0.5), "NaN"),
        (lambda: layers.nms([[0, 0, 1, 1]], 0.5), r"\(1, 4\)"),
        (lambda: layers.nms([], 1.5), "threshold is an IoU"),
        (lambda: layers.nms([], 0.5, colour=1), "colour"),
        (lambda: layers.anchor_target_layer(SCORES, GT, None, None, INFO, 16, [8]), "need 6 channels"),
        (lambda: layers.anchor_target_layer(SCORES, [[9, 9, 0, 0, 1]], None, None, INFO), "inverted"),
        (lambda: layers.anchor_target_layer(SCORES, [[1e21, 1e21, 2e21, 2e21, 1]], [], [], INFO), "beyond"),
        (lambda: layers.anchor_target_layer(SCORES, GT, [1], None, INFO), "1 flags for 3"),
        (lambda: layers.proposal_layer(OUTPUTS[0] * 9, OUTPUTS[1], INFO, "TEST"), "logits"),
        (lambda: layers.proposal_layer(*OUTPUTS, INFO, "VAL"), "mode"),
        (lambda: layers.proposal_target_layer([], GT, None, None, 3), "1 to 2"),
        (
            lambda: layers.proposal_target_layer([], [[0, 0, 9, 9, 1.9]], None, None, 3),
            "whole numbers, not 1.9",
        ),
        (lambda: layers.proposal_target_layer([], GT, None, None, 4.5), "num_classes"),
        (lambda: layers.nms([], 0.5, min_size=100), "unexpected keyword 'min_size'"),
        (lambda: layers.nms([], 0.5, nms_threshold=0.1), "unexpected keyword"),
        (lambda: layers.clip_boxes([], (9, 9), iou_dtype="float32"), "unexpected keyword"),
        (lambda: layers.proposal_layer(*OUTPUTS, INFO, "TEST", fg_threshold=0.6), "unexpected keyword"),
        (lambda: layers.proposal_layer(*OUTPUTS, INFO, "TEST", mode="train"), "unexpected keyword"),
        (lambda: layers.proposal_layer(*OUTPUTS, INFO, "TEST", 16, strides=8), "given twice"),
        (lambda: layers.proposal_layer([OUTPUTS[0]], [OUTPUTS[1]], INFO, "TEST"), "rpnprep.ops takes"),
        (lambda: layers.proposal_layer(OUTPUTS[0], [OUTPUTS[1]] * 2, INFO, "TEST"), "deltas has 2"),
        (lambda: layers.anchor_target_layer([SCORES] * 5, GT, None, None, INFO), "rpnprep.ops takes"),
        (lambda: layers.anchor_target_layer(SCORES, GT, None, None, INFO, preset="mmdet"), "5 levels"),
        (lambda: layers.generate_anchors(preset="torchvision"), "strides="),
        (lambda: layers.proposal_layer(*OUTPUTS, [500, 400, 1], "TEST"), "does not fit an input of"),
        (lambda: layers.clip_boxes(GT[:, :4], (3, 320, 320)), "im_shape"),
    ],
)
def test_wrong_arguments_are_named(call, saying):
    with pytest.raises((ValueError, TypeError), match=saying):
        call()


def test_cupy_in_cupy_out(cupy):
    dets = np.column_stack([ANCHORS[::20], OUTPUTS[0].ravel()[: len(ANCHORS[::20])]])
    calls = [
        (layers.anchor_target_layer, (SCORES, GT, HARD, AREAS, INFO), {"seed": 1}),
        (layers.proposal_layer, (*OUTPUTS, INFO), {"cfg_key": "TEST", "return_scores": True}),
        (
            layers.proposal_target_layer,
            (np.roll(dets * F([1, 1, 1, 1, 0]), 1, 1), GT, HARD, AREAS),
            {"num_classes": 4, "seed": 1},
        ),
        (layers.bbox_overlaps, (dets[:, :4], GT[:, :4]), {}),
        (layers.bbox_transform, (dets[:3, :4], GT[:, :4]), {}),
        (layers.bbox_transform_inv, (dets[:3, :4], OUTPUTS[1][0, 0, :3]), {}),
        (layers.clip_boxes, (dets[:, :4],), {"im_shape": (400, 500)}),
        (layers.nms, (dets,), {"threshold": 0.5}),
    ]
    for function, arrays, keywords in calls:
        results = function(*map(cupy.asarray, arrays), **keywords), function(*arrays, **keywords)
        for ours, expected in zip(
            *(each if isinstance(each, tuple) else [each] for each in results), strict=True
        ):
            assert isinstance(ours, cupy.ndarray)
            assert_allclose(ours.get(), expected, rtol=2e-7)


def test_threads_may_make_their_first_calls_at_once():
    """Numba fills its registries on first use, and a second thread must not find them half full."""
    script = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import rpnprep.kernels.cpu
from rpnprep import layers

def labels(delay):
    threading.Event().wait(delay)
    arguments = np.zeros((1, 20, 20, 18)), [[60, 60, 200, 200, 1]], None, None, [[320, 320, 1]]
    return layers.anchor_target_layer(*arguments, seed=0)[0].tobytes()

sys.setswitchinterval(1e-5)
print(len(set(ThreadPoolExecutor(8).map(labels, np.arange(8) / 100))))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "1\n", done.stderr
