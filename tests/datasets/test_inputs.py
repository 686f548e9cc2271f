import json
import os
import pickle
import shutil
import subprocess
import sys

import pytest

from rpnprep.datasets import read_image_files
from rpnprep.datasets.sample import draw_sample
from tests.datasets.builders import coco, picture, read, thing, write, xml


def digests(root, format="voc"):
    dataset = read(root, format).dataset
    return [
        read_image_files(dataset.root, entry).digest()
        for entry in pickle.loads(pickle.dumps(dataset.entries))
    ]


@pytest.mark.parametrize("format", ["voc", "coco", "kitti", "yolo"])
def test_moving_and_touching_change_no_digest(tmp_path, format):
    draw_sample(tmp_path / "here", format, count=2)
    before = digests(tmp_path / "here", format)
    shutil.move(tmp_path / "here", tmp_path / "there")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    assert digests(tmp_path / "there", format) == before
    assert len(set(before)) == 2


def test_whatever_changes_a_record_or_its_problems_changes_the_digest(tmp_path):
    steps = [
        {"Annotations/a.xml": xml(thing()), "ImageSets/Main/trainval.txt": "a"},
        {"Annotations/a.xml": xml(thing("dog"))},
        {"JPEGImages/a.png": b"broken"},
        {"JPEGImages/a.png": picture()},
        {"JPEGImages/a.png": picture((9, 9))},
        {"JPEGImages/a.png": picture(orientation=3)},
        {"JPEGImages/a.jpg": picture(orientation=3)},
        {"ImageSets/Main/trainval.txt": "a\na"},
    ]
    assert len({digests(write(tmp_path, step))[0] for step in steps}) == len(steps)


def test_editing_a_coco_file_changes_only_that_images_digest(tmp_path):
    images = [{}, {"id": 2}]
    before = digests(write(tmp_path, {"a.json": coco({}, {"image_id": 2}, images=images)}), "coco")
    edited = coco({"bbox": [10.0, 20.0, 30.0, 30.0]}, {"image_id": 2, "bbox": [1, 2, 3, 4]}, images=images)
    after = digests(write(tmp_path, {"a.json": json.dumps(json.loads(edited), indent=2)}), "coco")
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False]


def test_renaming_a_yolo_class_changes_the_digest(tmp_path):
    write(tmp_path, {"a.txt": "0 .5 .5 .5 .5", "a.jpg": picture()})
    ant, bee = (digests(write(tmp_path, {"classes.txt": name}), "yolo") for name in ("ant", "bee"))
    assert ant != bee


def test_a_file_that_vanishes_after_listing_is_a_failure_not_an_error(tmp_path):
    dataset = read(write(tmp_path, {"a.xml": xml()})).dataset
    (tmp_path / "a.xml").unlink()
    assert read_image_files(dataset.root, dataset.entries[0]).failure[0] == "missing_annotation"


def test_importing_is_light():
    code = "import sys, rpnprep.datasets; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numba", "pyarrow", "pandas", "lxml", "msgspec", "yaml", "pooch"}.isdisjoint(loaded)
