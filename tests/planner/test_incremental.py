import os

import pytest

from rpnprep.api.request import JobRequest
from rpnprep.errors import UsageError
from rpnprep.executor.run import run_plan
from rpnprep.planner.plan import make_plan
from rpnprep.stages.graph import STAGES
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from tests.running import rewritten, stamps, table, tables

ALL = {"images", "anchor_targets", "proposals", "roi_targets"}


def redone(space, settings=None, **options):
    """The tables and the shards that a run writes again."""
    before = stamps(space.out)
    space.run(settings, **options)
    names = [name for name in rewritten(space.out, before) if not name.startswith("problems")]
    return {name.split("/")[0] for name in names}, sorted({int(name[-13:-8]) for name in names})


def test_a_touched_or_moved_data_set_recomputes_nothing(space, tmp_path):
    space.run()
    for path in tmp_path.glob("[dm]a*/**/*"):
        os.utime(path, (1, 1))
    space.data, maps = space.data.rename(tmp_path / "moved"), space.maps.rename(tmp_path / "moved maps")
    assert redone(space, {"rpn.source": str(maps)}) == (set(), [])
    assert Manifest.load(Location(space.out)).data_root == str(space.data)


def test_an_edit_that_keeps_size_and_time_is_seen(space):
    space.annotate("0050", objects=[("cat", 10, 10, 50, 50, 0)])
    space.run()
    before = space.annotation("0050").stat()
    space.annotate("0050", objects=[("dog", 10, 10, 50, 50, 0)])
    os.utime(space.annotation("0050"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert space.annotation("0050").stat().st_size == before.st_size
    assert redone(space) == (ALL, [1])


def test_new_maps_redo_one_shard_of_two_tables(space):
    space.run()
    space.make_maps("0110", version=1)
    assert redone(space) == ({"proposals", "roi_targets"}, [2])


@pytest.mark.parametrize(
    ("settings", "stale"),
    [
        ({"proposals.nms_threshold": 0.5}, {"proposals", "roi_targets"}),
        (
            {"proposals.test_post_nms": 5, "loss.anchor_outside": "sample", "data.accept": ["malformed"]},
            set(),
        ),
        ({"roi_targets.fg_threshold": 0.6}, {"roi_targets"}),
        ({"anchor_targets.bg_threshold": 0.2}, {"anchor_targets"}),
        ({"seed": 5}, {"anchor_targets", "roi_targets"}),
        ({"boxes.dontcare_threshold": 0.2}, {"anchor_targets", "roi_targets"}),
        ({"anchor_targets.coder_weights": [2, 2, 2, 2]}, ALL - {"images"}),
        ({"image.flip": False}, ALL),
    ],
    ids=lambda value: "+".join(sorted(value)),
)
def test_a_setting_redoes_only_the_tables_it_reaches(space, settings, stale):
    space.run()
    assert redone(space, settings)[0] == stale
    assert tables(space.out) == space.fresh(settings)


def test_new_roi_settings_do_not_run_the_rpn(space, monkeypatch):
    space.run()
    monkeypatch.setattr("rpnprep.rpn.folder.MapsFolder.proposals", None)
    assert redone(space, {"roi_targets.jitter": 0}) == ({"roi_targets"}, [0, 1, 2])


def test_a_new_algorithm_redoes_its_table(space, monkeypatch):
    space.run()
    monkeypatch.setitem(STAGES, "proposals", STAGES["proposals"]._replace(algorithm=99))
    assert redone(space)[0] == {"proposals", "roi_targets"}


def test_adding_or_removing_an_image_redoes_at_most_two_shards(space):
    space.run()
    counts = []
    for number in range(41, 50):  # all into one range, so that it splits
        space.add(f"{number:04d}")
        counts.append(len(redone(space)[1]))
    assert set(counts) == {1, 2}
    for image_id in space.image_ids[:6]:  # the first shard empties
        space.remove(image_id)
        assert len(redone(space)[1]) <= 1
    assert tables(space.out) == space.fresh()


def test_reordering_the_class_list_leaves_the_proposals(space):
    space.run({"data.classes": ["cat", "dog", "person"]})
    settings = {"data.classes": ["person", "dog", "cat"]}
    assert redone(space, settings)[0] == {"images", "roi_targets"}
    assert tables(space.out) == space.fresh(settings)


def test_appending_to_the_jobs_classes_redoes_only_the_shards_that_wanted_one(space):
    space.annotate("0050", objects=[("fox", 10, 10, 50, 50, 0)])
    space.run({"data.classes": ["cat", "dog", "person"]})
    settings = {"data.classes": ["cat", "dog", "person", "fox"]}
    assert redone(space, settings) == (ALL, [1])
    assert tables(space.out) == space.fresh(settings)
    space.run(replace=True)
    assert tables(space.out) == space.fresh()


def test_a_class_that_appears_during_a_run_is_taken_up_by_the_next(space):
    space.annotate("0000", objects=[("ant", 10, 10, 50, 50, 0)])
    plan = make_plan(JobRequest(space.run().output, {}).resolve()[0], force=True)
    space.annotate("0110", objects=[("zebra", 10, 10, 50, 50, 0)])
    run_plan(plan)
    assert "0110" not in table(space.out, "images").image_id.tolist()
    assert redone(space) == (ALL, [2])
    assert tables(space.out) == space.fresh()


def test_an_edit_during_a_run_does_not_set_one_table_against_the_others(space):
    space.run()
    plan = make_plan(JobRequest(space.run().output, {"anchor_targets.fg_threshold": 0.6}).resolve()[0])
    space.annotate("0110", version=1)
    outcome = run_plan(plan)
    assert (outcome.state, outcome.failures) == (
        "mixed",
        {2: ("its annotations changed during the run", None)},
    )


def test_choosing_shards_leaves_the_others_even_if_they_are_due_to_split(space):
    space.run()
    assert redone(space, {"output.shard_size": 1}, chosen={0})[1] == [0]
    assert tables(space.out) == space.fresh()


def test_chosen_shards(space):
    space.run()
    assert redone(space, chosen={0, 2}) == (ALL, [0, 2])
    assert redone(space, force=True) == (ALL, [0, 1, 2])
    assert redone(space, {"seed": 1}, chosen={1})[1] == [1]
    assert Manifest.load(Location(space.out)).state == "mixed"
    assert redone(space, {"seed": 1})[1] == [0, 2]
    with pytest.raises(UsageError, match="no shard 7"):
        space.run(chosen={7})
