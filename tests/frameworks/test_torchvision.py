"""An attached model against its untouched twin, with seeded weights and the same sample."""

import copy
import pickle

import numpy as np
import pytest

from rpnprep import ops
from rpnprep.frameworks.torchvision import attach
from tests.ops.test_torch import cropped
from tests.test_docs import CHECKOUT, blocks

pytestmark = pytest.mark.full
SMALL = {"min_size": 160, "max_size": 260, "rpn_post_nms_top_n_train": 150, "rpn_post_nms_top_n_test": 60}
SMALL |= {"num_classes": 91, "box_batch_size_per_image": 32, "box_score_thresh": 0.012}


def build(torch, name):
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    if name == "mobilenet":
        return detection.fasterrcnn_mobilenet_v3_large_fpn(
            weights_backbone=None, rpn_score_thresh=0.5, **SMALL
        )
    if name == "own":
        backbone = torch.nn.Sequential(
            torch.nn.Conv2d(3, 16, 20, 12), torch.nn.ReLU()
        )  # unpadded, at stride 12
        backbone.out_channels = 16
        anchors = detection.anchor_utils.AnchorGenerator(((25, 70),), ((0.3, 1, 2.5),))
        thresholds = {
            "rpn_fg_iou_thresh": 0.55,
            "rpn_nms_thresh": 0.5,
            "box_fg_iou_thresh": 0.6,
            "box_bg_iou_thresh": 0.3,
        }
        sampling = {
            "rpn_batch_size_per_image": 100,
            "rpn_positive_fraction": 0.29,
            "bbox_reg_weights": (4, 4, 2, 2),
        }
        return detection.FasterRCNN(backbone, rpn_anchor_generator=anchors, **thresholds, **sampling, **SMALL)
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d
    )
    return (detection.MaskRCNN if name == "mask" else detection.FasterRCNN)(backbone, **SMALL)


def batch_of(torch, images):
    rng = np.random.default_rng(images)
    pairs = [cropped(torch, rng) for _ in range(images)]
    for picture, target in pairs:
        picture.copy_(torch.tensor(rng.random(picture.shape)))
        target["masks"] = torch.tensor(rng.random((len(target["boxes"]), *picture.shape[1:])) < 0.5).byte()
    return tuple(map(list, zip(*pairs, strict=True)))


def replay_samples(torch, original, monkeypatch):
    """Make `original` take the anchors and RoIs that `ops` sampled last."""
    latest = {}
    for kind in ops.AnchorTargets, ops.RoiTargets:
        monkeypatch.setattr(
            kind, "sampled", lambda self, usual=kind.sampled: latest.setdefault(type(self), usual(self))
        )

    def anchors(labels):
        chosen = torch.zeros(len(labels), len(labels[0]), dtype=torch.bool)
        for row, sample in zip(chosen, latest[ops.AnchorTargets], strict=True):
            row[sample.index] = True
        return tuple(
            [row & (own == label) for row, own in zip(chosen, labels, strict=True)] for label in (1, 0)
        )

    def add_objects(proposals, boxes, usual=original.roi_heads.add_gt_proposals):
        latest["candidates"] = usual(proposals, boxes)
        return latest["candidates"]

    def rois(labels):
        pairs = zip(latest[ops.RoiTargets], latest["candidates"], strict=True)
        distances = [torch.cdist(sample.rois, candidates, p=1) for sample, candidates in pairs]
        assert all((each.amin(dim=1) < 1e-2).all() for each in distances)
        return [each.argmin(dim=1) for each in distances]

    original.rpn.fg_bg_sampler = anchors
    original.roi_heads.add_gt_proposals = add_objects
    original.roi_heads.subsample = rois


@pytest.mark.parametrize("images", [1, 2, 4])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "own", "mask"])
def test_the_same_losses_gradients_and_detections(torch, name, images, monkeypatch):
    original = build(torch, name)
    attached = attach(copy.deepcopy(original))
    pictures, targets = batch_of(torch, images)
    replay_samples(torch, original, monkeypatch)
    results = []
    for model in attached, original:
        losses = model.train()(pictures, targets)
        sum(losses.values()).backward()
        results.append((losses, [each.grad for each in model.rpn.parameters()]))
    assert len(results[0][0]) == 4 + (name == "mask")
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)

    with torch.no_grad():
        for model in attached, original:
            torch.manual_seed(0)
            model.roi_heads.box_predictor.cls_score.weight.normal_(
                0, 1
            )  # so that no two scores are nearly equal
        ours, theirs = (model.eval()(pictures) for model in (attached, original))
    assert all(len(each["boxes"]) for each in theirs)
    for own, expected in zip(ours, theirs, strict=True):
        torch.testing.assert_close(own["scores"], expected["scores"], rtol=0, atol=1e-4)
        # Where scores tie, the order is free.
        ours_by_row, theirs_by_row = (
            torch.column_stack([each["boxes"], each["labels"], 100 * each["scores"]])
            for each in (own, expected)
        )
        distances = torch.cdist(ours_by_row, theirs_by_row, p=float("inf"))
        assert max(distances.amin(dim=0).max(), distances.amin(dim=1).max()) < 1e-2


def test_it_stays_an_ordinary_model(torch):
    model = build(torch, "own")
    keys = list(model.state_dict())
    pictures, targets = batch_of(torch, 2)

    def losses(model, seed):
        torch.manual_seed(seed)
        return {name: loss.item() for name, loss in model(pictures, targets).items()}

    assert attach(attach(model)) is model
    assert list(model.state_dict()) == keys
    assert losses(model, 0) == losses(pickle.loads(pickle.dumps(model)), 0) != losses(model, 1)
    with torch.autocast("cpu", torch.bfloat16):
        assert losses(model, 0) == pytest.approx(losses(model, 1), rel=0.5)
    assert (
        model.double()([each.double() for each in pictures], targets)["loss_classifier"].dtype
        == torch.float64
    )
    model.float().roi_heads.detections_per_img = 3
    assert [len(each["boxes"]) for each in model.eval()(pictures)] == [3, 3]


def own_class(part):
    part.__class__ = type("Mine", (type(part),), {})


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (lambda model: own_class(model.rpn), "rpn is a Mine"),
        (lambda model: own_class(model.rpn.anchor_generator), "anchor_generator is a Mine"),
        (lambda model: own_class(model.roi_heads.fg_bg_sampler), "fg_bg_sampler is a Mine"),
        (lambda model: setattr(model.rpn, "compute_loss", print), "its own compute_loss"),
        (lambda model: setattr(model.rpn, "box_similarity", print), "not box_iou"),
        (lambda model: setattr(model.rpn.box_coder, "bbox_xform_clip", 3), "bbox_xform_clip"),
        (
            lambda model: setattr(model.roi_heads.proposal_matcher, "allow_low_quality_matches", True),
            "low-quality",
        ),
        (lambda model: model.rpn.anchor_generator.cell_anchors[0].add_(6), "not centred"),
        (lambda model: delattr(model, "roi_heads"), "has no rpn and roi_heads"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(torch, change, saying):
    model = build(torch, "own")
    change(model)
    before = type(model.rpn)
    with pytest.raises(ValueError, match=saying):
        attach(model)
    assert type(model.rpn) is before


def test_the_manuals_script(torch):
    names = {}
    exec(*blocks(CHECKOUT / "docs/torchvision.md", "python"), names)
    assert all(map(torch.isfinite, names["losses"].values()))
