import json

import numpy as np
import pytest

from rpnprep.config import make_job
from rpnprep.datasets import open_dataset
from rpnprep.errors import UsageError
from rpnprep.presets import preset_names
from rpnprep.tune import search, tuning
from rpnprep.tune.kmeans import centered_ious, cluster_shapes
from rpnprep.tune.objects import read_objects
from tests.datasets.builders import thing, write, xml
from tests.report.outputs import figures, invoke, write_crowds
from tests.running import load_job, manifest, run, table


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_crowds(tmp_path_factory.mktemp("data"), images=41)


@pytest.fixture
def short_search(monkeypatch):
    monkeypatch.setattr(search, "FACTORS", (1.4,))
    monkeypatch.setattr(search, "MAX_SWEEPS", 2)


def tuned(data, *arguments, status=0):
    return json.loads(invoke("tune", "voc", "--data", data, "--json", *arguments, status=status))


def stored_best_ious(out, job, image_ids=None):
    rows = table(out, "images").merge(table(out, "anchor_targets"))
    rows = rows[~rows.flipped & rows.image_id.isin(image_ids or rows.image_id)]
    masked = np.concatenate(rows.gt_difficult.array) & (job.boxes.difficult == "ignore")
    return np.concatenate(rows.gt_best_iou.array)[~masked]


@pytest.mark.parametrize(
    "settings",
    [
        *({"preset": preset} for preset in preset_names()),
        {"anchor_targets.border": "after_matching"},
        {"anchor_targets.border_margin": 40, "image.short_sides": [300, 500]},
    ],
)
def test_the_search_sees_the_ious_that_a_run_stores(data, tmp_path, settings):
    job = manifest(run(data, tmp_path, settings)).job
    dataset = open_dataset(job)
    targets, _ = read_objects(job, dataset, dataset.entries, dataset.classes.names)
    assert targets.best_ious(job).tolist() == stored_best_ious(tmp_path, job).tolist()


@pytest.mark.parametrize(
    "head", ['preset = "tffrcnn"', 'preset = "torchvision"', "image.short_sides = [400, 600]"]
)
def test_pasted_settings_reproduce_the_figures(data, tmp_path, short_search, head):
    file = tmp_path / "job.toml"
    file.write_text(head)
    report = json.loads(invoke("tune", file, "--data", data, "--json"))
    assert list(report["candidates"]) == ["current", "k-means", "tuned scales", "tuned shapes"]
    counts = set()
    for name, candidate in report["candidates"].items():
        file.write_text(f"{head}\n{candidate['toml']}")
        pasted = {key: value for key, value in load_job(str(file)).dotted().items() if value is not None}
        job = manifest(run(data, tmp_path / name, pasted | {"run.device": "cpu"})).job
        counts.add(tuple(table(tmp_path / name, "anchor_targets").num_anchors))
        for part, image_ids in ("held_out", report["held_out_ids"]), ("all_images", None):
            best = stored_best_ious(tmp_path / name, job, image_ids)
            expected = [np.mean(best >= 0.5), np.mean(best >= 0.7), best.mean()]
            assert list(candidate[part].values()) == pytest.approx(expected)
    assert len(counts) == 1


def test_the_printed_settings_raise_the_share_that_the_report_shows(data, tmp_path, short_search):
    said = invoke("tune", "voc", "--data", data)
    (tmp_path / "job.toml").write_text(said.partition("For the job file:")[2])
    shares = {}
    for name, job in ("current", "voc"), ("tuned shapes", tmp_path / "job.toml"):
        out = tmp_path / name
        invoke("run", job, "--data", data, "--out", out, "--rpn", "none", "--workers", 0, "--device", "cpu")
        shares[name] = 1 - figures(out)["overall"]["poor_fit"]
        assert next(line for line in said.splitlines() if line.startswith(name)).endswith(
            f" {shares[name]:.1%}"
        )
    assert shares["tuned shapes"] > shares["current"] + 0.1


def test_held_out_images_do_not_steer_the_search(tmp_path, short_search):
    before = tuned(write_crowds(tmp_path, images=21))
    write(
        tmp_path,
        {f"Annotations/{each}.xml": xml(thing(box=(1, 1, 99, 3))) for each in before["held_out_ids"]},
    )
    after = tuned(tmp_path)
    assert after["held_out_ids"] == before["held_out_ids"] and len(before["held_out_ids"]) == 5
    for name, candidate in before["candidates"].items():
        assert after["candidates"][name]["settings"] == candidate["settings"]
        assert after["candidates"][name]["held_out"] != candidate["held_out"]


def test_a_job_that_lists_shapes_keeps_their_number_on_each_level(data, short_search):
    levels = "--set", "anchors.strides=[8,32]", "--set", "anchors.shapes=[[[20,20]],[[90,90],[300,300]]]"
    candidates = tuned(data, *levels)["candidates"]
    assert list(candidates) == ["current", "k-means", "tuned shapes"]
    fine, coarse = candidates["tuned shapes"]["settings"]["shapes"]
    assert (len(fine), len(coarse)) == (1, 2) and np.prod(fine) <= np.prod(coarse, axis=1).min()


def test_a_large_data_set_is_subsampled(data, short_search, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_IMAGES", 12)
    report = tuned(data)
    assert (report["images"], len(report["held_out_ids"])) == (12, 3)


def test_equal_objects_that_already_fit_and_a_rejection(tmp_path, short_search):
    files = {f"Annotations/{n}.xml": xml(thing(box=(201, 201, 456, 456)), size=(800, 600)) for n in range(8)}
    said = invoke("tune", "voc", "--data", write(tmp_path, files | {"Annotations/x.xml": "<"}), status=1)
    assert "No clear gain" in said and "Annotations/x.xml" in said


def test_wrong_calls_are_explained(tmp_path):
    write(tmp_path, {"Annotations/a.xml": xml(thing()), "Annotations/b.xml": xml()})
    with pytest.raises(UsageError, match=r"at least 4 usable images with objects.* has 1;"):
        tuned(tmp_path)
    many = list(range(1, 13))
    with pytest.raises(UsageError, match="144 anchor shapes"):
        tuned(tmp_path, "--set", f"anchors.scales={many}", "--set", f"anchors.ratios={many}")
    with pytest.raises(UsageError, match="--iou"):
        tuned(tmp_path, "--iou", "nan")


def test_k_means_finds_planted_clusters():
    rng, planted = np.random.default_rng(0), np.array([[10, 10], [20, 80], [90, 30], [200, 210], [500, 400]])
    sides = np.repeat(planted, [400, 20, 100, 50, 30], axis=0) * rng.uniform(0.9, 1.1, (600, 2))
    assert centered_ious(cluster_shapes(sides, 5, rng), planted).max(axis=0).min() > 0.9


def test_the_search_climbs_to_a_peak():
    peak = np.array([0.3, 7.0, 40.0])
    _, found = search.climb(np.array([1.0, 1.0, 10.0]), lambda point: -np.abs(np.log(point / peak)).sum())
    assert found == pytest.approx(peak, rel=0.01)


@pytest.mark.full
@pytest.mark.parametrize("preset", ["tffrcnn", "detectron2"])
def test_on_voc_it_beats_the_presets_anchors_and_k_means(shared, preset):
    job = make_job({"preset": preset, "data.root": str(shared / "data/VOC2007"), "data.split": "trainval"})
    result = tuning.tune_anchors(job, open_dataset(job))
    shares = {name: candidate.held_out.at_target for name, candidate in result.candidates.items()}
    assert shares["tuned shapes"] > shares["k-means"] > shares["current"]
    assert shares["tuned scales"] > shares["current"]
    assert result.gain > result.margin > 0
    assert np.shape(result.candidates["tuned shapes"].settings["shapes"]) == (
        (1, 9, 2) if preset == "tffrcnn" else (5, 3, 2)
    )
