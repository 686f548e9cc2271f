"""Make an output ready for a plan's shards, in an order that loses nothing wherever it is cut short."""

from bisect import bisect_right
from collections import defaultdict

from rpnprep.geometry.variants import VariantKey
from rpnprep.planner.plan import Plan
from rpnprep.planner.staleness import ShardState, memo_file
from rpnprep.planner.upgrade import old_rows
from rpnprep.stages.reuse import ProposalRow
from rpnprep.stages.spares import SPARES, save_spare, stored_rows
from rpnprep.store import files


def prepare(plan: Plan) -> None:
    """Mark the output unfinished, and remove our files that could hold a key that is about to move."""
    location, manifest = plan.location, plan.manifest
    if plan.stored is None:
        location.remove_folder(SPARES)
    if plan.resolved.source:
        _set_proposals_aside(plan)

    staying = {(stage, state.number) for stage in manifest.stages for state in plan.shards if state.in_place}
    names = (name for name in files.list_files(location) if files.parse_name(name) not in staying)
    leaving = [name for name in names if not files.is_foreign(location, name)]
    if leaving:
        # The new ranges are recorded only afterwards, so that no run takes a leftover for a new shard's file.
        before = plan.stored or manifest.model_copy(update={"shards": []})
        before.model_copy(update={"state": "unfinished"}).save(location)
    for name in leaving:
        location.remove(name)
    for folder in {name.partition("/")[0] for name in leaving}:
        location.remove_if_empty(folder)
    if plan.work:
        manifest.save(location)

    memos = {None: plan.memo} | {state.number: state.memo for state in plan.shards}
    for number, memo in memos.items():
        if memo.changed:
            location.write(memo_file(number), memo.encode())


def _set_proposals_aside(plan: Plan) -> None:
    """Rows that their shard will not find in its own table become its spares: format 1's, and a parent's."""
    pieces: dict[int | None, list[ShardState]] = defaultdict(list)
    for state in plan.shards:
        pieces[state.origin].append(state)
    for state in plan.found:
        heirs = pieces[state.number]
        rows = old_rows(plan.location, state) if heirs and state.generation == 0 else {}
        if len(heirs) > 1:
            rows |= stored_rows(plan.location, state.number, state.generation)
        shares: dict[int, dict[VariantKey, ProposalRow]] = defaultdict(dict)
        for key, row in rows.items():
            place = bisect_right(heirs, key[0], lo=1, key=lambda heir: heir.first) - 1
            shares[heirs[place].number][key] = row
        for number, share in shares.items():
            save_spare(plan.location, number, state.generation, share)
