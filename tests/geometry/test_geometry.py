import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from rpnprep.config import make_job
from rpnprep.datasets.types import AnnotatedImage
from rpnprep.errors import UsageError
from rpnprep.geometry.variants import make_variants
from rpnprep.ops import Rules
from rpnprep.ops.base_anchors import base_anchors
from rpnprep.ops.grids import count_inside, list_anchors, list_inside, make_grids
from rpnprep.ops.ground_truth import CROWD, DIFFICULT, DONTCARE, ORDINARY
from rpnprep.presets import preset_names
from tests import oracle


def variants_of(settings, width=500, height=375, boxes=(), kinds=None):
    kinds = kinds or [ORDINARY] * len(boxes)
    record = AnnotatedImage(
        "a", None, "a.xml", width, height, 1, list(boxes), [1] * len(boxes), kinds, [], None
    )
    return make_variants([record], make_job(settings))


@pytest.mark.parametrize(
    ("preset", "size", "resized"),
    [
        ("tffrcnn", (500, 375), [600, 800]),
        ("tffrcnn", (1000, 100), [100, 1000]),
        ("tffrcnn", (2001, 1200), [600, 1000]),  # 1000.5 rounds to even, so it is not over the cap
        ("torchvision", (500, 375), [800, 1066]),
        ("torchvision", (500, 334), [799, 1197]),
        ("detectron2", (500, 375), [800, 1067]),
        ("detectron2", (200, 500), [1333, 533]),
        ("mmdet", (500, 375), [800, 1067]),
    ],
)
def test_resized_size(preset, size, resized):
    assert variants_of({"preset": preset}, *size)[0].resized[0].tolist() == resized


@pytest.mark.parametrize(
    ("preset", "plain", "flipped"),
    [
        ("tffrcnn", [9, 19, 29, 39], [70, 19, 90, 39]),
        ("torchvision", [10, 20, 30, 40], [70, 20, 90, 40]),
        ("detectron2", [9, 19, 30, 40], [70, 19, 91, 40]),
        ("mmdet", [9, 19, 29, 39], [71, 19, 91, 39]),
    ],
)
def test_each_framework_reads_the_voc_box_10_20_30_40_its_own_way(preset, plain, flipped):
    variants, _ = variants_of({"preset": preset, "image.short_sides": 200}, 100, 100, [(9, 19, 30, 40)])
    assert (variants.ground_truth.boxes / 2).tolist() == [plain, flipped]


def test_other_formats_are_not_read_as_voc():
    settings = {"preset": "mmdet", "data.format": "coco", "image.short_sides": 100}
    assert variants_of(settings, 100, 100, [(9.5, 19, 30, 40)])[0].ground_truth.boxes[0].tolist() == [
        9.5,
        19,
        30,
        40,
    ]


@pytest.mark.parametrize(
    ("preset", "kept"), [("tffrcnn", 1), ("detectron2", 1), ("torchvision", 0), ("mmdet", 0)]
)
def test_a_voc_box_with_min_equal_to_max(preset, kept):
    variants, problems = variants_of({"preset": preset}, boxes=[(9, 19, 10, 40)])
    assert np.diff(variants.ground_truth.offsets).tolist() == [kept, kept]
    assert [(problem.kind, problem.action) for problem in problems] == [("empty_box", "repair")] * (1 - kept)


@pytest.mark.parametrize(
    ("preset", "objects", "areas"),
    [
        ("tffrcnn", [0, 1], [2, 3]),
        ("py-faster-rcnn", [0, 2], []),
        ("detectron2", [0, 1], []),
        ("mmdet", [0], []),
    ],
)
def test_what_becomes_of_difficult_crowd_and_dontcare_boxes(preset, objects, areas):
    settings = {"preset": preset, "image.short_sides": 100, "image.flip": False}
    boxes = [(n, 0, 50, 50) for n in range(4)]
    found = variants_of(settings, 100, 100, boxes, [ORDINARY, DIFFICULT, CROWD, DONTCARE])[0].ground_truth
    assert (found.boxes[:, 0].tolist(), found.dontcare[:, 0].tolist()) == (objects, areas)


def test_mmdet_drops_an_object_under_a_pixel_wide():
    boxes = [(10, 10, 10.5, 40), (0.1, 10, 0.1 + 1.0, 40)]
    variants, problems = variants_of({"preset": "mmdet", "data.format": "coco"}, boxes=boxes)
    assert (np.diff(variants.ground_truth.offsets).tolist(), len(problems)) == ([1, 1], 1)


def test_flips_keep_their_difficult_flags_at_every_scale():
    variants, _ = variants_of({"image.short_sides": [600, 480]}, boxes=[(0, 0, 9, 9)], kinds=[DIFFICULT])
    assert variants.keys == [("a", False, 480), ("a", True, 480), ("a", False, 600), ("a", True, 600)]
    assert variants.ground_truth.difficult.all()


@pytest.mark.parametrize(
    ("settings", "size", "kind"),
    [
        ({}, (60_000, 1), "too_thin"),
        (
            {"anchors.strides": 1, "image.short_sides": [9, 4000], "image.max_side": 4000},
            (50, 50),
            "too_many_anchors",
        ),
    ],
)
def test_impossible_images_are_rejected_whole(settings, size, kind):
    variants, problems = variants_of(settings, *size)
    assert (len(variants), [(problem.kind, problem.action) for problem in problems]) == (
        0,
        [(kind, "rejection")],
    )


def anchors_of(settings):
    job = make_job(settings)
    return base_anchors(job.anchors, job.boxes.inclusive)


def test_base_anchors():
    assert anchors_of({})[0][[0, 4, 8]].tolist() == [
        [-84, -40, 99, 55],
        [-120, -120, 135, 135],
        [-168, -344, 183, 359],
    ]
    assert anchors_of({"preset": "torchvision"})[0][0].tolist() == [-23, -11, 23, 11]
    c4 = {"preset": "detectron2", "anchors.strides": 16, "anchors.scales": [2, 4]}
    assert anchors_of(c4)[0][[1, 4], 2].tolist() == [16, 32]
    assert anchors_of({"anchors.shapes": [[[10, 20]]]})[0].tolist() == [[3, -2, 12, 17]]
    with pytest.raises(UsageError, match="under one pixel"):
        anchors_of({"anchors.scales": 0.01})


@pytest.mark.parametrize(
    ("preset", "size", "total", "inside"),
    [
        ("tffrcnn", (600, 800), 16_650, 5944),
        ("tffrcnn", (600, 1000), 20_646, 8151),
        ("mmdet", (800, 1067), 217_413, 217_413),
    ],
)
def test_anchor_counts(preset, size, total, inside):
    grids = make_grids(Rules(make_job({"preset": preset})), np.array([size]))
    assert (grids.num_anchors[0], count_inside(grids)[0]) == (total, inside)


def test_torchvisions_coarsest_level_steps_by_61():
    assert (
        make_grids(Rules(make_job({"preset": "torchvision"})), np.array([[800, 1066]])).planes[0, -1][
            "step_y"
        ]
        == 61
    )


@given(st.sampled_from(preset_names()), st.integers(1, 300), st.integers(1, 300), st.integers(0, 20))
def test_the_border_rule_as_ranges_equals_testing_each_anchor(preset, height, width, margin):
    border = {"anchor_targets.border": "before_matching", "anchor_targets.border_margin": margin}
    job, size = make_job({"preset": preset, "anchors.scales": [2, 5]} | border), np.array([height, width])
    grids = make_grids(Rules(job), size[None])
    anchors = list_anchors(grids, 0)
    index, inside = list_inside(grids, 0)
    assert_array_equal(np.sort(index), np.flatnonzero(oracle.passes_border(anchors, size, job)))
    assert_array_equal(inside, anchors[index])
