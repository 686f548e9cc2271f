"""Compute one shard. Ray tasks, in-process runs, `check` and the tests all come through here."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rpnprep.datasets import Entry, Reading, read_input
from rpnprep.errors import RpnprepError
from rpnprep.geometry.grids import count_anchors
from rpnprep.geometry.variants import Variants, make_variants
from rpnprep.kernels import kernels_for
from rpnprep.problems import Problem
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.rpn.pictures_only import PicturesOnly
from rpnprep.stages import fingerprints
from rpnprep.stages.anchor_targets import anchor_targets_table
from rpnprep.stages.images import images_table
from rpnprep.stages.proposals import proposals_table
from rpnprep.stages.recipe import Recipe
from rpnprep.stages.roi_targets import roi_targets_table
from rpnprep.store.columns import empty_table, from_table, keys_of
from rpnprep.store.files import Stamp

# Anchors whose maps are held at once, at 24 bytes each. A core gains nothing from a larger batch.
MAP_ANCHORS = {"cpu": 500_000, "cuda": 8_000_000}

Rows = tuple[pa.Table, list[Problem]]


class Piece(NamedTuple):
    """One stage's result for one shard."""

    stage: str
    table: pa.Table
    problems: list[Problem]
    stamp: Stamp
    seconds: float


def compute_shard(
    recipe: Recipe, entries: list[Entry], stages: tuple[str, ...], reuse: tuple[pa.Table, Stamp] | None = None
) -> Iterator[Piece]:
    """Each of `stages`, in order. RoI targets without proposals among them take the stored ones, `reuse`.

    Fingerprints come from the very bytes that were used, so an edit during the run is seen by the next.
    """
    job, source, started = recipe.job, recipe.source, time.perf_counter()
    inputs = [read_input(recipe.root, entry) for entry in entries]
    reading = Reading(job, recipe.classes)
    outcomes = [reading.record(each) for each in inputs]
    variants, geometry_problems = make_variants([record for record, _ in outcomes if record], job)
    problems = [problem for _, found in outcomes for problem in found] + geometry_problems
    rejecting = any(problem.kind == "unknown_class" for problem in problems)
    made_from = {fingerprints.ANNOTATIONS: fingerprints.annotations_digest(inputs)}

    def piece(stage: str, rows: Rows, **counts: int) -> Piece:
        facts = fingerprints.shared_facts(stage, job, source)
        facts[fingerprints.CLASSES] = fingerprints.ClassList.of(stage, recipe.classes, rejecting)
        tally = Counter(f"{problem.action} {problem.kind}" for problem in rows[1])
        counts = {"rows": len(rows[0]), "problems": len(rows[1]), **counts, **tally}
        devices = {} if stage == "images" else recipe.devices(with_rpn=stage == "proposals")
        stamp = Stamp(facts | made_from, counts, devices)
        return Piece(stage, *rows, stamp, time.perf_counter() - started)

    if "images" in stages:
        each = len(job.image.variants)
        counts = {"images": len(variants) // each, "objects": len(variants.classes) // each}
        yield piece("images", (images_table(variants, job), problems), **counts)
        started = time.perf_counter()

    if "anchor_targets" in stages:
        kernels = kernels_for(recipe.device)
        rows = _in_batches(
            "anchor_targets", variants, len(variants), lambda b: anchor_targets_table(b, job, kernels)
        )
        yield piece("anchor_targets", rows)
        started = time.perf_counter()

    if "proposals" in stages and source:
        rpn_inputs = RpnInputs(source, inputs)
        size = MAP_ANCHORS[recipe.device] // int(count_anchors(job, variants.resized).max(initial=1))
        rows = _in_batches(
            "proposals", variants, size, lambda b: proposals_table(b, rpn_inputs, job, recipe.device)
        )
        made_from[fingerprints.RPN_INPUTS] = rpn_inputs.digest(job)
        made = piece("proposals", rows, **_recall(_having(variants, rows[0]), rows[0]))
        yield made
        reuse, started = (made.table, made.stamp), time.perf_counter()

    if "roi_targets" in stages and reuse:
        proposals, stamp = reuse
        if stamp.fingerprint[fingerprints.ANNOTATIONS] != made_from[fingerprints.ANNOTATIONS]:
            raise RpnprepError("its annotations changed during the run")
        made_from[fingerprints.RPN_INPUTS] = stamp.fingerprint[fingerprints.RPN_INPUTS]
        row_of = {key: row for row, key in enumerate(keys_of(proposals))}

        def rois(batch: Variants) -> Rows:
            own = proposals.slice(row_of[batch.keys[0]], len(batch))
            return roi_targets_table(batch, own, job, kernels_for(recipe.device)), []

        yield piece("roi_targets", _in_batches("roi_targets", _having(variants, proposals), 64, rois))


def check_shard(recipe: Recipe, entries: list[Entry]) -> Rows:
    """The `images` rows, and every problem that a run would find short of running a model."""
    source = recipe.source
    if source and source.is_model:
        recipe = recipe._replace(source=PicturesOnly(source.root))
    pieces = list(compute_shard(recipe, entries, ("images", "anchor_targets", "proposals")))
    return pieces[0].table, [problem for piece in pieces for problem in piece.problems]


def _in_batches(table: str, variants: Variants, size: int, compute: Callable[[Variants], Rows]) -> Rows:
    """`compute` over `size` variants at a time, and over half as many whenever memory runs out."""
    tables, problems, start = [empty_table(table)], [], 0
    while start < len(variants):
        stop = min(start + max(size, 1), len(variants))
        try:
            rows, found = compute(variants.take(np.arange(start, stop)))
        except MemoryError:
            if stop - start == 1:
                raise
            size = (stop - start) // 2
            continue
        tables.append(rows)
        problems += found
        start = stop
    return pa.concat_tables(tables).combine_chunks(), problems


def _having(variants: Variants, proposals: pa.Table) -> Variants:
    present = set(keys_of(proposals))
    return variants.take(np.flatnonzero([key in present for key in variants.keys]))


def _recall(variants: Variants, proposals: pa.Table) -> dict[str, int]:
    best = from_table(proposals.select(["gt_best_iou"]))["gt_best_iou"].values[~variants.objects.difficult]
    return {
        "sought": len(best),
        "found at 0.5": int((best >= 0.5).sum()),
        "found at 0.7": int((best >= 0.7).sum()),
    }
