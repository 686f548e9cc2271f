"""Outputs of other versions, and ours in other readers. format_1/ was written by the first release."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rpnprep
from rpnprep.config import make_job
from rpnprep.errors import OutputError
from rpnprep.rpn.models.running import ModelSource
from rpnprep.store.files import Counts, ShardFile, Stamp, encode
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from rpnprep.store.tables import TABLES
from rpnprep.store.verify import find_faults
from tests.datasets.builders import coco, write
from tests.executor.processes import isolated
from tests.running import manifest, run, table
from tests.store.reading_digests import digests

FORMAT_1 = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FORMAT_1 / "digests.json").read_text())


@pytest.fixture
def old(tmp_path, monkeypatch):
    """The output, with the six pictures that stood for the sample when it was made."""
    sample = shutil.copytree(FORMAT_1 / "sample", tmp_path / "sample")
    monkeypatch.setattr("rpnprep.datasets.open.cached_sample", lambda format: sample)
    return shutil.copytree(FORMAT_1 / "output", tmp_path / "out")


@pytest.fixture
def same_model(old, monkeypatch):
    """The sample's model passes for the one that made the output, as a user's unchanged one would."""
    stamp = ShardFile(Location(old), "proposals/shard-00000.parquet").stamp
    monkeypatch.setattr(ModelSource, "format_1_identity", stamp.fingerprint["RPN"])


@pytest.fixture
def no_model(same_model, monkeypatch):
    monkeypatch.setattr(ModelSource, "_runner", mock.Mock(side_effect=AssertionError("the model was loaded")))


def test_format_1_opens_unchanged(old, cli, tmp_path):
    assert (digests(old), find_faults(Location(old))) == (EXPECTED, [])
    assert rpnprep.open(old, data_root=tmp_path / "sample")[0].image().shape[0] == 600
    assert cli("report", old, "--data", tmp_path / "sample", "--to", tmp_path / "report.html")[0] == 0
    assert "it has format 1" in cli("status", old)[1]


def test_no_default_has_changed_since_format_1(old):
    """Digests leave defaults out, so a changed default would go unseen."""
    then, now = Manifest.require(Location(old)).job.dotted(), make_job().dotted()
    given = {
        "output.shard_size",
        "proposals.train_post_nms",
        "roi_targets.batch_size",
        "anchor_targets.batch_size",
    }
    assert {key for key in now if now[key] != then[key]} == given


def test_a_rerun_brings_format_1_up_to_date_without_the_model(old, cli, no_model):
    status, text = cli("run", old)
    assert (status, "0 new, of 12" in text) == (0, True), text
    manifest = Manifest.require(Location(old))
    assert (manifest.format_version, manifest.version) == (2, rpnprep.__version__)
    assert (digests(old), find_faults(Location(old))) == (EXPECTED, [])
    assert "Every shard is up to date" in cli("run", old)[1]


def test_a_rerun_replaces_the_proposals_of_an_earlier_built_in_model(old, cli):
    status, text = cli("run", old, "--workers", 0)
    assert (status, "12 new, of 12" in text, find_faults(Location(old))) == (0, True, []), text


def test_an_upgrade_with_changes_runs_the_model_only_where_it_must(old, same_model, cli, tmp_path):
    annotation, picture = (
        tmp_path / "sample/Annotations/000001.xml",
        tmp_path / "sample/JPEGImages/000006.jpg",
    )
    annotation.write_text(annotation.read_text().replace("<difficult>0", "<difficult>1"))
    picture.write_bytes(picture.read_bytes() + b" ")  # format 1 can only tell that its shard has changed
    assert "4 new, of 12" in cli("run", old, "--workers", 0)[1]


@pytest.mark.parametrize("every", [4, pytest.param(1, marks=pytest.mark.full)])
def test_an_upgrade_survives_a_kill_at_any_point(old, cli, no_model, every):
    """Every change to the output from the Nth on is lost, as it is to a process that was killed."""

    class Killed(BaseException):
        pass

    for point in itertools.count(0, every):
        shutil.rmtree(old)
        shutil.copytree(FORMAT_1 / "output", old)
        changes = itertools.count()

        def dying(method, point=point, changes=changes):
            def call(*arguments):
                if next(changes) >= point:
                    raise Killed
                return method(*arguments)

            return call

        methods = {name: dying(getattr(Location, name)) for name in ("publish", "remove", "remove_folder")}
        try:
            with mock.patch.multiple(Location, **methods):
                cli("run", old)
            break
        except Killed:
            pass
        for name in "images", "proposals":
            assert not pd.read_parquet(old / name).duplicated(["image_id", "flipped"]).any()
        assert cli("run", old)[0] == 0
        assert (digests(old), find_faults(Location(old))) == (EXPECTED, []), point
    assert point >= 30


@pytest.mark.parametrize(("key", "value"), [("soft_nms", True), ("mode", "dense")])
def test_an_output_with_a_newer_setting_says_so(space, cli, key, value):
    space.run()
    manifest = Manifest.require(Location(space.out))
    manifest.config["proposals"][key] = value
    manifest.model_copy(update={"version": "9.0"}).save(Location(space.out))
    with pytest.raises(OutputError, match=rf"rpnprep 9\.0 with a setting of proposals\.{key}.*upgrade"):
        rpnprep.open(space.out)
    for command in ["status", space.out], ["run", *space.arguments("--replace")]:
        assert "upgrade rpnprep" in cli(*command)[1]


def test_objects_keep_their_sources_ids(tmp_path):
    objects = [
        {"id": 900100448263, "category_id": 90, "area": 12.5},
        {"id": 5, "iscrowd": 1},
        {"id": "a-7", "category_id": 1.0},
        {},
    ]
    write(tmp_path / "coco", {"train.json": coco(*objects, categories=[(90, "dog"), (1, "cat")])})
    result = run(tmp_path / "coco", tmp_path / "out", {"data.format": "coco"})
    for source in table(tmp_path / "out", "images").iloc[1], rpnprep.open(tmp_path / "out")[1]:
        assert source.gt_id.tolist() == ["900100448263", "a-7", "4"]
        assert (source.gt_category_id.tolist(), source.gt_class.tolist()) == (["90", "1", "1"], [2, 1, 1])
        assert source.gt_area.tolist() == [12.5, 900, 900]
    assert manifest(result).category_ids == ("1", "90")


@pytest.mark.parametrize("format", ["voc", "kitti", "yolo"])
def test_formats_without_ids_give_positions_and_their_own_class_labels(tmp_path, format):
    run(None, tmp_path, {"data.format": format, "image.flip": False})
    reader = rpnprep.open(tmp_path)
    for record in reader:
        names = [reader.classes[number - 1] for number in record.gt_class]
        expected = [str(number - 1) for number in record.gt_class] if format == "yolo" else names
        assert [each.lower() for each in record.gt_category_id] == expected
        assert list(map(int, record.gt_id)) == sorted(set(map(int, record.gt_id)))


def test_only_encodings_that_other_readers_know_are_used(space):
    space.run()
    groups = [pq.read_metadata(file).row_group(0) for file in space.out.glob("[air]*/*.parquet")]
    groups += [pq.read_metadata(file).row_group(0) for file in space.out.glob("proposals/*")]
    used = {name for group in groups for n in range(group.num_columns) for name in group.column(n).encodings}
    assert used == {"PLAIN", "RLE", "DELTA_BINARY_PACKED"}


@pytest.mark.parametrize("lengths", [[0] * 4, [0, 0, 0, 99_000], [99_000, 0, 0, 0], [1] * 4, [900_000, 0]])
def test_no_page_of_differences_is_empty(lengths):
    """fastparquet writes out of bounds on such a page, and so crashes now and then."""
    values = np.random.default_rng(0).integers(0, 1 << 20, sum(lengths), np.int32)
    table = pa.table(
        {"fg_index": pa.ListArray.from_arrays(np.cumsum([0, *lengths]).astype(np.int32), values)}
    )
    file = pq.ParquetFile(encode(table, Stamp({}, Counts(), {})))
    assert file.read()["fg_index"].to_pylist() == table["fg_index"].to_pylist()
    filled = all(any(file.read_row_group(n)[0].to_pylist()) for n in range(file.num_row_groups))
    assert ("DELTA_BINARY_PACKED" in file.metadata.row_group(0).column(0).encodings) == filled


READERS = {
    "fastparquet": """
import fastparquet
read = lambda path: fastparquet.ParquetFile(path).to_pandas().to_dict("records")
""",
    "pyspark": """
from pyspark.sql import SparkSession
builder = SparkSession.builder.master("local[1]").config("spark.driver.host", "127.0.0.1")
spark = builder.config("spark.ui.enabled", "false").getOrCreate()
read = lambda path: [row.asDict() for row in spark.read.parquet(path).collect()]
""",
}
COMPARE = """
import sys, numpy, pandas, pyarrow.parquet

def plain(rows):
    cell = lambda value: None if pandas.isna(value) is True else numpy.asarray(value).tolist()
    return sorted(([cell(value) for value in row.values()] for row in rows), key=repr)

for path in sys.argv[1:]:
    expected = pyarrow.parquet.read_table(path).to_pylist()
    assert expected and plain(read(path)) == plain(expected), path
"""


@pytest.mark.full
@pytest.mark.parametrize("reader", READERS)
def test_other_readers_get_the_same_values(tmp_path, monkeypatch, reader):
    pytest.importorskip(reader)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    run(None, tmp_path, {"rpn.source": None, "image.short_sides": [64, 600]})  # no anchor fits 64: a problem
    script = [sys.executable, "-c", READERS[reader] + COMPARE, *(tmp_path / name for name in TABLES)]
    done = subprocess.run(isolated(script, optional=True), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
