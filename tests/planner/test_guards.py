"""Runs that must not destroy anything."""

import json
import shutil

import pandas as pd
import pytest

from rpnprep.api.request import JobRequest
from rpnprep.datasets.sample import draw_sample
from rpnprep.rpn.models import fitted
from rpnprep.store import lock
from rpnprep.store.location import Location
from tests.running import stamps, table, tables
from tests.workspace import ModelWorkspace, Workspace


@pytest.fixture
def refused(space, cli):
    """Checks that a run on a finished output ends with status 2, and changes nothing."""
    space.run()
    before = stamps(space.out), (space.out / "_rpnprep/manifest.json").read_bytes()

    def check(*arguments, saying):
        status, text = cli("run", *space.arguments("--workers", 0, *arguments))
        assert (status, saying in text) == (2, True), text
        assert (stamps(space.out), (space.out / "_rpnprep/manifest.json").read_bytes()) == before

    return check


def test_mistyped_paths(refused, space):
    refused("--data", f"{space.data}x", saying="does not exist")
    refused("--data", "", saying="does not exist")
    refused("--rpn", f"{space.maps}x", saying=f"{space.maps}x")
    refused("--rpn", space.data, saying="has no maps")


def test_another_identity(refused, space, cli):
    refused("--preset", "py-faster-rcnn", saying="--replace")
    (space.data / "ImageSets/Main").mkdir(parents=True)
    (space.data / "ImageSets/Main/few.txt").write_text("0050\n0060")
    refused("--split", "few", saying="--replace")
    assert cli("run", *space.arguments("--split", "few", "--replace"))[0] == 0
    assert tables(space.out) == space.fresh({"data.split": "few"})


def test_an_unmounted_or_half_copied_folder(refused, space):
    for image_id in space.image_ids[2:]:
        space.remove(image_id)
    refused(saying="10 of the 12 stored images and")
    shutil.rmtree(space.data / "Annotations")
    refused(saying=f"{space.data} holds no")


def test_another_data_set_with_the_same_ids(refused, tmp_path):
    other = Workspace(tmp_path / "other")
    for image_id in other.image_ids:
        other.annotate(image_id, objects=[("cat", 5, 5, 50, 50, 0)])
    refused("--data", other.data, saying="their annotations have fewer objects")


def test_leaving_out_the_rpn_does_not_remove_its_proposals(refused, space):
    del space.settings["rpn.source"]
    refused(saying="24 of the 24 stored rows of proposals, because the images have no pictures")


def test_another_data_set_with_as_many_images(tmp_path, cli):
    space = Workspace(tmp_path, images=6, settings={"output.shard_size": 100, "rpn.source": "none"})
    space.run()
    for image_id in space.image_ids:
        space.annotation(image_id).rename(space.annotation(f"other {image_id}"))
    status, text = cli("run", *space.arguments())
    assert (status, "6 of the 6 stored images" in text) == (2, True)


def test_a_typo_in_the_class_list(refused):
    refused("--set", 'data.classes=["cat", "dgo", "persn"]', saying="is not in the class list")


def test_half_of_the_annotations_gone(refused, space, cli):
    before = table(space.out, "images").gt_class.map(len).sum() // 2
    for image_id in space.image_ids[6:]:
        space.remove(image_id)
    refused(saying="6 of the 12 stored images")
    status, text = cli("run", *space.arguments("--replace"))
    objects = before - table(space.out, "images").gt_class.map(len).sum() // 2
    assert (status, "up to date" in text) == (0, False)
    assert f"Removed images: 6; objects: {objects}; rows of proposals: 12" in text


def test_a_few_removals_go_ahead_and_are_counted(space, cli):
    space.annotate("0000", objects=[("cat", 5, 5, 50, 50, 0)] * 3)
    space.annotate("0110", objects=[("cat", 5, 5, 50, 50, 0)] * 2)
    space.run()
    space.annotate("0000", objects=[("cat", 5, 5, 50, 50, 0)])
    space.remove("0110")
    (space.maps / "0050.npz").unlink()
    (space.maps / "0060.npz").write_text("damaged")
    summary = json.loads(cli("run", *space.arguments("--json"))[1])
    assert (summary["state"], summary["removed"]) == ("complete", {"images": 1, "objects": 4, "proposals": 4})


def test_nearly_all_yolo_labels_gone(tmp_path, cli):
    draw_sample(tmp_path / "data", "yolo", count=10)
    job = "run", "yolo", "--data", tmp_path / "data", "--out", tmp_path / "out", "--rpn", "none"
    assert cli(*job)[0] == 0
    for file in sorted(tmp_path.glob("data/labels/train/*.txt"))[1:]:
        file.unlink()
    status, text = cli(*job)
    assert (status, "stored objects, because their annotations have fewer objects, or are gone" in text) == (
        2,
        True,
    )


def test_most_maps_gone(refused, space):
    for file in sorted(space.maps.iterdir())[2:]:
        file.unlink()
    refused(saying="22 of the 24 stored rows of proposals, because their maps are no longer in")


def test_rpn_none(refused, space, cli):
    refused("--rpn", "none", saying="24 of the 24 stored rows of proposals, because the RPN is none")
    refused("--rpn", "none", "--shards", 0, "--replace", saying="--shards cannot go with")
    assert "Removed rows of proposals: 24" in cli("run", *space.arguments("--rpn", "none", "--replace"))[1]


def test_a_setting_that_is_named_may_change_and_one_that_is_forgotten_may_not(refused, space, cli):
    del space.settings["proposals.min_size"]
    refused(saying="because proposals.min_size was 4.0 and is not given")
    refused("--set", "proposals.nms_threshold=0.5", saying="proposals.min_size")
    named = "--set=proposals.min_size=16", "--set=image.flip=false", "--set=boxes.difficult=drop"
    status, text = cli("run", *space.arguments(*named))
    assert (status, "rows of proposals: 12" in text) == (0, True), text


def test_forgetting_the_rpn_does_not_put_the_default_one_in_its_place(tmp_path, cli):
    (tmp_path / "mine.onnx").write_bytes(fitted.SAMPLE.read_bytes().replace(b"90112", b"10000"))
    job = "run", "voc", "--out", tmp_path / "out", "--workers", 0, "--set=image.short_sides=96"
    assert cli(*job, "--rpn", tmp_path / "mine.onnx")[0] == 0
    before = stamps(tmp_path / "out")
    status, text = cli(*job)
    assert (status, "mine.onnx' and is not given" in text, stamps(tmp_path / "out")) == (2, True, before)


def test_an_output_is_rerun_with_the_settings_that_it_records(space, cli, monkeypatch):
    space.run({"seed": 7})
    space.annotate("0050", version=1)
    monkeypatch.chdir(space.maps)
    assert "Wrote 1 of 3 shards" in cli("run", space.out)[1]
    assert tables(space.out) == space.fresh({"seed": 7})
    assert cli("run", space.out, "--set", "proposals.nms_threshold=0.5")[0] == 0
    assert tables(space.out) == space.fresh({"seed": 7, "proposals.nms_threshold": 0.5})


def test_naming_the_recorded_model_again_keeps_its_checkpoint(model_space):
    (weights := model_space.folder / "weights").write_text("1")
    model_space.run({"rpn.checkpoint": str(weights)})
    job, _ = JobRequest.of(model_space.out, rpn="counting:first").resolve()
    assert (job.rpn.checkpoint, job.rpn.folder) == (str(weights), str(model_space.folder))
    job, named = JobRequest.of(model_space.out, rpn="other:net").resolve()
    assert (job.rpn.checkpoint, "rpn.checkpoint" in named) == (None, False)


def test_another_spelling_of_the_source_does_not_excuse_a_forgotten_setting(refused, space, monkeypatch):
    monkeypatch.chdir(space.folder)
    del space.settings["proposals.min_size"]
    refused("--rpn", "maps", saying="proposals.min_size was 4.0")


def test_a_new_source_does_not_excuse_forgotten_sizes(model_space, cli):
    model_space.run({"image.short_sides": [64, 96]})
    del model_space.settings["image.short_sides"]
    status, text = cli("run", *model_space.arguments("--rpn", "counting:second", "--workers", 0))
    assert (status, "image.short_sides was [64, 96] and is not given" in text) == (2, True), text


def test_a_setting_for_boxes_excuses_only_the_objects_that_it_removes(refused, space):
    for image_id in space.image_ids:
        space.annotate(image_id, objects=[])
    refused("--set", "boxes.crowd=drop", saying="their annotations have fewer objects")


def test_a_shard_that_is_split_keeps_proposals_whose_pictures_no_longer_decode(tmp_path, cli):
    space = ModelWorkspace(tmp_path, images=8, settings={"output.shard_size": 8})
    space.run()
    pictures = {space.picture(image_id): space.picture(image_id).read_bytes() for image_id in space.image_ids}
    for file, content in pictures.items():
        file.write_bytes(content[:200])
    for number in range(12):
        space.add(f"{number + 101:04d}")
    for _ in range(2):
        status, text = cli("run", *space.arguments("--workers", 0))
        assert (status, "left as they were" in text) == (1, True), text
    for file, content in pictures.items():
        file.write_bytes(content)
    assert space.run().rpn_rows <= 24
    assert tables(space.out) == space.fresh()


def test_a_second_run(refused, space):
    with lock.locked(Location(space.out)):
        refused("--force", saying="another run")


def test_maps_that_are_all_wrong_do_not_replace_good_proposals(space, tmp_path, cli):
    space.run()
    before, other = stamps(space.out), Workspace(tmp_path / "other", settings={"anchors.scales": 2})
    status, text = cli("run", *space.arguments("--rpn", other.maps))
    assert (status, "left as they were" in text, stamps(space.out)) == (1, True, before)
    assert space.run().redone == []


@pytest.mark.parametrize("name", ["notes.txt", "images/shard-00000.parquet"])
def test_a_folder_of_other_data_is_refused(space, cli, name):
    (space.out / name).parent.mkdir(parents=True)
    (space.out / name).write_text("mine")
    status, text = cli("run", *space.arguments("--replace"))
    assert (status, "not an output of rpnprep" in text) == (2, True)
    assert [path.read_text() for path in space.out.rglob("*") if path.is_file()] == ["mine"]
    assert cli("run", *space.arguments(out=space.out / name))[0] == 2


def test_files_that_we_did_not_write_are_never_removed(space, cli):
    space.run()
    theirs = [space.out / name for name in ("notes", "proposals/mine.parquet", "images/shard-00099.parquet")]
    for path in theirs:
        pd.DataFrame({"mine": [1]}).to_parquet(path)
    (space.out / "_rpnprep/unfinished/leftover").write_text("ours")
    space.run({"rpn.source": "none", "preset": "mmdet"}, replace=True)
    assert all(path.exists() for path in theirs)
    assert not (space.out / "roi_targets").exists()
    assert list((space.out / "_rpnprep/unfinished").iterdir()) == []
    text = cli("verify", space.out)[1]
    assert text.count("not part of the output") == 2
    assert "next run" not in text  # it would leave them where they are
