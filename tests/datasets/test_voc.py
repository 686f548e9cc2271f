import codecs
import os

import pytest

from rpnprep.errors import UsageError
from rpnprep.support.limits import MAX_ANNOTATION_BYTES, MAX_OBJECTS
from tests.datasets.builders import bndbox, picture, read, read_xml, thing, write, xml

CLEAN = xml(thing())


def declared(encoding, text=CLEAN):
    return f'<?xml version="1.0" encoding="{encoding}"?>\n{text}'


SAME = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "utf-16": declared("UTF-16").encode("utf-16"),
    "gbk": declared("GBK", xml("<folder>图片</folder>", thing())).encode("gbk"),
    "blank lines first": "\n\n" + declared("UTF-8"),
    "upper case": CLEAN.upper(),
    "spaces": xml(thing("\n Cat ", (" 11 ", "\n21\n", "40\t", 50))),
    "numbers": xml(thing(box=("11.0", "+21", "4e1", "050")), size=("100.0", "٨٠")),
    "comments": xml("<!-- <object> -->", thing("c<!-- -->at")),
    "cdata": xml(thing("<![CDATA[cat]]>")),
    "doctype": f'<!DOCTYPE annotation SYSTEM "absent.dtd">{CLEAN}',
    "difficult false": xml(thing(extra="<difficult>False</difficult>")),
    "difficult blank": xml(thing(extra="<difficult/>")),
    "parts": xml(thing(extra=f"<part><name>head</name>{bndbox((1, 1, 5, 5))}</part>")),
    "owner": xml("<owner><name>someone</name></owner>", thing()),
    "tag order": "<annotation><object><bndbox><ymax>50</ymax><xmax>40</xmax><ymin>21</ymin><xmin>11</xmin>"
    "</bndbox><name>cat</name></object><size><height>80</height><width>100</width></size></annotation>",
}
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
BROKEN = {
    "truncated": (CLEAN[:90], "not well-formed XML"),
    "empty": ("", "empty"),
    "nul": (b"\0" * 500, "all NUL bytes"),
    "wrong encoding": (declared("UTF-8", xml(thing("café"))).encode("latin-1"), "ncod"),
    "other xml": ("<annotations><image/></annotations>", "<annotations>"),
    "entity": (f'<!DOCTYPE a [<!ENTITY e "cat">]>{xml(thing("&e;"))}', "entities"),
    "outside entity": (f'<!DOCTYPE a [<!ENTITY e SYSTEM "name.txt">]>{xml(thing("&e;"))}', "entities"),
    "undeclared entity": (f'<!DOCTYPE a SYSTEM "absent.dtd">{xml("&e;")}', "ntit"),
    "entity bomb": (f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>{xml(thing("&e12;"))}', "ntit"),
    "deep": (xml("<a>" * 5000, "</a>" * 5000), "depth"),
    "wrapped objects": (xml("<objects>", thing(), "</objects>"), "<objects>"),
    "no name": (xml(f"<object>{bndbox()}</object>"), "no <name>"),
    "blank name": (xml(thing(" ")), "blank"),
    "no box": (xml("<object><name>cat</name></object>"), "no <bndbox>"),
    "corner twice": (CLEAN.replace("<ymin>", "<xmin>1</xmin><ymin>"), "twice"),
    "difficult 2": (xml(thing(extra="<difficult>2</difficult>")), "neither 0 nor 1"),
}


@pytest.mark.parametrize("way", SAME)
def test_saved_another_way(tmp_path, way):
    result = read_xml(tmp_path, SAME[way])
    assert (result.objects("a"), result.problems) == ([("cat", (10, 20, 40, 50), 0)], [])
    assert (result.record.width, result.record.height, len(result.classes)) == (100, 80, 20)


@pytest.mark.parametrize("way", BROKEN)
def test_broken_files_name_the_cause(tmp_path, way):
    content, words = BROKEN[way]
    result = read_xml(tmp_path, content)
    [problem] = result.problems
    assert (result.records, problem.file, problem.action) == ({}, "Annotations/a.xml", "rejection")
    assert words in problem.detail


def test_an_object_may_hold_several_boxes(tmp_path):
    result = read_xml(tmp_path, xml(thing(extra=bndbox((1, 1, 5, 5)))))
    assert result.record.boxes == [(0, 0, 5, 5), (10, 20, 40, 50)]


def test_limits(tmp_path):
    crowded = xml("<object><bndbox/></object>" * (MAX_OBJECTS + 1))
    assert read_xml(tmp_path, crowded).found == [("too_large", "rejection")]
    os.truncate(tmp_path / "Annotations/a.xml", MAX_ANNOTATION_BYTES + 1)
    [problem] = read(tmp_path).problems
    assert f"{MAX_ANNOTATION_BYTES:,}" in problem.detail


def test_a_pipe_is_not_waited_for(tmp_path):
    write(tmp_path, {"Annotations/b.xml": CLEAN})
    os.mkfifo(tmp_path / "Annotations/a.xml")
    assert read(tmp_path).found == [("unreadable", "rejection")]


@pytest.mark.parametrize("name", ["a.jpg", "a.JPG", "a.jpeg", "a.png"])
def test_the_stem_finds_the_picture_before_the_filename(tmp_path, name):
    files = {f"JPEGImages/{name}": picture(), "JPEGImages/other.jpg": picture((9, 9))}
    assert (
        read_xml(tmp_path, xml("<filename>other.jpg</filename>"), files).record.file == f"JPEGImages/{name}"
    )


@pytest.mark.parametrize(
    "tag", ["<filename>x y.png</filename>", "<filename>x y</filename>", r"<path>C:\photos\x y.png</path>"]
)
def test_otherwise_the_file_names_it(tmp_path, tag):
    result = read_xml(tmp_path, xml(tag), {"JPEGImages/x y.png": picture()})
    assert (result.record.file, result.dataset.has_pictures) == ("JPEGImages/x y.png", True)


@pytest.mark.parametrize("name", ["b.jpg", "../outside.jpg"])
def test_but_never_another_images_or_one_outside(tmp_path, name):
    files = dict.fromkeys(["JPEGImages/b.jpg", "JPEGImages/spare.jpg", "../outside.jpg"], picture())
    files["Annotations/b.xml"] = CLEAN
    result = read_xml(tmp_path / "set", xml(f"<filename>{name}</filename>"), files)
    assert result.records["a"].file is None


def year(folder, **splits):
    files = {f"{folder}/Annotations/{name}.xml": CLEAN for ids in splits.values() for name in ids}
    return files | {f"{folder}/ImageSets/Main/{split}.txt": "\n".join(ids) for split, ids in splits.items()}


@pytest.mark.parametrize("given", ["", "VOCdevkit", "VOCdevkit/VOC2007", "VOCdevkit/VOC2007/Annotations"])
@pytest.mark.parametrize("split", [None, "trainval", "TrainVal", "2007_trainval", "07"])
def test_any_folder_near_one_year_gives_the_same_listing(tmp_path, given, split):
    write(tmp_path, year("VOCdevkit/VOC2007", trainval="ba", test="c") | {"stray.xml": "<project/>"})
    dataset = read(tmp_path / given, split=split).dataset
    assert (dataset.root, dataset.splits) == (tmp_path / "VOCdevkit/VOC2007", ("trainval",))
    assert [entry[:2] for entry in dataset.entries] == [
        ("a", "Annotations/a.xml"),
        ("b", "Annotations/b.xml"),
    ]


@pytest.mark.parametrize(
    ("split", "splits", "ids"),
    [
        (None, ("2007_trainval", "2012_trainval"), "abx"),
        ("07+12", ("2007_trainval", "2012_trainval"), "abx"),
        ("2012_trainval + 2007_trainval", ("2007_trainval", "2012_trainval"), "abx"),
        ("test", ("2007_test",), "c"),
        ("2007_train+2007_trainval", ("2007_train", "2007_trainval"), "ab"),
    ],
)
def test_two_years(tmp_path, split, splits, ids):
    write(tmp_path, year("VOC2007", trainval="ab", train="a", test="c") | year("VOC2012", trainval="x"))
    result = read(tmp_path, split=split)
    assert (result.dataset.splits, "".join(result.records), result.problems) == (splits, ids, [])


def test_years_that_share_an_id_keep_both_images(tmp_path):
    result = read(write(tmp_path, year("VOC2007", trainval="ab") | year("VOC2012", trainval="a")))
    assert list(result.records) == ["VOC2007/a", "VOC2012/a", "b"]
    assert [problem.image_id for problem in result.problems] == ["VOC2007/a", "VOC2012/a"]


def test_files_beside_their_pictures(tmp_path):
    files = {"a.xml": CLEAN, "a.jpg": picture(), "._a.xml": b"\0\5"}
    write(tmp_path / "train", files)
    write(tmp_path / "valid", {"b.XML": CLEAN})
    flat, exported = read(tmp_path / "train"), read(tmp_path)
    assert (flat.dataset.splits, flat.record.file, flat.problems) == (("all",), "a.jpg", [])
    assert (exported.dataset.splits, exported.record.file) == (("train",), "train/a.jpg")
    assert list(read(tmp_path, split="all").records) == ["a", "b"]


@pytest.mark.parametrize(
    "lines", ["a\nb", "\ufeffa\r\nb\r\n", "\n a \n\n\tb\n\n", "a\rb\r", "a.jpg\n/data/JPEGImages/b.PNG\n"]
)
def test_split_files_saved_another_way(tmp_path, lines):
    result = read(write(tmp_path, year(".", val="abc") | {"ImageSets/Main/trainval.txt": lines}))
    assert (list(result.records), result.problems) == (["a", "b"], [])


def test_ids_stay_text(tmp_path):
    ids = ["007", "7", "a b", "a.1", "day/1", "猫"]
    result = read(write(tmp_path, year(".", trainval=[*ids, "7"])))
    assert (list(result.records), result.found) == (ids, [("duplicate_id", "repair")])


def test_an_id_without_a_file_is_rejected_and_cannot_reach_outside(tmp_path):
    files = year(".", val="a") | {"ImageSets/Main/trainval.txt": "a\nz\n../outside", "outside.xml": CLEAN}
    result = read(write(tmp_path, files))
    assert (list(result.records), result.found) == (["a"], [("missing_annotation", "rejection")] * 2)


def test_a_file_name_that_is_not_text(tmp_path):
    result = read_xml(tmp_path, CLEAN, {os.fsdecode(b"Annotations/caf\xe9.xml"): CLEAN})
    assert result.found == [("bad_file_name", "rejection")]
    assert result.problems[0].image_id.isascii()


def test_links_are_followed_but_not_upwards_or_twice(tmp_path):
    write(tmp_path, dict.fromkeys(["Annotations/day/a.xml", "more/b.xml", "stray.xml"], CLEAN))
    for name, target in {"again": ".", "up": "..", "alias": "day", "night": "../more"}.items():
        (tmp_path / "Annotations" / name).symlink_to(target)
    assert list(read(tmp_path).records) == ["day/a", "night/b"]


@pytest.mark.parametrize(
    ("given", "split", "words"),
    [
        ("absent", None, "does not exist"),
        ("other", None, "looked for .*Annotations/"),
        ("other/notes.txt", None, "is a file"),
        ("voc", "vall", "no split 'vall'; it has: all, val, gone, none, wide"),
        ("voc", "val+", "no split ''"),
        ("voc", "none", "has no images"),
        ("voc", "gone", "none of its 2 ids has an annotation file, such as 'Annotations/x.xml'"),
        ("voc", "wide", "wide.txt: not UTF-8"),
    ],
)
def test_wrong_calls(tmp_path, given, split, words):
    lists = {"gone.txt": "x\ny", "wide.txt": "a".encode("utf-16")}
    write(tmp_path, year("voc", val="a", none="") | {"other/notes.txt": ""})
    write(tmp_path / "voc/ImageSets/Main", lists)
    with pytest.raises(UsageError, match=words):
        read(tmp_path / given, split=split)


def test_boxes_in_an_unknown_element_are_refused_in_any_letter_case(tmp_path):
    hidden = f"<Objects>{thing().replace('bndbox', 'BndBox')}</Objects>"
    assert read_xml(tmp_path, xml(hidden)).found == [("malformed", "rejection")]
