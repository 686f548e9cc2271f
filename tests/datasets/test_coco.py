import json

import pytest

from rpnprep.errors import UsageError
from rpnprep.ops.ground_truth import CROWD, ORDINARY
from tests.datasets.builders import coco, picture, read, write

CLEAN = coco({})
CAT = ("cat", (10, 20, 40, 50), ORDINARY)


def read_json(root, content, **settings):
    return read(write(root, {"annotations/instances_train.json": content}), "coco", **settings)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        json.dumps(json.loads(CLEAN), indent="\t", sort_keys=True).replace("\n", "\r\n"),
        coco({"bbox": ["10", " 20.0", 3e1, 30.0], "iscrowd": False}, images=[{"width": "100"}]),
        coco({"image_id": "1", "category_id": 1.0, "iscrowd": None}),
        coco({}, images=[{"id": "1"}], categories=[("1", " cat ")]),
        coco({"area": float("nan"), "segmentation": {"counts": "a", "size": [float("inf"), 1]}}),
    ],
)
def test_saved_another_way(tmp_path, content):
    result = read_json(tmp_path, content)
    assert (result.objects("1"), result.record.width, result.problems) == ([CAT], 100, [])


def test_a_crowd_keeps_its_class(tmp_path):
    assert read_json(tmp_path, coco({"iscrowd": 1}, {})).objects("1") == [(*CAT[:2], CROWD), CAT]


def test_category_ids_may_have_gaps_and_splits_may_lack_some(tmp_path):
    val = coco({"category_id": 90}, categories=[(90, "emu"), (0, "bee")])
    write(tmp_path, {"annotations/instances_val.json": val})
    train = read_json(tmp_path, coco({"category_id": 0}, categories=[(10, "ant"), (0, "bee")]))
    assert train.classes == read(tmp_path, "coco", split="val").classes == ("bee", "ant", "emu")
    assert train.record.classes == [1]


@pytest.mark.parametrize(
    ("annotation", "kind", "words"),
    [
        ({"bbox": [1, float("nan"), 3, 4]}, "bad_number", "'NaN'"),
        ({"bbox": [1, None, 3, 4]}, "bad_number", "missing"),
        ({"bbox": [1, True, 3, 4]}, "bad_number", "True"),
        ({"bbox": [[1], 2, 3, 4]}, "bad_number", "[1]"),
        ({"bbox": []}, "malformed", "bbox is []"),
        ({"bbox": "1,2,3,4"}, "malformed", "bbox is '1,2,3,4'"),
        ({"bbox": None}, "malformed", "bbox is missing"),
        ({"bbox": [10, 10, -3, 4]}, "inverted_box", "(10, 10, 7, 14)"),
        ({"bbox": [1e308, 1, 1e308, 4]}, "outside_box", "outside"),
        ({"iscrowd": "maybe"}, "bad_number", "iscrowd"),
        ({"category_id": 7}, "unknown_class", "category_id 7"),
    ],
)
def test_a_bad_annotation_rejects_its_image_only(tmp_path, annotation, kind, words):
    result = read_json(tmp_path, coco(annotation, {"image_id": 2}, images=[{}, {"id": 2}]))
    assert (list(result.records), result.found) == (["2"], [(kind, "rejection")])
    assert words in result.problems[0].detail


def test_a_box_without_area_is_dropped(tmp_path):
    result = read_json(tmp_path, coco({"bbox": [100, 5, 0, 9]}, {}))
    assert (result.objects("1"), result.found) == ([CAT], [("empty_box", "repair")])


def test_annotations_of_no_image_are_not_lost_silently(tmp_path):
    result = read_json(tmp_path, coco({"image_id": 9}))
    assert (result.record.boxes, result.found) == ([], [("unknown_image", "rejection")])


def test_but_those_of_images_that_were_cut_from_the_list_are_harmless(tmp_path):
    result = read_json(tmp_path, coco({}, {"image_id": 9}))
    assert (result.objects("1"), result.found) == ([CAT], [("unknown_image", "note")])


def test_an_image_id_given_twice(tmp_path):
    twice = read_json(tmp_path, coco({}, images=[{}, {}]))
    assert (twice.objects("1"), twice.found) == ([CAT], [("duplicate_id", "repair")])
    clash = read_json(tmp_path, coco({}, images=[{}, {"file_name": "b.jpg"}]))
    assert (clash.records, clash.found) == ({}, [("duplicate_id", "rejection")])


def test_joined_splits_share_images_but_not_ids(tmp_path):
    other = coco(images=[{"file_name": "b.jpg"}])
    write(tmp_path, {"annotations/instances_mini.json": CLEAN, "annotations/instances_val.json": other})
    assert list(read_json(tmp_path, CLEAN, split="train+mini").records) == ["1"]
    assert list(read_json(tmp_path, CLEAN, split="train+val").records) == ["train/1", "val/1"]


@pytest.mark.parametrize(
    ("file", "given", "file_name", "found", "split"),
    [
        ("annotations/instances_train2017.json", "", "a.jpg", "train2017/a.jpg", "train2017"),
        ("annotations/instances_val.json", "annotations", "a.jpg", "images/val/a.jpg", "val"),
        ("annotations/instances_val.json", "annotations/instances_val.json", "a.jpg", "val/a.jpg", "val"),
        ("Annotations/train.json", "", "day/a.jpg", "Images/day/a.jpg", "train"),
        ("train/_annotations.coco.json", "", "a.jpg", "train/a.jpg", "train"),
        ("labels.json", "", "a.jpg", "data/a.jpg", "all"),
        ("result.json", "", "images/a.jpg", "images/a.jpg", "all"),
        ("mine.json", "mine.json", r"C:\work\a.jpg", "a.png", "mine"),
    ],
)
def test_layouts(tmp_path, file, given, file_name, found, split):
    write(tmp_path, {file: coco({}, images=[{"file_name": file_name}]), found: picture()})
    result = read(tmp_path / given, "coco")
    assert (result.dataset.splits, result.record.file, result.record.annotation) == ((split,), found, file)


def test_the_exact_file_name_wins_and_none_leads_outside(tmp_path):
    write(tmp_path, dict.fromkeys(["set/train/a.jpg", "set/train/a.png", "b.jpg"], picture()))
    images = [{"file_name": "a.png"}, {"id": 2, "file_name": "../b.jpg"}]
    result = read_json(tmp_path / "set", coco(images=images))
    assert [record.file for record in result.records.values()] == ["train/a.png", None]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN[:-9], "not readable as UTF-8 JSON"),
        (CLEAN.encode("utf-16"), "not readable as UTF-8 JSON"),
        (CLEAN.replace('"cat"', '"\xe9"').encode("latin-1"), "not readable as UTF-8 JSON"),
        ("[]", "not COCO detection data"),
        (CLEAN.replace('"annotations"', '"Annotations"'), "missing required field `annotations`"),
        (coco({"image_id": None}), r"annotations\[0\].image_id"),
        (coco(categories=[(1, "a"), (1, "b")]), "two categories have the id 1"),
        ('{"info": ' + "[" * 1_000_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_an_unusable_file_names_the_cause(tmp_path, content, words):
    with pytest.raises(UsageError, match=f"instances_train.json: .*{words}"):
        read_json(tmp_path, content)


def test_says_what_it_looked_for(tmp_path):
    with pytest.raises(UsageError, match=r"looked for annotations/\*.json"):
        read(tmp_path, "coco")
    write(tmp_path / "annotations", {"a.json": CLEAN, "b.json": CLEAN, "captions_a.json": "{}"})
    with pytest.raises(UsageError, match=r"set data.split to one of: a, b$"):
        read(tmp_path, "coco")
