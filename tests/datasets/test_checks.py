"""The checks that all formats share, through VOC files."""

import pytest

from rpnprep.ops.ground_truth import DIFFICULT, DONTCARE, ORDINARY
from tests.datasets.builders import picture, read_xml, thing, xml


@pytest.mark.parametrize(
    ("written", "origin", "box", "repair"),
    [
        ((11, 21, 40, 50), 1, (10, 20, 40, 50), None),
        ((11, 21, 40, 50), 0, (11, 21, 41, 51), None),
        ((1, 1, 100, 80), 1, (0, 0, 100, 80), None),
        ((0, 0, 99, 79), 0, (0, 0, 100, 80), None),
        ((45.75, 21, 60.5, 50), 1, (44.75, 20, 60.5, 50), None),
        ((5, 7, 5, 7), 1, (4, 6, 5, 7), None),
        ((0, 21, 40, 50), 1, (0, 20, 40, 50), "zero_coordinate"),
        ((11, 21, 101, 50), 1, (10, 20, 100, 50), "clipped_box"),
        ((-4, 21, 40, 500), 1, (0, 20, 40, 80), "clipped_box"),
    ],
)
def test_boxes_become_continuous_and_clipped(tmp_path, written, origin, box, repair):
    result = read_xml(tmp_path, xml(thing(box=written)), origin=origin)
    assert result.record.boxes == [box]
    assert result.found == ([(repair, "repair")] if repair else [])


def test_a_zero_suggests_the_origin(tmp_path):
    [problem] = read_xml(tmp_path, xml(thing(box=(3, 0, 9, 9)))).problems
    assert "data.origin = 0" in problem.detail


@pytest.mark.parametrize(
    ("box", "kind", "words"),
    [
        ((53, 9, 7, 26), "inverted_box", "(53, 9, 7, 26)"),
        ((8, 9, 7, 26), "inverted_box", "(8, 9, 7, 26)"),
        ((5, 30, 7, 26), "inverted_box", "ends before"),
        ((101, 9, 120, 26), "outside_box", "100 x 80"),
        ((5, -20, 9, 0), "outside_box", "100 x 80"),
        (("left", 9, 20, 26), "bad_number", "xmin is 'left'"),
        ((1, "NaN", 20, 26), "bad_number", "ymin is 'NaN'"),
        ((1, 2, "1e999", 26), "bad_number", "xmax"),
        ((1, 2, 20, ""), "bad_number", "ymax is missing"),
        (("4,5", 2, 20, 26), "bad_number", "with a point"),
    ],
)
def test_a_bad_box_rejects_its_image_only(tmp_path, box, kind, words):
    result = read_xml(tmp_path, xml(thing(), thing(box=box)), {"Annotations/b.xml": xml(thing())})
    [problem] = result.problems
    assert list(result.records) == ["b"]
    assert problem[:5] == ("a", "Annotations/a.xml", "images", kind, "rejection")
    assert "object 2" in problem.detail
    assert words in problem.detail


def test_a_rejection_lists_every_bad_box_and_no_repairs(tmp_path):
    boxes = (0, 1, 9, 9), (9, 1, 1, 9), (200, 1, 300, 9)
    result = read_xml(tmp_path, xml(*(thing(box=box) for box in boxes)))
    assert result.found == [("inverted_box", "rejection"), ("outside_box", "rejection")]


def test_no_objects_is_background(tmp_path):
    result = read_xml(tmp_path, xml())
    assert (result.record.boxes, result.problems) == ([], [])


def test_kinds(tmp_path):
    content = xml(thing(), thing(extra="<difficult>1</difficult>"), thing("DontCare"))
    record = read_xml(tmp_path, content).record
    assert (record.kinds, record.classes) == ([ORDINARY, DIFFICULT, DONTCARE], [8, 8, 0])


@pytest.mark.parametrize("size", [None, (0, 0), ("", "")])
def test_a_missing_size_comes_from_the_picture(tmp_path, size):
    assert read_xml(tmp_path, xml(thing(), size=size)).found == [("missing_size", "rejection")]
    result = read_xml(tmp_path, xml(thing(), size=size), {"JPEGImages/a.jpg": picture((64, 56))})
    assert (result.record.width, result.record.height) == (64, 56)
    assert result.found == [("missing_size", "repair")]


@pytest.mark.parametrize(
    ("size", "kind"), [((-5, 80), "bad_size"), ((99.5, 80), "bad_size"), ((70_000, 80), "too_large")]
)
def test_impossible_sizes(tmp_path, size, kind):
    assert read_xml(tmp_path, xml(size=size)).found == [(kind, "rejection")]


def test_a_size_unlike_the_header_needs_a_choice(tmp_path):
    files = {"JPEGImages/a.jpg": picture((200, 160))}
    [problem] = read_xml(tmp_path, xml(thing()), files).problems
    assert problem.action == "rejection"
    assert all(words in problem.detail for words in ("100 x 80", "200 x 160", "data.trust_size"))
    for trusted, width in (("annotation", 100), ("picture", 200)):
        result = read_xml(tmp_path, xml(thing()), trust_size=trusted)
        assert (result.record.width, result.found) == (width, [("size_mismatch", "repair")])


@pytest.mark.parametrize(
    ("orientation", "size", "exif", "frame"),
    [
        (6, (80, 100), "auto", (80, 100, 6)),
        (6, (100, 80), "auto", (100, 80, 1)),
        (3, (100, 80), "auto", (100, 80, 3)),
        (3, (100, 80), "raw", (100, 80, 1)),
        (8, None, "auto", (80, 100, 8)),
        (8, None, "raw", (100, 80, 1)),
    ],
)
def test_exif_frame_is_chosen_and_noted(tmp_path, orientation, size, exif, frame):
    files = {"JPEGImages/a.jpg": picture(orientation=orientation)}
    result = read_xml(tmp_path, xml(thing(), size=size), files, exif=exif)
    assert (result.record.width, result.record.height, result.record.orientation) == frame
    assert result.found[0] == ("exif_orientation", "note")
    assert ("raw" if frame[2] == 1 else "displayed") in result.problems[0].detail


def test_a_forced_frame_must_fit_the_size(tmp_path):
    result = read_xml(tmp_path, xml(), {"JPEGImages/a.jpg": picture(orientation=6)}, exif="displayed")
    assert result.found == [("size_mismatch", "rejection")]


def test_a_broken_picture_matters_only_if_its_size_is_needed(tmp_path):
    assert read_xml(tmp_path, xml(), {"JPEGImages/a.jpg": b"<html>"}).found == [("bad_picture", "note")]
    [problem] = read_xml(tmp_path, xml(size=None)).problems
    assert problem.action == "rejection"
    assert "JPEGImages/a.jpg: the picture is not one of JPEG" in problem.detail
    assert str(tmp_path) not in problem.detail


@pytest.mark.parametrize(("size", "orientation"), [((101, 80), None), ((99, 81), None), ((101, 80), 6)])
def test_a_size_off_by_one_pixel_is_a_repair(tmp_path, size, orientation):
    result = read_xml(
        tmp_path, xml(thing(), size=size), {"JPEGImages/a.jpg": picture(orientation=orientation)}
    )
    assert (result.record[3:6], result.found[-1]) == ((100, 80, 1), ("size_mismatch", "repair"))
    assert read_xml(tmp_path, xml(thing(), size=(102, 80))).found == [("size_mismatch", "rejection")]


@pytest.mark.parametrize(("orientation", "size"), [(3, (100, 80)), (2, (100, 80)), (6, (90, 90))])
@pytest.mark.parametrize(("others", "is_raw"), [([(100, 80)], True), ([(80, 100)] * 2 + [(100, 80)], False)])
def test_a_photo_whose_size_fits_both_frames_follows_the_others(tmp_path, orientation, size, others, is_raw):
    files = {"JPEGImages/a.jpg": picture(size, orientation=orientation)}
    for place, stated in enumerate(others):
        files |= {
            f"Annotations/{place}.xml": xml(size=stated),
            f"JPEGImages/{place}.jpg": picture(orientation=8),
        }
    result = read_xml(tmp_path, xml(size=size), files)
    assert result.records["a"].orientation == (1 if is_raw else orientation)
    assert [result.records[str(place)][3:5] for place in range(len(others))] == others
