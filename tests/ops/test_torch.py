"""`ops` with tensors, and against live torchvision on padded batches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rpnprep import ops
from tests import scenes
from tests.host_cuda.fixtures import has_gpu
from tests.ops.test_batches import Batch, arrays_of, sampled

pytestmark = pytest.mark.full
EVERY_ROI = {"roi_targets.batch_size": 9999, "roi_targets.fg_fraction": 1}


@pytest.fixture(scope="module")
def model(torch):
    """Its backbone gives only shapes, and its RoI sampler takes every candidate."""
    detection = pytest.importorskip("torchvision").models.detection
    model = detection.fasterrcnn_resnet50_fpn(
        weights=None, weights_backbone=None, box_batch_size_per_image=9999, box_positive_fraction=1
    )
    model.backbone.to("meta")
    return model.train()


def cropped(torch, rng):
    """A picture and its target after a random crop, which may leave it no object."""
    height, width = rng.integers(200, 500, 2)
    boxes = scenes.random_boxes(rng, rng.choice([0, 1, 4, 12]), (height, width))
    size = (rng.uniform(0.4, 1, 2) * (width, height)).astype(int)
    corner = rng.integers(0, (width, height) - size + 1)
    boxes = (boxes - np.tile(corner, 2)).clip(0, np.tile(size, 2))
    boxes = torch.tensor(boxes[(boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)], dtype=torch.float32)
    return torch.zeros(3, size[1], size[0]), {
        "boxes": boxes,
        "labels": torch.tensor(rng.integers(1, 91, len(boxes))),
    }


@pytest.mark.parametrize("images", range(1, 9))
def test_a_padded_batch_equals_torchvision(torch, model, images, monkeypatch):
    from benchmarks.peers import check_proposals

    rng = np.random.default_rng(images)
    pictures, targets = zip(*(cropped(torch, rng) for _ in range(images)), strict=True)
    if images > 1:
        targets[1].update(boxes=torch.zeros(0, 4), labels=torch.zeros(0, dtype=torch.int64))
    batch, targets = model.transform(list(pictures), list(targets))
    shapes = [each.shape[-2:] for each in model.backbone(batch.tensors.to("meta")).values()]
    features = [torch.empty(images, 0, *shape) for shape in shapes]
    boxes, classes = ([each[name] for each in targets] for name in ("boxes", "labels"))
    rules = ops.rules("torchvision", EVERY_ROI)
    canvas = batch.tensors.shape[-2:]

    anchors = model.rpn.anchor_generator(batch, features)
    labels, matched = model.rpn.assign_targets_to_anchors(anchors, targets)
    deltas = model.rpn.box_coder.encode(matched, anchors)
    ours = ops.anchor_targets(boxes, batch.image_sizes, rules, canvas=canvas)
    assert_array_equal(ops.anchors(canvas, rules), anchors[0])
    assert_array_equal(ours.labels(), torch.stack(labels))
    assert_array_equal(ops.anchor_targets(boxes, batch.image_sizes, rules).labels(), ours.labels())
    for n, (own_matched, own_deltas) in enumerate(zip(ours.matched(), ours.dense().deltas, strict=True)):
        fg = labels[n] == 1
        assert_array_equal(boxes[n][own_matched[fg]], matched[n][fg])
        assert_allclose(own_deltas[fg], deltas[n][fg], rtol=0, atol=1e-5)

    # Distinct logits, since torchvision leaves the order of equal ones open.
    sizes = [images * 3 * rows * cols for rows, cols in shapes]
    logits = torch.tensor(rng.permutation(sum(sizes)) / sum(sizes) * 4 - 4, dtype=torch.float32).split(sizes)
    scores = [level.view(images, 3, *shape) for level, shape in zip(logits, shapes, strict=True)]
    moves = [torch.tensor(rng.normal(0, 0.2, (images, 12, *shape)), dtype=torch.float32) for shape in shapes]
    monkeypatch.setattr(model.rpn.head, "forward", lambda features: (scores, moves))
    theirs, _ = model.rpn(batch, dict(enumerate(features)), targets)
    kept, kept_scores = ops.proposals(scores, moves, batch.image_sizes, rules, canvas=canvas)
    for own, own_scores, expected in zip(kept, kept_scores, theirs, strict=True):
        assert own.shape == expected.shape
        check_proposals(own.numpy(), own_scores.numpy(), expected.numpy(), own_scores.numpy())

    expected = zip(*model.roi_heads.select_training_samples(kept, targets), strict=True)
    for sample, (rois, gt, names, deltas) in zip(
        ops.roi_targets(kept, boxes, classes, rules).sampled(), expected, strict=True
    ):
        fg = names > 0
        assert_array_equal(sample.rois, rois)
        assert_array_equal(sample.labels, names)
        assert_array_equal(sample.gt[fg], gt[fg])
        assert_allclose(sample.deltas[fg], deltas[fg], rtol=0, atol=1e-5)


@pytest.mark.parametrize("count", [300, 5000])
def test_nms_equals_torchvisions(torch, count):
    from torchvision.ops import batched_nms, nms

    rng = np.random.default_rng(count)
    boxes = torch.tensor(scenes.clustered_boxes(rng, count, (600, 800)).round())
    scores = torch.tensor(rng.permutation(count), dtype=torch.float32)
    groups = torch.tensor(rng.integers(20, size=count))
    assert torch.equal(ops.nms(boxes, scores, 0.7), nms(boxes, scores, 0.7))
    assert torch.equal(
        ops.nms(boxes, scores, 0.5, groups, 100), batched_nms(boxes, scores, groups, 0.5)[:100]
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_tensors_in_tensors_out(torch, device):
    if device == "cuda" and not (has_gpu() and torch.cuda.is_available()):
        pytest.skip("needs a GPU")

    def convert(array):
        tensor = torch.tensor(array, device=device, requires_grad=array.dtype.kind == "f")
        return tensor.to(memory_format=torch.channels_last) if array.ndim == 4 else tensor

    batch = Batch("mmdet")
    for ours, expected in zip(
        arrays_of(batch.everything(convert)), arrays_of(batch.everything()), strict=True
    ):
        assert ours.device.type == device
        assert_array_equal(ours.cpu().numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_maps_of_any_precision_are_read_as_float32(torch, dtype):
    batch = Batch("detectron2")
    maps = [
        [torch.tensor(each).to(getattr(torch, dtype)) for each in own] for own in (batch.scores, batch.deltas)
    ]
    widened = [[each.float().numpy() for each in own] for own in maps]
    ours, expected = (
        ops.proposals(*each, batch.sizes, batch.rules, canvas=batch.canvas) for each in (maps, widened)
    )
    for tensor, array in zip(arrays_of(ours), arrays_of(expected), strict=True):
        assert_array_equal(tensor.numpy(), array, strict=True)


def test_boxes_that_know_their_format(torch):
    from torchvision.tv_tensors import BoundingBoxes

    corners, sized = (
        BoundingBoxes([[10, 10, 80, 90]], format=name, canvas_size=(128, 128)) for name in ("XYXY", "XYWH")
    )
    assert ops.overlaps(corners, [[10, 10, 80, 90]], ops.rules("torchvision")).tolist() == [[1]]
    with pytest.raises(ValueError, match="XYWH"):
        ops.anchor_targets([sized], [(128, 128)], ops.rules("torchvision"))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_in_dataloader_workers(torch, start):
    seeds = [[1, 2], [3, 4], [5, 6]]
    expected = list(map(sampled, seeds))
    loader = torch.utils.data.DataLoader(
        seeds, None, collate_fn=sampled, num_workers=2, multiprocessing_context=start
    )
    assert list(loader) == expected
