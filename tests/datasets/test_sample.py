import pytest

from rpnprep.datasets.sample import draw_sample
from rpnprep.errors import UsageError
from rpnprep.ops.ground_truth import CROWD, DIFFICULT, DONTCARE, ORDINARY
from tests.datasets.builders import read
from tests.running import load_job


@pytest.fixture(scope="module")
def voc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voc")
    draw_sample(folder, "voc", count=8)
    return read(folder)


def test_it_has_every_kind_and_no_problems(voc):
    assert {kind for record in voc.records.values() for kind in record.kinds} == {
        ORDINARY,
        DIFFICULT,
        DONTCARE,
    }
    assert (len(voc.records), voc.problems) == (8, [])


@pytest.mark.parametrize(("format", "area"), [("coco", CROWD), ("kitti", DONTCARE), ("yolo", None)])
def test_every_format_shows_the_same_scenes(tmp_path, voc, format, area):
    draw_sample(tmp_path, format, count=8)
    result = read(tmp_path, format)
    assert (result.classes, result.problems) == (voc.classes, [])
    for ours, theirs in zip(voc.records.values(), result.records.values(), strict=True):
        kinds = [area if kind == DONTCARE else ORDINARY for kind in ours.kinds]
        boxes = [box for box, kind in zip(ours.boxes, kinds, strict=True) if kind is not None]
        assert theirs.kinds == [kind for kind in kinds if kind is not None]
        assert theirs.boxes == [pytest.approx(box, abs=1e-3) for box in boxes]


def test_the_seed_alone_decides(tmp_path, voc):
    file = "JPEGImages/000001.jpg"
    for seed in (0, 1):
        draw_sample(tmp_path, "voc", count=1, seed=seed)
        assert ((tmp_path / file).read_bytes() == (voc.dataset.root / file).read_bytes()) == (seed == 0)


def test_without_a_root_it_is_drawn_once_into_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RPNPREP_CACHE", str(tmp_path))
    first = read(None)
    assert (first.dataset.is_sample, len(first.records), first.problems) == (True, 48, [])
    assert list((tmp_path / "samples").iterdir()) == [first.dataset.root]
    monkeypatch.delattr("rpnprep.datasets.sample.draw_sample")
    assert read(None) == first


def test_an_unusable_cache_names_the_way_out(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RPNPREP_CACHE", str(tmp_path / "file"))
    with pytest.raises(UsageError, match="set RPNPREP_CACHE"):
        read(None)


@pytest.mark.parametrize("format", ["voc", "coco", "kitti", "yolo"])
def test_job_files_run_the_sample_however_they_are_saved(tmp_path, request, format):
    original = request.config.rootpath / "jobs" / f"{format}.toml"
    (tmp_path / "job.toml").write_text(f"\n{original.read_text()}\n", encoding="utf-8-sig", newline="\r\n")
    assert load_job(str(original)) == load_job(str(tmp_path / "job.toml")) == load_job(format)
