"""Before anything is written: what redoing a shard would remove, and how many rows need the RPN."""

import os
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from rpnprep.datasets import read_input
from rpnprep.geometry.variants import Key
from rpnprep.planner.staleness import ShardState
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.stages.recipe import Recipe
from rpnprep.stages.reuse import DIGEST_COLUMNS, Stock, settings_digests
from rpnprep.stages.spares import stored_rows
from rpnprep.store import files
from rpnprep.store.columns import from_table, keys_of
from rpnprep.store.files import Damaged, ShardFile
from rpnprep.store.location import Location

MEASURES = {"images": "images", "objects": "objects", "proposals": "rows of proposals"}  # and their names

FEWER_OBJECTS = "their annotations have fewer objects, or are gone"
NO_SOURCE = "the job has no RPN"
OTHER_VARIANTS = "the job has other flips or sizes"
OVERWRITTEN = "the job has another RPN or other settings"


class Loss(NamedTuple):
    """Of one image. It is a removal unless its cause is OVERWRITTEN."""

    image_id: str
    measure: str  # one of MEASURES
    amount: int
    cause: str


class Forecast(NamedTuple):
    losses: list[Loss]
    rpn_rows: int  # that cannot be reused


def foresee(location: Location, recipe: Recipe, state: ShardState) -> Forecast:
    source, job, per_image = recipe.source, recipe.job, len(recipe.job.image.variants)
    objects_before, rows_before = _stored_objects(location, state), _stored_proposals(location, state)
    spares = stored_rows(location, state.number, state.generation, with_boxes=False) if source else ()
    stock = Stock(chain(spares, state.upgraded.items() if state.generation == 0 else ()))
    if not (objects_before or rows_before or stock):
        return Forecast([], len(state.entries) * per_image)

    variants, problems = recipe.variants([read_input(recipe.root, entry) for entry in state.entries])
    keys = variants.keys
    objects = {
        key[0]: count for key, count in zip(keys, np.diff(variants.objects.offsets).tolist(), strict=True)
    }
    rejected = {each.image_id: each for each in problems if each.action == "rejection"}

    def why_gone(image_id: str) -> str:
        if problem := rejected.get(image_id):
            return f"their images are now rejected: {problem.detail}"
        return f"their images are no longer in {recipe.root}"

    losses: list[Loss] = []
    for image_id, before in objects_before.items():
        if image_id not in objects:
            cause = why_gone(image_id)
            losses += Loss(image_id, "images", 1, cause), Loss(image_id, "objects", before, cause)
        elif objects[image_id] < before:
            losses.append(Loss(image_id, "objects", before - objects[image_id], FEWER_OBJECTS))

    settings = dict(zip(keys, settings_digests(variants, job, source), strict=True)) if source else {}
    inputs = RpnInputs(source, state.entries, state.memo) if source else None
    present = {key for key in keys if inputs and _exists(inputs, key)}
    for key, made_with in rows_before.items():
        if key[0] not in objects:
            cause = why_gone(key[0])
        elif source is None:
            cause = NO_SOURCE
        elif key not in settings:
            cause = OTHER_VARIANTS
        elif key not in present:
            cause = f"their {'pictures' if source.is_model else 'maps'} are no longer in {source.root}"
        elif made_with != settings[key]:
            cause = OVERWRITTEN
        else:
            continue
        losses.append(Loss(key[0], "proposals", 1, cause))
    reused = sum(bool(inputs and stock.find(key, settings[key], inputs.variant_digest)) for key in present)
    return Forecast(losses, len(present) - reused)


def removals(losses: list[Loss]) -> Counter[str]:
    return amounts([loss for loss in losses if loss.cause != OVERWRITTEN])


def amounts(losses: list[Loss]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for loss in losses:
        totals[loss.measure] += loss.amount
    return totals


def _exists(inputs: RpnInputs, key: Key) -> bool:
    file = inputs.file(*key)
    return file is not None and os.path.exists(f"{inputs.source.root}/{file}")


def _stored_objects(location: Location, state: ShardState) -> dict[str, int]:
    """By image."""
    with suppress(FileNotFoundError, Damaged):
        file = ShardFile(location, files.table_file("images", state.number))
        columns = from_table(file.read(["image_id", "gt_class"]))
        return dict(zip(columns["image_id"], np.diff(columns["gt_class"].offsets).tolist(), strict=True))
    return {}


def _stored_proposals(location: Location, state: ShardState) -> dict[Key, str | None]:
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
