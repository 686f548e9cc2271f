"""A rerun numbers the classes as a fresh run would, or refuses."""

import json

import pytest

import rpnprep
from rpnprep.datasets.sample import draw_sample
from rpnprep.planner.classes import class_changes
from tests.datasets.builders import coco, write
from tests.running import stamps, tables


def thing(name):
    return [(name, 10, 10, 50, 50, 0)]


@pytest.mark.parametrize(("format", "file"), [("yolo", "data.yaml"), ("coco", "annotations/*.json")])
def test_a_corrected_name_keeps_its_number_and_is_shown(tmp_path, cli, format, file):
    draw_sample(tmp_path / "data", format, count=6)
    job = "run", format, "--data", tmp_path / "data", "--rpn", "none", "--out"
    cli(*job, tmp_path / "fresh")
    right = rpnprep.open(tmp_path / "fresh").classes
    for old, new in (right[0], "mistyped"), ("mistyped", right[0]):
        for path in (tmp_path / "data").glob(file):
            path.write_text(path.read_text().replace(old, new))
        status, text = cli(*job, tmp_path / "out")
    assert (status, rpnprep.open(tmp_path / "out").classes) == (0, right)
    assert f"Classes: 'mistyped' is no longer a class\nClasses: '{right[0]}' is new, as 1" in text
    assert tables(tmp_path / "out") == tables(tmp_path / "fresh")


def test_a_mended_typo_that_would_renumber_is_refused_with_both_ways_on(space, cli):
    space.annotate("0000", objects=thing("ant"))
    space.annotate("0010", objects=thing("caat"))
    space.run()
    space.annotate("0010", objects=thing("cat"))
    before = stamps(space.out)
    status, text = cli("run", *space.arguments())
    assert (status, "'cat' is 2, and was 3" in text, stamps(space.out)) == (2, True, before)

    keeping = text.partition("data.classes = ")[2].strip()
    assert json.loads(keeping) == ["ant", "caat", "cat", "dog", "person"]
    assert "Wrote 1 of 3 shards" in cli("run", *space.arguments("--set", f"data.classes={keeping}"))[1]
    assert "Classes: 'cat' is 2, and was 3" in cli("run", *space.arguments("--replace"))[1]
    assert tables(space.out) == space.fresh()


def test_a_class_that_sorts_last_is_added_and_redoes_one_shard(space, cli):
    space.annotate("0000", objects=thing("ant"))
    space.run()
    space.annotate("0110", objects=thing("zebra"))
    summary = json.loads(cli("run", *space.arguments("--json"))[1])
    assert (summary["class_changes"], summary["redone"]) == (["'zebra' is new, as 5"], [2])
    assert tables(space.out) == space.fresh()


def test_a_name_in_another_split_counts_as_in_a_fresh_run(space):
    (space.data / "ImageSets/Main").mkdir(parents=True)
    (space.data / "ImageSets/Main/trainval.txt").write_text("0000\n0010")
    space.annotate("0000", objects=thing("ant"))
    space.run()
    space.annotate("0110", objects=thing("zebra"))
    space.run()
    assert rpnprep.open(space.out).classes[-1] == "zebra"


@pytest.mark.parametrize("command", ["run", "check"])
def test_the_list_and_its_source_are_shown(tmp_path, cli, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "data", {"train.json": coco({}, categories=[(4, "dog"), (1, "cat")])})
    assert "Classes, from train.json: 1 cat, 2 dog\n" in cli(command, "coco", "--data", "data")[1]
    assert json.loads(cli(command, "coco", "--data", "data", "--json")[1])["classes_from"] == "train.json"


def test_a_parent_category_that_was_a_class_is_not_dropped_unasked(tmp_path, cli):
    write(tmp_path, {"train.json": coco({}, categories=[(0, "pets"), (1, "cat", "pets")])})
    job = "run", "coco", "--data", tmp_path, "--out", tmp_path / "out"
    assert cli(*job, "--set", "boxes.placeholder_classes=keep")[0] == 0
    status, text = cli(*job)
    assert (status, 'data.classes = ["pets", "cat"]' in text) == (2, True)


def test_a_class_that_splits_by_letter_case_is_new():
    assert class_changes(["Car", "bus"], ["Car", "car", "bus"]) == [
        "'car' is new, as 2",
        "'bus' is 3, and was 2",
    ]
