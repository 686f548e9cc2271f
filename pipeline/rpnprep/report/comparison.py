"""Several outputs' figures, side by side. The page and the terminal show the same rows."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rpnprep.report.coco_recall import AREAS, COUNTS
from rpnprep.report.figures import Figures


class Row(NamedTuple):
    name: str
    values: list[float | None]  # for each output
    is_share: bool = True  # of which more is better; otherwise a count

    @property
    def cells(self) -> list[str]:
        return [
            "-" if each is None else f"{each:.3f}" if self.is_share else f"{each:,.0f}"
            for each in self.values
        ]

    @property
    def best(self) -> str | None:
        """The cell that beats some other."""
        shown = {cell for cell in self.cells if cell != "-"}
        return max(shown) if self.is_share and len(shown) > 1 else None


def compare(outputs: Sequence[Figures]) -> list[Row]:
    """Less the rows that no output has."""
    return [row for row in _rows(outputs) if any(value is not None for value in row.values)]


def compare_classes(outputs: Sequence[Figures]) -> list[Row]:
    """The average recall of each, with all proposals."""
    recalls = [{group.name: group.average_recall for group in each.by_class} for each in outputs]
    names = sorted({name for each in recalls for name, recall in each.items() if recall is not None})
    return [Row(name, [each.get(name) for each in recalls]) for name in names]


def caveat(outputs: Sequence[Figures]) -> str:
    """Empty if their recalls are of the same images and objects."""
    if len({each.image_ids_digest for each in outputs}) > 1:
        return "These outputs are of different images, so their figures do not compare the proposals alone."
    if len({each.coco_recall.objects["all"] for each in outputs if each.coco_recall}) > 1:
        return "These outputs count different objects, so their figures do not compare the proposals alone."
    return ""


def _rows(outputs: Sequence[Figures]) -> Iterator[Row]:
    def row(name: str, value: Callable[[Figures], float | None], is_share: bool = True) -> Row:
        return Row(name, list(map(value, outputs)), is_share)

    yield row("images", lambda each: each.images, False)
    yield row("objects", lambda each: each.overall.objects if each.overall else 0, False)
    yield row("short side", lambda each: each.short_side, False)
    yield row(
        "best anchor at IoU 0.5 or more", lambda each: 1 - each.overall.poor_fit if each.overall else None
    )
    yield row("matched by the threshold", lambda each: each.overall.by_threshold if each.overall else None)
    found = [each.proposals for each in outputs]
    yield Row("proposals an image", [each.mean_proposals if each else None for each in found], False)
    for step, iou in (0, 0.5), (4, 0.7):
        yield Row(
            f"recall at IoU {iou}, all proposals", [each.recall[-1][step] if each else None for each in found]
        )
    for size in AREAS:
        recalls = [each.coco_recall.average_recall[size] if each.coco_recall else None for each in outputs]
        for place, count in enumerate(COUNTS):
            name = f"AR@{count}" + ("" if size == "all" else f", {size}")
            yield Row(name, [each[place] if each else None for each in recalls])
