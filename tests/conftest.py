import logging
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from rpnprep.cli import main
from tests.host_cuda.fixtures import cupy, pytest_itemcollected  # noqa: F401
from tests.workspace import ModelWorkspace, Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
os.environ.pop("RAY_ADDRESS", None)  # or the tests would run on the developer's cluster
os.environ.pop("MAKEFLAGS", None)  # or a make that a test runs would get the ARGS of `make test`


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data (`data/`) and of the frameworks' own results (`expected/`)."""
    folder = os.environ.get("RPNPREP_TEST_DATA")
    if not folder:
        pytest.skip("RPNPREP_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def space(tmp_path):
    """Twelve images in three shards, with maps."""
    return Workspace(tmp_path)


@pytest.fixture
def model_space(tmp_path):
    """Twelve images in three shards, with pictures and a model that counts its calls."""
    return ModelWorkspace(tmp_path)


@pytest.fixture(autouse=True)
def own_search_path(monkeypatch):
    """Loading a Python model adds its folder."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def own_logger(monkeypatch):
    """A command keeps the log to itself, which would hide it from a later test's `caplog`."""
    monkeypatch.setattr(logging.getLogger("rpnprep"), "propagate", True)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Calls the command in this process, and gives its status and all that it printed."""

    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["rpnprep", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return call
