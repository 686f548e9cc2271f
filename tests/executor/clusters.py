"""Jobs on clusters that `ray start` made: python -m tests.executor.clusters SCENE FOLDER.

`ray start` contacts cloud metadata addresses, so this runs only where there is nothing but loopback.
"""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.executor.cards import notes, shards_by_kernels, with_cards
from tests.executor.processes import descendants, wait_until
from tests.running import COMMAND, command, tables
from tests.workspace import Workspace

ADDRESS, RAY = "127.0.0.1:6379", str(Path(sys.executable).with_name("ray"))
START = [RAY, "start", "--object-store-memory=100000000"]


def start_head(*options, dashboard=False, env=None):
    head = [*START, "--head", "--node-ip-address=127.0.0.1", "--port=6379"]
    subprocess.run([*head, f"--include-dashboard={dashboard}", *options], check=True, env=env)


def wait_for_report(cpus):
    """Until its monitor has reported, a cluster cannot be told from one that may grow."""
    status = [RAY, "status", f"--address={ADDRESS}"]
    wait_until(lambda: f"/{cpus}.0 CPU" in subprocess.run(status, capture_output=True, text=True).stdout)


def run_job(space, *more):
    return command("run", *space.arguments("--json", "--force", "--address", ADDRESS, *more))


def watch_job(space, *more):
    arguments = [*COMMAND, "run", *space.arguments("--json", "--force", "--address", ADDRESS, *more)]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def losing_a_node(folder):
    space = Workspace(folder, images=300, settings={"output.shard_size": 1})
    start_head("--num-cpus=1")
    node = subprocess.Popen(
        [*START, "--node-ip-address=127.0.0.2", "--num-cpus=1", f"--address={ADDRESS}", "--block"],
        stdout=subprocess.PIPE,
    )
    next(line for line in node.stdout if b"Ray runtime started" in line)
    # A driver cannot survive its own node. An older Ray gives it one at the address of the last to start.
    subprocess.run(
        [*START, "--node-ip-address=127.0.0.1", "--num-cpus=0", f"--address={ADDRESS}"], check=True
    )
    wait_for_report(cpus=2)

    driver = watch_job(space, "--device", "cpu")
    wait_until(lambda: len(list(space.out.glob("roi_targets/*"))) >= 3)
    wait_until(
        lambda: any(b"Worker.call" in Path(f"/proc/{n}/cmdline").read_bytes() for n in descendants(node.pid))
    )
    for pid in [node.pid, *descendants(node.pid)]:
        os.kill(pid, signal.SIGKILL)
    assert driver.poll() is None, "the run ended before the node was lost"
    printed = driver.communicate()
    assert (driver.returncode, json.loads(printed[0])["ran"]["workers"]) == (0, 2), printed
    return space


# The first server that the head starts for a ray:// client dies, as one sometimes does when the head is busy.
FAILS_ONCE = """
import os, sys
if "--mode=specific-server" in sys.orig_argv and not os.path.exists(marker := __file__ + ".failed"):
    open(marker, "w").close()
    os._exit(1)
"""


def every_way_to_join(folder):
    space = Workspace(folder)
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(FAILS_ONCE)
    env = os.environ | {"PYTHONPATH": str(folder / "site"), "GRPC_ENABLE_FORK_SUPPORT": "0"}
    start_head("--num-cpus=1", "--ray-client-server-port=10001", dashboard=True, env=env)
    wait_for_report(cpus=1)
    job, expected = ["run", *space.arguments("--force")], space.fresh()
    for address in ADDRESS, "auto", "ray://127.0.0.1:10001":
        done = command(*job, env=os.environ | {"RAY_ADDRESS": address})
        assert (done.returncode, "on Ray, 1 worker" in done.stdout) == (0, True), done
        assert tables(space.out) == expected
    assert (folder / "site/sitecustomize.py.failed").exists()
    submit = [RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--", *COMMAND, *job]
    done = subprocess.run(submit, capture_output=True, text=True)
    assert (done.returncode, "on Ray, 1 worker" in done.stdout) == (0, True), (shlex.join(submit), done)

    done = run_job(space, "--device", "cuda")
    assert (done.returncode, "the cluster has none" in done.stderr) == (2, True), done
    return space


def a_gpu_without_cupy(folder):
    space = Workspace(folder)
    start_head("--num-cpus=2", "--num-gpus=1", env=with_cards(folder, "uninstalled"))
    wait_for_report(cpus=2)
    done = run_job(space, "--device", "cuda")
    assert (done.returncode, "CuPy is not installed" in done.stderr) == (2, True), done
    done = run_job(space, "--workers", 2)
    assert shards_by_kernels(done) == {"cpu": 3}
    assert ["CuPy is not installed" in note for note in notes(done)] == [True], done
    return space


def hold_the_gpu():
    """Until the process that this returns is sent a line."""
    hold = "import ray; ray.init('auto'); ray.get(ray.util.placement_group([{'GPU': 1}]).ready()); "
    other = subprocess.Popen([sys.executable, "-uc", hold + "print('held'); input()"], stdin=-1, stdout=-1)
    next(line for line in other.stdout if line == b"held\n")
    return other


def a_gpu_that_another_job_holds(folder):
    space = Workspace(folder, images=1000, settings={"output.shard_size": 1})
    start_head("--num-cpus=2", "--num-gpus=1", env=with_cards(folder, "ok"))
    other, driver = hold_the_gpu(), watch_job(space, "--device", "cuda", "--shards", 0)
    note = next(line for line in driver.stderr if line.startswith("note: "))
    assert "waiting for the cluster to grant a worker; 2 of 2 CPUs and 0 of 1 GPUs" in note, note
    other.communicate(b"\n")
    assert json.loads(driver.communicate()[0])["ran"]["device"] == "cuda"

    # Under auto, the CPU starts at once, and the GPU joins in when it is free.
    other, driver = hold_the_gpu(), watch_job(space, "--workers", 2)
    wait_until(lambda: len(list(space.out.glob("roi_targets/*"))) >= 3)
    other.communicate(b"\n")
    done = subprocess.CompletedProcess(driver.args, 0, *driver.communicate())
    assert shards_by_kernels(done).keys() == {"cpu", "cuda: stand-in 0"}, done
    assert sum("other jobs may hold it" in note for note in notes(done)) == 1, done
    return space


def start_autoscaler(folder, node, most):
    """Ray's own autoscaler and its provider of nodes on this machine. The head takes no work."""
    node_types = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {
            "resources": node | {"object_store_memory": 10**8},
            "node_config": {},
            "max_workers": most,
        },
    }
    provider = dict.fromkeys(
        ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True
    )
    config = {
        "cluster_name": "test",
        "max_workers": most,
        "provider": {"type": "fake_multinode", **provider},
        "head_node_type": "ray.head.default",
        "available_node_types": node_types,
        "idle_timeout_minutes": 5,
        "upscaling_speed": 1.0,
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
        **{
            key: []
            for key in ("cluster_synced_files", "head_start_ray_commands", "worker_start_ray_commands")
        },
    }
    (folder / "cluster.json").write_text(json.dumps(config))
    settings = {"AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "0"}
    options = "--num-cpus=0", f"--autoscaling-config={folder / 'cluster.json'}"
    start_head(*options, env=with_cards(folder, "ok") | settings)


def an_autoscaler_at_zero_nodes(folder):
    space = Workspace(folder, images=300, settings={"output.shard_size": 1})
    start_autoscaler(folder, {"CPU": 1}, most=2)
    assert shards_by_kernels(run_job(space)) == {"cpu": 300}
    count = "import ray; ray.init('auto'); print(ray.cluster_resources()['CPU'])"
    assert subprocess.check_output([sys.executable, "-c", count], text=True).split()[-1] == "2.0"
    return space


def cuda_on_an_autoscaler_at_zero_nodes(folder):
    space = Workspace(folder)
    start_autoscaler(folder, {"CPU": 2, "GPU": 1}, most=1)
    assert shards_by_kernels(run_job(space, "--device", "cuda")) == {"cuda: stand-in 0": 3}
    return space


SCENES = [
    losing_a_node,
    every_way_to_join,
    a_gpu_without_cupy,
    a_gpu_that_another_job_holds,
    an_autoscaler_at_zero_nodes,
    cuda_on_an_autoscaler_at_zero_nodes,
]

if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6tnl"))] == [
        "lo"
    ]
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        os.environ |= {"RAY_USAGE_STATS_ENABLED": "0"}
        os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "for-this-test", "RAY_TMPDIR": scratch}
        os.environ["PATH"] = f"{Path(RAY).parent}{os.pathsep}{os.environ['PATH']}"
        finished = globals()[sys.argv[1]](Path(sys.argv[2]))
    assert tables(finished.out) == finished.fresh({"output.shard_size": 100})
