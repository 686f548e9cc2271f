"""The columns of every table: the published contract, from which `schemas/` is generated."""

from typing import NamedTuple

FORMAT_VERSION = 2


class Column(NamedTuple):
    name: str
    type: str  # an Arrow scalar type; "[type]" is a list of them, and a trailing "?" allows nulls
    meaning: str
    since: int = 1  # the first format that has it


def _box(prefix: str, whose: str) -> list[Column]:
    edges = {"x1": "Left", "y1": "Top", "x2": "Right", "y2": "Bottom"}
    return [Column(prefix + name, "[float32]", f"{edge} edge of {whose}") for name, edge in edges.items()]


def _deltas(whose: str) -> list[Column]:
    parts = {"dx": "x shift", "dy": "y shift", "dw": "log width ratio", "dh": "log height ratio"}
    return [Column(name, "[float32]", f"Weighted {part} of {whose}") for name, part in parts.items()]


KEY = [
    Column("image_id", "string", "The data set's name for the image"),
    Column("flipped", "bool", "Whether this variant is mirrored left to right"),
    Column("short_side", "int32", "The entry of image.short_sides that this variant was made for"),
]

TABLES = {
    "images": [
        *KEY,
        Column("file", "string?", "The picture, relative to the data set's root; null if there is none"),
        Column("orientation", "int8", "The EXIF orientation that turns the picture into this frame"),
        Column("width", "int32", "Original width"),
        Column("height", "int32", "Original height"),
        Column("resized_width", "int32", "Width after resizing"),
        Column("resized_height", "int32", "Height after resizing"),
        Column("scale", "float64", "The resize factor, before sizes are rounded"),
        Column("padded_width", "int32", "Width of the canvas, in a batch of one"),
        Column("padded_height", "int32", "Height of the canvas, in a batch of one"),
        Column("grid_width", "[int32]", "Columns of each level's feature grid"),
        Column("grid_height", "[int32]", "Rows of each level's feature grid"),
        *_box("gt_", "each object"),
        Column("gt_class", "[int32]", "Each object's class, from 1"),
        Column("gt_difficult", "[bool]", "Whether each object is marked difficult"),
        *_box("dontcare_", "each don't-care area"),
        Column("gt_id", "[string]", "Each object's annotation id, or else its place in its file, from 1", 2),
        Column("gt_category_id", "[string]", "Its category id or class number there, or else its name", 2),
        Column("gt_area", "[float64]", "Its stated area, or else its box's, in original pixels", 2),
        Column("picture_width", "int32?", "Width of the picture's stored pixels, before any turning", 2),
        Column("picture_height", "int32?", "Their height; both are null without a readable picture", 2),
    ],
    "anchor_targets": [
        *KEY,
        Column("num_anchors", "int32", "All anchors, indexed in order level, y, x, shape"),
        Column("num_fg", "int32", "Foreground anchors, before sampling"),
        Column("num_bg", "int32", "Background anchors, before sampling"),
        Column("fg_index", "[int32]", "The foreground anchors, ascending"),
        Column("fg_gt", "[int32]", "The object that each regresses to, from 0"),
        Column("fg_iou", "[float32]", "Each one's IoU with that object"),
        *_deltas("each foreground anchor"),
        Column("ignore_index", "[int32]", "Anchors that pass the border rule and are neither, ascending"),
        Column("gt_best_iou", "[float32]", "Each object's best IoU with an anchor"),
        Column("sample_index", "[int32]", "Epoch 0's sample, ascending"),
        Column("sample_label", "[int8]", "1 for a sampled foreground anchor, 0 for background"),
    ],
    "proposals": [
        *KEY,
        *_box("", "each proposal, best first"),
        Column("score", "[float32]", "Each proposal's probability, or its logit"),
        Column("gt_best_iou", "[float32]", "Each object's best IoU with a proposal"),
        Column("input_digest", "string", "XXH3-128 of the picture or map file that they were made from", 2),
        Column(
            "settings_digest", "string", "Of the model, the sizes and the settings that they depend on", 2
        ),
    ],
    "roi_targets": [
        *KEY,
        Column("fg_rank", "[int32]", "The foreground proposals, as ranks from 0, before sampling"),
        Column("fg_gt", "[int32]", "The object of each, from 0"),
        Column("ignore_rank", "[int32]", "Proposals that are neither foreground nor background"),
        *_box("", "each RoI of epoch 0's sample"),
        Column("score", "[float32]", "Each sampled RoI's proposal score; 1 for an added object"),
        Column("label", "[int32]", "Each sampled RoI's class; 0 is background"),
        Column("gt", "[int32]", "Each sampled RoI's object, from 0; -1 for background"),
        Column("iou", "[float32]", "Each sampled RoI's best IoU with an object"),
        *_deltas("each sampled RoI; 0 for background"),
    ],
    "problems": [
        KEY[0],
        Column("file", "string", "The file at fault, relative to the data set's or the maps' folder"),
        Column("stage", "string", "The table that was being made"),
        Column("kind", "string", "A short name to group by"),
        Column("action", "string", "note, repair or rejection"),
        Column("detail", "string", "What was found, and what was done"),
        Column("flipped", "bool?", "The variant's flip, if only one variant is affected"),
        Column("short_side", "int32?", "The variant's short side, if only one variant is affected"),
    ],
}

# These have one row for each variant, and a stage of their name makes them. `problems` collects from all.
VARIANT_TABLES = tuple(name for name in TABLES if name != "problems")
