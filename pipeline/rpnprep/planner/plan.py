"""What a run would do. Planning reads, and never writes."""

import os
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Any

from rpnprep.config import Job
from rpnprep.cores import usable_cores
from rpnprep.datasets import Dataset, open_dataset, resolve_classes
from rpnprep.errors import UsageError
from rpnprep.geometry.anchors import base_anchors
from rpnprep.planner import guards, layout
from rpnprep.planner.staleness import Inspector, ShardState
from rpnprep.rpn.resolve import Choice, resolve_rpn
from rpnprep.stages.recipe import Recipe
from rpnprep.store.location import Location
from rpnprep.store.manifest import MANIFEST, Identity, Manifest, Shard
from rpnprep.store.tables import ANCHOR_STAGES, STAGES


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    dataset: Dataset
    choice: Choice
    location: Location
    seen: bytes | None  # the manifest file when planning began
    stored: Manifest | None  # what is being built on
    manifest: Manifest  # what the output will be; unfinished, and with the stored receipts
    shards: list[ShardState]
    work: list[ShardState]  # the stale shards that this run is to redo
    replace: bool


def output_location(job: Job, dataset: Dataset) -> Location:
    if job.output.dir:
        return Location(job.output.dir)
    data = "sample" if dataset.is_sample else "+".join(dataset.splits)
    name = "-".join([dataset.format, data] + ([] if job.preset == "tffrcnn" else [job.preset]))
    return Location(os.path.join("out", re.sub(r"[^\w+.-]", "_", name)))


def make_plan(
    job: Job, *, chosen: Collection[int] | None = None, force: bool = False, replace: bool = False
) -> Plan:
    """`chosen` shards are redone whether stale or not, and no others; `force` chooses them all."""
    anchors = [level.tolist() for level in base_anchors(job.anchors, job.boxes.inclusive)]
    dataset = open_dataset(job.data)
    location = output_location(job, dataset)
    identity = Identity(dataset.format, dataset.splits, job.preset, dataset.is_sample)
    seen = location.read(MANIFEST) if location.is_folder() else None
    stored = guards.claim(location, identity, replace)
    choice = resolve_rpn(job, dataset)
    stages = STAGES if choice.source else ANCHOR_STAGES
    classes = resolve_classes(dataset, job.data, _classes_to_keep(stored, replace), ())
    recipe = Recipe(job, dataset.root, classes, choice.source, "cpu")

    if stored and stored.shards:
        found = _inspect(location, stored, recipe, stages, dataset)
        if not replace:
            guards.check_no_accident(stored, job, dataset, choice, found)
        shards = list(_regroup(found, stages, job.output.shard_size, chosen))
        changed = [entry for state in shards if state.may_name_new_classes for entry in state.entries]
        recipe = recipe._replace(classes=resolve_classes(dataset, job.data, classes, changed))
        for state in shards:
            state.conclude(stages, recipe.classes)
    else:
        pieces = layout.first_cut(dataset.entries, job.output.shard_size)
        shards = [
            ShardState(number, entries[0].image_id, entries, dict.fromkeys(stages, "new"))
            for number, entries in enumerate(pieces)
        ]

    manifest = Manifest(
        state="unfinished",
        identity=identity,
        config=_stored_config(job),
        data_root=str(dataset.root),
        images_listed=len(dataset.entries),
        has_pictures=dataset.has_pictures,
        rpn=choice.source.name if choice.source else None,
        classes=recipe.classes,
        base_anchors=anchors,
        stages=stages,
        shards=[Shard(state.number, state.first) for state in shards],
        files=stored.files if stored else {},
    )
    work = _choose(shards, stages, chosen, force)
    return Plan(recipe, dataset, choice, location, seen, stored, manifest, shards, work, replace)


def _classes_to_keep(stored: Manifest | None, replace: bool) -> tuple[str, ...]:
    """A list that came from the data is only appended to. One that a job gave goes when the job drops it."""
    return stored.classes if stored and not replace and stored.config["data"]["classes"] is None else ()


def _inspect(
    location: Location, stored: Manifest, recipe: Recipe, stages: tuple[str, ...], dataset: Dataset
) -> list[ShardState]:
    inspector = Inspector(location, stored, recipe, stages)
    members = layout.assign(dataset.entries, stored.shards)
    states = [
        ShardState(shard.number, shard.first, own, in_place=True)
        for shard, own in zip(stored.shards, members, strict=True)
    ]
    # Threads help with large files and slow stores. On small local files they only fight over the GIL.
    threads = 16 if not location.is_local else min(usable_cores(), 8) if recipe.source else 1
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(inspector.inspect, states))
    finally:
        pool.shutdown(cancel_futures=True)


def _regroup(
    found: list[ShardState], stages: tuple[str, ...], size: int, chosen: Collection[int] | None
) -> Iterator[ShardState]:
    """Drop the shards that have emptied, and split those that have grown, unless only `chosen` are to run."""
    numbers = count(max(state.number for state in found) + 1)
    for state in found:
        pieces = layout.split(state.entries, size)
        if len(pieces) > 1 and chosen is None:
            why = dict.fromkeys(stages, f"shard {state.number} has grown, and is split")
            yield ShardState(state.number, min(state.first, pieces[0][0].image_id), pieces[0], why)
            yield from (ShardState(next(numbers), own[0].image_id, own, dict(why)) for own in pieces[1:])
        elif state.entries:
            yield state


def _choose(
    shards: list[ShardState], stages: tuple[str, ...], chosen: Collection[int] | None, force: bool
) -> list[ShardState]:
    if chosen is None and not force:
        return [state for state in shards if state.stale]
    numbers = {state.number for state in shards}
    if unknown := sorted(set(chosen or ()) - numbers):
        raise UsageError(
            f"--shards: there is no shard {unknown[0]}; they run from {min(numbers)} to {max(numbers)}"
        )
    work = [state for state in shards if chosen is None or state.number in chosen]
    for state in work:
        state.stale = {stage: state.stale.get(stage, "chosen") for stage in stages}
    return work


def _stored_config(job: Job) -> dict[str, Any]:
    """The job with absolute paths, and without the place and cluster, whose addresses may hold secrets."""
    config = job.model_dump(mode="json", exclude={"run": True, "output": {"dir"}})
    for section, key in ("data", "root"), ("rpn", "source"), ("rpn", "checkpoint"), ("rpn", "backbone_dir"):
        path = os.path.expanduser(config[section][key] or "")
        if os.path.exists(path) and path.lower() not in ("none", "builtin"):
            config[section][key] = os.path.abspath(path)
    return config
