"""Write a report, picture or export without harming a table, or a file that is not an earlier one of ours."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import xxhash
from PIL import Image, PngImagePlugin

from rpnprep.errors import OutputError, UsageError
from rpnprep.store.location import PRIVATE
from rpnprep.store.tables import TABLES
from rpnprep.support.atomic import replacing

SIGNATURE = "Made by rpnprep"  # within the first HEAD_BYTES of each file
HEAD_BYTES = 256
JSON_LIST_START = b"[ \t \t\t \t \n"  # JSON has no comments, so there the signature is in white space


def safe_name(text: str) -> str:
    """`text` as part of a file name on any system. What has to change gets a hash, so as to stay distinct."""
    plain = re.sub(r"[^A-Za-z0-9._-]+", "_", text)[-80:]
    return plain if plain == text else f"{plain}-{xxhash.xxh32_hexdigest(ascii(text).encode())}"


def check_destination(file: Path) -> None:
    try:
        for folder in file.resolve().parents:
            if folder.name in (*TABLES, PRIVATE) and (folder.parent / PRIVATE).is_dir():
                raise UsageError(f"{file} would be among an output's tables; choose another place with --to")
        if file.exists() and not (file.is_file() and _replaceable(file)):
            raise UsageError(f"{file} exists, and is not a file that rpnprep made; choose another with --to")
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None


def save(content: bytes, file: Path) -> None:
    with saving(file) as stream:
        stream.write(content)


@contextmanager
def saving(file: Path) -> Iterator[IO[bytes]]:
    """An earlier file stays whole until the new one is."""
    check_destination(file)
    try:
        with replacing(file.resolve()) as unfinished, unfinished.open("wb") as stream:
            yield stream
    except OSError as error:
        raise OutputError(f"cannot write {file}: {error.strerror}") from None


def encode_png(picture: Image.Image) -> bytes:
    notes = PngImagePlugin.PngInfo()
    content = io.BytesIO()
    notes.add_text("Software", SIGNATURE)
    picture.save(content, "PNG", pnginfo=notes)
    return content.getvalue()


def _replaceable(file: Path) -> bool:
    with file.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    return not head or SIGNATURE.encode() in head or head.startswith(JSON_LIST_START)
