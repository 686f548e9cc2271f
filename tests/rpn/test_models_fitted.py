"""The default RPNs."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import rpnprep
from rpnprep.datasets.sample import draw_sample
from rpnprep.errors import UsageError
from rpnprep.presets import preset_names
from rpnprep.rpn.models import backbone, fitted
from rpnprep.stages.graph import STAGES
from tests.rpn.modelling import choose, noise_data, recall
from tests.running import run, table, tables

DEFAULT = {"rpn.source": None, "proposals.mode": "test", "image.flip": False}


@pytest.fixture
def data(tmp_path):
    return noise_data(tmp_path / "data")


def test_the_shipped_models_are_small():
    assert fitted.BUILTIN.stat().st_size + fitted.SAMPLE.stat().st_size < 2_000_000


def test_real_data_gets_builtin_and_the_sample_its_own_model(data):
    assert choose(data, {}).source.name == choose(None, {"rpn.source": "builtin"}).source.name == "builtin"
    for format in ("voc", "coco", "kitti", "yolo"):
        assert choose(None, {"data.format": format}).source.name == "the sample's tiny model"


def test_the_samples_model_finds_its_objects(tmp_path):
    run(None, tmp_path, DEFAULT)
    assert recall(tmp_path, 0.7) > 0.95


def test_scores_are_of_the_jobs_kind_and_its_preprocessing_does_not_apply(tmp_path, monkeypatch):
    monkeypatch.setattr(fitted, "BUILTIN", fitted.SAMPLE)
    draw_sample(tmp_path / "data", "voc", count=2)
    jobs = {"usual": {}, "logits": {"rpn.scores": "logits"}, "bgr": {"rpn.channels": "bgr"}}
    for name, settings in jobs.items():
        run(tmp_path / "data", tmp_path / name, DEFAULT | settings)
    best = {name: np.array([row[0] for row in table(tmp_path / name, "proposals").score]) for name in jobs}
    assert best["usual"] == pytest.approx(1 / (1 + np.exp(-best["logits"])))
    assert tables(tmp_path / "bgr") == tables(tmp_path / "usual")


@pytest.mark.parametrize(
    "settings", [*({"preset": name} for name in preset_names()), {"anchors.scales": [3]}]
)
def test_it_runs_once_for_each_picture_under_any_preset_and_anchors(tmp_path, monkeypatch, settings):
    passes = []
    monkeypatch.setattr(fitted, "BUILTIN", fitted.SAMPLE)
    monkeypatch.setattr(
        fitted.Fitted,
        "pixels",
        lambda self, request, usual=fitted.Fitted.pixels: (
            passes.append(request.content) or usual(self, request)
        ),
    )
    draw_sample(tmp_path / "data", "voc", count=3)
    limits = {"image.short_sides": [200, 240, 280, 320, 360, 400], "proposals.train_post_nms": 50}
    result = run(tmp_path / "data", tmp_path / "out", {"rpn.source": None} | limits | settings)
    assert [passes.count(file.read_bytes()) for file in tmp_path.glob("data/JPEGImages/*")] == [1, 1, 1]
    assert [result.tables[name].rows for name in STAGES] == [36] * 4
    assert (result.recall["0.7"] > 0.9, result.advice) == (True, "")
    for record in rpnprep.open(tmp_path / "out"):
        boxes, _ = record.proposals()
        assert boxes.shape == (50, 4) and boxes.min() >= 0
        assert (
            boxes[:, 2:] + record.rules.settings.boxes.inclusive
            <= (record.resized_width, record.resized_height)
        ).all()


def test_other_anchors_do_not_run_it_again(tmp_path):
    draw_sample(tmp_path / "data", "voc", count=1)
    for scales, new_rows in ([8], 2), ([2, 5], 0):
        settings = {"rpn.source": str(fitted.SAMPLE), "anchors.scales": scales}
        assert run(tmp_path / "data", tmp_path / "out", settings).rpn_rows == new_rows


def test_the_presets_least_size_gives_way_to_a_model_of_small_objects_but_the_users_does_not(tmp_path):
    draw_sample(tmp_path / "data", "voc", count=1)
    content = re.sub(
        rb'(?<="small_side":)[\d.]+', lambda side: b"2".ljust(len(side[0])), fitted.SAMPLE.read_bytes()
    )
    (tmp_path / "small.onnx").write_bytes(content)
    least = []
    for settings in {}, {"proposals.min_size": 20}:
        run(tmp_path / "data", tmp_path / "out", {"rpn.source": str(tmp_path / "small.onnx")} | settings)
        record = rpnprep.open(tmp_path / "out")[0]
        boxes, _ = record.proposals()
        least.append((boxes[:, 2:] - boxes[:, :2] + 1).min() / record.scale)
    assert 1.9 < least[0] < 15 and least[1] > 19.9

    (tmp_path / "small.onnx").write_bytes(content.replace(b'rpn":1', b'rpn":2'))
    with pytest.raises(UsageError, match="a later release"):
        choose(None, {"rpn.source": str(tmp_path / "small.onnx")})


def test_a_poor_recall_is_said_with_the_command_that_mends_it(tmp_path, cli):
    draw_sample(tmp_path / "my data", "voc", count=2)
    _, text = cli(
        "run",
        "voc",
        "--data",
        tmp_path / "my data",
        "--out",
        tmp_path / "out",
        "--rpn",
        fitted.SAMPLE,
        "--workers=0",
        "--set=proposals.train_post_nms=1",
        "--set=data.origin=0",
    )
    assert (
        "Recall is poor" in text
        and f"`rpnprep fit voc --data '{tmp_path}/my data' --set data.origin=0 --to rpn.onnx`" in text
    )


def test_no_pictures_means_no_default_and_refuses_builtin(data):
    (data / "JPEGImages/0.png").rename(data / "JPEGImages/stray.png")
    for number in (1, 2):
        (data / f"JPEGImages/{number}.png").unlink()
    source, why = choose(data, {})
    assert source is None and "none was matched" in why
    with pytest.raises(UsageError, match="needs pictures"):
        choose(data, {"rpn.source": "builtin"})

    annotation = data / "Annotations/2.xml"
    annotation.write_text(annotation.read_text().replace("<size>", "<filename>stray.png</filename><size>"))
    assert choose(data, {}).source.name == "builtin"


def test_a_backbone_that_cannot_be_had_names_the_ways_out(data, tmp_path, monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("pooch.retrieve", unreachable)
    monkeypatch.setattr(backbone, "cache_dir", lambda: tmp_path / "empty")
    (tmp_path / "model.safetensors").write_text("other weights")
    for folder, cause in [(None, "no route"), (data, "No such file"), (tmp_path, "not the published file")]:
        settings = {
            "rpn.backbone_dir": folder and str(folder),
            "image.max_side": 999,  # so not one that is loaded already
        }
        with pytest.raises(UsageError, match=f"{cause}.*rpn.backbone_dir.*RPN=none"):
            choose(data, settings).source.prepare("cpu")


def test_choosing_a_model_imports_no_framework(data):
    code = f"""
import sys
from tests.rpn.modelling import choose
tv = {{"preset": "torchvision", "rpn.source": "torchvision:fasterrcnn_resnet50_fpn"}}
assert all(choose({str(data)!r}, settings).source.identity for settings in ({{}}, tv))
assert not {{"torch", "onnx", "onnxruntime", "pooch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.full
def test_builtin_runs_from_a_folder_without_torch_or_the_hub(data, tmp_path):
    run(data, tmp_path / "downloaded", DEFAULT)
    shutil.copy(backbone._download(), tmp_path)
    settings = DEFAULT | {"rpn.backbone_dir": str(tmp_path)}
    code = f"""
import os, sys
os.environ["OMP_NUM_THREADS"] = "1"
sys.modules["torch"] = sys.modules["pooch"] = None
from tests.running import run
run({str(data)!r}, {str(tmp_path / "folder")!r}, {settings})
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert tables(tmp_path / "folder") == tables(tmp_path / "downloaded")


@pytest.mark.full
def test_builtin_recall_on_images_that_it_was_not_trained_on(shared, tmp_path):
    run(shared / "data/VOC2007", tmp_path, DEFAULT | {"data.split": "val_images"})
    loose, tight = recall(tmp_path, 0.5), recall(tmp_path, 0.7)
    assert (loose >= 0.954, tight >= 0.794) == (True, True)
    assert (loose, tight) == pytest.approx((0.964, 0.822), abs=0.003)  # the figures in docs/models.md
