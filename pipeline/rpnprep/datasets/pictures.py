"""A picture's size and orientation from its header, and its pixels in a record's frame."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, NamedTuple

from PIL import ExifTags, Image, UnidentifiedImageError

from rpnprep.datasets.filesystem import open_regular
from rpnprep.errors import Rejection, blame_input, is_machine_fault

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Only raster formats: Pillow hands some others, such as EPS, to outside programs.
FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "WEBP", "TIFF")

TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    width: int  # of the stored pixels, before any turning
    height: int
    orientation: int  # EXIF's 1 to 8


def read_header(path: str) -> Header:
    """Raises OSError if the file cannot be opened, and Rejection if it is no picture."""
    with open(open_regular(path)[0], "rb", buffering=4096) as file, _opened(file, path) as picture:
        return Header(*picture.size, _orientation(picture))


def stored_size(content: bytes) -> tuple[int, int]:
    """The width and height of the pixels, before any turning."""
    with _opened(io.BytesIO(content)) as picture:
        return picture.size


def decode_picture(content: bytes, orientation: int, flipped: bool) -> Image.Image:
    """The picture as RGB, turned by the EXIF `orientation` and then mirrored if `flipped`."""
    with _opened(io.BytesIO(content)) as stored:
        picture = _rgb(stored)
    if orientation in TURNS:
        picture = picture.transpose(TURNS[orientation])
    return picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flipped else picture


def load_picture(content: bytes, orientation: int, flipped: bool, size: tuple[int, int]) -> NDArray[np.uint8]:
    """`decode_picture`, resized to `size` = (height, width), as an (H, W, 3) array."""
    import numpy as np

    picture = decode_picture(content, orientation, flipped)
    return np.array(picture.resize((size[1], size[0]), Image.Resampling.BILINEAR))


@contextmanager
def _opened(file: IO[bytes], name: str = "a picture") -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # about large pictures and odd metadata
            yield Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        raise Rejection("bad_picture", f"the picture is not one of {', '.join(FORMATS)}") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        blame_input(error, name)
        raise Rejection("bad_picture", f"the picture cannot be decoded: {error}") from None


def _orientation(picture: Image.Image) -> int:
    # Pillow turns a TIFF by itself, so its size and pixels are already the displayed ones.
    if picture.format == "TIFF" or "exif" not in picture.info:
        return 1
    try:
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
        return int(orientation) if orientation in TURNS else 1
    except Exception as error:  # viewers show a picture with damaged metadata unturned
        if is_machine_fault(error):
            raise
        return 1


def _rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255 instead of scaling
        picture = picture.convert("I").point(lambda value: value / 257 + 0.5)
    return picture.convert("RGB")
