"""The `proposals` table: each variant's boxes, from the maps of the job's RPN."""

from collections.abc import Mapping
from itertools import pairwise, starmap

import numpy as np
import pyarrow as pa

from rpnprep.config import Job
from rpnprep.datasets.problems import Problem
from rpnprep.errors import Rejection
from rpnprep.geometry.variants import VariantKey, Variants
from rpnprep.kernels import kernels_for
from rpnprep.kernels.interface import Kernels, LevelMaps, Proposals
from rpnprep.ops import Rules
from rpnprep.ops.grids import grid_shapes, make_grids, pad
from rpnprep.ops.proposals import select_proposals
from rpnprep.ops.roi_targets import match_rois
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.rpn.source import Answer, Request
from rpnprep.stages.reuse import ProposalRow, settings_digests, table_of
from rpnprep.store.columns import ListColumn


def proposal_rows(
    variants: Variants, inputs: RpnInputs, job: Job, rules: Rules, device: str
) -> tuple[dict[VariantKey, ProposalRow], list[Problem]]:
    """The rows of the variants whose maps could be had, and a rejection for each of the others."""
    maps, digests, problems = _fetch_maps(variants, inputs, rules, device)
    if problems:
        variants = variants.take(np.array(list(maps), np.int64))
    grids = make_grids(rules, variants.resized)
    kept = select_proposals(
        grids, list(maps.values()), variants.resized, variants.scale, rules, kernels_for(device)
    )
    settings = settings_digests(variants, job, inputs.source)
    spans = starmap(slice, pairwise(kept.offsets))
    return {
        key: ProposalRow(digests[row], made_with, kept.boxes[own], kept.scores[own])
        for key, row, made_with, own in zip(variants.keys, maps, settings, spans, strict=True)
    }, problems


def proposals_table(
    variants: Variants, rows: Mapping[VariantKey, ProposalRow], rules: Rules, kernels: Kernels
) -> pa.Table:
    """`rows` has one for each of `variants`, whether new or stored."""

    def best_ious(proposals: Proposals) -> ListColumn:
        matches = match_rois(proposals, variants.ground_truth, rules, kernels)
        return ListColumn(matches.gt_best_iou, variants.ground_truth.offsets)

    return table_of({key: rows[key] for key in variants.keys}, best_ious)


def _fetch_maps(
    variants: Variants, inputs: RpnInputs, rules: Rules, device: str
) -> tuple[dict[int, list[LevelMaps]], dict[int, str], list[Problem]]:
    """Maps and their files' digests, by row, and rejections."""
    canvases = pad(variants.resized, rules.settings.image).tolist()
    files, requests, digests = [], {}, {}
    answers: dict[int, Answer] = {}
    for row, key in enumerate(variants.keys):
        files.append(inputs.file(*key))
        sizes = tuple(variants.resized[row].tolist()), tuple(canvases[row])
        orientation = variants.records[variants.record[row]].orientation
        try:
            content, digests[row] = inputs.read(files[row])
            requests[row] = Request(content, orientation, key[1], *sizes, grid_shapes(rules, sizes[1]))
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
