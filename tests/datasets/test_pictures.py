import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from rpnprep.datasets.pictures import decode_picture, load_picture, read_header
from rpnprep.errors import Rejection
from tests.datasets.builders import encode, picture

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
