"""One image variant: its boxes, its picture, and its targets for any epoch."""

import operator
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rpnprep.config import Job
from rpnprep.datasets.pictures import load_picture, stored_size
from rpnprep.errors import OutputError
from rpnprep.geometry.grids import image_grids, inside_mask, level_shapes, list_anchors
from rpnprep.kernels import kernels_for, rules
from rpnprep.kernels.interface import Array, Coder, Grids, Objects, Proposals
from rpnprep.ragged import whole
from rpnprep.reader.rows import Row
from rpnprep.sampling.anchors import AnchorPools, draw_anchors
from rpnprep.sampling.generator import Purpose, draw_keys
from rpnprep.stages import dense
from rpnprep.stages.roi_targets import roi_targets
from rpnprep.store.columns import BOX, DELTAS
from rpnprep.store.tables import STAGES


class Context(NamedTuple):
    """What the records of one output share."""

    job: Job
    classes: tuple[str, ...]
    tables: tuple[str, ...]
    data_root: Path


class SparseAnchorTargets(NamedTuple):
    """The S drawn anchors."""

    index: Array  # type: ignore[assignment]  # (S,) int32, ascending
    labels: Array  # (S,) int8: 1 foreground, 0 background
    deltas: Array  # (S, 4) float32; 0 for background
    outside_weights: Array  # (S,) float32


class SparseRoiTargets(NamedTuple):
    """The R drawn RoIs."""

    rois: Array  # (R, 4) float32
    labels: Array  # (R,) int32 class; 0 is background
    deltas: Array  # (R, 4) float32; 0 for background
    gt: Array  # (R,) int32 row of gt_boxes; -1 for background
    iou: Array
    scores: Array  # 1 for an added object


class Record:
    """Boxes are float32 x1, y1, x2, y2 in the pixels of `image()`. K is the number of anchors.

    The scalar columns of the `images` table are attributes: `image_id`, `flipped`, `short_side`, `file`,
    `width`, `height`, `resized_width`, `resized_height`, `scale`, `padded_width`, `padded_height`.
    An `epoch` of None is the one that the record was fetched for: 0, unless through `for_epoch`.
    """

    def __init__(self, context: Context, image: Row, load: Callable[[str], Row | None], epoch: int) -> None:
        self._context, self._image, self._load, self.epoch = context, image, load, epoch
        self._rows: dict[str, Row | None] = {}

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in self._image:
            return _own(self._image[name])
        raise AttributeError(f"a record has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<record {self.image_id!r}, flipped={self.flipped}, short_side={self.short_side}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled record carries its own rows, not the whole reader."""
        rows = {stage: self._load(stage) for stage in self._context.tables}
        return Record, (self._context, self._image, rows.get, self.epoch)

    @property
    def gt_boxes(self) -> Array:
        """(G, 4), beside `gt_class` and `gt_difficult`."""
        return _stacked(self._image, BOX, "gt_")

    @property
    def dontcare_boxes(self) -> Array:
        return _stacked(self._image, BOX, "dontcare_")

    @property
    def grid_shapes(self) -> list[tuple[int, int, int]]:
        """Rows, columns and anchors a cell, for each level."""
        return level_shapes(self._grids, 0)

    @property
    def has_proposals(self) -> bool:
        return "proposals" in self._context.tables and self._load("proposals") is not None

    def image(self) -> Array:
        """(resized_height, resized_width, 3) uint8 RGB, flipped to match, and not padded."""
        if self.file is None:
            raise FileNotFoundError(f"image {self.image_id!r} had no picture when the output was made")
        content = (self._context.data_root / self.file).read_bytes()
        if (size := stored_size(content)) != (expected := self._picture_size() or size):
            raise OutputError(
                f"{self.file} is {size[0]} x {size[1]}, but was {expected[0]} x {expected[1]} when the "
                "output was made; run its job again"
            )
        return load_picture(
            content, self.orientation, self.flipped, (self.resized_height, self.resized_width)
        )

    def anchors(self) -> Array:
        """(K, 4), in order level, y, x, shape."""
        return list_anchors(self._grids, 0)

    def overlaps(self) -> Array:
        """(K, G) IoU of every anchor with every object, in the preset's precision."""
        offset = rules.iou_offset(self._context.job)
        anchors, boxes = self.anchors().astype(offset.dtype), self.gt_boxes.astype(offset.dtype)
        return kernels_for("cpu").overlaps(anchors, boxes, offset)

    def anchor_labels(self) -> Array:
        """(K,) int8, before sampling: 1 foreground, 0 background, -1 neither."""
        row, labels = self._row("anchor_targets"), inside_mask(self._grids, 0).view(np.int8) - np.int8(1)
        labels[row["ignore_index"]], labels[row["fg_index"]] = -1, 1
        return labels

    def anchor_sample(self, epoch: int | None = None) -> SparseAnchorTargets:
        """An epoch's draw of anchors, sparse. Epoch 0's is the stored one."""
        row, (index, labels) = self._row("anchor_targets"), self._draw_anchors(epoch)
        fg, deltas = labels.view(bool), np.zeros((len(index), 4), np.float32)
        deltas[fg] = _stacked(row, DELTAS)[row["fg_index"].searchsorted(index[fg])]
        return SparseAnchorTargets(index, labels, deltas, dense.outside_weights(labels, self._context.job))

    def anchor_targets(self, epoch: int | None = None) -> dense.DenseAnchorTargets:
        """The same draw as (K,) labels and (K, 4) deltas, inside weights and outside weights.

        Every anchor that is foreground before sampling has its deltas; the others have 0.
        """
        row, job = self._row("anchor_targets"), self._context.job
        regression = row["fg_index"], _stacked(row, DELTAS)
        return dense.dense_anchor_targets(row["num_anchors"], *self._draw_anchors(epoch), *regression, job)

    def proposals(self) -> tuple[Array, Array]:
        """(P, 4) boxes and (P,) scores, best first."""
        row = self._row("proposals")
        return _stacked(row, BOX), row["score"].copy()

    def roi_sample(self, epoch: int | None = None) -> SparseRoiTargets:
        """An epoch's draw of RoIs, with one set of deltas each. Epoch 0's is the stored one."""
        boxes, scores = self.proposals()
        gt, areas = self.gt_boxes, self.dontcare_boxes
        objects = Objects(gt, self.gt_difficult, whole(gt), areas, whole(areas))
        arguments = objects, self.gt_class, self._keys(epoch, "rois"), self._context.job, kernels_for("cpu")
        drawn = roi_targets(Proposals(boxes, scores, whole(boxes)), *arguments).sample
        return SparseRoiTargets(drawn.boxes, drawn.labels, drawn.deltas, drawn.gt, drawn.iou, drawn.scores)

    def roi_targets(self, epoch: int | None = None) -> dense.DenseRoiTargets:
        """The same draw as RoIs, labels, and deltas and both weights with 4 columns for each class."""
        rois, labels, deltas, *_ = self.roi_sample(epoch)
        return dense.dense_roi_targets(
            rois, labels, deltas, len(self._context.classes) + 1, self._context.job
        )

    def decode_anchors(self, deltas: Array, index: Array | None = None) -> Array:
        """The boxes that an RPN's deltas give, for all anchors or those at `index`; unclipped.

        With inclusive pixels, x2 and y2 come out one larger than was encoded, as in those frameworks.
        """
        anchors = self.anchors() if index is None else self.anchors()[index]
        return _decoded(anchors, deltas, rules.anchor_coder(self._context.job))

    def decode_rois(self, rois: Array, deltas: Array) -> Array:
        """Likewise for a detection head's (R, 4) deltas."""
        return _decoded(rois, deltas, rules.roi_coder(self._context.job))

    @cached_property
    def _grids(self) -> Grids:
        return image_grids(self._context.job, self.resized_height, self.resized_width)

    def row(self, stage: str) -> Row:
        """This variant's stored row of a table, by column. Raises LookupError if it has none."""
        return {name: _own(cell) for name, cell in self._row(stage).items()}

    def _picture_size(self) -> tuple[int, int] | None:
        if "picture_width" in self._image:
            return self.picture_width and (self.picture_width, self.picture_height)
        if self._context.job.data.trust_size == "annotation":  # format 1 then has no record of it
            return None
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)

    def _row(self, stage: str) -> Row:
        if stage not in STAGES:
            raise LookupError(f"{stage!r} is not one of the tables with a row a variant: {', '.join(STAGES)}")
        if stage not in self._context.tables:
            raise LookupError(f"this output has no {stage}, because it was made without an RPN")
        row = self._rows[stage] = self._rows.get(stage) or self._load(stage)
        if row is None:
            raise LookupError(f"{self!r} has no {stage}; the problems table says why")
        return row

    def _keys(self, epoch: int | None, purpose: Purpose) -> Array:
        epoch = self.epoch if epoch is None else operator.index(epoch)
        return draw_keys(
            self._context.job.seed, [(self.image_id, self.flipped, self.short_side)], epoch, purpose
        )

    def _draw_anchors(self, epoch: int | None) -> tuple[Array, Array]:
        row = self._row("anchor_targets")
        fg, ignored = row["fg_index"].copy(), row["ignore_index"].copy()  # Numba compiles anew for read-only
        pools = AnchorPools(fg, whole(fg), ignored, whole(ignored))
        sample = draw_anchors(
            self._grids, pools, self._keys(epoch, "anchors"), self._context.job.anchor_targets
        )
        return sample.indices, sample.labels


def _own(cell: Any) -> Any:
    """A copy of an array, since torch writes even to a read-only view of the reader's cache."""
    return cell.copy() if isinstance(cell, np.ndarray) else cell


def _stacked(row: Row, names: tuple[str, ...], prefix: str = "") -> Array:
    return np.array([row[prefix + name] for name in names]).T.copy()


def _decoded(boxes: Array, deltas: Array, coder: Coder) -> Array:
    boxes, deltas = np.array(boxes, np.float32), np.array(deltas, np.float32)
    if boxes.ndim != 2 or boxes.shape[1] != 4 or boxes.shape != deltas.shape:
        raise ValueError(f"boxes {boxes.shape} and deltas {deltas.shape} must both be (N, 4)")
    return kernels_for("cpu").decode(boxes, deltas, coder)
