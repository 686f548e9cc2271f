"""Through a real Ray, which the project's own function starts."""

import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.executor.processes import descendants, isolated, wait_until
from tests.running import COMMAND, command, rewritten, run, stamps, tables
from tests.workspace import Workspace


def without_port_probes(trace):
    """Older Rays find a free port by binding a socket and closing it unused. Nothing can reach that."""
    next_call = {}
    for line in reversed(trace):
        if found := re.match(r"(\d+) +(\w+)\((\d+)", line):
            thread, call, socket = found.groups()
            is_probe = call == "bind" and next_call.get((thread, socket)) == "close"
            next_call[thread, socket] = call
            if is_probe:
                continue
        yield line


def test_a_run_on_ray_equals_in_process_and_contacts_nothing(tmp_path):
    """The sample with its model, so that onnxruntime is traced too."""
    trace, out = tmp_path / "trace", tmp_path / "out"
    calls = "trace=connect,sendto,sendmsg,bind,listen,recvfrom,recvmsg,close"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", calls, "-o", trace]
    traced = shutil.which("strace") is not None
    arguments = [
        *(tracer if traced else []),
        *COMMAND,
        "run",
        "voc",
        "--device=cpu",
        "--workers=2",
        "--out",
        out,
    ]
    done = subprocess.run(isolated(arguments, optional=True), capture_output=True, text=True)
    assert (done.returncode, "on Ray" in done.stdout) == (0, True), done.stderr
    run(None, tmp_path / "in-process", {"rpn.source": None})
    assert tables(out) == tables(tmp_path / "in-process")
    assert len(tables(out)["roi_targets"]) == 96
    if not traced:
        pytest.skip("the output is right, but without strace the connections were not checked")
    lines = "\n".join(without_port_probes(trace.read_text().splitlines()))
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', lines))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_the_private_names_that_keep_ray_local_still_exist():
    check = """
import inspect
from ray._private import node, services
assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
"""
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.mark.full
@pytest.mark.parametrize("first", ["", "import ray"])
def test_a_local_ray_refuses_whoever_lacks_its_token(first):
    script = f"""
{first}
import os, subprocess, sys
from rpnprep.executor import cluster, placement
with cluster.local_cluster(placement.Placement(1)):
    import ray
    assert ray.get(ray.remote(lambda: 1).remote()) == 1
    address = ray.get_runtime_context().gcs_address
    ask = f"import ray; ray._raylet.GcsClient('{{address}}').get_all_node_info()"
    for token in os.environ["RAY_AUTH_TOKEN"], "a guess":
        env = os.environ | {{"RAY_AUTH_TOKEN": token, "RAY_py_gcs_connect_timeout_s": "2"}}
        print(subprocess.run([sys.executable, "-c", ask], env=env, capture_output=True).returncode)
"""
    done = subprocess.run(
        isolated([sys.executable, "-c", script], optional=True), capture_output=True, text=True
    )
    assert done.stdout.split() == ["0", "1"], done


def test_a_ray_without_those_names_is_not_started():
    check = """
from unittest import mock
import ray
from rpnprep.executor.local_ray import start_local_ray
del ray._private.node.Node.start_api_server
with mock.patch("ray.init", side_effect=SystemExit("started")):
    start_local_ray(1, 0)
"""
    done = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True)
    assert "from contacting other machines" in done.stderr


def test_a_rerun_with_nothing_changed_loads_neither_ray_nor_the_kernels(space):
    space.run()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "run", *space.arguments("--workers", 2)],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "up to date" in done.stdout) == (0, True)
    assert not re.search(r"\| +(ray|numba|pandas)$", done.stderr, re.MULTILINE)


@pytest.fixture
def underway(tmp_path):
    """A run on Ray that has written a few of its many shards."""
    space = Workspace(tmp_path, images=200, settings={"output.shard_size": 1})
    arguments = [*COMMAND, "run", *space.arguments("--workers", 2, "--device", "cpu")]
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=as_in_a_terminal
    ) as driver:
        wait_until(lambda: len(list(space.out.glob("roi_targets/*"))) >= 3)
        yield space, driver, descendants(driver.pid)
        driver.kill()


def alive(processes):
    return [pid for pid in processes if read(f"/proc/{pid}/cmdline") != b""]


def read(path):
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


@pytest.mark.full
def test_a_killed_worker_is_retried(underway):
    space, driver, processes = underway
    wait_until(
        lambda: [
            os.kill(pid, signal.SIGKILL) for pid in processes if b"RayWorker" in read(f"/proc/{pid}/cmdline")
        ]
    )
    assert driver.wait(120) == 0
    assert tables(space.out) == space.fresh()


@pytest.mark.full
@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "SIGTERM to the group", "kill -9"])
def test_a_stopped_run_keeps_its_shards_publishes_no_more_and_leaves_no_process(underway, how):
    space, driver, processes = underway
    send = os.kill if how in ("SIGTERM", "kill -9") else os.killpg
    send(driver.pid, {"Ctrl-C": signal.SIGINT, "kill -9": signal.SIGKILL}.get(how, signal.SIGTERM))
    status, before = driver.wait(60), stamps(space.out)
    if how == "kill -9":
        wait_until(lambda: not alive(processes))
    else:
        assert (status, alive(processes)) == (130, [])
        assert driver.stderr.read().startswith("Stopped.")
    assert stamps(space.out) == before
    assert 0 < len(space.run().redone) < 200
    assert not set(rewritten(space.out, before)) & {name for name in before if name.startswith("roi_targets")}
    assert tables(space.out) == space.fresh()


@pytest.mark.full
def test_any_worker_count_gives_the_same(space):
    expected = space.fresh()
    for workers in 1, 3:
        assert command("run", *space.arguments("--workers", workers, "--force")).returncode == 0
        assert tables(space.out) == expected
