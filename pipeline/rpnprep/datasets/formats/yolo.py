"""YOLO: a text file per picture, with rows of class number, centre and size as fractions of the picture."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from rpnprep.datasets.formats.splits import EVERYTHING, choose_splits, merge
from rpnprep.datasets.formats.values import number, rows
from rpnprep.datasets.formats.yolo_files import Folders, find_splits
from rpnprep.datasets.formats.yolo_names import describe
from rpnprep.datasets.types import Annotation, Dataset, Label
from rpnprep.errors import Rejection
from rpnprep.ops.ground_truth import ORDINARY

# Augmentation and rounding leave fractions a little over 1, which are clipped. Past this they are pixels.
LARGEST_FRACTION = 1.5


def list_images(root: Path, splits: Sequence[str]) -> Dataset:
    description = describe(root)
    root, places = find_splits(root, description)
    names = choose_splits(root, splits, places, ("train", "train2017", EVERYTHING))
    folders = Folders(root, msgspec.msgpack.encode((description.names, description.keypoints)))
    for name in names:
        for place in places[name]:
            folders.add(place)
    classes, numbers = tuple(description.names.values()), tuple(map(str, description.names))
    return Dataset("yolo", root, names, merge(folders.groups), classes, category_ids=numbers)


def parse(content: bytes, context: bytes) -> Annotation:
    names, keypoints = _described(context)
    labels = [_label(*row, names, keypoints) for row in rows(content)]
    return Annotation(None, labels, "fractions")


@lru_cache(maxsize=1)
def _described(context: bytes) -> tuple[dict[int, str], bool]:
    return msgspec.msgpack.decode(context, type=tuple[dict[int, str], bool])


def _label(where: str, fields: list[str], names: dict[int, str], keypoints: bool) -> Label:
    if keypoints:
        fields = fields[:5]
    if len(fields) < 5 or len(fields) % 2 == 0:
        expected = "a class and then a centre and a size, or a polygon's x, y pairs"
        raise Rejection("malformed", f"{where} has {len(fields)} values separated by spaces, not {expected}")
    index = number(fields[0], f"{where}: the class")
    values = [number(text, f"{where}: a coordinate") for text in fields[1:]]
    if max(values) > LARGEST_FRACTION:
        raise Rejection("not_normalized", f"{where} has {max(values):g}: pixels, where YOLO has fractions")
    if len(values) == 4:
        x, y, width, height = values
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    name = names.get(int(index)) if index.is_integer() else None
    # The stand-in for a name is rejected as an unknown class.
    return Label(name or f"number {index:g}", box, ORDINARY, category_id=f"{index:.0f}")
