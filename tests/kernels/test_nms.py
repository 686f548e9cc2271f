import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rpnprep.kernels import kernels_for
from tests import oracle, scenes

F = np.float32


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("threshold", [0, 0.05, 0.5, 0.7, 0.97, 1])
@pytest.mark.parametrize("make", [scenes.random_boxes, scenes.clustered_boxes])
def test_equals_the_obvious_way(nms, make, threshold, offset):
    rng = np.random.default_rng(6)
    for count in 40, 700:
        boxes, scores = make(rng, count, (300, 400)) - 100, rng.integers(-40, 40, count).astype(F)
        boxes[::50, 2] = boxes[::50, 0] - rng.integers(3)  # empty and inverted
        arguments = boxes, scores, F(threshold), F(offset)
        assert_array_equal(nms(*arguments), oracle.nms(*arguments))


@pytest.mark.parametrize("scale", [1e-4, 1, 1e6])
def test_any_units(nms, scale):
    rng = np.random.default_rng(7)
    for count in 400, 700:
        boxes = scenes.clustered_boxes(rng, count, (300, 400)) * F(scale)
        arguments = boxes, rng.random(count, F), F(0.6), F(0)
        assert_array_equal(nms(*arguments), oracle.nms(*arguments))


@pytest.mark.parametrize("threshold", [0, 0.5])
def test_enough_boxes_for_the_cpu_to_cut_the_plane_into_strips(threshold):
    rng = np.random.default_rng(11)
    boxes = scenes.random_boxes(rng, 8300, (60, 60)) + np.tile(
        rng.uniform(0, [900, 30], (8300, 2)), 2
    ).astype(F)
    boxes[::1000, 2] += 700  # a few that cross every strip
    scores = rng.random(len(boxes), F)
    kept = kernels_for("cpu").nms(boxes, scores, None, threshold, 1.0, len(boxes))
    assert_array_equal(kept, oracle.nms(boxes, scores, F(threshold), F(1)))


@pytest.mark.parametrize("count", [90, 1500])
@pytest.mark.parametrize(
    "numbers", [[0, 1, 2], [-7, 2**40, 255, 256], range(600)], ids=["few", "odd", "many"]
)
def test_groups_and_a_limit(nms, count, numbers):
    rng = np.random.default_rng(count)
    boxes = scenes.clustered_boxes(rng, count, (300, 400), clusters=2)
    arguments = boxes, rng.integers(300, size=count).astype(F), F(0.5), F(0), rng.choice(numbers, count)
    expected = oracle.nms(*arguments)
    assert len(oracle.nms(*arguments[:4])) < len(expected) < count
    for limit in 1, len(expected) // 2, count:
        assert_array_equal(nms(*arguments, limit), expected[:limit])


def test_an_iou_equal_to_the_threshold_keeps_both(nms):
    boxes = F([[0, 0, 9, 9], [0, 0, 9, 4]])
    assert nms(boxes, F([1, 2]), F(0.5), F(1)).tolist() == [1, 0]
    assert nms(boxes, F([1, 2]), F(0.4999), F(1)).tolist() == [1]


def test_scores_rank_as_numbers_and_ties_by_index(nms):
    scores = F([-0.0, 0.0, 1e-42, -1e-42, -3, 2e-42, -0.0])
    boxes = F([[10 * i, 0, 10 * i + 5, 5] for i in range(len(scores))])
    assert nms(boxes, scores, F(0.5), F(0)).tolist() == [5, 2, 0, 1, 6, 3, 4]


def test_no_boxes(nms):
    assert nms(np.zeros((0, 4), F), F([]), F(0.5), F(0)).shape == (0,)


@pytest.mark.parametrize("count", [1, 37, 700])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_gives_none(kernels, count, value):
    dets = np.random.default_rng(count).uniform(-3e38, 3e38, (count, 5)).astype(F)
    assert kernels.nms(dets[:, :4], dets[:, 4], None, 0.5, 0.0, 1) is not None
    for column in range(5):
        spoilt = np.asfortranarray(dets).copy("CF"[column % 2])
        spoilt[-1, column] = value
        assert kernels.nms(spoilt[:, :4], spoilt[:, 4], None, 0.5, 0.0, 1) is None
