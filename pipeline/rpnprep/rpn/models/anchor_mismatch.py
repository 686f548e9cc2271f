"""Whether a job's anchors are those that a known model was trained for. A map's shape cannot tell."""

import numpy as np

from rpnprep.config import Job, make_job
from rpnprep.ops.base_anchors import base_anchors


def anchor_mismatch(job: Job, preset: str) -> str | None:
    """The first thing that decoding depends on in which `job` differs from `preset`, if any."""
    ours = job.dotted()
    theirs = (trained := make_job({"preset": preset})).dotted()
    for key in ("anchors.strides", "boxes.inclusive", "anchors.step", "anchor_targets.coder_weights"):
        if ours[key] != theirs[key]:
            return f"{key} is {ours[key]}, not {theirs[key]}"
    shapes = (base_anchors(each.anchors, each.boxes.inclusive) for each in (job, trained))
    return None if all(map(np.array_equal, *shapes)) else "the anchors have other shapes"
