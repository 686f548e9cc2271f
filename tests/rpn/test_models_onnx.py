import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import rpnprep
from rpnprep.errors import UsageError
from rpnprep.rpn.models import onnx_file
from tests.rpn.modelling import LOGITS, choose, noise_data
from tests.running import manifest, results, run

CHANNELS = {"scores": 9, "deltas": 36}


def weights(kind):
    return np.random.default_rng(0).normal(0, 0.01, (CHANNELS[kind], 3, 16, 16)).astype(np.float32)


def save(path, outputs=None, shape=("n", 3, "h", "w"), dtype=TensorProto.FLOAT, **options):
    """A convolution of stride 16 for each output. Returns the settings that use it."""
    outputs = outputs or {"scores": "scores", "deltas": "deltas"}
    graph = helper.make_graph(
        [helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.FLOAT)]
        + [helper.make_node("Conv", ["wide", f"w{name}"], [name], strides=[16, 16]) for name in outputs],
        "rpn",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(weights(kind), f"w{name}") for name, kind in outputs.items()],
    )
    path.parent.mkdir(exist_ok=True)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, **options)
    return LOGITS | {"rpn.source": str(path)}


@pytest.fixture
def data(tmp_path):
    return noise_data(tmp_path / "data")


@pytest.mark.parametrize(("dtype", "tolerance"), [(TensorProto.FLOAT, 1e-5), (TensorProto.FLOAT16, 1e-2)])
def test_the_best_proposal_has_the_graphs_best_score(data, tmp_path, dtype, tolerance):
    job = manifest(run(data, tmp_path / "out", save(tmp_path / "a.onnx", dtype=dtype))).job
    for record in rpnprep.open(tmp_path / "out"):
        ((rows, cols, _),) = record.grid_shapes
        picture = (record.image()[: 16 * rows, : 16 * cols] - np.array(job.rpn.mean)) / job.rpn.std
        scores = np.einsum("yixjc,acij->yxa", picture.reshape(rows, 16, cols, 16, 3), weights("scores"))
        assert record.proposals()[1][0] == pytest.approx(scores.max(), abs=tolerance)


def test_named_outputs_batches_and_external_weights_change_nothing(data, tmp_path):
    run(data, tmp_path / "plain", save(tmp_path / "a.onnx"))
    named = {"deltas_0": "deltas", "extra": "scores", "scores_0": "scores"}
    settings = save(tmp_path / "b.onnx", named, save_as_external_data=True)
    run(data, tmp_path / "other", settings | {"rpn.batch_size": 3})
    assert results(tmp_path / "other") == results(tmp_path / "plain")


@pytest.mark.parametrize("name", ["weights.bin", "é" * 100])
def test_identity_follows_external_weights_but_not_their_place(data, tmp_path, name):
    settings = save(tmp_path / "here/a.onnx", save_as_external_data=True, location=name)
    first = choose(data, settings).source.identity
    (tmp_path / "here").rename(tmp_path / "there")
    os.utime(tmp_path / "there/a.onnx", (0, 0))
    settings["rpn.source"] = str(tmp_path / "there/a.onnx")
    assert choose(data, settings).source.identity == first
    (tmp_path / "there" / name).write_bytes((tmp_path / "there" / name).read_bytes()[::-1])
    assert choose(data, settings).source.identity != first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (1, 3, 600, 800)}, "export it with a dynamic height and width"),
        ({"dtype": TensorProto.UINT8}, "floating-point pictures, not x"),
        ({"outputs": {"only": "scores"}}, "must give scores and deltas"),
        ({"outputs": {"a": "deltas", "b": "scores"}}, "does not fit this job"),
    ],
)
def test_an_unfit_graph_is_refused(data, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        choose(data, save(tmp_path / "a.onnx", **options)).source.prepare("cpu")


def test_a_file_that_is_no_model_is_refused(data, tmp_path):
    (tmp_path / "a.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UsageError, match=r"a\.onnx cannot be run"):
        choose(data, {"rpn.source": str(tmp_path / "a.onnx")}).source.prepare("cpu")


def test_onnxruntime_is_told_not_to_report_home(data, tmp_path, monkeypatch):
    choose(data, save(tmp_path / "a.onnx")).source.prepare("cpu")  # so that the next import is not the first
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    choose(data, save(tmp_path / "b.onnx")).source.prepare("cpu")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(("precision", "use_tf32"), [("float32", "0"), ("tf32", "1")])
def test_a_cuda_provider_is_asked_for_the_precision_and_not_believed_unless_it_loads(
    data, tmp_path, monkeypatch, precision, use_tf32
):
    """As with onnxruntime-gpu without cuDNN, the provider is listed, and then left out of the session."""
    onnxruntime, asked = onnx_file._onnxruntime(), []

    def session(path, options, providers, usual=onnxruntime.InferenceSession):
        asked.append(providers[0])
        return usual(path, options, [onnx_file.CPU])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [onnx_file.CUDA, onnx_file.CPU])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: asked.append("libraries"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    network = choose(data, save(tmp_path / "a.onnx") | {"rpn.precision": precision}).source.prepare("cuda")
    first, (provider, options) = asked
    assert (first, provider, options["use_tf32"], network.on_gpu) == (
        "libraries",
        onnx_file.CUDA,
        use_tf32,
        False,
    )
