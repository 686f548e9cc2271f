"""What a run would do. Planning reads, and never writes."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeVar

from rpnprep.config import Job
from rpnprep.datasets import Dataset, Entry, locate_dataset, open_dataset
from rpnprep.datasets.picture_search import named_folder
from rpnprep.errors import UsageError
from rpnprep.ops.base_anchors import base_anchors
from rpnprep.planner import classes, forecast, guards, layout
from rpnprep.planner.forecast import Discard
from rpnprep.planner.staleness import Inspector, ShardState, memo_file
from rpnprep.planner.upgrade import digests_of_old_rows
from rpnprep.rpn.models.frameworks import framework_of
from rpnprep.rpn.resolve import ResolvedRpn, resolve_rpn
from rpnprep.stages.graph import stages_of
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.store.location import Location
from rpnprep.store.manifest import MANIFEST, Identity, Manifest, Shard
from rpnprep.support.cores import usable_cores
from rpnprep.support.memo import Memo
from rpnprep.version import __version__

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Plan:
    resolved: ResolvedJob
    dataset: Dataset
    rpn: ResolvedRpn
    location: Location
    seen: bytes | None  # the manifest file when planning began
    stored: Manifest | None  # what is being built on
    manifest: Manifest  # what the output will be; unfinished, and with the stored receipts
    found: list[ShardState]  # the stored shards, before any is split or dropped
    shards: list[ShardState]  # those that the output will have
    work: list[ShardState]  # the stale ones that this run is to redo
    replace: bool
    memo: Memo  # of what all shards share
    discards: list[Discard]  # foreseen, and not asked for
    rpn_rows: int  # that the RPN must make, since no stored row serves

    @property
    def totals(self) -> Counter[str]:
        """Of the stored images, objects and rows of proposals."""
        return sum((forecast.measured(state.counts) for state in self.found), Counter())

    @property
    def class_changes(self) -> list[str]:
        return classes.class_changes(self.stored.classes, self.resolved.classes) if self.stored else []


class _Foreseen(NamedTuple):
    """What redoing one stored shard will do."""

    state: ShardState
    pieces: list[tuple[list[Entry], Counter[str]]]  # the entries and survivors of each, if it is split
    discards: list[Discard]
    rpn_rows: int


def output_location(job: Job, identity: Identity) -> Location:
    if job.output.dir:
        return Location(job.output.dir)
    data = "sample" if identity.is_sample else "+".join(identity.splits)
    name = "-".join([identity.format, data] + ([] if job.preset == "tffrcnn" else [job.preset]))
    return Location(os.path.join("out", re.sub(r"[^\w+.-]", "_", name)))


def make_plan(
    job: Job,
    *,
    chosen: Collection[int] | None = None,
    force: bool = False,
    replace: bool = False,
    named: Collection[str] | None = None,
) -> Plan:
    """Compare the job's output with its inputs. Raises UsageError for a run that must not go ahead.

    chosen: the numbers of the shards to redo, stale or not; no others are then touched.
    force: redo every shard.
    replace: lift the refusals of `guards.py` and `classes.py`.
    named: the dotted keys of the settings that the user gave. By default, all.
    """
    anchors = [level.tolist() for level in base_anchors(job.anchors, job.boxes.inclusive)]
    located = locate_dataset(job)
    identity = Identity(job.data.format, located.splits, job.preset, is_sample=job.data.root is None)
    location = output_location(job, identity)
    seen = location.read(MANIFEST) if location.is_folder() else None
    stored = guards.claim(location, identity, replace)
    memo = Memo(location.read(memo_file(None)) if stored else None)
    dataset = open_dataset(job, located, memo)
    del located  # it holds the listing of every folder
    rpn = resolve_rpn(job, dataset, memo)
    stages = stages_of(has_rpn=rpn.source is not None)
    resolved = ResolvedJob(job, dataset.root, dataset.classes.names, rpn.source, "cpu")
    if stored and not replace and job.data.classes is None:
        classes.check_numbers_hold(stored.classes, resolved.classes)
    if stored and chosen is not None and len(stored.stages) > len(stages):
        raise UsageError(f"--shards cannot go with removing every shard's proposals, as {rpn.why_none}")
    if resolved.model:
        resolved = resolved._replace(
            source=resolved.model.identified(stored.rpn_dependencies if stored else {}, memo)
        )

    found = _inspect(location, stored, resolved, stages, dataset) if stored else []
    first_cut = [] if found else layout.first_cut(dataset.entries, job.output.shard_size)
    shards = found or [ShardState.new(number, entries, stages) for number, entries in enumerate(first_cut)]
    shards = _choose(shards, stages, chosen, force)
    if stored and found:
        foreseen = _foresee(location, stored, resolved, shards, chosen)
        found = [each.state for each in foreseen]
        shards = list(_regroup(foreseen, stages))
        discards = [discard for each in foreseen for discard in each.discards]
        rpn_rows = sum(each.rpn_rows for each in foreseen)
    else:
        discards = []
        rpn_rows = sum(len(state.entries) for state in shards if _is_due(state, chosen)) * len(
            job.image.variants
        )

    manifest = Manifest(
        version=__version__,
        state="unfinished",
        identity=identity,
        config=_stored_config(resolved),
        data_root=str(dataset.root),
        images_listed=len(dataset.entries),
        has_pictures=dataset.has_pictures,
        rpn=rpn.source.name if rpn.source else None,
        rpn_dependencies=dict(resolved.model.dependencies) if resolved.model else {},
        classes=resolved.classes,
        category_ids=dataset.classes.ids or (None,) * len(resolved.classes),
        base_anchors=anchors,
        stages=stages,
        shards=[Shard(state.number, state.first, 0, state.generation) for state in shards],
        files=stored.files if stored else {},
    )
    if stored:
        discards = guards.unasked(discards, stored, manifest, rpn, job.dotted() if named is None else named)
    plan = Plan(
        resolved=resolved,
        dataset=dataset,
        rpn=rpn,
        location=location,
        seen=seen,
        stored=stored,
        manifest=manifest,
        found=found,
        shards=shards,
        work=[state for state in shards if state.stale and _is_due(state, chosen)],
        replace=replace,
        memo=memo,
        discards=discards,
        rpn_rows=rpn_rows,
    )
    if not replace:
        guards.check_no_accident(discards, plan.totals, location)
    return plan


def _is_due(state: ShardState, chosen: Collection[int] | None) -> bool:
    """Whether this run may change it. One that has emptied is always dropped."""
    return chosen is None or state.number in chosen or not state.entries


def _inspect(
    location: Location, stored: Manifest, resolved: ResolvedJob, stages: tuple[str, ...], dataset: Dataset
) -> list[ShardState]:
    inspector = Inspector(location, stored, resolved, stages)
    members = list(zip(stored.shards, layout.assign(dataset.entries, stored.shards), strict=True))
    return _in_threads(lambda each: inspector.inspect(*each), members, location, resolved)


def _choose(
    shards: list[ShardState], stages: tuple[str, ...], chosen: Collection[int] | None, force: bool
) -> list[ShardState]:
    numbers = {state.number for state in shards if state.entries}
    if unknown := sorted(set(chosen or ()) - numbers):
        raise UsageError(
            f"--shards: there is no shard {unknown[0]}; they run from {min(numbers)} to {max(numbers)}"
        )
    return [
        state.chosen(stages) if (force if chosen is None else state.number in chosen) else state
        for state in shards
    ]


def _foresee(
    location: Location,
    stored: Manifest,
    resolved: ResolvedJob,
    found: list[ShardState],
    chosen: Collection[int] | None,
) -> list[_Foreseen]:
    """A shard that has grown is split, unless only `chosen` shards are to run."""
    stored_job = stored.job
    loses_proposals = "proposals" in stored.stages and resolved.source is None

    def foresee(state: ShardState) -> _Foreseen:
        if upgraded := digests_of_old_rows(location, stored, resolved, state):
            state = dataclasses.replace(state, upgraded=upgraded)
        pieces = (
            layout.split(state.entries, resolved.job.output.shard_size) if chosen is None else [state.entries]
        )
        changes = loses_proposals or len(pieces) > 1 or {"images", "proposals"} & state.stale.keys()
        if not (changes and _is_due(state, chosen)):
            return _Foreseen(state, [], [], 0)
        discards, by_image, rpn_rows = forecast.foresee(location, stored_job, resolved, state)
        survivors = [forecast.total(by_image.get(entry.image_id, {}) for entry in piece) for piece in pieces]
        state = dataclasses.replace(
            state, removals=forecast.removals(discards), survivors=forecast.total(survivors)
        )
        split = list(zip(pieces, survivors, strict=True)) if len(pieces) > 1 else []
        return _Foreseen(state, split, discards, rpn_rows if split or "proposals" in state.stale else 0)

    return _in_threads(foresee, found, location, resolved)


def _regroup(foreseen: list[_Foreseen], stages: tuple[str, ...]) -> Iterator[ShardState]:
    """The stored shards, less those that have emptied, and with its pieces in place of one that is split."""
    new_numbers = count(max(each.state.number for each in foreseen) + 1)
    for state, pieces, *_ in foreseen:
        for place, (entries, survivors) in enumerate(pieces):
            yield state.piece(next(new_numbers) if place else state.number, entries, stages, survivors)
        if state.entries and not pieces:
            yield state


def _in_threads(
    function: Callable[[Item], Value],
    items: list[Item],
    location: Location,
    resolved: ResolvedJob,
) -> list[Value]:
    # Threads help with large files and slow stores. On small local files they only fight over the GIL.
    threads = 16 if not location.is_local else min(usable_cores(), 8) if resolved.source else 1
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def _stored_config(resolved: ResolvedJob) -> dict[str, Any]:
    """The job with absolute paths, and without the place and cluster, whose addresses may hold secrets."""
    config = resolved.job.model_dump(mode="json", exclude={"run": True, "output": {"dir"}})
    config["rpn"]["folder"] = resolved.model.model.folder if resolved.model else None
    config["data"]["pictures"] = named_folder(resolved.root, resolved.job.data.pictures)
    for section, key in ("data", "root"), ("rpn", "source"), ("rpn", "checkpoint"), ("rpn", "backbone_dir"):
        path = os.path.expanduser(config[section][key] or "")
        if os.path.exists(path) and path.lower() not in ("none", "builtin"):
            config[section][key] = os.path.abspath(path)
    framework, _, named = (config["rpn"]["source"] or "").partition(":")
    if framework_of(config["rpn"]["source"]) and os.path.isfile(path := os.path.expanduser(named)):
        config["rpn"]["source"] = f"{framework}:{os.path.abspath(path)}"
    return config
