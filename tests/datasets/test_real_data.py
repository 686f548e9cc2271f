"""Public data sets, and files as labelling tools write them."""

import json
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from rpnprep.config import make_job
from rpnprep.datasets.formats.voc import VOC_CLASSES
from rpnprep.geometry.variants import make_variants
from rpnprep.ops.ground_truth import CROWD, DIFFICULT, DONTCARE, ORDINARY
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.stages.shard import compute_shard
from tests.datasets.builders import read

pytestmark = pytest.mark.full


def kinds(result):
    return Counter(kind for record in result.records.values() for kind in record.kinds)


@pytest.mark.parametrize(("split", "images", "ordinary"), [("trainval", 5011, 12608), ("test", 4952, 12032)])
def test_voc2007_has_the_official_counts(shared, split, images, ordinary):
    result = read(shared / "data/VOC2007", split=split)
    assert (len(result.records), kinds(result)[ORDINARY], result.classes) == (images, ordinary, VOC_CLASSES)


@pytest.mark.parametrize(
    ("dialect", "problems"),
    [
        ("cvat", {}),
        ("labelimg", {}),
        ("roboflow", {}),
        ("voc2012", {}),
        ("zero-based", {}),
        ("zero-size", {"missing_size": 8}),
        ("no-size", {"missing_size": 8, "malformed": 1}),
    ],
)
def test_dialects_equal_a_plain_reading(shared, dialect, problems):
    origin = int(dialect != "zero-based")
    result = read(shared / "data/voc-dialects" / dialect, origin=origin)
    assert Counter(problem.kind for problem in result.problems) == problems
    assert len(result.records) + len(result.problems) == len(result.dataset.entries)
    for image_id, record in result.records.items():
        expected = []
        for each in ElementTree.parse(result.dataset.root / record.annotation).findall("object"):
            name = each.findtext("name").lower()
            x1, y1, x2, y2 = (
                float(each.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")
            )
            box = pytest.approx((x1 - origin, y1 - origin, x2 + 1 - origin, y2 + 1 - origin))
            kind = DIFFICULT if each.findtext("difficult") == "1" else ORDINARY
            expected.append((name, box, DONTCARE if name == "dontcare" else kind))
        assert result.objects(image_id) == expected


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_the_same_boxes_in_three_formats(shared, format):
    voc, other = (read(shared / "data/same-boxes", name) for name in ("voc", format))
    assert (kinds(voc).total(), kinds(other).total(), voc.problems, other.problems) == (273, 273, [], [])
    for image_id, record in other.records.items():
        remaining = [each[:2] for each in voc.objects(Path(record.file).stem)]
        for name, box, _ in other.objects(image_id):
            remaining.remove((name, pytest.approx(box, abs=1.001)))
        assert not remaining


def test_coco_equals_pycocotools(shared):
    reference = pytest.importorskip("pycocotools.coco").COCO(
        shared / "data/coco/annotations/instances_val2017.json"
    )
    result = read(shared / "data/coco", "coco")
    assert (len(result.records), len(result.classes), result.problems) == (50, 80, [])
    assert kinds(result)[CROWD] > 0
    for image_id in reference.imgs:
        assert result.objects(str(image_id)) == [
            (reference.cats[each["category_id"]]["name"], pytest.approx((x, y, x + w, y + h)), kind)
            for each in reference.imgToAnns[image_id]
            for x, y, w, h, kind in [(*each["bbox"], CROWD if each["iscrowd"] else ORDINARY)]
        ]


@pytest.mark.parametrize("preset", ["tffrcnn", "py-faster-rcnn"])
def test_coco_under_the_classic_presets_is_in_whole_pixels(shared, preset):
    """Their loader ends a box at x + width - 1, inside the image, and keeps the corners as integers."""
    document = json.loads((shared / "data/coco/annotations/instances_val2017.json").read_text())
    records = list(read(shared / "data/coco", "coco", preset=preset).records.values())
    job = make_job({"preset": preset, "data.format": "coco", "boxes.crowd": "keep", "image.flip": False})
    variants, _ = make_variants(records, job)
    expected = [
        np.array(
            [x, y, min(x + max(w - 1, 0), record.width - 1), min(y + max(h - 1, 0), record.height - 1)]
        ).astype(int)
        * scale
        for record, scale in zip(records, variants.scale, strict=True)
        for x, y, w, h in (
            each["bbox"] for each in document["annotations"] if str(each["image_id"]) == record.image_id
        )
    ]
    np.testing.assert_array_equal(variants.ground_truth.boxes, np.array(expected, np.float32))


def test_kitti(shared):
    result = read(shared / "data/kitti", "kitti")
    assert (len(result.records), kinds(result).total(), result.problems) == (4, 29, [])
    assert result.objects("000004")[1:3] == [
        ("car", (365.14, 184.54, 406.11, 205.20), ORDINARY),
        ("dontcare", (402.27, 166.69, 477.31, 197.98), DONTCARE),
    ]


@pytest.mark.parametrize(("format", "setting"), [("coco", "boxes.crowd"), ("kitti", "boxes.dontcare")])
def test_dontcare_areas_are_kept_out_of_the_background(shared, format, setting):
    result = read(shared / "data" / format, format)

    def background(settings):
        # KITTI's areas are too small to cover half of a VOC anchor, so there are smaller anchors too.
        job = make_job({"data.format": format, "anchors.scales": [1, 2, 8], **settings})
        resolved = ResolvedJob(job, result.dataset.root, result.classes, None, "cpu")
        [made] = compute_shard(resolved, result.dataset.entries, ("anchor_targets",))
        return sum(made.table["num_bg"].to_pylist())

    assert background({}) < background({setting: "drop"})
