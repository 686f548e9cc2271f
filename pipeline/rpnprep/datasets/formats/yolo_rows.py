"""What a YOLO row of more than five values means. It is decided once, for the whole data set."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from rpnprep.datasets.filesystem import text_lines
from rpnprep.datasets.scan import Contents, scan_files
from rpnprep.datasets.types import LARGEST_FRACTION
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.memo import Memo

Reading = Literal["polygon", "box"]
MEANINGS: dict[Reading, str] = {
    "polygon": "a polygon",
    "box": "a box followed by keypoints, a confidence or a track id",
}
CHOICE = f"may be {' or '.join(MEANINGS.values())}; set data.long_rows to polygon or box"

ENOUGH = 100  # long rows in one group of files, after which the group has said all that it can
OVERHANG = 0.02  # of a side: a box that reaches further past the picture speaks against that reading
MOST = 0.75  # a reading holds if this share of the long rows allows it, so that a few bad rows decide nothing


class LongRows(NamedTuple):
    reading: Reading | None = None  # None if the rows allow neither
    length: int = 0  # of a box's row, give or take one, if only the rows say that they are boxes


def decide(root: Path, files: Iterable[str], memo: Memo) -> tuple[LongRows, str]:
    """The one reading that the rows allow, and a file that has such a row. Raises UsageError for two."""
    groups = scan_files(memo, "rows", root, files, _tally)
    example = min((file for file, _ in groups if file), default="")
    if not example:
        return LongRows(), ""
    lengths: Counter[int] = Counter()
    boxes: Counter[int] = Counter()
    polygons = 0
    for length, is_box, is_polygon, count in (each for _, rows in groups for each in rows):
        lengths[length] += count
        boxes[length] += count * is_box
        polygons += count * is_polygon

    # Keypoints make all rows equally long. Only a confidence or an id, one value, may come and go.
    usual = max(sorted(lengths), key=lengths.__getitem__)
    enough = MOST * (lengths.total() - lengths[5])
    are_boxes = boxes[usual - 1] + boxes[usual] + boxes[usual + 1] >= enough
    if are_boxes and polygons >= enough:
        raise UsageError(f"{root / example}: the rows of {usual} values {CHOICE}")
    if are_boxes:
        return LongRows("box", usual), example
    return LongRows("polygon" if polygons >= enough else None), example


def _tally(files: Contents) -> tuple[str, list[tuple[int, bool, bool, int]]]:
    """The first file with a long row; and the count of rows by their length and the readings they allow."""
    example = ""
    tally: Counter[tuple[int, bool, bool]] = Counter()
    long_rows = 0
    for file, content in files:
        with suppress(Rejection, ValueError):  # reported when its image is read
            for fields in map(str.split, text_lines(content)):
                if len(fields) == 5:
                    tally[5, False, False] += 1
                elif len(fields) > 5:
                    values = list(map(float, fields[1:]))
                    is_polygon = len(values) % 2 == 0 and max(values) <= LARGEST_FRACTION
                    tally[len(fields), _starts_with_a_box(*values), is_polygon] += 1
                    example = example or file
                    long_rows += 1
        if long_rows >= ENOUGH:
            break
    return example, [(*key, count) for key, count in tally.items()]


def _starts_with_a_box(x: float, y: float, width: float, height: float, *rest: float) -> bool:
    if len(rest) == 1 and not (0 <= rest[0] <= 1 or rest[0].is_integer()):  # such as an angle
        return False
    reach = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2)
    return min(width, height) >= 0 and reach <= 0.5 + OVERHANG
