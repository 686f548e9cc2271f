"""Padded batches under every preset, against the oracle, and what holds for any call."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from rpnprep import ops
from rpnprep.config import make_job
from rpnprep.ops.grids import grid_shapes
from rpnprep.ops.maps import check_maps
from rpnprep.presets import preset_names
from tests import oracle, scenes

FEW = {"proposals.train_pre_nms": 200, "proposals.train_post_nms": 90, "roi_targets.batch_size": 40}
SMALL = {"anchors.scales": [2, 4, 7]}
TORCHVISION = ops.rules("torchvision", FEW)


class Batch:
    def __init__(self, preset, seed=0, images=4, settings=None):
        rng = np.random.default_rng(seed)
        settings = FEW | (SMALL if "rcnn" in preset else {}) | (settings or {})
        self.job = make_job({"preset": preset} | settings)
        self.rules = ops.rules(preset, settings)
        self.sizes = rng.integers(50, 190, (images, 2))
        self.canvas = 192, 224
        ground_truth = scenes.random_objects(rng, self.sizes)
        each = [scenes.objects_of(ground_truth, image) for image in range(images)]
        self.boxes, self.difficult, self.dontcare = map(list, zip(*each, strict=True))
        self.classes = [rng.integers(1, 5, len(boxes)) for boxes in self.boxes]
        self.grids = grid_shapes(self.rules, self.canvas)
        self.outputs = [scenes.random_outputs(rng, self.grids, self.job.rpn) for _ in range(images)]
        levels = [
            list(map(np.concatenate, zip(*level, strict=True))) for level in zip(*self.outputs, strict=True)
        ]
        self.scores, self.deltas = map(list, zip(*levels, strict=True))

    def used(self, image):
        """The rows of an image's boxes that the preset keeps, and its ground truth for the oracle."""
        rows = np.flatnonzero(~self.difficult[image] | (self.job.boxes.difficult != "drop"))
        dontcare = self.dontcare[image][: None if self.job.boxes.dontcare == "ignore" else 0]
        return rows, (self.boxes[image][rows], self.difficult[image][rows], dontcare)

    def everything(self, convert=lambda array: array):
        """Every form of every result, from arrays that have been through `convert`."""
        boxes, classes, scores, deltas, difficult, dontcare = (
            list(map(convert, each))
            for each in (self.boxes, self.classes, self.scores, self.deltas, self.difficult, self.dontcare)
        )
        options = {"difficult": difficult, "dontcare": dontcare, "seed": 3}
        anchors = ops.anchor_targets(boxes, self.sizes, self.rules, canvas=self.canvas, **options)
        kept, kept_scores = ops.proposals(scores, deltas, self.sizes, self.rules, canvas=self.canvas)
        rois = ops.roi_targets(kept, boxes, classes, self.rules, scores=kept_scores, **options)
        groups = convert(np.arange(len(kept[0])) % 3)
        return [
            [anchors.labels(), anchors.matched(), anchors.sparse(), anchors.sampled(), anchors.dense()],
            anchors.flat(),
            [kept, kept_scores, ops.nms(kept[0], kept_scores[0], 0.2, groups, 20)],
            [rois.labels(), rois.matched(), rois.sampled(), rois.dense(5)],
            [ops.overlaps(kept[0], boxes[0], self.rules), ops.encode(kept[0][:2], kept[0][2:4], self.rules)],
        ]


def arrays_of(result):
    if isinstance(result, list | tuple):
        return [array for each in result for array in arrays_of(each)]
    return [result]


CASES = [(name, {}) for name in preset_names()] + [("mmdet", {"anchor_targets.border": "after_matching"})]


@pytest.mark.parametrize(("preset", "settings"), CASES, ids=str)
def test_anchor_targets(preset, settings):
    batch = Batch(preset, images=8, settings=settings)
    masks = {"difficult": batch.difficult, "dontcare": batch.dontcare}
    targets = ops.anchor_targets(batch.boxes, batch.sizes, batch.rules, canvas=batch.canvas, **masks)
    anchors = ops.anchors(batch.canvas, batch.rules)
    dense, flat = targets.dense(), targets.flat()
    assert (targets.labels() == 1).any()
    for image, size in enumerate(batch.sizes):
        rows, truth = batch.used(image)
        inside = oracle.passes_border(anchors, size, batch.job)
        own = oracle.off_the_padding(batch.grids, size, batch.job)
        labels, matched, iou, _ = oracle.anchor_labels(anchors, inside, *truth, batch.job, own)
        fg = np.flatnonzero(labels == 1)
        assert_array_equal(targets.labels()[image], labels)
        assert_array_equal(np.flatnonzero(targets.matched()[image] >= 0), fg)
        assert_array_equal(targets.matched()[image, fg], rows[matched[fg]])

        sparse = targets.sparse()[image]
        assert_equal(sparse[:3], (fg, rows[matched[fg]], iou[fg].astype(np.float32)))
        assert_allclose(
            sparse.fg_deltas, oracle.encode(anchors[fg], truth[0][matched[fg]], batch.job), rtol=2e-7
        )
        assert_array_equal(sparse.ignore_index, np.flatnonzero((labels == -1) & inside & own))

        sample = targets.sampled()[image]
        assert_array_equal(sample.labels, labels[sample.index])
        assert len(sample.index) == min(256, min(len(fg), 128) + (labels == 0).sum())
        assert_array_equal(np.flatnonzero(dense.labels[image] >= 0), sample.index)
        assert_array_equal(dense.deltas[image, sample.index], sample.deltas)
        assert_equal([column[flat.image == image] for column in flat[1:]], list(sample))
        assert_array_equal(dense.deltas[image, fg], sparse.fg_deltas)


@pytest.mark.parametrize("preset", preset_names())
def test_proposals_and_roi_targets(preset):
    batch = Batch(preset)
    scales = [0.5, 1, 1.5, 2]
    kept, scores = ops.proposals(
        batch.scores, batch.deltas, batch.sizes, batch.rules, canvas=batch.canvas, scales=scales
    )
    masks = {"difficult": batch.difficult, "dontcare": batch.dontcare}
    targets = ops.roi_targets(kept, batch.boxes, batch.classes, batch.rules, **masks)
    anchors = ops.anchors(batch.canvas, batch.rules)
    for image, size in enumerate(batch.sizes):
        (maps,) = check_maps(batch.outputs[image], batch.grids, batch.job.rpn)
        assert_equal(
            (kept[image], scores[image]), oracle.proposals(anchors, maps, size, scales[image], batch.job)
        )

        rows, truth = batch.used(image)
        labels, matched, *_ = oracle.roi_labels(kept[image], *truth, batch.job)
        assert_array_equal(targets.labels()[image], labels)
        assert_array_equal(targets.matched()[image][labels == 1], rows[matched[labels == 1]])
        sample = targets.sampled()[image]
        fg = sample.gt >= 0
        assert_array_equal(oracle.roi_labels(sample.rois, *truth, batch.job)[0], fg)
        assert_array_equal(sample.labels[fg], batch.classes[image][sample.gt[fg]])
        expected = oracle.encode(sample.rois[fg], batch.boxes[image][sample.gt[fg]], batch.job, "roi_targets")
        assert_allclose(sample.deltas[fg], expected, rtol=2e-7)


def test_mmdet_labels_an_image_in_any_batch_as_it_does_alone():
    batch = Batch("mmdet")
    together = ops.anchor_targets(batch.boxes, batch.sizes, batch.rules, canvas=batch.canvas)
    anchors = ops.anchors(batch.canvas, batch.rules)
    for boxes, size, labels in zip(batch.boxes, batch.sizes, together.labels(), strict=True):
        (alone,) = ops.anchor_targets([boxes], [size], batch.rules).labels()
        own_anchors = ops.anchors(-(-size // 32) * 32, batch.rules)
        for label in 0, 1:
            assert_array_equal(anchors[labels == label], own_anchors[alone == label])


def test_the_default_canvas_and_other_feature_sizes():
    sizes = [(40, 100), (70, 33)]
    assert ops.anchor_targets([[], []], sizes, TORCHVISION).labels().shape == (
        2,
        len(ops.anchors((96, 128), TORCHVISION)),
    )
    features = [(23, 31), (11, 15), (5, 7), (2, 3), (1, 1)]
    labels = ops.anchor_targets([[], []], sizes, TORCHVISION, feature_sizes=features).labels()
    assert labels.shape == (2, 3 * (713 + 165 + 35 + 6 + 1))


def test_generators_and_a_dict_of_levels():
    batch = Batch("torchvision")
    targets = ops.anchor_targets(iter(batch.boxes), iter(batch.sizes), batch.rules)
    assert_equal(targets.labels(), ops.anchor_targets(batch.boxes, batch.sizes, batch.rules).labels())
    rest = batch.deltas, batch.sizes, batch.rules
    named = dict(zip("01234", batch.scores, strict=True))
    assert_equal(
        ops.proposals(named, *rest, canvas=batch.canvas),
        ops.proposals(batch.scores, *rest, canvas=batch.canvas),
    )


def test_an_empty_batch():
    targets = ops.anchor_targets([], [], TORCHVISION)
    assert (targets.labels().shape, targets.sampled(), targets.dense().deltas.shape) == (
        (0, 0),
        [],
        (0, 0, 4),
    )
    assert ops.roi_targets([], [], [], TORCHVISION).sampled() == []


def sampled(seed, images=2):
    targets = ops.anchor_targets([[]] * images, [(64, 64)] * images, TORCHVISION, seed=seed)
    return [each.index.tobytes() for each in targets.sampled()]


def test_seeds():
    assert sampled(0) == sampled(np.int64(0))
    assert len({*sampled(0), *sampled(1), *sampled(None), *sampled(None)}) == 8
    assert sampled([5, 9]) == sampled([5], images=1) + sampled(np.array([9]), images=1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_do_not_repeat_each_other():
    sampled(None)
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        assert len({each for pair in pool.map(sampled, [None] * 4, chunksize=1) for each in pair}) == 8


def test_arguments_are_never_changed_and_results_are_the_callers_own():
    batch = Batch("tffrcnn")
    before = copy.deepcopy(
        [batch.boxes, batch.classes, batch.scores, batch.deltas, batch.dontcare, batch.sizes]
    )
    targets = ops.anchor_targets(batch.boxes, batch.sizes, batch.rules)
    rois = ops.roi_targets(batch.dontcare, batch.boxes, batch.classes, batch.rules)

    def results():
        anchors = (
            targets.labels(),
            targets.sparse(),
            targets.sampled(),
            targets.flat(),
            ops.anchors((32, 32), batch.rules),
        )
        return arrays_of([batch.everything(), anchors, rois.labels(), rois.sampled(), rois.dense(5)])

    expected = copy.deepcopy(results())
    for array in results():
        array[...] = 7
    assert_equal(results(), expected)
    assert_equal(
        [batch.boxes, batch.classes, batch.scores, batch.deltas, batch.dontcare, batch.sizes], before
    )


def test_threads_and_pickles():
    batches = [Batch(preset, seed) for seed in range(2) for preset in ("tffrcnn", "mmdet")]
    expected = [batch.everything() for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        assert_equal(list(pool.map(Batch.everything, pickle.loads(pickle.dumps(batches)) * 8)), expected * 8)
    targets = ops.anchor_targets(batches[0].boxes, batches[0].sizes, batches[0].rules)
    assert_equal(pickle.loads(pickle.dumps(targets)).sampled(), targets.sampled())


@pytest.mark.parametrize("convert", [np.asfortranarray, lambda array: np.flip(np.flip(array).copy())])
def test_any_memory_layout(convert):
    batch = Batch("torchvision")
    assert_equal(batch.everything(convert), batch.everything())


@pytest.mark.parametrize("preset", ["tffrcnn", "mmdet"])
def test_cupy_in_cupy_out_with_the_maps_left_on_the_device(cupy, preset, monkeypatch):
    from rpnprep.kernels.cuda import maps

    monkeypatch.delattr(maps, "HostMaps")
    batch = Batch(preset, images=3)
    for ours, expected in zip(
        arrays_of(batch.everything(cupy.asarray)), arrays_of(batch.everything()), strict=True
    ):
        assert isinstance(ours, cupy.ndarray)
        assert_array_equal(ours.get(), expected, strict=True)


BOX, SIZE = [[10, 10, 30, 30]], (64, 96)
MAPS = Batch("torchvision", images=1)


@pytest.mark.parametrize(
    ("call", "saying"),
    [
        (lambda: ops.rules("torchvison"), "not one of"),
        (lambda: ops.rules("mmdet", {"fg_threshold": 0.6}), "did you mean anchor_targets.fg_threshold"),
        (lambda: ops.rules("mmdet", {"data.root": "x"}), "unknown setting"),
        (lambda: ops.rules("mmdet", {"preset": "tffrcnn"}), "but the call names"),
        (lambda: ops.anchor_targets([BOX], [SIZE], "torchvision"), "ops.rules"),
        (lambda: ops.anchor_targets(np.array(BOX), [SIZE], TORCHVISION), r"pass \[boxes\]"),
        (lambda: ops.anchor_targets([BOX], SIZE, TORCHVISION), r"\(height, width\) pairs"),
        (lambda: ops.anchor_targets([BOX], [SIZE] * 2, TORCHVISION), "boxes has 1 entries"),
        (
            lambda: ops.anchor_targets([[[1, 1, 9, 9, 1]]], [SIZE], TORCHVISION),
            r"boxes\[0\] has shape \(1, 5\)",
        ),
        (
            lambda: ops.anchor_targets([[], [[5, 5, 5, 9]]], [SIZE] * 2, TORCHVISION),
            r"boxes\[1\]\[0\].* no area",
        ),
        (lambda: ops.anchor_targets([[[0, 0, np.nan, 9]]], [SIZE], TORCHVISION), "NaN"),
        (lambda: ops.anchor_targets([BOX], [(64.5, 96)], TORCHVISION), "whole numbers"),
        (lambda: ops.anchor_targets([BOX], [(0, 96)], TORCHVISION), "sides run from 1"),
        (
            lambda: ops.anchor_targets([BOX], [SIZE], TORCHVISION, canvas=(96, 64)),
            r"the images need \(64, 96\)",
        ),
        (lambda: ops.anchor_targets([BOX], [(16_000, 16_000)], TORCHVISION), "the limit is"),
        (lambda: ops.anchor_targets([BOX], [SIZE], TORCHVISION, difficult=[[0, 1]]), "has 1 boxes"),
        (lambda: ops.anchor_targets([BOX], [SIZE], TORCHVISION, seed=[1, 2]), "seed has 2"),
        (lambda: ops.anchor_targets([BOX], [SIZE], TORCHVISION, feature_sizes=[SIZE]), "1 levels"),
        (lambda: ops.proposals(MAPS.scores, MAPS.deltas, [SIZE], TORCHVISION), "the canvas"),
        (
            lambda: ops.proposals(MAPS.scores, MAPS.deltas, [MAPS.canvas] * 2, TORCHVISION),
            "the batch's images",
        ),
        (lambda: ops.proposals(MAPS.scores[:4], MAPS.deltas[:4], [MAPS.canvas], TORCHVISION), "4 levels"),
        (lambda: ops.proposals(MAPS.deltas, MAPS.scores, [MAPS.canvas], TORCHVISION), "channels"),
        (lambda: ops.proposals(MAPS.scores, MAPS.deltas, [MAPS.canvas], TORCHVISION, scales=[0]), "scales"),
        (lambda: ops.roi_targets([BOX], [BOX], [[0]], TORCHVISION), "count from 1"),
        (lambda: ops.roi_targets([BOX], [BOX], [[1.9]], TORCHVISION), "whole numbers, not 1.9"),
        (lambda: ops.roi_targets([BOX], [BOX], [[3]], TORCHVISION).dense(3), "class 3"),
        (lambda: ops.roi_targets([BOX], [BOX], [["cat"]], TORCHVISION), "classes must hold whole numbers"),
        (lambda: ops.roi_targets([BOX], [BOX], [[1]], TORCHVISION, scores=[[np.nan]]), "NaN"),
        (lambda: ops.anchor_targets([BOX], [SIZE], TORCHVISION, difficult=[[None]]), "difficult must hold"),
        (lambda: ops.anchors(SIZE, ops.rules(), feature_sizes=[(16, 24)]), "at stride 16 does not fit"),
        (lambda: ops.nms(BOX, [1, 2], 0.5), "scores has shape"),
        (lambda: ops.nms(BOX, [1], 0.5, groups=[0.5]), "whole numbers"),
        (lambda: ops.nms(BOX, [1], 0.5, limit=-1), "None for no limit"),
        (lambda: ops.nms(BOX, [np.nan], 0.5), "NaN"),
    ],
)
def test_wrong_arguments_are_named(call, saying):
    with pytest.raises((ValueError, TypeError), match=saying):
        call()


def test_nms():
    boxes, scores = [[0, 0, 10, 10], [0, 0, 10, 3], [0, 0, 10, 9]], [0.5, 0.4, 0.9]
    assert ops.nms(boxes, scores, 0.5).tolist() == [2, 1]
    assert ops.nms(boxes, scores, 0.5, groups=[4, 4, 9]).tolist() == [2, 0, 1]
    assert [ops.nms(boxes, scores, 0.5, limit=limit).tolist() for limit in (0, 1, 2**40)] == [[], [2], [2, 1]]
    assert ops.nms(boxes, scores, 0.35).tolist() == [2, 1]
    assert ops.nms(boxes, scores, 0.35, rules=ops.rules("tffrcnn")).tolist() == [2]
