"""Keep the proposals of a format-1 output, whose rows do not say what they were made from.

Only a whole shard says so. If its model and all its pictures or maps are unchanged, each row is given the
digests that it would have had. The other tables are simply computed again.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from rpnprep.datasets import Entry, read_image_files
from rpnprep.geometry.variants import VariantKey
from rpnprep.planner.staleness import ShardState, differences
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.stages import fingerprints
from rpnprep.stages.resolved_job import ResolvedJob
from rpnprep.stages.reuse import ProposalRow, digests_for, rows_of
from rpnprep.store import files
from rpnprep.store.columns import from_table, keys_of, to_table
from rpnprep.store.files import Damaged, ShardFile
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest


def digests_of_old_rows(
    location: Location, stored: Manifest, resolved: ResolvedJob, state: ShardState
) -> dict[VariantKey, ProposalRow]:
    """Rows without their boxes; none if the shard cannot vouch for them."""
    source = resolved.source
    # Format 1 could take one Python model for another, so the name must be the same too.
    is_python = resolved.model and resolved.model.model.folder
    if stored.format_version > 1 or source is None or (is_python and source.name != stored.rpn):
        return {}
    job = stored.job
    with suppress(FileNotFoundError, Damaged):
        names = files.table_file("images", state.number), files.table_file("proposals", state.number)
        images, proposals = (ShardFile(location, name) for name in names)
        facts = fingerprints.shared_facts("images", job, None)
        made_from = fingerprints.shared_facts("proposals", job, None) | {
            "RPN": resolved.model.format_1_identity if resolved.model else source.identity,
            fingerprints.ANNOTATIONS: images.stamp.fingerprint[fingerprints.ANNOTATIONS],
        }
        if _differs(images.stamp.fingerprint, facts) or _differs(proposals.stamp.fingerprint, made_from):
            return {}
        table = images.read()
        columns = from_table(table)
        inputs = RpnInputs(source, _entries_then(location, resolved, state, columns), state.memo)
        if inputs.digest(job) == proposals.stamp.fingerprint[fingerprints.RPN_INPUTS]:
            resized = np.array([columns["resized_height"], columns["resized_width"]], int).T
            geometry = (
                columns["orientation"],
                np.array(columns["flipped"]),
                resized,
                np.array(columns["scale"]),
            )
            settings = dict(zip(keys_of(table), digests_for(job, source, *geometry), strict=True))
            keys = keys_of(proposals.read(["image_id", "flipped", "short_side"]))
            return {key: ProposalRow(inputs.variant_digest(key), settings[key]) for key in keys}
    return {}


def old_rows(location: Location, state: ShardState) -> dict[VariantKey, ProposalRow]:
    """`state.upgraded`, with the boxes."""
    with suppress(FileNotFoundError, Damaged):
        if state.upgraded:
            table = ShardFile(location, files.table_file("proposals", state.number)).read()
            rows = [state.upgraded[key] for key in keys_of(table)]
            digests = {
                name: [getattr(row, name) for row in rows] for name in ("input_digest", "settings_digest")
            }
            return dict(rows_of(to_table("proposals", from_table(table) | digests), ""))
    return {}


def _differs(stored: fingerprints.Fingerprint, wanted: fingerprints.Fingerprint) -> bool:
    """Newer settings, and how annotations are read today, do not bear on the stored rows' own sizes."""
    algorithms = {"algorithm": [stored["algorithm"][0], *wanted["algorithm"][1:]]}
    return bool(differences(stored, {key: wanted[key] for key in wanted if key in stored} | algorithms))


def _entries_then(
    location: Location, resolved: ResolvedJob, state: ShardState, images: dict[str, list[str]]
) -> list[Entry]:
    """The shard's images when it was made, the rejected ones too, each with its picture."""
    problems: pa.Table = ShardFile(location, files.problems_file("images", state.number)).read(["image_id"])
    listed = {entry.image_id: entry for entry in state.entries}
    pictures: dict[str, str | None] = dict(zip(images["image_id"], images["file"], strict=True))
    for image_id in set(problems["image_id"].to_pylist()) - pictures.keys():
        pictures[image_id] = (
            read_image_files(resolved.root, listed[image_id]).picture if image_id in listed else None
        )
    return [Entry(image_id, "", pictures[image_id]) for image_id in sorted(pictures)]
