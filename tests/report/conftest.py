import pytest

from tests.report.outputs import CLASSIC, SMALL, run_with_maps, write_crowds

JOBS = {
    "tffrcnn": CLASSIC | {"image.short_sides": [160, 192], "output.shard_size": 4},
    "detectron2": SMALL | {"preset": "detectron2", "anchors.scales": [4]},
    "mmdet": SMALL | {"preset": "mmdet", "image.flip": False},
}


@pytest.fixture(scope="session", params=JOBS)
def crowds(request, tmp_path_factory):
    """An output with proposals for every image but one."""
    folder = tmp_path_factory.mktemp(request.param)
    return run_with_maps(write_crowds(folder / "data"), folder / "out", JOBS[request.param], without={"003"})


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
