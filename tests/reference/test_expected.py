"""Against results that each framework's own code gave on the reference data."""

import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rpnprep
from tests.running import run, stacked, table

pytestmark = pytest.mark.full
BOX, DELTAS = ("x1", "y1", "x2", "y2"), ("dx", "dy", "dw", "dh")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def on(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return {"run.device": request.param}


def paired(out, name, expected):
    ours = {(row.image_id, row.flipped): row for row in table(out, name).itertuples()}
    assert len(ours) == len(expected)
    return [(ours[row.image_id, row.flipped], row) for row in expected.itertuples()]


def check_anchors(out, expected):
    reader = rpnprep.open(out)
    for ours, theirs in paired(out, "anchor_targets", expected):
        record = reader.get(ours.image_id, ours.flipped)
        assert (record.resized_height, record.resized_width) == (theirs.resized_height, theirs.resized_width)
        assert (ours.num_anchors, ours.num_fg, ours.num_bg) == (
            theirs.num_anchors,
            theirs.num_fg,
            theirs.num_bg,
        )
        assert zlib.crc32(record.anchor_labels().tobytes()) == theirs.labels_crc32
        assert ours.fg_index.tolist() == theirs.fg_index.tolist()
        assert np.abs(stacked(ours, *DELTAS) - stacked(theirs, *DELTAS)).max(initial=0) <= 1e-5
        if "fg_gt" in expected:
            assert_array_equal(ours.fg_gt, theirs.fg_gt)
            assert_allclose(
                record.gt_boxes, stacked(theirs, *(f"gt_{name}" for name in BOX)), rtol=0, atol=1e-6
            )


@pytest.mark.parametrize(
    ("data", "split", "name"),
    [("VOC2007", "trainval", "tffrcnn-anchors"), ("hard-cases", "all", "tffrcnn-anchors-hard")],
)
def test_tffrcnn_anchors(shared, tmp_path, on, data, split, name):
    run(shared / "data" / data, tmp_path, on | {"data.split": split})
    check_anchors(tmp_path, pd.read_parquet(shared / f"expected/{name}.parquet"))


@pytest.mark.parametrize("preset", ["detectron2", "mmdet"])
def test_pyramid_anchors(shared, tmp_path, on, preset):
    expected = pd.read_parquet(shared / f"expected/{preset}-anchors.parquet")
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/trainval.txt").write_text("\n".join(expected.image_id.unique()))
    (tmp_path / "Annotations").symlink_to(shared / "data/VOC2007/Annotations")
    run(tmp_path, tmp_path / "out", on | {"preset": preset})
    check_anchors(tmp_path / "out", expected)


def with_maps(shared, out, maps, settings):
    source = {
        "data.split": {"tffrcnn": "maps", "fpn": "maps_fpn"}[maps],
        "rpn.source": str(shared / "data/rpn-maps" / maps),
    }
    run(shared / "data/VOC2007", out, source | settings)


@pytest.mark.parametrize("mode", ["train", "test"])
def test_tffrcnn_proposals(shared, tmp_path, on, mode):
    with_maps(shared, tmp_path, "tffrcnn", on | {"proposals.mode": mode})
    expected = pd.read_parquet(shared / "expected/tffrcnn-proposals.parquet").query("mode == @mode")
    for ours, theirs in paired(tmp_path, "proposals", expected):
        assert_allclose(stacked(ours, *BOX), stacked(theirs, *BOX), rtol=0, atol=1e-2)


def test_tffrcnn_rois(shared, tmp_path, on):
    everything = {
        "roi_targets.add_objects": "off",
        "roi_targets.batch_size": 2000,
        "roi_targets.fg_fraction": 1,
    }
    with_maps(shared, tmp_path, "tffrcnn", on | everything)
    for ours, theirs in paired(
        tmp_path, "roi_targets", pd.read_parquet(shared / "expected/tffrcnn-rois.parquet")
    ):
        assert_array_equal(ours.fg_rank, theirs.fg_rank)
        assert_array_equal(ours.ignore_rank, theirs.ignored_rank)
        assert_array_equal(ours.label[ours.label > 0], theirs.fg_label)
        assert_allclose(stacked(ours, *DELTAS)[ours.label > 0], stacked(theirs, *DELTAS), rtol=0, atol=1e-5)


def test_detectron2_proposals(shared, tmp_path, on):
    with_maps(shared, tmp_path, "fpn", on | {"preset": "detectron2", "image.flip": False})
    expected = pd.read_parquet(shared / "expected/detectron2-proposals.parquet")
    for ours, theirs in paired(tmp_path, "proposals", expected):
        assert_allclose(ours.score, theirs.score, rtol=0, atol=1e-6)
        distances = np.abs(stacked(ours, *BOX)[:, None] - stacked(theirs, *BOX)).max(axis=2)
        distances[ours.score[:, None] != ours.score] = np.inf  # only equal scores may change places
        assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) <= 1e-2
