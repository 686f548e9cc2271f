"""Compute one shard. Ray tasks, in-process runs, `check` and the tests all come through here."""

import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from rpnprep.datasets import Entry, read_image_files
from rpnprep.datasets.image_files import files_signature
from rpnprep.datasets.problems import Problem
from rpnprep.errors import RpnprepError
from rpnprep.geometry.variants import VariantKey, Variants
from rpnprep.kernels import kernels_for
from rpnprep.ops import Rules
from rpnprep.ops.grids import count_anchors
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.rpn.source import Source
from rpnprep.stages import fingerprints
from rpnprep.stages.anchor_targets import anchor_targets_table
from rpnprep.stages.images import images_table
from rpnprep.stages.proposals import proposal_rows, proposals_table
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.stages.reuse import ProposalRow, StoredProposals, devices_of, settings_digests
from rpnprep.stages.roi_targets import roi_targets_table
from rpnprep.store.columns import empty_table, from_table, keys_of
from rpnprep.store.files import Counts, Stamp
from rpnprep.support.memo import Memo

# Anchors whose maps are held at once, at 24 bytes each. A core gains nothing from a larger batch.
MAP_ANCHORS = {"cpu": 500_000, "cuda": 8_000_000}
IMAGES_WITHOUT_MAPS = 8  # at once, from a source that has no maps
PROPOSAL_ROWS = 64  # whose boxes are matched at once

Value = TypeVar("Value")


class StageResult(NamedTuple):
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
    proposals: tuple[pa.Table, Stamp] | None = None  # the stored table, for RoI targets alone
    reusable: StoredProposals = StoredProposals()
    # Gets each batch of new rows.
    on_rows: Callable[[dict[VariantKey, ProposalRow]], None] = lambda rows: None


def compute_shard(
    resolved: ResolvedJob, entries: list[Entry], stages: Sequence[str], history: History | None = None
) -> Iterator[StageResult]:
    """Each of `stages`, in order.

    Fingerprints come from the very bytes that were used, so an edit during the run is seen by the next.
    """
    shard = _Shard(resolved, entries, history or History(Memo()))
    return (getattr(shard, stage)() for stage in stages)


class _Shard:
    """It reads the annotations once, and has a method for each stage."""

    def __init__(self, resolved: ResolvedJob, entries: list[Entry], history: History) -> None:
        self._started = time.perf_counter()
        self._resolved = resolved
        self._job = resolved.job
        self._rules = Rules(resolved.job)
        self._history = history
        self._proposals = history.proposals
        self._entries = entries

        signed = files_signature(resolved.root, self._entries)
        files = [read_image_files(resolved.root, entry) for entry in self._entries]
        self._variants, self._problems = resolved.variants(files)
        annotations = fingerprints.annotations_digest(files)
        history.memo.put(fingerprints.ANNOTATIONS, signed, annotations)
        if history.annotations not in ("", annotations):
            raise RpnprepError("its annotations changed during the run")
        self._made_from = {fingerprints.ANNOTATIONS: annotations}

    def images(self) -> StageResult:
        per_image = len(self._job.image.variants)
        counts = Counts(
            images=len(self._variants) // per_image, objects=len(self._variants.classes) // per_image
        )
        return self._result("images", [images_table(self._variants, self._job)], self._problems, {}, counts)

    def anchor_targets(self) -> StageResult:
        self._started = time.perf_counter()
        kernels = kernels_for(self._resolved.device)

        def compute(batch: Variants) -> tuple[pa.Table, list[Problem]]:
            return anchor_targets_table(batch, self._rules, self._job.seed, kernels)

        batches = list(_in_batches(self._variants, len(self._variants), compute))
        notes = [note for _, found in batches for note in found]
        devices = self._resolved.devices(with_rpn=False)
        return self._result("anchor_targets", [table for table, _ in batches], notes, devices)

    def proposals(self) -> StageResult:
        self._started = time.perf_counter()
        assert self._resolved.source is not None
        inputs = RpnInputs(self._resolved.source, self._entries, self._history.memo)
        kernels = kernels_for(self._resolved.device)
        rows, rejections = self._proposal_rows(inputs)
        having = _having(self._variants, rows)
        parts = list(
            _in_batches(
                having, PROPOSAL_ROWS, lambda batch: proposals_table(batch, rows, self._rules, kernels)
            )
        )
        self._made_from[fingerprints.RPN_INPUTS] = inputs.digest(self._job)
        devices = self._resolved.devices(with_rpn=False)
        if rpn_devices := devices_of(rows.values()):
            devices["rpn"] = rpn_devices
        result = self._result(
            "proposals", parts, rejections, devices, _recall(having, _joined("proposals", parts))
        )
        self._proposals = result.table, result.stamp
        return result

    def roi_targets(self) -> StageResult:
        self._started = time.perf_counter()
        assert self._proposals is not None
        table, stamp = self._proposals
        self._made_from[fingerprints.RPN_INPUTS] = stamp.fingerprint[fingerprints.RPN_INPUTS]
        row_of = {key: row for row, key in enumerate(keys_of(table))}

        def compute(batch: Variants) -> pa.Table:
            own = table.slice(row_of[batch.keys[0]], len(batch))
            return roi_targets_table(
                batch, own, self._rules, self._job.seed, kernels_for(self._resolved.device)
            )

        parts = list(_in_batches(_having(self._variants, row_of), PROPOSAL_ROWS, compute))
        return self._result("roi_targets", parts, [], self._resolved.devices(with_rpn=False))

    def _proposal_rows(self, inputs: RpnInputs) -> tuple[dict[VariantKey, ProposalRow], list[Problem]]:
        """Stored rows where they still serve, and the RPN's for the others; and the rejections."""
        keys = self._variants.keys
        made_with = dict(zip(keys, settings_digests(self._variants, self._job, inputs.source), strict=True))
        rows = {}
        for key in keys:
            if row := self._history.reusable.find(key, made_with[key], inputs.variant_digest):
                rows[key] = row
        lacking = _having(self._variants, set(keys) - rows.keys())

        def compute(batch: Variants) -> tuple[dict[VariantKey, ProposalRow], list[Problem]]:
            return proposal_rows(batch, inputs, made_with, self._rules, self._resolved.device)

        problems = []
        for pictures in self._rpn_batches(lacking, inputs.source):
            for made, rejections in _in_batches(pictures, len(pictures), compute):
                device = self._resolved.devices(with_rpn=bool(made)).get("rpn", "")
                made = {key: row._replace(device=device) for key, row in made.items()}
                self._history.on_rows(made)
                rows |= made
                problems += rejections
        return rows, problems

    def _rpn_batches(self, variants: Variants, source: Source) -> Iterator[Variants]:
        """Where one pass serves all of a picture's variants, they stay together."""
        model = self._resolved.model
        once = model.model.settings.passes == "picture" if model else not source.uses_anchors
        starts = np.unique(variants.image, return_index=True)[1] if once else np.arange(len(variants))
        if model and self._resolved.device == "cpu" and self._job.rpn.batch_size == 1:
            passes = model.model.passes_at_once
        elif once and not model:
            passes = IMAGES_WITHOUT_MAPS
        else:
            anchors = int(count_anchors(self._rules, variants.resized).max(initial=1))
            passes = max(MAP_ANCHORS[self._resolved.device] // anchors, 1)
        return (variants.take(np.arange(*span)) for span in pairwise([*starts[::passes], len(variants)]))

    def _result(
        self,
        stage: str,
        parts: list[pa.Table],
        problems: list[Problem],
        devices: dict[str, str],
        counts: Counts | None = None,
    ) -> StageResult:
        table = _joined(stage, parts).combine_chunks()
        rejects_a_class = any(problem.kind == "unknown_class" for problem in self._problems)
        fingerprint = fingerprints.shared_facts(stage, self._job, self._resolved.source)
        fingerprint[fingerprints.CLASSES] = fingerprints.ClassList.of(
            stage, self._resolved.classes, rejects_a_class
        )
        model_errors = sum(problem.kind == "model_error" for problem in problems)
        counts = (counts or Counts())._replace(
            rows=len(table), problems=len(problems), model_errors=model_errors
        )
        stamp = Stamp(fingerprint | self._made_from, counts, devices)
        return StageResult(stage, table, problems, stamp, time.perf_counter() - self._started)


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
    return pa.concat_tables([empty_table(table), *parts])


def _having(variants: Variants, keys: Container[VariantKey]) -> Variants:
    return variants.take(np.flatnonzero([key in keys for key in variants.keys]))


def _recall(variants: Variants, proposals: pa.Table) -> Counts:
    best = from_table(proposals.select(["gt_best_iou"]))["gt_best_iou"].values[
        ~variants.ground_truth.difficult
    ]
    return Counts(
        recall_objects=len(best),
        recalled_at_50=int((best >= 0.5).sum()),
        recalled_at_70=int((best >= 0.7).sum()),
    )
