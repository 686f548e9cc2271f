"""Between logits and probabilities, for Detectron2's file, which holds logits."""

import numpy as np

from rpnprep.config import Job
from rpnprep.support.arrays import Array


def stores_logits(job: Job) -> bool:
    return job.rpn.scores == "logits" and not job.proposals.sigmoid


def probabilities(logits: Array) -> Array:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-logits))


def logits(scores: Array) -> Array:
    """Float32. Scores that are no probabilities, as a file's may be, stay as they are."""
    if ((scores < 0) | (scores > 1)).any():
        return scores
    wide = scores.astype(np.float64).clip(1e-45, 1 - 2**-25)  # finite, and still beyond any other float32
    return np.log(wide / (1 - wide)).astype(np.float32)
