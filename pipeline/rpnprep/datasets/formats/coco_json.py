"""The parts of a COCO file that we use. msgspec skips the rest, polygons above all, without building it."""

import codecs
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rpnprep.datasets.filesystem import read_bytes
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.limits import MAX_COCO_BYTES

Id = int | float | str
# These are checked image by image, so that one bad value rejects one image and not the file.
Scalar = float | str | bool | None
Loose = Scalar | list[Any] | dict[str, Any]

# Python's json module writes these words, which JSON does not have.
NOT_FINITE = re.compile(rb"(?<=[\[,: \t\n])(NaN|-?Infinity)(?=\s*[,\]}])")


class ImageEntry(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    width: Loose = None
    height: Loose = None


class Object(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[Loose, ...] | Scalar | dict[str, Any] = None
    iscrowd: Loose = 0.0
    id: int | Loose = None
    area: Loose = None


class Category(msgspec.Struct):
    id: Id
    name: str | int


class Categories(msgspec.Struct):
    categories: list[Category]


class Document(Categories):
    images: list[ImageEntry]
    annotations: list[Object]


Shape = TypeVar("Shape", bound=Categories)


def load(path: Path, shape: type[Shape]) -> Shape:
    try:
        content = read_bytes(path, MAX_COCO_BYTES).removeprefix(codecs.BOM_UTF8)
        try:
            return msgspec.json.decode(content, type=shape)
        except msgspec.DecodeError:
            if b"NaN" not in content and b"Infinity" not in content:
                raise
            return msgspec.json.decode(NOT_FINITE.sub(rb'"\1"', content), type=shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: not COCO detection data: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: not readable as UTF-8 JSON: {error}") from None
    except RecursionError:
        raise UsageError(f"{path}: the JSON is nested too deeply") from None
    except Rejection as error:
        raise UsageError(f"{path}: {error}") from None


def id_text(value: Id | None) -> str:
    """An id as text. 7, 7.0 and "7" are the same id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
