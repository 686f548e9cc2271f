import sys

import pytest

from rpnprep.config import make_job
from rpnprep.config.job import Run
from rpnprep.errors import UsageError
from rpnprep.executor import placement
from rpnprep.executor.placement import Placement, Resources, Workload, cluster_address, place
from rpnprep.kernels import cuda
from rpnprep.planner.plan import make_plan
from rpnprep.rpn.models.running import ModelSource
from tests.rpn.modelling import noise_data

MAPS, MODEL = Workload(100), Workload(100, pictures=50_000)


@pytest.mark.parametrize(
    ("workers", "gpus", "share"), [(None, 2, 0.25), (3, 2, 0.5), (3, 1, 0.3333), (1, 4, 1)]
)
def test_gpu_shares(workers, gpus, share):
    assert place(Run(workers=workers), Resources(16, gpus, 16 // gpus), MAPS).gpu_share == share


@pytest.mark.parametrize(
    ("settings", "resources", "work", "expected"),
    [
        ({}, (16, 1, 16), MAPS, Placement(12, 4, 1)),
        ({}, (16, 1, 16), Workload(6), Placement(2, 4, 1)),
        ({}, (16, 1, 16), MODEL, Placement(0, 4, 1, gpu_worker_cores=4)),
        ({}, (128, 1, 128), MODEL, Placement(96, 4, 1, gpu_worker_cores=4)),
        ({}, (128, 1, 128), MODEL._replace(takes_gpu=True), Placement(0, 4, 1, gpu_worker_cores=4)),
        ({}, (2, 1, 2), MODEL, Placement(0, 2, 1)),
        ({}, (6, 0, 0), MODEL, Placement(6)),
        ({}, (100, 7, 0), MODEL, Placement(72, 28, 7, gpu_worker_cores=0)),
        ({"device": "cuda"}, (16, 1, 16), MAPS, Placement(0, 16, 1)),
        ({"device": "cuda"}, (16, 1, 16), MODEL._replace(gpu_obstacle="a CPU build"), Placement(0, 16, 1)),
        ({"workers": 2}, (16, 1, 16), MAPS, Placement(0, 2, 1)),
        ({"workers": 64}, (16, 1, 16), MAPS, Placement(48, 16, 1)),
        ({"workers": 64, "device": "cuda"}, (16, 1, 16), MAPS, Placement(0, 16, 1)),
    ],
)
def test_workers_asked_for(settings, resources, work, expected):
    assert place(Run(**settings), Resources(*resources), work) == expected


@pytest.fixture
def place_on_a_gpu_machine(tmp_path, monkeypatch):
    """With 16 cores, and a model that takes 40 ms a picture on one."""
    counted = []
    monkeypatch.setitem(sys.modules, "cupy", object())
    monkeypatch.setattr(cuda, "count_gpus", lambda: counted.append(1) or 1)
    monkeypatch.setattr(placement, "usable_cores", lambda: 16)
    monkeypatch.setattr(ModelSource, "seconds_per_picture", lambda self, device: 0.04)
    job = make_job({"data.root": str(noise_data(tmp_path / "data")), "output.dir": str(tmp_path / "out")})
    return lambda work: (placement.place_locally(make_plan(job), work)[0], bool(counted))


@pytest.mark.parametrize(
    ("work", "expected", "loads_cupy"),
    [
        (Workload(16, 2, 0.4, pictures=800), Placement(16), False),
        (Workload(20, 25, 5, pictures=10_000), Placement(0, 4, 1, 4), True),
        (Workload(20, 25, 5, pictures=10_000, gpu_obstacle="a CPU build"), Placement(16), False),
        (Workload(16, 2, 0.4, pictures=8, takes_gpu=True), Placement(0, 4, 1, 4), True),
        (Workload(20, 1.5), Placement(), False),
        (Workload(4000, 300), Placement(16), False),
        (Workload(4000, 4000, 1000), Placement(12, 4, 1), True),
    ],
)
def test_by_default_a_gpu_is_used_only_where_it_saves_time(
    place_on_a_gpu_machine, work, expected, loads_cupy
):
    assert place_on_a_gpu_machine(work) == (expected, loads_cupy)


@pytest.mark.parametrize(
    ("inherited", "settings", "expected"),
    [
        ("head:6379", {}, "head:6379"),
        ("ray://head:10001", {}, "ray://head:10001"),
        ("head:6379", {"address": "other:6379"}, "other:6379"),
        ("head:6379", {"workers": 0}, None),
        ("local", {}, None),
        ("http://head:8265", {}, None),
        ("", {"address": "auto"}, "auto"),
    ],
)
def test_ray_address(monkeypatch, inherited, settings, expected):
    monkeypatch.setenv("RAY_ADDRESS", inherited)
    assert cluster_address(Run(**settings)) == expected


def test_ray_is_never_left_to_start_a_cluster_by_itself(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(UsageError, match="names no cluster"):
        cluster_address(Run(address="auto"))
