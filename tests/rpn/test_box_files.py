"""A file of boxes as a run's source: placing, the join, wrong files, reruns, and exports that come back."""

import json
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import rpnprep
from rpnprep.datasets.sample import draw_sample
from rpnprep.errors import UsageError
from rpnprep.planner.plan import make_plan
from rpnprep.presets import preset_names
from rpnprep.rpn.box_files import opening
from rpnprep.rpn.models.fitted import SAMPLE
from rpnprep.support import memo
from tests import oracle, running
from tests.box_files import WRITERS, Scene, frame, selective_search, xywh
from tests.datasets.builders import picture, write, xml
from tests.workspace import Workspace


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


@pytest.fixture
def remembering(monkeypatch):
    """No file is too fresh for the memo."""
    monkeypatch.setattr(memo, "TICK_NS", 0)
    monkeypatch.setattr(memo, "COARSE_TICK_NS", 0)


@pytest.mark.parametrize("format", WRITERS)
def test_boxes_are_scaled_and_mirrored_and_nothing_is_cut(scene, format):
    result = scene.run(scene.write(format), {"proposals.train_post_nms": 2})
    assert (result.ok, result.rpn_rows, result.recall["0.5"] > 0.9) == (True, 16, True)
    scene.assert_stored(scores=format != "matlab")
    for key, (boxes, _) in scene.stored(flipped=True).items():
        x1, y1, x2, y2 = scene.found[key][0].T
        assert_allclose(boxes.T, [scene.sizes[key][0] - x2, y1, scene.sizes[key][0] - x1, y2], atol=1e-3)


@pytest.mark.parametrize("preset", preset_names())
def test_a_box_that_is_an_objects_stays_the_objects_in_every_variant(scene, preset):
    file = scene.write("matlab", {key: (boxes, None) for key, boxes in scene.objects.items()})
    scene.run(file, {"preset": preset, "image.short_sides": [128, 256]})
    for record in rpnprep.open(scene.out):
        last = (
            np.array([record.resized_width, record.resized_height] * 2)
            - rpnprep.open(scene.out).job.boxes.inclusive
        )
        assert_allclose(record.proposals()[0], np.minimum(record.gt_boxes, last), atol=1e-4)
        assert record.row("roi_targets")["fg_gt"].tolist() == list(range(len(record.gt_class)))


def test_filters_apply_on_request(scene, caplog):
    asked = {"min_score": 0.2, "min_size": 20, "nms_threshold": 0.55, "limit": 3}
    scene.run(scene.write("coco"), {f"proposal_file.{key}": value for key, value in asked.items()})
    expected = {}
    for key, (boxes, scores) in scene.found.items():
        kept = []
        for row in np.flatnonzero((scores >= 0.2) & (xywh(boxes)[:, 2:].min(axis=1) >= 20)):
            if (oracle.overlaps(boxes[[row]], boxes[kept], np.float32(0)) <= 0.55).all():
                kept.append(row)
        expected[key] = boxes[kept[:3]], scores[kept[:3]]
    scene.assert_stored(expected)
    assert not caplog.text
    scene.run(scene.write("coco"), {"proposals.nms_threshold": 0.5})
    assert "a file takes proposal_file.nms_threshold" in caplog.text


def test_overhanging_boxes_are_clipped_and_empty_ones_dropped(scene):
    width, height = scene.sizes[5]
    odd = np.float32([[-9, -9, width + 9, height + 9], [4, 4, 4, 9], [width, 0, width + 5, 9]])
    scene.run(scene.write("parquet", scene.found | {5: (odd, np.float32([3, 2, 1]))}))
    scene.assert_stored(scene.found | {5: ([[0, 0, width, height]], [3])})


@pytest.mark.parametrize("format", ["coco", "detectron2", "parquet"])
def test_a_bad_box_costs_only_its_image(tmp_path, format):
    scene = Scene(tmp_path, images=12)
    scene.found[5][0][3, 0] = np.nan
    scene.found[8][0][3] = 50, 50, 20, 60
    scene.found[11][0][:] += 500
    result = scene.run(scene.write(format))
    details = {each.image_id: each.detail for group in result.problems for each in group.listed}
    assert (result.ok, scene.stored().keys()) == (False, scene.found.keys() - {5, 8, 11})
    assert (
        "NaN" in details["5"] and "ends before it starts" in details["8"] and "do not lie in" in details["11"]
    )


def test_an_image_that_the_file_lacks(scene, caplog):
    others = {key: own for key, own in scene.found.items() if key != 8}
    assert scene.run(scene.write("coco", others)).ok  # results have no way to list an image without boxes
    assert (len(scene.stored()[8][0]), "no box for 1 image, such as 8" in caplog.text) == (0, True)
    (group,) = scene.run(scene.write("mmdet", others)).problems
    assert (group.kind, group.action, group.listed[0].image_id) == ("missing_proposals", "rejection", "8")


def test_vocs_ids_are_joined_to_numbers_unless_two_are_the_same_number(tmp_path):
    space = Workspace(tmp_path, 4)
    found = {int(key): (np.float32([[1, 2, 30 + int(key), 40]]), np.ones(1)) for key in space.image_ids}
    WRITERS["coco"](tmp_path / "p.json", found)
    space.run({"rpn.source": str(tmp_path / "p.json")})
    record = rpnprep.open(space.out).get("0020")
    assert_allclose(record.proposals()[0] / record.scale, [[1, 2, 49, 39]], atol=1e-4)
    space.add("020")
    with pytest.raises(UsageError, match="'20' could be '0020' or '020'"):
        space.run({"rpn.source": str(tmp_path / "p.json")})


def test_positions_are_those_of_the_split_file(tmp_path):
    space = Workspace(tmp_path, 4)
    order = ["0020", "0000", "0030"]
    (space.data / "ImageSets/Main").mkdir(parents=True)
    (space.data / "ImageSets/Main/val.txt").write_text("\n".join(order))
    savemat(
        tmp_path / "p.mat", selective_search({key: (np.array([[0, 0, 9 + int(key), 9]]),) for key in order})
    )
    space.run({"rpn.source": str(tmp_path / "p.mat"), "data.split": "val"})
    for record in rpnprep.open(space.out):
        x1, _, x2, _ = record.proposals()[0][0] / record.scale
        assert x2 - x1 + 1 == pytest.approx(9 + int(record.image_id), abs=1.01)
    with pytest.raises(UsageError, match="3 images by position, but the split all has 4"):
        space.run({"rpn.source": str(tmp_path / "p.mat"), "data.split": "all"}, tmp_path / "other")


LISTS = {
    "voc": ("ImageSets/Main/train.txt", "c 1\nd -1\na.jpg\n# a comment\nb 0", "Annotations/{}.xml", xml()),
    "yolo": ("train.txt", "images/c.jpg\nimages/a.jpg\n# a comment\nimages/b.jpg", "labels/{}.txt", ""),
}


@pytest.mark.parametrize("format", LISTS)
def test_positions_follow_any_list_that_the_data_set_is_read_from(tmp_path, format, remembering):
    split_file, lines, annotation, content = LISTS[format]
    files = {annotation.format(key): content for key in "abcd"} | {"classes.txt": "cat"}
    write(tmp_path / "data", files | {f"images/{key}.jpg": picture() for key in "abcd"})
    savemat(tmp_path / "p.mat", selective_search({x: (np.array([[x, 0, 50, 50]]),) for x in (10, 20, 30)}))
    settings = {"data.format": format, "rpn.source": str(tmp_path / "p.mat"), "image.flip": False}
    for step in 1, -1:
        write(tmp_path / "data", {split_file: "\n".join(lines.split("\n")[::step])})
        running.run(tmp_path / "data", tmp_path / "out", settings)
        records = rpnprep.open(tmp_path / "out")
        left_edges = {each.image_id: round(each.proposals()[0][0, 0] / each.scale) for each in records}
        assert left_edges == dict(zip("cab"[::step], (10, 20, 30), strict=True))


def test_a_file_for_another_split_is_refused(scene):
    with pytest.raises(
        UsageError, match=r"lacks 8 of the 8 images.* has 8 others, such as '6'.*another split"
    ):
        scene.run(scene.write("coco", {key + 1: own for key, own in scene.found.items()}))
    half = scene.write("coco", dict(list(scene.found.items())[:4]))
    with pytest.raises(UsageError, match=r"lacks 4 of the 8 .*proposal_file\.max_missing"):
        scene.run(half)
    assert not scene.out.exists()
    assert scene.run(half, {"proposal_file.max_missing": 0.5}).ok


def test_another_split_with_the_same_ids_is_refused(tmp_path):
    """As labelling tools export them: each split counts from 0, and all pictures have one size."""
    scene, larger = (Scene(tmp_path / str(n), n, seed=n, first_id=0, id_step=1) for n in (12, 20))
    scene.sizes = dict.fromkeys(scene.sizes, np.array([400, 400]))
    scene.annotate()
    with pytest.raises(UsageError, match="only numbers its 12 in turn; it seems to be for another split"):
        scene.run(scene.write("coco", larger.found))
    assert scene.run(scene.write("coco", larger.found | scene.found)).ok


def test_boxes_of_other_images_of_the_same_size_are_pointed_out(tmp_path, caplog):
    """Crowded images have small objects, which must not make every image's own look well fitted."""
    scene = Scene(tmp_path, images=40)
    scene.sizes = dict.fromkeys(scene.sizes, np.array([400, 400]))
    for key in list(scene.objects)[::2]:
        scene.objects[key] = np.array([[n, n, n + 4, n + 4] for n in range(0, 380, 20)], float)
    scene.annotate()
    keys = list(scene.found)
    rpnprep.check(
        "coco",
        data=scene.data,
        proposals=scene.write("coco", dict(zip(keys[7:] + keys[:7], scene.found.values(), strict=True))),
    )
    assert "no better than they fit another image's" in caplog.text


def resized(boxes, size):
    return boxes * np.tile(np.floor(size * min(192 / size.min(), 320 / size.max()) + 0.5) / size, 2)


def centred(boxes, size):
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, xywh(boxes)[:, 2:]]) / np.tile(size, 2)


WRONG = {
    "xywh": ("parquet", lambda boxes, size: xywh(boxes), {"corners": "xywh"}),
    "xyxy": ("coco", lambda boxes, size: boxes + np.pad(boxes[:, :2], ((0, 0), (2, 0))), {"corners": "xyxy"}),
    "yxyx": ("mmdet", lambda boxes, size: boxes[:, [1, 0, 3, 2]], {"corners": "yxyx"}),
    "x first": ("matlab", lambda boxes, size: boxes[:, [1, 0, 3, 2]], {"corners": "xyxy"}),
    "fractions": ("coco", lambda boxes, size: boxes / np.tile(size, 2), {"frame": "fractions"}),
    "yolo": ("parquet", centred, {"corners": "cxcywh", "frame": "fractions"}),
    "resized": ("detectron2", resized, {"frame": "resized"}),
}


@pytest.mark.parametrize("case", WRONG)
def test_another_corner_order_or_frame_is_named_with_the_setting_that_reads_it(tmp_path, case):
    scene = Scene(tmp_path, images=12)
    format, change, remedy = WRONG[case]
    file = scene.write(format, scene.changed(change))
    with pytest.raises(UsageError) as refusal:
        scene.run(file)
    assert dict(re.findall(r'set proposal_file\.(\w+) = "(\w+)"', str(refusal.value))) == remedy
    scene.run(file, {f"proposal_file.{key}": value for key, value in remedy.items()})
    scene.assert_stored(scores=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda boxes, size: boxes * 2.5, "do not lie in their image: those of .* reach to"),
        (
            lambda boxes, size: (boxes * [-1, 1, -1, 1] + [size[0], 0] * 2)[:, [2, 1, 0, 3]],
            "mirrored picture",
        ),
    ],
)
def test_a_frame_that_no_setting_reads_is_refused(scene, change, message):
    file = scene.write("coco", scene.changed(change))
    with pytest.raises(UsageError, match=message):
        scene.run(file)
    assert scene.run(file, {"proposal_file.check": False}).ok


def test_a_rerun_goes_by_the_image_and_parses_only_a_changed_file(scene, monkeypatch, remembering):
    file = scene.write("coco")
    scene.run(file)
    with monkeypatch.context() as patch:
        patch.setattr(opening, "Spool", None)
        assert scene.run(file).redone == []
        scene.objects[5][0, 2] -= 1
        scene.annotate()
        result = scene.run(file)
        assert (len(result.redone), result.rpn_rows) == (1, 0)

    scene.found[8][0][0] = 1, 2, 30, 40
    result = scene.run(scene.write("coco"))
    assert (len(result.redone), result.rpn_rows) == (1, 2)
    assert scene.run(scene.write("parquet")).redone == []
    assert scene.run(scene.write("parquet"), {"image.short_sides": [96, 192]}).rpn_rows == 16
    scene.run(file, {"image.short_sides": [96, 192]}, scene.folder / "fresh")
    assert running.tables(scene.out) == running.tables(scene.folder / "fresh")


def test_a_rerun_follows_the_name_of_a_picture_that_is_not_there(scene, remembering):
    file, settings = scene.write("mmdet"), {"proposal_file.check": False}
    scene.run(file, settings)
    first, second = scene.document["images"][:2]
    first["file_name"], second["file_name"] = second["file_name"], first["file_name"]
    scene.annotations.write_text(json.dumps(scene.document))
    scene.run(file, settings)
    scene.run(file, settings, scene.folder / "fresh")
    assert running.tables(scene.out) == running.tables(scene.folder / "fresh")


def test_parquet_files_whose_boxes_mean_different_things_are_refused(scene):
    rows = frame(scene.found)
    (folder := scene.folder / "parts").mkdir()
    rows[:4].rename(columns={"x1": "x", "y1": "y", "x2": "w", "y2": "h"}).to_parquet(folder / "0.parquet")
    rows[4:].to_parquet(folder / "1.parquet")
    with pytest.raises(UsageError, match="some of its boxes are x, y, width, height, and others x1, y1"):
        scene.run(folder)


def test_a_worker_is_sent_only_its_own_images_boxes(tmp_path):
    scene = Scene(tmp_path, boxes=1000)
    scene.run(scene.write("detectron2"))
    plan = make_plan(rpnprep.open(scene.out).job)
    sizes = [len(pickle.dumps(plan.resolved.source_for(plan.dataset.entries[:n]))) // 20_000 for n in (0, 2)]
    assert sizes == [0, 2]


@pytest.mark.full
def test_ray_gives_the_same_tables(scene):
    file = scene.write("mmdet")
    scene.run(file)
    arguments = "run", scene.out, "--proposals", file, "--out", scene.folder / "ray", "--workers", 2
    done = running.command(*arguments)
    assert (done.returncode, "on Ray" in done.stdout) == (0, True), done.stderr
    assert running.tables(scene.folder / "ray") == running.tables(scene.out)


def test_the_option(scene, cli):
    job = "coco", "--data", scene.data, "--proposals", scene.write("coco")
    assert cli("check", *job)[0] == 0
    assert cli("run", *job, "--out", scene.out, "--workers", 0)[0] == 0
    assert "up to date" in cli("status", scene.out)[1]
    assert cli("run", *job[:3], "--out", scene.out)[0] == 2  # a forgotten --proposals
    assert "only one of them" in cli("run", *job, "--rpn", "none")[1]
    assert "ends in .json, .pkl" in cli("run", "coco", "--proposals", "boxes.csv")[1]
    result = rpnprep.run(scene.out, proposals=scene.write("matlab"), workers=0)
    assert (result.ok, result.rpn) == (True, f"boxes in {scene.folder}/matlab.mat")


@pytest.mark.parametrize("preset", preset_names())
def test_an_export_comes_back_as_the_same_proposals_and_pools(tmp_path, preset):
    space = Workspace(tmp_path, 4, {"preset": preset, "image.short_sides": 144, "image.max_side": 200})
    space.run()
    for format, name in ("coco", "p.json"), ("detectron2", "d.pkl"), ("mmdet", "m.pkl"):
        space.run({"rpn.source": rpnprep.export(space.out, format, tmp_path / name).file}, tmp_path / format)
        for before, after in zip(rpnprep.open(space.out), rpnprep.open(tmp_path / format), strict=True):
            if not before.flipped:  # which the RPN saw for itself, where a file's boxes are mirrored
                assert_allclose(after.proposals()[0], before.proposals()[0], atol=2e-4)
                assert_allclose(after.proposals()[1], before.proposals()[1], rtol=1e-6)
                for column in "fg_rank", "fg_gt", "ignore_rank", "label", "gt":
                    assert_array_equal(after.row("roi_targets")[column], before.row("roi_targets")[column])


@pytest.mark.parametrize("preset", ["tffrcnn", "detectron2", "mmdet"])
def test_the_export_of_a_model_that_runs_once_a_picture_comes_back_in_every_variant(tmp_path, preset):
    draw_sample(tmp_path / "data", "voc", count=3)
    settings = {"preset": preset, "image.short_sides": [500, 600], "rpn.source": str(SAMPLE)}
    running.run(tmp_path / "data", tmp_path / "model", settings)
    file = rpnprep.export(tmp_path / "model", "coco", tmp_path / "p.json").file
    running.run(tmp_path / "data", tmp_path / "file", settings | {"rpn.source": file})
    for before, after in zip(rpnprep.open(tmp_path / "model"), rpnprep.open(tmp_path / "file"), strict=True):
        assert_allclose(after.proposals()[0], before.proposals()[0], atol=1e-3)
        assert_array_equal(after.row("roi_targets")["fg_rank"], before.row("roi_targets")["fg_rank"])
