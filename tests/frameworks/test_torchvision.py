"""An attached model against its untouched twin, with seeded weights and the same sample."""

import copy
import pickle
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from rpnprep.frameworks.torchvision import attach, check, dataset, job_settings
from tests.frameworks.comparing import assert_same_rows, places_of, run_manual, store
from tests.ops.test_torch import cropped
from tests.running import run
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


def replay(torch, original, drawn):
    """Make `original` take the anchors and RoIs that were drawn, with its own labels."""

    def anchors(labels):
        chosen = torch.zeros(len(labels), len(labels[0]), dtype=torch.bool)
        for row in chosen:
            row[drawn.anchors.pop(0)] = True
        return tuple(
            [row & (own == label) for row, own in zip(chosen, labels, strict=True)] for label in (1, 0)
        )

    def add_objects(proposals, boxes, usual=original.roi_heads.add_gt_proposals):
        drawn.candidates = usual(proposals, boxes)
        return drawn.candidates

    original.rpn.fg_bg_sampler = anchors
    original.roi_heads.add_gt_proposals = add_objects
    original.roi_heads.subsample = lambda labels: [
        places_of(drawn.rois.pop(0), each) for each in drawn.candidates
    ]


def assert_same_detections(torch, *calls):
    """Each is a model and its pictures."""
    found = []
    with torch.no_grad():
        for model, pictures in calls:
            torch.manual_seed(0)
            model.roi_heads.box_predictor.cls_score.weight.normal_(0, 1)  # so that no two scores nearly tie
            found.append([(each["boxes"], each["scores"], each["labels"]) for each in model.eval()(pictures)])
    for pair in zip(*found, strict=True):
        assert_same_rows(*pair)


@pytest.mark.parametrize("images", [1, 2, 4])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "own", "mask"])
def test_the_same_losses_gradients_and_detections(torch, name, images, drawn):
    original = build(torch, name)
    attached = attach(copy.deepcopy(original))
    pictures, targets = batch_of(torch, images)
    replay(torch, original, drawn)
    results = []
    for model in attached, original:
        losses = model.train()(pictures, targets)
        sum(losses.values()).backward()
        results.append((losses, [each.grad for each in model.rpn.parameters()]))
    assert len(results[0][0]) == 4 + (name == "mask")
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)

    assert_same_detections(torch, (attached, pictures), (original, pictures))


def own_item(torch, format, data, record):
    """From torchvision's own data sets, as its detection reference converts and flips them."""
    from torchvision import datasets
    from torchvision.transforms.functional import to_tensor

    if format == "coco":
        own = datasets.CocoDetection(data / "train2017", data / "annotations/instances_train2017.json")
        picture, objects = own[own.ids.index(int(record.image_id))]
        objects = [each for each in objects if not each["iscrowd"]]
        boxes, labels = (
            torch.tensor([each["bbox"] for each in objects]),
            [each["category_id"] for each in objects],
        )
        boxes[:, 2:] += boxes[:, :2]
        boxes = boxes.clamp(min=0).minimum(torch.tensor(picture.size * 2))
    else:
        tree = ElementTree.parse(data / f"Annotations/{record.image_id}.xml")
        objects = datasets.VOCDetection.parse_voc_xml(tree.getroot())["annotation"]["object"]
        picture = Image.open(data / f"JPEGImages/{record.image_id}.jpg")
        boxes = torch.tensor(
            [[float(each["bndbox"][name]) for name in ("xmin", "ymin", "xmax", "ymax")] for each in objects]
        )
        labels = [record._context.classes.index(each["name"]) + 1 for each in objects]
    pixels = to_tensor(picture)
    if record.flipped:
        pixels, boxes[:, [0, 2]] = pixels.flip(2), picture.width - boxes[:, [2, 0]]
    return pixels, {"boxes": boxes, "labels": torch.tensor(labels)}


@pytest.mark.parametrize("format", ["voc", "coco"])
@pytest.mark.parametrize("name", ["resnet", "mobilenet"])
def test_the_same_from_shards(torch, name, format, request, drawn, tmp_path):
    original, data = build(torch, name), request.getfixturevalue(format)
    store(format, data, tmp_path, job_settings(original))
    check(original, tmp_path)
    attached = attach(copy.deepcopy(original))
    replay(torch, original, drawn)
    shards = dataset(tmp_path)
    assert shards.num_classes == {"voc": 21, "coco": 91}[format]
    batches = [[0], [1, 2], [3, 4, 5, 6]]
    for stored in torch.utils.data.DataLoader(
        shards, batch_sampler=batches, collate_fn=shards.collate, num_workers=1
    ):
        pictures, targets = stored
        stored = (
            pictures,
            [
                {key: value if key == "image_id" else value.to("cpu") for key, value in target.items()}
                for target in targets
            ],
        )
        theirs = shards.collate(
            [own_item(torch, format, data, target["stored"].record) for target in targets]
        )
        for batch in stored, theirs:
            drawn.stored = 0
            torch.testing.assert_close(
                attached.train()(*batch), original.train()(*theirs), rtol=1e-4, atol=1e-5
            )
            assert drawn.stored == len(pictures) * (batch is stored)
        assert_same_detections(torch, (attached, pictures), (original, theirs[0]))


def test_a_fast_rcnn_trains_from_stored_proposals(torch, voc, tmp_path):
    model = attach(build(torch, "own"), stored_proposals=True)
    store("voc", voc, tmp_path, job_settings(model) | {"rpn.source": "builtin"})
    seen = []
    model.roi_heads.register_forward_pre_hook(lambda module, arguments: seen.extend(arguments[1]))
    shards = dataset(tmp_path, proposals=True)
    pictures, targets = shards.collate([shards[0], shards[1]])
    assert model(pictures, targets).keys() == {"loss_classifier", "loss_box_reg"}
    for boxes, target in zip(seen, targets, strict=True):
        np.testing.assert_array_equal(boxes, target["stored"].record.proposals()[0])
    assert len(model.eval()(pictures, targets)) == 2
    targets[0]["boxes"] += 20
    with pytest.raises(ValueError, match="were moved"):
        model(pictures, targets)


def test_images_without_a_picture_or_proposals_are_left_out(torch, voc, tmp_path, caplog):
    data = shutil.copytree(voc, tmp_path / "data")
    absent, damaged, *_ = sorted(data.glob("JPEGImages/*"))
    absent.unlink()
    damaged.write_bytes(damaged.read_bytes()[:3000])
    run(data, tmp_path / "out", {"preset": "torchvision", "rpn.source": "builtin"})
    assert [len(dataset(tmp_path / "out", proposals=needed)) for needed in (False, True)] == [7, 6]
    assert "left out 2 images" in caplog.text


def test_an_output_that_does_not_fit_is_refused(torch, voc, tmp_path):
    store("voc", voc, tmp_path / "resnet", job_settings(build(torch, "resnet")))
    with pytest.raises(ValueError, match=r"anchors\.strides is .*; the anchors have other shapes"):
        check(build(torch, "mobilenet"), tmp_path / "resnet")
    store("voc", voc, tmp_path / "default", {})
    with pytest.raises(ValueError, match="--preset torchvision"):
        dataset(tmp_path / "default")


@pytest.mark.parametrize(
    "name", ["fasterrcnn_mobilenet_v3_large_320_fpn", "fasterrcnn_mobilenet_v3_large_fpn"]
)
def test_any_of_its_models_serves_as_the_rpn(torch, name, voc, tmp_path):
    """One shrinks the pictures, and the other enlarges them."""
    from torchvision.models import get_model
    from torchvision.transforms.functional import to_tensor

    torch.manual_seed(0)
    model = get_model(name, weights_backbone=None, num_classes=5)
    for module in model.modules():
        module.momentum = 1.0
    images, _ = model.transform(
        [to_tensor(Image.open(file)) for file in sorted(voc.glob("JPEGImages/*"))[:3]]
    )
    with torch.no_grad():
        model.backbone(images.tensors)  # batch statistics, without which all features are nearly 0
    model.eval().requires_grad_(False)
    logits = model.rpn.head(list(model.backbone(images.tensors).values()))[0][0]
    # Spread, but not saturated, and low enough that its least score of 0.05 matters.
    model.rpn.head.cls_logits.weight.data /= logits.std().item()
    model.rpn.head.cls_logits.bias.data -= (logits.mean() / logits.std()).item() + 4
    torch.save(model.state_dict(), tmp_path / "model.pt")
    source = {
        "rpn.source": f"torchvision:{name}",
        "rpn.checkpoint": tmp_path / "model.pt",
        "proposals.mode": "test",
        "image.flip": False,
    }
    seen = []
    model.rpn.filter_proposals = lambda *arguments, usual=model.rpn.filter_proposals: (
        seen.append(usual(*arguments)) or seen[-1]
    )
    for record in store("voc", voc, tmp_path / "out", source):
        with torch.no_grad():
            images, _ = model.transform([own_item(torch, "voc", voc, record)[0]])
            model.rpn(images, model.backbone(images.tensors))
        assert_same_rows(record.proposals(), [each[0] for each in seen[-1]])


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


def test_the_manuals_script(torch, voc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "VOC2007").symlink_to(voc)
    names = run_manual("torchvision.md", {"model": build(torch, "own")})
    assert len(names["losses"]) == 4 and all(map(torch.isfinite, names["losses"].values()))
    del names["losses"]
    exec(*blocks(CHECKOUT / "README.md", "py"), names)
    assert len(names["losses"]) == 4
