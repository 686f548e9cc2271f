"""Through a real Ray, which the project's own function starts."""

import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from rpnprep.config.job import Run
from rpnprep.errors import UsageError
from rpnprep.executor.placement import place_on
from tests.executor.processes import descendants, isolated, wait_until
from tests.running import COMMAND, command, rewritten, run, stamps, tables
from tests.workspace import Workspace


def test_the_first_run_goes_through_ray_equals_in_process_and_contacts_nothing(tmp_path):
    """The sample with its model, so that onnxruntime is traced too."""
    trace, out = tmp_path / "trace", tmp_path / "out"
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmsg,bind", "-o", trace]
    traced = shutil.which("strace") is not None
    arguments = [*(tracer if traced else []), *COMMAND, "run", "voc", "--device", "cpu", "--out", out]
    done = subprocess.run(isolated(arguments, optional=True), capture_output=True, text=True)
    assert (done.returncode, "on Ray" in done.stdout) == (0, True), done.stderr
    run(None, tmp_path / "in-process", {"rpn.source": None})
    assert tables(out) == tables(tmp_path / "in-process")
    assert len(tables(out)["roi_targets"]) == 96
    if not traced:
        pytest.skip("the output is right, but without strace the connections were not checked")
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text()))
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


def test_a_rerun_with_nothing_changed_loads_neither_ray_nor_the_kernels(space):
    space.run()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "run", *space.arguments("--workers", 2)],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "up to date" in done.stdout) == (0, True)
    assert not re.search(r"\| +(ray|numba|pandas)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("workers", "gpus", "share"), [(None, 2, 0.25), (3, 2, 0.5), (3, 1, 0.3333), (1, 4, 1)]
)
def test_gpu_shares(workers, gpus, share):
    placement = place_on(Run(workers=workers), cpus=16, gpus=gpus, shards=100)
    assert (placement.device, placement.gpu_share) == ("cuda", share)


@pytest.mark.parametrize(
    ("settings", "shards", "model_on_gpu", "expected"),
    [
        ({}, 100, False, "4 workers, on 1 GPU (cuda), and 12 on the CPU"),
        ({}, 6, False, "4 workers, on 1 GPU (cuda), and 2 on the CPU"),
        ({}, 100, True, "4 workers, on 1 GPU (cuda)"),
        ({"device": "cuda"}, 100, False, "4 workers, on 1 GPU (cuda)"),
        ({"workers": 2}, 100, False, "2 workers, on 1 GPU (cuda)"),
        ({"device": "cpu"}, 100, False, "16 workers, on the CPU"),
    ],
)
def test_spare_cores_work_beside_a_gpu_where_they_give_the_same(settings, shards, model_on_gpu, expected):
    source = SimpleNamespace(can_use_gpu=lambda: model_on_gpu)
    assert str(place_on(Run(**settings), 16, 1, shards, source)) == f"on Ray, {expected}"


def test_a_cluster_without_gpus():
    assert place_on(Run(), cpus=6, gpus=0, shards=100) == ("cpu", 6, 0, 0)
    with pytest.raises(UsageError, match="has none"):
        place_on(Run(device="cuda", address="head:6379"), cpus=6, gpus=0, shards=100)


@pytest.mark.full
def test_tasks_spread_over_two_logical_gpus():
    script = """
import os, time
from types import SimpleNamespace
from rpnprep.config.job import Run
from rpnprep.executor import on_ray
from rpnprep.executor.placement import place_on

def where(task, device):
    time.sleep(0.5)
    return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

with on_ray.local_cluster(place_on(Run(workers=4), cpus=4, gpus=2, shards=24)) as placement:
    seen = list(on_ray.run_on_ray((SimpleNamespace(number=n) for n in range(24)), placement, 8, where))
print(sorted({gpu for gpu, _ in seen}), len({process for _, process in seen}) <= 8)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "['0', '1'] True", done.stderr


@pytest.mark.full
def test_cpu_tasks_run_beside_gpu_tasks_in_processes_of_their_own():
    """Otherwise every process would come to hold a CUDA context."""
    script = """
import os, time
from types import SimpleNamespace
from rpnprep.executor import on_ray
from rpnprep.executor.placement import Placement

def where(task, device):
    import ray
    time.sleep(0.1 + task.number % 3 / 10)
    return task.number, device, len(ray.get_gpu_ids()), os.getpid()

with on_ray.local_cluster(Placement("cuda", 2, 1, 2)) as placement:
    seen = list(on_ray.run_on_ray((SimpleNamespace(number=n) for n in range(80)), placement, 4, where))
assert sorted(each[0] for each in seen) == list(range(80))
cpu, cuda = ({each[3] for each in seen if each[1] == device} for device in ("cpu", "cuda"))
print(sorted({each[1:3] for each in seen}), cpu & cuda, len(cuda))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[('cpu', 0), ('cuda', 1)] set() 2", done.stderr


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
            os.kill(pid, signal.SIGKILL) for pid in processes if b"run_task" in read(f"/proc/{pid}/cmdline")
        ]
    )
    assert driver.wait(120) == 0
    assert tables(space.out) == space.fresh()


@pytest.mark.full
@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9"])
def test_a_stopped_run_keeps_its_shards_and_leaves_no_process(underway, how):
    space, driver, processes = underway
    if how == "Ctrl-C":
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait(60) == 130
        assert alive(processes) == []
        assert driver.stderr.read().startswith("Stopped.")
    else:
        driver.kill()
        wait_until(lambda: not alive(processes))
    before = stamps(space.out)
    assert 0 < len(space.run().work) < 200
    assert not set(rewritten(space.out, before)) & {name for name in before if name.startswith("roi_targets")}
    assert tables(space.out) == space.fresh()


@pytest.mark.full
def test_any_worker_count_gives_the_same(space):
    expected = space.fresh()
    for workers in 1, 3:
        assert command("run", *space.arguments("--workers", workers, "--force")).returncode == 0
        assert tables(space.out) == expected


@pytest.mark.full
def test_a_two_node_cluster_finishes_after_losing_a_node(tmp_path):
    space = Workspace(tmp_path, images=300, settings={"output.shard_size": 1})
    script = [
        sys.executable,
        "-m",
        "tests.executor.two_nodes",
        space.out,
        *space.arguments("--device", "cpu"),
    ]
    done = subprocess.run(isolated(script), capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    assert tables(space.out) == space.fresh()
