"""COCO and YOLO know a class by its number."""

import pytest

from rpnprep.errors import UsageError
from tests.datasets.builders import coco, pictures, read, write

ROBOFLOW = [(0, "things", "none"), (1, "cup", "things"), (2, "pot", "things")]


def using(*ids, categories):
    return coco(*({"category_id": each} for each in ids), categories=categories)


def read_names(root, format, names, used, **settings):
    """A data set with these names from number 0, and an object of each `used` number."""
    files = {"train.json": using(*used, categories=list(enumerate(names)))}
    if format == "yolo":
        rows = "".join(f"{number} .5 .5 .2 .2\n" for number in used)
        files = {"classes.txt": "\n".join(names), "a.txt": rows, **pictures("a.jpg")}
    return read(write(root, files), format, **settings)


@pytest.mark.parametrize("format", ["coco", "yolo"])
@pytest.mark.parametrize(
    ("names", "classes", "notes"),
    [
        (["crane", "crane", "pot"], ("crane", "crane (1)", "pot"), ["same_class_name"]),
        (["a b", "a  b", "a b (1)"], ("a b", "a b (1)", "a b (1) (2)"), ["same_class_name"] * 2),
        (["A", "a", "b"], ("A", "a", "b"), []),
        (["background", "cup", "pot"], ("background", "cup", "pot"), []),
    ],
)
def test_two_numbers_are_two_classes(tmp_path, format, names, classes, notes):
    result = read_names(tmp_path, format, names, [2, 1, 0])
    assert (result.classes, result.record.classes) == (classes, [3, 2, 1])
    assert result.found == [(kind, "note") for kind in notes]


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_jobs_list_does_not_merge_them_either(tmp_path, format):
    assert read_names(tmp_path, format, ["A", "a"], [0, 1], classes=["a", "A"]).record.classes == [2, 1]
    with pytest.raises(UsageError, match="'A' and 'a'; list both"):
        read(tmp_path, format, classes=["a"])


@pytest.mark.parametrize("format", ["coco", "yolo"])
@pytest.mark.parametrize("name", ["__background__", "_background_", "Background", "BG"])
def test_an_unused_background_is_no_class(tmp_path, format, name):
    result = read_names(tmp_path, format, [name, "cup", "pot"], [1])
    assert (result.classes, result.dataset.classes.ids) == (("cup", "pot"), ("1", "2"))
    assert (result.record.classes, result.found) == ([1], [("unused_category", "note")])


@pytest.mark.parametrize("parent", ["things", "cup"])
def test_an_unused_parent_is_no_class_but_to_detectron2(tmp_path, parent):
    categories = [(0, parent, "none"), (1, "cup", parent), (2, "pot", parent)]
    write(tmp_path, {"train/_annotations.coco.json": using(2, categories=categories)})
    result = read(tmp_path, "coco")
    assert (result.classes, result.record.classes) == (("cup", "pot"), [2])
    assert result.found == [("unused_category", "note")]
    assert read(tmp_path, "coco", preset="detectron2").record.classes == [3]


def test_one_that_another_split_uses_stays(tmp_path):
    files = {"train.json": using(1, categories=ROBOFLOW), "val.json": using(0, categories=ROBOFLOW)}
    assert read(write(tmp_path / "coco", files), "coco").classes == ("things", "cup", "pot")
    files = {"labels/train/a.txt": "1 .5 .5 .2 .2", "labels/val/b.txt": "0 .5 .5 .2 .2"}
    files |= {"classes.txt": "background\ncup", **pictures("images/train/a.jpg", "images/val/b.jpg")}
    assert read(write(tmp_path / "yolo", files), "yolo").classes == ("background", "cup")


@pytest.mark.parametrize(
    ("own", "other", "has_a_say"),
    [
        ("instances_train2017", "instances_val2017", True),
        ("instances_valminusminival2014", "instances_minival2014", True),
        ("lvis_v1_val", "lvis_v1_train", True),
        ("cups-fold1", "cups-fold2", True),
        ("lvis_v1_val", "instances_val2017", False),
        ("lvis_v1_val", "lvis_v0.5_val", False),
        ("person_keypoints_val2017", "instances_val2017", False),
        ("instances_train", "instances_train_old", False),
        ("interval", "intertest", False),
    ],
)
def test_only_a_data_sets_own_splits_shape_its_list(tmp_path, own, other, has_a_say):
    files = {
        f"annotations/{own}.json": using(2, categories=[(2, "bee")]),
        f"annotations/{other}.json": using(categories=[(1, "ant"), (2, "bee")]),
    }
    result = read(write(tmp_path, files) / f"annotations/{own}.json", "coco")
    assert result.classes == ("ant", "bee")[not has_a_say :]
    assert (other in result.dataset.classes.source) == has_a_say


def test_nor_does_a_file_with_a_splits_name_and_other_classes(tmp_path):
    files = {"train.json": using(categories=[(1, "ant")]), "val.json": using(1, categories=[(1, "cup")])}
    assert read(write(tmp_path, files), "coco", split="val").classes == ("cup",)
    assert read(tmp_path, "coco", split="train+val").classes == ("ant", "cup")


def test_splits_that_number_their_classes_anew_are_joined_by_name(tmp_path):
    files = {
        "train.json": using(categories=[(1, "ant"), (2, "bee"), (3, "cat")]),
        "val.json": using(1, 2, categories=[(1, "cat"), (2, "dog")]),
    }
    val = read(write(tmp_path, files), "coco", split="val")
    assert val.classes == read(tmp_path, "coco").classes == ("ant", "bee", "cat", "dog")
    assert (val.record.classes, val.found) == ([3, 4], [("category_conflict", "note")])


@pytest.mark.parametrize(("preset", "classes"), [("tffrcnn", ("cat", "dog")), ("mmdet", ("dog", "cat"))])
def test_the_order_is_the_frameworks(tmp_path, preset, classes):
    write(tmp_path, {"train.json": using(5, categories=[(5, "dog"), (2, "cat")])})
    result = read(tmp_path, "coco", preset=preset)
    assert (result.classes, result.objects("1")[0][0]) == (classes, "dog")


@pytest.mark.parametrize(
    ("files", "given", "classes", "source"),
    [
        ({"data.yaml": "nc: 2"}, None, ("0", "1"), "data.yaml"),
        ({"data.yaml": "nc: 2"}, ["ant", "bee"], ("ant", "bee"), "data.classes"),
        ({}, ["ant", "bee"], ("ant", "bee"), "data.classes"),
        ({"data.yaml": "nc: 2", "obj.names": "ant\nbee"}, None, ("ant", "bee"), "obj.names"),
        (
            {"hyp.yaml": "lr0: 0.01", "labels/classes.txt": "ant\nbee"},
            None,
            ("ant", "bee"),
            "labels/classes.txt",
        ),
        ({"args.yaml": "epochs: 3", "pets.yaml": "names: [ant, bee]"}, None, ("ant", "bee"), "pets.yaml"),
    ],
)
def test_where_yolos_names_come_from(tmp_path, files, given, classes, source):
    write(tmp_path, files | {"labels/a.txt": "1 .5 .5 .2 .2", **pictures("images/a.jpg")})
    result = read(tmp_path, "yolo", classes=given)
    assert (result.dataset.classes[:2], result.record.classes, result.problems) == (
        (classes, source),
        [2],
        [],
    )


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"classes.txt": "cup\n\npot\npan"}, "line 2 is blank"),
        ({"classes.txt": "cup\npot", "obj.names": "pot\ncup"}, "different lists.*classes.txt, obj.names"),
        ({"data.yaml": "names: [a]", "dataset.yaml": "names: [b]"}, "data.yaml, dataset.yaml"),
        ({}, "data.classes may list them"),
    ],
)
def test_names_that_are_in_doubt_are_refused(tmp_path, files, words):
    with pytest.raises(UsageError, match=words):
        read(write(tmp_path, files | {"a.txt": "0 .5 .5 .2 .2", **pictures("a.jpg")}), "yolo")
