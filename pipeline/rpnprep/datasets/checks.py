"""From an image's input to its record: the one set of checks that every format goes through."""

from collections.abc import Sequence

from rpnprep.config import Job
from rpnprep.config.inputs import class_key
from rpnprep.datasets.boxes import check_box
from rpnprep.datasets.classes import DONTCARE_KEY, check_name
from rpnprep.datasets.formats import load_format
from rpnprep.datasets.frame import Finding, choose_frame
from rpnprep.datasets.image_files import ImageFiles, is_rejected
from rpnprep.datasets.pictures import Header
from rpnprep.datasets.problems import Problem
from rpnprep.datasets.types import AnnotatedImage, Origin
from rpnprep.errors import Rejection
from rpnprep.ops.ground_truth import DONTCARE


class AnnotationChecker:
    """A job's rules for reading. It does no I/O, and bad input never makes it raise."""

    def __init__(self, job: Job, classes: Sequence[str]) -> None:
        self._job = job
        self._parse = load_format(job.data.format).parse
        self._numbers = {class_key(name): number for number, name in enumerate(classes, 1)}
        self._numbers[DONTCARE_KEY] = 0

    def check(self, files: ImageFiles) -> tuple[AnnotatedImage | None, list[Problem]]:
        """The record and its notes and repairs, or None and every reason for the rejection."""
        entry = files.entry
        findings: list[Finding] = [(known.kind, known.action, known.detail) for known in entry.problems]
        record = None
        try:
            if files.failure:
                raise Rejection(*files.failure)
            if not is_rejected(entry):
                record = self._checked(files, findings)
        except Rejection as error:
            findings.append((error.kind, "rejection", error.detail))
        if rejections := [finding for finding in findings if finding[1] == "rejection"]:
            record = None
            findings = list(dict.fromkeys(rejections))
        return record, [Problem(entry.image_id, entry.annotation, "images", *found) for found in findings]

    def _checked(self, files: ImageFiles, findings: list[Finding]) -> AnnotatedImage:
        entry = files.entry
        annotation = self._parse(files.content, entry.context)
        numbers = [self._number(label.name, findings) for label in annotation.labels]
        frame = choose_frame(annotation.size, files, self._job, findings)
        size = files.header[:2] if isinstance(files.header, Header) else None
        record = AnnotatedImage(entry.image_id, files.picture, entry.annotation, *frame, [], [], [], [], size)
        for position, (label, number) in enumerate(zip(annotation.labels, numbers, strict=True), 1):
            box = check_box(label, position, annotation.units, self._job.data.origin, frame, findings)
            if box is not None:
                record.boxes.append(box)
                record.classes.append(number)
                record.kinds.append(label.kind if number else DONTCARE)
                area = (box[2] - box[0]) * (box[3] - box[1]) if label.area is None else label.area
                record.origins.append(
                    Origin(label.id or str(position), label.category_id or label.name, area)
                )
        return record

    def _number(self, name: str, findings: list[Finding]) -> int:
        number = self._numbers.get(name)
        if number is None:
            key = check_name(name)
            number = self._numbers.get(key)
            if number is None:
                findings.append(("unknown_class", "rejection", f"class {key!r} is not in the class list"))
                return 0
            self._numbers[name] = number  # so that each spelling is folded once
        return number
