"""KITTI object labels: a text file per image, a line per object, with boxes in continuous pixels."""

from rpnprep.datasets.formats.by_name import NamingLayout
from rpnprep.datasets.formats.values import number, rows
from rpnprep.datasets.picture_search import PICTURE_FOLDERS
from rpnprep.datasets.types import Annotation, Label
from rpnprep.errors import Rejection
from rpnprep.ops.ground_truth import ORDINARY

STATES_SIZE = False
COLUMNS = ("truncated", "occluded", "alpha", "left", "top", "right", "bottom")
LENGTHS = (7, 14, 15)  # numbers on a line: those above; with the 3-D box; and with a score


def parse(content: bytes, context: bytes) -> Annotation:
    return Annotation(None, [_label(*row) for row in rows(content)], "pixels")


class _Layout(NamingLayout):
    title = "KITTI"
    suffix = ".txt"
    wrapper = "object"
    annotations = "training/label_2", "label_2", "labels"
    pictures = "training/image_2", "image_2", *PICTURE_FOLDERS
    split_lists = "ImageSets", "training/ImageSets"
    parse = staticmethod(parse)

    def has_labels(self, annotations: str, split: str) -> bool:
        """The official test images have no labels, and their ids are also those of training images."""
        return not (split == "test" and annotations.lower().startswith("training/"))


locate = _Layout().locate


def _label(where: str, fields: list[str]) -> Label:
    # The format has no quoting, but converters write names such as `traffic light` all the same.
    words = 1
    while words < min(len(fields) - 14, 10) and fields[words][0].isalpha() and fields[words].lower() != "nan":
        words += 1
    values = fields[words:]
    if len(values) not in LENGTHS:
        detail = f"{where} has {len(values)} values after the class, separated by spaces; KITTI has 14"
        raise Rejection("malformed", detail)
    *_, x1, y1, x2, y2 = [
        number(text, f"{where}: {name}") for name, text in zip(COLUMNS, values, strict=False)
    ]
    return Label(" ".join(fields[:words]), (x1, y1, x2, y2), ORDINARY)
