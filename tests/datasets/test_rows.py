"""What the numbers of a row mean: YOLO's long rows, units, and each framework's reading of a box."""

import pytest
from PIL import Image

from rpnprep.config import make_job
from rpnprep.errors import UsageError
from rpnprep.geometry.variants import make_variants
from tests.datasets.builders import coco, encode, kitti, pictures, read, thing, write, xml

BOX = "0 0.5 0.5 0.4 0.4"
MIDDLE = pytest.approx((30, 24, 70, 56))
SQUARE = "0 .7 .3 .3 .3 .3 .7 .7 .7"  # the same box; its first four values could be a box too
CORNER = "0 .9 .9 .8 .8 .9 .7 1 .8"  # and these could not


def read_rows(root, *contents, **settings):
    files = {f"{place}.txt": content for place, content in enumerate(contents)}
    files |= pictures(*(f"{place}.jpg" for place in range(len(contents))))
    return read(write(root, files | {"classes.txt": "cat"}), "yolo", **settings)


@pytest.mark.parametrize(
    ("contents", "reading"),
    [
        ([f"{BOX} 0.91"], "a box"),
        ([f"{BOX} 17", BOX], "a box"),
        ([f"{BOX} 0.91 1", f"{BOX} 0.8 2", f"{BOX} 0.8"], "a box"),
        ([f"{BOX} .45 .45 2 .55 .55 2"], "a box"),
        ([f"{BOX} .45 .45 1 0 0 0", f"{BOX} .45 .45 2 .55 .55 2"], "a box"),
        ([BOX + " .45 .45 .9" * 17], "a box"),
        ([SQUARE, CORNER], "a polygon"),
        ([SQUARE, f"{SQUARE} .5 .5"], "a polygon"),
        ([SQUARE, BOX, BOX], "a polygon"),
    ],
)
def test_long_rows_are_decided_for_the_whole_data_set(tmp_path, contents, reading):
    result = read_rows(tmp_path, *contents)
    assert (result.records["0"].boxes, len(result.records)) == ([MIDDLE], len(contents))
    assert result.found == [("long_rows", "note")]
    assert f"read as {reading}" in result.problems[0].detail


@pytest.mark.parametrize(
    ("row", "reading"), [(f"{BOX} .45 .45 .55 .55", "box"), (f"{BOX} 0.9 1", "box"), (SQUARE, "polygon")]
)
def test_rows_that_allow_both_readings_need_the_setting(tmp_path, row, reading):
    with pytest.raises(UsageError, match=r"0\.txt: .* polygon or a box .* keypoints.* set data\.long_rows"):
        read_rows(tmp_path, row)
    result = read_rows(tmp_path, row, long_rows=reading)
    assert (result.record.boxes, result.problems) == ([MIDDLE], [])


@pytest.mark.parametrize(
    "contents",
    [
        [f"{BOX} {BOX}"] + [BOX] * 2,
        [SQUARE] + [f"{BOX} .45 .45 2 .55 .55 2"] * 5,
        [f"{SQUARE} .5"] + [CORNER] * 5,
        ["0 7 0.5 0.5 0.4 0.4"],
        ["0 0.95 0.5 0.5 0.4 0.4"],
        [f"{BOX} -0.78"],
    ],
    ids=["two in one", "a polygon in a pose set", "half a point", "id first", "score first", "an angle"],
)
def test_a_row_that_fits_no_reading_rejects_its_image_only(tmp_path, contents):
    result = read_rows(tmp_path, *contents)
    assert [each[:1] + each[3:5] for each in result.problems if each.image_id] == [
        ("0", "malformed", "rejection")
    ]


def test_a_repeated_yolo_row_is_dropped(tmp_path):
    result = read_rows(tmp_path, f"{BOX}\n0 .5 .5 .40 .40\n0 .5 .5 .2 .2")
    assert ([each.id for each in result.record.origins], result.found) == (
        ["1", "3"],
        [("duplicate_box", "repair")],
    )


@pytest.mark.parametrize(
    ("format", "files", "kind"),
    [
        (
            "coco",
            {"a.json": coco({"bbox": [0.2, 0.2, 0.4, 0.5]}, {"bbox": [0.9, 0.5, 0.2, 1]})},
            "not_pixels",
        ),
        ("voc", {"a.xml": xml(thing(box=(0.2, 0.2, 0.6, 0.7)))}, "not_pixels"),
        ("voc", {"a.xml": xml(thing(box=(0, 0, 1, 1)))}, "not_pixels"),
        ("kitti", {"a.txt": kitti(box="0.2 0.2 0.6 0.7") + kitti("DontCare", "-1 -1 -1 -1")}, "not_pixels"),
        ("yolo", {"a.txt": "0 0.005 0.006 0.004 0.005"}, "not_pixels"),
        ("yolo", {"a.txt": "0 50 50 40 40"}, "not_normalized"),
        ("yolo", {"a.txt": "0 10 10 50 10 30 60"}, "not_normalized"),
    ],
)
@pytest.mark.parametrize("preset", ["tffrcnn", "mmdet"])
def test_boxes_in_the_wrong_unit(tmp_path, format, files, kind, preset):
    write(tmp_path, files | pictures("a.jpg"))
    assert read(tmp_path, format, preset=preset, classes=["cat", "car"]).found == [(kind, "rejection")]


def with_boxes(root, format, boxes, size=(640, 480)):
    """One image for each box. Only KITTI's have pictures."""
    numbered = list(enumerate(boxes))
    if format == "voc":
        return write(root, {f"{n}.xml": xml(thing(box=box), size=size) for n, box in numbered})
    if format == "coco":
        images = [
            {"id": n, "file_name": f"{n}.jpg", "width": size[0], "height": size[1]} for n, _ in numbered
        ]
        objects = [{"image_id": n, "bbox": [x1, y1, x2 - x1, y2 - y1]} for n, (x1, y1, x2, y2) in numbered]
        return write(root, {"a.json": coco(*objects, images=images)})
    write(root, {f"{n}.png": encode(Image.new("L", size)) for n, _ in numbered})
    return write(root, {f"{n}.txt": kitti(box=" ".join(map(str, box))) for n, box in numbered})


PERCENTAGES = 12.5, 40, 100, 87.25


@pytest.mark.parametrize("format", ["voc", "coco", "kitti"])
@pytest.mark.parametrize("images", [8, 300])
def test_percentages_are_refused_unless_they_are_called_pixels(tmp_path, format, images):
    with_boxes(tmp_path, format, [PERCENTAGES] * images, size=(224, 224))
    with pytest.raises(UsageError, match=r'seem to be percentages.* data\.unit = "pixels"'):
        read(tmp_path, format)
    assert len(read(tmp_path, format, unit="pixels").records) == images


@pytest.mark.parametrize("format", ["voc", "coco", "kitti"])
@pytest.mark.parametrize(
    ("boxes", "size"),
    [
        ([PERCENTAGES] * 7, (640, 480)),
        ([PERCENTAGES] * 20, (128, 128)),
        ([PERCENTAGES] * 20 + [(10, 10, 50, 106)], (640, 480)),
    ],
    ids=["few images", "small images", "one box elsewhere"],
)
def test_boxes_in_the_corner_may_be_pixels(tmp_path, format, boxes, size):
    assert len(read(with_boxes(tmp_path, format, boxes, size), format).records) == len(boxes)


def test_many_images_of_fractions_are_not_taken_for_percentages(tmp_path):
    with_boxes(tmp_path, "voc", [(0.2, 0.2, 0.6, 0.7)] * 10)
    assert read(tmp_path).found == [("not_pixels", "rejection")] * 10


def test_a_tiny_box_among_others_is_in_pixels(tmp_path):
    write(tmp_path, {"a.json": coco({"bbox": [0, 0, 1, 1]}, {})})
    assert len(read(tmp_path, "coco").record.boxes) == 2


def as_trained(root, format, preset, **data):
    """The first image's objects in original pixels, and the problems."""
    result = read(root, format, preset=preset, **data)
    job = make_job(
        {"preset": preset, "data": data | {"format": format}, "image.short_sides": 80, "image.flip": False}
    )
    variants, problems = make_variants(list(result.records.values()), job)
    return variants.ground_truth.boxes.tolist(), [each.kind for each in result.problems + problems]


@pytest.mark.parametrize("preset", ["tffrcnn", "py-faster-rcnn"])
def test_the_classic_loaders_truncate_coco_boxes(tmp_path, preset):
    boxes = [10.75, 20.5, 30.5, 30.25], [5.5, 5.5, 0.5, 0.75], [90.5, 70.5, 9.5, 9.5]
    write(tmp_path, {"a.json": coco(*({"bbox": box} for box in boxes))})
    assert as_trained(tmp_path, "coco", preset) == ([[10, 20, 40, 49], [5, 5, 5, 5], [90, 70, 99, 79]], [])


@pytest.mark.parametrize(
    ("annotation", "keeping", "kind"),
    [
        ({"ignore": 1}, "tffrcnn detectron2 torchvision", None),
        ({"area": 0}, "tffrcnn detectron2 torchvision", "flawed_object"),
        ({"segmentation": [[1, 1, 5, 5]]}, "tffrcnn py-faster-rcnn mmdet torchvision", "flawed_object"),
        (
            {"segmentation": [[1, 1], [1, 1, 5, 1, 5, 5]]},
            "tffrcnn py-faster-rcnn mmdet torchvision detectron2",
            None,
        ),
    ],
)
def test_what_each_loader_drops(tmp_path, annotation, keeping, kind):
    write(tmp_path, {"a.json": coco({}, annotation)})
    for preset in "tffrcnn", "py-faster-rcnn", "torchvision", "detectron2", "mmdet":
        boxes, kinds = as_trained(tmp_path, "coco", preset)
        assert (len(boxes), kinds) == ((2, []) if preset in keeping else (1, [kind] if kind else [])), preset


def test_mmdet_drops_a_box_outside_and_measures_one_before_clipping(tmp_path):
    write(tmp_path, {"a.json": coco({"bbox": [99.5, 10, 30, 30]}, {"bbox": [120, 10, 30, 30]})})
    assert as_trained(tmp_path, "coco", "mmdet") == ([[99.5, 10, 100, 40]], ["clipped_box", "outside_box"])


@pytest.mark.parametrize("preset", ["tffrcnn", "torchvision", "detectron2", "mmdet"])
def test_voc_from_0_with_xmax_past_the_box_equals_coco(tmp_path, preset):
    files = {"a.xml": xml(thing(box=(0, 20, 100, 50))), "a.json": coco({"bbox": [0, 20, 100, 30]})}
    voc = as_trained(write(tmp_path, files), "voc", preset, origin=0, inclusive=False)
    assert voc == as_trained(tmp_path, "coco", preset)
    assert "data.inclusive = false" in read(tmp_path, origin=0).problems[0].detail
