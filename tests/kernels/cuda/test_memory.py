import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rpnprep.kernels import kernels_for

BOXES = np.tile(np.float32([0, 0, 9, 9]), (2000, 1))


def test_running_out_of_device_memory_empties_the_pool_and_leaves_the_kernels_usable(cupy):
    kernels, pool = kernels_for("cuda"), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    held = pool.total_bytes()
    pool.set_limit(size=held + (1 << 20))
    try:
        with pytest.raises(MemoryError, match="ran out of memory"):
            kernels.overlaps(BOXES, BOXES, np.float32(0))
        assert pool.total_bytes() <= held
        assert kernels.overlaps(BOXES[:9], BOXES[:9], np.float32(0)).get().sum() == 81
    finally:
        pool.set_limit(size=0)


@pytest.mark.parametrize("status", [2, 700])
def test_of_cudas_own_errors_only_out_of_memory_is_a_memory_error(cupy, monkeypatch, status):
    kernels, error = kernels_for("cuda"), cupy.cuda.runtime.CUDARuntimeError

    def fail(size):
        raise error(status)

    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", fail)
    with pytest.raises(MemoryError if status == 2 else error):
        kernels.overlaps(BOXES, BOXES, np.float32(0))


def test_an_upload_of_many_arrays(cupy):
    from rpnprep.kernels.cuda import memory

    rng = np.random.default_rng(11)
    arrays = [rng.integers(100, size=(rows, 6))[:, ::2] for rows in rng.choice([0, 1, 7, 500], 40)]
    dtypes = rng.choice([np.int8, np.float32, np.int64], 40)
    uploaded = memory.upload(*zip(arrays, dtypes, strict=True))
    for got, array, dtype in zip(uploaded, arrays, dtypes, strict=True):
        assert got.data.ptr % 16 == 0
        assert_array_equal(got.get(), array.astype(dtype), strict=True)
