"""Runs that must not destroy anything."""

import shutil

import pandas as pd
import pytest

from rpnprep.store import lock
from rpnprep.store.location import Location
from tests.running import stamps, tables
from tests.workspace import Workspace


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
    refused(saying="10 of the 12 stored images are not in")
    shutil.rmtree(space.data / "Annotations")
    refused(saying="")


def test_another_data_set_with_the_same_ids(refused, tmp_path):
    other = Workspace(tmp_path / "other")
    for image_id in other.image_ids:
        other.annotate(image_id, version=1)
    refused("--data", other.data, saying="every shard differs")


def test_leaving_out_the_rpn_does_not_remove_its_proposals(refused, space):
    del space.settings["rpn.source"]
    refused(saying="the stored proposals would be removed")


def test_another_data_set_with_as_many_images(tmp_path, cli):
    space = Workspace(tmp_path, images=6, settings={"output.shard_size": 100, "rpn.source": "none"})
    space.run()
    for image_id in space.image_ids:
        space.annotation(image_id).rename(space.annotation(f"other {image_id}"))
    status, text = cli("run", *space.arguments())
    assert (status, "6 of the 6 stored images" in text) == (2, True)


def test_a_mistyped_class_list_does_not_replace_every_row(space, cli):
    for image_id in space.image_ids:
        space.annotate(image_id, objects=[("cat", 5, 5, 50, 50, 0)])
    space.run()
    before = stamps(space.out)
    status, text = cli("run", *space.arguments("--set", "data.classes=cats"))
    assert (status, "stored images were kept" in text, stamps(space.out)) == (1, True, before)
    assert space.run().work == []


def test_a_second_run(refused, space):
    with lock.locked(Location(space.out)):
        refused("--force", saying="another run")


def test_maps_that_are_all_wrong_do_not_replace_good_proposals(space, tmp_path, cli):
    space.run()
    before, other = stamps(space.out), Workspace(tmp_path / "other", settings={"anchors.scales": 2})
    status, text = cli("run", *space.arguments("--rpn", other.maps))
    assert (status, "stored proposals were kept" in text, stamps(space.out)) == (1, True, before)
    assert space.run().work == []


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
    assert cli("verify", space.out)[1].count("not part of the output") == 2
