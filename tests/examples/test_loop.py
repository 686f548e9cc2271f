"""The example trainer, from shards to a model and back."""

import numpy as np
import pytest

import rpnprep
from rpnprep.datasets.sample import draw_sample
from tests.rpn.modelling import recall
from tests.running import run, table

pytestmark = pytest.mark.full


def test_training_on_the_sample_raises_recall_and_then_teaches_a_head(tmp_path):
    from examples.networks import Rpn
    from examples.train import main
    from examples.train_head import train_head

    shards, found = tmp_path / "shards", {}
    run(None, shards, {"proposals.mode": "test"})
    for epochs in (0, 30):
        main(["rpn", str(shards), str(tmp_path), f"--epochs={epochs}"])
        run(None, shards, {"proposals.mode": "test", "rpn.source": str(tmp_path / "rpn.onnx")})
        found[epochs] = np.array([recall(shards, 0.5), recall(shards, 0.7)])
    print(found)
    assert found[30][0] > 0.95
    assert (found[30] > found[0] + 0.2).all()

    _, scores = train_head(rpnprep.open(shards), Rpn.load(tmp_path / "rpn.pt"), epochs=8)
    print(scores)
    assert min(scores.foreground, scores.background) > 0.7
    assert scores.iou_after > scores.iou_before + 0.1


@pytest.mark.parametrize(
    ("backbone", "settings"),
    [("tiny", {}), ("tiny", {"preset": "py-faster-rcnn"}), ("mobilenet", {"rpn.scores": "logits"})],
)
def test_the_exported_model_scores_as_the_trained_one(tmp_path, backbone, settings):
    from examples.features import picture
    from examples.networks import Rpn
    from examples.train import main

    data, shards = tmp_path / "data", tmp_path / "shards"
    settings = settings | {"image.short_sides": 330, "proposals.min_size": 0}
    draw_sample(data, "voc", count=2)
    run(data, shards, settings)
    main(["rpn", str(shards), str(tmp_path), "--epochs=1", f"--backbone={backbone}"])
    run(data, shards, settings | {"rpn.source": str(tmp_path / "rpn.onnx")})
    main(["head", str(shards), str(tmp_path), "--epochs=1"])

    network = Rpn.load(tmp_path / "rpn.pt").requires_grad_(False)
    for record, stored in zip(rpnprep.open(shards), table(shards, "proposals").score, strict=True):
        ((rows, columns, _),) = record.grid_shapes
        best = network(network.backbone(picture(record)))[0][0, :, :rows, :columns].max()
        assert stored[0] == pytest.approx(
            float(best if "rpn.scores" in settings else best.sigmoid()), abs=1e-4
        )


def test_shipping_leaves_out_the_pretrained_weights_and_binds_them_by_name(tmp_path):
    import torch

    from examples.networks import Rpn
    from examples.ship import ship
    from rpnprep.config import make_job
    from rpnprep.rpn.models import shipped

    network, pictures = (
        Rpn("mobilenet", torch.full((9, 2), 50.0)).requires_grad_(False).eval(),
        torch.randn(1, 3, 150, 217),
    )
    ship(network, tmp_path / "builtin.onnx")
    assert (tmp_path / "builtin.onnx").stat().st_size < 1_500_000
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shipped, "BUILTIN", tmp_path / "builtin.onnx")
        patch.setitem(shipped.NAMES, shipped.BUILTIN, "builtin")
        job = make_job({"anchors.grid": "ceil", "rpn.scores": "logits"})
        (maps,) = shipped.shipped(shipped.BUILTIN, job, None).load("cpu")(pictures.numpy())
    for ours, theirs in zip(maps, network(network.backbone(pictures)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_network_gives_the_same_boxes_from_other_anchors():
    import torch

    from examples.networks import Rpn, shapes_of

    def boxes(anchors):
        deltas = network(features)[1][0, :, 0, 0].reshape(9, 4)
        return rpnprep.layers.bbox_transform_inv(anchors, deltas.numpy())

    torch.manual_seed(0)
    own, other = (rpnprep.layers.generate_anchors(scales=each) for each in ((2, 5, 40), (8, 16, 32)))
    network = Rpn("tiny", shapes_of(own, True)).requires_grad_(False).eval()
    network.deltas.bias.normal_(std=0.3)
    features = network.backbone(torch.randn(1, 3, 64, 64))
    before = boxes(own)
    network.move_to_anchors(shapes_of(other[::-1], True))
    np.testing.assert_allclose(boxes(other[::-1]), before, atol=1e-3)


def test_unreadable_pictures_are_passed_over(tmp_path, capsys):
    from examples.train import main

    draw_sample(tmp_path / "data", "voc", count=3)
    run(tmp_path / "data", tmp_path / "shards", {"image.short_sides": 200})
    first, second, third = sorted((tmp_path / "data/JPEGImages").iterdir())
    first.unlink()
    second.write_bytes(second.read_bytes()[:700])
    arguments = ["rpn", str(tmp_path / "shards"), str(tmp_path), "--backbone=tiny", "--epochs=2"]
    main(arguments)
    assert (capsys.readouterr().out.count("Passing over"), (tmp_path / "rpn.onnx").exists()) == (2, True)
    third.unlink()
    with pytest.raises(SystemExit, match="no image"):
        main(arguments)
