"""The sample's classes. Each is drawn from polygons in a unit square that it touches on all four sides."""

import math
from typing import NamedTuple

Polygon = list[tuple[float, float]]


class Shape(NamedTuple):
    aspects: tuple[float, float]  # the range of width / height
    hues: tuple[float, float]  # the range of its main colour, in turns of the colour wheel
    layers: list[tuple[str, Polygon]]  # back to front, each with its paint: body, shade, light or dark


def oval(x1: float, y1: float, x2: float, y2: float) -> Polygon:
    angles = (math.tau * step / 48 for step in range(48))
    return [
        (x1 + (x2 - x1) * (1 + math.cos(angle)) / 2, y1 + (y2 - y1) * (1 + math.sin(angle)) / 2)
        for angle in angles
    ]


def block(x1: float, y1: float, x2: float, y2: float) -> Polygon:
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


SHAPES = {
    "balloon": Shape(
        (0.6, 0.8),
        (0.8, 1.1),
        [
            ("shade", [(0.12, 0.55), (0.88, 0.55), (0.58, 0.84), (0.42, 0.84)]),
            ("body", oval(0, 0, 1, 0.72)),
            ("light", oval(0.24, 0, 0.76, 0.72)),
            ("body", oval(0.4, 0, 0.6, 0.72)),
            ("dark", block(0.48, 0.83, 0.52, 0.9)),
            ("dark", block(0.38, 0.89, 0.62, 1)),
        ],
    ),
    "boat": Shape(
        (0.85, 1.3),
        (0.5, 1.05),
        [
            ("dark", block(0.49, 0, 0.52, 0.8)),
            ("light", [(0.47, 0.04), (0.47, 0.7), (0.08, 0.7)]),
            ("body", [(0.54, 0), (0.92, 0.7), (0.54, 0.7)]),
            ("shade", [(0, 0.76), (1, 0.76), (0.82, 1), (0.16, 1)]),
        ],
    ),
    "car": Shape(
        (1.7, 2.3),
        (0.5, 1.15),
        [
            ("shade", [(0.16, 0.42), (0.3, 0), (0.66, 0), (0.82, 0.42)]),
            ("light", [(0.25, 0.38), (0.34, 0.09), (0.47, 0.09), (0.47, 0.38)]),
            ("light", [(0.51, 0.38), (0.51, 0.09), (0.63, 0.09), (0.73, 0.38)]),
            ("body", [(0, 0.82), (0.02, 0.4), (0.84, 0.4), (1, 0.54), (1, 0.82)]),
            ("dark", oval(0.13, 0.6, 0.33, 1)),
            ("dark", oval(0.67, 0.6, 0.87, 1)),
            ("light", oval(0.19, 0.72, 0.27, 0.88)),
            ("light", oval(0.73, 0.72, 0.81, 0.88)),
        ],
    ),
    "house": Shape(
        (0.85, 1.4),
        (-0.04, 0.14),
        [
            ("dark", block(0.68, 0.08, 0.78, 0.34)),
            ("body", block(0.08, 0.42, 0.92, 1)),
            ("shade", [(0, 0.44), (0.5, 0), (1, 0.44)]),
            ("dark", block(0.2, 0.62, 0.4, 1)),
            ("light", block(0.54, 0.58, 0.8, 0.8)),
        ],
    ),
    "tree": Shape(
        (0.45, 0.7),
        (0.24, 0.45),
        [
            ("dark", block(0.42, 0.8, 0.58, 1)),
            ("shade", [(0, 0.85), (0.5, 0.3), (1, 0.85)]),
            ("body", [(0.1, 0.58), (0.5, 0.14), (0.9, 0.58)]),
            ("shade", [(0.22, 0.32), (0.5, 0), (0.78, 0.32)]),
        ],
    ),
}
