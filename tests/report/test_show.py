"""`rpnprep show`, judged by the pixels that it draws."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor

import rpnprep
from rpnprep.errors import UsageError
from rpnprep.report import drawing, panels
from rpnprep.store.saving import safe_name
from tests.datasets.builders import encode, thing, write, xml
from tests.report.outputs import invoke
from tests.running import run

LIME = (0, 255, 0)


@pytest.fixture
def data(tmp_path):
    """A picture with one lime object, off centre."""
    photo = Image.new("RGB", (200, 100))
    photo.paste(LIME, (20, 30, 80, 70))
    annotation = xml(thing("cat", (21, 31, 80, 70)), thing("dontcare", (151, 11, 190, 40)), size=(200, 100))
    return write(tmp_path / "data", {"Annotations/a.xml": annotation, "JPEGImages/a.png": encode(photo)})


def extent(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def panel_pixels(file, place, size):
    left, top = drawing.GAP + place * (size[0] + drawing.GAP), drawing.GAP + 2 * drawing.LINE
    return np.array(Image.open(file))[top : top + size[1], left : left + size[0]]


@pytest.mark.parametrize("preset", ["tffrcnn", "detectron2"])
@pytest.mark.parametrize(("flipped", "side"), [(False, 400), (True, 400), (True, 150)])
def test_boxes_lie_on_their_objects(data, preset, flipped, side):
    run(data, "out", {"preset": preset, "image.short_sides": [150, 400]})
    invoke("show", "out", "a", "--short-side", side, "--size", 400, "--to", "a.png", *["--flipped"] * flipped)
    pixels = panel_pixels("a.png", 1, (400, 200)).astype(int)
    expected = [240, 60, 360, 140] if flipped else [40, 60, 160, 140]
    # With inclusive pixels, the framework scales the last pixel's number and so cuts a little off the box.
    cut = np.array([0, 0, 1, 1]) * (2 - 200 / side) * (preset == "tffrcnn")
    assert extent((pixels == 255).all(axis=2)) == pytest.approx(expected - cut, abs=0.5)
    assert extent((pixels[..., 1] > 100) & (pixels[..., 0] == 0)) == pytest.approx(expected, abs=3)
    if preset == "tffrcnn":
        area = (panel_pixels("a.png", 0, (400, 200)) == ImageColor.getrgb(panels.PINK)).all(axis=2)
        expected = [20, 20, 100, 80] if flipped else [300, 20, 380, 80]
        assert extent(area) == pytest.approx(expected - cut, abs=0.5)


def test_the_panels_hold_the_stored_boxes(crowds):
    reader = rpnprep.open(crowds)
    record = reader.get("001", short_side=192)
    objects, anchors, top, rois = panels.variant_panels(record, reader.job, reader.classes, top=7, epoch=2)

    def same_boxes(layers, boxes):
        return sorted(np.concatenate([layer.boxes for layer in layers]).tolist()) == sorted(boxes.tolist())

    assert same_boxes(objects.layers, record.gt_boxes)
    assert same_boxes(anchors.layers[:-1], record.anchors()[record.anchor_labels() == 1])
    assert same_boxes(top.layers[:-1], record.proposals()[0][:7])
    assert same_boxes(rois.layers[:-1], record.roi_targets(epoch=2).rois)


def test_without_a_picture_objects_or_proposals(crowds):
    assert "blank background" in invoke("show", crowds, "000")
    assert "has no proposals" in invoke("show", crowds, "003")
    assert "best proposal IoU" in invoke("show", crowds, "001")
    assert Image.open("show-003.png").height < Image.open("show-001.png").height


def test_a_data_set_that_has_moved(data):
    run(data, "out")
    data.rename("moved")
    assert "blank background" in invoke("show", "out", "a")
    assert "blank background" not in invoke("show", "out", "a", "--data", "moved")


def test_wrong_calls_are_explained(data):
    run(data, "out", {"image.flip": False})
    with pytest.raises(UsageError, match=r"no image 'b'.*its first is 'a'"):
        invoke("show", "out", "b")
    with pytest.raises(UsageError, match=r"image\.flip"):
        invoke("show", "out", "a", "--flipped")
    with pytest.raises(UsageError, match="not a file that rpnprep made"):
        invoke("show", "out", "a", "--to", data / "JPEGImages/a.png")


def test_any_id_and_class_gives_a_file_in_this_folder(tmp_path):
    run(write(tmp_path / "data", {"Annotations/夜 景/a..b.xml": xml(thing("猫"))}), "out")
    assert "猫" in invoke("show", "out", "夜 景/a..b")
    assert len(list(Path().glob("show-*.png"))) == 1


def test_safe_names_are_plain_short_and_distinct():
    ids = [
        "000005",
        "a/b",
        "a_b",
        "a b",
        "../../x",
        "C:\\x",
        "猫",
        "犬",
        "x" * 999,
        "x" * 998,
        "\ud800",
        "a\n",
    ]
    names = [safe_name(each) for each in ids]
    assert names[0] == "000005" and len(set(names)) == len(ids)
    assert all(len(name) < 100 and name.isascii() and not set(name) & set("/\\: \n") for name in names)
