"""Each importer, on files as different tools save them, and on damaged ones."""

import codecs
import collections
import gzip
import json
import os
import pickle
import random
import struct
import sys
import types
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.io import savemat

from rpnprep.config import make_job
from rpnprep.datasets import open_dataset
from rpnprep.errors import Rejection, UsageError
from rpnprep.ops import Rules
from rpnprep.rpn.box_files import spool
from rpnprep.rpn.box_files.formats import coco, parquet
from rpnprep.rpn.resolve import resolve_rpn
from rpnprep.rpn.source import make_request
from tests.box_files import (
    SETTINGS,
    WRITERS,
    Scene,
    cells,
    detectron2,
    frame,
    mmdet,
    results,
    selective_search,
    xywh,
)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return Scene(tmp_path_factory.mktemp("scene"), images=5, boxes=40)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that these small files are read in many parts, as large ones are."""
    monkeypatch.setattr(coco, "PIECE_BYTES", 1500)
    monkeypatch.setattr(parquet, "BOX_ROWS", 70)
    monkeypatch.setattr(parquet, "IMAGE_ROWS", 2)
    monkeypatch.setattr(spool, "HELD_ROWS", 90)
    monkeypatch.setattr(spool, "BUCKETS", 3)


def imported(scene, path):
    """By image id, the boxes in original pixels and their scores, or the rejection."""
    job = make_job(
        SETTINGS | {"data.root": str(scene.data), "rpn.source": str(path), "proposal_file.check": False}
    )
    dataset = open_dataset(job)
    source, found = resolve_rpn(job, dataset).source, {}
    for entry in dataset.entries:
        if (name := source.input_file(entry)) in source.digests:
            size = scene.sizes[int(entry.image_id)]
            request = make_request(source.content(name), 1, False, tuple(size[::-1]), 192, Rules(job))
            (answer,) = source.proposals([request], Rules(job), "cpu")
            back = np.tile(size / request.resized[::-1], 2)
            found[int(entry.image_id)] = (
                answer if isinstance(answer, Rejection) else (answer[0] * back, answer[1])
            )
    return found


def assert_right(scene, path, scores=True):
    found = imported(scene, path)
    assert found.keys() == scene.found.keys()
    for key, (boxes, own) in scene.found.items():
        np.testing.assert_allclose(found[key][0], boxes, atol=1e-3)
        assert (np.diff(found[key][1]) < 0).all()
        if scores:
            np.testing.assert_allclose(found[key][1], own, rtol=1e-6)


def each_entry(change):
    return lambda rows: json.dumps([row | change(row) for row in rows]).encode()


JSON_WAYS = {
    "compact": lambda rows: json.dumps(rows, separators=(",", ":")).encode(),
    "windows": lambda rows: codecs.BOM_UTF8 + json.dumps(rows, indent="\t").replace("\n", "\r\n").encode(),
    "shuffled": lambda rows: json.dumps(random.Random(0).sample(rows, len(rows)), sort_keys=True).encode(),
    "pandas": lambda rows: pd.DataFrame(rows).to_json(orient="records").encode(),
    "float ids": each_entry(lambda row: {"image_id": float(row["image_id"])}),
    "padded ids": each_entry(lambda row: {"image_id": f"{row['image_id']:012}"}),
    "stems": each_entry(lambda row: {"image_id": f"photo{row['image_id']}"}),
    "paths": each_entry(lambda row: {"image_id": rf"C:\sets\train\photo{row['image_id']}.jpg"}),
    "quoted numbers": each_entry(
        lambda row: {"bbox": list(map(str, row["bbox"])), "score": str(row["score"])}
    ),
    "masks": each_entry(lambda row: {"segmentation": {"counts": "a}, {b\\", "size": [1, 2]}, "iou": np.nan}),
    "nested objects": each_entry(
        lambda row: {"parts": [{"a": 1}, {"b": [{}, {}]}] * 9, "note": "é}, {" * 60}
    ),
}


@pytest.mark.parametrize("way", JSON_WAYS)
def test_coco_results_saved_otherwise(scene, tmp_path, way):
    (tmp_path / "p.JSON").write_bytes(JSON_WAYS[way](results(scene.found)))
    assert_right(scene, tmp_path / "p.JSON")


def arrays(change):
    return lambda d: d | {name: list(map(change, d[name])) for name in ("boxes", "objectness_logits")}


PICKLE_WAYS = {
    "float64": arrays(lambda array: array.astype(float)),
    "big-endian": arrays(lambda array: array.astype(">f4")),
    "column-major": arrays(np.asfortranarray),
    "lists": arrays(np.ndarray.tolist),
    "lists of rows": arrays(list),
    "worst first": arrays(lambda array: array[::-1]),
    "stacked": lambda d: {
        name: np.array(value) if name != "bbox_mode" else np.int64(0) for name, value in d.items()
    },
    "object arrays": lambda d: d | {"boxes": cells(d["boxes"]), "ids": np.array(list(map(str, d["ids"])))},
    "scalar ids": lambda d: collections.OrderedDict(d | {"ids": tuple(map(np.int64, d["ids"]))}),
    "int16": lambda d: d | {"boxes": [each.astype(np.int16) for each in d["boxes"]]},
    "xywh": lambda d: d | {"boxes": list(map(xywh, d["boxes"])), "bbox_mode": 1},
    "an id twice": lambda d: {name: value * 2 for name, value in d.items()},
    "old names": lambda d: {
        "indexes": d["ids"],
        "boxes": d["boxes"],
        "scores": [each[:, None] for each in d["objectness_logits"]],
        "cfg": "\u4e2d" * 900,
    },
}


@pytest.mark.parametrize("way", PICKLE_WAYS)
def test_detectron2s_pickle_saved_otherwise(scene, tmp_path, way):
    for protocol in 2, 5:
        (tmp_path / "p.pkl").write_bytes(pickle.dumps(PICKLE_WAYS[way](detectron2(scene.found)), protocol))
        assert_right(scene, tmp_path / "p.pkl")


@pytest.mark.parametrize("protocol", range(6))
def test_mmdets_pickle_in_every_protocol(scene, tmp_path, monkeypatch, protocol):
    name = "mmengine.structures.instance_data"
    kind = type("InstanceData", (), {"__module__": name})
    for module in "mmengine", "mmengine.structures", name:
        monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(InstanceData=kind))
    content = collections.defaultdict(dict)
    for key, fields in mmdet(scene.found).items():
        content[key] = kind()
        vars(content[key]).update(fields, _data_fields=set(fields), _metainfo_fields=set())
    (tmp_path / "p.pickle").write_bytes(pickle.dumps(content, protocol))
    assert_right(scene, tmp_path / "p.pickle")


def test_a_pickle_from_python_2(scene, tmp_path):
    """There, an array's bytes are a string."""

    class Python2(pickle._Pickler):
        def save_bytes(self, data):
            self.write(pickle.BINSTRING + struct.pack("<i", len(data)) + data)

        dispatch = pickle._Pickler.dispatch | {bytes: save_bytes}

    with open(tmp_path / "p.pkl", "wb") as file:
        Python2(file, 2).dump(detectron2(scene.found))
    assert_right(scene, tmp_path / "p.pkl")


@pytest.mark.parametrize("within", [lambda call: call, lambda call: {"ids": cells([call]), "boxes": []}])
def test_a_pickle_runs_nothing(scene, tmp_path, within):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "p.pkl").write_bytes(pickle.dumps(within(Call())))
    with pytest.raises(UsageError, match=r"holds posix\.mkdir, which could run code"):
        imported(scene, tmp_path / "p.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "way", ["row", "column", "double", "stacked", "cells", "text", "numbers", "all_boxes"]
)
def test_a_mat_file_saved_otherwise(scene, tmp_path, way, compressed):
    is_named = way in ("cells", "text", "numbers")
    found = dict(reversed(scene.found.items())) if is_named else scene.found
    boxes = selective_search(found, float if way == "double" else np.uint16)["boxes"]
    content = {
        "options": {"fast": True},
        "all_boxes" if way == "all_boxes" else "boxes": np.stack(boxes) if way == "stacked" else boxes,
        "scores": cells([scores for _, scores in found.values()]),
    }
    if is_named:
        names = [f"{key:06}" for key in found]
        content["images"] = {"cells": cells(names), "text": names, "numbers": list(found)}[way]
    savemat(
        tmp_path / "p.mat", content, do_compression=compressed, oned_as="column" if way == "column" else "row"
    )
    assert_right(scene, tmp_path / "p.mat")


def as_bbox(table):
    return table.assign(bbox=xywh(table[["x1", "y1", "x2", "y2"]].values).tolist())[
        ["image_id", "bbox", "score"]
    ]


PARQUET_WAYS = {
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "other names": lambda table: table.set_axis(
        ["ImageID", "XMin", "y_min", "xmax", "YMAX", "Confidence"], axis=1
    ),
    "indexed": lambda table: table.set_index("image_id"),
    "categories": lambda table: table.astype({"image_id": str}).astype({"image_id": "category"}),
    "other types": lambda table: table.astype({"image_id": float, "x1": "Int32", "y1": str, "x2": np.uint16}),
    "more columns": lambda table: table.assign(id=range(len(table)), label="cat", width=1),
    "sides": lambda t: t.assign(x2=t.x2 - t.x1, y2=t.y2 - t.y1).set_axis(["id", *"xywh", "score"], axis=1),
    "bbox": as_bbox,
    "lists": lambda table: table.groupby("image_id").agg(list),
    "lists of boxes": lambda table: as_bbox(table).groupby("image_id").agg(list),
}


@pytest.mark.parametrize("way", PARQUET_WAYS)
def test_parquet_saved_otherwise(scene, tmp_path, way):
    PARQUET_WAYS[way](frame(scene.found)).to_parquet(
        tmp_path / "p.parquet", row_group_size=50, compression="zstd"
    )
    assert_right(scene, tmp_path / "p.parquet")


def test_a_folder_of_parquet_without_scores_keeps_its_order(scene, tmp_path):
    table = pa.Table.from_pandas(frame(scene.found).drop(columns="score"))
    for part, start in enumerate(range(0, len(table), 55)):
        pq.write_table(table.slice(start, 55), tmp_path / f"part-{part}.parquet")
    (tmp_path / "._part-0.parquet").write_text("from macOS")
    assert_right(scene, tmp_path, scores=False)


def zipped(path, found):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(mmdet(found)))


def text(make):
    return lambda path, found: path.write_text(make(results(found)))


def pickled(make):
    return lambda path, found: path.write_bytes(pickle.dumps(make(detectron2(found))))


def table(make):
    return lambda path, found: make(frame(found)).to_parquet(path)


REFUSED = [
    ("json", text(lambda rows: ""), "not a JSON list"),
    ("json", text(lambda rows: "[]"), "holds no boxes"),
    ("json", text(lambda rows: json.dumps(rows)[:-30]), "cut short"),
    ("json", text(lambda rows: json.dumps({"annotations": rows})), "as annotations and JSON Lines do"),
    ("json", text(lambda rows: json.dumps(rows) * 2), "trailing characters"),
    ("json", text(lambda rows: json.dumps([*rows, {"image_id": 5}])), r"field `bbox` - at `\$\[200\]`"),
    ("json", text(lambda rows: json.dumps([*rows, rows[0] | {"image_id": "05"}])), "both '5' and '05'"),
    ("json", lambda path, found: path.write_text(json.dumps(results(found)), "utf-16"), "in UTF-8"),
    ("pkl", zipped, "as torch.save"),
    ("pkl", lambda path, found: path.write_bytes(gzip.compress(b"")), "gzip"),
    ("pkl", lambda path, found: path.write_bytes(pickle.dumps(mmdet(found)) * 2), "more follows"),
    ("pkl", lambda path, found: path.write_bytes(pickle.dumps(mmdet(found))[:-99]), "ends too soon"),
    ("pkl", pickled(lambda d: d["boxes"]), "no image ids"),
    ("pkl", pickled(lambda d: {"model": {}}), "'model' has no `bboxes`"),
    ("pkl", pickled(lambda d: d | {"ids": d["ids"][1:]}), "4 ids, but not as many"),
    ("pkl", pickled(lambda d: d | {"bbox_mode": 4}), "bbox_mode"),
    ("pkl", pickled(lambda d: d | {"boxes": [each.T for each in d["boxes"]]}), r"shape \(4, 40\)"),
    ("pkl", pickled(lambda d: d | {"boxes": [each[1:] for each in d["boxes"]]}), "39 boxes, but 40 scores"),
    ("mat", lambda path, found: path.write_bytes(b"MATLAB 7.3 MAT-file".ljust(600)), "save it with -v7"),
    ("mat", lambda path, found: savemat(path, {"rois": 1}), "no cell array named `boxes`"),
    ("mat", lambda path, found: savemat(path, {"boxes": found[5][0]}), "not a cell array"),
    ("mat", lambda path, found: savemat(path, selective_search(found) | {"images": ["5"]}), "but 1 names"),
    ("parquet", text(json.dumps), "not readable as Parquet"),
    ("parquet", table(lambda rows: rows.drop(columns="y2")), "needs the columns"),
    ("parquet", table(lambda rows: rows.assign(x1="left")), "Parquet of numbers"),
    ("parquet", table(lambda rows: rows.assign(image_id=rows.image_id.where(rows.index > 0))), "no image_id"),
    ("parquet", table(lambda rows: rows.assign(flipped=False, short_side=600)), "table of an output"),
    ("parquet", lambda path, found: os.mkfifo(path), "not a regular file"),
    ("parquet", lambda path, found: None, "does not exist"),
]


@pytest.mark.parametrize(("suffix", "write", "message"), REFUSED)
def test_what_cannot_be_read_is_named(scene, tmp_path, suffix, write, message):
    write(tmp_path / f"p.{suffix}", scene.found)
    with pytest.raises(UsageError, match=message):
        imported(scene, tmp_path / f"p.{suffix}")


def test_too_many_boxes_for_one_image(scene, monkeypatch):
    monkeypatch.setattr(spool, "MAX_FILE_BOXES", 39)
    with pytest.raises(UsageError, match="image '5' has more boxes than the limit of 39"):
        imported(scene, scene.write("coco"))


def mutated(content, rng):
    at, length = rng.randrange(len(content)), rng.choice([1, 1, 4, 60])
    middle = rng.choice([b"", rng.randbytes(length), content[at : at + length] * 2, bytes(length)])
    return content[:at] if rng.random() < 0.1 else content[:at] + middle + content[at + length :]


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("count", [30, pytest.param(1500, marks=pytest.mark.full)])
def test_a_damaged_file_gives_sound_rows_or_a_named_error(scene, tmp_path, format, count):
    """Only a compressed .mat has a checksum. In the others, a changed digit is just another box."""
    original, rng, refused = scene.write(format), random.Random(format), 0
    path = tmp_path / original.name
    for _ in range(count):
        path.write_bytes(mutated(original.read_bytes(), rng))
        try:
            found = imported(scene, path)
        except UsageError as error:
            assert str(error).startswith(str(path))
            refused += 1
            continue
        if format == "matlab":
            assert_right(scene, path, scores=False)
        for key, answer in found.items():
            if isinstance(answer, Rejection):
                assert answer.kind == "bad_proposals"
            else:
                boxes, scores = answer
                assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:])).all()
                assert (boxes[:, 2:] <= scene.sizes[key] + 1e-3).all()
                assert np.isfinite(scores).all() and (scores[1:] <= scores[:-1]).all()
    assert refused > count / 10
