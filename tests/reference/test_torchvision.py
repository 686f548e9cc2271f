"""The torchvision preset against the live library, from its own resize onward."""

from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import rpnprep
from rpnprep.config import make_job
from rpnprep.datasets.types import AnnotatedImage
from rpnprep.geometry.variants import make_variants
from rpnprep.kernels import kernels_for
from rpnprep.ops import Rules
from rpnprep.ops.grids import make_grids
from rpnprep.ops.ground_truth import ORDINARY
from tests import scenes
from tests.running import run, stacked, table

pytestmark = pytest.mark.full
PRESET, DELTAS = {"preset": "torchvision"}, ("dx", "dy", "dw", "dh")


@pytest.fixture(scope="module")
def live():
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None).train()
    shapes_only = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    backbone, levels = shapes_only.backbone.to("meta"), {}

    class Live:
        """One image, taken through the model's own transform, backbone shapes and anchor generator."""

        heads, rpn = model.roi_heads, model.rpn

        def __init__(self, width, height, boxes, flipped):
            self.model, boxes = model, torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)
            if flipped:
                flip = pytest.importorskip(
                    "torchvision.transforms.v2.functional"
                ).horizontal_flip_bounding_boxes
                boxes = flip(boxes, torchvision.tv_tensors.BoundingBoxFormat.XYXY, (height, width))
            self.images, self.targets = model.transform([torch.zeros(3, height, width)], [{"boxes": boxes}])
            canvas = self.images.tensors.shape
            if canvas not in levels:
                levels[canvas] = [
                    each.shape[-2:] for each in backbone(torch.empty(canvas, device="meta")).values()
                ]
            self.features = [torch.empty(1, 0, *shape) for shape in levels[canvas]]
            (self.anchors,) = model.rpn.anchor_generator(self.images, self.features)
            self.boxes = self.targets[0]["boxes"]

        def check_anchor_targets(self, fg_index, fg_gt, ignore_index, deltas):
            (labels,), (matched,) = self.rpn.assign_targets_to_anchors([self.anchors], self.targets)
            assert_array_equal(fg_index, torch.where(labels == 1)[0])
            assert_array_equal(ignore_index, torch.where(labels == -1)[0])
            fg = fg_index.tolist()
            assert_array_equal(
                fg_gt, torchvision.ops.box_iou(self.boxes, self.anchors[fg]).T.argmax(1) if fg else []
            )
            assert_array_equal(self.boxes[fg_gt.tolist()], matched[fg])
            assert_allclose(
                deltas, self.rpn.box_coder.encode_single(matched[fg], self.anchors[fg]), rtol=0, atol=1e-5
            )

    return Live


def from_xml(live, data, row):
    root = ElementTree.parse(data / f"Annotations/{row.image_id}.xml")
    boxes = [
        [int(box.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax")]
        for box in root.findall("object/bndbox")
    ]
    return live(int(root.findtext("size/width")), int(root.findtext("size/height")), boxes, row.flipped)


def test_anchor_targets_of_1000_voc_images(live, shared, tmp_path):
    data = shared / "data/VOC2007"
    run(data, tmp_path, PRESET | {"data.split": "train"})
    reader, short_sides = rpnprep.open(tmp_path), set()
    for row in table(tmp_path, "anchor_targets").iloc[[2 * n + n % 2 for n in range(1000)]].itertuples():
        image, record = from_xml(live, data, row), reader.get(row.image_id, row.flipped)
        assert (record.resized_height, record.resized_width) == image.images.image_sizes[0]
        assert (record.padded_height, record.padded_width) == image.images.tensors.shape[-2:]
        assert_array_equal(record.gt_boxes, image.boxes)
        assert np.array_equal(record.anchors(), image.anchors)
        image.check_anchor_targets(row.fg_index, row.fg_gt, row.ignore_index, stacked(row, *DELTAS))
        short_sides.add(min(image.images.image_sizes[0]))
    assert {799, 800} <= short_sides


@given(st.integers(30, 2000), st.integers(30, 2000), st.integers(0, 12), st.integers(0, 2**32))
def test_anchor_targets_of_any_image(live, width, height, count, seed):
    written = scenes.random_boxes(np.random.default_rng(seed), count, (height - 1, width - 1)).astype(int) + 1
    boxes = (written - [1, 1, 0, 0]).tolist()
    job, record = (
        make_job(PRESET),
        AnnotatedImage(
            "a", None, "a.xml", width, height, 1, boxes, [1] * count, [ORDINARY] * count, [], None
        ),
    )
    for flipped in False, True:
        variant = make_variants([record], job)[0].take(np.array([int(flipped)]))
        arguments = (
            make_grids(Rules(job), variant.resized),
            variant.ground_truth,
            Rules(job).anchor_rule,
            Rules(job).anchor_coder,
        )
        ours, image = kernels_for("cpu").match_anchors(*arguments), live(width, height, written, flipped)
        image.check_anchor_targets(ours.fg_index, ours.fg_gt, ours.ignore_index, ours.fg_deltas)


@pytest.mark.parametrize("mode", ["train", "test"])
def test_proposals_and_roi_targets(live, shared, tmp_path, monkeypatch, mode):
    import torch

    from benchmarks.peers import check_proposals

    data, maps = shared / "data/VOC2007", shared / "data/rpn-maps/fpn"
    everything = {"roi_targets.batch_size": 9999, "roi_targets.fg_fraction": 1, "proposals.mode": mode}
    run(
        data,
        tmp_path,
        PRESET | everything | {"data.split": "maps_fpn", "image.flip": False, "rpn.source": str(maps)},
    )
    monkeypatch.setattr(live.heads.fg_bg_sampler, "batch_size_per_image", 9999)
    monkeypatch.setattr(live.heads.fg_bg_sampler, "positive_fraction", 1)
    rows = table(tmp_path, "roi_targets")
    assert len(rows) == 8
    for row in rows.itertuples():
        image, record, saved = (
            from_xml(live, data, row),
            rpnprep.open(tmp_path).get(row.image_id),
            np.load(maps / f"{row.image_id}.npz"),
        )
        outputs = [
            [torch.tensor(saved[f"{name}_{n}"]).float() for n in range(5)] for name in ("scores", "deltas")
        ]
        monkeypatch.setattr(live.rpn.head, "forward", lambda features, outputs=outputs: outputs)
        (theirs,), _ = live.rpn.train(mode == "train")(
            image.images, dict(enumerate(image.features)), image.targets
        )
        boxes, scores = record.proposals()
        assert len(boxes) == len(theirs) == {"train": 2000, "test": 1000}[mode]
        check_proposals(boxes, scores, theirs.numpy(), scores)

        targets = [{"boxes": image.boxes, "labels": torch.tensor(record.gt_class).long()}]
        (rois,), (matched,), (labels,), (deltas,) = live.heads.select_training_samples(
            [torch.tensor(boxes)], targets
        )
        fg = (labels > 0).numpy()
        assert_array_equal(stacked(row, "x1", "y1", "x2", "y2"), rois)
        assert_array_equal(row.label, labels)
        assert_array_equal(row.fg_rank, np.flatnonzero(fg[: len(boxes)]))
        assert_array_equal(row.fg_gt, matched[row.fg_rank.tolist()])
        assert_array_equal(row.gt[fg], matched[fg])
        assert_allclose(stacked(row, *DELTAS)[fg], deltas[fg], rtol=0, atol=1e-5)
