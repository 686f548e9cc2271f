import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from rpnprep.datasets.pictures import decode_picture, load_picture, read_header
from rpnprep.errors import Rejection
from tests.datasets.builders import encode, picture, read_xml, xml

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_header_and_pixels_give_the_displayed_picture(tmp_path, format, orientation):
    content = encode(NOISE, format, orientation)
    (tmp_path / "a").write_bytes(content)
    header = read_header(str(tmp_path / "a"))
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert shown.shape[:2] == (header[:2] if header.orientation >= 5 else header[1::-1])
    np.testing.assert_array_equal(decode_picture(content, header.orientation, False), shown)
    np.testing.assert_array_equal(decode_picture(content, header.orientation, True), shown[:, ::-1])


@pytest.mark.parametrize(
    ("image", "format", "color"),
    [
        (Image.new("L", (8, 8), 90), "JPEG", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "PNG", (255, 255, 255)),
        (Image.new("LA", (8, 8), (90, 255)), "PNG", (90, 90, 90)),
        (Image.new("RGB", (8, 8), (200, 30, 60)).quantize(), "PNG", (200, 30, 60)),
        (Image.new("RGBA", (8, 8), (200, 30, 60, 128)), "PNG", (200, 30, 60)),
        (Image.new("CMYK", (8, 8), (55, 225, 195, 0)), "JPEG", (200, 30, 60)),
        (Image.new("I;16", (8, 8), 90 * 257), "PNG", (90, 90, 90)),
        (Image.new("I;16", (8, 8), 65535), "TIFF", (255, 255, 255)),
    ],
)
def test_every_mode_becomes_rgb(image, format, color):
    pixels = load_picture(encode(image, format), 1, False, (5, 12))
    assert (pixels.shape, pixels.dtype) == ((5, 12, 3), np.uint8)
    assert np.abs(pixels.astype(int) - color).max() <= (format == "JPEG")


@pytest.mark.parametrize(
    "content", [b"", b"%!PS-Adobe-3.0 EPSF-3.0", picture((300, 300))[:900]], ids=range(3)
)
def test_undecodable(content):
    with pytest.raises(Rejection) as caught:
        load_picture(content, 1, False, (4, 4))
    assert caught.value.kind == "bad_picture"


def test_damaged_exif_counts_as_upright(tmp_path):
    NOISE.save(tmp_path / "a.jpg", exif=b"Exif\0\0not a TIFF header")
    assert read_header(str(tmp_path / "a.jpg")) == (10, 6, 1, False)


@pytest.mark.parametrize(
    ("format", "suffix"), [("AVIF", ".avif"), ("JPEG2000", ".jp2"), ("GIF", ".gif"), ("TGA", ".tga")]
)
def test_what_pillow_decodes_is_a_picture(tmp_path, format, suffix):
    content = encode(Image.new("RGB", (100, 80), (200, 30, 60)), format)
    assert read_xml(tmp_path, xml(), {f"JPEGImages/a{suffix}": content}).record.picture_size == (100, 80)
    assert np.abs(load_picture(content, 1, False, (4, 4)).astype(int) - (200, 30, 60)).max() <= 2


RAMP = np.linspace(0, 1, 4096).reshape(64, 64)


def with_a_pixel(values, value):
    return np.where(np.arange(values.size).reshape(values.shape) == 2080, value, values).astype(values.dtype)


@pytest.mark.parametrize(
    "values",
    [
        RAMP.astype(np.float32),
        (RAMP / 1000).astype(np.float32),
        (RAMP * 30 - 30).astype(np.float32),
        with_a_pixel(RAMP.astype(np.float32), np.nan),
        with_a_pixel(RAMP.astype(np.float32), -9999),
        (RAMP * 4095).astype(np.uint16),
        (RAMP * 255).round().astype(np.uint16),
        with_a_pixel((RAMP * 1023).astype(np.uint16), 65535),
        (RAMP * 1e6).astype(np.int32),
    ],
    ids=range(9),
)
def test_a_deep_picture_spans_black_to_white(values):
    pixels = np.asarray(decode_picture(encode(Image.fromarray(values), "TIFF"), 1, False))[..., 0]
    assert (pixels.min(), pixels.max()) == (0, 255)
    assert np.count_nonzero(np.abs(pixels - RAMP * 255) > 1.5) <= 1


def test_a_margin_without_data_does_not_darken_the_rest():
    values = np.pad(RAMP, 8, constant_values=3e38).astype(np.float32)
    pixels = np.asarray(decode_picture(encode(Image.fromarray(values), "TIFF"), 1, False))
    assert np.abs(pixels[8:-8, 8:-8, 0] - RAMP * 255).max() <= 1.5


def test_one_shade_and_12_bit_colour_are_not_black():
    flat = encode(Image.new("F", (4, 4), 0.25), "TIFF")
    assert load_picture(flat, 1, False, (4, 4)).min() == 255

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    rows = b"".join(b"\0" + row.tobytes() for row in (RAMP * 4095).repeat(3, axis=1).astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">2I5B", 64, 64, 16, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    assert np.abs(load_picture(png, 1, False, (64, 64))[..., 1] - RAMP * 255).max() <= 17
