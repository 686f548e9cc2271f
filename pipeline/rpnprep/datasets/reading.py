"""From an image's input to its record: the one set of checks that every format goes through."""

from collections.abc import Sequence

from rpnprep.config import Job
from rpnprep.config.inputs import class_key
from rpnprep.datasets.boxes import check_box
from rpnprep.datasets.classes import DONTCARE_KEY, check_name
from rpnprep.datasets.formats import load_format
from rpnprep.datasets.frame import Finding, choose_frame
from rpnprep.datasets.inputs import Input, is_rejected
from rpnprep.datasets.pictures import Header
from rpnprep.datasets.record import DONTCARE, Origin, Record
from rpnprep.errors import Rejection
from rpnprep.problems import Problem


class Reading:
    """A job's rules for reading. It does no I/O, and bad input never makes it raise."""

    def __init__(self, job: Job, classes: Sequence[str]) -> None:
        self._job = job
        self._parse = load_format(job.data.format).parse
        self._numbers = {class_key(name): number for number, name in enumerate(classes, 1)}
        self._numbers[DONTCARE_KEY] = 0

    def record(self, input: Input) -> tuple[Record | None, list[Problem]]:
        """The record and its notes and repairs, or None and every reason for the rejection."""
        entry = input.entry
        findings: list[Finding] = [(known.kind, known.action, known.detail) for known in entry.problems]
        record = None
        try:
            if input.failure:
                raise Rejection(*input.failure)
            if not is_rejected(entry):
                record = self._checked(input, findings)
        except Rejection as error:
            findings.append((error.kind, "rejection", error.detail))
        if rejections := [finding for finding in findings if finding[1] == "rejection"]:
            record, findings = None, list(dict.fromkeys(rejections))
        return record, [Problem(entry.image_id, entry.annotation, "images", *found) for found in findings]

    def _checked(self, input: Input, findings: list[Finding]) -> Record:
        entry = input.entry
        annotation = self._parse(input.content, entry.context)
        numbers = [self._number(label.name, findings) for label in annotation.labels]
        frame = choose_frame(annotation.size, input, self._job, findings)
        size = input.header[:2] if isinstance(input.header, Header) else None
        record = Record(entry.image_id, input.picture, entry.annotation, *frame, [], [], [], [], size)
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
