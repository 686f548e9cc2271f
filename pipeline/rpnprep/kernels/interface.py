"""What the CPU and CUDA kernels both implement, and the arrays that cross that line.

Shape letters: N images, L levels, S anchor shapes over all levels, A shapes in one level, G objects,
D don't-care areas, F foreground anchors, R boxes. A box is float32 x1, y1, x2, y2 in resized-image
pixels. Per-image lists are concatenated: image n owns `values[offsets[n]:offsets[n + 1]]`.

Both devices do the same IEEE operations in the same order, without fused multiply-add, so that
they agree bit for bit. `exp` and `log` are the same float64 polynomials, rounded to float32.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rpnprep.support.arrays import Array, DeviceArray, Real

FOREGROUND, BACKGROUND, IGNORED = 1, 0, -1
NO_LIMIT = 2**31 - 1

# A plane is the anchors of one shape on one image. The one at (row, col) is the shape's base box plus
# (col * step_x, row * step_y), added in float32, and its index is first + (row * cols + col) * per_cell.
# Only the first `own_rows` x `own_cols` belong to the image; the others are excluded as batch padding.
# Of those, [row0, row1) x [col0, col1) pass the border rule. An empty range has row0 == row1.
_PLANE_FIELDS = "first per_cell rows cols step_y step_x own_rows own_cols row0 row1 col0 col1"
PLANE = np.dtype([(name, np.int32) for name in _PLANE_FIELDS.split()])


class GridRule(NamedTuple):
    base: Array  # as in `Grids`, like `levels`
    levels: Array
    strides: Array  # (L,) int64
    step_is_canvas_over_grid: bool
    has_border: bool
    border_margin: int
    padding_is_excluded: bool
    pad_to: int


class Grids(NamedTuple):
    """Every anchor of a batch, without listing any. Indices run in order level, y, x, shape."""

    base: Array  # (S, 4) float32: the anchors of each level's cell (0, 0)
    levels: Array  # (L + 1,) int64 offsets into S
    planes: Array  # (N, S) PLANE
    num_anchors: Array  # (N,) int32


class GroundTruth(NamedTuple):
    boxes: Array  # (G, 4), each with a positive area
    difficult: Array  # (G,) bool
    offsets: Array  # (N + 1,) int64
    dontcare: Array  # (D, 4): the don't-care areas
    dontcare_offsets: Array  # (N + 1,) int64


class Coder(NamedTuple):
    """dx = wx * (target centre - centre) / width and dw = ww * log(target width / width), in float32."""

    offset: np.float32  # width = x2 - x1 + offset
    midpoint: bool  # centre = (x1 + x2) * 0.5, not x1 + 0.5 * width
    wx: np.float32
    wy: np.float32
    ww: np.float32
    wh: np.float32
    low: np.float32  # decoding clamps dw / ww and dh / wh to [low, high]
    high: np.float32


class AnchorRule(NamedTuple):
    offset: Real
    fg_threshold: Real
    bg_threshold: Real  # in (0, fg_threshold]
    best_anchor_min_iou: Real  # an object claims its best anchors if their IoU is above 0 and at least this
    dontcare_threshold: Real
    border_after_matching: bool  # anchors that fail the border rule still compete to be an object's best
    best_anchor_target_is_claimer: (
        bool  # a claimed anchor regresses to the last object to claim it, not its own first best
    )
    background_overrides: bool  # a claim does not lift an anchor whose best IoU is below bg_threshold
    ignore_difficult: bool  # mask anchors at fg_threshold with a difficult object, and its first best one


class AnchorMatches(NamedTuple):
    """Labels before sampling. An anchor that passes the border rule and is in neither list is background."""

    fg_index: Array  # (F,) int32, ascending in each image
    fg_gt: Array  # (F,) int32: the object within its image
    fg_iou: Array  # (F,) float32, with that object
    fg_deltas: Array  # (F, 4) float32
    fg_offsets: Array  # (N + 1,) int64
    ignore_index: Array  # int32, ascending in each image: pass the border rule, and are neither
    ignore_offsets: Array  # (N + 1,) int64
    gt_best_iou: Array  # (G,) float32, over the anchors that competed


class AnchorSample(NamedTuple):
    indices: Array  # int32, ascending in each image
    labels: Array  # int8: FOREGROUND or BACKGROUND
    offsets: Array  # (N + 1,) int64


class LevelMaps(NamedTuple):
    """One level of one image's RPN output, as finite float32 views with any strides."""

    scores: DeviceArray  # (rows * cols, A): foreground probability or logit
    deltas: DeviceArray  # (rows * cols, A, 4)


class ProposalRule(NamedTuple):
    pre_nms: int  # per level; both limits are positive, and may be NO_LIMIT
    post_nms: int  # per image
    nms_threshold: np.float32  # suppress on strictly greater, within a level
    filter_first: bool  # boxes that fail the filters do not count towards pre_nms
    aspect_range_low: np.float32  # of width / height; both ends are allowed
    aspect_range_high: np.float32


class Proposals(NamedTuple):
    boxes: Array  # (R, 4), best first in each image; equal scores (0.0 and -0.0 too) by anchor index
    scores: Array  # (R,) float32
    offsets: Array  # (N + 1,) int64


class RoiRule(NamedTuple):
    offset: Real
    fg_threshold: Real
    bg_range_low: Real
    bg_range_high: Real
    dontcare_threshold: Real
    ignore_difficult: bool  # mask boxes at fg_threshold with a difficult object


class RoiMatches(NamedTuple):
    label: Array  # (R,) int8: FOREGROUND, BACKGROUND or IGNORED
    gt: Array  # (R,) int32: the first best object within the image; 0 if the box touches none
    iou: Array  # (R,) float32
    gt_best_iou: Array  # (G,) float32


class Kernels(Protocol):
    """The hot loops. The first four leave their result on the device; the batched three return NumPy."""

    def overlaps(self, boxes: DeviceArray, others: DeviceArray, offset: Real) -> DeviceArray:
        """(R, 4) and (K, 4), both of `offset`'s dtype -> (R, K) IoU, 0 where they do not intersect."""

    def encode(self, boxes: DeviceArray, targets: DeviceArray, coder: Coder) -> DeviceArray:
        """(R, 4) boxes and their (R, 4) targets, all with a positive area -> (R, 4) deltas."""

    def decode(self, boxes: DeviceArray, deltas: DeviceArray, coder: Coder) -> DeviceArray:
        """(R, 4) boxes and (R, 4) deltas -> (R, 4) boxes: centre -+ 0.5 * size, unclipped."""

    def nms(
        self,
        boxes: DeviceArray,
        scores: DeviceArray,
        groups: DeviceArray | None,
        threshold: float,
        offset: float,
        limit: int,
    ) -> DeviceArray | None:
        """Greedy NMS of float32 (R, 4) boxes within their int64 groups -> up to `limit` int64 rows.

        Rows come best first, and equal scores by row. `threshold` and `offset` are rounded to float32.
        The result is None if a box or a score is NaN or infinite.
        """

    def match_anchors(
        self, grids: Grids, ground_truth: GroundTruth, rule: AnchorRule, coder: Coder
    ) -> AnchorMatches:
        """Label every anchor of a batch, and encode the foreground's targets."""

    def propose(
        self,
        grids: Grids,
        maps: Sequence[Sequence[LevelMaps]],
        bounds: Array,
        rule: ProposalRule,
        coder: Coder,
    ) -> Proposals:
        """Decode, clip, filter, cut and suppress. `maps[n][level]` belongs to image n.

        `bounds` is (N, 3) float32: the greatest x, the greatest y, and the least side (above 0) of a box.
        """

    def match_rois(
        self, boxes: Array, offsets: Array, ground_truth: GroundTruth, rule: RoiRule
    ) -> RoiMatches:
        """Label each image's boxes by their best IoU with its objects."""
