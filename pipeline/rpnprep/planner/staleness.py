"""Why a shard's table must be redone. No other file marks a table as stale.

Each stored file has a stamp with its fingerprint: the settings, algorithm numbers, class list and input
digests that it was made from (`stages/fingerprints.py`, from the settings that `stages/graph.py` lists).
A table of a shard is stale if

1. the shard is new, is being split, or was chosen with --shards or --force;
2. its file is missing or damaged;
3. the file has an older format, or is older than a forced run that did not finish;
4. any fact of its fingerprint differs from today's;
5. the model raised on one of its pictures, and the user has not accepted that;
6. the stored table that it is computed from is stale.

A stale `proposals` table is rewritten, but its rows are reused one by one: see `stages/reuse.py`.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from typing_extensions import Self

from rpnprep.datasets import Entry, read_image_files
from rpnprep.datasets.image_files import files_signature
from rpnprep.geometry.variants import VariantKey
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.stages import fingerprints
from rpnprep.stages.fingerprints import ANNOTATIONS, CLASSES, RPN_INPUTS, ClassList, Fingerprint
from rpnprep.stages.graph import readers_of, uses_rpn
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.stages.reuse import ProposalRow
from rpnprep.store import files
from rpnprep.store.files import Counts, Damaged, Receipt, ShardFile, Stamp
from rpnprep.store.location import PRIVATE, Location
from rpnprep.store.manifest import Manifest, Shard
from rpnprep.store.tables import FORMAT_VERSION
from rpnprep.store.verify import found_damaged
from rpnprep.support.memo import Memo


@dataclass(frozen=True)
class ShardState:
    """A shard as the planner found it."""

    number: int
    first: str  # the first image id of its range
    entries: list[Entry]
    stale: Mapping[str, str]  # why, by stage
    generation: int = 0  # how many times it has been forced
    counts: Mapping[str, Counts] = field(default_factory=dict)  # of the stored files, stale or not
    receipts: Mapping[str, Receipt] = field(default_factory=dict)  # of the sound files, by name
    in_place: bool = False  # its stored files hold only its own range, so they may stay until replaced
    annotations: str = ""  # their digest now, if any file is stored
    memo: Memo = field(default_factory=Memo)
    upgraded: Mapping[VariantKey, ProposalRow] = field(default_factory=dict)  # see `upgrade.py`
    origin: int | None = None  # the number of the stored shard that it is, or is a piece of
    removals: Counter[str] = field(default_factory=Counter)  # what redoing it is foreseen to remove,
    survivors: Counter[str] = field(default_factory=Counter)  # and to keep; see `forecast.MEASURES`

    @classmethod
    def new(cls, number: int, entries: list[Entry], stages: Sequence[str]) -> Self:
        return cls(number, entries[0].image_id, entries, dict.fromkeys(stages, "new"))

    def piece(
        self, number: int, entries: list[Entry], stages: Sequence[str], survivors: Counter[str]
    ) -> "ShardState":
        """One of the shards that this one is split into."""
        first = min(self.first, entries[0].image_id) if number == self.number else entries[0].image_id
        stale = dict.fromkeys(stages, f"shard {self.number} has grown, and is split")
        return ShardState(
            number,
            first,
            entries,
            stale,
            self.generation,
            memo=self.memo,
            origin=self.number,
            survivors=survivors,
        )

    def chosen(self, stages: Sequence[str]) -> Self:
        """With every table to be redone, and no stored row to be reused."""
        stale = {stage: self.stale.get(stage, "chosen") for stage in stages}
        return replace(self, stale=stale, generation=self.generation + 1)


def memo_file(shard: int | None) -> str:
    """Where a shard's cache of file digests is kept. None gives the one for files that all shards share."""
    return f"{PRIVATE}/memo/{'shared' if shard is None else shard}"


class Inspector:
    """Compares stored shards with their inputs and the job as they are now."""

    def __init__(
        self, location: Location, stored: Manifest, resolved: ResolvedJob, stages: Sequence[str]
    ) -> None:
        self._location = location
        self._stored = stored
        self._resolved = resolved
        self._facts = {
            stage: fingerprints.shared_facts(stage, resolved.job, resolved.source) for stage in stages
        }
        self._sizes = files.list_files(location)
        self._damaged = found_damaged(location)

    def inspect(self, shard: Shard, entries: list[Entry]) -> ShardState:
        """Inputs are read only where a stored file could still be current."""
        root, job, source = self._resolved.root, self._resolved.job, self._resolved.source
        memo = Memo(self._location.read(memo_file(shard.number)))

        @cache
        def annotations() -> str:
            read = (read_image_files(root, entry) for entry in entries)
            return memo.get(
                ANNOTATIONS, files_signature(root, entries), lambda: fingerprints.annotations_digest(read)
            )

        @cache
        def rpn_inputs() -> str:
            return RpnInputs(source, entries, memo).digest(job) if source else ""

        stale, counts = {}, {}
        receipts: dict[str, Receipt] = {}
        for stage in self._facts:
            try:
                stamp = self._stamp(stage, shard.number, receipts)
            except (FileNotFoundError, Damaged) as error:
                stale[stage] = "damaged" if isinstance(error, Damaged) else "missing"
                continue
            counts[stage] = stamp.counts
            changes = self._changes(stage, stamp, shard.generation, annotations())
            if not changes and uses_rpn(stage):
                changes = differences(stamp.fingerprint, {RPN_INPUTS: rpn_inputs()})
            if changes:
                stale[stage] = "; ".join(changes)
        stale = {reader: f"its {table} are stale" for table in stale for reader in readers_of(table)} | stale
        return ShardState(
            shard.number,
            shard.first,
            entries,
            {stage: stale[stage] for stage in self._facts if stage in stale},
            shard.generation,
            counts,
            receipts,
            in_place=True,
            annotations=annotations() if counts else "",
            memo=memo,
            origin=shard.number,
        )

    def _changes(self, stage: str, stamp: Stamp, generation: int, annotations: str) -> list[str]:
        if stamp.format < FORMAT_VERSION:
            return [f"it has format {stamp.format}"]
        if stamp.generation != generation:
            return ["a forced run did not finish"]
        if changes := differences(stamp.fingerprint, self._facts[stage] | {ANNOTATIONS: annotations}):
            return changes
        if not ClassList(*stamp.fingerprint[CLASSES]).holds_for(stage, self._resolved.classes):
            return [f"{CLASSES} changed"]
        # No test can show that the picture was at fault, so it is tried again until the user accepts it.
        accepted = any(each.startswith("model_error") for each in self._resolved.job.data.accept)
        return ["the RPN raised on a picture"] if stamp.counts.model_errors and not accepted else []

    def _stamp(self, stage: str, shard: int, receipts: dict[str, Receipt]) -> Stamp:
        """Adds to `receipts` each file that is sound. Raises FileNotFoundError or Damaged."""
        name = files.table_file(stage, shard)
        stamp, receipts[name] = self._open(name)
        problems = files.problems_file(stage, shard)
        if files.has_problems_file(stage, stamp):
            own_stamp, receipts[problems] = self._open(problems)
            if own_stamp.fingerprint != stamp.fingerprint:
                raise Damaged
        elif problems in self._sizes:  # left by a run that was stopped between the two files
            raise Damaged
        return stamp

    def _open(self, name: str) -> tuple[Stamp, Receipt]:
        if name not in self._sizes:
            raise FileNotFoundError
        if name in self._damaged:
            raise Damaged
        # A local file is cheap to check whole. In an object store that is left to `verify`.
        content = self._location.read(name) if self._location.is_local else None
        stamp = ShardFile(self._location, name, content).stamp
        receipt = self._stored.files.get(name)
        if receipt is None or not receipt.same_inputs(stamp):
            # Written by a run that did not end, so only its own page checksums vouch for it.
            content = content or self._location.read(name) or b""
            ShardFile(self._location, name, content).read()
            return stamp, files.receipt_for(content, stamp)
        if receipt.size != self._sizes[name] or (content and not receipt.same_bytes(content)):
            raise Damaged
        return stamp, receipt


def differences(stored: Fingerprint, wanted: Fingerprint) -> list[str]:
    """Each in words. A setting that `stored` lacks is newer than it, and stood at its default."""
    stored = fingerprints.defaults() | stored

    def describe(key: str, old: Any, new: Any) -> str:
        is_setting = key in fingerprints.defaults()
        return f"{key} changed" + (f" from {json.dumps(old)} to {json.dumps(new)}" if is_setting else "")

    return [describe(key, stored.get(key), new) for key, new in wanted.items() if stored.get(key) != new]
