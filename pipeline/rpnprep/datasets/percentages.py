"""Catch boxes written as percentages, as Label Studio holds them, in a format that has pixels.

One image cannot show that, since its objects may really be in its top left corner. Many can.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from rpnprep.datasets.image_files import is_rejected, read_image_files
from rpnprep.datasets.pictures import Header
from rpnprep.datasets.scan import scan_sample
from rpnprep.datasets.types import LARGEST_FRACTION, Annotation, Entry
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.memo import Memo

LARGEST_PERCENTAGE = 105  # with room for rounding, and for pixels that count from 1
SURVEYED = 128  # images, at most
ENOUGH = 8  # large images with all their boxes in the corner


def refuse_percentages(
    root: Path, entries: Sequence[Entry], parse: Callable[[bytes, bytes], Annotation], memo: Memo
) -> None:
    """Raises UsageError if no box leaves the top left corner, though enough images reach far beyond it."""

    def count_cornered(group: list[Entry]) -> int:
        """-1 if a box leaves the corner."""
        count = 0
        for entry in group:
            files = read_image_files(root, entry)
            try:
                annotation = parse(files.content, entry.context)
            except Rejection:  # reported when the image is read
                continue
            reach = max((max(label.box) for label in annotation.labels), default=0)
            if annotation.units == "fractions" or reach > LARGEST_PERCENTAGE:
                return -1
            size = files.header[:2] if isinstance(files.header, Header) else annotation.size or (0, 0)
            count += reach > LARGEST_FRACTION and max(size) > 2 * LARGEST_PERCENTAGE
        return count

    usable = [entry for entry in entries if not is_rejected(entry)]
    counts = scan_sample(memo, "percentages", root, usable, SURVEYED, count_cornered)
    if -1 not in counts and sum(counts) >= ENOUGH:
        raise UsageError(
            f"the boxes in {root} seem to be percentages, where this format has pixels: in {sum(counts)} "
            f"large images, all lie within {LARGEST_PERCENTAGE} pixels of the top and left edges. Convert "
            'them, or set data.unit = "pixels" if the objects really are there'
        )
