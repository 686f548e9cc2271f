"""The `proposals` table: each variant's boxes, from the job's source."""

from collections.abc import Mapping
from functools import cache

import pyarrow as pa

from rpnprep.datasets.problems import Problem
from rpnprep.errors import Rejection
from rpnprep.geometry.variants import VariantKey, Variants
from rpnprep.kernels.interface import Kernels, Proposals
from rpnprep.ops import Rules
from rpnprep.ops.grids import grid_shapes, pad
from rpnprep.ops.roi_targets import match_rois
from rpnprep.rpn.inputs import RpnInputs
from rpnprep.rpn.source import Answer, Request
from rpnprep.stages.reuse import ProposalRow, table_of
from rpnprep.store.columns import ListColumn


def proposal_rows(
    variants: Variants, inputs: RpnInputs, made_with: Mapping[VariantKey, str], rules: Rules, device: str
) -> tuple[dict[VariantKey, ProposalRow], list[Problem]]:
    """The rows of the variants whose proposals could be had, and a rejection for each of the others.

    `made_with` has each variant's digest of the settings.
    """
    canvases = pad(variants.resized, rules.settings.image).tolist()
    keys = variants.keys
    files = [inputs.file(*key) for key in keys]
    read = cache(inputs.read)  # a picture serves all its variants
    requests, digests = {}, {}
    answers: dict[int, Answer] = {}
    for row, (_, flipped, _) in enumerate(keys):
        sizes = (
            tuple(variants.size[row].tolist()),
            tuple(variants.resized[row].tolist()),
            tuple(canvases[row]),
        )
        orientation = variants.images[variants.image[row]].orientation
        try:
            content, digests[row] = read(files[row])
            requests[row] = Request(
                content,
                orientation,
                flipped,
                *sizes,
                float(variants.scale[row]),
                tuple(grid_shapes(rules, sizes[2])),
            )
        except Rejection as rejection:
            answers[row] = rejection
    answers |= zip(requests, inputs.source.proposals(list(requests.values()), rules, device), strict=True)

    rows, problems = {}, []
    for row, key in enumerate(keys):
        if isinstance(answer := answers[row], Rejection):
            problems.append(
                variants.problem(row, "proposals", answer.kind, "rejection", answer.detail, files[row])
            )
        else:
            rows[key] = ProposalRow(digests[row], made_with[key], *answer)
    return rows, problems


def proposals_table(
    variants: Variants, rows: Mapping[VariantKey, ProposalRow], rules: Rules, kernels: Kernels
) -> pa.Table:
    """`rows` has one for each of `variants`, whether new or stored."""

    def best_ious(proposals: Proposals) -> ListColumn:
        matches = match_rois(proposals, variants.ground_truth, rules, kernels)
        return ListColumn(matches.gt_best_iou, variants.ground_truth.offsets)

    return table_of({key: rows[key] for key in variants.keys}, best_ious)
