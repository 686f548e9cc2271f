"""Sizes and shapes that cross the blocks, tiles and slabs in which the kernels work."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rpnprep.config import make_job
from tests import oracle, scenes
from tests.kernels import test_match_anchors, test_propose

F = np.float32


@pytest.mark.parametrize("count", [1, 16, 33, 256, 257, 640, 641, 1280, 1281, 2048, 2049, 4200])
def test_nms_around_the_sizes_that_it_works_in(nms, count):
    rng = np.random.default_rng(count)
    boxes, scores = scenes.clustered_boxes(rng, count, (300, 400)), rng.integers(500, size=count).astype(F)
    assert_array_equal(nms(boxes, scores, F(0.6), F(0)), oracle.nms(boxes, scores, F(0.6), F(0)))


def test_nms_keeps_more_boxes_than_fit_in_shared_memory(nms):
    corners = 10 * np.indices((80, 80), F).reshape(2, -1).T
    boxes = np.tile(np.hstack([corners, corners + 8]), (2, 1))
    assert_array_equal(nms(boxes, np.zeros(len(boxes), F), F(0.5), F(0)), np.arange(6400))


def test_nms_along_a_chain_in_which_each_box_decides_the_next(nms):
    boxes = np.arange(1100, dtype=F)[:, None] * F([3, 0, 3, 0]) + F([0, 0, 10, 10])
    assert_array_equal(nms(boxes, -boxes[:, 0], F(0.5), F(0)), np.arange(0, 1100, 2))


@pytest.mark.parametrize("distinct", [None, 1, 3])
@pytest.mark.parametrize(
    "limits", [(2500, 1100), (1, 1), (0, 40)], ids=["several slabs", "one box", "an early stop"]
)
def test_proposal_limits_among_equal_scores(kernels, limits, distinct):
    rng = np.random.default_rng(17)
    job = make_job({"proposals.train_pre_nms": limits[0], "proposals.train_post_nms": limits[1]})
    sizes = np.array([[300, 330], [60, 90]])
    got = test_propose.check(kernels, job, sizes, lambda grids: scenes.random_maps(rng, grids, job, distinct))
    assert len(got.boxes)


def test_more_anchor_shapes_than_a_warp_has_lanes(kernels):
    rng, sizes = np.random.default_rng(18), np.array([[200, 260]] * 4)
    job = make_job({"anchors.scales": list(range(1, 13)), "anchors.ratios": [0.25, 0.5, 0.75, 1, 2, 4]})
    assert len(test_match_anchors.check(kernels, job, sizes, scenes.random_objects(rng, sizes)).fg_index)
