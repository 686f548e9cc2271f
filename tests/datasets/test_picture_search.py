"""Each image gets its own picture, wherever that is under the root, or none."""

import json

import pytest

from rpnprep.errors import UsageError
from tests.datasets.builders import coco, kitti, pictures, read, write, xml


def naming(*names, key="file_name"):
    return coco(images=[{"id": place, "file_name": None, key: name} for place, name in enumerate(names)])


def search(root, names, on_disk, file="annotations/instances_train.json", others=None, **settings):
    write(root, {file: naming(*names), **pictures(*on_disk), **(others or {})})
    return read(root / file, "coco", **settings)


FOUND = {
    "any folder": (["a.jpg"], ["some/where/a.jpg"], []),
    "several folders": (["a.jpg", "b.jpg"], ["train/a.jpg", "more/part2/b.jpg"], []),
    "objects365": (
        ["images/v1/patch0/a.jpg", "v2/patch1/a.jpg"],
        ["train/patch0/a.jpg", "train/patch1/a.jpg"],
        ["val/patch0/a.jpg"],
    ),
    "the longest end": (
        [r"D:\x\cam1\left\a.jpg"],
        ["p/cam1/left/a.jpg"],
        ["p/cam2/left/a.jpg", "images/a.jpg"],
    ),
    "a url": (["https://example.org/x/my%20a.jpg?token=1/2"], ["x/my a.jpg"], ["y/my a.jpg"]),
    "label studio": (["/data/local-files/?d=set%2Fa.jpg"], ["set/a.jpg"], []),
    "named like the split": (["a.jpg"], ["train_pics/a.jpg"], ["val_pics/a.jpg", "pics/a.jpg"]),
    "the fuller folder": (["a.jpg", "b.jpg"], ["x/a.jpg", "x/b.jpg"], ["w/a.jpg"]),
    "not the masks": (["a.jpg"], ["photos/a.bmp"], ["train_masks/a.png"]),
    "nor masks of the same type": (["a.png"], ["photos/a.png"], ["train_masks/a.png"]),
    "letter case": (["Day/IMG_1.JPG"], ["day/img_1.jpg"], []),
    "composition": (["caf\u00e9.jpg"], ["x/cafe\u0301.jpg"], []),
    "no suffix": (["a.1"], ["x/a.1.jpg"], ["x/a.jpg"]),
    "split anew": (["a.jpg"], ["valid/a.jpg"], []),
}


@pytest.mark.parametrize("case", FOUND)
def test_found(tmp_path, case):
    names, wanted, decoys = FOUND[case]
    result = search(tmp_path, names, wanted + decoys)
    assert (list(result.pictures.values()), result.problems) == (wanted, [])


NOT_ANOTHERS = {
    "another camera's": (["cam1/a.jpg", "cam2/a.jpg", "cam2/b.jpg"], ["x/cam1/a.jpg", "x/cam1/b.jpg"]),
    "of a folder that repeats names": (["a.jpg", "b.jpg"], ["train/a.jpg", "thermal/a.jpg", "thermal/b.jpg"]),
    "of the test split": (["a.jpg", "b.jpg"], ["train/a.jpg", "test/b.jpg"]),
    "of a split that names it": (["a.jpg", "c.jpg"], ["train/a.jpg", "val/c.jpg"]),
    "of the same stem": (["a.jpg", "a.png"], ["train/a.jpg"]),
    "a mask": (["a.jpg", "b.jpg"], ["train/a.jpg", "annotations/panoptic_train/b.png"]),
}


@pytest.mark.parametrize("case", NOT_ANOTHERS)
def test_an_image_without_its_picture_does_not_get_another(tmp_path, case):
    names, on_disk = NOT_ANOTHERS[case]
    result = search(tmp_path, names, on_disk, others={"annotations/instances_val.json": naming("c.jpg")})
    assert list(result.pictures.values()) == [on_disk[0]] + [None] * (len(names) - 1)


def test_lvis_names_its_pictures_by_address(tmp_path):
    document = naming("http://host/train2017/a.jpg", "http://host/val2017/b.jpg", key="coco_url")
    older = json.loads(document)
    older["images"][0]["file_name"] = "COCO_val2014_a.jpg"
    for content in document, json.dumps(older):
        write(
            tmp_path, {"lvis_v1_val.json": content, **pictures("coco/train2017/a.jpg", "coco/val2017/b.jpg")}
        )
        assert list(read(tmp_path, "coco").pictures.values()) == [
            "coco/train2017/a.jpg",
            "coco/val2017/b.jpg",
        ]


@pytest.mark.parametrize("names", [["cam1/a.jpg", "cam2/a.jpg"], ["a.jpg", "a.jpg"]])
def test_two_images_never_share_a_picture(tmp_path, names):
    result = search(tmp_path, names, ["images/a.jpg"])
    assert (result.pictures, result.found) == ({"0": None, "1": None}, [("ambiguous_picture", "note")] * 2)


def test_nor_do_two_voc_files_that_name_one(tmp_path):
    files = dict.fromkeys(["Annotations/a.xml", "Annotations/b.xml"], xml("<filename>x.jpg</filename>"))
    assert read(write(tmp_path, files | pictures("JPEGImages/x.jpg"))).pictures == {"a": None, "b": None}


def test_equally_likely_folders_need_the_setting(tmp_path, monkeypatch):
    result = search(tmp_path / "set", ["a.jpg"], ["left/a.jpg", "right/a.jpg", "../far/a.jpg"])
    assert result.found == [("ambiguous_picture", "note"), ("unmatched_pictures", "note")]
    assert "left/a.jpg or right/a.jpg; data.pictures" in result.problems[0].detail
    monkeypatch.chdir(tmp_path)
    for setting, found in ("right", "right"), ("set/left", "left"), (str(tmp_path / "far"), "../far"):
        assert read(tmp_path / "set", "coco", pictures=setting).record.file == f"{found}/a.jpg"
    with pytest.raises(UsageError, match=r"data\.pictures: 'gone' is not a folder"):
        read(tmp_path / "set", "coco", pictures="gone")


ONE_IMAGE = {
    "voc": {"Annotations/a.xml": xml()},
    "kitti": {"labels/a.txt": kitti()},
    "yolo": {"labels/a.txt": "0 .5 .5 .2 .2", "data.yaml": "train: images/gone\nnames: [cat]"},
    "coco": {"train.json": coco()},
}


@pytest.mark.parametrize("format", ONE_IMAGE)
def test_every_format_finds_them_under_the_root_or_where_the_setting_says(tmp_path, format):
    write(tmp_path / "set", ONE_IMAGE[format] | pictures("shots/day/a.jpg", "../far/a.jpg"))
    assert read(tmp_path / "set", format).record.file == "shots/day/a.jpg"
    assert read(tmp_path / "set", format, pictures="../far").record.file == "../far/a.jpg"


@pytest.mark.parametrize("format", ONE_IMAGE)
def test_pictures_that_match_nothing_are_mentioned(tmp_path, cli, format):
    write(tmp_path, ONE_IMAGE[format] | pictures("shots/z.jpg"))
    for rpn in "none", "builtin":
        assert (
            "such as shots/z.jpg, but none was matched"
            in cli("check", format, "--data", tmp_path, "--rpn", rpn)[1]
        )


def test_voc_takes_neither_a_mask_nor_another_years_picture(tmp_path):
    files = dict.fromkeys([f"VOC{year}/Annotations/a.xml" for year in (2007, 2012)], xml())
    write(tmp_path, files | pictures("VOC2007/SegmentationClass/a.png", "VOC2012/JPEGImages/a.jpg"))
    assert read(tmp_path).pictures == {"VOC2007/a": None, "VOC2012/a": "VOC2012/JPEGImages/a.jpg"}


def test_vocs_folder_tag_settles_a_doubt(tmp_path):
    files = {"xml/a.xml": xml("<folder>right</folder><filename>a.jpg</filename>")}
    result = read(write(tmp_path, files | pictures("left/a.jpg", "right/a.jpg")))
    assert (result.dataset.root, result.record.file, result.problems) == (tmp_path, "right/a.jpg", [])


def test_kitti_takes_neither_a_test_picture_nor_the_other_cameras(tmp_path):
    files = dict.fromkeys(["training/label_2/a.txt", "training/label_2/b.txt"], kitti())
    files |= pictures(
        "training/image_2/a.png", "training/image_3/a.png", "training/image_3/b.png", "testing/image_2/b.png"
    )
    result = read(write(tmp_path, files), "kitti")
    assert (result.pictures, result.found) == ({"a": "training/image_2/a.png"}, [("no_picture", "note")])


@pytest.mark.parametrize(
    ("format", "files", "found"),
    [
        ("voc", {"Annotations/a.jpg.xml": xml()}, "JPEGImages/a.jpg"),
        ("voc", {"VOCdevkit/VOC2007/Annotations/a.xml": xml()}, "shots/a.jpg"),
        (
            "kitti",
            {
                "label_2.zip.d/training/label_2/a.txt": kitti(),
                **pictures("im/testing/image_2/a.png", "im/training/image_3/a.png"),
            },
            "im/training/image_2/a.png",
        ),
        ("yolo", {"train.txt": "/old/pics/a.jpg", "labels/a.txt": "", "classes.txt": "cat"}, "images/a.jpg"),
        (
            "yolo",
            {
                "train.txt": "a",
                "labels/train/a.txt": "",
                "classes.txt": "cat",
                **pictures("images/val/a.jpg"),
            },
            "images/train/a.jpg",
        ),
        ("yolo", {"data.yaml": "train: labels\nnames: [cat]", "labels/a.txt": ""}, "shots/a.jpg"),
        ("coco", {"val.json": coco(), **pictures("images/a.jpg")}, "val_images/a.jpg"),
    ],
)
def test_other_layouts(tmp_path, format, files, found):
    result = read(write(tmp_path, files | pictures(found)), format)
    assert (result.record.file, result.problems) == (found, [])


def test_many_folders_with_the_same_names(tmp_path):
    names = [f"video{video}/frames/{frame}.jpg" for video in range(70) for frame in range(2)]
    result = search(tmp_path, [f"/old/{name}" for name in names], [f"new/{name}" for name in names[1:]])
    assert [result.pictures[str(place)] for place in range(140)] == [
        None,
        *(f"new/{name}" for name in names[1:]),
    ]
