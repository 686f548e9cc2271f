"""Refuse, before anything is written, a run that would destroy what is not its to destroy.

There is one rule for an output's contents: a run may not discard a sizeable part of the stored images,
objects or proposals, other than by recomputing them with a source or a setting that the user named.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from rpnprep.errors import UsageError
from rpnprep.planner import forecast
from rpnprep.planner.forecast import Discard
from rpnprep.rpn.models.watching import VARIABLE
from rpnprep.rpn.resolve import ResolvedRpn
from rpnprep.stages.fingerprints import EXEMPT, GROUND_TRUTH_SETTINGS, shared_facts
from rpnprep.store.location import PRIVATE, Location
from rpnprep.store.manifest import DamagedManifest, Identity, Manifest

SIZEABLE = 0.1  # of what is stored
FEW_IMAGES = 4  # what is lost from no more than this many is taken for an edit, unless they are all there is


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


def unasked(
    discards: list[Discard], stored: Manifest, planned: Manifest, rpn: ResolvedRpn, named: Collection[str]
) -> list[Discard]:
    """Those that no setting among the `named` keys asks for, each with its cause in words."""
    job = planned.job
    before = stored.job.dotted()
    after = job.dotted()
    forgotten = {
        key: f"{key} was {before[key]!r} and is not given"
        for key in after
        if after[key] != before[key] and key not in named
    }
    of_the_rpn = {*shared_facts("proposals", job, None), *(key for key in after if key.startswith("rpn."))}
    of_the_rpn -= {*GROUND_TRUTH_SETTINGS, *EXEMPT} - {"rpn.checkpoint"}

    if planned.rpn == stored.rpn or (after["rpn.source"] and after["rpn.source"] == before["rpn.source"]):
        overwriting = [why for key, why in forgotten.items() if key in of_the_rpn]
        overwriting += [
            f"the variable {name.removeprefix(VARIABLE)}, which the model reads, is no longer set"
            for name, digest in stored.rpn_dependencies.items()
            if name.startswith(VARIABLE) and digest and planned.rpn_dependencies.get(name) == ""
        ]
    else:  # with another source that the user named, every row is recomputed anyway
        overwriting = (
            [] if after["rpn.source"] else [f"rpn.source was {before['rpn.source']!r} and is not given"]
        )
    reasons = {
        forecast.NO_SOURCE: [rpn.why_none],
        forecast.OVERWRITTEN: overwriting,
        forecast.OTHER_VARIANTS: [why for key, why in forgotten.items() if key.startswith("image.")],
        forecast.OTHER_OBJECTS: [why for key, why in forgotten.items() if key.startswith("boxes.")],
    }
    explained = (
        each._replace(cause=", and ".join(reasons.get(each.cause, [each.cause]))) for each in discards
    )
    return [each for each in explained if each.cause]


def sizeable_part(discards: list[Discard], stored: Mapping[str, int]) -> str:
    """What is lost and why, in words, if it is too much; else empty. `stored` has the totals."""
    lost = forecast.amounts(discards)
    images = len({discard.image_id for discard in discards})
    totals = {measure: max(stored[measure], lost[measure]) for measure in forecast.MEASURES}
    is_few = images <= max(min(FEW_IMAGES, stored["images"] - 1), 1)
    if is_few or all(lost[measure] <= SIZEABLE * total for measure, total in totals.items()):
        return ""
    names = forecast.MEASURES
    parts = [f"{lost[key]:,} of the {totals[key]:,} stored {names[key]}" for key in totals if lost[key]]
    ((cause, _),) = Counter(discard.cause for discard in discards).most_common(1)
    return f"this run would discard {' and '.join(parts)}, because {cause}"


def check_no_accident(discards: list[Discard], stored: Mapping[str, int], location: Location) -> None:
    if part := sizeable_part(discards, stored):
        raise UsageError(
            f"{part}. Nothing was changed. If this is meant, pass --replace; "
            f"`rpnprep run {location.label}` runs with the settings that the output records"
        )
