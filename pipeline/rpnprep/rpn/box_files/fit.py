"""Are these the boxes of these images, in the frame and corner order that they are read in?

Two things tell. Boxes lie within their image. And they are related to its objects: they fit them better than
they fit the objects of other images. Both are tried on some of the images, under every likely reading.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple, get_args

import numpy as np

from rpnprep import ops
from rpnprep.config import Job
from rpnprep.config.proposal_file import Corners, Frame
from rpnprep.rpn.box_files.formats import BadFile
from rpnprep.rpn.box_files.readings import (
    CORNERS,
    are_inverted,
    as_corners,
    count_strays,
    in_original_pixels,
    reach,
)
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import offsets_of

IMAGES, BOXES, OBJECTS = 200, 500, 20  # the most that are looked at; the last two in each image
NEIGHBOURS = -2, -1, 1, 2  # among the samples: the other images that one is compared with
MANY = 0.1  # of the boxes: more that are inverted or stray are no accident
FEW = 0.02  # likewise, and a difference in IoU that means nothing
SURE = 3.5  # standard errors
LEAST_VARIANCE = 0.01  # of an image's IoU, so that a few images that happen to agree prove nothing
ENOUGH_IMAGES = 30  # to show that boxes have nothing to do with the objects
LIKELY_FIT = 0.4  # a reading that fits worse than this explains nothing

# Frames that no setting reads, but that a message can name: a picture's sides in each, up to one factor.
RESIZINGS: dict[str, Callable[[Array], Array]] = {
    "scaled by about {:.2g}": lambda sides: sides,
    "resized to a shorter side of about {:.0f}": lambda sides: sides / sides.min(),
    "resized to a longer side of about {:.0f}": lambda sides: sides / sides.max(),
    "resized to a square of about {:.0f}": lambda sides: np.ones(2),
}
MIRRORED = "mirrored"
SETTABLE = {
    "original": "in the picture's own pixels",
    "resized": "in the pixels of the job's largest short side",
    "fractions": "fractions of the picture's sides",
}
OVERRIDE = "If the file is right as it is, set proposal_file.check = false"


class Sample(NamedTuple):
    """One image."""

    image_id: str
    size: tuple[int, int]  # height and width
    numbers: Array  # (P, 4), as in the file; P > 0
    objects: Array  # (G, 4), in original pixels


class Reading(NamedTuple):
    corners: Corners
    frame: str  # one of SETTABLE or RESIZINGS, or MIRRORED


class Trial(NamedTuple):
    """How one reading of the samples turns out."""

    reading: Reading
    frame: str  # completes "they are ..."
    faults: dict[str, float]  # the share of the boxes that has each
    fits: Array  # for each image with objects, the mean of their best IoUs
    gains: Array  # that, less the same for other images' objects

    @property
    def fit(self) -> float:
        return _mean(self.fits)


def check_fit(samples: Sequence[Sample], reading: Reading, doubt: str, job: Job) -> str:
    """Raises BadFile. Returns a warning if the boxes seem unrelated to the objects, as a poor RPN's are."""
    if not samples:
        return ""
    targets = _targets(samples)
    own = _try(reading, samples, targets, job)
    frames = *get_args(Frame), *RESIZINGS, MIRRORED
    others = (
        _try(Reading(*each), samples, targets, job) for each in product(CORNERS, frames) if each != reading
    )
    rivals = [each for each in others if max(map(abs, each.faults.values())) < FEW and each.fit > own.fit]
    best = max(rivals, key=lambda each: each.fit + FEW * _plainness(each.reading, reading), default=None)
    is_related = _is_sure(own.gains)
    fault = max(own.faults, key=lambda each: own.faults[each])

    if not (best and _beats(best, own)):
        if own.faults[fault] <= (MANY if best or not is_related else 5 * MANY):
            return "" if is_related else _unrelated(own, doubt)
        best = best if best and best.fit > LIKELY_FIT and _mean(best.gains) > 2 * FEW else None
    symptom = f"its boxes fit the objects with a mean IoU of only {own.fit:.2f}"
    if own.faults[fault] > MANY:
        symptom = f"{own.faults[fault]:.0%} of its boxes {fault}"
    raise BadFile(f"read as {CORNERS[reading.corners]}, {symptom}. {_cause(reading, best)}. {OVERRIDE}")


def _beats(rival: Trial, own: Trial) -> bool:
    """Enlarged, even random boxes may fit better. So it takes more: being related, or twice the fit."""
    is_related = _is_sure(rival.gains) and _mean(rival.gains - own.gains) > 0
    is_far_better = rival.reading.corners == own.reading.corners and rival.fit > max(2 * own.fit, LIKELY_FIT)
    return (is_related or is_far_better) and _is_sure(rival.fits - own.fits)


def _plainness(other: Reading, reading: Reading) -> int:
    """Of readings that fit about as well, the likelier has a setting, and changes only one thing."""
    return (other.frame in SETTABLE) + (other.frame == reading.frame) + (other.corners == reading.corners)


def _unrelated(own: Trial, doubt: str) -> str:
    unrelated = "its boxes fit each image's objects no better than they fit another image's"
    if doubt and len(own.gains) and _mean(own.gains) < 2 * FEW:
        raise BadFile(f"{unrelated}, and {doubt}; it seems to be for another split. {OVERRIDE}")
    if len(own.gains) >= ENOUGH_IMAGES and _mean(own.gains) < 2 * FEW:
        return f"{unrelated}; is it for other images, or in another order or frame?"
    return ""


def _cause(reading: Reading, best: Trial | None) -> str:
    if best is None:
        return "They are of other images, or need another proposal_file.frame or proposal_file.corners"
    corners, frame = best.reading
    causes, remedies = [], []
    if corners != reading.corners:
        causes.append(CORNERS[corners])
        remedies.append(f'set proposal_file.corners = "{corners}"')
    if frame != reading.frame:
        causes.append(best.frame)
        remedies.append(
            f'set proposal_file.frame = "{frame}"' if frame in SETTABLE else "map them to the original"
        )
    return (
        f"They seem to be {', and '.join(causes)}, which fits with {best.fit:.2f}: {', and '.join(remedies)}"
    )


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else 0


def _is_sure(values: Array) -> bool:
    """Whether their mean is above 0 beyond chance."""
    return len(values) > 0 and values.mean() > SURE * np.sqrt((values.var() + LEAST_VARIANCE) / len(values))


def _read(reading: Reading, samples: Sequence[Sample], job: Job) -> tuple[list[Array], str]:
    """Each image's boxes in original pixels, and their frame in words."""
    frame = reading.frame
    every = [
        (as_corners(each.numbers[:BOXES], reading.corners), np.array(each.size[::-1])) for each in samples
    ]
    if frame == MIRRORED:
        flipped = [(boxes * [-1, 1, -1, 1] + [sides[0], 0] * 2)[:, [2, 1, 0, 3]] for boxes, sides in every]
        return flipped, "of the mirrored picture"
    if shape := RESIZINGS.get(frame):
        # Some box of many reaches the picture's edge.
        factor = max(1e-3, *((boxes[:, 2:] / shape(sides)).max() for boxes, sides in every))
        scaled = [boxes * np.tile(sides / shape(sides) / factor, 2) for boxes, sides in every]
        return scaled, f"of the picture {frame.format(factor)}"
    pairs = zip(every, samples, strict=True)
    scaled = [in_original_pixels(boxes, frame, each.size, job.image) for (boxes, _), each in pairs]
    return scaled, SETTABLE[frame]


def _targets(samples: Sequence[Sample]) -> dict[int, tuple[Array, Array]]:
    """For each sample with objects, by place: its own and its NEIGHBOURS', at its size, and their offsets."""
    places = [place for place, sample in enumerate(samples) if len(sample.objects)]
    targets = {}
    for turn, place in enumerate(places):
        size = samples[place].size
        group = [samples[places[(turn + step) % len(places)]] for step in (0, *NEIGHBOURS)]
        objects = [each.objects * np.tile(np.divide(size, each.size)[::-1], 2) for each in group]
        targets[place] = np.vstack(objects), offsets_of(list(map(len, objects)))
    return targets


def _try(
    reading: Reading, samples: Sequence[Sample], targets: Mapping[int, tuple[Array, Array]], job: Job
) -> Trial:
    every, frame = _read(reading, samples, job)
    pairs = list(zip(every, samples, strict=True))
    strays = [count_strays(boxes, sample.size) for boxes, sample in pairs]
    boxes, sample = pairs[np.argmax(strays)]
    joined = np.concatenate(every)
    example = f"those of {sample.image_id} {reach(boxes, sample.size)}"
    faults = {
        "end before they start": _mean(are_inverted(joined)),
        "are within two pixels of the corner": float(joined.max() <= 2),
        f"do not lie in their image: {example}": sum(strays) / len(joined),
    }

    rules = ops.rules("torchvision")  # for widths of x2 - x1
    fits = np.zeros((len(targets), 1 + len(NEIGHBOURS)))
    for turn, (place, (objects, offsets)) in enumerate(targets.items()):
        usable = every[place][~are_inverted(every[place])].clip(-1e6, 1e6)
        best = ops.overlaps(objects, usable, rules).max(axis=1, initial=0)
        fits[turn] = np.add.reduceat(best, offsets[:-1]) / np.diff(offsets)
    return Trial(reading, frame, faults, fits[:, 0], fits[:, 0] - fits[:, 1:].mean(axis=1))
