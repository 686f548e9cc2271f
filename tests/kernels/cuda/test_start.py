import copy
import subprocess
import sys
from importlib import resources
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from rpnprep.config import make_job
from rpnprep.errors import RpnprepError
from rpnprep.executor import gpu_trial
from rpnprep.executor.gpu_trial import compare_with_cpu
from rpnprep.kernels import cuda, kernels_for
from rpnprep.kernels.cuda import source
from rpnprep.kernels.cuda.known_answer import check
from rpnprep.presets import preset_names
from tests.workspace import Workspace


def test_importing_the_package_does_not_import_cupy():
    script = (
        "import sys; sys.modules['cupy'] = None; from rpnprep.kernels import cuda; print(cuda.count_gpus())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n"


def test_without_cupy_the_extras_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert cuda.count_gpus() == 0
    with pytest.raises(RpnprepError, match=r"CuPy is not installed.*rpnprep\[cuda12\].*rpnprep\[cuda13\]"):
        cuda.start()


def test_without_a_driver_its_error_is_passed_on(cupy, monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver:\n too old")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", fail)
    assert cuda.count_gpus() == 0
    assert cuda.why_no_gpu().endswith("(cudaErrorInsufficientDriver: too old)")


def test_with_a_gpu(cupy):
    assert cuda.count_gpus() > 0
    assert cuda.why_no_gpu() == ""


def test_a_wrong_known_answer_is_an_error(cupy):
    right = cuda.start()

    def rounded_otherwise(boxes, others, offset):
        return right.overlaps(boxes, others, np.float64(offset)).astype(np.float32)

    with pytest.raises(RpnprepError, match="wrong IoU"):
        check(SimpleNamespace(overlaps=rounded_otherwise, nms=right.nms))
    with pytest.raises(RpnprepError, match="wrong boxes"):
        check(SimpleNamespace(overlaps=right.overlaps, nms=lambda *arguments: right.nms(*arguments)[1:]))


def test_kernels_that_do_not_compile_are_an_error_without_a_traceback():
    def fail(*arguments):
        raise RuntimeError("Failed to find CUDA headers")

    with pytest.raises(RpnprepError, match=r"could not run: Failed to find CUDA headers.*--device cpu"):
        check(SimpleNamespace(overlaps=fail))


def test_the_compiled_text_holds_every_header_once_so_that_no_cache_is_stale():
    text = source.source("anchors.cu", "double")
    assert "#include" not in text
    for header in "boxes", "coder", "grids", "ground_truth", "threads", "windows":
        last_part = (resources.files(cuda) / f"{header}.cuh").read_text().rpartition('.cuh"\n')[2]
        assert text.count(last_part) == 1


@pytest.mark.parametrize("preset", preset_names())
def test_a_cards_trial_runs_every_kernel_that_a_job_does(cupy, tmp_path, monkeypatch, preset):
    from rpnprep.kernels.cuda import launch

    kernels, launched, find = kernels_for("cuda"), set(), launch._kernel
    space = Workspace(tmp_path, images=2, settings={"preset": preset})
    monkeypatch.setattr(launch, "_kernel", lambda *key: launched.add(key) or find(*key))
    compare_with_cpu(make_job(space.settings), kernels)
    in_the_trial = set(launched)
    monkeypatch.setattr(gpu_trial, "compare_with_cpu", lambda job, kernels: launched.clear())
    space.run({"run.device": "cuda"})
    assert len(launched) >= 13
    assert launched <= in_the_trial


@pytest.mark.parametrize(
    ("kernel", "field", "stage"),
    [
        ("match_anchors", "fg_deltas", "anchor targets"),
        ("propose", "scores", "proposals"),
        ("match_rois", "iou", "RoI targets"),
    ],
)
def test_a_card_that_is_one_bit_off_fails_its_trial(kernel, field, stage):
    wrong = copy.copy(kernels_for("cpu"))

    def nudged(*arguments, right=getattr(wrong, kernel)):  # noqa: B008
        result = right(*arguments)
        return result._replace(**{field: np.nextafter(getattr(result, field), np.float32(9))})

    setattr(wrong, kernel, nudged)
    with pytest.raises(RpnprepError, match=f"its {stage} for a small batch are not the CPU's"):
        compare_with_cpu(make_job(), wrong)


def test_a_full_cupy_cache_is_named(cupy, monkeypatch):
    from rpnprep.kernels.cuda import launch

    monkeypatch.setenv("CUPY_CACHE_DIR", "/the/cache")
    monkeypatch.setattr(cupy, "RawModule", mock.Mock(side_effect=OSError(28, "No space left on device")))
    with pytest.raises(OSError, match=r"/the/cache.*No space left"):
        launch._kernel.__wrapped__("boxes.cu", "float", "encode")
