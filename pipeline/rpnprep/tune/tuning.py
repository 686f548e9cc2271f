"""Split the images, search on one part, and score the current, k-means and tuned anchors on the other."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from rpnprep.config import Job
from rpnprep.datasets import Dataset, Entry
from rpnprep.datasets.problems import ProblemGroup, ProblemTally
from rpnprep.errors import UsageError
from rpnprep.support.arrays import Array
from rpnprep.tune import spaces
from rpnprep.tune.kmeans import cluster_shapes
from rpnprep.tune.objects import TuningObjects, read_objects
from rpnprep.tune.search import climb, merit
from rpnprep.tune.spaces import AnchorKeys, with_anchors

HOLD_OUT_EVERY = 4
PROBLEMS_LISTED = 3
FEW_IMAGES = 10  # with fewer held out, a normal interval means nothing
# A share of this many objects is known to half a point, so more would only take longer.
MAX_IMAGES = 20_000
MAX_SEARCH_OBJECTS = 10_000
MAX_SEARCH_PAIRS = 150_000  # objects x shapes, which is what one trial costs
MAX_SHAPES = 128  # over all levels


class Fit(NamedTuple):
    """How well some anchors fit some objects."""

    at_target: float  # the share whose best anchor reaches the target IoU
    at_threshold: float  # likewise for anchor_targets.fg_threshold
    mean_iou: float


class Candidate(NamedTuple):
    settings: AnchorKeys
    held_out: Fit
    all_images: Fit

    @property
    def toml(self) -> str:
        return "\n".join(
            ["[anchors]", *(f"{key} = {json.dumps(value)}" for key, value in self.settings.items())]
        )


class Tuning(NamedTuple):
    images: int  # that were read: all, or MAX_IMAGES of them
    held_out_ids: list[str]
    held_out_objects: int  # once for each short side
    candidates: dict[
        str, Candidate
    ]  # current, k-means, tuned scales (unless the job lists shapes), tuned shapes
    gain: float  # tuned shapes less current, in `at_target` on the held-out images
    margin: float | None  # half the width of its 95% interval; None below FEW_IMAGES
    problems: list[ProblemGroup]  # the rejections


def tune_anchors(job: Job, dataset: Dataset, target: float = 0.5) -> Tuning:
    """Keep the number of anchors, and seek the most objects whose best anchor has IoU `target`."""
    shapes = len(spaces.shapes_of(job))
    if shapes > MAX_SHAPES:
        raise UsageError(f"the job has {shapes:,} anchor shapes, and tuning takes at most {MAX_SHAPES}")
    entries = shuffled(dataset.entries, job.seed)[:MAX_IMAGES]
    everything, problems = read_objects(job, dataset, entries, dataset.classes.names)
    with_objects = np.unique(everything.image)
    if len(with_objects) < HOLD_OUT_EVERY:
        raise UsageError(
            f"tuning needs at least {HOLD_OUT_EVERY} usable images with objects, and {dataset.root} has "
            f"{len(with_objects)}; `rpnprep check` lists what is left out"
        )
    held_images = with_objects[::HOLD_OUT_EVERY]
    held = np.isin(everything.image, held_images)
    rng = np.random.default_rng(job.seed)
    most = min(MAX_SEARCH_OBJECTS, MAX_SEARCH_PAIRS // shapes)
    searched = everything.take(rng.permutation(np.flatnonzero(~held))[:most])

    settings = _propose(job, searched, target, rng)

    ious = {name: everything.best_ious(with_anchors(job, each)) for name, each in settings.items()}
    candidates = {
        name: Candidate(settings[name], _fit(best[held], target, job), _fit(best, target, job))
        for name, best in ious.items()
    }
    gained = (ious["tuned shapes"] >= target).astype(int) - (ious["current"] >= target)
    gain = _mean_and_margin(gained[held], everything.image[held])
    held_ids = sorted(entries[place].image_id for place in held_images)
    rejections = ProblemTally(job.data.accept, PROBLEMS_LISTED)
    rejections.add(problem for problem in problems if problem.action == "rejection")
    return Tuning(len(entries), held_ids, int(held.sum()), candidates, *gain, rejections.groups())


def shuffled(entries: Sequence[Entry], seed: int) -> list[Entry]:
    return sorted(entries, key=lambda entry: xxhash.xxh3_64_intdigest(ascii((seed, entry.image_id)).encode()))


def _propose(
    job: Job, searched: TuningObjects, target: float, rng: np.random.Generator
) -> dict[str, AnchorKeys]:
    sides = searched.sides(job)
    start = job
    clusters = cluster_shapes(sides, len(spaces.shapes_of(job)), rng)
    proposed = {
        "current": job.anchors.model_dump(include={"shapes"} if job.anchors.shapes else {"scales", "ratios"}),
        "k-means": spaces.shape_settings(job, clusters),
    }
    if not job.anchors.shapes:
        proposed["tuned scales"] = _search(job, searched, spaces.scales_and_ratios(job, sides), target)
        start = with_anchors(job, proposed["tuned scales"])
    space = spaces.free_shapes(job, [spaces.shapes_of(start), clusters])
    return proposed | {"tuned shapes": _search(job, searched, space, target)}


def _search(job: Job, searched: TuningObjects, space: spaces.Space, target: float) -> AnchorKeys:
    scores: dict[str, float] = {}
    threshold = job.anchor_targets.fg_threshold

    def score(vector: Array) -> float:
        settings = space.settings(vector)
        if (key := repr(settings)) not in scores:
            try:
                scores[key] = merit(searched.best_ious(with_anchors(job, settings)), target, threshold)
            except ValueError:  # a setting out of range, or an anchor under one pixel
                scores[key] = -np.inf
        return scores[key]

    _, vector = max((climb(start, score) for start in space.starts), key=lambda found: found[0])
    return space.settings(vector)


def _fit(best: Array, target: float, job: Job) -> Fit:
    measures = best >= target, best >= job.anchor_targets.fg_threshold, best
    return Fit(*(float(each.mean(dtype=np.float64)) for each in measures))


def _mean_and_margin(values: Array, image: Array) -> tuple[float, float | None]:
    """Objects of one image tend to be alike, so the standard error counts images, not objects."""
    mean = float(values.mean())
    images = len(np.unique(image))
    if images < FEW_IMAGES:
        return mean, None
    residuals = np.bincount(image, values - mean)
    return mean, 1.96 * float(np.sqrt(images / (images - 1) * residuals @ residuals)) / len(values)
