"""Everything that a shard of a table depends on, as named facts that can be compared one by one."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import xxhash
from typing_extensions import Self

from rpnprep.config import Job
from rpnprep.config.rpn import PLACES
from rpnprep.datasets import ImageFiles
from rpnprep.presets.layers import LossSettings
from rpnprep.rpn.source import Source
from rpnprep.stages.graph import STAGES, upstream, uses_rpn
from rpnprep.store.files import digest

Fingerprint = dict[str, Any]

ANNOTATIONS, RPN_INPUTS, CLASSES = "annotations", "maps or pictures", "class list"

# These are in the proposals' fingerprint for the sake of `gt_best_iou`. They move no proposal.
GROUND_TRUTH_SETTINGS = (
    *("data.format", "data.origin", "data.trust_size", "boxes.voc", "boxes.iou_dtype", "boxes.min_side"),
    *("boxes.difficult", "boxes.crowd", "boxes.dontcare"),
    *("data.inclusive", "data.long_rows", "boxes.coco", "boxes.drop"),
    *("image.box_scale", "image.box_dtype", "image.flip_first", "image.clip_boxes"),
)
# These decide a variant's orientation, flip and sizes, which a row's digest holds in their place.
_RESIZE_SETTINGS = (
    *("image.short_sides", "image.max_side", "image.flip", "image.exif"),
    *("image.scale_rule", "image.rounding", "image.pad_to"),
)
# The settings that are in no fingerprint, and not in a model's identity, with why.
EXEMPT = {
    **dict.fromkeys(("preset", "data.split"), "it is part of the output's identity"),
    "anchor_targets.padding": "stored rows are for a batch of one image, which has no such padding",
    "image.resample": "it is part of the identity of a model that is fed that way",
    "rpn.preprocessing": "what counts is the channels, mean and std that result",
    **dict.fromkeys(
        ("data.classes", "boxes.class_order", "boxes.placeholder_classes"),
        "the class list that results is in every fingerprint",
    ),
    **dict.fromkeys(
        ("data.root", "data.pictures", *(f"rpn.{name}" for name in PLACES)),
        "what counts is the content found there",
    ),
    **dict.fromkeys(("data.accept", "data.unit", "output.dir", "output.shard_size"), "it changes no row"),
    **dict.fromkeys(("run.device", "run.workers", "run.address"), "it says only where rows are computed"),
    **dict.fromkeys((f"loss.{name}" for name in LossSettings.model_fields), "the reader applies it"),
}


def shared_facts(stage: str, job: Job, source: Source | None) -> Fingerprint:
    """The part of a stage's fingerprint that is the same for every shard."""
    wanted = {key for each in upstream(stage) for key in STAGES[each].settings}
    other_mode = "proposals.test_" if job.proposals.mode == "train" else "proposals.train_"
    facts = {
        key: value
        for key, value in job.dotted().items()
        if (key in wanted or key.partition(".")[0] in wanted)
        and not key.startswith((*EXEMPT, other_mode, *STAGES[stage].unused))
    }
    facts["algorithm"] = [STAGES[each].algorithm for each in upstream(stage)]
    if uses_rpn(stage) and source:
        facts["RPN"] = source.identity
    return facts


def row_facts(job: Job, source: Source) -> Fingerprint:
    """What every row of proposals depends on, less the defaults, so that a new setting changes nothing."""
    facts = shared_facts("proposals", job, source) | {"algorithm": STAGES["proposals"].algorithm}
    if not source.uses_anchors:
        facts = {
            key: value for key, value in facts.items() if not key.startswith(("anchors.", "anchor_targets."))
        }
    return {
        key: value
        for key, value in facts.items()
        if key not in (*GROUND_TRUTH_SETTINGS, *_RESIZE_SETTINGS) and (key, value) not in defaults().items()
    }


@cache
def defaults() -> Fingerprint:
    """What stands for a setting that a stored fingerprint lacks: a new one's default gives the old rows."""
    return Job().dotted()


def annotations_digest(inputs: Iterable[ImageFiles]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(each.digest() for each in inputs))


class ClassList(NamedTuple):
    """How a shard depends on the class list, in a form that outlasts appending to it."""

    length: int
    digest: str
    rejecting: bool  # some image names a class that is not in the list

    @classmethod
    def of(cls, stage: str, classes: Sequence[str], rejecting: bool) -> Self:
        """The tables without class numbers depend only on which names are allowed, not on their order."""
        return cls(
            len(classes), digest(classes if STAGES[stage].stores_classes else sorted(classes)), rejecting
        )

    def holds_for(self, stage: str, classes: Sequence[str]) -> bool:
        """A class added at the end renumbers none, and matters only to an image that was rejected for it."""
        return self == self.of(stage, classes if self.rejecting else classes[: self.length], self.rejecting)
