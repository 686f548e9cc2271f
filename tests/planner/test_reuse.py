"""A rerun pays only for the pictures that changed."""

import errno
import os
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image, ImageFile

from rpnprep.config import Job, make_job
from rpnprep.errors import RpnprepError
from rpnprep.executor import task
from rpnprep.planner import staleness
from rpnprep.stages import fingerprints, shard
from rpnprep.stages.graph import STAGES
from rpnprep.support import memo
from tests.rpn.modelling import choose
from tests.running import command, table, tables
from tests.workspace import ModelWorkspace

_opened = []
sys.addaudithook(
    lambda event, arguments: _opened and event == "open" and _opened[0].append(str(arguments[0]))
)


@contextmanager
def opened_files():
    _opened.append([])
    try:
        yield _opened[0]
    finally:
        _opened.clear()


def let_the_files_age():
    """A file is vouched for only once a second edit would change its times."""
    time.sleep(2 * memo.TICK_NS / 1e9)


@pytest.mark.parametrize("images", [100, pytest.param(4096, marks=pytest.mark.full)])
def test_new_labels_cost_no_call_and_new_images_one_for_each_variant(tmp_path, images):
    space = ModelWorkspace(tmp_path, images, {"output.shard_size": images // 16})
    assert space.calls_of() == (2 * images, 1)
    some = space.image_ids[::100]
    for image_id in some:
        space.annotate(image_id, version=1)
    assert space.calls_of() == (0, 0)
    assert tables(space.out) == space.fresh()
    for image_id in some:
        space.add(f"{image_id}b")
    assert space.calls_of()[0] == 2 * len(some)
    assert tables(space.out) == space.fresh()


@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        ({"data.classes": ["person", "dog", "cat"]}, 0),
        ({"output.shard_size": 1}, 0),
        ({"boxes.difficult": "drop", "boxes.iou_dtype": "float32", "image.clip_boxes": True}, 0),
        ({"image.flip": False}, 0),
        ({"image.short_sides": [96, 112]}, 24),
        ({"image.max_side": 120}, 14),  # the five square pictures keep their size
        ({"image.pad_to": 48}, 14),
        ({"rpn.source": "counting:second"}, 24),
        ({"rpn.mean": [0, 0, 0]}, 24),
        ({"proposals.nms_threshold": 0.5}, 24),
        ({"anchors.ratios": [1, 2, 3]}, 24),
        ({"boxes.center": "midpoint"}, 24),
    ],
    ids=str,
)
def test_a_setting_costs_only_the_rows_that_it_changes(tmp_path, settings, calls):
    space = ModelWorkspace(tmp_path)
    space.run()
    assert space.calls_of(settings)[0] == calls
    assert tables(space.out) == space.fresh(settings)


def test_a_changed_picture_costs_its_own_variants_even_if_it_keeps_its_size_and_time(model_space):
    let_the_files_age()
    model_space.run()
    before = model_space.picture("0050").stat()
    model_space.make_maps("0050", version=1)
    os.utime(model_space.picture("0050"), ns=(before.st_atime_ns, before.st_mtime_ns))
    let_the_files_age()
    assert model_space.calls_of()[0] == 2
    assert tables(model_space.out) == model_space.fresh()


def test_an_edit_within_the_clocks_tick_is_not_vouched_for(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    changed = (tmp_path / "file").stat().st_ctime_ns
    for age, vouched in (memo.TICK_NS // 2, False), (memo.COARSE_TICK_NS, True):
        monkeypatch.setattr(time, "time_ns", lambda age=age: changed + age)
        assert bool(memo.signature([str(tmp_path / "file")])) == vouched


@pytest.mark.parametrize("kind", ["space", "model_space", "pictures with other names"])
def test_a_rerun_with_nothing_changed_opens_no_input(request, kind):
    space = request.getfixturevalue("space" if kind == "space" else "model_space")
    if " " in kind:
        for image_id in space.image_ids:
            space.picture(image_id).rename(space.picture(f"photo {image_id}"))
            text = space.annotation(image_id).read_text()
            space.annotation(image_id).write_text(
                text.replace("<size>", f"<filename>photo {image_id}</filename><size>")
            )

    def inputs_opened():
        with opened_files() as opened:
            assert space.run().redone == []
        return [name for name in opened if name.endswith((".bmp", ".npz", ".xml"))]

    let_the_files_age()
    space.run()
    assert inputs_opened() == []
    for file in space.folder.glob("[dm]a*/**/*.*"):
        file.touch()
    let_the_files_age()
    assert len(inputs_opened()) >= 24
    assert inputs_opened() == []


def test_a_damaged_memo_only_costs_time(space):
    let_the_files_age()
    space.run()
    file = space.out / staleness.memo_file(1)
    file.write_bytes(file.read_bytes().replace(b"0", b"1"))
    assert space.run().redone == []


@pytest.mark.parametrize("killed", [False, True])
def test_an_interrupted_run_keeps_what_it_paid_for(model_space, monkeypatch, killed):
    """It stops at the seventh picture of the second shard. If it is killed, only its checkpoints remain."""
    if killed:
        save = task._Checkpoints.save
        monkeypatch.setattr(task, "CHECKPOINT_SECONDS", 0)
        monkeypatch.setattr(task._Checkpoints, "save", lambda self: sys.exception() or save(self))
    assert model_space.interrupt(after=1 + 8 + 7)
    assert model_space.calls_of()[0] == 24 - 8 - 6
    assert tables(model_space.out) == model_space.fresh()
    assert not (model_space.out / "_rpnprep/spare").exists()


def test_an_interrupted_split_keeps_its_parents_rows(model_space):
    model_space.run()
    for number in range(6):
        model_space.add(f"0000-{number}")
    assert model_space.interrupt(after=1)
    assert model_space.calls_of()[0] == 12
    assert tables(model_space.out) == model_space.fresh()


def test_an_interrupted_force_is_finished_by_a_plain_rerun(model_space):
    model_space.run()
    assert model_space.interrupt(after=8 + 3, force=True)
    assert model_space.calls_of()[0] == 24 - 8 - 2
    assert model_space.calls_of() == (0, 0)


def out_of_memory(*arguments, **options):
    raise MemoryError


def disk_error(*arguments, **options):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def decoder_out_of_memory(*arguments):
    raise OSError("out of memory when reading image file")


@pytest.mark.parametrize(
    ("kind", "owner", "name", "fault"),
    [
        ("model_space", ImageFile.ImageFile, "load", out_of_memory),
        ("model_space", ImageFile.ImageFile, "load", decoder_out_of_memory),
        ("model_space", Image, "open", disk_error),
        ("model_space", sys.modules["rpnprep.rpn.inputs"], "read_bytes", disk_error),
        ("space", sys.modules["rpnprep.datasets.image_files"], "read_bytes", disk_error),
        ("space", np.lib.npyio, "NpzFile", out_of_memory),
    ],
)
def test_no_failure_of_the_machine_is_stored_as_a_fact_about_the_data(request, cli, kind, owner, name, fault):
    space = request.getfixturevalue(kind)
    expected = space.fresh()
    space.run({"rpn.source": "none", "seed": 1, "image.flip": False})
    with pytest.MonkeyPatch.context() as patch:
        compute = shard.compute_shard

        def on_a_failing_machine(*arguments):
            with pytest.MonkeyPatch.context() as inner:
                inner.setattr(owner, name, fault)
                yield from compute(*arguments)

        patch.setattr(shard, "compute_shard", on_a_failing_machine)
        assert cli("run", *space.arguments("--workers", 0, "--device", "cpu"))[0] == 1
    assert table(space.out, "problems").query("kind != 'object_without_anchor'").empty
    space.run()
    assert tables(space.out) == expected


def test_a_disk_error_while_planning_is_named(space, monkeypatch):
    monkeypatch.setattr("rpnprep.datasets.image_files.read_bytes", disk_error)
    with pytest.raises(RpnprepError, match=r"cannot read .*\.xml: Input/output error"):
        space.run()


def test_every_setting_is_in_a_fingerprint_or_is_listed_as_exempt():
    jobs = [make_job({"proposals.mode": mode}) for mode in ("train", "test")]
    covered = {key for job in jobs for stage in STAGES for key in fingerprints.shared_facts(stage, job, None)}
    others = {
        "layout": "nchw",
        "input_layout": "nhwc",
        "channels": "bgr",
        "mean": [0, 0, 0],
        "std": [1, 1, 1],
        "batch_size": 2,
        "precision": "tf32",
        "passes": "picture",
    }
    usual = {"rpn.source": "json:loads"}
    for name, value in others.items():
        if (
            choose(None, usual | {f"rpn.{name}": value}).source.identity
            != choose(None, usual).source.identity
        ):
            covered.add(f"rpn.{name}")
    assert set(Job.dotted_keys()) - covered == set(fingerprints.EXEMPT)


def test_a_new_setting_with_a_neutral_default_makes_nothing_stale(model_space, monkeypatch):
    model_space.run()
    new, facts, defaults = {"proposals.soft_nms": False}, fingerprints.shared_facts, fingerprints.defaults()
    monkeypatch.setattr(fingerprints, "shared_facts", lambda *arguments: facts(*arguments) | new)
    monkeypatch.setattr(fingerprints, "defaults", lambda: defaults | {"proposals.soft_nms": False})
    assert model_space.run().redone == []
    model_space.annotate("0000", version=1)
    assert model_space.calls_of() == (0, 0)
    new["proposals.soft_nms"] = True
    assert model_space.calls_of()[0] == 24


@pytest.mark.full
def test_a_label_fix_under_a_model_starts_no_ray(model_space):
    assert "on Ray" in command("run", *model_space.arguments()).stdout
    model_space.annotate("0000", version=1)
    done = command("run", model_space.out)
    assert ("in-process" in done.stdout, "0 new, of 24" in done.stdout) == (True, True), done
