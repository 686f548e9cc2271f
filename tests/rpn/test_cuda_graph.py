"""The built-in RPN's graph on our CUDA kernels, against onnxruntime. Its backbone has random weights."""

from itertools import chain

import numpy as np
import onnx
import pytest

from rpnprep.errors import UsageError
from rpnprep.rpn.models import backbone, fitted, running
from rpnprep.rpn.models.onnx_file import OnnxNetwork
from tests.rpn.modelling import choose, noise_data
from tests.running import run, table, tables


@pytest.fixture
def weights(monkeypatch):
    rng, made = np.random.default_rng(0), {}
    for tensor in onnx.load(fitted.BUILTIN, load_external_data=False).graph.initializer:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            shape, positive = tuple(tensor.dims), tensor.name.endswith(("running_var", "weight"))
            scale = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.2
            values = (
                rng.uniform(0.5, 1.5, shape) if positive and len(shape) == 1 else rng.normal(0, scale, shape)
            )
            made[tensor.name] = values.astype(np.float32)
    monkeypatch.setattr(backbone, "backbone_weights", lambda folder: made)
    monkeypatch.setattr(fitted, "input_size", lambda size, pixels: (64, 96))  # the stand-in is slow
    running._unload()
    yield made
    running._unload()


def test_maps_equal_onnxruntimes_and_do_not_depend_on_the_batch(cupy, weights):
    from rpnprep.rpn.models.cuda_graph import CudaGraph

    ours, theirs = CudaGraph(fitted.BUILTIN, weights), OnnxNetwork(fitted.BUILTIN, "cpu", weights)
    pictures = np.random.default_rng(1).standard_normal((2, 3, 96, 128), np.float32)
    for together, expected, alone in zip(
        *(chain(*maps) for maps in (ours(pictures), theirs(pictures), ours(pictures[1:]))), strict=True
    ):
        assert expected.std() > 0.05
        np.testing.assert_allclose(together, expected, rtol=0, atol=1e-4)
        np.testing.assert_array_equal(together[1:], alone)


def test_a_job_runs_it_on_the_gpu_and_a_bad_picture_costs_only_itself(cupy, weights, tmp_path):
    data, settings = noise_data(tmp_path / "data"), {"rpn.source": None, "image.short_sides": 72}
    picture = data / "JPEGImages/0.png"
    picture.write_bytes(picture.read_bytes()[:-2000])
    for device in "cpu", "cuda":
        result = run(data, tmp_path / device, settings | {"run.device": device})
        assert [used.rpn.partition(":")[0] for used in result.ran.devices] == [device]
    assert tables(tmp_path / "cuda")["problems"] == tables(tmp_path / "cpu")["problems"]
    best = ([row[0] for row in table(tmp_path / device, "proposals").score] for device in ("cuda", "cpu"))
    np.testing.assert_allclose(*best, atol=1e-5)


def test_a_card_that_gives_other_maps_is_refused(cupy, weights, tmp_path, monkeypatch):
    from rpnprep.kernels.cuda import network

    monkeypatch.setattr(network, "double_size", lambda values, usual=network.double_size: usual(values) * 1.1)
    with pytest.raises(UsageError, match="not the CPU's"):
        choose(noise_data(tmp_path), {"image.short_sides": 72}).source.prepare("cuda")
