"""The copies of decoded rows that a reader keeps on disk, once its memory has overflowed."""

import errno
import multiprocessing
import os
import pickle
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rpnprep
from rpnprep.errors import OutputError, Rejection, UsageError
from rpnprep.rpn.folder import MapsFolder
from rpnprep.store.files import ShardFile
from rpnprep.store.tables import VARIANT_TABLES
from rpnprep.support import cache
from tests.workspace import Workspace

DAY = 86400
TODAY, LAST_WEEK, LAST_MONTH = (digit * 32 for digit in "123")  # named as copies are


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One variant has no proposals, so that the tables' rows do not line up."""
    space = Workspace(tmp_path_factory.mktemp("copies"), 8)
    min(space.maps.iterdir()).write_bytes(b"not maps")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rpnprep.store.files.ROW_GROUP_BYTES", 5000)
        space.run()
    return space


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made.out, tmp_path / "out")


@pytest.fixture
def copies(made, tmp_path, monkeypatch):
    """Their folder, for readers whose memory holds one row group."""
    monkeypatch.setenv("RPNPREP_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("RPNPREP_READER_GB", raising=False)
    monkeypatch.setattr("rpnprep.reader.rows.CACHE_BYTES", 1)
    monkeypatch.setattr("rpnprep.store.verify.CHECK_WHOLE_BYTES", 0)
    return tmp_path / "cache/rows"


def cells(record):
    """Every stored cell, with its type."""
    tables = VARIANT_TABLES if record.has_proposals else ("images", "anchor_targets")
    return {
        (table, name): (cell.dtype, cell.tolist()) if isinstance(cell, np.ndarray) else (type(cell), cell)
        for table in tables
        for name, cell in record.row(table).items()
    }


def in_order(out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RPNPREP_READER_GB", "0")
        return [cells(record) for record in rpnprep.open(out)]


def shuffled(out, epochs=3):
    reader = rpnprep.open(out)
    order = np.random.default_rng(0).permutation(epochs * len(reader)) % len(reader)
    read = {position: cells(reader[position]) for position in order}
    return [read[position] for position in range(len(reader))]


def forbid_parquet(monkeypatch):
    monkeypatch.setattr(ShardFile, "__init__", lambda *_: pytest.fail("a Parquet file was opened"))


@pytest.mark.parametrize("format", [1, 2])
def test_a_later_reader_gets_the_same_cells_from_the_copies_alone(out, copies, monkeypatch, format):
    if format == 1:
        (out,) = (path.parent for path in Path(__file__).parents[1].glob("store/format_1/**/_rpnprep"))
    expected = in_order(out)
    assert shuffled(out, 6) == expected
    forbid_parquet(monkeypatch)
    assert shuffled(out, 1) == expected


def test_a_variant_without_proposals_has_none_in_a_copy(out, copies, monkeypatch):
    shuffled(out)
    forbid_parquet(monkeypatch)
    reader = rpnprep.open(out)
    assert [record.has_proposals for record in reader].count(False) == 1
    assert reader.get(reader[5].image_id, reader[5].flipped).gt_boxes.tolist() == reader[5].gt_boxes.tolist()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_workers_that_copy_at_once_leave_one_whole_copy_of_each_file(out, copies, monkeypatch):
    expected = in_order(out)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert pool.map(shuffled, [out] * 3) == [expected] * 3
    reader = rpnprep.open(out)
    assert len(os.listdir(copies)) == len(reader.tables) * len(reader.manifest.shards)
    forbid_parquet(monkeypatch)
    assert [cells(record) for record in pickle.loads(pickle.dumps(reader))] == expected


def test_nothing_is_written_for_a_pass_in_order_or_for_an_output_that_fits(out, copies, monkeypatch):
    monkeypatch.setattr("rpnprep.reader.rows.CACHE_BYTES", 100_000)
    reader = rpnprep.open(out)
    assert [cells(record) for record in reader] == in_order(out)
    assert reader._rows._decoded.has_overflowed
    monkeypatch.setattr("rpnprep.reader.rows.CACHE_BYTES", 1 << 30)
    shuffled(out)
    assert not copies.exists()


@pytest.mark.parametrize("damage", ["a bit of each entry", "offsets", "cut short", "empty", "another's"])
def test_a_damaged_copy_is_never_served_and_is_made_again(out, copies, damage):
    expected = shuffled(out)
    sound = {file: file.read_bytes() for file in copies.iterdir()}
    for (file, content), other in zip(sound.items(), np.roll(list(sound), 1), strict=True):
        flipped = np.frombuffer(content, np.uint8).copy()
        flipped[200::97] ^= 1
        damaged = {
            "a bit of each entry": flipped.tobytes(),
            "offsets": content[8:24] + b"\xff" * 8 + content[24:],
            "cut short": content[:-1],
            "empty": b"",
            "another's": sound[other],
        }
        file.write_bytes(damaged[damage])
    assert [cells(record) for record in rpnprep.open(out)] == expected
    shuffled(out, 6)
    assert {file: file.read_bytes() for file in copies.iterdir()} == sound


def test_an_output_that_was_made_again_is_read_afresh(made, out, copies):
    before = shuffled(out)
    made.run({"seed": 1}, out=out)
    assert shuffled(out) == in_order(out) != before


def test_a_file_that_changed_under_a_reader_is_not_copied_as_the_old_one(made, out, copies):
    expected = in_order(made.out)
    reader = rpnprep.open(out)
    reader[0].row("anchor_targets")  # its file is now open, and stays readable
    made.run({"seed": 1}, out=out)
    for _ in range(4):
        reader[0].row("anchor_targets")
    assert len(os.listdir(copies)) == 1  # of `images`, which has not changed
    assert shuffled(made.out) == expected


def test_a_file_that_gained_a_row_under_a_reader_gives_no_other_variants(space, copies, monkeypatch):
    """A picture that the model raised on is tried again, and the new file has the old one's fingerprint."""
    first, usual = (space.maps / "0000.npz").read_bytes(), MapsFolder._maps

    def failing(source, request):
        return Rejection("model_error", "once") if request.content == first else usual(source, request)

    with monkeypatch.context() as patch:
        patch.setattr(MapsFolder, "_maps", failing)
        space.run()
    monkeypatch.setattr("rpnprep.reader.rows.OPEN_FILES", 1)
    reader = rpnprep.open(space.out)
    assert reader[2].row("proposals")["image_id"] == "0010"
    assert space.run().rpn_rows == 1
    with pytest.raises(OutputError, match=r"proposals/shard-00000\.parquet has changed since"):
        reader[2].row("proposals")


def test_a_damaged_file_is_refused_however_often_it_is_read(out, copies):
    file = out / "anchor_targets/shard-00000.parquet"
    content = bytearray(file.read_bytes())
    content[30] ^= 1
    file.write_bytes(content)
    reader = rpnprep.open(out)
    for _ in range(4):
        with pytest.raises(OutputError, match="damaged"):
            reader[0].row("anchor_targets")


@pytest.mark.parametrize("fault", ["no folder", "full", "no share"])
def test_without_a_disk_reading_goes_on_and_says_so_once(out, copies, monkeypatch, caplog, fault):
    def fill(path, *_):
        path.write_bytes(b"a start")
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "no folder":
        copies.parent.write_text("a file")
    elif fault == "full":
        monkeypatch.setattr("rpnprep.reader.rows.write_copy", fill)
    else:
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    assert shuffled(out) == in_order(out)
    assert caplog.text.count("cannot be kept on disk") == 1
    assert not list(copies.glob("*"))


def test_the_limit_holds_and_copies_in_use_stay(out, copies, monkeypatch):
    monkeypatch.setenv("RPNPREP_READER_GB", "1e-9")  # so the first copy is one too many
    assert shuffled(out) == in_order(out)
    (first,) = copies.iterdir()
    shuffled(out)
    assert list(copies.iterdir()) == [first]


def aged(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


@pytest.mark.parametrize(("gigabytes", "kept"), [("1", {TODAY, LAST_WEEK}), ("0.001", {TODAY})])
def test_what_has_gone_unread_is_removed(out, copies, monkeypatch, gigabytes, kept):
    monkeypatch.setenv("RPNPREP_READER_GB", gigabytes)
    (copies / ".rpnprep-unfinished/part").mkdir(parents=True)
    ages = {TODAY: 0, LAST_WEEK: 7, LAST_MONTH: 30, ".rpnprep-unfinished": 1}
    for name, days in ages.items():
        (copies / name).touch()
        aged(copies / name, days)
    shuffled(out)
    assert ages.keys() & set(os.listdir(copies)) == kept


def test_what_else_lies_in_their_folder_is_left_alone(out, copies):
    (copies / "photos/2019").mkdir(parents=True)
    (copies / "table.csv").touch()
    for name in "photos", "table.csv":
        aged(copies / name, 30)
    shuffled(out)
    assert (copies / "photos/2019").exists() and (copies / "table.csv").exists()


def test_each_user_has_copies_that_no_other_can_read(out, copies, monkeypatch):
    shuffled(out)
    own = set(copies.iterdir())
    assert {file.stat().st_mode & 0o777 for file in own} == {0o600}
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    shuffled(out)
    assert len(set(copies.iterdir()) - own) == len(own)


def test_reading_a_copy_keeps_it(out, copies):
    shuffled(out)
    for file in copies.iterdir():
        aged(file, 30)
    shuffled(out, 1)
    assert all(time.time() - file.stat().st_mtime < DAY for file in copies.iterdir())


@pytest.mark.parametrize("given", ["lots", "-1", "nan"])
def test_a_limit_that_is_no_number_is_refused(out, monkeypatch, given):
    monkeypatch.setenv("RPNPREP_READER_GB", given)
    with pytest.raises(UsageError, match=f"RPNPREP_READER_GB .* '{given}'"):
        rpnprep.open(out)


@pytest.mark.parametrize(
    ("home", "temporary", "chosen"),
    [("ext4", "xfs", "home"), ("nfs4", "xfs", "tmp"), ("lustre", "tmpfs", None)],
)
def test_copies_go_to_a_local_disk(tmp_path, monkeypatch, home, temporary, chosen):
    monkeypatch.delenv("RPNPREP_CACHE", raising=False)
    (tmp_path / "mounts").write_text(f"a / {temporary} rw 0 0\nb {tmp_path}/home {home} rw 0 0\n")
    monkeypatch.setattr(cache, "_MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr(cache, "user_cache_dir", lambda _: tmp_path / "home/cache")
    monkeypatch.setattr(cache, "temporary_cache", lambda: tmp_path / "tmp/cache")
    assert cache.local_cache_dir() == (chosen and tmp_path / chosen / "cache")


def test_no_copies_go_to_a_temporary_cache_that_no_later_process_would_find(tmp_path, monkeypatch):
    monkeypatch.delenv("RPNPREP_CACHE", raising=False)
    (tmp_path / "mounts").write_text(f"a / ext4 rw 0 0\nb {tmp_path}/home nfs4 rw 0 0\n")
    monkeypatch.setattr(cache, "_MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr(cache, "user_cache_dir", lambda _: tmp_path / "home/cache")
    monkeypatch.setattr(cache, "temporary_cache", cache.temporary_cache.__wrapped__)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    usual = tmp_path / f"rpnprep-{os.getuid()}"
    assert cache.local_cache_dir() == usual
    usual.chmod(0o777)
    assert cache.local_cache_dir() is None
