"""Exports are read back by following each framework's loader."""

import json
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rpnprep
from rpnprep.datasets.sample import draw_sample
from rpnprep.rpn.models.fitted import SAMPLE
from tests.box_files import Scene, results
from tests.running import run, tables
from tests.workspace import Workspace


def as_detectron2_loads(file, image_ids):
    content = pickle.loads(file.read_bytes(), encoding="latin1")
    place = {str(image_id): n for n, image_id in enumerate(content["ids"])}
    assert content["bbox_mode"] == 0  # absolute x1, y1, x2, y2
    for image_id in image_ids:
        boxes, logits = content["boxes"][place[image_id]], content["objectness_logits"][place[image_id]]
        order = logits.argsort()[::-1]
        yield boxes[order], logits[order]


def as_mmdet_loads(file, image_ids):
    content = pickle.loads(file.read_bytes())
    assert len(content) == len(image_ids)
    for image_id in image_ids:
        path = f"somewhere/VOC2007/JPEGImages/{image_id}.jpg"
        entry = content[os.path.join(os.path.split(os.path.split(path)[0])[-1], os.path.split(path)[-1])]
        assert isinstance(entry, dict)
        yield entry["bboxes"].astype(np.float32), entry["scores"].astype(np.float32)


@pytest.mark.parametrize(("format", "load"), [("detectron2", as_detectron2_loads), ("mmdet", as_mmdet_loads)])
@pytest.mark.parametrize("preset", ["tffrcnn", "torchvision", "detectron2"])
def test_exports_hold_original_pixels(tmp_path, cli, preset, format, load):
    space = Workspace(tmp_path, 4, {"preset": preset, "image.short_sides": [64, 96]})
    space.annotation("0020").write_text("rejected")
    (space.maps / "96/0030.npz").unlink()
    space.run()
    status, text = cli("export", space.out, "--format", format, "--to", tmp_path / "p.pkl")
    assert (status, "2 images had been rejected" in text) == (0, True)
    assert b"_core" not in (tmp_path / "p.pkl").read_bytes()  # which NumPy 1 cannot import

    loaded = list(load(tmp_path / "p.pkl", space.image_ids))
    assert [boxes.shape for boxes, _ in loaded] == [(60, 4), (60, 4), (0, 4), (0, 4)]
    for image_id, (boxes, scores) in zip(space.image_ids[:2], loaded, strict=False):
        record = rpnprep.open(space.out).get(image_id, short_side=96)
        stored, stored_scores = record.proposals()
        back = [record.width / record.resized_width, record.height / record.resized_height] * 2
        assert_allclose(boxes, stored * back + np.array([0, 0, 1, 1]) * (preset == "tffrcnn"), atol=0.01)
        if format == "detectron2" and preset != "detectron2":
            scores = 1 / (1 + np.exp(-scores))
        assert_allclose(scores, stored_scores, rtol=1e-5)


def test_a_folder_is_refused(space, cli):
    space.run()
    assert cli("export", space.out, "--format", "mmdet", "--to", ".")[0] == 2


def test_an_output_without_proposals_is_refused(space, cli):
    space.run({"rpn.source": "none"})
    status, text = cli("export", space.out, "--format", "mmdet", "--to", space.folder / "p.pkl")
    assert (status, "has no proposals" in text) == (2, True)


def exported(cli, out, format, *more):
    status, text = cli("export", out, "--format", format, "--to", out.parent / "p.pkl", *more)
    assert status == 0, text
    return pickle.loads((out.parent / "p.pkl").read_bytes())


def test_only_an_earlier_export_is_replaced(space, cli):
    space.run()
    for format in "mmdet", "detectron2", "mmdet":
        assert ("ids" in exported(cli, space.out, format)) == (format == "detectron2")
    (space.folder / "notes.pkl").write_bytes(pickle.dumps({"ids": [1]}, protocol=4))
    before = tables(space.out)
    for file in "notes.pkl", "out/proposals/p.pkl", "out/proposals/shard-00000.parquet":
        assert cli("export", space.out, "--format", "mmdet", "--to", space.folder / file)[0] == 2
    assert (tables(space.out), pickle.loads((space.folder / "notes.pkl").read_bytes())) == (
        before,
        {"ids": [1]},
    )


@pytest.mark.parametrize("format", ["detectron2", "mmdet"])
def test_an_export_is_of_the_output_whatever_became_of_the_data(space, cli, format):
    space.annotation("0020").write_text("rejected")
    space.run()
    before, listed = repr(exported(cli, space.out, format)), space.image_ids
    space.add("0025")
    assert repr(exported(cli, space.out, format)) == before
    space.data.rename(space.folder / "moved")
    content = exported(cli, space.out, format)
    assert (repr(content), len(content.get("ids", content))) == (before, len(listed))


def test_a_coco_image_without_its_picture_is_keyed_by_the_name_in_the_file(tmp_path, cli):
    draw_sample(tmp_path / "coco", "coco", count=4)
    pictures = sorted((tmp_path / "coco/train").iterdir())
    pictures[1].unlink()
    run(
        tmp_path / "coco",
        tmp_path / "out",
        {
            "data.format": "coco",
            "rpn.source": str(SAMPLE),
            "rpn.layout": "nchw",
            "rpn.scores": "logits",
            "anchors.grid": "ceil",
        },
    )
    moved = (tmp_path / "coco").rename(tmp_path / "moved")
    content = exported(cli, tmp_path / "out", "mmdet", "--data", moved / "annotations/instances_train.json")
    sizes = {key: len(entry["bboxes"]) > 0 for key, entry in content.items()}
    assert sizes == {f"train/{picture.name}": picture != pictures[1] for picture in pictures}


def test_coco_results(tmp_path, cli):
    scene = Scene(tmp_path)
    scene.found[8][0][0, 0] = np.nan
    scene.run(scene.write("parquet"))
    for _ in range(2):  # the second replaces the first
        status, text = cli("export", scene.out, "--format", "coco", "--to", tmp_path / "p.json")
        assert (status, "1 image had been rejected" in text) == (0, True)
    written = json.loads((tmp_path / "p.json").read_text())
    expected = results({key: scene.found[key] for key in sorted(scene.found, key=str) if key != 8})
    assert [each | {"score": float(np.float32(each["score"]))} for each in written] == expected
    assert cli("export", scene.out, "--format", "coco", "--to", scene.write("coco"))[0] == 2


@pytest.mark.parametrize(("more", "ids"), [([], {0, 10}), (["010"], {"0000", "0010", "010"})])
def test_vocs_ids_are_numbers_in_coco_results_if_they_stay_distinct(tmp_path, more, ids):
    space = Workspace(tmp_path, 2)
    for image_id in more:
        space.add(image_id)
    space.run()
    rpnprep.export(space.out, "coco", tmp_path / "p.json")
    assert {each["image_id"] for each in json.loads((tmp_path / "p.json").read_text())} == ids
