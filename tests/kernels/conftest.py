import pytest

from rpnprep.kernels import kernels_for
from rpnprep.kernels.interface import NO_LIMIT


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

    def call(boxes, scores, threshold, offset, groups=None, limit=NO_LIMIT):
        return host(kernels.nms(boxes, scores, groups, float(threshold), float(offset), limit))

    return call
