"""Compare a model's settings with a preset's or a job's."""

import numpy as np

from rpnprep.config import Job, make_job
from rpnprep.model_settings.reading import Keys
from rpnprep.ops.base_anchors import base_anchors

DECODING = ("anchors.", "boxes.inclusive", "anchor_targets.coder_weights")  # what an RPN's maps mean


def beyond_preset(settings: Keys) -> Keys:
    """As JSON values, less those that the preset has already."""
    differing = differences(settings, make_job({"preset": settings["preset"]}))
    plain = make_job(settings).dotted()
    return {"preset": settings["preset"]} | {key: plain[key] for key in settings if key in differing}


def differences(settings: Keys, job: Job) -> dict[str, str]:
    """In words, by key: where `job` differs from the model of `settings`, or from that model's preset."""
    model = make_job(settings)
    ours, theirs = job.dotted(), model.dotted()
    keys = dict.fromkeys([*settings, "boxes.inclusive", "anchors.step", "anchors.grid"])
    found = {
        key: f"{key} is {ours[key]}, not {theirs[key]}"
        for key in keys
        if key != "anchors.shapes" and not _same(ours[key], theirs[key])
    }
    shapes = [base_anchors(each.anchors, each.boxes.inclusive) for each in (job, model)]
    if "anchors.shapes" in settings and not (
        len(shapes[0]) == len(shapes[1]) and all(map(np.array_equal, *shapes))
    ):
        found["anchors.shapes"] = "the anchors have other shapes"
    return found


def _same(ours: object, theirs: object) -> bool:
    """Numbers are compared in float32, as the kernels take them."""
    if isinstance(ours, float | list) and isinstance(theirs, float | list):
        return np.array_equal(np.float32(ours), np.float32(theirs))  # type: ignore[arg-type]
    return ours == theirs
