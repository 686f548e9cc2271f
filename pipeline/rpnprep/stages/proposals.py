"""Proposals: the boxes that an RPN's maps give, after clipping, filtering and NMS."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, starmap

import numpy as np
import pyarrow as pa

from rpnprep.config import Job
from rpnprep.errors import Rejection
from rpnprep.geometry.grids import level_shapes, make_grids
from rpnprep.geometry.resize import pad
from rpnprep.geometry.variants import Key, Variants
from rpnprep.kernels import kernels_for, rules
from rpnprep.kernels.interface import Array, Grids, Kernels, LevelMaps, Proposals
from rpnprep.problems import Problem
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.rpn.source import Answer, Request
from rpnprep.stages.reuse import Row, settings_digests, table_of
from rpnprep.store.columns import Lists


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


def proposal_rows(
    variants: Variants, inputs: RpnInputs, job: Job, device: str
) -> tuple[dict[Key, Row], list[Problem]]:
    """The rows of the variants whose maps could be had, and a rejection for each of the others."""
    maps, digests, problems = _fetch_maps(variants, inputs, job, device)
    if problems:
        variants = variants.take(np.array(list(maps), np.int64))
    grids = make_grids(job, variants.resized)
    kept = proposals(grids, list(maps.values()), variants.resized, variants.scale, job, kernels_for(device))
    settings, spans = settings_digests(variants, job, inputs.source), starmap(slice, pairwise(kept.offsets))
    return {
        key: Row(digests[row], made_with, kept.boxes[own], kept.scores[own])
        for key, row, made_with, own in zip(variants.keys, maps, settings, spans, strict=True)
    }, problems


def proposals_table(variants: Variants, rows: Mapping[Key, Row], job: Job, kernels: Kernels) -> pa.Table:
    """`rows` has one for each of `variants`, whether new or stored."""

    def best_ious(boxes: Array, offsets: Array) -> Lists:
        matches = kernels.match_rois(boxes, offsets, variants.objects, rules.roi_rule(job))
        return Lists(matches.gt_best_iou, variants.objects.offsets)

    return table_of({key: rows[key] for key in variants.keys}, best_ious)


def _fetch_maps(
    variants: Variants, inputs: RpnInputs, job: Job, device: str
) -> tuple[dict[int, list[LevelMaps]], dict[int, str], list[Problem]]:
    """Maps and their files' digests, by row, and rejections."""
    grids, resized, padded = (
        make_grids(job, variants.resized),
        variants.resized,
        pad(variants.resized, job.image),
    )
    files, requests, digests = [], {}, {}
    answers: dict[int, Answer] = {}
    for row, key in enumerate(variants.keys):
        files.append(inputs.file(*key))
        sizes = tuple(resized[row].tolist()), tuple(padded[row].tolist())
        orientation = variants.records[variants.record[row]].orientation
        try:
            content, digests[row] = inputs.read(files[row])
            requests[row] = Request(content, orientation, key[1], *sizes, level_shapes(grids, row))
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
    return maps, digests, problems
