"""Proposals: the boxes that an RPN's maps give, after clipping, filtering and NMS."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rpnprep.config import Job
from rpnprep.errors import Rejection
from rpnprep.geometry.grids import level_shapes, make_grids
from rpnprep.geometry.resize import pad
from rpnprep.geometry.variants import Variants
from rpnprep.kernels import kernels_for, rules
from rpnprep.kernels.interface import Array, Grids, Kernels, LevelMaps, Proposals
from rpnprep.problems import Problem
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.rpn.source import Answer, Request
from rpnprep.store.columns import BOX, Lists, key_columns, spread, to_table


def proposals(
    grids: Grids,
    maps: Sequence[Sequence[LevelMaps]],
    resized: Array,
    scales: Array,
    job: Job,
    kernels: Kernels,
) -> Proposals:
    """A batch's proposals, from its (N, 2) resized heights and widths and (N,) scales."""
    bounds = rules.proposal_bounds(job, resized, scales)
    kept = kernels.propose(grids, maps, bounds, rules.proposal_rule(job), rules.anchor_coder(job))
    if job.proposals.sigmoid and job.rpn.scores == "logits":
        sigmoid = 1 / (1 + np.exp(-np.maximum(kept.scores, -700, dtype=np.float64)))
        return kept._replace(scores=sigmoid.astype(np.float32))
    return kept


def proposals_table(
    variants: Variants, inputs: RpnInputs, job: Job, device: str
) -> tuple[pa.Table, list[Problem]]:
    """The rows of the variants whose maps could be had, and a rejection for each of the others."""
    maps, problems = _fetch_maps(variants, inputs, job, device)
    if problems:
        variants = variants.take(np.array(list(maps), np.int64))
    kernels, grids = kernels_for(device), make_grids(job, variants.resized)
    kept = proposals(grids, list(maps.values()), variants.resized, variants.scale, job, kernels)
    matches = kernels.match_rois(kept.boxes, kept.offsets, variants.objects, rules.roi_rule(job))
    columns = {
        **key_columns(variants.keys),
        **spread(BOX, kept.boxes, kept.offsets),
        "score": Lists(kept.scores, kept.offsets),
        "gt_best_iou": Lists(matches.gt_best_iou, variants.objects.offsets),
    }
    return to_table("proposals", columns), problems


def _fetch_maps(
    variants: Variants, inputs: RpnInputs, job: Job, device: str
) -> tuple[dict[int, list[LevelMaps]], list[Problem]]:
    grids, resized, padded = (
        make_grids(job, variants.resized),
        variants.resized,
        pad(variants.resized, job.image),
    )
    files, requests = [], {}
    answers: dict[int, Answer] = {}
    for row, key in enumerate(variants.keys):
        files.append(inputs.file(*key))
        sizes = tuple(resized[row].tolist()), tuple(padded[row].tolist())
        orientation = variants.records[variants.record[row]].orientation
        try:
            requests[row] = Request(
                inputs.read(files[row]), orientation, key[1], *sizes, level_shapes(grids, row)
            )
        except Rejection as rejection:
            answers[row] = rejection
    answers |= zip(requests, inputs.source.maps(list(requests.values()), device), strict=True)

    maps, problems = {}, []
    for row, answer in sorted(answers.items()):
        if isinstance(answer, Rejection):
            problems.append(
                variants.problem(row, "proposals", answer.kind, "rejection", answer.detail, files[row])
            )
        else:
            maps[row] = answer
    return maps, problems
