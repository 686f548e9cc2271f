"""A picture's size and orientation from its header, and its pixels in a record's frame."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, TYPE_CHECKING, NamedTuple

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from rpnprep.datasets.filesystem import open_regular
from rpnprep.errors import Rejection, blame_input, is_machine_fault

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Pillow knows these, but hands them to outside programs, cannot decode them, or they are icons.
NOT_PICTURES = ("EPS", "WMF", "PDF", "MPEG", "HDF5", "GRIB", "BUFR", "IPTC", "ICO", "ICNS", "CUR")
USUAL_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".jfif", ".ppm", ".pgm")
OUTLIERS = 0.1  # percent of a deep picture's pixels, at each end, that do not set its black and white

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
    is_deep: bool = False  # it has more than 8 bits a channel


@cache
def picture_suffixes() -> tuple[str, ...]:
    """Of all that Pillow decodes. Where one stem has several pictures, the earliest suffix wins."""
    known = [suffix for suffix, name in Image.registered_extensions().items() if name not in NOT_PICTURES]
    return tuple(dict.fromkeys([*USUAL_SUFFIXES, *sorted(known)]))


def without_suffix(name: str, *others: str) -> str:
    """`name` less its suffix, if that is a picture's or one of `others`."""
    stem, dot, suffix = name.rpartition(".")
    return stem if (dot + suffix).lower() in (*others, *picture_suffixes()) else name


@cache
def _formats() -> tuple[str, ...]:
    Image.preinit()  # the common ones are tried first
    Image.init()
    return tuple(name for name in Image.ID if name not in NOT_PICTURES)


def read_header(path: str) -> Header:
    """Raises OSError if the file cannot be opened, and Rejection if it is no picture."""
    with open(open_regular(path)[0], "rb", buffering=4096) as file, _opened(file, path) as picture:
        return Header(*picture.size, _orientation(picture), _is_deep(picture))


def stored_size(content: bytes) -> tuple[int, int]:
    """The width and height of the pixels, before any turning."""
    with _opened(io.BytesIO(content)) as picture:
        return picture.size


def decode_picture(content: bytes, orientation: int, flipped: bool, enough: int | None = None) -> Image.Image:
    """The picture as RGB, turned by the EXIF `orientation` and then mirrored if `flipped`.

    A JPEG is decoded at a fraction of its size, which is quicker, if its sides are then still `enough`.
    """
    with _opened(io.BytesIO(content)) as stored:
        if enough:
            stored.draft(None, (enough, enough))
        picture = _rgb(stored)
    if orientation in TURNS:
        picture = picture.transpose(TURNS[orientation])
    return picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flipped else picture


def load_picture(content: bytes, orientation: int, flipped: bool, size: tuple[int, int]) -> NDArray[np.uint8]:
    """`decode_picture`, resized to `size` = (height, width), as an (H, W, 3) array."""
    import numpy as np

    picture = decode_picture(content, orientation, flipped, max(size))
    return np.array(picture.resize((size[1], size[0]), Image.Resampling.BILINEAR))


@contextmanager
def _opened(file: IO[bytes], name: str = "a picture") -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # about large pictures and odd metadata
            yield Image.open(file, formats=_formats())
    except UnidentifiedImageError:
        raise Rejection(
            "bad_picture", "the picture is not one of JPEG, PNG or the other types that Pillow reads"
        ) from None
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


def _is_deep(picture: Image.Image) -> bool:
    """Ask before the pixels are loaded: only the decoder's arguments tell of 16-bit colour."""
    tiles = picture.tile[:1] if isinstance(picture, ImageFile.ImageFile) else []
    return picture.mode[0] in "IF" or any(re.search(r";16[BLN]", str(tile[3])) for tile in tiles)


def _rgb(picture: Image.Image) -> Image.Image:
    return (_to_8_bits(picture) if _is_deep(picture) else picture).convert("RGB")


def _to_8_bits(picture: Image.Image) -> Image.Image:
    """A picture that fills its 16 bits keeps its scale. Any other has no known white, and is stretched."""
    import numpy as np

    if picture.mode[0] in "IF":
        values = np.asarray(picture, np.float64)
    else:  # of 16-bit colour, Pillow keeps the high bytes
        values = np.asarray(picture.convert("RGB"), np.float64) * 257
    finite = values[np.isfinite(values)]
    usual = finite
    if picture.mode == "F":  # an extreme value may stand for "no data", in any number of pixels
        usual = finite[(finite > finite.min(initial=np.inf)) & (finite < finite.max(initial=-np.inf))]
    black, white = np.percentile(usual, [OUTLIERS, 100 - OUTLIERS]) if usual.size else (0, 0)
    if picture.mode != "F" and black >= 0 and 2**14 <= white < 2**16:
        black, white = 0, 2**16 - 1
    elif black == white:  # one shade, or a few spots on it
        black, white = finite.min(initial=0), finite.max(initial=0)
    shades = (np.nan_to_num(values, nan=black).clip(black, white) - black) / (white - black or 1)
    return Image.fromarray(np.rint(shades * 255).astype(np.uint8))
