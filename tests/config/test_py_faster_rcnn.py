"""Each rule in which py-faster-rcnn differs from TFFRCNN, with literal values."""

import numpy as np
import pytest

import rpnprep
from rpnprep import layers
from rpnprep.config import make_job
from rpnprep.datasets.types import AnnotatedImage
from rpnprep.geometry.variants import make_variants
from rpnprep.ops import Rules
from rpnprep.ops.grids import count_inside, make_grids
from rpnprep.ops.ground_truth import CROWD
from tests.workspace import Workspace

PY, TFF = {"preset": "py-faster-rcnn"}, {"preset": "tffrcnn"}
ON_AN_ANCHOR = [104, 104, 231, 231]  # the 128 x 128 anchor, number 3, of row 10 and column 10
INFO = [[400, 400, 1]]


def label_at(preset, gt, hard=None, areas=None):
    scores = np.zeros((1, 18, 25, 25) if preset is PY else (1, 25, 25, 18))
    return layers.anchor_target_layer(scores, gt, hard, areas, INFO, **preset, batch_size=9999)[0][
        0, 10, 10, 3
    ]


def test_these_are_all_the_differences():
    ours, usual = make_job(PY).dotted(), make_job(TFF).dotted()
    assert {key for key in ours if ours[key] != usual[key]} == {
        *(
            "preset",
            "rpn.preprocessing",
            "anchors.grid",
            "boxes.difficult",
            "boxes.crowd",
            "boxes.dontcare",
            "rpn.layout",
            "rpn.scores",
        ),
        *("boxes.drop", "boxes.class_order"),
        *("roi_targets.jitter", "roi_targets.batch_size", "roi_targets.fg_fraction", "loss.anchor_outside"),
    }


def test_the_grid_rounds_up():
    grids = make_grids(Rules(make_job(PY)), np.array([[600, 800], [600, 1000]]))
    assert (grids.num_anchors.tolist(), count_inside(grids).tolist()) == ([17_100, 21_546], [5944, 8151])


def test_a_difficult_object_is_removed_so_its_anchor_is_background():
    assert [label_at(preset, [[*ON_AN_ANCHOR, 1]], hard=[1]) for preset in (PY, TFF)] == [0, -1]


def test_there_are_no_dontcare_areas():
    assert [label_at(preset, [], areas=[ON_AN_ANCHOR]) for preset in (PY, TFF)] == [0, -1]


def test_a_crowd_is_an_ordinary_object():
    record = AnnotatedImage("a", None, "a.json", 600, 600, 1, [(10, 10, 110, 110)], [7], [CROWD], [], None)
    variants, _ = make_variants([record], make_job(PY | {"data.format": "coco", "image.flip": False}))
    assert (variants.ground_truth.boxes.tolist(), variants.classes.tolist()) == ([[10, 10, 109, 109]], [7])


def test_outside_weights_are_one_over_the_sample():
    labels, _, _, outside = layers.anchor_target_layer(
        np.zeros((1, 18, 25, 25)), [[*ON_AN_ANCHOR, 1]], None, None, INFO, **PY
    )
    assert outside.reshape(-1, 4)[labels.ravel() >= 0].tolist() == [[1 / 256] * 4] * 256
    assert outside.sum() == 4


def test_maps_are_channels_first_with_foreground_in_the_second_half():
    scores, deltas = np.zeros((1, 18, 25, 25)), np.zeros((1, 36, 25, 25))
    scores[0, :9] = 1
    scores[0, [3, 9 + 3], 10, 12] = 0.1, 0.9
    deltas[0, 4 * 3 + 1, 10, 12] = 0.25
    assert layers.proposal_layer(scores, deltas, INFO, "TEST", **PY)[0].tolist() == [0, 136, 136, 264, 264]


@pytest.mark.parametrize(("preset", "counts"), [(PY, [96, 32]), (TFF, [210, 90])])
def test_the_roi_draw_is_smaller(preset, counts):
    rois = [[0, *ON_AN_ANCHOR]] * 400 + [[0, 0, 0, 20, 20]] * 400
    labels = layers.proposal_target_layer(rois, [[*ON_AN_ANCHOR, 1]], None, None, 2, **preset)[1]
    assert np.bincount(labels.ravel().astype(int)).tolist() == counts


def test_objects_join_the_rois_without_a_jittered_copy():
    assert layers.proposal_target_layer([], [[*ON_AN_ANCHOR, 1]], None, None, 2, **PY)[0].tolist() == [
        [0, *ON_AN_ANCHOR]
    ]


def test_the_whole_job(tmp_path):
    space = Workspace(tmp_path, images=2, settings=PY | {"image.short_sides": 100})
    space.run()
    record = rpnprep.open(space.out)[0]
    assert min(record.grid_shapes[0][:2]) == 7
    assert len(record.proposals()[0]) == 60
