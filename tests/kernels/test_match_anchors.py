import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rpnprep.config import make_job
from rpnprep.kernels.cpu import anchors as cpu_anchors
from rpnprep.kernels.cpu import scratch
from rpnprep.kernels.interface import GroundTruth
from rpnprep.ops import Rules
from rpnprep.ops.anchor_targets import match_anchors
from rpnprep.ops.grids import list_anchors, make_grids
from rpnprep.presets import preset_names
from tests import oracle, scenes

SMALL = {"anchors.scales": [2, 4, 7]}
SETTINGS = [{"preset": name} for name in preset_names()] + [
    SMALL,
    SMALL | {"anchor_targets.background_overrides": True},
    SMALL | {"anchor_targets.border": "after_matching", "anchor_targets.border_margin": 9},
    SMALL | {"anchor_targets.best_anchor": False, "boxes.iou_dtype": "float32"},
    SMALL | {"anchor_targets.fg_threshold": 0.2, "anchor_targets.bg_threshold": 0.01},
    {"preset": "detectron2", "anchor_targets.border": "before_matching", "boxes.difficult": "ignore"},
    {"preset": "mmdet", "anchors.strides": [8, 512], "anchors.grid": "floor"},
    {"anchors.strides": [8, 16], "anchors.shapes": [[[9.5, 30]], [[40, 40], [90, 33.3]]]},
]


def check(kernels, job, sizes, objects):
    grids = make_grids(Rules(job), sizes)
    got = match_anchors(grids, objects, Rules(job), kernels)
    for image, size in enumerate(sizes):
        anchors = list_anchors(grids, image)
        inside = oracle.passes_border(anchors, size, job)
        boxes, difficult, areas = scenes.objects_of(objects, image)
        labels, matched, iou, gt_best = oracle.anchor_labels(anchors, inside, boxes, difficult, areas, job)
        own, fg = slice(*got.fg_offsets[image : image + 2]), np.flatnonzero(labels == 1)
        assert_array_equal(got.fg_index[own], fg)
        assert_array_equal(got.fg_gt[own], matched[fg])
        assert_array_equal(got.fg_iou[own], iou[fg].astype(np.float32))
        assert_allclose(got.fg_deltas[own], oracle.encode(anchors[fg], boxes[matched[fg]], job), rtol=2e-7)
        ignored = got.ignore_index[slice(*got.ignore_offsets[image : image + 2])]
        assert_array_equal(ignored, np.flatnonzero((labels == -1) & inside))
        best = got.gt_best_iou[slice(*objects.offsets[image : image + 2])]
        assert_array_equal(best, gt_best.astype(np.float32))
    return got


def only(*boxes):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    none = np.zeros((0, 4), np.float32), np.zeros(2, np.int64)
    return GroundTruth(boxes, np.zeros(len(boxes), bool), np.array([0, len(boxes)]), *none)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_equals_the_full_matrix(kernels, settings):
    rng, job = np.random.default_rng(1), make_job(settings)
    sizes = rng.integers(20, 260 if len(job.anchors.strides) > 2 else 520, (12, 2))
    assert len(check(kernels, job, sizes, scenes.random_objects(rng, sizes)).fg_index)


def test_crowds_that_mark_most_anchors(kernels, monkeypatch):
    monkeypatch.setattr(cpu_anchors, "SPARE_ROOM", 1)  # so that the results are collected in several parts
    monkeypatch.setattr(scratch, "MOST_KEPT", 0)
    rng, sizes = np.random.default_rng(2), np.array([[400, 500]] * 7)
    job = make_job(SMALL | {"anchor_targets.bg_threshold": 0.05})
    got = check(kernels, job, sizes, scenes.random_objects(rng, sizes, most=400))
    assert len(got.ignore_index) > 12_000


def test_an_object_that_touches_no_inside_anchor_claims_none(kernels):
    got = check(kernels, make_job(), np.array([[600, 800]]), only((0, 0, 3, 3)))
    assert (len(got.fg_index), got.gt_best_iou.tolist()) == (0, [0])


def test_no_objects_and_no_anchors(kernels):
    assert len(check(kernels, make_job(), np.array([[300, 300]]), only()).ignore_index) == 0
    assert len(check(kernels, make_job(), np.array([[9, 300]]), only((1, 1, 50, 8))).fg_index) == 0


def test_an_empty_batch(kernels):
    nothing = only()._replace(offsets=np.zeros(1, np.int64), dontcare_offsets=np.zeros(1, np.int64))
    assert check(kernels, make_job(), np.zeros((0, 2), int), nothing).fg_offsets.tolist() == [0]
