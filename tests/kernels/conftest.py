import numpy as np
import pytest

from rpnprep.kernels import kernels_for


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def kernels(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return kernels_for(request.param)


@pytest.fixture
def host():
    """Brings a kernel's result to NumPy."""
    return lambda array: array.get() if hasattr(array, "get") else array


@pytest.fixture
def nms(kernels, host):
    """With the oracle's arguments."""
    return lambda boxes, scores, *rule: host(kernels.nms(np.column_stack([boxes, scores]), *map(float, rule)))
