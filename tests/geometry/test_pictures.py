"""Pictures are resized as each framework does it."""

import numpy as np
import pytest
from PIL import Image

from rpnprep import ops
from rpnprep.geometry.pictures import normalise, variant_pixels
from rpnprep.rpn.source import make_request
from tests.datasets.builders import encode

CASES = [((37, 53), 90), ((375, 500), 208), ((64, 48), 24), ((200, 31), 7), ((5, 1), 9), ((40, 60), 40)]


def resized(pixels, preset, short_side, flipped=False):
    rules = ops.rules(preset)
    request = make_request(encode(Image.fromarray(pixels)), 1, flipped, pixels.shape[:2], short_side, rules)
    return request, variant_pixels(*request[:5], request.scale, rules.settings.image)


def noise(size):
    return np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)


@pytest.mark.parametrize(
    ("preset", "expected"), [("tffrcnn", 0), ("torchvision", 0), ("mmdet", 0), ("detectron2", 16)]
)
def test_only_detectron2_antialiases(preset, expected):
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[:, 20] = 102  # between the two columns that a new pixel lies on
    assert resized(pixels, preset, 10)[1][5, 5, 0] == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("preset", ["tffrcnn", "torchvision", "mmdet"])
def test_a_ramp_stays_where_the_boxes_go(preset):
    ramp = np.broadcast_to(np.arange(0, 212, 4, np.uint8)[:, None], (37, 53, 3)).copy()
    request, pixels = resized(ramp, preset, 90)
    scale = request.scale if preset == "tffrcnn" else request.resized[1] / 53
    expected = (4 * ((np.arange(request.resized[1]) + 0.5) / scale - 0.5)).clip(0, 208)
    np.testing.assert_allclose(pixels[40, :, 1], expected, atol=1 if preset == "mmdet" else 1e-3)


@pytest.mark.full
@pytest.mark.parametrize(("size", "side"), CASES)
def test_as_torch_does(torch, size, side):
    request, ours = resized(noise(size), "torchvision", side, flipped=True)
    batch = torch.tensor(noise(size)).flip(1).permute(2, 0, 1)[None].double()
    theirs = torch.nn.functional.interpolate(batch, request.resized, mode="bilinear")
    np.testing.assert_allclose(ours, theirs[0].permute(1, 2, 0), atol=1e-2)


@pytest.mark.full
@pytest.mark.parametrize(("size", "side"), CASES)
def test_as_opencv_does(size, side):
    cv2 = pytest.importorskip("cv2")
    request, ours = resized(noise(size), "mmdet", side, flipped=True)
    np.testing.assert_array_equal(ours, cv2.resize(noise(size), request.resized[::-1])[:, ::-1])
    request, ours = resized(noise(size), "py-faster-rcnn", side, flipped=True)
    theirs = cv2.resize(noise(size)[:, ::-1].astype(np.float32), None, fx=request.scale, fy=request.scale)
    np.testing.assert_allclose(ours, theirs, atol=1e-2)


@pytest.mark.parametrize("preset", ["tffrcnn", "torchvision", "mmdet", "detectron2"])
@pytest.mark.parametrize(("size", "side"), CASES)
def test_rounded_pixels_are_the_exact_ones_rounded(preset, size, side):
    request, exact = resized(noise(size), preset, side, flipped=True)
    rounded = variant_pixels(*request[:5], request.scale, ops.rules(preset).settings.image, rounded=True)
    assert rounded.dtype == np.uint8
    np.testing.assert_array_equal(rounded, np.rint(exact))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_normalising_reorders_the_colours_and_leaves_the_padding(dtype):
    pixels, canvas = noise((5, 7)).astype(dtype), np.zeros((3, 6, 9), np.float32)
    mean, std = np.float32([[1.5, 2, 3], [4, 5, 6.1]])
    normalise(pixels, "bgr", mean, std, canvas)
    expected = np.pad((pixels[..., ::-1] - mean) / std, [(0, 1), (0, 2), (0, 0)])
    np.testing.assert_array_equal(canvas.transpose(1, 2, 0), expected)
    with pytest.raises(ValueError, match="does not fit"):
        normalise(pixels, "rgb", mean, std, canvas[:, :4].copy())
