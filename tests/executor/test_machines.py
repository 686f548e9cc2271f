"""Machines as schedulers and containers set them up."""

import errno
import fcntl
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from rpnprep.errors import UsageError
from rpnprep.store import lock
from rpnprep.store.location import Location
from rpnprep.support import cache, cores
from tests.executor.cards import with_cards
from tests.running import COMMAND, command, tables

NMS = "import rpnprep, numpy; print(rpnprep.layers.bbox_overlaps(*numpy.float64([[[0, 0, 9, 9]]] * 2)))"


def in_a_namespace(script, *arguments, env):
    """As a user without root's powers or a name, after `script` has changed the mounts."""
    nameless = "unshare --user --map-user=54321 --map-group=54321"
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{script} && exec {nameless} "$@"', "sh"]
    if subprocess.run([*wrapper, "true"], capture_output=True, env=env).returncode:
        pytest.skip("user namespaces are not available")
    return subprocess.run([*wrapper, *map(str, arguments)], capture_output=True, text=True, env=env)


def test_a_long_tmpdir(space):
    folder = space.folder / ("slurm-job-" * 5)
    folder.mkdir()
    done = command("run", *space.arguments("--workers", 1), env=os.environ | {"TMPDIR": str(folder)})
    assert (done.returncode, "on Ray" in done.stdout) == (0, True), done


@pytest.mark.full
def test_no_home_that_can_be_written(tmp_path):
    """The default job, with the sample, on Ray."""
    (tmp_path / "home").mkdir(0o555)
    (tmp_path / "tmp").mkdir()
    unset = "RPNPREP_CACHE", "XDG_CACHE_HOME", "USER", "LOGNAME"
    env = {key: value for key, value in with_cards(tmp_path, "ok").items() if key not in unset}
    env |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    job = "run", "voc", "--rpn=builtin", "--device=cpu", "--workers=2", "--out", tmp_path / "out"
    done = in_a_namespace("true", *COMMAND, *job, env=env)
    assert (done.returncode, done.stderr, "on Ray" in done.stdout) == (0, "", True), done
    assert {each.name for each in tmp_path.glob("tmp/rpnprep-54321/*")} >= {"weights", "kernels", "samples"}


def test_other_libraries_caches_leave_a_home_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "home"), "HF_HOME": "the user's"})
    monkeypatch.setattr(cache, "temporary_cache", lambda: tmp_path)
    cache.shelter_library_caches()
    moved = [os.environ[key] for key in ("CUPY_CACHE_DIR", "TORCH_HOME", "HF_HOME")]
    assert moved == [str(tmp_path / ".cupy"), str(tmp_path / "torch"), "the user's"]


def test_a_temporary_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    planted = tmp_path / f"rpnprep-{os.getuid()}"
    planted.mkdir()
    planted.chmod(0o777)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    chosen = cache.temporary_cache.__wrapped__()
    assert (chosen != planted, chosen.stat().st_mode & 0o777) == (True, 0o700)


def test_a_full_cache_disk_is_named(tmp_path):
    env = os.environ | {"RPNPREP_CACHE": str(tmp_path)}
    small_disk = 'mount -t tmpfs -o size=8k none "$RPNPREP_CACHE"'
    done = in_a_namespace(small_disk, sys.executable, "-c", NMS, env=env)
    assert (done.stdout, f"kept in {tmp_path}" in done.stderr) == ("[[1.]]\n", True), done
    done = in_a_namespace(small_disk, *COMMAND, "check", "voc", env=env)
    assert (done.returncode, str(tmp_path) in done.stderr, "No space left" in done.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 1),
        (
            "5:memory:/a\n4:cpu,cpuacct:/docker/1",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota(tmp_path, monkeypatch, own, files, expected):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert cores.usable_cores() == expected


@pytest.mark.parametrize("error", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_an_output_on_a_file_system_without_flock(space, monkeypatch, error):
    def flock(*arguments):
        raise OSError(error, os.strerror(error))

    expected = space.fresh()
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.1)
    Location(space.out).write(lock.LOCK, b"left by a run that was killed")
    space.run()
    assert tables(space.out) == expected
    with ExitStack() as stack:
        stack.enter_context(lock.locked(Location(space.out)))
        monkeypatch.setattr(lock, "SILENT_BEATS", 1000)  # so that a slow machine's beat is waited for
        with pytest.raises(UsageError, match="another run"):
            space.run(force=True)


@pytest.mark.parametrize("without_flock", ["cache", ""])
def test_a_kernel_cache_on_a_file_system_without_flock(tmp_path, without_flock):
    """The temporary folder takes over, unless that has none either."""
    script = f"""
import fcntl, os
def flock(file, operation, usual=fcntl.flock):
    if os.readlink(f"/proc/self/fd/{{file}}").startswith({str(tmp_path / without_flock)!r}):
        raise OSError({errno.ENOSYS}, "Function not implemented")
    usual(file, operation)
fcntl.flock = flock
{NMS}
"""
    env = os.environ | {"RPNPREP_CACHE": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=env, timeout=120
    )
    assert (done.stdout, done.stderr) == ("[[1.]]\n", "")
    kept_in = {file.relative_to(tmp_path).parts[0] for file in tmp_path.rglob("*.nbi")}
    assert kept_in == ({f"rpnprep-{os.getuid()}"} if without_flock else set())


def test_an_ascii_terminal(space):
    space.annotate("0000", objects=[("caf&#233;", 5, 5, 50, 50, 0)])
    env = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    job = "voc", "--data", space.data, "--rpn=none"
    done = command("check", *job, env=env)
    assert (done.returncode, "caf\\xe9" in done.stdout) == (0, True), done
    assert "café" in json.loads(command("check", *job, "--json", env=env).stdout)["classes"]


def test_verbose_shows_the_workers_log_and_leaves_json_alone(space):
    done = command("run", *space.arguments("--workers", 1, "--json", "--verbose", "--device=cpu"))
    assert json.loads(done.stdout)["state"] == "complete"
    assert "rpnprep.executor.task: shard 2: images, anchor_targets" in done.stderr
