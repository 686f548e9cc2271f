import json
import os
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from rpnprep.kernels import cuda
from rpnprep.store import files
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from tests.running import table

CHECKOUT = Path(__file__).parents[2]


def test_without_data_the_sample_runs_and_says_so(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, text = cli("run", CHECKOUT / "jobs/voc.toml", "--rpn", "none")
    first, second, third, *_ = text.splitlines()
    assert (status, "sample" in first, "Anchor targets only" in second, "in-process" in third) == (
        0,
        True,
        True,
        True,
    )
    assert len(table("out/voc-sample", "anchor_targets")) == 96
    assert table("out/voc-sample", "problems").empty


def test_a_bad_annotation_is_named_and_fails_every_run_until_accepted(space, cli):
    space.annotate("0020", objects=[("cat", 53, 89, 7, 100, 0)])
    for _ in range(2):
        status, text = cli("run", *space.arguments())
        assert (status, "Annotations/0020.xml" in text, "Traceback" in text) == (1, True, False)
    assert len(table(space.out, "images")) == 22
    (kind,) = table(space.out, "problems").query("action == 'rejection'").kind
    for accepted, expected in (kind, 0), (f"{kind}:0020", 0), (f"{kind}:0030", 1):
        assert cli("run", *space.arguments("--set", f'data.accept=["{accepted}"]'))[0] == expected


def test_unknown_classes_are_listed_with_their_counts(space, cli):
    for image_id, name in ("0000", "emu"), ("0010", "emu"), ("0020", "[red]yak"):
        space.annotate(image_id, objects=[(name, 5, 5, 50, 50, 0)])
    status, text = cli("run", *space.arguments("--set", 'data.classes=["cat", "dog", "person"]'))
    assert status == 1
    assert "in 2 images: class 'emu'" in text
    assert "in 1 image: class '[red]yak'" in text


@pytest.mark.parametrize("name", ["a b.c", "画像", "\x1b[31m", os.fsdecode(b"caf\xe9")], ids=ascii)
def test_any_file_name_is_stored_or_rejected_and_stays_text(space, cli, name):
    space.annotation(name).write_bytes(space.annotation("0000").read_bytes())
    for suffix in ".npz", ".flipped.npz":
        (space.maps / f"{name}{suffix}").write_bytes((space.maps / f"0000{suffix}").read_bytes())
    status, text = cli("run", *space.arguments())
    assert (name in table(space.out, "roi_targets").image_id.tolist()) == (status == 0)
    assert "\x1b" not in text
    assert (cli("verify", space.out)[0], space.run().redone) == (0, [])


@pytest.mark.parametrize(
    "arguments",
    [
        ["--set", "nonsense=1"],
        ["--set", "image.flip"],
        ["--device", "tpu"],
        ["--workers", "-1"],
        ["--shards", "3-1"],
        ["--shards", "99"],
        ["--split", "nope"],
        ["--workers", "0", "--address", "127.0.0.1:1"],
        ["--address", "local"],
        ["--out", "nope://x"],
        ["--unknown"],
    ],
    ids=str,
)
def test_a_wrong_call_writes_nothing(space, cli, arguments):
    assert cli("run", *space.arguments(*arguments))[0] == 2
    assert not space.out.exists()


def test_cuda_without_a_gpu_is_a_clear_error(space, cli, monkeypatch):
    monkeypatch.setattr(cuda, "count_gpus", lambda: 0)
    status, text = cli("run", *space.arguments("--device", "cuda"))
    assert (status, "needs a GPU" in text, space.out.exists()) == (2, True, False)


def test_the_summary_as_json(space, cli):
    summary = json.loads(cli("run", *space.arguments("--json"))[1])
    assert (summary["state"], summary["redone"], summary["images"]) == ("complete", [0, 1, 2], 12)
    assert summary["objects"] == table(space.out, "images").gt_class.map(len).sum() / 2
    size = sum(file.stat().st_size for file in (space.out / "proposals").iterdir())
    assert summary["tables"]["proposals"] == {"rows": 24, "bytes": size}
    objects = table(space.out, "images").assign(best=table(space.out, "proposals").gt_best_iou)
    objects = objects.explode(["gt_difficult", "best"]).dropna(subset="best")
    assert summary["recall"]["0.5"] == (objects.best[~objects.gt_difficult.astype(bool)] >= 0.5).mean()


def test_status_and_dry_run_say_what_is_stale_and_why(space, cli):
    assert "3 of 3 shards stale" in cli("run", *space.arguments("--dry-run"))[1]
    assert not space.out.exists()
    space.run()
    assert "up to date" in cli("status", space.out)[1]
    space.annotate("0050", version=1)
    assert (
        "shard 1: images, anchor_targets, proposals, roi_targets: annotations changed"
        in cli("status", space.out)[1]
    )
    report = json.loads(cli("status", *space.arguments("--set", "proposals.nms_threshold=0.6", "--json"))[1])
    why = "proposals.nms_threshold changed from 0.7 to 0.6"
    assert report["stale"][0] == {"shard": 0, "images": 4, "tables": {"proposals": why, "roi_targets": why}}
    assert not report["up_to_date"]


def test_status_takes_the_option_that_its_refusal_names(space, cli):
    space.run()
    assert "--replace" in cli("status", space.out, "--rpn", "none")[1]
    assert "so to be removed" in cli("status", space.out, "--rpn", "none", "--replace")[1]


def test_check_reports_what_a_run_would_and_writes_nothing(space, cli):
    space.annotate(
        "0000", objects=[("cat", 0, 5, 20, 20, 0), ("cow", 1, 1, 32, 32, 0), ("cow", 1, 1, 110, 110, 1)]
    )
    space.annotation("0010").write_text("<annotation>")
    (space.maps / "0020.npz").unlink()
    status, text = cli("check", *space.arguments("--json"))
    report = json.loads(text)
    assert (status, space.out.exists(), report["usable"]) == (1, False, 11)
    assert report["classes"]["cow"] == {"small": 0, "medium": 1, "large": 1}
    space.run()
    listed = [
        (each["image_id"], each["kind"], each["detail"])
        for group in report["problems"]
        for each in group["listed"]
    ]
    assert sorted(listed) == sorted(
        table(space.out, "problems")[["image_id", "kind", "detail"]].itertuples(False, None)
    )
    assert "1 rejection: missing_map" in cli("check", *space.arguments())[1]


def test_verify_finds_a_gap_that_no_problem_explains(space, cli):
    space.run()
    location, name = Location(space.out), files.table_file("proposals", 1)
    manifest, file = Manifest.require(location), files.ShardFile(location, name)
    content = files.encode(file.read().slice(1), file.stamp)
    location.write(name, content)
    manifest.files[name] = files.receipt_for(content, file.stamp)
    manifest.save(location)
    status, text = cli("verify", space.out, "--json")
    assert (status, [(fault["file"], fault["kind"]) for fault in json.loads(text)["faults"]]) == (
        1,
        [(name, "keys")],
    )
    assert space.run().redone == [1]
    assert cli("verify", space.out)[0] == 0


@pytest.mark.parametrize("off", ["0", "False", "off", "NO"])
def test_make_passes_its_variables_as_text(tmp_path, off):
    (tmp_path / "rpnprep").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "rpnprep").chmod(0o755)
    odd = "my data's $(shell touch x) `touch y`; $HOME"
    make = [
        "make",
        "-s",
        "-f",
        CHECKOUT / "Makefile",
        "-o",
        ".venv/.installed",
        "precompute",
        f"BIN={tmp_path}",
    ]
    done = subprocess.run(
        [*make, f"DATA={odd}", "WORKERS=0", "FORCE=1", f"REPLACE={off}"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "OUT": "not for us"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines() == ["run", "jobs/voc.toml", f"--data={odd}", "--workers=0", "--force"]
    assert os.listdir(tmp_path) == ["rpnprep"]


def test_a_coco_file_stays_the_outputs_data_and_keeps_its_neighbours_classes(tmp_path, cli):
    for split, names in ("train", ["a", "b"]), ("val", ["b"]):
        categories = [{"id": ord(name), "name": name} for name in names]
        images = [{"id": len(names), "file_name": "x.jpg", "width": 500, "height": 400}]
        document = {"images": images, "annotations": [], "categories": categories}
        (tmp_path / f"{split}.json").write_text(json.dumps(document))
    assert cli("run", "coco", "--data", tmp_path / "val.json", "--out", tmp_path / "out")[0] == 0
    assert Manifest.require(Location(tmp_path / "out")).classes == ("a", "b")
    assert "up to date" in cli("status", tmp_path / "out")[1]


def test_pictures_that_share_a_stem_are_noted(space, cli):
    (space.data / "JPEGImages").mkdir()
    for suffix in "jpg", "png":
        Image.new("RGB", space.size("0000")[::-1]).save(space.data / f"JPEGImages/0000.{suffix}")
    status, text = cli("run", *space.arguments())
    assert (status, "JPEGImages/0000.jpg is used" in text) == (0, True)
