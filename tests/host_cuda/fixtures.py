"""The one way for a test to get at CUDA: the GPU if there is one, else the host stand-in."""

import importlib
import os
import shutil
import sys
from functools import cache

import pytest

from rpnprep.kernels import kernels_for
from rpnprep.kernels.cuda import count_gpus, why_no_gpu
from tests.host_cuda import fake_cupy, memory
from tests.host_cuda.module import seed_thread_orders


@cache
def has_gpu():
    if os.environ.get("RPNPREP_TEST_GPU") and not count_gpus():
        pytest.exit(f"RPNPREP_TEST_GPU is set, but {why_no_gpu()}", returncode=1)
    return count_gpus() > 0


@pytest.fixture
def cupy(request, monkeypatch):
    """CuPy. During the test, `count_gpus()` is at least 1 and `kernels_for("cuda")` works in-process."""
    if has_gpu():
        real = importlib.import_module("cupy")
        if os.environ.get("RPNPREP_TEST_NO_POOL"):  # memcheck cannot see an overrun inside a pooled block
            real.cuda.set_allocator(None)
        yield real
        return
    if not shutil.which("g++"):
        pytest.fail("without a GPU, the CUDA tests need g++; leave them out with -m 'not cuda'")
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    seed_thread_orders(request.node.name)
    yield fake_cupy
    kernels_for.cache_clear()
    memory.stream.synchronize()


def pytest_itemcollected(item):
    """Mark the tests that use the fixture, so that `-m cuda` selects them."""
    if "cupy" in getattr(item, "fixturenames", ()):
        item.add_marker(pytest.mark.cuda)
