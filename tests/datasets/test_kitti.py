import pytest

from rpnprep.errors import UsageError
from rpnprep.ops.ground_truth import DONTCARE, ORDINARY
from rpnprep.support.limits import MAX_OBJECTS
from tests.datasets.builders import kitti, picture, read, write


def read_text(root, content):
    files = {"training/label_2/a.txt": content, "training/image_2/a.png": picture(format="PNG")}
    return read(write(root, files), "kitti")


@pytest.mark.parametrize(
    "content",
    [
        kitti(),
        "\ufeff" + kitti("CAR").replace("\n", "\r\n"),
        "\n  " + kitti().replace(" ", " \t") + "\n\n",
        kitti(box="1e1 +20 040 50.00"),
        kitti().strip() + " 0.93",
        "Car 0 0 0 10 20 40 50",
    ],
)
def test_saved_another_way(tmp_path, content):
    result = read_text(tmp_path, content)
    assert (result.objects("a"), result.problems) == ([("car", (10, 20, 40, 50), ORDINARY)], [])


def test_dontcare_is_no_class_and_names_may_have_spaces(tmp_path):
    result = read_text(tmp_path, kitti("DontCare") + kitti("Traffic Light"))
    assert (result.classes, result.record.kinds) == (("traffic light",), [DONTCARE, ORDINARY])


def test_an_empty_file_is_background(tmp_path):
    result = read_text(tmp_path, "")
    assert (result.record.boxes, result.problems) == ([], [])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (kitti() + "Car 1 2 3 4", "line 2 has 4 values"),
        (kitti().replace(" ", ","), "separated by spaces"),
        (kitti().replace(".", ","), "with a point"),
        (kitti(box="10 nan 40 50"), "line 1: top is 'nan'"),
        ("0 1 " + kitti(), "16 values"),
        (kitti().encode("utf-16"), "not UTF-8"),
        (b"\0" * 80, "NUL bytes"),
        ("x\n" * (MAX_OBJECTS + 1), "limit"),
    ],
    ids=range(8),
)
def test_broken_files_name_the_cause(tmp_path, content, words):
    [problem] = read_text(tmp_path, content).problems
    assert problem.action == "rejection"
    assert words in problem.detail


@pytest.mark.parametrize("given", ["", "object", "object/training", "object/training/label_2"])
def test_official_layout(tmp_path, given):
    read_text(tmp_path / "object", kitti())
    files = {"training/label_2/b.txt": "", "training/calib/a.txt": "P0: 1", "ImageSets/train.txt": "a"}
    write(tmp_path / "object", files)
    result = read(tmp_path / given, "kitti")
    assert (result.dataset.splits, result.record.file) == (("train",), "training/image_2/a.png")


def test_the_test_split_does_not_borrow_training_labels(tmp_path):
    read_text(write(tmp_path, {"ImageSets/test.txt": "a"}), kitti())
    with pytest.raises(UsageError, match="no split 'test'"):
        read(tmp_path, "kitti", split="test")


def test_a_folder_a_split(tmp_path):
    files = {"train/labels/a.txt": kitti(), "train/images/a.jpg": picture(), "val/labels/b.txt": kitti("Bus")}
    result = read(write(tmp_path, files), "kitti")
    assert (result.record.file, result.classes) == ("train/images/a.jpg", ("bus", "car"))
    with pytest.raises(UsageError, match=r"none was matched to an image, such as val/labels/b\.txt"):
        read(tmp_path, "kitti", split="val")


def test_says_what_it_looked_for(tmp_path):
    with pytest.raises(UsageError, match="looked for training/label_2/"):
        read(tmp_path, "kitti")
