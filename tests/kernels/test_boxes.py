import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rpnprep.config import make_job
from rpnprep.ops import Rules
from rpnprep.support.ragged import offsets_of
from tests import oracle, scenes

PRESETS = ["tffrcnn", "torchvision", "mmdet"]


@pytest.mark.parametrize("offset", [np.float32(0), np.float64(1)])
def test_overlaps(kernels, host, offset):
    rng = np.random.default_rng(8)
    boxes, others = (scenes.random_boxes(rng, n, (200, 300)).astype(offset.dtype) for n in (70, 9))
    assert_array_equal(host(kernels.overlaps(boxes, others, offset)), oracle.overlaps(boxes, others, offset))
    assert host(kernels.overlaps(boxes, others[:0], offset)).shape == (70, 0)


@pytest.mark.parametrize("preset", PRESETS)
def test_coder(kernels, host, preset):
    rng = np.random.default_rng(9)
    job = make_job({"preset": preset})
    coder = Rules(job).roi_coder
    boxes, targets = (scenes.random_boxes(rng, 3000, (600, 800)) for _ in range(2))
    assert_allclose(
        host(kernels.encode(boxes, targets, coder)),
        oracle.encode(boxes, targets, job, "roi_targets"),
        rtol=2e-7,
    )
    deltas = rng.normal(0, 15, boxes.shape).astype(np.float32)
    assert_array_equal(
        host(kernels.decode(boxes, deltas, coder)), oracle.decode(boxes, deltas, job, "roi_targets")
    )


def test_a_size_delta_of_125_is_capped(kernels, host):
    coder = Rules(make_job()).anchor_coder
    box = host(kernels.decode(np.float32([[0, 0, 15, 15]]), np.float32([[0, 0, 125, -125]]), coder))
    assert_allclose(box, [[-492, 8, 508, 8]], atol=1e-3)


@pytest.mark.parametrize("band", [(0, 0.5), (0.1, 0.4)])
@pytest.mark.parametrize("preset", PRESETS)
def test_match_rois(kernels, preset, band):
    rng, sizes = np.random.default_rng(10), [(120, 160)] * 14
    job = make_job({"preset": preset, "roi_targets.bg_range": band})
    objects = scenes.random_objects(rng, sizes)
    rois = [scenes.random_boxes(rng, rng.choice([0, 3, 300]), size) for size in sizes]
    offsets = offsets_of([len(each) for each in rois])
    got = kernels.match_rois(np.concatenate(rois), offsets, objects, Rules(job).roi_rule)
    assert set(got.label) >= {0, 1}
    for image, own in enumerate(rois):
        labels, matched, iou, gt_best = oracle.roi_labels(own, *scenes.objects_of(objects, image), job)
        rows, gts = slice(*offsets[image : image + 2]), slice(*objects.offsets[image : image + 2])
        assert_array_equal(got.label[rows], labels)
        assert_array_equal(got.gt[rows], matched)
        assert_array_equal(got.iou[rows], iou.astype(np.float32))
        assert_array_equal(got.gt_best_iou[gts], gt_best.astype(np.float32))
