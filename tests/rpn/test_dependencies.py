"""A Python model is known by what it really loads."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from rpnprep.api.request import JobRequest
from rpnprep.errors import RpnprepError, UsageError
from rpnprep.planner.plan import make_plan
from rpnprep.rpn.models import running
from tests.rpn.modelling import LOGITS, noise_data
from tests.running import command, manifest, results, run

NETWORK = """
import glob, json, os, pathlib, numpy as np, safetensors, safetensors.numpy
{loading}
open("log", "a").write("loaded\\n")

def net(batch):
    cells = batch[:, :, 15::16, 15::16] * {gain}
    return np.tile(cells, (1, 3, 1, 1)), np.tile(cells, (1, 12, 1, 1)) / 10
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    noise_data(tmp_path / "data")
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if (getattr(sys.modules[name], "__file__", None) or "").startswith(str(tmp_path)):
            del sys.modules[name]


def rerun(source="model:net", out="../out"):
    return run("../data", out, LOGITS | {"rpn.source": source})


def keeping_size_and_time(path, text):
    before = os.stat(path) if os.path.exists(path) else None
    Path(path).write_text(text)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def save_tensor(gain):
    safetensors.numpy.save_file({"gain": np.float32([gain])}, "w.safetensors")


WAYS = {
    "an imported file": (
        "from helper import GAIN",
        "GAIN",
        lambda n: keeping_size_and_time("helper.py", f"GAIN={n}"),
    ),
    "a file imported late": (
        "",
        "__import__('helper').GAIN",
        lambda n: Path("helper.py").write_text(f"GAIN={n}"),
    ),
    "a text file": ("G = json.load(open('w.json'))", "G", lambda n: keeping_size_and_time("w.json", str(n))),
    "weights read on each call": ("", "np.load('w.npy')", lambda n: np.save("w.npy", np.float32(n))),
    "a compiled reader's wrapper": (
        "G = safetensors.numpy.load_file('w.' + 'safetensors'[:99])['gain']",
        "G",
        save_tensor,
    ),
    "a compiled reader": (
        "G = safetensors.safe_open('w.safetensors', 'np').get_tensor('gain')",
        "G",
        save_tensor,
    ),
    "the newest file": (
        "G = json.load(open(max(glob.glob('epoch*'))))",
        "G",
        lambda n: Path(f"epoch{n}").write_text(str(n)),
    ),
    "a file that appears": (
        "G = 2 if pathlib.Path('best').exists() else 1",
        "G",
        lambda n: n == 2 and Path("best").write_text("x"),
    ),
    "a file mapped for update": (
        "G = int(np.memmap('w.bin', 'u1')[0])",
        "G",
        lambda n: Path("w.bin").write_bytes(bytes([n])),
    ),
    "a file that it fetches on first use": (
        "os.path.exists('w') or pathlib.Path('w').write_text('1'); G = json.load(open('w'))",
        "G",
        lambda n: n == 2 and Path("w").write_text("2"),
    ),
    "a variable": ("G = float(os.getenv('MODEL_GAIN'))", "G", lambda n: os.environ.update(MODEL_GAIN=str(n))),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_to_anything_that_it_loads_is_seen(way, monkeypatch):
    loading, gain, set_gain = WAYS[way]
    monkeypatch.setenv("MODEL_GAIN", "")
    Path("model.py").write_text(NETWORK.format(loading=loading, gain=gain))
    set_gain(1)
    rerun()
    running._unload()
    loads = Path("log").read_text()
    assert (rerun().redone, Path("log").read_text()) == ([], loads)

    set_gain(2)
    assert rerun().rpn_rows == 6
    Path("plain.py").write_text(NETWORK.format(loading="", gain=2))
    rerun("plain:net", "../expected")
    assert results("../out") == results("../expected")


def test_a_variable_that_is_forgotten_does_not_cost_the_proposals(monkeypatch):
    Path("model.py").write_text(NETWORK.format(loading="G = float(os.getenv('MODEL_GAIN', 1))", gain="G"))
    monkeypatch.setenv("MODEL_GAIN", "2")
    rerun()
    monkeypatch.delenv("MODEL_GAIN")
    with pytest.raises(UsageError, match="MODEL_GAIN, which the model reads, is no longer set"):
        rerun()


def test_packages_with_the_same_init_file_are_different_models():
    for gain in 1, 2:
        os.mkdir(f"exp{gain}")
        Path(f"exp{gain}/__init__.py").write_text("from .network import net")
        Path(f"exp{gain}/network.py").write_text(NETWORK.format(loading="", gain=gain))
        assert rerun(f"exp{gain}:net").rpn_rows == 6
    rerun("exp2:net", "../fresh")
    assert results("../out") == results("../fresh")


def test_an_installed_package_that_the_model_imports_counts(tmp_path):
    package = tmp_path / "lib/site-packages/heads"
    package.mkdir(parents=True)
    sys.path.append(str(package.parent))
    Path("model.py").write_text(NETWORK.format(loading="import heads", gain="heads.GAIN"))
    for gain in "1", "2.0":
        (package / "__init__.py").write_text(f"GAIN = {gain}")
        sys.modules.pop("heads", None)
        assert rerun().rpn_rows == 6


def test_a_moved_project_and_a_new_neighbour_change_nothing(monkeypatch):
    Path("helper.py").write_text("GAIN = 1")
    Path("model.py").write_text(NETWORK.format(loading="from helper import GAIN", gain="GAIN"))
    names = [name for name in manifest(rerun()).rpn_dependencies if name.startswith("file:")]
    assert sorted(map(os.path.basename, names)) == ["helper.py", "model.py"]
    Path("notes.py").write_text("# not imported")
    monkeypatch.chdir(shutil.copytree(".", "../moved"))
    assert rerun().redone == []


def test_a_worker_refuses_a_file_that_changed_since_the_run_began():
    Path("helper.py").write_text("GAIN = 1")
    Path("model.py").write_text(NETWORK.format(loading="from helper import GAIN", gain="GAIN"))
    source = make_plan(JobRequest(rerun().output, {}).resolve()[0]).resolved.source
    Path("helper.py").write_text("GAIN = 2")
    running._unload()
    with pytest.raises(RpnprepError, match=r"helper\.py differs"):
        source.maps([], "cpu")


@pytest.mark.full
def test_ray_workers_do_not_run_stale_bytecode(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    Path("model.py").write_text(NETWORK.format(loading="from helper import GAIN", gain="GAIN"))
    settings = [f"--set={key}={value}" for key, value in LOGITS.items()]
    for gain in 1, 2:
        keeping_size_and_time("helper.py", f"GAIN = {gain}")
        assert (
            "on Ray"
            in command("run", "voc", "--data=../data", "--out=../out", "--rpn=model:net", *settings).stdout
        )
    Path("plain.py").write_text(NETWORK.format(loading="", gain=2))
    rerun("plain:net", "../expected")
    assert results("../out") == results("../expected")


@pytest.mark.parametrize("place", ["/dev/shm", "ml-packages"])
def test_a_project_is_watched_in_a_folder_that_only_looks_like_the_systems(place, tmp_path, monkeypatch):
    os.mkdir("ml-packages")
    if not os.access(place, os.W_OK):
        pytest.skip(f"this machine has no {place}")
    with tempfile.TemporaryDirectory(dir=place) as folder, monkeypatch.context() as patch:
        patch.chdir(folder)
        Path("model.py").write_text(NETWORK.format(loading="G = json.load(open('w.json'))", gain="G"))
        for gain in "1", "2":
            Path("w.json").write_text(gain)
            result = run(tmp_path / "data", tmp_path / "out", LOGITS | {"rpn.source": "model:net"})
            assert result.rpn_rows == 6
        running._unload()
