"""The small data sets of the reference data's `layouts`, each through a whole run."""

import pandas as pd
import pytest

import rpnprep
from rpnprep.errors import UsageError
from tests import running

pytestmark = pytest.mark.full

CUP = (96, 72, 224, 168)
# Images, objects, images with a picture, and the kinds of problem.
RESULTS = {
    "coco-lvis-beside-coco": (1, 2, 0, ""),
    "coco-roboflow-dummy": (1, 1, 0, "unused_category"),
    "coco-same-name": (1, 3, 0, "same_class_name"),
    "coco-fractions": (0, 0, 0, "not_pixels"),
    "coco-ignore-flag": (1, 1, 0, ""),
    "coco-mmdet-filters": (2, 2, 2, "flawed_object outside_box"),
    "coco-lvis": (1, 1, 1, ""),
    "coco-patch-folders": (2, 2, 2, ""),
    "coco-picture-folder": (1, 1, 1, ""),
    "coco-keypoints-file": (1, 1, 1, ""),
    "coco-same-basename": (2, 2, 0, "ambiguous_picture"),
    "voc-data-and-labels": (2, 2, 2, ""),
    "voc-ann-train": (1, 1, 1, ""),
    "voc-class-split": (1, 1, 0, ""),
    "voc-comment-in-split": (1, 1, 0, ""),
    "voc-size-off-by-one": (1, 1, 1, "size_mismatch"),
    **dict.fromkeys(("yolo-nested-images", "yolo-images-txt", "yolo-nc-only", "yolo-avif"), (2, 2, 2, "")),
    **dict.fromkeys(("yolo-picture-list", "yolo-no-names", "float-tiff"), (1, 1, 1, "")),
    "yolo-orphan-label": (1, 1, 1, "no_picture"),
    "yolo-dup-rows": (1, 1, 1, "duplicate_box"),
    **dict.fromkeys(("yolo-pose-vis", "yolo-six-columns"), (1, 1, 1, "long_rows")),
}
REFUSALS = {
    "coco-two-files": "instances.json, instances_old.json",
    "yolo-blank-name-line": "line 2 is blank",
    "yolo-pose-no-kpt-shape": "polygon or a box .* data.long_rows",
}
SETTINGS = {
    "coco-ignore-flag": {"preset": "mmdet"},
    "coco-mmdet-filters": {"preset": "mmdet"},
    "voc-class-split": {"data.split": "cup_train"},
    "yolo-no-names": {"data.classes": ["cup"]},
}
CLASSES = {
    "coco-lvis-beside-coco": ("acorn", "apron"),
    "coco-roboflow-dummy": ("cup",),
    "coco-same-name": ("crane", "crane (2)", "pot"),
    "coco-mmdet-filters": ("dog", "cat"),
}


def run(shared, name, out):
    data = shared / "data/layouts" / name / ("annotations/lvis_v1_val.json" if "beside" in name else "")
    format = name.partition("-")[0].replace("float", "yolo")
    return running.run(data, out, {"data.format": format, **SETTINGS.get(name, {})})


def test_every_folder_has_a_case(shared):
    assert {each.name for each in (shared / "data/layouts").iterdir() if each.is_dir()} == {
        *RESULTS,
        *REFUSALS,
    }


@pytest.mark.parametrize("name", RESULTS)
def test_read(shared, tmp_path, name):
    result = run(shared, name, tmp_path)
    records = [record for record in rpnprep.open(tmp_path) if not record.flipped]
    kinds = " ".join(sorted(set(pd.read_parquet(tmp_path / "problems").kind)))
    assert (result.images, result.objects, sum(bool(each.file) for each in records), kinds) == RESULTS[name]
    assert (result.ok, result.classes) == (name != "coco-fractions", CLASSES.get(name, result.classes))
    if "long_rows" in kinds:
        box = records[0].gt_boxes[0] / records[0].scale + (0, 0, 1, 1)
        assert box == pytest.approx(CUP)
    if name == "float-tiff":
        assert (records[0].image().min(), records[0].image().max()) == (0, 255)


@pytest.mark.parametrize("name", REFUSALS)
def test_refused(shared, tmp_path, name):
    with pytest.raises(UsageError, match=REFUSALS[name]):
        run(shared, name, tmp_path)
