"""Against a real S3-compatible server on loopback: SeaweedFS's `weed` and `rclone`, found on PATH."""

import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import pandas as pd
import pytest
from pyarrow import fs

import rpnprep
from rpnprep.errors import UsageError
from rpnprep.store import files, lock
from rpnprep.store.location import Location
from rpnprep.store.manifest import MANIFEST
from tests.executor.processes import wait_until
from tests.running import COMMAND, KEY, table, tables
from tests.workspace import Workspace

pytestmark = pytest.mark.full
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    with ExitStack() as stack:
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        ]
        ports = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }
    folder = tmp_path_factory.mktemp("seaweed")
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += [
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=16",
        "-volume.max=64",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        address = f"127.0.0.1:{ports['s3.port']}"

        def ready():
            with suppress(OSError):
                store = fs.S3FileSystem(endpoint_override=address, scheme="http", allow_bucket_creation=True)
                store.create_dir("bucket")
                store.open_output_stream("bucket/probe").close()
                return True

        try:
            wait_until(ready)
            yield f"scheme=http&endpoint_override={address}"
        finally:
            server.kill()
            server.wait()


def downloaded(uri, folder):
    location = Location(uri)
    for name in files.list_files(location):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(location.read(name))
    return tables(folder)


def test_output_resume_and_repair(endpoint, tmp_path, cli):
    space, uri = Workspace(tmp_path, images=60), f"s3://tester:not-a-secret@bucket/runs/voc?{endpoint}"
    location, expected = Location(uri), space.fresh()
    with subprocess.Popen([*COMMAND, "run", *space.arguments("--workers", 0, out=uri)]) as driver:
        wait_until(lambda: len(location.sizes("roi_targets")) >= 2)
        driver.kill()
    assert lock.LOCK in location.sizes("_rpnprep")

    status, text = cli("run", *space.arguments("--workers", 0, out=uri))
    assert (status, "Wrote 15 of" in text, "not-a-secret" in text) == (0, False, False)
    assert b"not-a-secret" not in location.read("_rpnprep/manifest.json")
    assert downloaded(uri, tmp_path / "resumed") == expected
    assert space.run(out=uri).redone == []
    frame = pd.read_parquet(location.path("proposals"), filesystem=location.filesystem)
    assert len(frame.drop_duplicates(KEY)) == len(rpnprep.open(uri)) == 120
    assert len(rpnprep.open(uri).get("0100").roi_sample(2).rois) == 24

    name = "proposals/shard-00003.parquet"
    content = location.read(name)
    location.write(name, content[:99] + bytes([content[99] ^ 1]) + content[100:])
    assert cli("verify", uri)[0] == 1
    on_ray = subprocess.run(
        [*COMMAND, "run", *space.arguments("--workers", 1, out=uri)], capture_output=True, text=True
    )
    assert "Wrote 1 of 15" in on_ray.stdout, on_ray.stderr
    assert (cli("verify", uri)[0], downloaded(uri, tmp_path / "repaired")) == (0, expected)


def test_a_second_run_and_a_strangers_prefix_are_refused(endpoint, space):
    uri = f"s3://bucket/busy?{endpoint}"
    with lock.locked(Location(uri)), pytest.raises(UsageError, match="another run"):
        space.run(out=uri)
    with pytest.raises(UsageError, match="not an output of rpnprep"):
        space.run(out=f"s3://bucket?{endpoint}")


def test_ctrl_c_during_an_upload_leaves_the_file_as_it_was(endpoint, space, monkeypatch):
    uri = f"s3://bucket/stopped?{endpoint}"
    space.run(out=uri)
    location, put = Location(uri), Location._put
    before = location.read(MANIFEST)

    def cut_short(self, name, content):
        put(self, name, b"")  # as closing the stream does, on the way out
        raise KeyboardInterrupt

    monkeypatch.setattr(Location, "_put", cut_short)
    with pytest.raises(KeyboardInterrupt):
        location.write(MANIFEST, b"{}")
    assert (location.read(MANIFEST), location.sizes("_rpnprep/unfinished")) == (before, {})


@pytest.fixture
def keep_alive_endpoint(tmp_path, monkeypatch):
    """rclone's server keeps connections open, as S3 does."""
    if not shutil.which("rclone"):
        pytest.skip("rclone is not installed")
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["rclone", "serve", "s3", tmp_path, f"--addr=127.0.0.1:{port}", "--config="]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        next(line for line in server.stderr if "Starting s3 server" in line)
        yield f"scheme=http&endpoint_override=127.0.0.1:{port}"
        server.kill()


def test_forked_readers_have_connections_of_their_own(keep_alive_endpoint, tmp_path):
    space = Workspace(tmp_path / "bucket", images=24)
    space.run()
    script = f"""
import glob, multiprocessing, os, rpnprep
reader = rpnprep.open("s3://bucket/out?{keep_alive_endpoint}")

def sockets():
    links = [os.readlink(file) for file in glob.glob("/proc/self/fd/*") if os.path.exists(file)]
    return {{link for link in links if link.startswith("socket:")}}

def read(start):
    count = sum(len(reader[n].proposals()[0]) for n in range(start, len(reader), 4))
    assert os.getpid() == parent or sockets() - inherited, "it used its parent's connection"
    return count

reader[0].proposals()
parent, inherited = os.getpid(), sockets()
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(read, [0])
with multiprocessing.get_context("fork").Pool(4) as pool:
    print(sum(pool.map(read, range(4), 1)), sum(map(read, range(4))))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == [str(table(space.out, "proposals").score.map(len).sum())] * 2, done.stderr


def test_a_shuffled_reader_leaves_copies_that_spare_the_store(keep_alive_endpoint, tmp_path, monkeypatch):
    space = Workspace(tmp_path / "bucket")
    space.run()
    expected = [record.proposals()[0].tolist() for record in rpnprep.open(space.out)]
    monkeypatch.setenv("RPNPREP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("rpnprep.reader.rows.CACHE_BYTES", 1)
    first, later = (rpnprep.open(f"s3://bucket/out?{keep_alive_endpoint}") for _ in range(2))
    for position in reversed(range(len(first))):
        assert first[position].proposals()[0].tolist() == expected[position]
    monkeypatch.setattr(Location, "open", lambda *_: pytest.fail("the store was asked again"))
    assert [record.proposals()[0].tolist() for record in later] == expected
