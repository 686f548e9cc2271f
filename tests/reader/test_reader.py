import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rpnprep
from rpnprep.datasets.sample import draw_sample
from rpnprep.errors import OutputError, UsageError
from tests import oracle
from tests.running import run, stacked, table
from tests.workspace import Workspace

BOX, DELTAS = ("x1", "y1", "x2", "y2"), ("dx", "dy", "dw", "dh")


@pytest.fixture(scope="module", params=["tffrcnn", "detectron2"])
def out(request, tmp_path_factory):
    space = Workspace(
        tmp_path_factory.mktemp("read"), 6, {"preset": request.param, "image.short_sides": [96, 112]}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rpnprep.store.files.ROW_GROUP_BYTES", 5000)
        space.run()
    return space.out


def key(record):
    return record.image_id, record.flipped, record.short_side


def test_by_position_by_id_and_streamed(out):
    reader = rpnprep.open(out)
    keys = [key(record) for record in reader]
    assert sorted(keys) == list(map(key, table(out, "images").itertuples()))
    assert [key(reader.get(*each)) for each in keys] == keys
    assert (len(reader), key(reader[-1]), key(reader[np.int64(5)])) == (24, keys[-1], keys[5])
    for call, error in (
        (lambda: reader[24], IndexError),
        (lambda: reader.get("9", False, 96), KeyError),
        (lambda: reader.get("0000"), ValueError),
    ):
        with pytest.raises(error):
            call()


def test_epoch_0_is_the_stored_draw(out):
    reader = rpnprep.open(out)
    for anchors, rois in zip(
        table(out, "anchor_targets").itertuples(), table(out, "roi_targets").itertuples(), strict=True
    ):
        record = reader.get(*key(anchors))
        assert_array_equal(record.anchor_sample()[:2], [anchors.sample_index, anchors.sample_label])
        stored = stacked(rois, *BOX), rois.label, stacked(rois, *DELTAS), rois.gt, rois.iou, rois.score
        for ours, expected in zip(record.roi_sample(0), stored, strict=True):
            assert_array_equal(ours, expected)


def test_each_epoch_has_its_own_reproducible_draw(out):
    def draws(epoch):
        record = rpnprep.open(out)[3]
        return record.anchor_sample(epoch).index.tobytes(), record.roi_sample(epoch).rois.tobytes()

    assert draws(3) == draws(3)
    assert len({draw for epoch in range(4) for draw in draws(epoch)}) == 8


def test_anchor_targets_on_a_batchs_canvas(out):
    reader = rpnprep.open(out)
    canvas = 192, 224
    for record in reader.for_epoch(2):
        anchors = record.anchors(canvas=canvas)
        inside = oracle.passes_border(
            anchors, np.array([record.resized_height, record.resized_width]), reader.job
        )
        objects = record.gt_boxes, record.gt_difficult, record.dontcare_boxes
        expected, matched, *_ = oracle.anchor_labels(anchors, inside, *objects, reader.job)
        assert len(anchors) > len(record.anchors())
        assert_array_equal(record.anchor_labels(canvas=canvas), expected)
        sample = record.anchor_sample(canvas=canvas)
        assert_array_equal(record.anchor_targets(canvas=canvas).labels[sample.index], expected[sample.index])
        fg = sample.index[sample.labels == 1]
        decoded = record.decode_anchors(sample.deltas[sample.labels == 1], fg, canvas=canvas)
        assert_allclose(decoded[:, :2], record.gt_boxes[matched[fg], :2], atol=1e-3)
    for method in record.anchors, record.anchor_labels:
        with pytest.raises(ValueError, match="the images need"):
            method(canvas=(32, 224))


def test_every_column_of_images_is_a_declared_attribute(out):
    record = rpnprep.open(out)[0]
    for name, cell in record.row("images").items():
        assert name in vars(type(record))
        assert_array_equal(getattr(record, name), cell)


def test_labels_overlaps_and_dense_targets(out):
    reader = rpnprep.open(out)
    for record in reader.for_epoch(2):
        anchors = record.anchors()
        inside = oracle.passes_border(
            anchors, np.array([record.resized_height, record.resized_width]), reader.job
        )
        objects = record.gt_boxes, record.gt_difficult, record.dontcare_boxes
        expected, matched, *_ = oracle.anchor_labels(anchors, inside, *objects, reader.job)
        assert_array_equal(record.anchor_labels(), expected, strict=True)
        assert_array_equal(
            record.overlaps(), oracle.overlaps(anchors, record.gt_boxes, oracle.iou_offset(reader.job))
        )

        (labels, deltas, inner, outer), sample = record.anchor_targets(), record.anchor_sample(epoch=2)
        assert_array_equal(np.flatnonzero(labels >= 0), sample.index)
        assert_array_equal(labels[sample.index], expected[sample.index])
        assert_array_equal(deltas[sample.index], sample.deltas)
        assert_array_equal(inner.all(axis=1), labels == 1)
        assert outer.sum() == pytest.approx(4 * sample.outside_weights.sum())
        pixel, fg = np.array([0, 0, 1, 1]) * reader.job.boxes.inclusive, expected == 1
        assert_allclose(record.decode_anchors(deltas)[fg] - pixel, record.gt_boxes[matched[fg]], atol=1e-3)

        rois, classes, per_class, *_ = record.roi_targets()
        own, gt = per_class.reshape(len(rois), 21, 4)[np.arange(len(rois)), classes], record.roi_sample().gt
        assert_allclose(
            record.decode_rois(rois, own)[gt >= 0] - pixel, record.gt_boxes[gt[gt >= 0]], atol=1e-3
        )


def test_an_epoch_has_one_variant_of_each_image(out):
    reader = rpnprep.open(out)
    epochs = [[key(record) for record in reader.for_epoch(epoch)] for epoch in range(40)]
    assert {tuple(image_id for image_id, *_ in keys) for keys in epochs} == {
        tuple(f"00{n}0" for n in range(6))
    }
    assert len({each for keys in epochs for each in keys}) == len(reader)


def test_memory_is_bounded(out, monkeypatch):
    monkeypatch.setenv("RPNPREP_READER_GB", "0")
    monkeypatch.setattr("rpnprep.reader.rows.DISKLESS_BYTES", 1)
    monkeypatch.setattr("rpnprep.reader.rows.DISKLESS_FILES", 1)
    expected = [record.roi_sample().rois.tobytes() for record in rpnprep.open(out)]
    monkeypatch.setattr("rpnprep.reader.rows.CACHE_BYTES", 1)
    monkeypatch.setattr("rpnprep.reader.rows.OPEN_FILES", 1)
    reader = rpnprep.open(out)
    assert [record.roi_sample().rois.tobytes() for record in reader] == expected
    assert len(reader._rows._decoded._items) == len(reader._rows._files._items) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_readers_and_records_cross_processes(out):
    reader = rpnprep.open(out)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        records = pool.map(reader.__getitem__, [7, 0])
    assert_array_equal(records[0].roi_targets(5).deltas, reader[7].roi_targets(5).deltas)
    assert b"Manifest" not in pickle.dumps(records[1])


@pytest.mark.full
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_as_a_pytorch_data_set(out, start):
    data = pytest.importorskip("torch.utils.data")
    epoch = rpnprep.open(out).for_epoch(1)
    loader = data.DataLoader(
        epoch, 2, shuffle=True, num_workers=2, collate_fn=list, multiprocessing_context=start
    )
    drawn = {key(record): record.anchor_sample().index.tolist() for batch in loader for record in batch}
    assert drawn == {key(record): record.anchor_sample().index.tolist() for record in epoch}


def test_the_picture_matches_the_boxes(tmp_path):
    space = Workspace(tmp_path, 1, {"rpn.source": "none"})
    space.annotate("0000", objects=[("cat", 11, 21, 50, 60, 0)])
    pixels = np.zeros((*space.size("0000"), 3), np.uint8)
    pixels[20:60, 10:50, 0] = 255
    (space.data / "JPEGImages").mkdir()
    Image.fromarray(pixels).save(space.data / "JPEGImages/0000.png")
    space.run()
    for record in rpnprep.open(space.out, data_root=space.data.rename(tmp_path / "moved")):
        rows, cols = np.nonzero(record.image()[..., 0] > 127)
        assert record.image().shape == (record.resized_height, record.resized_width, 3)
        assert_allclose([cols.min(), rows.min(), cols.max(), rows.max()], record.gt_boxes[0], atol=1)
        with pytest.raises(LookupError, match="without an RPN"):
            record.proposals()


def test_refusals_say_which(space, tmp_path):
    with pytest.raises(OutputError, match="not an output"):
        rpnprep.open(space.out)
    space.run(chosen={0})
    with pytest.raises(OutputError, match="unfinished"):
        rpnprep.open(space.out)
    space.run()
    opened = rpnprep.open(space.out)
    space.run({"seed": 1}, out=tmp_path / "other")
    shutil.copy(tmp_path / "other/anchor_targets/shard-00000.parquet", space.out / "anchor_targets")
    for call in lambda: rpnprep.open(space.out), opened[0].anchor_labels:
        with pytest.raises(OutputError, match="mixed"):
            call()
    (space.out / "_rpnprep/manifest.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(OutputError, match="newer format 3"):
        rpnprep.open(space.out)


def test_damage_in_a_large_output_is_met_when_it_is_read(space, monkeypatch):
    space.run()
    file = space.out / "proposals/shard-00000.parquet"
    content = bytearray(file.read_bytes())
    content[2000] ^= 1
    file.write_bytes(content)
    monkeypatch.setattr("rpnprep.store.verify.CHECK_WHOLE_BYTES", 0)
    with pytest.raises(OutputError, match="damaged"):
        rpnprep.open(space.out)[0].proposals()


def test_reading_and_help_load_nothing_heavy(tmp_path):
    run(None, tmp_path)
    script = f"""
import sys, rpnprep, rpnprep.cli
assert not {{"numpy", "pydantic"}} & set(sys.modules)
record = rpnprep.open({str(tmp_path)!r})[0]
record.anchor_targets(1), record.image()
assert not {{"ray", "cupy", "torch", "onnxruntime", "pandas"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("format", "given"), [("coco", "annotations/instances_train.json"), ("yolo", "data.yaml"), ("voc", "..")]
)
def test_a_moved_data_set_is_named_as_for_a_run(tmp_path, format, given):
    draw_sample(tmp_path / "data", format, count=2)
    run(tmp_path / "data", tmp_path / "out", {"data.format": format})
    expected = rpnprep.open(tmp_path / "out")[0].image()
    (tmp_path / "devkit").mkdir()
    moved = (tmp_path / "data").rename(tmp_path / "devkit/VOC2007")
    assert np.array_equal(rpnprep.open(tmp_path / "out", moved / given)[0].image(), expected)
    with pytest.raises(UsageError, match="does not exist"):
        rpnprep.open(tmp_path / "out", tmp_path / "data")


def test_writing_to_a_records_arrays_changes_no_later_read(out):
    reader = rpnprep.open(out)
    before = pickle.dumps([reader[0].gt_class, reader[0].row("anchor_targets"), reader[0].roi_sample()])
    record = reader[0]
    for array in record.gt_class, record.gt_difficult, *record.row("anchor_targets").values():
        if isinstance(array, np.ndarray):
            array[:] = 77
    for again in record, reader[0]:
        assert pickle.dumps([again.gt_class, again.row("anchor_targets"), again.roi_sample()]) == before


@pytest.mark.parametrize("trust_size", ["neither", "annotation"])
def test_a_picture_that_was_replaced_by_one_of_another_size_is_refused(model_space, trust_size):
    model_space.run({"rpn.source": "none", "data.trust_size": trust_size})
    Image.new("RGB", (50, 70)).save(model_space.picture("0000"))
    with pytest.raises(OutputError, match=r"0000\.bmp is 50 x 70, but was 160 x 120"):
        rpnprep.open(model_space.out)[0].image()
    if trust_size == "annotation":
        model_space.run({"rpn.source": "none", "data.trust_size": trust_size})
        assert rpnprep.open(model_space.out)[0].image().shape == (96, 128, 3)
