"""Compare one stored shard with its inputs and the job as they are now."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rpnprep.datasets import Entry, read_input
from rpnprep.datasets.inputs import inputs_signature, with_pictures
from rpnprep.geometry.variants import Key
from rpnprep.memo import Memo
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.stages import fingerprints
from rpnprep.stages.fingerprints import ANNOTATIONS, CLASSES, RPN_INPUTS, ClassList, Fingerprint
from rpnprep.stages.recipe import Recipe
from rpnprep.stages.reuse import Row
from rpnprep.store import files
from rpnprep.store.files import Damaged, Receipt, ShardFile, Stamp
from rpnprep.store.location import PRIVATE, Location
from rpnprep.store.manifest import Manifest
from rpnprep.store.tables import FORMAT_VERSION
from rpnprep.store.verify import found_damaged


@dataclass
class ShardState:
    number: int
    first: str
    entries: list[Entry]
    stale: dict[str, str] = field(default_factory=dict)  # why, by stage
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # of the stored files, stale or not
    receipts: dict[str, Receipt] = field(default_factory=dict)  # of the sound files, by name
    in_place: bool = False  # its stored files hold only its own range, so they may stay until replaced
    generation: int = 0  # see manifest.Shard
    annotations: str = ""  # their digest now, if any file is stored
    memo: Memo = field(default_factory=Memo)
    upgraded: dict[Key, Row] = field(default_factory=dict)  # see `upgrade.py`
    parent: "ShardState | None" = None  # the stored shard that it is a piece of
    removals: Counter[str] = field(default_factory=Counter)  # that redoing it is foreseen to make

    @property
    def stored(self) -> Counter[str]:
        """Its images, objects and rows of proposals."""
        return measured(self.counts)


def measured(counts: Mapping[str, Mapping[str, int]]) -> Counter[str]:
    """From the counts of the stages that are given."""
    found = Counter(
        {key: counts["images"][key] for key in ("images", "objects")} if "images" in counts else {}
    )
    return (
        found if "proposals" not in counts else Counter({**found, "proposals": counts["proposals"]["rows"]})
    )


def memo_file(shard: int | None) -> str:
    """A shard's, or for None the one of what all shards share."""
    return f"{PRIVATE}/memo/{'shared' if shard is None else shard}"


class Inspector:
    def __init__(self, location: Location, stored: Manifest, recipe: Recipe, stages: Sequence[str]) -> None:
        self._location, self._stored, self._recipe = location, stored, recipe
        self._facts = {stage: fingerprints.shared_facts(stage, recipe.job, recipe.source) for stage in stages}
        self._sizes = files.list_files(location)
        self._damaged = found_damaged(location)

    def inspect(self, state: ShardState) -> ShardState:
        """Fill in `state`. Inputs are read only where a stored file could still be current."""
        stamps = {}
        for stage in self._facts:
            try:
                stamps[stage] = self._stamp(stage, state)
                state.counts[stage] = stamps[stage].counts
            except FileNotFoundError:
                state.stale[stage] = "missing"
            except Damaged:
                state.stale[stage] = "damaged"
        state.memo = Memo(self._location.read(memo_file(state.number)))
        root, job, source = self._recipe.root, self._recipe.job, self._recipe.source
        state.entries = entries = with_pictures(root, state.entries, state.memo)
        if stamps:
            state.annotations = state.memo.get(
                ANNOTATIONS,
                inputs_signature(root, entries),
                lambda: fingerprints.annotations_digest(read_input(root, entry) for entry in entries),
            )

        rpn_inputs = None
        for stage, stamp in stamps.items():
            changes = self._changes(stage, stamp, state)
            if not changes and fingerprints.uses_rpn(stage) and source:
                rpn_inputs = rpn_inputs or RpnInputs(source, entries, state.memo).digest(job)
                changes = differences(stamp.fingerprint, {RPN_INPUTS: rpn_inputs})
            if changes:
                state.stale[stage] = "; ".join(changes)
        if "proposals" in state.stale:  # a model may not repeat itself to the bit, and ranks must match
            state.stale.setdefault("roi_targets", "its proposals are stale")
        state.stale = {stage: state.stale[stage] for stage in self._facts if stage in state.stale}
        return state

    def _changes(self, stage: str, stamp: Stamp, state: ShardState) -> list[str]:
        if stamp.format < FORMAT_VERSION:
            return [f"it has format {stamp.format}"]
        if stamp.generation != state.generation:
            return ["a forced run did not finish"]
        if changes := differences(stamp.fingerprint, self._facts[stage] | {ANNOTATIONS: state.annotations}):
            return changes
        if not ClassList(*stamp.fingerprint[CLASSES]).holds_for(stage, self._recipe.classes):
            return [f"{CLASSES} changed"]
        # No test can show that the picture was at fault, so it is tried again until the user accepts it.
        accepted = any(each.startswith("model_error") for each in self._recipe.job.data.accept)
        return (
            ["the RPN raised on a picture"]
            if "rejection model_error" in stamp.counts and not accepted
            else []
        )

    def _stamp(self, stage: str, state: ShardState) -> Stamp:
        stamp = self._open(files.table_file(stage, state.number), state)
        problems = files.problems_file(stage, state.number)
        if files.has_problems_file(stage, stamp):
            if self._open(problems, state).fingerprint != stamp.fingerprint:
                raise Damaged
        elif problems in self._sizes:  # left by a run that was stopped between the two files
            raise Damaged
        return stamp

    def _open(self, name: str, state: ShardState) -> Stamp:
        if name not in self._sizes:
            raise FileNotFoundError
        if name in self._damaged:
            raise Damaged
        # A local file is cheap to check whole. In an object store that is left to `verify`.
        content = self._location.read(name) if self._location.is_local else None
        file = ShardFile(self._location, name, content)
        receipt = self._stored.files.get(name)
        if receipt is None or receipt.fingerprint != files.digest(file.stamp.fingerprint):
            # Written by a run that did not end, so only its own page checksums vouch for it.
            content = content or self._location.read(name) or b""
            ShardFile(self._location, name, content).read()
            receipt = files.receipt_for(content, file.stamp)
        elif receipt.size != self._sizes[name] or (content and receipt.checksum != files.checksum(content)):
            raise Damaged
        state.receipts[name] = receipt
        return file.stamp


def differences(stored: Fingerprint, wanted: Fingerprint) -> list[str]:
    """Each in words. A setting that `stored` lacks is newer than it, and stood at its default."""
    stored = fingerprints.defaults() | stored

    def describe(key: str, old: Any, new: Any) -> str:
        is_setting = key in fingerprints.defaults()
        return f"{key} changed" + (f" from {json.dumps(old)} to {json.dumps(new)}" if is_setting else "")

    return [describe(key, stored.get(key), new) for key, new in wanted.items() if stored.get(key) != new]
