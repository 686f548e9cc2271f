import pytest

from rpnprep.kernels import kernels_for


@pytest.fixture(params=["cpu"])
def kernels(request):
    return kernels_for(request.param)


@pytest.fixture
def host():
    """Brings a kernel's result to NumPy."""
    return lambda array: array.get() if hasattr(array, "get") else array
