import pytest

from rpnprep.errors import UsageError
from tests.datasets.builders import picture, read, write

ROW = "1 0.25 0.4375 0.3 0.375\n"
BOX = pytest.approx((10, 20, 40, 50))
YAML = "train: images/train\nnames: [ant, bee]\n"


def read_text(root, content=ROW, yaml=YAML):
    files = {"data.yaml": yaml, "labels/train/a.txt": content, "images/train/a.jpg": picture()}
    return read(write(root, files), "yolo")


@pytest.mark.parametrize(
    "content",
    [
        ROW,
        "\ufeff" + ROW.replace("\n", "\r\n"),
        "\n " + ROW.replace(" ", "\t ") + "\n",
        "1.0e+00 2.5e-01 .4375 +0.3 0.37500",
    ],
    ids=["clean", "windows", "spaces", "numbers"],
)
def test_rows(tmp_path, content):
    result = read_text(tmp_path, content)
    assert (result.objects("a"), result.problems) == ([("bee", BOX, 0)], [])


def test_keypoints_are_not_a_polygon(tmp_path):
    assert read_text(tmp_path, ROW.strip() + " 0.9 0.9", YAML + "kpt_shape: [1, 2]").record.boxes == [BOX]


def test_an_overhang_is_a_repair_unless_it_is_rounding(tmp_path):
    over = read_text(tmp_path, "0 0.5 0.5 1 1.0004")
    assert (over.record.boxes, over.found) == ([(0, 0, 100, 80)], [("clipped_box", "repair")])
    rounded = read_text(tmp_path, "0 0.166666 0.5 0.333333 1")
    assert (rounded.record.boxes[0][0], rounded.found) == (0, [])


@pytest.mark.parametrize(
    ("content", "kind", "words"),
    [
        ("1 25 35 30 30", "not_normalized", "pixels"),
        (ROW + "1 0.5 0.5 0.1", "malformed", "line 2 has 4 values"),
        (ROW.strip() + " -0.9", "malformed", "6 values"),
        ("bee 0.5 0.5 0.1 0.1", "bad_number", "'bee'"),
        ("1 0,5 0,5 0,1 0,1", "bad_number", "with a point"),
        ("1 0.5 nan 0.1 0.1", "bad_number", "'nan'"),
        ("2 0.5 0.5 0.1 0.1", "unknown_class", "number 2"),
        ("-1 0.5 0.5 0.1 0.1", "unknown_class", "number -1"),
        ("0.5 0.5 0.5 0.1 0.1", "unknown_class", "number 0.5"),
        ("1 0.5 0.5 -0.1 0.1", "inverted_box", "ends before"),
    ],
)
def test_bad_rows_name_the_cause(tmp_path, content, kind, words):
    result = read_text(tmp_path, content)
    assert result.found == [(kind, "rejection")]
    assert words in result.problems[0].detail


def test_unpaired_files(tmp_path):
    files = {"images/train/b.png": picture(), "labels/train/c.txt": ROW, "labels/train/classes.txt": "ant"}
    result = read_text(write(tmp_path, files), "")
    assert [record.boxes for record in result.records.values()] == [[], []]
    assert result.found == [("no_label_file", "note"), ("no_picture", "note")]


@pytest.mark.parametrize(
    ("yaml", "classes"),
    [
        ("\ufeff" + YAML.replace("\n", "\r\n"), ("ant", "bee")),
        (YAML.encode("utf-16"), ("ant", "bee")),
        ("Train: images\\train\nval:\ntest: null\nNames:\n  1: bee\n  0: ant\n  7: 猫", ("ant", "bee", "猫")),
        ("train: images/train\nnames: [no, 0028, 1.50, null]", ("no", "0028", "1.50", "null")),
        ("path: /somewhere/else\ntrain: [images/train]\nnames: [a, b]\ndownload: exit 1", ("a", "b")),
        ("train: /content/set/images/train\nnames: [a, b]", ("a", "b")),
        ("names: [a, b]", ("a", "b")),
    ],
)
def test_yaml_saved_another_way(tmp_path, yaml, classes):
    result = read_text(tmp_path, yaml=yaml)
    assert (result.classes, result.record.classes, result.dataset.splits) == (classes, [2], ("train",))


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("yaml", "words"),
    [
        ("names: [a", "not readable as YAML"),
        ("names: !!python/object/apply:builtins.list [[a]]", "never run"),
        ("names: " + "[" * 1000, "nested too deeply"),
        (ALIASES + "names: *a30", "is not text"),
        ('names: ["\\ud800"]', "no character"),
        ("names: {first: a}", "map numbers"),
        ("names: all", "`names` must be"),
        ("names: []", "names no classes"),
        ("#" * (2 << 20), "limit"),
    ],
    ids=range(9),
)
def test_bad_yaml_names_the_cause(tmp_path, yaml, words):
    with pytest.raises(UsageError, match=f"data.yaml.*{words}"):
        read_text(tmp_path, yaml=yaml)


NAMES = "\ufeffant\r\nbee \r\n\r\n"


@pytest.mark.parametrize(
    ("files", "pictures", "labels", "split"),
    [
        (
            {"data.yaml": YAML.replace("images/train", "../train/images")},
            "train/images",
            "train/labels",
            "train",
        ),
        ({"pets.yml": YAML.replace("images/train", "train")}, "train/images", "train/labels", "train"),
        ({"data.yaml": "path: set\n" + YAML}, "set/images/train", "set/labels/train", "train"),
        ({"obj.names": NAMES}, "images", "labels", "all"),
        ({"labels/classes.txt": NAMES}, "Images", "labels", "all"),
        ({"classes.txt": NAMES}, ".", ".", "all"),
        ({"train/_darknet.labels": NAMES}, "train", "train", "train"),
        ({"obj.names": NAMES, "train.txt": "data/obj_data/a.jpg"}, "obj_data", "obj_data", "train"),
        ({"obj.names": NAMES, "train.txt": "./images/x/a.jpg\n"}, "images/x", "labels/x", "train"),
    ],
)
def test_layouts(tmp_path, files, pictures, labels, split):
    result = read(write(tmp_path, files | {f"{pictures}/a.jpg": picture(), f"{labels}/a.txt": ROW}), "yolo")
    assert (result.dataset.splits, result.objects("a"), result.problems) == ((split,), [("bee", BOX, 0)], [])
    assert result.dataset.root / result.record.file == tmp_path / pictures / "a.jpg"


def test_the_yaml_may_be_kept_elsewhere(tmp_path):
    read_text(tmp_path / "set")
    write(tmp_path, {"configs/mine.yaml": "path: ../set\n" + YAML})
    named, found = read(tmp_path / "configs/mine.yaml", "yolo"), read(tmp_path / "set", "yolo")
    assert (named.dataset.root, named.dataset.entries) == (found.dataset.root, found.dataset.entries)


def test_joined_splits_with_the_same_stem_keep_both(tmp_path):
    write(tmp_path, {"images/val/a.jpg": picture(), "labels/val/a.txt": ""})
    read_text(tmp_path, yaml=YAML + "val: images/val")
    assert list(read(tmp_path, "yolo", split="train+val").records) == ["images/train/a", "images/val/a"]


def test_a_split_may_span_data_sets(tmp_path):
    yaml = "train: [images/train, ../more/images/train]\nnames: [ant, bee]"
    with pytest.raises(UsageError, match=r"'\.\./more/images/train' does not exist"):
        read_text(tmp_path / "set", yaml=yaml)
    write(tmp_path / "more", {"images/train/b.jpg": picture(), "labels/train/b.txt": ROW})
    assert list(read(tmp_path / "set", "yolo").records) == ["a", "b"]


def test_a_folder_above_the_root_is_not_listed(tmp_path):
    for place in ("..", tmp_path):
        with pytest.raises(UsageError, match="is above it"):
            read_text(tmp_path / "set", yaml=f"train: {place}\nval: images/train\nnames: [ant, bee]")


def test_wrong_calls(tmp_path):
    with pytest.raises(UsageError, match=r"looked for data\.yaml"):
        read(tmp_path, "yolo")
    with pytest.raises(UsageError, match=r"looked for 'images/train', .*images/SPLIT/"):
        read(write(tmp_path, {"data.yaml": YAML + "val: images/val"}), "yolo")
    with pytest.raises(UsageError, match="'images/train' does not exist"):
        read(write(tmp_path, {"images/val/a.jpg": picture()}), "yolo")
    with pytest.raises(UsageError, match="no picture of 'images/val' has labels"):
        read(tmp_path, "yolo", split="val")


@pytest.mark.parametrize("names", ["cat\ndog", "Number 1\nNumber 2"])
def test_a_number_past_the_list_is_unknown_whatever_the_classes_are_called(tmp_path, names):
    files = {"classes.txt": names, "labels/a.txt": "2 .5 .5 .2 .2", "images/a.jpg": picture()}
    [problem] = read(write(tmp_path, files), "yolo").problems
    assert problem[3:6] == ("unknown_class", "rejection", "class 'number 2' is not in the class list")
