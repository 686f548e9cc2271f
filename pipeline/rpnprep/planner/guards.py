"""Refuse, before anything is written, a run that would destroy what is not its to destroy."""

from collections.abc import Sequence

from rpnprep.config import Job
from rpnprep.datasets import Dataset
from rpnprep.errors import UsageError
from rpnprep.planner.staleness import ShardState
from rpnprep.rpn.resolve import Choice
from rpnprep.store.location import PRIVATE, Location
from rpnprep.store.manifest import DamagedManifest, Identity, Manifest

FEW_IMAGES = 4  # losing no more than this many is never taken for an accident


def claim(location: Location, identity: Identity, replace: bool) -> Manifest | None:
    """The output's manifest, if this run is to build on it."""
    if not location.is_folder():
        raise UsageError(f"{location.label} is a file; --out takes a folder")
    try:
        stored = Manifest.load(location)
    except DamagedManifest as error:
        if replace:
            return None
        raise UsageError(str(error)) from None
    if stored is None:
        names = location.sizes()
        others = sorted(name for name in names if name not in (PRIVATE, "lost+found") and name[0] != ".")
        if others and not (replace and PRIVATE in names):
            raise UsageError(
                f"{location.label} holds data that is not an output of rpnprep, such as {others[0]}; "
                "choose a new or empty --out"
            )
    elif stored.identity != identity:
        if replace:
            return None
        raise UsageError(
            f"{location.label} holds {stored.identity}, not {identity}; "
            "choose another --out, or pass --replace to overwrite it"
        )
    return stored


def check_no_accident(
    stored: Manifest, job: Job, dataset: Dataset, choice: Choice, states: Sequence[ShardState]
) -> None:
    """A mistyped or unmounted folder looks like a data set that has lost, or changed, almost everything."""
    images = sum(state.counts.get("images", {}).get("images", 0) for state in states)
    vanished = sum(state.vanished for state in states)
    moved = stored.data_root != str(dataset.root) and not dataset.is_sample
    if vanished > max(images / 2, FEW_IMAGES):
        cause = f"{vanished:,} of the {images:,} stored images are not in {dataset.root}"
    elif moved and len(states) > 1 and all(state.edited for state in states):
        cause = f"the output was made from {stored.data_root}, and every shard differs in {dataset.root}"
    elif stored.has_pictures and not dataset.has_pictures:
        cause = f"the output was made with pictures, and {dataset.root} has none"
    elif stored.rpn and choice.source is None and job.rpn.source is None:
        cause = f"the stored proposals would be removed, because {choice.why_none}"
    else:
        return
    raise UsageError(f"{cause}. Nothing was changed; if this is meant, pass --replace")
