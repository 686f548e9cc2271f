"""Which files belong to a split."""

import itertools

import pytest

from rpnprep.errors import UsageError
from tests.datasets.builders import coco, kitti, picture, pictures, read, thing, write, xml

LABELS = {"voc": (".xml", xml(thing())), "kitti": (".txt", kitti()), "yolo": (".txt", "0 .5 .5 .2 .2")}
# Each image's picture and label, less their suffixes. Those named `z` are of another split.
LAYOUTS = {
    "fiftyone": {"data/a": "labels/a", "data/b": "labels/b"},
    "fiftyone's splits": {"train/data/a": "train/labels/a", "validation/data/z": "validation/labels/z"},
    "ultralytics": {
        "images/train/a": "labels/train/a",
        "images/train/x/b": "labels/train/x/b",
        "images/val/z": "labels/val/z",
    },
    "nested": {
        "train/s1/images/a": "train/s1/labels/a",
        "train/s2/x/images/a": "train/s2/x/labels/a",
        "val/images/z": "val/labels/z",
    },
    "nested beside plain": {
        "train/images/a": "train/labels/a",
        "train/more/images/b": "train/more/labels/b",
        "train/loose/c": "train/loose/c",
    },
    "other splits' names": {
        "images/train2019/a": "labels/train2019/a",
        "images/val2019/z": "labels/val2019/z",
    },
    "sites": {"s1/images/a": "s1/labels/a", "s2/images/a": "s2/labels/a"},
    "flat labels": {"images/a": "labels/a", "images/batch2/b": "labels/b"},
    "other names": {"train/photos/a": "train/labels/a", "val/photos/z": "val/labels/z"},
}


def lay_out(root, format, pairs, extra=None):
    suffix, content = LABELS[format]
    files = {label + suffix: content for label in pairs.values()} | pictures(
        *(f"{each}.jpg" for each in pairs)
    )
    names = {"classes.txt": "cat"} if format == "yolo" else {}
    return write(root, files | names | (extra or {}))


@pytest.mark.parametrize("format", LABELS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_training_split_is_whole_and_alone(tmp_path, format, layout):
    result = read(lay_out(tmp_path, format, LAYOUTS[layout]), format)
    found = {each.file[:-4]: each.annotation[:-4] for each in result.records.values() if len(each.boxes) == 1}
    assert found == {picture: label for picture, label in LAYOUTS[layout].items() if picture[-1] != "z"}
    assert (len(result.dataset.entries), {kind for kind, _ in result.found} - {"renamed_id"}) == (
        len(found),
        set(),
    )


@pytest.mark.parametrize("format", LABELS)
@pytest.mark.parametrize("folder", ["train/images/empty", "train/empty/images", "train/backgrounds"])
def test_a_folder_without_labels(tmp_path, format, folder):
    result = read(
        lay_out(tmp_path, format, {"train/images/a": "train/labels/a"}, pictures(f"{folder}/b.jpg")), format
    )
    objects = {each.file: len(each.boxes) for each in result.records.values()}
    if format == "voc":  # whose tools write no file for a picture that is yet to be labelled
        assert (objects, result.found) == ({"train/images/a.jpg": 1}, [("unlabelled_pictures", "note")])
    else:
        assert objects == {"train/images/a.jpg": 1, f"{folder}/b.jpg": 0}
        assert result.found == [("no_label_file", "note")]


def test_a_yolo_split_may_name_backgrounds_and_single_pictures(tmp_path):
    extra = {
        "data.yaml": "train: [images, empty, more/c.jpg]\nnames: [cat]",
        **pictures("empty/a.jpg", "more/d.jpg"),
    }
    result = read(lay_out(tmp_path, "yolo", {"images/a": "labels/a", "more/c": "more/c"}, extra), "yolo")
    objects = {each.file: len(each.boxes) for each in result.records.values()}
    assert objects == {"images/a.jpg": 1, "empty/a.jpg": 0, "more/c.jpg": 1}


def test_fiftyones_list_of_yolo_pictures(tmp_path):
    extra = {
        "images.txt": "# all\ndata/a.jpg\ndata/b.jpg  # empty\ndata/gone.jpg\n",
        **pictures("data/b.jpg", "data/c.jpg"),
    }
    result = read(lay_out(tmp_path, "yolo", {"data/a": "data/a"}, extra), "yolo")
    assert (list(result.records), result.found) == (
        ["a", "b"],
        [("no_label_file", "note"), ("no_picture", "note")],
    )


def test_overlapping_yolo_splits_and_an_output_in_the_root_change_nothing(tmp_path):
    lay_out(tmp_path, "yolo", {"images/train/a": "labels/train/a"}, {"out/images/shard-00000.parquet": ""})
    assert read(tmp_path, "yolo", split="all+train").pictures == {"train/a": "images/train/a.jpg"}


@pytest.mark.parametrize("format", ["kitti", "yolo"])
def test_a_label_without_a_picture_is_a_note(tmp_path, format):
    extra = dict.fromkeys(["labels/gone.txt", "labels/night/gone.txt"], LABELS[format][1])
    result = read(
        lay_out(tmp_path, format, {"images/a": "labels/a"}, extra | {"labels/classes.txt": "cat"}), format
    )
    assert (list(result.records), result.found) == (["a"], [("no_picture", "note")] * 2)
    assert [problem.file for problem in result.problems] == list(extra)


@pytest.mark.parametrize("format", ["kitti", "yolo"])
def test_and_does_not_go_to_another_sites_background(tmp_path, format):
    extra = {"train/s1/labels/b.txt": LABELS[format][1], **pictures("train/s2/images/b.jpg")}
    result = read(lay_out(tmp_path, format, {"train/s1/images/a": "train/s1/labels/a"}, extra), format)
    assert [len(each.boxes) for each in result.records.values()] == [1, 0]
    assert sorted(result.found) == [("no_label_file", "note"), ("no_picture", "note")]


def test_such_a_note_outlasts_the_rejection_of_the_image_beside_it(tmp_path):
    lay_out(tmp_path, "kitti", {"images/a": "labels/a"}, {"labels/a.txt": "Car", "labels/gone.txt": kitti()})
    assert read(tmp_path, "kitti").found == [("no_picture", "note"), ("malformed", "rejection")]


@pytest.mark.parametrize(
    ("format", "other"), [("voc", "xmls/a.xml"), ("kitti", "label_2/a.txt"), ("yolo", "images/a.txt")]
)
def test_a_second_set_of_annotations_is_mentioned(tmp_path, format, other):
    lay_out(tmp_path, format, {"images/a": "labels/a"}, {other: LABELS[format][1]})
    assert read(tmp_path, format).found == [("other_annotations", "note")]


def test_subfolders_of_annotations_are_splits_unless_files_lie_beside_them(tmp_path):
    lay_out(tmp_path, "voc", {"images/train/a": "annotations/train/a", "val_pics/a": "annotations/val/a"})
    assert read(tmp_path).pictures == {"train/a": "images/train/a.jpg"}
    assert read(tmp_path, split="val").pictures == {"val/a": "val_pics/a.jpg"}
    assert list(read(write(tmp_path, {"annotations/b.xml": xml()})).records) == ["b", "train/a", "val/a"]


@pytest.mark.parametrize(
    ("lines", "ids"),
    [
        ("a  1\nb -1\nc 1  0\n", ["a", "c 1"]),
        ("# first batch\na # checked\n#b\nc 1\n", ["a", "c 1"]),
        ("JPEGImages/a.jpg Annotations/a.xml\n#d\n", ["#d", "a"]),
    ],
)
def test_lines_of_a_split_file(tmp_path, lines, ids):
    files = {f"Annotations/{name}.xml": xml() for name in ("a", "b", "c 1", "#d")}
    result = read(write(tmp_path, files | {"ImageSets/Main/train.txt": lines}))
    assert (list(result.records), result.problems) == (ids, [])


@pytest.mark.parametrize(
    ("files", "split", "chosen"),
    [
        (["lvis_v1_train", "lvis_v1_val", "lvis_v1_image_info_test_dev"], None, "lvis_v1_train"),
        (["annotations/objv2_train", "annotations/objv2_val"], "val", "annotations/objv2_val"),
        (
            ["annotations/instances_val2017", "annotations/person_keypoints_val2017"],
            None,
            "annotations/instances_val2017",
        ),
        (["train/annotation_coco", "val/annotation_coco"], None, "train/annotation_coco"),
        (["labels/train", "labels/val"], None, "labels/train"),
        (
            ["annotations/train/instances", "annotations/valid/instances"],
            "val",
            "annotations/valid/instances",
        ),
        (["train/labels", "raw/instances_train2017"], None, "train/labels"),
        (["valid/annotations/instances_default"], None, "valid/annotations/instances_default"),
    ],
)
def test_the_coco_file_that_is_meant(tmp_path, files, split, chosen):
    write(tmp_path, {f"{name}.json": coco() for name in files} | {"info.json": '{"name": "pets"}'})
    assert read(tmp_path, "coco", split=split).record.annotation == f"{chosen}.json"


def test_a_second_training_file_is_mentioned_unless_the_split_is_named(tmp_path):
    write(tmp_path, dict.fromkeys(["train.json", "train_fixed.json", "val.json"], coco()))
    assert [each[1::2][:2] for each in read(tmp_path, "coco").problems] == [
        ("train_fixed.json", "other_annotations")
    ]
    assert read(tmp_path, "coco", split="train").problems == []


@pytest.mark.parametrize(
    "files",
    [
        ["instances.json", "instances_old.json"],
        ["annotations.json", "labels.json"],
        ["annotations/instances_train.json", "annotations/train.json"],
        ["train.json", "annotations/instances_train.json"],
        ["train/_annotations.coco.json", "train/fixed.json"],
        ["annotations/instances_val2017.json", "annotations/lvis_v1_val.json"],
    ],
)
def test_it_never_chooses_between_coco_files(tmp_path, files):
    write(tmp_path, dict.fromkeys(files, coco()))
    with pytest.raises(UsageError, match=", ".join(files)):
        read(tmp_path, "coco")
    assert all(
        read(tmp_path / file, "coco").record.annotation.endswith(file.split("/")[-1]) for file in files
    )
    with pytest.raises(UsageError, match=", ".join(files)):
        read(write(tmp_path, {files[0]: coco()[:-9]}), "coco")


@pytest.mark.parametrize(("job", "data"), list(itertools.permutations([*LABELS, "coco"], 2)))
def test_data_of_another_format_is_named(tmp_path, job, data):
    if data == "coco":
        write(tmp_path, {"annotations/instances_train.json": coco({}), "images/a.jpg": picture()})
    else:
        lay_out(tmp_path, data, {"images/a": "labels/a"})
    for classes in None, ["cat"]:
        with pytest.raises(UsageError, match=f"It holds {data.upper()} data: run the job `{data}`"):
            read(tmp_path, job, classes=classes)


def test_but_a_fault_of_the_jobs_own_format_is_not_put_down_to_that(tmp_path):
    lay_out(
        tmp_path,
        "yolo",
        {"images/a": "labels/a"},
        {"labels/a.txt": "0 50 40 20 20", "Annotations/a.xml": xml()},
    )
    assert read(tmp_path, "yolo").found == [("not_normalized", "rejection")]


@pytest.mark.parametrize(
    ("job", "file", "data"),
    [("voc", "a.json", "COCO"), ("yolo", "a.json", "COCO"), ("coco", "data.yaml", "YOLO")],
)
def test_so_is_a_file_of_another_format(tmp_path, job, file, data):
    lay_out(tmp_path, "yolo", {"images/a": "labels/a"}, {"a.json": coco(), "data.yaml": "names: [cat]"})
    with pytest.raises(UsageError, match=f"It holds {data} data"):
        read(tmp_path / file, job)


def test_the_problems_of_a_renamed_image_go_by_its_new_id(tmp_path):
    files = {f"VOC{year}/ImageSets/Main/trainval.txt": f"a\n{year}" for year in (2007, 2012)}
    files |= {f"VOC{year}/Annotations/{year}.xml": xml() for year in (2007, 2012)}
    result = read(write(tmp_path, files | {"VOC2007/Annotations/a.xml": xml()}))
    found = [(problem.image_id, problem.kind) for problem in result.problems]
    assert found == [("VOC2007/a", "renamed_id"), ("VOC2012/a", "missing_annotation")]
