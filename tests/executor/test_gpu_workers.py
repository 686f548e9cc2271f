"""The real command through Ray's GPU workers, with the host stand-in inside them."""

import json
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from rpnprep.executor import placement
from rpnprep.kernels import kernels_for
from tests.executor.cards import (
    CHECKOUT,
    assert_builtin_agrees,
    notes,
    processes_by_card,
    shards_by_kernels,
    with_cards,
)
from tests.running import command, run, tables
from tests.workspace import Workspace

full = pytest.mark.full


def run_on(space, cards, *more):
    return command("run", *space.arguments("--json", *more), env=with_cards(space.folder, cards))


def recorded(out, stage):
    stamps = (json.loads(pq.read_metadata(file).metadata[b"rpnprep"]) for file in (out / stage).iterdir())
    return [stamp["devices"] for stamp in stamps]


def test_gpu_workers_give_the_cpus_output_and_record_their_card(space):
    done = run_on(space, "ok", "--workers", 2)
    assert (shards_by_kernels(done), notes(done)) == ({"cuda: stand-in 0": 3}, [])
    assert tables(space.out) == space.fresh()
    assert recorded(space.out, "proposals") == [{"kernels": "cuda: stand-in 0"}] * 3


@full
def test_make_precompute_on_the_reference_maps(shared, tmp_path):
    data, maps = shared / "data/VOC2007", shared / "data/rpn-maps/tffrcnn"
    make = ["make", "-s", "-o", ".venv/.installed", f"BIN={sys.prefix}/bin", "precompute", "DATASET=voc"]
    make += [f"DATA={data}", "SPLIT=maps", f"RPN={maps}", "WORKERS=2", f"OUT={tmp_path / 'out'}"]
    done = subprocess.run(make, cwd=CHECKOUT, env=with_cards(tmp_path, "ok"), capture_output=True, text=True)
    assert (done.returncode, "on Ray, 2 workers" in done.stdout) == (0, True), done
    assert "4 shards: kernels on cuda: stand-in 0" in done.stdout
    run(data, tmp_path / "cpu", {"data.split": "maps", "rpn.source": str(maps)})
    assert tables(tmp_path / "out") == tables(tmp_path / "cpu")


@full
def test_the_default_rpn_runs_on_the_gpu(shared, tmp_path):
    """On 16 of val_images, since the stand-in takes a second per picture."""
    voc, data = shared / "data/VOC2007", tmp_path / "data"
    for folder, suffix in ("Annotations", "xml"), ("JPEGImages", "jpg"):
        (data / folder).mkdir(parents=True)
        for image_id in (voc / "ImageSets/Main/val_images.txt").read_text().split()[:16]:
            shutil.copy(voc / folder / f"{image_id}.{suffix}", data / folder)
    assert_builtin_agrees(tmp_path, "--data", data, env=with_cards(tmp_path, "ok"))
    assert recorded(tmp_path / "auto", "proposals")[0] == dict.fromkeys(
        ["kernels", "rpn"], "cuda: stand-in 0"
    )


@full
def test_the_default_job_leaves_a_gpu_that_is_slower_than_the_cores(shared, tmp_path):
    """As the stand-in is. The job is first made long enough to try the GPU, on any number of cores."""
    arguments = ["run", "voc", f"--data={shared}/data/VOC2007", "--split=val_images", f"--out={tmp_path}/out"]
    script = (
        "from rpnprep import cli; from rpnprep.executor import placement as p; p.GPU_SECONDS = 0; cli.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments, "--json"],
        env=with_cards(tmp_path, "ok"),
        capture_output=True,
        text=True,
    )
    assert shards_by_kernels(done) == {"cpu": 16}
    assert ["ms per picture on it" in note for note in notes(done)] == [True]
    assert json.loads(done.stdout)["recall"]["0.5"] > 0.95


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ("old", "--gpu-architecture"),
        pytest.param("full", "out of memory", marks=full),
        pytest.param("wrong", "anchor targets for a small batch are not the CPU's", marks=full),
        pytest.param("failing", "CUDA status 700", marks=full),
        pytest.param("crashing", "keep ending", marks=full),
    ],
)
def test_work_that_a_gpu_cannot_take_goes_to_the_cpu_with_one_note(space, cards, cause):
    done = run_on(space, cards, "--workers", 2)
    assert shards_by_kernels(done) == {"cpu": 3}
    assert [cause in note for note in notes(done)] == [True], done.stderr
    assert tables(space.out) == space.fresh()


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=full)])
def test_cuda_on_such_a_gpu_is_refused(space, workers):
    done = run_on(space, "old", "--device", "cuda", "--workers", workers)
    assert (done.returncode, "cuda cannot use the GPU" in done.stderr) == (2, True), done
    assert "--gpu-architecture" in done.stderr and "Traceback" not in done.stderr
    assert [path.name for path in space.out.rglob("*") if path.is_file()] == ["lock"]


def test_in_process_too_a_shard_that_fails_on_the_gpu_goes_to_the_cpu(space, cupy, cli, monkeypatch):
    kernels, expected = kernels_for("cuda"), space.fresh()

    def scarce(grids, *arguments, usual=kernels.match_anchors):
        if len(grids.base) == 9:  # a job's batch, and not the trial's
            raise MemoryError("the card is full")
        return usual(grids, *arguments)

    monkeypatch.setattr(kernels, "match_anchors", scarce)
    monkeypatch.setattr(placement, "GPU_SECONDS", 0)
    status, text = cli("run", *space.arguments("--workers", 0))
    assert (status, text.count("the card is full"), "3 shards: kernels on cpu" in text) == (0, 1, True), text
    assert tables(space.out) == expected


@full
@pytest.mark.parametrize(
    ("cards", "device", "processes"),
    [
        ("ok ok", "cuda", {0: 2, 1: 2}),
        ("small", "cuda", {0: 2}),
        ("exclusive", "auto", {0: 1}),
        ("full ok", "auto", {1: 2}),
    ],
)
def test_workers_keep_to_their_card_and_to_what_it_can_hold(tmp_path, cards, device, processes):
    """The stand-in fails a launch in a process that has been granted another card than it first used."""
    space = Workspace(tmp_path, images=400, settings={"output.shard_size": 2})
    done = run_on(space, cards, "--workers", 4, "--device", device)
    used = {name for name in shards_by_kernels(done) if name != "cpu"}
    assert (used, processes_by_card(tmp_path)) == ({f"cuda: stand-in {n}" for n in processes}, processes)
    assert len(notes(done)) == (device == "auto")
    assert tables(space.out) == space.fresh()
