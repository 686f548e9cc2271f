"""Compute one shard. Ray tasks, in-process runs, `check` and the tests all come through here."""

import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from rpnprep.datasets import Entry, read_input
from rpnprep.datasets.inputs import inputs_signature, with_pictures
from rpnprep.errors import RpnprepError
from rpnprep.geometry.grids import count_anchors
from rpnprep.geometry.variants import Key, Variants
from rpnprep.kernels import kernels_for
from rpnprep.memo import Memo
from rpnprep.problems import Problem
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.rpn.pictures_only import PicturesOnly
from rpnprep.stages import fingerprints
from rpnprep.stages.anchor_targets import anchor_targets_table
from rpnprep.stages.images import images_table
from rpnprep.stages.proposals import proposal_rows, proposals_table
from rpnprep.stages.recipe import Recipe
from rpnprep.stages.reuse import Row, Stock, devices_of, settings_digests
from rpnprep.stages.roi_targets import roi_targets_table
from rpnprep.store.columns import empty_table, from_table, keys_of
from rpnprep.store.files import Stamp

# Anchors whose maps are held at once, at 24 bytes each. A core gains nothing from a larger batch.
MAP_ANCHORS = {"cpu": 500_000, "cuda": 8_000_000}

Rows = tuple[pa.Table, list[Problem]]
Value = TypeVar("Value")


class Piece(NamedTuple):
    """One stage's result for one shard."""

    stage: str
    table: pa.Table
    problems: list[Problem]
    stamp: Stamp
    seconds: float


class History(NamedTuple):
    """What a shard has from earlier runs, and how it leaves something to later ones."""

    memo: Memo
    annotations: str = ""  # the digest that the tables which are not redone were made from
    proposals: tuple[pa.Table, Stamp] | None = None  # the stored ones, for RoI targets alone
    stock: Stock = Stock()
    on_rows: Callable[[dict[Key, Row]], None] = lambda rows: None  # called with each batch that the RPN makes


def compute_shard(
    recipe: Recipe, entries: list[Entry], stages: tuple[str, ...], history: History | None = None
) -> Iterator[Piece]:
    """Each of `stages`, in order.

    Fingerprints come from the very bytes that were used, so an edit during the run is seen by the next.
    """
    job, source, started = recipe.job, recipe.source, time.perf_counter()
    history = history or History(Memo())
    entries = with_pictures(recipe.root, entries, history.memo)
    signed = inputs_signature(recipe.root, entries)
    inputs = [read_input(recipe.root, entry) for entry in entries]
    variants, problems = recipe.variants(inputs)
    rejecting = any(problem.kind == "unknown_class" for problem in problems)
    annotations = fingerprints.annotations_digest(inputs)
    history.memo.put(fingerprints.ANNOTATIONS, signed, annotations)
    if history.annotations not in ("", annotations):
        raise RpnprepError("its annotations changed during the run")
    made_from, proposals = {fingerprints.ANNOTATIONS: annotations}, history.proposals

    def piece(stage: str, rows: Rows, rpn_device: str = "", **counts: int) -> Piece:
        facts = fingerprints.shared_facts(stage, job, source)
        facts[fingerprints.CLASSES] = fingerprints.ClassList.of(stage, recipe.classes, rejecting)
        tally = Counter(f"{problem.action} {problem.kind}" for problem in rows[1])
        counts = {"rows": len(rows[0]), "problems": len(rows[1]), **counts, **tally}
        devices = {} if stage == "images" else recipe.devices(with_rpn=False)
        stamp = Stamp(facts | made_from, counts, devices | ({"rpn": rpn_device} if rpn_device else {}))
        return Piece(stage, *rows, stamp, time.perf_counter() - started)

    if "images" in stages:
        each = len(job.image.variants)
        counts = {"images": len(variants) // each, "objects": len(variants.classes) // each}
        yield piece("images", (images_table(variants, job), problems), "", **counts)
        started = time.perf_counter()

    if "anchor_targets" in stages:
        kernels = kernels_for(recipe.device)
        batches = list(_in_batches(variants, len(variants), lambda b: anchor_targets_table(b, job, kernels)))
        notes = [note for _, found in batches for note in found]
        yield piece("anchor_targets", (_joined("anchor_targets", (table for table, _ in batches)), notes))
        started = time.perf_counter()

    if "proposals" in stages and source:
        rpn_inputs, kernels = RpnInputs(source, entries, history.memo), kernels_for(recipe.device)
        rows, rejections = _proposal_rows(recipe, variants, rpn_inputs, history)
        having = _having(variants, rows)
        table = _joined(
            "proposals", _in_batches(having, 64, lambda b: proposals_table(b, rows, job, kernels))
        )
        made_from[fingerprints.RPN_INPUTS] = rpn_inputs.digest(job)
        made = piece("proposals", (table, rejections), devices_of(rows.values()), **_recall(having, table))
        yield made
        proposals, started = (made.table, made.stamp), time.perf_counter()

    if "roi_targets" in stages and proposals:
        table, stamp = proposals
        made_from[fingerprints.RPN_INPUTS] = stamp.fingerprint[fingerprints.RPN_INPUTS]
        row_of = {key: row for row, key in enumerate(keys_of(table))}

        def rois(batch: Variants) -> pa.Table:
            own = table.slice(row_of[batch.keys[0]], len(batch))
            return roi_targets_table(batch, own, job, kernels_for(recipe.device))

        yield piece(
            "roi_targets", (_joined("roi_targets", _in_batches(_having(variants, row_of), 64, rois)), [])
        )


def _proposal_rows(
    recipe: Recipe, variants: Variants, inputs: RpnInputs, history: History
) -> tuple[dict[Key, Row], list[Problem]]:
    """Stored rows where they still serve, and the RPN's for the others; and the rejections."""
    job, keys, problems = recipe.job, variants.keys, []
    settings = settings_digests(variants, job, inputs.source)
    found = (history.stock.find(*each, inputs.variant_digest) for each in zip(keys, settings, strict=True))
    rows = {key: row for key, row in zip(keys, found, strict=True) if row}
    lacking = _having(variants, set(keys) - rows.keys())
    size = MAP_ANCHORS[recipe.device] // int(count_anchors(job, lacking.resized).max(initial=1))
    for made, rejections in _in_batches(
        lacking, size, lambda b: proposal_rows(b, inputs, job, recipe.device)
    ):
        device = recipe.devices(with_rpn=bool(made)).get("rpn", "")
        made = {key: row._replace(device=device) for key, row in made.items()}
        history.on_rows(made)
        rows |= made
        problems += rejections
    return rows, problems


def check_shard(recipe: Recipe, entries: list[Entry]) -> Rows:
    """The `images` rows, and every problem that a run would find short of running a model."""
    source = recipe.source
    if source and source.is_model:
        recipe = recipe._replace(source=PicturesOnly(source.root))
    pieces = list(compute_shard(recipe, entries, ("images", "anchor_targets", "proposals")))
    return pieces[0].table, [problem for piece in pieces for problem in piece.problems]


def _in_batches(variants: Variants, size: int, compute: Callable[[Variants], Value]) -> Iterator[Value]:
    """`compute` over `size` variants at a time, and over half as many whenever memory runs out."""
    start = 0
    while start < len(variants):
        stop = min(start + max(size, 1), len(variants))
        try:
            result = compute(variants.take(np.arange(start, stop)))
        except MemoryError:
            if stop - start == 1:
                raise
            size = (stop - start) // 2
            continue
        yield result
        start = stop


def _joined(table: str, parts: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([empty_table(table), *parts]).combine_chunks()


def _having(variants: Variants, keys: Container[Key]) -> Variants:
    return variants.take(np.flatnonzero([key in keys for key in variants.keys]))


def _recall(variants: Variants, proposals: pa.Table) -> dict[str, int]:
    best = from_table(proposals.select(["gt_best_iou"]))["gt_best_iou"].values[~variants.objects.difficult]
    return {
        "sought": len(best),
        "found at 0.5": int((best >= 0.5).sum()),
        "found at 0.7": int((best >= 0.7).sum()),
    }
