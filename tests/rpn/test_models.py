"""How any model is run, shown with `module:callable`."""

import os
import shutil
import sys

import numpy as np
import pytest

import rpnprep
from rpnprep.errors import RpnprepError, UsageError
from tests.rpn.modelling import LOGITS, choose, noise_data
from tests.running import command, run, table, tables

MODULE = """
import numpy as np

batches, builds = [], []

def maps(batch):
    batches.append(batch)
    cells = batch[:, :, 15::16, 15::16]
    return np.tile(cells, (1, 3, 1, 1)), np.tile(cells, (1, 12, 1, 1)) / 10

def channels_last(batch):
    assert batch.flags.c_contiguous
    return maps(batch.transpose(0, 3, 1, 2))

def build():
    builds.append(1)
    return lambda batch: [[each] for each in maps(batch)]

def one_buffer(batch, buffers={}):
    scores, deltas = maps(batch)
    buffer = buffers.setdefault(scores.shape, scores)
    buffer[:] = scores
    return buffer, deltas

def nan_if_tall(batch):
    scores, deltas = maps(batch)
    return scores * (np.nan if batch.shape[2] > batch.shape[3] else 1), deltas

def short_of_memory_once(batch):
    if batch.shape[2] > batch.shape[3] and not builds:
        builds.append(1)
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    return maps(batch)

def scores_only(batch):
    return maps(batch)[0]

def unbatched(batch):
    return [each[0] for each in maps(batch)]

def broken(batch):
    raise KeyError("conv5")
"""


@pytest.fixture
def data(tmp_path, monkeypatch):
    """With the module `my_rpn` in the current folder."""
    (tmp_path / "my_rpn.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield noise_data(tmp_path / "data")
    sys.modules.pop("my_rpn", None)


def using(name, **settings):
    return LOGITS | {"rpn.source": f"my_rpn:{name}"} | {f"rpn.{key}": each for key, each in settings.items()}


def test_a_model_sees_the_readers_picture_with_the_declared_preprocessing(data):
    declared = using("channels_last", input_layout="nhwc", channels="bgr", mean=[1, 2, 3], std=[2, 4, 8])
    run(data, "out", declared | {"image.short_sides": 80, "image.pad_to": 32})
    seen = [batch[0].transpose(1, 2, 0) for batch in sys.modules["my_rpn"].batches]
    for record in rpnprep.open("out"):
        expected = np.zeros((record.padded_height, record.padded_width, 3))
        expected[: record.resized_height, : record.resized_width] = (
            record.image()[..., ::-1] - np.array([1, 2, 3])
        ) / (2, 4, 8)
        assert any(np.array_equal(each, expected) for each in seen)


@pytest.mark.parametrize("name", ["build", "one_buffer", "short_of_memory_once"])
def test_other_kinds_of_callable_give_the_same_tables(data, name):
    run(data, "plain", using("maps"))
    run(data, "other", using(name) | {"output.shard_size": 2})
    assert tables("other") == tables("plain")
    assert len(sys.modules["my_rpn"].builds) == (name != "one_buffer")


def test_batches_are_always_full_and_change_nothing(data):
    run(data, "single", using("maps"))
    sys.modules["my_rpn"].batches.clear()
    run(data, "batched", using("maps", batch_size=3))
    assert {len(batch) for batch in sys.modules["my_rpn"].batches} == {3}
    assert tables("batched") == tables("single")


def test_a_bad_picture_or_map_costs_only_its_own_variants(data):
    run(data, "whole", using("maps"))
    picture = data / "JPEGImages/0.png"
    picture.write_bytes(picture.read_bytes()[:-2000])
    run(data, "out", using("nan_if_tall", batch_size=4))
    problems = table("out", "problems").query("stage == 'proposals'")
    assert list(problems.image_id + " " + problems.kind) == ["0 bad_picture"] * 2 + ["1 map_not_finite"] * 2
    assert tables("out")["proposals"] == tables("whole")["proposals"][4:]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("maps", {"anchors.ratios": [1]}, "does not fit this job.*anchors.ratios"),
        ("maps", {"anchors.grid": "ceil", "image.short_sides": 64}, "does not fit this job.*anchors.grid"),
        ("maps", {"anchors.strides": [16, 32]}, "the maps have 1 levels"),
        ("maps", {"rpn.layout": "nhwc"}, "rpn.layout"),
        ("scores_only", {}, r"must return \(scores, deltas\)"),
        ("broken", {}, r"cannot be run on a 109 x 72 picture: KeyError: 'conv5' .*my_rpn.py, line \d+"),
        ("unbatched", {}, r"a map of shape \(9, 4, 6\) for a batch of 1"),
        ("absent", {}, "has no attribute 'absent'"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_beforehand(data, name, settings, message):
    with pytest.raises(UsageError, match=message):
        choose(data, using(name) | settings).source.prepare()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rpn.source": "nowhere:maps"}, "no module 'nowhere'"),
        ({"rpn.source": "my_rpn.inner:maps"}, "no module 'my_rpn.inner'"),
        ({"rpn.source": "maps/of/mine"}, "is not a folder of maps, an .onnx file"),
        ({"rpn.source": "absent.onnx"}, "absent.onnx cannot be read"),
        ({"rpn.source": "absent.onnx", "rpn.checkpoint": "x.pt"}, "rpn.checkpoint is for"),
        ({"rpn.source": "my_rpn:maps", "rpn.checkpoint": "x.pt"}, "x.pt cannot be read"),
        ({"rpn.source": "torchvision:resnet50"}, "takes fasterrcnn_resnet50_fpn"),
        ({"rpn.source": "torchvision:fasterrcnn_resnet50_fpn"}, "preset torchvision, but anchors.strides"),
        ({"rpn.source": "torchvision:fasterrcnn_resnet50_fpn", "preset": "mmdet"}, "preset torchvision"),
    ],
)
def test_a_wrong_name_is_refused(data, settings, message):
    with pytest.raises(UsageError, match=message):
        choose(data, settings)


def test_identity_follows_the_code_and_the_declarations_and_imports_nothing(data, tmp_path, monkeypatch):
    def identity(name="maps", **settings):
        return choose(data, using(name, **settings)).source.identity

    first = identity()
    (tmp_path / "weights").write_text("1")
    others = [identity("build"), identity(channels="bgr"), identity(checkpoint="weights")]
    (tmp_path / "weights").write_text("2")
    assert len({first, *others, identity(checkpoint="weights")}) == 5

    os.mkdir("moved")
    shutil.move("my_rpn.py", "moved")
    monkeypatch.chdir("moved")
    assert identity() == first
    (tmp_path / "moved/my_rpn.py").write_text(MODULE + "# edited")
    assert identity() != first
    assert "my_rpn" not in sys.modules


def test_a_model_edited_during_a_run_is_not_used(data, tmp_path):
    source = choose(data, using("maps")).source
    (tmp_path / "my_rpn.py").write_text(MODULE + "# edited")
    with pytest.raises(RpnprepError, match="not those that the run began with"):
        source.maps([], "cpu")


@pytest.mark.full
def test_ray_workers_find_a_module_in_the_current_folder(data):
    settings = [f"--set={key}={value}" for key, value in using("maps").items()]
    done = command("run", "voc", "--data", data, "--out=on-ray", "--device=cpu", *settings)
    assert done.returncode == 0 and "on Ray" in done.stdout, done.stderr
    run(data, "here", using("maps"))
    assert tables("on-ray") == tables("here")
