"""Compare one stored shard with its inputs and the job as they are now."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rpnprep.datasets import Entry, read_input
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.stages import fingerprints
from rpnprep.stages.fingerprints import ANNOTATIONS, CLASSES, RPN_INPUTS, ClassList, Fingerprint
from rpnprep.stages.recipe import Recipe
from rpnprep.store import files
from rpnprep.store.files import Damaged, Receipt, ShardFile, Stamp
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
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
    edited: bool = False  # its annotations are not the stored ones
    vanished: int = 0  # its stored images that are no longer there
    class_lists: dict[str, ClassList] = field(default_factory=dict)  # of the stored files

    @property
    def may_name_new_classes(self) -> bool:
        return "images" in self.stale or self.class_lists["images"].rejecting

    def conclude(self, stages: Sequence[str], classes: Sequence[str]) -> None:
        """Complete `stale`, once the class list is settled."""
        for stage, stored in self.class_lists.items():
            if not stored.holds_for(stage, classes):
                self.stale.setdefault(stage, f"{CLASSES} changed")
        if "proposals" in self.stale:  # a model may not repeat itself to the bit, and ranks must match
            self.stale.setdefault("roi_targets", "its proposals are stale")
        self.stale = {stage: self.stale[stage] for stage in stages if stage in self.stale}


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
        if not stamps:
            return state

        inputs = [read_input(self._recipe.root, entry) for entry in state.entries]
        content = {ANNOTATIONS: fingerprints.annotations_digest(inputs)}
        if "images" in stamps:
            state.edited = stamps["images"].fingerprint.get(ANNOTATIONS) != content[ANNOTATIONS]
        if state.edited:
            readable = {each.entry.image_id for each in inputs if each.failure is None}
            with suppress(Damaged):
                file = ShardFile(self._location, files.table_file("images", state.number))
                state.vanished = len(set(file.read(["image_id"])["image_id"].to_pylist()) - readable)

        rpn_inputs = None
        for stage, stamp in stamps.items():
            changes = _changes(stamp.fingerprint, self._facts[stage] | content)
            state.class_lists[stage] = ClassList(*stamp.fingerprint[CLASSES])
            if not changes and fingerprints.uses_rpn(stage) and self._recipe.source:
                rpn_inputs = rpn_inputs or RpnInputs(self._recipe.source, inputs).digest(self._recipe.job)
                changes = _changes(stamp.fingerprint, {RPN_INPUTS: rpn_inputs})
            if changes:
                state.stale[stage] = "; ".join(changes)
        return state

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


def _changes(stored: Fingerprint, wanted: Fingerprint) -> list[str]:
    def describe(key: str, old: Any, new: Any) -> str:
        is_setting = key in stored and ("." in key or key == "seed")
        return f"{key} changed" + (f" from {json.dumps(old)} to {json.dumps(new)}" if is_setting else "")

    return [describe(key, stored.get(key), new) for key, new in wanted.items() if stored.get(key) != new]
