"""The parts of a COCO file that we use. msgspec skips the rest, polygons above all, without building it."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rpnprep.datasets.filesystem import read_bytes
from rpnprep.datasets.types import NoData
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.limits import MAX_COCO_BYTES

Id = int | float | str
# These are checked image by image, so that one bad value rejects one image and not the file.
Scalar = float | str | bool | None
Loose = Scalar | list[Any] | dict[str, Any]

# Python's json module writes these words, which JSON does not have.
NOT_FINITE = re.compile(rb"(?<=[\[,: \t\n])(NaN|-?Infinity)(?=\s*[,\]}])")
POLYGONS = re.compile(rb"\[\s*\[")
POLYGON = re.compile(rb"\[[^\[\]]*\]")


class ImageEntry(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    width: Loose = None
    height: Loose = None
    coco_url: Loose = None


class Object(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[Loose, ...] | Scalar | dict[str, Any] = None
    iscrowd: Loose = 0.0
    id: int | Loose = None
    area: Loose = None
    ignore: Loose = 0.0

    def has_bad_polygon(self) -> bool:
        return False


class OutlinedObject(Object, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw()

    def has_bad_polygon(self) -> bool:
        """Whether it has polygons, and none of them is three or more whole points. Their text tells."""
        text = bytes(self.segmentation)
        if not POLYGONS.match(text):
            return False
        commas = (polygon.count(b",") for polygon in POLYGON.findall(text))
        return not any(count >= 5 and count % 2 for count in commas)


class Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: Loose = None


class Categories(msgspec.Struct):
    categories: list[Category]


class Document(Categories):
    images: list[ImageEntry]
    annotations: Sequence[Object]


class OutlinedDocument(Document):
    annotations: Sequence[OutlinedObject]


class _Keys(msgspec.Struct):
    images: msgspec.Raw
    annotations: msgspec.Raw
    categories: msgspec.Raw


Shape = TypeVar("Shape", bound=msgspec.Struct)


def load(path: Path, shape: type[Shape]) -> Shape:
    """Raises NoData for JSON of another kind, and UsageError for what is not JSON."""
    try:
        content = read_bytes(path, MAX_COCO_BYTES).removeprefix(codecs.BOM_UTF8)
        try:
            return msgspec.json.decode(content, type=shape)
        except msgspec.DecodeError:
            if b"NaN" not in content and b"Infinity" not in content:
                raise
            return msgspec.json.decode(NOT_FINITE.sub(rb'"\1"', content), type=shape)
    except msgspec.ValidationError as error:
        raise NoData(f"{path}: not COCO detection data: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: not readable as UTF-8 JSON: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: the JSON is nested too deeply") from None
    except Rejection as error:
        raise UsageError(f"{path}: {error}") from None


def is_other_json(path: Path) -> bool:
    """Whether it is surely no COCO detection file."""
    try:
        load(path, _Keys)
    except UsageError as error:
        return isinstance(error, NoData)
    return False


def id_text(value: Id | None) -> str:
    """An id as text. 7, 7.0 and "7" are the same id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
