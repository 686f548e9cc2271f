import subprocess
import sys
from importlib import resources
from types import SimpleNamespace

import numpy as np
import pytest

from rpnprep.errors import RpnprepError
from rpnprep.kernels import cuda
from rpnprep.kernels.cuda import source
from rpnprep.kernels.cuda.known_answer import check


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
    for header in "boxes", "coder", "grids", "objects", "threads", "windows":
        last_part = (resources.files(cuda) / f"{header}.cuh").read_text().rpartition('.cuh"\n')[2]
        assert text.count(last_part) == 1
