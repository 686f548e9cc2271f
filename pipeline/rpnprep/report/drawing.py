"""Draw panels over an image variant."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rpnprep.errors import Rejection
from rpnprep.reader import Record
from rpnprep.report.panels import GREY, WHITE, Layer, Panel

PAPER, BLANK = "#15181d", "#30353d"
DIMMED = 0.55  # of the picture's brightness, so that lines show on any photo
GAP, LINE = 10, 20  # pixels
LEAST_WIDTH = 320  # of a panel, for its title
MOST_LABELS = 30  # more would hide the boxes


def backdrop(record: Record, longest: int) -> tuple[Image.Image, str | None]:
    """The variant's picture with that longer side; or a blank one, and why."""
    sides = np.array([record.resized_width, record.resized_height])
    width, height = np.maximum(np.rint(sides * longest / sides.max()), 1).astype(int).tolist()
    try:
        picture = Image.fromarray(record.image()).resize((width, height), Image.Resampling.BILINEAR)
    except (OSError, Rejection) as error:
        return Image.new("RGB", (width, height), BLANK), str(error)
    return picture.point(lambda value: value * DIMMED), None


def draw_layers(
    picture: Image.Image, record: Record, layers: Sequence[Layer], inclusive: bool
) -> Image.Image:
    """A copy of a `backdrop`, with the boxes on it."""
    picture = picture.copy()
    pen = ImageDraw.Draw(picture, "RGBA")
    zoom = np.tile(np.divide(picture.size, (record.resized_width, record.resized_height)), 2)
    labels: list[tuple[str, list[int], str]] = []
    for layer in layers:
        corners = np.rint((layer.boxes + np.array([0, 0, 1, 1]) * inclusive) * zoom).astype(int)
        corners[:, 2:] = np.maximum(corners[:, 2:] - 1, corners[:, :2])  # Pillow takes the last pixel inside
        for box in corners.tolist():
            pen.rectangle(box, layer.color + "50" if layer.fill else None, layer.color, layer.width)
        labels += [
            (text, box, layer.color) for text, box in zip(layer.labels, corners.tolist(), strict=False)
        ]

    taken: list[tuple[float, ...]] = []
    for text, (x, top, _, bottom), color in reversed(labels[-MOST_LABELS:]):
        width = pen.textlength(_plain(text), _font(12)) + 6
        height = 15
        left = max(min(x, picture.width - width), 0)
        for y in top - height, bottom + 1, max(top, 0):  # above, below or inside, wherever there is room
            tag = left, y, left + width, y + height - 1
            if 0 <= y <= picture.height - height and not any(_overlap(tag, other) for other in taken):
                pen.rectangle(tag, color)
                pen.text((left + 3, y), _plain(text), PAPER, _font(12))
                taken.append(tag)
                break
    return picture


def draw_sheet(picture: Image.Image, record: Record, panels: Sequence[Panel], inclusive: bool) -> Image.Image:
    """The panels two abreast, each with its title above and its legend below."""
    width = max(picture.width, LEAST_WIDTH)
    legends = [_legend(panel.layers, width) for panel in panels]
    step_x = width + GAP
    step_y = LINE + picture.height + max(legend.height for legend in legends) + GAP
    rows = (len(panels) + 1) // 2
    sheet = Image.new("RGB", (GAP + 2 * step_x, GAP + LINE + rows * step_y), PAPER)
    pen = ImageDraw.Draw(sheet)
    size = f"{record.width} x {record.height}, resized to {record.resized_width} x {record.resized_height}"
    heading = f"{record.image_id[-48:]}{', flipped' if record.flipped else ''}, {size}"
    pen.text((GAP, GAP - 3), _plain(heading), GREY, _font(13))
    for place, (panel, legend) in enumerate(zip(panels, legends, strict=True)):
        x = GAP + place % 2 * step_x
        y = GAP + LINE + place // 2 * step_y
        pen.text((x, y), panel.title, WHITE, _font(14))
        sheet.paste(draw_layers(picture, record, panel.layers, inclusive), (x, y + LINE))
        sheet.paste(legend, (x, y + LINE + picture.height))
    return sheet


def _legend(layers: Sequence[Layer], width: int) -> Image.Image:
    legend = Image.new("RGB", (width, LINE * (len(layers) + 1)), PAPER)
    pen = ImageDraw.Draw(legend)
    x = 0.0
    y = 4
    for layer in (layer for layer in layers if len(layer.boxes)):
        text = f"{layer.name} ({len(layer.boxes):,})"
        length = 16 + pen.textlength(text, _font(13))
        if x and x + length > width:
            x = 0
            y = y + LINE
        pen.rectangle((x, y + 3, x + 10, y + 13), layer.color[:7])
        pen.text((x + 16, y), text, WHITE, _font(13))
        x += length + 14
    return legend.crop((0, 0, width, y + LINE))


def _overlap(a: Sequence[float], b: Sequence[float]) -> bool:
    return a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3]


def _plain(text: str) -> str:
    return text.encode("unicode_escape").decode()


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
