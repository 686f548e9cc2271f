"""Before anything is written: what redoing a shard would remove, and how many rows need the RPN."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from rpnprep.config import Job
from rpnprep.datasets import read_image_files
from rpnprep.geometry.variants import VariantKey, Variants
from rpnprep.planner.staleness import ShardState
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.stages.reuse import DIGEST_COLUMNS, StoredProposals, settings_digests
from rpnprep.stages.spares import stored_rows
from rpnprep.store import files
from rpnprep.store.columns import from_table, keys_of
from rpnprep.store.files import Counts, Damaged, ShardFile
from rpnprep.store.location import Location

MEASURES = {"images": "images", "objects": "objects", "proposals": "rows of proposals"}  # and their names

FEWER_OBJECTS = "their annotations have fewer objects, or are gone"
OTHER_OBJECTS = "the job has other rules for boxes"
NO_SOURCE = "the job has no RPN"
OTHER_VARIANTS = "the job has other flips or sizes"
OVERWRITTEN = "the job has another RPN or other settings"


class Discard(NamedTuple):
    """Of one image. It is a removal unless its cause is OVERWRITTEN."""

    image_id: str
    measure: str  # one of MEASURES
    amount: int
    cause: str


class Forecast(NamedTuple):
    discards: list[Discard]
    survivors: dict[str, Counter[str]]  # by image: what is stored, and should still be afterwards
    rpn_rows: int  # that cannot be reused


def measured(counts: Mapping[str, Counts]) -> Counter[str]:
    """The MEASURES of those of a shard's tables whose counts are given."""
    found: Counter[str] = Counter()
    if "images" in counts:
        found.update(images=counts["images"].images, objects=counts["images"].objects)
    if "proposals" in counts:
        found.update(proposals=counts["proposals"].rows)
    return found


def foresee(location: Location, stored_job: Job, resolved: ResolvedJob, state: ShardState) -> Forecast:
    source, job = resolved.source, resolved.job
    objects_before = _stored_objects(location, state)
    rows_before = _stored_proposals(location, state)
    spares = stored_rows(location, state.number, state.generation, with_boxes=False) if source else ()
    reusable = StoredProposals(chain(spares, state.upgraded.items() if state.generation == 0 else ()))
    if not (objects_before or rows_before or reusable):
        return Forecast([], {}, len(state.entries) * len(job.image.variants))

    image_files = [read_image_files(resolved.root, entry) for entry in state.entries]
    variants, problems = resolved.variants(image_files)
    objects = annotated = _objects_by_image(variants)
    if stored_job.boxes != job.boxes:
        as_before = resolved._replace(job=job.model_copy(update={"boxes": stored_job.boxes}))
        annotated = objects | _objects_by_image(as_before.variants(image_files)[0])
    rejected = {each.image_id: each for each in problems if each.action == "rejection"}

    def why_gone(image_id: str) -> str:
        if problem := rejected.get(image_id):
            return f"their images are now rejected: {problem.detail}"
        return f"their images are no longer in {resolved.root}"

    discards: list[Discard] = []
    survivors: dict[str, Counter[str]] = defaultdict(Counter)
    for image_id, before in objects_before.items():
        if image_id not in objects:
            cause = why_gone(image_id)
            discards += Discard(image_id, "images", 1, cause), Discard(image_id, "objects", before, cause)
            continue
        left = min(before, objects[image_id])
        still_annotated = max(min(before, annotated[image_id]), left)
        survivors[image_id].update(images=1, objects=left)
        for amount, cause in (
            (before - still_annotated, FEWER_OBJECTS),
            (still_annotated - left, OTHER_OBJECTS),
        ):
            if amount:
                discards.append(Discard(image_id, "objects", amount, cause))

    keys = variants.keys
    settings = dict(zip(keys, settings_digests(variants, job, source), strict=True)) if source else {}
    inputs = RpnInputs(source, state.entries, state.memo) if source else None
    present = {key for key in keys if inputs and inputs.exists(key)}
    for key, made_with in rows_before.items():
        if key[0] not in objects:
            cause = why_gone(key[0])
        elif inputs is None:
            cause = NO_SOURCE
        elif key not in settings:
            cause = OTHER_VARIANTS
        elif key not in present:
            cause = inputs.why_absent
        elif made_with != settings[key]:
            cause = OVERWRITTEN
        else:
            continue
        discards.append(Discard(key[0], "proposals", 1, cause))
    for key in present:
        survivors[key[0]]["proposals"] += key in rows_before or reusable.has(key, settings[key])
    reused = sum(bool(inputs and reusable.find(key, settings[key], inputs.variant_digest)) for key in present)
    return Forecast(discards, survivors, len(present) - reused)


def _objects_by_image(variants: Variants) -> dict[str, int]:
    counts = np.diff(variants.ground_truth.offsets).tolist()
    return {key[0]: count for key, count in zip(variants.keys, counts, strict=True)}


def removals(discards: list[Discard]) -> Counter[str]:
    return amounts([discard for discard in discards if discard.cause != OVERWRITTEN])


def amounts(discards: list[Discard]) -> Counter[str]:
    return total({each.measure: each.amount} for each in discards)


def total(parts: Iterable[Mapping[str, int]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for part in parts:
        totals.update(part)
    return totals


def _stored_objects(location: Location, state: ShardState) -> dict[str, int]:
    """By image."""
    with suppress(FileNotFoundError, Damaged):
        file = ShardFile(location, files.table_file("images", state.number))
        columns = from_table(file.read(["image_id", "gt_class"]))
        return dict(zip(columns["image_id"], np.diff(columns["gt_class"].offsets).tolist(), strict=True))
    return {}


def _stored_proposals(location: Location, state: ShardState) -> dict[VariantKey, str | None]:
    """Each row's settings digest, if it has one."""
    with suppress(FileNotFoundError, Damaged):
        file = ShardFile(location, files.table_file("proposals", state.number))
        table = file.read([name for name in DIGEST_COLUMNS if name in file.columns])
        if "settings_digest" in file.columns:
            return dict(zip(keys_of(table), table["settings_digest"].to_pylist(), strict=True))
        return dict.fromkeys(keys_of(table)) | {
            key: row.settings_digest for key, row in state.upgraded.items()
        }
    return {}
