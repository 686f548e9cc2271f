"""What a run would do. Planning reads, and never writes."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, TypeVar

from rpnprep import __version__
from rpnprep.config import Job
from rpnprep.cores import usable_cores
from rpnprep.datasets import Dataset, open_dataset, resolve_classes
from rpnprep.datasets.classes import category_ids
from rpnprep.errors import UsageError
from rpnprep.geometry.anchors import base_anchors
from rpnprep.memo import Memo
from rpnprep.planner import classes, forecast, guards, layout
from rpnprep.planner.forecast import Loss
from rpnprep.planner.staleness import Inspector, ShardState, memo_file
from rpnprep.planner.upgrade import digests_of_old_rows
from rpnprep.rpn.resolve import Choice, resolve_rpn
from rpnprep.stages.recipe import Recipe
from rpnprep.store.location import Location
from rpnprep.store.manifest import MANIFEST, Identity, Manifest, Shard
from rpnprep.store.tables import ANCHOR_STAGES, STAGES

Value = TypeVar("Value")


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
    found: list[ShardState]  # the stored shards, before any was split or dropped
    memo: Memo  # of what all shards share
    losses: list[Loss]  # foreseen, and not asked for
    rpn_rows: int  # that the RPN must make, since no stored row serves

    @property
    def totals(self) -> Counter[str]:
        """Of the stored images, objects and rows of proposals."""
        return sum((state.stored for state in self.found), Counter())

    @property
    def class_changes(self) -> list[str]:
        return classes.class_changes(self.stored.classes, self.recipe.classes) if self.stored else []


def output_location(job: Job, dataset: Dataset) -> Location:
    if job.output.dir:
        return Location(job.output.dir)
    data = "sample" if dataset.is_sample else "+".join(dataset.splits)
    name = "-".join([dataset.format, data] + ([] if job.preset == "tffrcnn" else [job.preset]))
    return Location(os.path.join("out", re.sub(r"[^\w+.-]", "_", name)))


def make_plan(
    job: Job,
    *,
    chosen: Collection[int] | None = None,
    force: bool = False,
    replace: bool = False,
    named: Collection[str] | None = None,
) -> Plan:
    """Raises UsageError for a run that must not go ahead.

    `chosen` shards are redone whether stale or not, and no others; `force` chooses them all. `replace` lifts
    the refusals of `guards` and `classes`. `named` are the dotted keys that the user gave; by default, all.
    """
    anchors = [level.tolist() for level in base_anchors(job.anchors, job.boxes.inclusive)]
    dataset = open_dataset(job.data)
    location = output_location(job, dataset)
    identity = Identity(dataset.format, dataset.splits, job.preset, dataset.is_sample)
    seen = location.read(MANIFEST) if location.is_folder() else None
    stored = guards.claim(location, identity, replace)
    memo = Memo(location.read(memo_file(None)) if stored else None)
    choice = resolve_rpn(job, dataset)
    stages = STAGES if choice.source else ANCHOR_STAGES
    recipe = Recipe(job, dataset.root, resolve_classes(dataset, job.data, memo), choice.source, "cpu")
    if stored and not replace and job.data.classes is None:
        classes.check_numbers_hold(stored.classes, recipe.classes)
    if stored and chosen is not None and len(stored.stages) > len(stages):
        raise UsageError(f"--shards cannot go with removing every shard's proposals, as {choice.why_none}")
    if recipe.model:
        recipe = recipe._replace(
            source=recipe.model.identified(stored.rpn_dependencies if stored else {}, memo)
        )

    found = _inspect(location, stored, recipe, stages, dataset) if stored and stored.shards else []
    shards = found or [
        ShardState(number, entries[0].image_id, entries, dict.fromkeys(stages, "new"))
        for number, entries in enumerate(layout.first_cut(dataset.entries, job.output.shard_size))
    ]
    _force(shards, stages, chosen, force)
    due = [state for state in shards if chosen is None or state.number in chosen or not state.entries]
    if stored and found:
        losses, rpn_rows = _foresee(location, stored, recipe, found, due)
        losses = guards.unasked(losses, stored, job, choice, job.dotted() if named is None else named)
        shards = list(_regroup(found, stages, job.output.shard_size, chosen))
    else:
        losses, rpn_rows = [], sum(len(state.entries) for state in due) * len(job.image.variants)

    manifest = Manifest(
        version=__version__,
        state="unfinished",
        identity=identity,
        config=_stored_config(recipe),
        data_root=str(dataset.root),
        images_listed=len(dataset.entries),
        has_pictures=dataset.has_pictures,
        rpn=choice.source.name if choice.source else None,
        rpn_dependencies=dict(recipe.model.dependencies) if recipe.model else {},
        classes=recipe.classes,
        category_ids=category_ids(dataset, recipe.classes),
        base_anchors=anchors,
        stages=stages,
        shards=[Shard(state.number, state.first, 0, state.generation) for state in shards],
        files=stored.files if stored else {},
    )
    work = [state for state in shards if state.stale and (chosen is None or state.number in chosen)]
    plan = Plan(
        recipe,
        dataset,
        choice,
        location,
        seen,
        stored,
        manifest,
        shards,
        work,
        replace,
        found,
        memo,
        losses,
        rpn_rows,
    )
    if not replace:
        guards.check_no_accident(losses, plan.totals, location)
    return plan


def _foresee(
    location: Location, stored: Manifest, recipe: Recipe, found: list[ShardState], due: list[ShardState]
) -> tuple[list[Loss], int]:
    """All that the `due` shards would lose, and the rows for which they need the RPN."""

    def upgrade(state: ShardState) -> None:
        state.upgraded = digests_of_old_rows(location, stored, recipe, state)

    def foresee(state: ShardState) -> forecast.Forecast:
        foreseen = forecast.foresee(location, recipe, state)
        state.removals = forecast.removals(foreseen.losses)
        return foreseen if "proposals" in state.stale else foreseen._replace(rpn_rows=0)

    _in_threads(upgrade, found, location, recipe)
    loses_proposals = "proposals" in stored.stages and recipe.source is None
    changing = [state for state in due if loses_proposals or {"images", "proposals"} & state.stale.keys()]
    forecasts = _in_threads(foresee, changing, location, recipe)
    return [loss for each in forecasts for loss in each.losses], sum(each.rpn_rows for each in forecasts)


def _inspect(
    location: Location, stored: Manifest, recipe: Recipe, stages: tuple[str, ...], dataset: Dataset
) -> list[ShardState]:
    inspector = Inspector(location, stored, recipe, stages)
    members = layout.assign(dataset.entries, stored.shards)
    states = [
        ShardState(shard.number, shard.first, own, in_place=True, generation=shard.generation)
        for shard, own in zip(stored.shards, members, strict=True)
    ]
    return _in_threads(inspector.inspect, states, location, recipe)


def _in_threads(
    function: Callable[[ShardState], Value], states: list[ShardState], location: Location, recipe: Recipe
) -> list[Value]:
    # Threads help with large files and slow stores. On small local files they only fight over the GIL.
    threads = 16 if not location.is_local else min(usable_cores(), 8) if recipe.source else 1
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, states))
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
            child = partial(ShardState, generation=state.generation, memo=state.memo, parent=state)
            yield child(state.number, min(state.first, pieces[0][0].image_id), pieces[0], why)
            yield from (child(next(numbers), own[0].image_id, own, dict(why)) for own in pieces[1:])
        elif state.entries:
            yield state


def _force(
    shards: list[ShardState], stages: tuple[str, ...], chosen: Collection[int] | None, force: bool
) -> None:
    numbers = {state.number for state in shards if state.entries}
    if unknown := sorted(set(chosen or ()) - numbers):
        raise UsageError(
            f"--shards: there is no shard {unknown[0]}; they run from {min(numbers)} to {max(numbers)}"
        )
    for state in shards:
        if force if chosen is None else state.number in chosen:
            state.stale = {stage: state.stale.get(stage, "chosen") for stage in stages}
            state.generation += 1


def _stored_config(recipe: Recipe) -> dict[str, Any]:
    """The job with absolute paths, and without the place and cluster, whose addresses may hold secrets."""
    config = recipe.job.model_dump(mode="json", exclude={"run": True, "output": {"dir"}})
    config["rpn"]["folder"] = recipe.model.model.folder if recipe.model else None
    for section, key in ("data", "root"), ("rpn", "source"), ("rpn", "checkpoint"), ("rpn", "backbone_dir"):
        path = os.path.expanduser(config[section][key] or "")
        if os.path.exists(path) and path.lower() not in ("none", "builtin"):
            config[section][key] = os.path.abspath(path)
    return config
