"""Turn settings into the plain scalars that kernels take. Thresholds are rounded here and nowhere else."""

import math

import numpy as np

from rpnprep.config import Job
from rpnprep.config.caching import per_job
from rpnprep.kernels.interface import NO_LIMIT, AnchorRule, Array, Coder, ProposalRule, Real, RoiRule

MAX_SIZE_DELTA = math.log(1000 / 16)
SMALLEST_SIDE = np.finfo(np.float32).tiny


def iou_offset(job: Job) -> Real:
    """What is added to x2 - x1 to get a width, in the precision of the job's IoU."""
    return np.dtype(job.boxes.iou_dtype).type(job.boxes.inclusive)


@per_job(64)
def anchor_coder(job: Job) -> Coder:
    return _coder(job, job.anchor_targets.coder_weights)


@per_job(64)
def roi_coder(job: Job) -> Coder:
    return _coder(job, job.roi_targets.coder_weights)


def _coder(job: Job, weights: tuple[float, float, float, float]) -> Coder:
    wx, wy, ww, wh = np.array(weights, np.float32)
    return Coder(
        offset=np.float32(job.boxes.inclusive),
        midpoint=job.boxes.center == "midpoint",
        wx=wx,
        wy=wy,
        ww=ww,
        wh=wh,
        low=np.float32(-MAX_SIZE_DELTA if job.proposals.cap_shrinking else -np.inf),
        high=np.float32(MAX_SIZE_DELTA),
    )


@per_job(64)
def anchor_rule(job: Job) -> AnchorRule:
    real, settings = np.dtype(job.boxes.iou_dtype).type, job.anchor_targets
    return AnchorRule(
        offset=iou_offset(job),
        fg_threshold=real(settings.fg_threshold),
        bg_threshold=real(settings.bg_threshold),
        claim_threshold=real(settings.best_anchor_min_iou if settings.best_anchor else np.inf),
        dontcare_threshold=real(job.boxes.dontcare_threshold),
        match_outside=settings.border == "after_matching",
        claimer_wins=settings.best_anchor_target == "claimer",
        background_overrides=settings.background_overrides,
        ignore_difficult=job.boxes.difficult == "ignore",
    )


def nms_threshold(job: Job) -> np.float32:
    wanted = job.proposals.nms_threshold
    rounded = np.float32(wanted)
    # A float32 exceeds a float64 exactly when it exceeds the greatest float32 not above it.
    if job.proposals.nms_threshold_dtype == "float64" and float(rounded) > wanted:
        return np.nextafter(rounded, np.float32(0))
    return rounded


@per_job(64)
def proposal_rule(job: Job) -> ProposalRule:
    pre_nms, post_nms = (limit if limit > 0 else NO_LIMIT for limit in job.proposals.limits)
    min_aspect, max_aspect = np.array(job.proposals.aspect_range or (0, np.inf), np.float32)
    filter_first = job.proposals.filter_first
    return ProposalRule(pre_nms, post_nms, nms_threshold(job), filter_first, min_aspect, max_aspect)


def proposal_bounds(job: Job, sizes: Array, scales: Array) -> Array:
    """The `bounds` of `Kernels.propose`, from (N, 2) resized heights and widths and (N,) scales."""
    bounds, settings = np.empty((len(sizes), 3), np.float32), job.proposals
    bounds[:, :2] = sizes[:, ::-1] - int(job.boxes.inclusive)
    pixels = scales.astype(np.float32) if settings.min_size_frame == "original" else 1
    bounds[:, 2] = np.maximum(np.float32(settings.min_size) * pixels, SMALLEST_SIDE)
    return bounds


@per_job(64)
def roi_rule(job: Job) -> RoiRule:
    real, settings = np.dtype(job.boxes.iou_dtype).type, job.roi_targets
    return RoiRule(
        offset=iou_offset(job),
        fg_threshold=real(settings.fg_threshold),
        bg_low=real(settings.bg_range[0]),
        bg_high=real(settings.bg_range[1]),
        dontcare_threshold=real(job.boxes.dontcare_threshold),
        ignore_difficult=job.boxes.difficult == "ignore",
    )
