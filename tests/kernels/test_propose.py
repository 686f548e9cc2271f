import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rpnprep.config import make_job
from rpnprep.ops import Rules
from rpnprep.ops.grids import list_anchors, make_grids
from rpnprep.ops.proposals import select_proposals
from rpnprep.presets import preset_names
from tests import oracle, scenes

FEW = {"proposals.train_pre_nms": 300, "proposals.train_post_nms": 120}
SETTINGS = [{"preset": name} | FEW for name in preset_names()] + [
    {"proposals.train_pre_nms": 0, "proposals.train_post_nms": -1, "anchors.scales": [1, 2]},
    {"proposals.aspect_range": [0.5, 1.5], "proposals.min_size": 60} | FEW,
    {"proposals.filter_first": False, "proposals.min_size": 70, "proposals.nms_threshold": 0.3} | FEW,
    {"preset": "mmdet", "proposals.filter_first": True, "proposals.min_size": 40} | FEW,
    {"preset": "mmdet", "anchors.strides": [8, 512], "anchors.grid": "floor"} | FEW,
    {"anchor_targets.coder_weights": [10, 10, 5, 5], "proposals.nms_threshold": 0} | FEW,
]


def check(kernels, job, sizes, make_maps):
    grids = make_grids(Rules(job), sizes)
    maps = make_maps(grids)
    got = select_proposals(grids, maps, sizes, np.full(len(sizes), 1.2), Rules(job), kernels)
    for image in range(len(sizes)):
        boxes, scores = oracle.proposals(list_anchors(grids, image), maps[image], sizes[image], 1.2, job)
        own = slice(*got.offsets[image : image + 2])
        assert_array_equal(got.scores[own], scores)
        assert_array_equal(got.boxes[own], boxes)
    return got


@pytest.mark.parametrize("distinct", [None, 6])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_equals_the_obvious_way(kernels, settings, distinct):
    rng, job = np.random.default_rng(3), make_job(settings)
    sizes = rng.integers(100, 200 if len(job.anchors.strides) > 2 else 320, (2, 2))
    assert len(check(kernels, job, sizes, lambda grids: scenes.random_maps(rng, grids, job, distinct)).boxes)


def test_high_scores_that_repeat_at_any_period_still_fill_the_cut(kernels):
    rng, job = np.random.default_rng(4), make_job({"proposals.train_pre_nms": 500})

    def striped(grids):
        maps = scenes.random_maps(rng, grids, job)
        for period, (level,) in zip((16, 17), maps, strict=True):
            level.scores[::period] += 1
        return maps

    check(kernels, job, np.array([[480, 480]] * 2), striped)


def test_every_box_under_the_minimum_size_gives_an_empty_list(kernels):
    rng, job = np.random.default_rng(5), make_job({"proposals.min_size": 500})
    got = check(
        kernels, job, np.array([[100, 100], [8, 100]]), lambda grids: scenes.random_maps(rng, grids, job)
    )
    assert got.offsets.tolist() == [0, 0, 0]


def test_an_empty_batch(kernels):
    assert check(kernels, make_job(), np.zeros((0, 2), int), lambda grids: []).boxes.shape == (0, 4)
