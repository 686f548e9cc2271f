"""`torchvision:NAME`, against torchvision's Faster R-CNN itself."""

import argparse
from pathlib import Path
from unittest import mock
from urllib.error import URLError

import numpy as np
import pytest
from PIL import Image, ImageOps

import rpnprep
from rpnprep.datasets.sample import draw_sample
from rpnprep.errors import UsageError
from tests.rpn.modelling import choose
from tests.running import run

pytestmark = pytest.mark.full

NAME = "fasterrcnn_resnet50_fpn"
TORCHVISION = {"preset": "torchvision", "rpn.source": f"torchvision:{NAME}"}
SMALL = {"image.short_sides": 128}


@pytest.fixture
def torch():
    """With one thread, as rpnprep runs it."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield torch
    torch.set_num_threads(threads)


def faster_rcnn(name=NAME, **options):
    """Random weights, scaled so that scores are spread out but no sigmoid reaches 0 or 1."""
    import torch
    import torchvision

    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, **options)
    for place, module in model.backbone.named_modules():
        if place.endswith("bn3"):
            torch.nn.init.constant_(module.weight, 0.2)
    return model.eval()


def publish_random_weights(torch_home):
    """Put them where torchvision caches its published ones."""
    import torch
    from torchvision.models import detection

    cached = torch_home / "hub/checkpoints" / Path(detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.url).name
    cached.parent.mkdir(parents=True, exist_ok=True)
    weights = faster_rcnn().state_dict()
    torch.save({name: each for name, each in weights.items() if "num_batches" not in name}, cached)
    return cached


def own_input(model, record, data):
    """What the model's own transform makes of the picture file."""
    from torchvision.transforms.functional import to_tensor

    picture = Image.open(data / record.file).convert("RGB")
    return model.transform([to_tensor(ImageOps.mirror(picture) if record.flipped else picture)])[0]


def own_proposals(torch, model, images, features):
    """Boxes and scores. `topk` leaves equal scores in no set order, which NMS then shows; here it is ours."""
    filtered, filter_proposals = [], model.rpn.filter_proposals

    def stable_topk(scores, count, dim):
        return tuple(each[:, :count] for each in scores.sort(dim=dim, descending=True, stable=True))

    def remembered(*arguments):
        filtered.extend(filter_proposals(*arguments))
        return filtered

    with (
        mock.patch.object(torch.Tensor, "topk", stable_topk),
        mock.patch.object(model.rpn, "filter_proposals", remembered),
    ):
        model.rpn(images, features)
    return filtered[0][0], filtered[1][0]


def assert_same_proposals(torch, model, record, images, features):
    their_boxes, their_scores = own_proposals(torch, model, images, features)
    boxes, scores = record.proposals()
    assert len(boxes) == len(their_boxes) > 100
    np.testing.assert_allclose(scores, their_scores, rtol=0, atol=2e-7)
    # Equal scores of different levels may swap places, also across the final cut.
    close = torch.cdist(torch.from_numpy(boxes), their_boxes, p=float("inf")) < 1e-2
    matches = close & (their_scores[:, None] == their_scores)
    above_the_cut = their_scores > their_scores[-1]
    assert above_the_cut.float().mean() > 0.99
    assert matches.any(0)[above_the_cut].all() and matches.any(1)[above_the_cut].all()


def assert_same_loss(torch, model, record, images, features):
    """torchvision labels and encodes its own anchors, and is only told which of them were drawn."""
    from torchvision.models.detection.rpn import concat_box_prediction_layers

    drawn = torch.zeros(len(record.anchor_labels()), dtype=torch.bool)
    drawn[record.anchor_sample().index] = True
    model.rpn.fg_bg_sampler = lambda labels: ([drawn & (labels[0] == 1)], [drawn & (labels[0] == 0)])
    _, theirs = model.rpn.train()(images, features, [{"boxes": torch.from_numpy(record.gt_boxes)}])
    model.rpn.eval()
    logits, deltas = concat_box_prediction_layers(*model.rpn.head(list(features.values())))
    index, labels, wanted, weights = map(torch.from_numpy, record.anchor_sample())
    errors = torch.nn.functional.smooth_l1_loss(deltas[index], wanted, beta=1 / 9, reduction="none").sum(1)
    ours = (
        torch.nn.functional.binary_cross_entropy_with_logits(logits[index, 0], labels.float()),
        (weights * labels * errors).sum(),
    )
    assert theirs["loss_rpn_box_reg"] > 0
    torch.testing.assert_close(
        ours, (theirs["loss_objectness"], theirs["loss_rpn_box_reg"]), rtol=1e-5, atol=0
    )


def assert_equals_own(torch, model, data, out, *checks):
    for record in rpnprep.open(out):
        with torch.no_grad():
            images = own_input(model, record, data)
            features = model.backbone(images.tensors)
            for check in (assert_same_proposals, *checks):
                check(torch, model, record, images, features)


@pytest.fixture
def data(tmp_path):
    draw_sample(tmp_path / "data", "voc", count=1)
    return tmp_path / "data"


def test_proposals_and_rpn_loss_equal_torchvisions_own(torch, data, tmp_path):
    draw_sample(data, "voc", count=2)
    model = faster_rcnn(num_classes=5)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    settings = {"rpn.checkpoint": str(tmp_path / "weights.pt"), "proposals.mode": "test"}
    run(data, tmp_path / "out", TORCHVISION | settings)
    assert_equals_own(torch, model, data, tmp_path / "out", assert_same_loss)


def test_a_trainers_checkpoint_of_v2_in_train_mode(torch, data, tmp_path):
    model = faster_rcnn(f"{NAME}_v2", min_size=128, rpn_pre_nms_top_n_test=2000, rpn_post_nms_top_n_test=2000)
    weights = {f"module.{name}": each for name, each in model.state_dict().items()}
    torch.save({"model": weights, "args": argparse.Namespace(lr=0.1), "epoch": 3}, tmp_path / "weights.pt")
    settings = {"rpn.source": f"torchvision:{NAME}_v2", "rpn.checkpoint": str(tmp_path / "weights.pt")}
    run(data, tmp_path / "out", TORCHVISION | SMALL | settings)
    assert_equals_own(torch, model, data, tmp_path / "out")


def test_published_weights_come_from_torchvisions_cache_or_the_error_says_so(
    torch, data, tmp_path, monkeypatch
):
    """Random weights stand in for the published ones, which are never fetched here."""
    from torchvision.models import detection

    def unreachable(*arguments, **options):
        raise URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("torch.hub.download_url_to_file", unreachable)
    settings = TORCHVISION | SMALL | {"proposals.mode": "test"}
    with pytest.raises(UsageError, match=r"no route.*rpn\.checkpoint.*RPN=none"):
        choose(data, settings).source.prepare("cpu")

    cached = publish_random_weights(tmp_path)
    model = detection.fasterrcnn_resnet50_fpn(weights="COCO_V1", min_size=128).eval()
    run(data, tmp_path / "published", settings)
    assert_equals_own(torch, model, data, tmp_path / "published")

    # The same file as a checkpoint has frozen batch norms, with torchvision's usual epsilon.
    detection._utils.overwrite_eps(model, 1e-5)
    run(data, tmp_path / "frozen", settings | {"rpn.checkpoint": str(cached)})
    assert_equals_own(torch, model, data, tmp_path / "frozen")


@pytest.mark.parametrize(
    ("saved", "message"), [({"a": 1}, "does not fit the model"), (Path("an object"), "that loads safely")]
)
def test_a_wrong_checkpoint_is_refused(torch, data, tmp_path, saved, message):
    torch.save(saved, tmp_path / "weights.pt")
    with pytest.raises(UsageError, match=message):
        choose(data, TORCHVISION | {"rpn.checkpoint": str(tmp_path / "weights.pt")}).source.prepare("cpu")


@pytest.mark.parametrize(
    ("more", "saying"),
    [
        (["--preset=mmdet"], "needs the preset torchvision, not mmdet"),
        (["--set=anchors.scales=4"], "other shapes"),
        (["--rpn=torchvision:my_rcnn"], "takes one of fasterrcnn"),
    ],
)
def test_a_job_with_other_anchors_than_the_models_is_refused(torch, data, tmp_path, cli, more, saying):
    torch.save(faster_rcnn().state_dict(), tmp_path / "weights.pt")
    status, text = cli(
        "run",
        "voc",
        "--data",
        data,
        "--out",
        tmp_path / "out",
        f"--rpn=torchvision:{NAME}",
        f"--set=rpn.checkpoint={tmp_path / 'weights.pt'}",
        *more,
    )
    assert (status, saying in text) == (2, True), text
