"""COCO results: one JSON list with an object for each box. It is decoded a piece at a time."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from rpnprep.config import Job
from rpnprep.datasets.formats.coco_json import NOT_FINITE, Id
from rpnprep.rpn.box_files.formats import NO_SCORE, BadFile, Batch, as_key

PIECE_BYTES = 4 << 20
MAX_ENTRY_BYTES = 256 << 20
MAX_CUTS = 1000  # that are tried in one piece
BETWEEN_OBJECTS = re.compile(rb"\}\s*,(?=\s*\{)")


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    bbox: tuple[float, float, float, float]
    score: float | None = None


_DECODER = msgspec.json.Decoder(list[_Result], strict=False)  # so that a number may be in quotes


def read(path: Path, job: Job) -> Iterator[Batch]:
    with path.open("rb") as file:
        for results in _pieces(file):
            places: dict[Id, int] = {}
            image = np.array([places.setdefault(each.image_id, len(places)) for each in results], np.intp)
            boxes = np.fromiter(chain.from_iterable([each.bbox for each in results]), float, 4 * len(results))
            scores = np.array([NO_SCORE if each.score is None else each.score for each in results], float)
            yield Batch(list(map(as_key, places)), image, boxes.reshape(-1, 4), scores, "xywh", False)


def _pieces(file: BinaryIO) -> Iterator[list[_Result]]:
    text = file.read(PIECE_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    if text.startswith(b"{"):
        raise BadFile(
            "it starts with a JSON object, as annotations and JSON Lines do; "
            'COCO results are one list: [{"image_id": 5, "bbox": [x, y, width, height], "score": 0.9}, ...]'
        )
    if not text.startswith(b"[") or b"\0" in text[:2]:
        raise BadFile("it is not a JSON list in UTF-8")
    done = 0
    while more := file.read(max(PIECE_BYTES, len(text) // 2)):
        results, text = _whole_entries(text, done)
        if len(text) > MAX_ENTRY_BYTES:
            raise BadFile(f"entry {done + 1:,} does not end within the limit of {MAX_ENTRY_BYTES:,} bytes")
        text += more
        done += len(results)
        yield results
    if (last := _decode(text, done)) is None:
        raise BadFile("the JSON ends before its list does; the file may have been cut short")
    yield last


def _whole_entries(text: bytes, done: int) -> tuple[list[_Result], bytes]:
    """Those that `text` starts with, and the rest as a list's start. A cut within an entry never decodes."""
    end = len(text)
    tries = 0
    while tries < MAX_CUTS and (end := text.rfind(b"}", 0, end)) > 0:
        if between := BETWEEN_OBJECTS.match(text, end):
            if (results := _decode(text[: end + 1] + b"]", done)) is not None:
                return results, b"[" + text[between.end() :]
            tries += 1
    return [], text


def _decode(text: bytes, done: int) -> list[_Result] | None:
    """None if the list is not closed. `done` entries came before these."""
    if b"NaN" in text or b"Infinity" in text:
        text = NOT_FINITE.sub(rb'"\1"', text)
    try:
        return _DECODER.decode(text)
    except msgspec.ValidationError as error:
        fault = re.sub(r"\$\[(\d+)\]", lambda place: f"$[{done + int(place[1])}]", str(error))
        raise BadFile(f"not COCO results: {fault}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if "truncated" in str(error):
            return None
        after = f", counting from entry {done + 1:,}" if done else ""
        raise BadFile(f"not readable as UTF-8 JSON: {error}{after}") from None
