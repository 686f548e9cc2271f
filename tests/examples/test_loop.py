"""The example trainer, from shards to a model and back."""

import numpy as np
import pytest

import rpnprep
from rpnprep.datasets.sample import draw_sample
from tests.rpn.modelling import recall
from tests.running import run, table

pytestmark = pytest.mark.full


def test_training_on_the_sample_raises_recall_and_then_teaches_a_head(tmp_path):
    from examples.evaluate import mean_average_precision
    from examples.features import Extractor
    from examples.train import main
    from examples.train_head import judge, train_head
    from rpnprep.training.network import Tiny

    shards, found = tmp_path / "shards", {}
    run(None, shards, {"proposals.mode": "test"})
    for epochs in (0, 30):
        main(["rpn", str(shards), str(tmp_path), f"--epochs={epochs}"])
        run(None, shards, {"proposals.mode": "test", "rpn.source": str(tmp_path / "rpn.onnx")})
        found[epochs] = np.array([recall(shards, 0.5), recall(shards, 0.7)])
    print(found)
    assert found[30][0] > 0.95
    assert (found[30] > found[0] + 0.2).all()

    reader, features = rpnprep.open(shards), Extractor(Tiny())
    head = train_head(reader, features, epochs=30, seed=0)
    scores, precision = judge(head, reader, features), mean_average_precision(head, reader, features)
    print(scores, precision)
    assert precision > 0.7
    assert min(scores.foreground, scores.background) > 0.7
    assert scores.iou_after > scores.iou_before + 0.1


@pytest.mark.parametrize(
    ("backbone", "settings"),
    [("tiny", {}), ("tiny", {"preset": "py-faster-rcnn"}), ("mobilenet", {"rpn.scores": "logits"})],
)
def test_the_exported_model_scores_as_the_trained_one(tmp_path, backbone, settings):
    import torch

    from examples.features import picture
    from examples.train import main
    from rpnprep.training.network import BACKBONES, Head

    data, shards = tmp_path / "data", tmp_path / "shards"
    settings = settings | {
        "image.short_sides": 330,
        "proposals.min_size": 0,
        "image.resample": "opencv",
        "rpn.preprocessing": "imagenet",
    }
    draw_sample(data, "voc", count=2)
    run(data, shards, settings)
    main(["rpn", str(shards), str(tmp_path), "--epochs=1", f"--backbone={backbone}"])
    run(data, shards, settings | {"rpn.source": str(tmp_path / "rpn.onnx")})
    main(["head", str(shards), str(tmp_path), "--epochs=1"])

    backbone = BACKBONES[backbone]()
    head = Head(backbone, {16: 9}).requires_grad_(False).eval()
    head.load_state_dict(torch.load(tmp_path / "rpn.pt"))
    for record, stored in zip(rpnprep.open(shards), table(shards, "proposals").score, strict=True):
        ((rows, columns, _),) = record.grid_shapes
        best = head(backbone(picture(record)))[0][0][0, :, :rows, :columns].max()
        assert stored[0] == pytest.approx(
            float(best if "rpn.scores" in settings else best.sigmoid()), abs=1e-4
        )


def test_the_head_trains_from_builtins_proposals_alone(tmp_path, capsys):
    from examples.train import main

    draw_sample(tmp_path / "data", "voc", count=3)
    run(tmp_path / "data", tmp_path / "shards", {"rpn.source": "builtin", "image.short_sides": 200})
    main(["head", str(tmp_path / "shards"), str(tmp_path), "--epochs=1", "--val", str(tmp_path / "shards")])
    assert "VOC mAP on" in capsys.readouterr().out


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
