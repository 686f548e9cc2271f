"""The job from Python, as a notebook or a trainer would call it."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest

import rpnprep
from rpnprep.errors import RpnprepError, UsageError
from tests.running import tables


def arguments(space):
    return {"data": space.data, "out": space.out, "settings": space.settings}


def test_run_status_verify_and_export(space, tmp_path, cli, capsys, caplog, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "queue.py").write_text(
        "raise ImportError('the current folder is not on the caller\\'s path')"
    )
    monkeypatch.setattr(logging.getLogger("rpnprep"), "propagate", True)
    space.annotation("0050").write_text("<annotation>")
    assert [each.tables["images"] for each in rpnprep.status("voc", **arguments(space)).stale] == ["new"] * 3
    result = rpnprep.run("voc", **arguments(space), workers=np.int64(0), progress=True)
    assert (result.ok, result.state, result.redone, result.images) == (False, "complete", [0, 1, 2], 11)
    assert (result.tables["proposals"].rows, result.problems[0].listed[0].image_id) == (22, "0050")
    assert ("0/12" in capsys.readouterr().err, "lacks some images" in caplog.text) == (True, True)
    assert set(json.loads(cli("run", space.out, "--json")[1])) == {each.name for each in fields(result)}

    space.annotate("0050")
    with ThreadPoolExecutor(1) as pool:  # not the main thread, where alone signal handlers can be set
        result = pool.submit(rpnprep.run, space.out, settings={"seed": 3}).result()
    assert (result.ok, result.rpn_rows) == (True, 2)
    assert tables(space.out) == space.fresh({"seed": 3})
    assert rpnprep.verify(space.out).sound
    exported = rpnprep.export(space.out, "detectron2", tmp_path / "boxes.pkl")
    assert (exported.images, os.path.exists(exported.file)) == (12, True)
    (space.out / "images/shard-00001.parquet").unlink()
    assert [fault.kind for fault in rpnprep.verify(space.out).faults] == ["missing"]


def test_check(space):
    space.annotate("0000", objects=[("emu", 1, 1, 20, 20, 0), ("emu", 9, 9, 0, 0, 0)])
    space.annotate("0010", objects=[("emu", 1, 1, 40, 40, 0)])
    result = rpnprep.check("voc", data=space.data, settings=space.settings)
    assert (result.ok, result.images, result.usable) == (False, 12, 11)
    assert (result.classes["emu"], result.problems[0].kind) == (
        {"small": 0, "medium": 1, "large": 0},
        "inverted_box",
    )


def test_errors_keep_their_type_and_words(space):
    with pytest.raises(UsageError, match=r"did you mean image\.flip"):
        rpnprep.run("voc", settings={"flip": False})
    with pytest.raises(UsageError, match="module:callable"):
        rpnprep.run("voc", rpn=lambda batch: batch)
    for shards in [], [False, True], 0, "0,1":
        with pytest.raises(UsageError, match="shard numbers"):
            rpnprep.run("voc", shards=shards)
    space.run()
    with pytest.raises(UsageError, match="one of detectron2, mmdet, coco"):
        rpnprep.export(space.out, "voc")


def test_a_model_that_crashes_does_not_take_the_caller_with_it(model_space):
    (model_space.folder / "counting.py").write_text("import os\nos._exit(9)")
    with pytest.raises(RpnprepError, match="ended unexpectedly, with status 9"):
        rpnprep.run("voc", **arguments(model_space))


def test_the_childs_log_reaches_the_callers_handlers(space, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rpnprep"), "propagate", True)
    with caplog.at_level(logging.DEBUG, "rpnprep"):
        rpnprep.run("voc", **arguments(space), workers=0)
    assert "shard 2: images" in caplog.text


STATE = """
import json, logging, os, signal, sys, threading
import rpnprep

def state():
    logger = logging.getLogger("rpnprep")
    return (
        dict(os.environ), list(sys.path), os.getcwd(), sys.excepthook, sys.stdout, threading.active_count(),
        [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)],
        list(logger.handlers), logger.level, logger.propagate, list(logging.root.handlers),
        {"ray", "counting", "onnxruntime", "torch"} & set(sys.modules),
    )

given, before = json.loads(sys.argv[1]), state()
out, workers = given.pop("out"), given.pop("workers")
assert rpnprep.check("voc", **given).ok
assert rpnprep.run("voc", **given, out=out, workers=workers).rpn_rows == 24
assert rpnprep.status(out).up_to_date and rpnprep.verify(out).sound
rpnprep.export(out, "mmdet", out + ".pkl")
assert state() == before, [pair for pair in zip(before, state()) if pair[0] != pair[1]]
"""


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.full)])
def test_the_callers_process_is_left_as_it_was(model_space, workers):
    given = json.dumps(arguments(model_space) | {"workers": workers}, default=str)
    done = subprocess.run([sys.executable, "-c", STATE, given], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_job_stops_with_its_caller_and_keeps_its_work(model_space, stop):
    waiting = model_space.folder / "waiting"
    with open(model_space.folder / "counting.py", "a") as module:
        module.write(
            "def first(batch):\n"
            f"    if os.path.getsize({str(model_space.calls)!r}) > 13 and os.getenv('RAY_TEST_WAITS'):\n"
            f"        open({str(waiting)!r}, 'w').write(str(os.getpid())); __import__('time').sleep(99)\n"
            "    return network(batch, 1)\n"
        )
    model_space.calls.touch()
    script = (
        "import json, rpnprep, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "rpnprep.run('voc', workers=0, **json.loads(sys.argv[1]))"
    )
    command = [sys.executable, "-c", script, json.dumps(arguments(model_space), default=str)]
    with subprocess.Popen(
        command, env=os.environ | {"RAY_TEST_WAITS": "1"}, stderr=subprocess.PIPE, text=True
    ) as caller:
        while caller.poll() is None and not waiting.exists():
            time.sleep(0.05)
        caller.send_signal(stop)
        errors = caller.communicate(timeout=60)[1]  # the job's process holds this pipe too
    assert ("KeyboardInterrupt" in errors) == (stop == signal.SIGINT)
    assert 0 < model_space.run().rpn_rows <= 14
