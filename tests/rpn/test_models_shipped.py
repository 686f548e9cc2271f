"""The default RPNs."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from rpnprep.datasets.sample import draw_sample
from rpnprep.errors import UsageError
from rpnprep.rpn.models import backbone, shipped
from tests.rpn.modelling import choose, noise_data, recall
from tests.running import run, table, tables

DEFAULT = {"rpn.source": None, "proposals.mode": "test", "image.flip": False}


@pytest.fixture
def data(tmp_path):
    return noise_data(tmp_path / "data")


def test_the_shipped_models_are_small():
    assert shipped.BUILTIN.stat().st_size + shipped.SAMPLE.stat().st_size < 2_000_000


def test_real_data_gets_builtin_and_the_sample_its_own_model(data):
    assert choose(data, {}).source.name == choose(None, {"rpn.source": "builtin"}).source.name == "builtin"
    for format in ("voc", "coco", "kitti", "yolo"):
        assert choose(None, {"data.format": format}).source.name == "the sample's tiny model"


def test_the_samples_model_finds_its_objects(tmp_path):
    run(None, tmp_path, DEFAULT)
    assert recall(tmp_path, 0.7) > 0.95


def test_a_shipped_model_follows_the_jobs_grid_and_kind_of_score(tmp_path, monkeypatch):
    monkeypatch.setattr(shipped, "BUILTIN", shipped.SAMPLE)
    monkeypatch.setattr(backbone, "backbone_weights", lambda folder: {})
    draw_sample(tmp_path / "data", "voc", count=2)
    jobs = {"floor": {}, "ceil": {"preset": "py-faster-rcnn"}, "logits": {"rpn.scores": "logits"}}
    for name, settings in (jobs | {"bgr": {"rpn.channels": "bgr"}}).items():
        run(tmp_path / "data", tmp_path / name, DEFAULT | settings)
    best = {name: np.array([row[0] for row in table(tmp_path / name, "proposals").score]) for name in jobs}
    assert best["floor"] == pytest.approx(best["ceil"])
    assert best["floor"] == pytest.approx(1 / (1 + np.exp(-best["logits"])))
    assert tables(tmp_path / "bgr") == tables(tmp_path / "floor")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"preset": "torchvision"}, "anchors.strides"),
        ({"anchors.scales": [4, 8, 16]}, "other shapes"),
        ({"anchors.order": "scale_outer"}, "other shapes"),
        ({"boxes.inclusive": False}, "boxes.inclusive"),
        ({"anchor_targets.coder_weights": [10, 10, 5, 5]}, "coder_weights"),
    ],
)
def test_other_anchors_mean_no_default_and_refuse_builtin(data, settings, cause):
    source, why = choose(data, settings)
    assert source is None and cause in why
    with pytest.raises(UsageError, match=cause):
        choose(data, settings | {"rpn.source": "builtin"})


def test_no_pictures_means_no_default_and_refuses_builtin(data):
    (data / "JPEGImages/0.png").rename(data / "JPEGImages/stray.png")
    for number in (1, 2):
        (data / f"JPEGImages/{number}.png").unlink()
    source, why = choose(data, {})
    assert source is None and "no pictures" in why
    with pytest.raises(UsageError, match="needs pictures"):
        choose(data, {"rpn.source": "builtin"})

    annotation = data / "Annotations/2.xml"
    annotation.write_text(annotation.read_text().replace("<size>", "<filename>stray.png</filename><size>"))
    assert choose(data, {}).source.name == "builtin"


def test_a_backbone_that_cannot_be_had_names_the_ways_out(data, tmp_path, monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    (tmp_path / "model.safetensors").write_text("other weights")
    for folder, cause in [(None, "no route"), (data, "No such file"), (tmp_path, "not the published file")]:
        settings = {
            "rpn.backbone_dir": folder and str(folder),
            "rpn.batch_size": 2,
        }  # so not one loaded already
        with pytest.raises(UsageError, match=f"{cause}.*rpn.backbone_dir.*RPN=none"):
            choose(data, settings).source.prepare("cpu")


def test_choosing_a_model_imports_no_framework(data):
    code = f"""
import sys
from tests.rpn.modelling import choose
tv = {{"preset": "torchvision", "rpn.source": "torchvision:fasterrcnn_resnet50_fpn"}}
assert all(choose({str(data)!r}, settings).source.identity for settings in ({{}}, tv))
assert not {{"torch", "onnx", "onnxruntime", "huggingface_hub"}} & set(sys.modules)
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
sys.modules["torch"] = sys.modules["huggingface_hub"] = None
from tests.running import run
run({str(data)!r}, {str(tmp_path / "folder")!r}, {settings})
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert tables(tmp_path / "folder") == tables(tmp_path / "downloaded")


@pytest.mark.full
def test_builtin_recall_on_images_that_it_was_not_trained_on(shared, tmp_path):
    run(shared / "data/VOC2007", tmp_path, DEFAULT | {"data.split": "val_images"})
    loose, tight = recall(tmp_path, 0.5), recall(tmp_path, 0.7)
    assert (loose >= 0.94, tight >= 0.70) == (True, True)
    assert (loose, tight) == pytest.approx((0.954, 0.794), abs=0.003)  # the figures in docs/models.md
