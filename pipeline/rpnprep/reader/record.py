"""One image variant: its boxes, its picture, and its targets for any epoch."""

import operator
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from rpnprep import ops
from rpnprep.config import Job
from rpnprep.datasets.pictures import decode_picture, stored_size
from rpnprep.errors import OutputError
from rpnprep.geometry.pictures import variant_pixels
from rpnprep.kernels import cpu_kernels
from rpnprep.kernels.interface import AnchorMatches, Grids, GroundTruth, Proposals
from rpnprep.ops.arguments import Size, as_size, batch_grids
from rpnprep.ops.array_kinds import to_numpy
from rpnprep.ops.grids import GridShape, level_shapes, list_anchors, make_grids
from rpnprep.ops.roi_targets import match_rois, per_class, sample_rois
from rpnprep.reader.rows import Row
from rpnprep.stages.seeds import Purpose, variant_seeds
from rpnprep.store.columns import BOX, DELTAS
from rpnprep.store.tables import VARIANT_TABLES
from rpnprep.support.arrays import Array
from rpnprep.support.ragged import whole

Value = TypeVar("Value")


class Context(NamedTuple):
    """What the records of one output share."""

    job: Job
    rules: ops.Rules
    classes: tuple[str, ...]
    tables: tuple[str, ...]
    data_root: Path


class Cell(Generic[Value]):
    """An attribute that reads the record's cell of the `images` column of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._column = name

    def __get__(self, record: "Record | None", owner: type | None = None) -> Value:
        if record is None:
            return self  # type: ignore[return-value]
        try:
            return _own(record._image[self._column])
        except KeyError:
            raise AttributeError(f"this output is older than {self._column}; run its job again") from None


class Record:
    """Boxes are float32 x1, y1, x2, y2 in the pixels of `image()`. The shape letters are those of `ops`.

    An `epoch` of None is the one that the record was fetched for: 0, unless through `for_epoch`. A `canvas`
    is the (height, width) of the padded batch that the image is in; by default, it is in a batch of one.
    """

    image_id = Cell[str]()
    flipped = Cell[bool]()
    short_side = Cell[int]()
    file = Cell[str | None]()  # the picture, relative to the data set's root
    orientation = Cell[int]()
    width = Cell[int]()
    height = Cell[int]()
    resized_width = Cell[int]()
    resized_height = Cell[int]()
    scale = Cell[float]()
    padded_width = Cell[int]()
    padded_height = Cell[int]()
    picture_width = Cell[int | None]()
    picture_height = Cell[int | None]()
    grid_width = Cell[Array]()  # (L,), like grid_height
    grid_height = Cell[Array]()
    gt_class = Cell[Array]()  # (G,), like the other gt_ columns
    gt_difficult = Cell[Array]()
    gt_id = Cell[Array]()
    gt_category_id = Cell[Array]()
    gt_area = Cell[Array]()
    gt_x1, gt_y1, gt_x2, gt_y2 = Cell[Array](), Cell[Array](), Cell[Array](), Cell[Array]()
    dontcare_x1 = Cell[Array]()
    dontcare_y1 = Cell[Array]()
    dontcare_x2 = Cell[Array]()
    dontcare_y2 = Cell[Array]()

    def __init__(self, context: Context, image: Row, load: Callable[[str], Row | None], epoch: int) -> None:
        self.epoch = epoch
        self._context = context
        self._image = image
        self._load = load
        self._rows: dict[str, Row | None] = {}

    def __repr__(self) -> str:
        return f"<record {self.image_id!r}, flipped={self.flipped}, short_side={self.short_side}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled record carries its own rows, not the whole reader."""
        rows = {stage: self._stored(stage) for stage in self._context.tables}
        return Record, (self._context, self._image, rows.get, self.epoch)

    @property
    def rules(self) -> ops.Rules:
        """The output's, as `ops` takes them."""
        return self._context.rules

    @property
    def job(self) -> Job:
        """The output's settings."""
        return self._context.job

    @property
    def gt_boxes(self) -> Array:
        """(G, 4) ground truth."""
        return _stacked(self._image, BOX, "gt_")

    @property
    def dontcare_boxes(self) -> Array:
        """(D, 4)"""
        return _stacked(self._image, BOX, "dontcare_")

    @property
    def grid_shapes(self) -> list[GridShape]:
        """Rows, columns and anchors per cell, for each level."""
        return level_shapes(self._grids, 0)

    @property
    def has_proposals(self) -> bool:
        return "proposals" in self._context.tables and self._stored("proposals") is not None

    def image(self) -> Array:
        """(resized_height, resized_width, 3) uint8 RGB, flipped to match, and not padded."""
        size = self.height, self.width
        placing = self.orientation, self.flipped, size, self._size, self.scale
        return variant_pixels(self._picture(), *placing, self._context.job.image, rounded=True)

    def original_image(self) -> Array:
        """(height, width, 3) uint8 RGB, flipped to match, and not resized."""
        picture = decode_picture(self._picture(), self.orientation, self.flipped)
        return np.array(picture.resize((self.width, self.height)))  # which differs under data.trust_size

    def anchors(self, *, canvas: Size | None = None) -> Array:
        """(K, 4), in order level, row, column, shape."""
        grids = (
            self._grids if canvas is None else batch_grids(np.array([self._size]), self.rules, canvas, None)
        )
        return list_anchors(grids, 0)

    def overlaps(self, *, canvas: Size | None = None) -> Array:
        """(K, G) IoU of every anchor with every object, in the preset's precision."""
        return ops.overlaps(self.anchors(canvas=canvas), self.gt_boxes, self.rules)

    def anchor_labels(self, *, canvas: Size | None = None) -> Array:
        """(K,) int8, before sampling: 1 foreground, 0 background, -1 ignored."""
        return self._anchor_targets(None, canvas).labels()[0]

    def anchor_sample(self, epoch: int | None = None, *, canvas: Size | None = None) -> ops.SampledAnchors:
        """An epoch's sample of anchors. Epoch 0's is the stored one."""
        return self._anchor_targets(epoch, canvas).sampled()[0]

    def anchor_targets(
        self, epoch: int | None = None, *, canvas: Size | None = None
    ) -> ops.DenseAnchorTargets:
        """The same sample as (K,) labels and (K, 4) deltas, inside weights and outside weights."""
        return ops.DenseAnchorTargets(*(batch[0] for batch in self._anchor_targets(epoch, canvas).dense()))

    def proposals(self) -> tuple[Array, Array]:
        """(P, 4) boxes and (P,) scores, best first."""
        row = self._row("proposals")
        return _stacked(row, BOX), row["score"].copy()

    def roi_sample(self, epoch: int | None = None) -> ops.SampledRois:
        """An epoch's sample of RoIs, with one set of deltas each. Epoch 0's is the stored one."""
        boxes, scores = self.proposals()
        proposals = Proposals(boxes, scores, whole(boxes))
        gt, dontcare = self.gt_boxes, self.dontcare_boxes
        ground_truth = GroundTruth(gt, self.gt_difficult, whole(gt), dontcare, whole(dontcare))
        rules = self.rules
        matches = match_rois(proposals, ground_truth, rules, cpu_kernels())
        seeds = self._seeds(epoch, "rois")
        return sample_rois(proposals, matches, ground_truth, self.gt_class, seeds, rules, cpu_kernels())[0]

    def roi_targets(self, epoch: int | None = None) -> ops.DenseRoiTargets:
        """The same sample as RoIs, labels, and deltas and both weights with four columns for each class."""
        return per_class(self.roi_sample(epoch), len(self._context.classes) + 1, self.rules)

    def decode_anchors(
        self, deltas: Array, index: Array | None = None, *, canvas: Size | None = None
    ) -> Array:
        """The boxes that an RPN's deltas give, for all anchors or those at `index`: see `ops.decode`."""
        anchors = self.anchors(canvas=canvas)
        return to_numpy(
            ops.decode(anchors if index is None else anchors[to_numpy(index)], deltas, self.rules)
        )

    def decode_rois(self, rois: Array, deltas: Array) -> Array:
        """The boxes that a detection head's (R, 4) deltas give."""
        return to_numpy(ops.decode(rois, deltas, self.rules, rois=True))

    def row(self, stage: str) -> Row:
        """This variant's stored row of a table, by column. Raises LookupError if it has none."""
        return {name: _own(cell) for name, cell in self._row(stage).items()}

    @property
    def _size(self) -> tuple[int, int]:
        return self.resized_height, self.resized_width

    @cached_property
    def _grids(self) -> Grids:
        return make_grids(self.rules, np.array([self._size]))

    def _anchor_targets(self, epoch: int | None, canvas: Size | None) -> ops.AnchorTargets:
        """From the stored row, or on another canvas from the stored ground truth."""
        rules = self.rules
        seeds = self._seeds(epoch, "anchors")
        own_canvas = self.padded_height, self.padded_width
        canvas = own_canvas if canvas is None else as_size(canvas, "canvas")
        if canvas != own_canvas:
            masks: dict[str, Any] = {"difficult": [self.gt_difficult], "dontcare": [self.dontcare_boxes]}
            return ops.anchor_targets(
                [self.gt_boxes], [self._size], rules, canvas=canvas, seed=seeds.tolist(), **masks
            )
        row = self._row("anchor_targets")
        fg, gt, iou, ignored, best = (
            row[name].copy() for name in ("fg_index", "fg_gt", "fg_iou", "ignore_index", "gt_best_iou")
        )
        matches = AnchorMatches(fg, gt, iou, _stacked(row, DELTAS), whole(fg), ignored, whole(ignored), best)
        return ops.AnchorTargets(self._grids, matches, seeds, rules)

    def _picture(self) -> bytes:
        if self.file is None:
            raise FileNotFoundError(f"image {self.image_id!r} had no picture when the output was made")
        content = (self._context.data_root / self.file).read_bytes()
        if (size := stored_size(content)) != (expected := self._picture_size() or size):
            raise OutputError(
                f"{self.file} is {size[0]} x {size[1]}, but was {expected[0]} x {expected[1]} when the "
                "output was made; run its job again"
            )
        return content

    def _picture_size(self) -> tuple[int, int] | None:
        if "picture_width" in self._image:
            return self._image["picture_width"] and (
                self._image["picture_width"],
                self._image["picture_height"],
            )
        if self._context.job.data.trust_size == "annotation":  # format 1 then has no record of it
            return None
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)

    def _row(self, stage: str) -> Row:
        if stage not in VARIANT_TABLES:
            raise LookupError(
                f"{stage!r} is not one of the tables with a row per variant: {', '.join(VARIANT_TABLES)}"
            )
        if stage not in self._context.tables:
            raise LookupError(f"this output has no {stage}, because it was made without an RPN")
        if (row := self._stored(stage)) is None:
            raise LookupError(f"{self!r} has no {stage}; the problems table says why")
        return row

    def _stored(self, stage: str) -> Row | None:
        if stage not in self._rows:
            self._rows[stage] = self._load(stage)
        return self._rows[stage]

    def _seeds(self, epoch: int | None, purpose: Purpose) -> Array:
        epoch = self.epoch if epoch is None else operator.index(epoch)
        return variant_seeds(
            self._context.job.seed, [(self.image_id, self.flipped, self.short_side)], epoch, purpose
        )


def _own(cell: Any) -> Any:
    """A copy of an array, since torch writes even to a read-only view of the reader's cache."""
    return cell.copy() if isinstance(cell, np.ndarray) else cell


def _stacked(row: Row, names: tuple[str, ...], prefix: str = "") -> Array:
    return np.array([row[prefix + name] for name in names]).T.copy()
