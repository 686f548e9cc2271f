"""Drawing one picture of the sample: a landscape, its objects, and their boxes."""

import colorsys
import math
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

from rpnprep.datasets.sample.shapes import SHAPES
from rpnprep.datasets.types import Box, Label
from rpnprep.ops.ground_truth import DIFFICULT, DONTCARE, ORDINARY

ZOOM = 2  # drawn larger and then shrunk, which smooths the edges

Color = tuple[int, int, int]


class Scene(NamedTuple):
    image_id: str
    picture: Image.Image
    labels: list[Label]  # whole pixels, continuous, from 0; a don't-care area has its members' name


def draw_scene(number: int, seed: int) -> Scene:
    """Every sixth scene has a faint, difficult object, and every eighth a don't-care huddle of tiny ones."""
    random = Random(f"{seed}/{number}")
    sides = random.randint(400, 500), random.randint(300, 400)
    width, height = sides if random.random() < 0.75 else sides[::-1]
    picture = Image.new("RGB", (width * ZOOM, height * ZOOM))
    pen = ImageDraw.Draw(picture, "RGBA")
    _landscape(pen, random, *picture.size)

    kinds = [ORDINARY] * random.randint(2, 4)
    kinds[1:1] = [DIFFICULT] * (number % 6 == 0) + [DONTCARE] * (number % 8 == 0)
    labels: list[Label] = []
    for kind in kinds:
        name = random.choice(list(SHAPES))
        if box := _free_box(random, name, kind, width, height, [label.box for label in labels]):
            labels.append(Label(name, box, kind))
    for name, box, kind, *_ in sorted(labels, key=lambda label: label.box[3]):  # the nearest last
        for member in _huddle(random, name, box) if kind == DONTCARE else [box]:
            _paint(pen, random, name, member, opacity=110 if kind == DIFFICULT else 255)
    return Scene(f"{number:06d}", picture.reduce(ZOOM), labels)


def _color(hue: float, saturation: float, value: float) -> Color:
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))
    return red, green, blue


def _landscape(pen: ImageDraw.ImageDraw, random: Random, width: int, height: int) -> None:
    """Sky, clouds, hills and stones: edges and blobs that are not objects."""
    sky = random.choice((0.55, 0.58, 0.62, 0.06, 0.75))
    for row in range(0, height, 4):
        pen.rectangle((0, row, width, row + 4), _color(sky, 0.42 * max(0.1, 1 - 1.6 * row / height), 0.97))
    for _ in range(random.randint(2, 5)):
        x, y, size = random.uniform(0, width), random.uniform(0, 0.35 * height), random.uniform(25, 60)
        for shift, lift in ((-0.9, 0.55), (0, 0.9), (0.9, 0.6)):
            left = x + (shift - 0.8) * size
            pen.ellipse((left, y - lift * size, left + 1.6 * size, y + 0.3 * size), (255, 255, 255, 150))
    ground = random.choice((0.1, 0.14, 0.22, 0.3, 0.52))
    horizon = random.uniform(0.25, 0.45)
    for ridge in range(4):
        level = (horizon + 0.15 * ridge) * height
        phase = random.uniform(0, math.tau)
        swing = random.uniform(0.02, 0.06) * height
        wave = random.uniform(3, 9) / width
        crest = [(x, level + swing * math.sin(phase + wave * x)) for x in range(0, width + 8, 8)]
        color = _color(ground + 0.01 * ridge, 0.16 + 0.07 * ridge, 0.88 - 0.04 * ridge)
        pen.polygon([*crest, (width, height), (0, height)], color)
    for _ in range(random.randint(20, 50)):
        x = random.uniform(0, width)
        y = random.uniform(horizon + 0.1, 1) * height
        size = random.uniform(4, 26) * y / height
        color = _color(ground + random.uniform(-0.1, 0.1), random.uniform(0.1, 0.5), random.uniform(0.5, 1))
        pen.ellipse((x - size, y - size / 2, x + size, y + size / 2), (*color, 170))


def _free_box(random: Random, name: str, kind: int, width: int, height: int, taken: list[Box]) -> Box | None:
    """A place that hides little of the other objects, if a few tries find one."""
    for _ in range(40):
        # At a short side of 600 these shares are 110 to 320 pixels, which VOC's anchors fit.
        share = random.uniform(0.18, 0.53) if kind == ORDINARY else random.uniform(0.16, 0.24)
        size = share * min(width, height)
        stretch = math.sqrt(2 if kind == DONTCARE else random.uniform(*SHAPES[name].aspects))
        w, h = round(size * stretch), round(size / stretch)
        top = 4 if name == "balloon" else max(4, height // 2 - h)
        x, y = random.randint(4, width - w - 4), random.randint(top, height - h - 4)
        if all(_hidden_share((x, y, x + w, y + h), other) < 0.12 for other in taken):
            return x, y, x + w, y + h
    return None


def _hidden_share(a: Box, b: Box) -> float:
    across, down = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    return max(0, across) * max(0, down) / min((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b))


def _huddle(random: Random, name: str, area: Box) -> list[Box]:
    x1, y1, x2, y2 = area
    stretch = math.sqrt(SHAPES[name].aspects[0])
    w = 0.35 * (y2 - y1) * stretch
    h = 0.35 * (y2 - y1) / stretch
    corners = [(random.uniform(x1, x2 - w), y1 + (y2 - h - y1) * row / 13) for row in range(14)]
    return [(x, y, x + w, y + h) for x, y in corners]


def _paint(pen: ImageDraw.ImageDraw, random: Random, name: str, box: Box, opacity: int) -> None:
    shape = SHAPES[name]
    hue = random.uniform(*shape.hues)
    saturation = random.uniform(0.6, 0.85)
    value = random.uniform(0.55, 0.7) if name == "tree" else random.uniform(0.8, 0.95)
    paints = {
        "body": _color(hue, saturation, value),
        "shade": _color(hue - 0.02, saturation, 0.7 * value),
        "light": _color(hue, 0.1, 1),
        "dark": _color(0.07, 0.35, 0.25),
    }
    x1, y1, x2, y2 = (ZOOM * corner for corner in box)
    if random.random() < 0.5:
        x1, x2 = x2, x1
    for paint, polygon in shape.layers:
        pen.polygon([(x1 + x * (x2 - x1), y1 + y * (y2 - y1)) for x, y in polygon], (*paints[paint], opacity))
