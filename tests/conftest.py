import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.host_cuda.fixtures import cupy, pytest_itemcollected  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data (`data/`) and of the frameworks' own results (`expected/`)."""
    folder = os.environ.get("RPNPREP_TEST_DATA")
    if not folder:
        pytest.skip("RPNPREP_TEST_DATA is not set")
    return Path(folder).resolve()
