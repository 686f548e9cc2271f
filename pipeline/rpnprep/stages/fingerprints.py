"""Everything that a shard of a table depends on, as named facts that can be compared one by one."""

from collections.abc import Iterable, Sequence
from typing import Any

import xxhash

from rpnprep.config import Job
from rpnprep.datasets import Input
from rpnprep.rpn.source import Source
from rpnprep.store.files import digest

Fingerprint = dict[str, Any]

# Raise a stage's number whenever it would give other rows for the same inputs and settings.
ALGORITHMS = {"images": 1, "anchor_targets": 1, "proposals": 1, "roi_targets": 1}

ANNOTATIONS, RPN_INPUTS, CLASSES = "annotations", "maps or pictures", "class list"

_UPSTREAM = {
    "images": ("images",),
    "anchor_targets": ("images", "anchor_targets"),
    "proposals": ("images", "proposals"),
    "roi_targets": ("images", "proposals", "roi_targets"),
}
_EVERY_STAGE = ("data.format", "data.origin", "data.trust_size", "image", "boxes", "anchors")
_SETTINGS = {
    "images": (),
    "anchor_targets": ("anchor_targets", "seed"),
    "proposals": ("proposals", "anchor_targets.coder_weights", "rpn.scores"),
    "roi_targets": ("roi_targets", "seed"),
}
_UNUSED = {
    "images": ("boxes.iou_dtype", "boxes.center", "boxes.dontcare_threshold"),
    "proposals": ("boxes.dontcare_threshold",),
}


def shared_facts(stage: str, job: Job, source: Source | None) -> Fingerprint:
    """The part of a stage's fingerprint that is the same for every shard."""
    upstream = _UPSTREAM[stage]
    wanted = {*_EVERY_STAGE, *(key for each in upstream for key in _SETTINGS[each])}
    other_mode = "proposals.test_" if job.proposals.mode == "train" else "proposals.train_"
    facts = {
        key: value
        for key, value in job.dotted().items()
        if (key in wanted or key.partition(".")[0] in wanted)
        and not key.startswith((other_mode, *_UNUSED.get(stage, ())))
    }
    facts["algorithm"] = [ALGORITHMS[each] for each in upstream]
    facts["allowed classes"] = job.data.classes and digest(sorted(job.data.classes))
    if "proposals" in upstream and source:
        facts["RPN"] = source.identity
    return facts


def uses_rpn(stage: str) -> bool:
    return "proposals" in _UPSTREAM[stage]


def annotations_digest(inputs: Iterable[Input]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(each.digest() for each in inputs))


def classes_fact(stage: str, classes: Sequence[str]) -> Fingerprint:
    """Only the tables that hold class numbers depend on the list. Its length lets `same_classes` cut it."""
    return {CLASSES: [len(classes), digest(classes)]} if stage in ("images", "roi_targets") else {}


def same_classes(stage: str, stored: Fingerprint, classes: Sequence[str]) -> bool:
    """Appending a class renumbers none, so only the classes that were known at the time are compared."""
    known = stored.get(CLASSES, [0])[0]
    return classes_fact(stage, classes[:known]).get(CLASSES) == stored.get(CLASSES)
