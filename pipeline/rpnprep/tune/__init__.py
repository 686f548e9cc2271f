"""Search for the anchors that fit a data set, and score them on images that the search never saw."""

from rpnprep.tune.tuning import Tuning, tune_anchors

__all__ = ["Tuning", "tune_anchors"]
