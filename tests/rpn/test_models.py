"""How any model is run, shown with `module:callable`."""

import os
import shutil
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import rpnprep
from rpnprep.api.request import JobRequest
from rpnprep.errors import RpnprepError, UsageError
from rpnprep.kernels import cuda
from rpnprep.rpn.models import python_callable, running
from rpnprep.rpn.models.frameworks import torchvision
from tests.rpn.modelling import LOGITS, choose, noise_data
from tests.running import command, results, run, table, tables

MODULE = """
import sys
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

def raises_if_tall(batch):
    if batch.shape[2] > batch.shape[3]:
        raise IndexError("too tall")
    return maps(batch)

def exits_if_tall(batch):
    return sys.exit(0) if batch.shape[2] > batch.shape[3] else maps(batch)

def raises_once(batch):
    if batch.shape[2] > batch.shape[3] and not builds:
        builds.append(1)
        raise RuntimeError("a passing fault")
    return maps(batch)

def breaks_for_good(batch):
    if batch.shape[2] > batch.shape[3] or builds:
        builds.append(1)
        raise RuntimeError("device-side assert")
    return maps(batch)

def reads_a_lost_disk(batch):
    if batch.shape[2] > batch.shape[3]:
        raise OSError(5, "Input/output error")
    return maps(batch)

def finds_the_card_crowded(batch):
    if batch.shape[2] > batch.shape[3]:
        raise RuntimeError("CUDNN_STATUS_INTERNAL_ERROR")
    return maps(batch)

def exits(batch):
    sys.exit(0)

def exits_as_it_is_built():
    sys.exit(0)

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
    running._unload()
    yield noise_data(tmp_path / "data")
    sys.modules.pop("my_rpn", None)


def using(name, **settings):
    return LOGITS | {"rpn.source": f"my_rpn:{name}"} | {f"rpn.{key}": each for key, each in settings.items()}


def test_a_model_sees_the_readers_picture_with_the_declared_preprocessing(data):
    declared = using("channels_last", input_layout="nhwc", channels="bgr", mean=[1, 2, 3], std=[2, 4, 8])
    run(data, "out", declared | {"image.short_sides": 80, "image.pad_to": 32, "image.resample": "opencv"})
    seen = [batch[0].transpose(1, 2, 0) for batch in sys.modules["my_rpn"].batches]
    for record in rpnprep.open("out"):
        expected = np.zeros((record.padded_height, record.padded_width, 3))
        expected[: record.resized_height, : record.resized_width] = (
            record.image()[..., ::-1] - np.array([1, 2, 3])
        ) / (2, 4, 8)
        assert any(np.array_equal(each, expected) for each in seen)


@pytest.mark.parametrize("name", ["build", "one_buffer", "short_of_memory_once", "raises_once"])
def test_other_kinds_of_callable_give_the_same_tables(data, name):
    run(data, "plain", using("maps"))
    run(data, "other", using(name) | {"output.shard_size": 2})
    assert results("other") == results("plain")
    assert len(sys.modules["my_rpn"].builds) == (name != "one_buffer")


def test_batches_are_always_full_and_change_nothing(data):
    run(data, "single", using("maps"))
    sys.modules["my_rpn"].batches.clear()
    run(data, "batched", using("maps", batch_size=3))
    assert {len(batch) for batch in sys.modules["my_rpn"].batches} == {3}
    assert results("batched") == results("single")


def test_a_bad_picture_or_map_costs_only_its_own_variants(data):
    run(data, "whole", using("maps"))
    picture = data / "JPEGImages/0.png"
    picture.write_bytes(picture.read_bytes()[:-2000])
    run(data, "out", using("nan_if_tall", batch_size=4))
    problems = table("out", "problems").query("stage == 'proposals'")
    assert list(problems.image_id + " " + problems.kind) == ["0 bad_picture"] * 2 + ["1 map_not_finite"] * 2
    assert results("out")["proposals"] == results("whole")["proposals"][4:]


def command_line(data, name, **settings):
    assignments = [f"--set={key}={value}" for key, value in using(name, **settings).items()]
    return "run", "voc", "--data", data, "--out=out", "--device=cpu", "--workers=0", *assignments


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize(
    ("name", "error"), [("raises_if_tall", "IndexError"), ("exits_if_tall", "SystemExit")]
)
def test_a_picture_on_which_the_model_raises_is_named_and_costs_only_itself(
    data, cli, name, error, batch_size
):
    run(data, "whole", using("maps"))
    status, text = cli(*command_line(data, name, batch_size=batch_size))
    assert (status, f"JPEGImages/1.png: the RPN raised {error}" in text) == (1, True), text
    assert (text.count("Traceback (most recent"), f", in {name}" in text) == (1, True)
    assert list(table("out", "problems").query("action == 'rejection'").kind) == ["model_error"] * 2
    assert results("out")["proposals"] == [row for row in results("whole")["proposals"] if row[0] != "1"]


@pytest.mark.parametrize("name", ["breaks_for_good", "reads_a_lost_disk", "finds_the_card_crowded"])
def test_a_fault_of_the_machine_is_not_stored_against_a_picture(data, cli, name):
    status, text = cli(*command_line(data, name))
    assert (status, "shard 0 failed" in text, f", in {name}" in text) == (1, True, True), text
    assert "rejection" not in list(table("out", "problems").action)


def test_verbose_shows_the_traceback_of_a_refusal(data, cli):
    for more, shown in ([], False), (["--verbose"], True):
        status, text = cli(*command_line(data, "broken"), *more)
        assert (status, 'raise KeyError("conv5")' in text) == (2, shown)


def test_the_trial_picture_keeps_to_the_jobs_limits(data):
    choose(data, using("maps") | {"image.short_sides": 16_000, "image.max_side": 320}).source.prepare("cpu")
    assert [batch.shape for batch in sys.modules["my_rpn"].batches] == [(1, 3, 283, 320)]
    huge = {"image.short_sides": 16_000, "image.max_side": 16_000, "anchors.strides": 4}
    with pytest.raises(UsageError, match=r"anchors, and the limit is 20,000,000"):
        choose(data, using("never_loaded") | huge).source.prepare("cpu")


def test_a_function_is_on_the_gpu_if_it_makes_a_cuda_context(data, monkeypatch):
    assert (
        choose(data, using("maps")).source.prepare("cpu").gpu_obstacle() == "the function does not use a GPU"
    )
    monkeypatch.setattr(cuda, "has_context", lambda: bool(sys.modules["my_rpn"].builds))
    monkeypatch.setattr(python_callable, "_MADE_THE_CONTEXT", set())
    for device in "cpu", "cuda":
        assert choose(data, using("build")).source.prepare(device).on_gpu


def test_a_models_identity_in_format_1_can_still_be_worked_out(data):
    """It antialiased every picture."""
    sources = (
        choose(data, using("maps") | {"image.resample": way}).source for way in ("antialiased", "float")
    )
    identities = [replace(source, digest="weights").format_1_identity for source in sources]
    assert identities[0] == "8e412b9f95206235426961d67cd6ec10" != identities[1]


@pytest.mark.parametrize("preset", ["detectron2", "py-faster-rcnn"])
def test_where_the_framework_takes_bgr_a_model_must_declare_its_input(data, cli, preset):
    named = {"preset": preset, "rpn.source": "my_rpn:maps"}
    with pytest.raises(UsageError, match=f"rpn.preprocessing={preset} or =imagenet"):
        choose(data, named)
    fed = [
        choose(data, named | each).source.model.fed
        for each in ({"rpn.preprocessing": preset}, {"rpn.preprocessing": "imagenet"}, {"rpn.std": [2, 2, 2]})
    ]
    assert fed[0].startswith("BGR of 0 to 255, less [10") and fed[0].endswith("over [1, 1, 1]")
    assert fed[1] == "RGB of 0 to 255, less [123.675, 116.28, 103.53], over [58.395, 57.12, 57.375]"
    assert fed[2].endswith("over [2, 2, 2]")

    run(data, "out", {"preset": preset})  # an output records the default mean, which declares nothing
    assert "what does my_rpn:maps take" in cli("status", "out", "--rpn", "my_rpn:maps")[1]
    assert JobRequest.of("out", {"rpn.preprocessing": preset}).resolve()[0].rpn.channels == "bgr"
    assert (
        ", fed RGB of 0 to 255"
        in cli(
            "run",
            "voc",
            "--data",
            data,
            "--out=other",
            "--workers=0",
            *(f"--set={key}={value}" for key, value in using("maps").items()),
        )[1]
    )


def test_a_model_may_run_once_for_each_picture(data):
    sides = {"image.short_sides": [36, 72]}
    run(data, "exact", using("maps") | sides)
    run(data, "once", using("maps", passes="picture") | sides)
    assert len(sys.modules["my_rpn"].batches) == 1 + 3  # with the trial picture
    exact, once = rpnprep.open("exact"), rpnprep.open("once")
    for image_id in "012":
        boxes, scores = exact.get(image_id, False, 72).proposals()
        np.testing.assert_array_equal(once.get(image_id, False, 72).proposals()[0], boxes)
        small = once.get(image_id, True, 36)
        mirrored = boxes.copy()
        mirrored[:, 0::2] = small.width - 1 - boxes[:, 2::-2]
        last_pixel = [small.resized_width - 1, small.resized_height - 1] * 2
        np.testing.assert_allclose(small.proposals()[0], (mirrored / 2).clip(0, last_pixel), atol=1e-4)
        np.testing.assert_array_equal(small.proposals()[1], scores)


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
        ("exits", {}, "SystemExit: 0"),
        ("exits_as_it_is_built", {}, "SystemExit: 0"),
        ("absent", {}, "has no attribute 'absent'"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_beforehand(data, name, settings, message):
    with pytest.raises(UsageError, match=message):
        choose(data, using(name) | settings).source.prepare("cpu")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rpn.source": "nowhere:maps"}, "no module 'nowhere'"),
        ({"rpn.source": "my_rpn.inner:maps"}, "no module 'my_rpn.inner'"),
        ({"rpn.source": "maps/of/mine"}, "is not a folder of maps, an .onnx file"),
        ({"rpn.source": "absent.onnx"}, "absent.onnx cannot be read"),
        ({"rpn.source": "absent.onnx", "rpn.checkpoint": "x.pt"}, "rpn.checkpoint is for"),
        ({"rpn.source": "my_rpn:maps", "rpn.checkpoint": "x.pt"}, "x.pt cannot be read"),
        ({"rpn.source": "torchvision:resnet50"}, "such as fasterrcnn_resnet50_fpn"),
        ({"rpn.source": "detectron2:config.yaml"}, "needs its trained weights"),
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


@pytest.mark.parametrize("fault", ["cannot be written", "was cut short"])
def test_a_torchvision_models_settings_need_no_sound_cache(tmp_path, monkeypatch, fault):
    reading = SimpleNamespace(job_settings=lambda model, train: {"image.short_sides": (800,)})
    monkeypatch.setattr(torchvision, "settings_module", lambda name: reading)
    monkeypatch.setattr(torchvision, "_builder", lambda architecture: dict)
    monkeypatch.setenv("RPNPREP_CACHE", str(tmp_path))
    read = partial(torchvision.TorchvisionModel.settings_of, "torchvision:some_rcnn")
    if fault == "cannot be written":
        (tmp_path / "models").write_text("a file")
    else:
        read()
        (kept,) = (tmp_path / "models").iterdir()
        kept.write_text("")
    assert read() == {"image.short_sides": [800]}
