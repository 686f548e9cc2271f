"""The stand-in must catch the mistakes that a GPU would punish, or passing on it would mean little."""

import os
import subprocess
import sys
from typing import Any, NamedTuple

import numpy as np
import pytest

from tests.host_cuda import fake_cupy
from tests.host_cuda.fixtures import has_gpu

CODE = """
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
struct Pair {
  const float* values;
  int count;
};
KERNEL(64) first_of(Pair pair, int number, float* out) { *out = pair.values[0] * number; }
KERNEL(64) last_writer(int* out) { *out = blockIdx.x * 64 + threadIdx.x; }
KERNEL(64) rotate(bool wait, int* out) {
  __shared__ int values[64];
  values[threadIdx.x] = threadIdx.x;
  if (wait) __syncthreads();
  out[threadIdx.x] = values[(threadIdx.x + 1) % 64];
}
KERNEL(64) diverge(int how) {
  if (how == 0 && threadIdx.x > 31) return;
  if (how == 1 && threadIdx.x != 5) __ballot_sync(0xFFFFFFFF, true);
  if (how == 2 && threadIdx.x > 31) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}
"""
OVERRUN = """
import numpy as np
from tests.host_cuda.test_stand_in import fake_cupy, launch
launch("rotate", np.True_, fake_cupy.empty(63, np.int32))
"""


class Pair(NamedTuple):
    values: Any
    count: Any


@pytest.fixture(autouse=True)
def _only_on_the_stand_in(cupy):
    if has_gpu():
        pytest.skip("the tests are using a GPU")


def launch(kernel, *arguments, grid=(1,), block=(64,)):
    fake_cupy.RawModule(code=CODE, options=("--fmad=false",)).get_function(kernel)(grid, block, arguments)


def test_threads_run_in_shuffled_orders():
    out, writers = fake_cupy.empty(1, np.int32), set()
    for _ in range(40):
        launch("last_writer", out, grid=(2,))
        writers.add(int(out[0]))
    assert len(writers) > 20
    assert {writer // 32 for writer in writers} == {0, 1, 2, 3}


def test_a_missing_barrier_reads_poison():
    out = fake_cupy.empty(64, np.int32)
    assert (out.get() < 0).all()
    launch("rotate", np.True_, out)
    assert out.get().tolist() == [*range(1, 64), 0]
    launch("rotate", np.False_, out)
    assert (out.get() < 0).any()


@pytest.mark.parametrize("how", [0, 1, 2], ids=["early return", "partial vote", "two barriers"])
def test_divergence_is_an_error_and_the_next_launch_still_works(how):
    with pytest.raises(RuntimeError, match="divergent"):
        launch("diverge", np.int32(how))
    launch("diverge", np.int32(3))


@pytest.mark.parametrize("shape", [{"grid": (0,)}, {"grid": (1, 65_536)}, {"block": (96,)}], ids=str)
def test_launch_limits(shape):
    with pytest.raises(ValueError, match="cannot be launched"):
        launch("diverge", np.int32(3), **shape)


def test_arguments_are_checked_against_the_signature():
    from rpnprep.kernels.cuda.launch import argument

    values, out = fake_cupy.asarray(np.float32([3])), fake_cupy.zeros(4, np.float32)
    pair, two = argument(Pair(values, 1)), np.int32(2)
    launch("first_of", pair, two, out)
    assert float(out[0]) == 6

    doubles = values.astype(np.float64)
    for mistake, arguments in [
        ("takes 3 arguments", (pair, two)),
        ("is int64", (pair, 2, out)),
        ("must be a device array", (pair, two, out.get())),
        ("not contiguous", (pair, two, out[::2])),
        ("device array of float32", (pair, two, out.view(np.int32))),
        ("values of .* device array of float32", (argument(Pair(doubles, 1)), two, out)),
        ("living", (argument(Pair(fake_cupy.zeros(999, np.float32)[777:], 1)), two, out)),
        ("count of .* is float32", (argument(Pair(values, np.float32(1))), two, out)),
        (
            "bytes, not",
            (argument(NamedTuple("Swapped", [("count", Any), ("values", Any)])(1, values)), two, out),
        ),
    ]:
        with pytest.raises(TypeError, match=mistake):
            launch("first_of", *arguments)


def test_device_arrays_do_not_mix_with_host_arrays():
    device, host = fake_cupy.zeros(3), np.zeros(3)
    for mistake in (
        np.asarray,
        host.__add__,
        lambda array: array + host,
        lambda array: np.stack([array, host]),
    ):
        with pytest.raises(TypeError):
            mistake(device)
    assert isinstance(np.isfinite(device).all(), fake_cupy.ndarray)


def sanitized(pytestconfig, *arguments, seed=0):
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    options = (
        "detect_leaks=0:detect_stack_use_after_return=0"  # Python leaks, and fibers have their own stacks
    )
    environment = os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": options, "HOST_CUDA_SEED": str(seed)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True)


@pytest.mark.full
def test_address_sanitizer_finds_an_overrun(pytestconfig):
    assert "heap-buffer-overflow" in sanitized(pytestconfig, "-c", OVERRUN).stderr


@pytest.mark.full
def test_the_kernels_are_clean_under_the_sanitizers_in_other_thread_orders(pytestconfig):
    done = sanitized(pytestconfig, "-m", "pytest", "-qxs", "-m", "cuda and not full", "tests/kernels", seed=1)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
