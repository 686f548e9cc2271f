"""Whatever has happened to an output, a rerun leaves what a fresh run would, and pays only for the new."""

import numpy as np
import pytest

import rpnprep
from rpnprep.errors import UsageError
from rpnprep.store.location import Location
from rpnprep.store.verify import find_faults
from tests.running import manifest, stamps, table, tables
from tests.workspace import ModelWorkspace, Workspace

CHOICES = {
    "seed": [0, 1],
    "image.flip": [True, False],
    "boxes.difficult": ["ignore", "drop"],
    "anchor_targets.fg_threshold": [0.7, 0.5],
    "proposals.nms_threshold": [0.7, 0.4],
    "proposals.mode": ["train", "test"],
    "roi_targets.add_objects": ["append", "prepend"],
    "output.shard_size": [4, 1],
    "data.classes": [None, ["person", "dog", "cat", "ant"]],
}


def change_something(rng, space, settings, step):
    image_id, with_model = str(rng.choice(space.image_ids)), isinstance(space, ModelWorkspace)
    match rng.integers(10):
        case 0:
            space.annotate(image_id, step)
        case 1:
            space.make_maps(image_id, step)
        case 2:
            for suffix in range(rng.choice([1, 6])):
                space.add(f"{image_id[: rng.integers(5)]}-{step}-{suffix}")
        case 3:
            space.remove(image_id)
        case 4:
            space.annotation(image_id).write_text("<annotation>")
        case 5:
            (space.picture(image_id) if with_model else space.maps / f"{image_id}.flipped.npz").write_bytes(
                b""
            )
        case 6:
            key = str(rng.choice(list(CHOICES)))
            settings[key] = CHOICES[key][settings.get(key) != CHOICES[key][1]]
        case 7:
            sources = ["counting:first", "counting:second"] if with_model else [str(space.maps)] * 2
            settings["rpn.source"] = str(rng.choice([*sources, "none"]))
        case 8:
            space.annotate(image_id, objects=[(rng.choice(["ant", "zebra"]), 5, 5, 60, 60, 0)])
        case 9 if with_model:
            with open(space.folder / "counting.py", "a") as module:
                module.write(f"\nfirst = lambda batch: network(batch, {step + 1})\n")


def rows(out):
    if not (out / "proposals").exists():
        return set()
    made_from = table(out, "proposals")[["image_id", "flipped", "input_digest", "settings_digest"]]
    return set(made_from.itertuples(index=False))


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 30))]
)
@pytest.mark.parametrize("kind", [Workspace, ModelWorkspace])
def test_any_history_ends_equal_to_a_fresh_run(tmp_path, kind, seed):
    rng, space, settings = np.random.default_rng(seed), kind(tmp_path, images=9), {}
    space.run()
    for step in range(1, 13):
        before, forced = rows(space.out), False
        change_something(rng, space, settings, step)
        if kind is ModelWorkspace and rng.random() < 0.4:
            forced = rng.random() < 0.3
            space.interrupt(rng.integers(1, 12), settings, replace=True, force=forced)
            if rng.random() < 0.3:
                change_something(rng, space, settings, step + 100)
                forced = True  # it may undo the first change, whose rows have replaced the old ones
        files = stamps(space.out)
        try:
            needed = space.run(settings).rpn_rows
        except UsageError as refusal:
            assert ("--replace" in str(refusal), stamps(space.out)) == (True, files)
            needed = space.run(settings, replace=True).rpn_rows

        assert tables(space.out) == space.fresh(settings), step
        assert (
            rpnprep.open(space.out).classes
            == manifest(space.run(settings, tmp_path / f"again-{step}")).classes
        )
        assert find_faults(Location(space.out)) == []
        assert space.run(settings).redone == []
        unreadable = table(space.out, "problems").query("stage == 'proposals'")
        assert forced or needed <= len(rows(space.out) - before) + len(unreadable), step
