"""Wherever a run is cut short, and whatever is damaged, the next one ends equal to an uninterrupted one."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest

import rpnprep
from rpnprep.errors import OutputError
from rpnprep.executor import worker
from rpnprep.executor.task import run_task
from rpnprep.store import lock
from rpnprep.store.location import Location
from rpnprep.store.verify import find_faults
from tests.running import KEY, rewritten, stamps, tables
from tests.workspace import Workspace

# The real command, killed outright just before its Nth change to the file system. It forks for each N,
# so that the imports are paid once.
KILLER = """
import os, signal, sys
import rpnprep.api.running, rpnprep.stages.shard
from rpnprep.cli import main

rpnprep.ops.nms([], [], 0.5)
for line in sys.stdin:
    if (child := os.fork()) == 0:
        left = int(line)
        def hook(event, arguments):
            global left
            left -= event in ("os.rename", "os.remove") and os.path.exists(arguments[0])
            if left < 0:
                left = 0  # killing is an audited event too
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        sys.stdout = open(os.devnull, "w")
        main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def contents(out):
    return {file.relative_to(out): file.read_bytes() for file in out.glob("*/*.parquet")}


def assert_plain_pandas_is_safe(out):
    for folder in out.iterdir():
        if folder.name != "_rpnprep" and any(folder.iterdir()):
            frame = pd.read_parquet(folder)
            assert not frame.duplicated(None if folder.name == "problems" else KEY).any()


@pytest.mark.parametrize("every", [3, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("scene", ["first run", "split, removal and edit", "replacement"])
def test_a_driver_killed_at_any_point(tmp_path, scene, every):
    space, more = Workspace(tmp_path, images=5, settings={"output.shard_size": 2}), []
    space.out.mkdir()
    if scene == "split, removal and edit":
        (space.maps / "0040.npz").write_text("damaged, and mended below")
        space.run()
        space.remove("0000")
        for image_id in "0011", "0012", "0013", "0040":
            space.add(image_id)
    elif scene == "replacement":
        space.run({"preset": "mmdet", "rpn.source": "none", "output.shard_size": 1})
        more = ["--replace"]
    expected, start = space.fresh(), shutil.copytree(space.out, tmp_path / "start")

    command = [
        sys.executable,
        "-c",
        KILLER,
        "run",
        *space.arguments("--workers", 0, "--device", "cpu", *more),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as killer:
        for point in itertools.count(0, every):
            shutil.rmtree(space.out)
            shutil.copytree(start, space.out)
            print(point, file=killer.stdin, flush=True)
            if int(killer.stdout.readline()) != -signal.SIGKILL:
                break
            assert_plain_pandas_is_safe(space.out)
            if contents(space.out) != contents(start):
                with pytest.raises(OutputError, match="unfinished"):
                    rpnprep.open(space.out)
            space.run(replace=bool(more))
            assert tables(space.out) == expected, point
            assert find_faults(Location(space.out)) == []
            assert not any((space.out / "_rpnprep/unfinished").iterdir())
    assert point >= 15


@pytest.mark.parametrize("flock", [True, False])
def test_a_run_that_lost_its_lock_publishes_nothing(space, cli, monkeypatch, flock):
    """While it computes a shard, its lock goes, and a run with other settings starts and ends."""
    if not flock:
        monkeypatch.setattr(lock, "has_file_locks", lambda folder: False)
    newer, left = {"anchor_targets.fg_threshold": 0.4}, {}

    def overtaken(*arguments):
        monkeypatch.setattr(worker, "run_task", run_task)
        (space.out / lock.LOCK).unlink()
        space.run(newer)
        left.update(stamps(space.out))
        return run_task(*arguments)

    monkeypatch.setattr(worker, "run_task", overtaken)
    status, text = cli("run", *space.arguments("--device", "cpu"))
    assert (status, "no longer holds" in text, stamps(space.out)) == (1, True, left)
    assert (find_faults(Location(space.out)), tables(space.out)) == ([], space.fresh(newer))


def test_what_was_staged_before_a_takeover_cannot_be_published(space):
    """A driver may be paused between checking its lock and publishing."""
    space.run()
    location, name = Location(space.out), "images/shard-00000.parquet"
    staged = location.stage(name, b"stale")
    space.run()
    with pytest.raises(OutputError):
        location.publish(staged, name)


def test_a_full_disk(space, cli, monkeypatch):
    expected, calls = space.fresh(), itertools.count()

    def fsync(descriptor):
        if next(calls) >= 9:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        status, text = cli("run", *space.arguments())
    assert (status, "the disk is full" in text) == (1, True)
    assert_plain_pandas_is_safe(space.out)
    assert not any((space.out / "_rpnprep/unfinished").iterdir())
    assert space.run().redone == [1, 2]
    assert tables(space.out) == expected


def truncate(content):
    return content[: len(content) // 2]


def corrupt(content):
    return content[:40] + bytes([content[40] ^ 1]) + content[41:]


@pytest.mark.parametrize("damage", [truncate, corrupt, lambda content: b"", None])
@pytest.mark.parametrize(
    "name", ["anchor_targets/shard-00001.parquet", "problems/shard-00002-images.parquet"]
)
def test_a_damaged_file_is_found_and_replaced(space, cli, name, damage):
    space.run()
    expected, file = tables(space.out), space.out / name
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(OutputError, match="damaged"):
        rpnprep.open(space.out)
    status, text = cli("verify", space.out)
    assert (status, name in text) == (1, True)
    before = stamps(space.out)
    space.run()
    assert len(rewritten(space.out, before)) <= 2
    assert (tables(space.out), cli("verify", space.out)[0]) == (expected, 0)


def test_a_run_finds_damage_by_itself(space):
    space.run()
    expected, file = tables(space.out), space.out / "proposals/shard-00000.parquet"
    file.write_bytes(corrupt(file.read_bytes()))
    space.run({"roi_targets.jitter": 0.1})
    space.run()
    assert tables(space.out) == expected


def test_a_damaged_manifest_is_named_and_can_be_replaced(space, cli):
    space.run()
    expected, file = tables(space.out), space.out / "_rpnprep/manifest.json"
    file.write_text(file.read_text().replace('"cat"', '"bat"'))
    status, text = cli("run", *space.arguments())
    assert (status, "manifest.json is damaged" in text) == (2, True)
    space.run(replace=True)
    assert tables(space.out) == expected
