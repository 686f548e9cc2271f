"""Where the marks of the page's charts go. `templates/charts.html` turns them into SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rpnprep.report.figures import Recall, ShapeUse
from rpnprep.report.objects import GOOD_IOU
from rpnprep.support.arrays import Array

WIDTH, HEIGHT = 440, 220  # of the plotted area
DOTS_AN_OCTAVE = 4
COLOURS = 8  # of lines, in page.css

Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]  # each line's x and y, by its name


class ChartAxis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    length: int
    log: bool = False

    def at(self, value: float) -> float:
        """Pixels from the low end."""
        value, low, high = (math.log(each) if self.log else each for each in (value, self.low, self.high))
        return round((value - low) / (high - low) * self.length, 1)


class Mark(NamedTuple):
    """A column from `x` to `x + size`, or a point of radius `size`. `style` is a CSS class."""

    x: float
    y: float
    size: float
    style: str
    hint: str


class Line(NamedTuple):
    name: str
    style: str
    points: list[Mark]


class Chart(NamedTuple):
    x: ChartAxis
    y: ChartAxis
    columns: Sequence[Mark] = ()
    dots: Sequence[Mark] = ()
    diamonds: Sequence[Mark] = ()
    lines: Sequence[Line] = ()


def iou_histogram(best_ious: Array, threshold: float) -> Chart:
    edges = np.arange(21, dtype=np.float32) / 20
    counts = np.histogram(best_ious, edges)[0].tolist()
    x = ChartAxis(
        "best IoU with an anchor", 0, 1, [(tenth / 10, f"{tenth / 10:g}") for tenth in range(11)], WIDTH
    )
    columns = [
        Mark(
            n / 20, count, 0.05, _fit(n / 20, threshold), f"{n / 20:g} to {(n + 1) / 20:g}: {count:,} objects"
        )
        for n, count in enumerate(counts)
    ]
    return Chart(x, _count_axis("objects", max(counts)), columns=columns)


def foreground_histogram(fg: Array) -> Chart:
    """One column for none, then one for each doubling."""
    counts = np.bincount(np.frexp(fg)[1], minlength=6).tolist()
    starts = [0, *(2**power for power in range(len(counts)))]
    ticks = [(n, f"{start:,}" if start < 1000 else f"{start // 1000}k") for n, start in enumerate(starts)]
    columns = [
        Mark(n, count, 1, "good" if n else "bad", f"{starts[n]:,} to {starts[n + 1] - 1:,}: {count:,} images")
        for n, count in enumerate(counts)
    ]
    x = ChartAxis("foreground anchors, from each number up to the next", 0, len(counts), ticks, WIDTH)
    return Chart(x, _count_axis("images", max(counts)), columns=columns)


def size_map(objects: Array, shapes: Sequence[ShapeUse], threshold: float) -> Chart:
    """Objects gathered into dots by width and height, under the anchors' shapes."""
    places = np.rint(np.log2(np.maximum(objects["sides"], 1)) * DOTS_AN_OCTAVE)
    cells, cell, counts = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    ious = np.bincount(cell.ravel(), objects["best_iou"]) / counts
    sides = 2 ** (cells / DOTS_AN_OCTAVE)
    octaves = np.log2(np.vstack([sides, [(shape.width, shape.height) for shape in shapes]]))
    low = math.floor(octaves.min() - 0.2)
    high = math.ceil(octaves.max() + 0.2)
    ticks = [(2**power, f"{2**power:g}") for power in range(low, high + 1)]

    radii = np.maximum(0.6 * WIDTH / (high - low) / DOTS_AN_OCTAVE * np.sqrt(counts / counts.max()), 1.2)
    dots = [
        Mark(
            w,
            h,
            round(radius, 1),
            _fit(iou, threshold),
            f"{count:,} near {w:.0f} x {h:.0f}: mean IoU {iou:.2f}",
        )
        for (w, h), radius, iou, count in zip(sides.tolist(), radii, ious, counts, strict=True)
    ]
    diamonds = [
        Mark(s.width, s.height, 8, "anchor", f"anchor {s.width:.0f} x {s.height:.0f}") for s in shapes
    ]
    x, y = (
        ChartAxis(f"{side}, resized pixels", 2**low, 2**high, ticks, WIDTH, True)
        for side in ("width", "height")
    )
    return Chart(x, y, dots=dots, diamonds=diamonds)


def recall_by_count(found: Recall) -> Chart:
    series = {f"IoU {found.ious[n]:g}": [row[n] for row in found.recall] for n in (0, 4, 8)}
    series["average"] = found.average_recall
    return _by_count({name: (found.counts, shares) for name, shares in series.items()})


def recall_by_iou(found: Recall) -> Chart:
    rows = [*zip(found.counts, found.recall, strict=True)]
    chosen = [rows[-1], *((count, row) for count, row in reversed(rows[:-1]) if count in (10, 100, 300))]
    return _by_iou({f"top {count:,}": (found.ious, row) for count, row in chosen})


def recalls_compared(outputs: Mapping[str, Recall]) -> dict[str, Chart]:
    """A line for each output."""
    return {
        "by_count": _by_count(
            {name: (each.counts, [row[0] for row in each.recall]) for name, each in outputs.items()}
        ),
        "by_iou": _by_iou({name: (each.ious, each.recall[-1]) for name, each in outputs.items()}),
    }


def _by_count(series: Series) -> Chart:
    series = {name: ([max(n, 1) for n in counts], shares) for name, (counts, shares) in series.items()}
    most = int(max(counts[-1] for counts, _ in series.values()))
    ticks = [(10**power, f"{10**power:,}") for power in range(len(str(most)))]
    return _recall_chart(
        ChartAxis("top proposals of each image", 1, max(most, 2), ticks, WIDTH, log=True), series
    )


def _by_iou(series: Series) -> Chart:
    ious, _ = next(iter(series.values()))
    return _recall_chart(
        ChartAxis("IoU", ious[0], ious[-1], [(iou, f"{iou:g}") for iou in ious], WIDTH), series
    )


def _recall_chart(x: ChartAxis, series: Series) -> Chart:
    lines = []
    for number, (name, (places, shares)) in enumerate(series.items()):
        style = f"series{number % COLOURS}"
        points = zip(places, shares, strict=True)
        lines.append(
            Line(name, style, [Mark(at, y, 2.5, style, f"{name} at {at:g}: {y:.3f}") for at, y in points])
        )
    return Chart(x, ChartAxis("recall", 0, 1, [(n / 5, f"{n / 5:g}") for n in range(6)], HEIGHT), lines=lines)


def _count_axis(title: str, most: int) -> ChartAxis:
    step = next(
        step for power in range(12) for step in (10**power, 2 * 10**power, 5 * 10**power) if 5 * step >= most
    )
    ticks = [(value, f"{value:,}") for value in range(0, max(most, 1) + step, step)]
    return ChartAxis(title, 0, ticks[-1][0], ticks, HEIGHT)


def _fit(iou: float, threshold: float) -> str:
    return "bad" if iou < GOOD_IOU else "good" if iou >= threshold else "fair"
