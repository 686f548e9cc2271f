"""COCO's average recall, and outputs side by side."""

import contextlib
import io
import json
import shutil

import numpy as np
import pytest
from lxml import html

import rpnprep
from rpnprep.presets import preset_names
from tests import running
from tests.box_files import WRITERS, Scene, results
from tests.report.outputs import figures, invoke
from tests.workspace import Workspace


def recall_of(scene, objects, boxes, extra=lambda number: {}, settings=None):
    """One 300 x 300 image, whose `boxes` are best first."""
    scene.sizes, scene.objects = {5: np.array([300, 300])}, {5: np.array(objects, float)}
    scene.annotate(extra)
    found = {5: (np.array(boxes, "f4"), np.linspace(1, 0, len(boxes)))}
    scene.run(scene.write("coco", found), {"proposal_file.check": False} | (settings or {}))
    return figures(scene.out)["coco_recall"]


def test_the_best_scored_proposal_chooses_first(tmp_path):
    """It takes the first object at IoU 0.8 exactly, and leaves the other to a proposal at IoU 0.6."""
    recall = recall_of(
        Scene(tmp_path), [[0, 0, 100, 100], [0, 0, 100, 60]], [[0, 0, 100, 80], [0, 0, 100, 100]]
    )
    assert recall["average_recall"]["all"] == pytest.approx([(10 + 3) / 20] * 3)
    # Alone in its size, the second gets the first proposal, at IoU 0.75.
    assert recall["average_recall"]["medium"] == pytest.approx([0.6] * 3)
    assert recall["average_recall"]["small"] is None


def test_counts_and_stated_areas(tmp_path):
    objects = [[0, 0, 20, 20], [50, 50, 90, 90], [100, 100, 200, 200], [210, 210, 250, 250]]
    boxes = np.tile([280, 0, 300, 20], (1001, 1))
    boxes[[99, 100, 999, 1000]] = objects
    recall = recall_of(Scene(tmp_path), objects, boxes, lambda number: {"area": 1024} if number == 2 else {})
    assert recall["objects"] == {"all": 4, "small": 2, "medium": 2, "large": 1}
    assert recall["average_recall"] == {
        "all": [0.25, 0.5, 0.75],
        "small": [0.5, 1, 1],
        "medium": [0, 0.5, 0.5],
        "large": [0, 0, 1],
    }


@pytest.mark.parametrize("crowd", ["ignore", "drop", "keep"])
def test_a_crowd_does_not_count_whatever_the_job_does_with_it(tmp_path, crowd):
    scene, objects = Scene(tmp_path), [[0, 0, 100, 100], [0, 0, 100, 90]]
    recall = recall_of(
        scene, objects, objects[:1], lambda n: {"iscrowd": int(n == 1)}, {"boxes.crowd": crowd}
    )
    assert (recall["objects"]["all"], recall["average_recall"]["all"][0]) == (1, pytest.approx(0.9))
    shutil.rmtree(scene.data)
    assert figures(scene.out)["coco_recall"] == (None if crowd == "keep" else recall)


def test_objects_count_as_annotated_where_the_preset_truncates_or_drops_them(tmp_path):
    objects = [[0.9, 0.9, 10.9, 10.9], [50, 50, 60, 60]]
    recall = recall_of(
        Scene(tmp_path),
        objects,
        objects[:1],
        lambda n: {"area": 0} if n == 2 else {},
        {"preset": "py-faster-rcnn"},
    )
    assert recall["average_recall"]["all"] == [0.5] * 3


def test_difficult_objects_are_left_out_and_those_without_proposals_are_missed(tmp_path):
    space = Workspace(tmp_path, 2)
    for image_id in space.image_ids:
        space.annotate(image_id, objects=[("cat", 1, 1, 20, 20, False), ("dog", 41, 41, 90, 90, True)])
    WRITERS["detectron2"](tmp_path / "p.pkl", {"0000": ([[0, 0, 20, 20], [40, 40, 90, 90]], [2, 1])})
    space.run({"rpn.source": str(tmp_path / "p.pkl")})
    recall = figures(space.out)["coco_recall"]
    assert (recall["objects"]["all"], recall["average_recall"]["small"]) == (2, [0.5] * 3)


def pycocotools_recall(annotations, found):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(str(annotations))
        truth.dataset.setdefault("info", {})
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.params.useCats = 0
        evaluation.params.maxDets = [100, 300, 1000]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["recall"][:, 0].mean(axis=0)


def assert_equals_pycocotools(out, annotations, found):
    ours = list(figures(out)["coco_recall"]["average_recall"].values())
    for each in found, rpnprep.export(out, "coco", f"{out}.json").file:
        np.testing.assert_allclose(ours, pycocotools_recall(annotations, each), rtol=0, atol=1e-6)


@pytest.mark.full
@pytest.mark.parametrize("preset", preset_names())
def test_against_pycocotools_with_crowds_and_ious_exactly_on_thresholds(tmp_path, preset):
    pytest.importorskip("pycocotools")
    scene, rng = Scene(tmp_path, images=40, boxes=1100), np.random.default_rng(0)
    for key, (boxes, _) in scene.found.items():
        scene.objects[key] = np.vstack([scene.objects[key], boxes[-6:]])  # which then compete
        boxes[rng.random(len(boxes)) < 0.97] = 0, 0, 3, 3
    del scene.found[5]
    scene.annotate(lambda n: {"iscrowd": int(n % 7 == 0)} | ({"area": 96**2} if n % 11 == 0 else {}))
    scene.run(scene.write("coco"), {"preset": preset})
    assert_equals_pycocotools(scene.out, scene.annotations, results(scene.found))


@pytest.mark.full
@pytest.mark.parametrize("preset", preset_names())
def test_against_pycocotools_on_cocos_annotations(shared, tmp_path, preset):
    pytest.importorskip("pycocotools")
    (annotations,) = (shared / "data/coco").rglob("*.json")
    document, rng, found = json.loads(annotations.read_text()), np.random.default_rng(0), []
    sizes = {image["id"]: [image["width"], image["height"]] * 2 for image in document["images"]}
    assert any(each["iscrowd"] for each in document["annotations"])
    for each in document["annotations"]:
        x, y, w, h = each["bbox"]
        moved = np.array([x, y, x + w, y + h]) + rng.uniform(-0.3, 0.3, (30, 4)) * [w, h, w, h]
        for x1, y1, x2, y2 in moved.clip(0, sizes[each["image_id"]]).round(2).tolist():
            box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            found.append({"image_id": each["image_id"], "category_id": 1, "bbox": box, "score": rng.random()})
    (tmp_path / "p.json").write_text(json.dumps(found))
    settings = {"data.format": "coco", "preset": preset, "rpn.source": str(tmp_path / "p.json")}
    running.run(annotations, tmp_path / "out", settings)
    assert_equals_pycocotools(tmp_path / "out", annotations, found)


@pytest.fixture
def three(tmp_path):
    scene = Scene(tmp_path)
    scene.run(scene.write("coco"), out="all")
    scene.run(scene.write("coco"), {"proposal_file.limit": 1}, out="<one>")
    scene.run("none", out="anchors")
    return scene


def test_the_terminal_has_average_recall_and_says_what_to_do_about_a_poor_one(three):
    good, poor = invoke("report", "all"), invoke("report", "<one>")
    recall = figures("all")["coco_recall"]
    expected = [
        "all",
        str(recall["objects"]["all"]),
        *(f"{each:.3f}" for each in recall["average_recall"]["all"]),
    ]
    assert expected in [line.split() for line in good.splitlines()]
    assert "rpnprep fit" not in good
    assert f"rpnprep fit coco --data {three.data}" in poor
    assert "poor_recall" in [each["kind"] for each in figures("<one>")["findings"]]


def test_outputs_side_by_side(three):
    names = "all", "<one>", "anchors"
    alone = [figures(name) for name in names]
    together = json.loads(invoke("report", *names, "--json", "--to", "c.html"))
    assert [each | {"page": ""} for each in together["outputs"]] == [each | {"page": ""} for each in alone]

    cells = [f"{each['coco_recall']['average_recall']['all'][0]:.3f}" for each in alone[:2]] + ["-"]
    text = invoke("report", *names, "--to", "c.html")
    assert ["AR@100", *cells] in [line.split() for line in text.splitlines()]
    assert "different" not in text
    page = html.parse("c.html")
    (row,) = page.xpath("//tr[td[normalize-space() = 'AR@100']]")
    assert [cell.text_content().strip() for cell in row[1:]] == cells
    assert (row.xpath(".//b/text()"), page.xpath("//one"), len(page.xpath("//polyline"))) == (
        cells[:1],
        [],
        4,
    )


def test_outputs_of_other_images_are_said_to_be(three, tmp_path):
    other = Scene(tmp_path / "other", first_id=6)
    other.run(other.write("coco"))
    assert "of different images" in invoke("report", "all", other.out)
