"""From an image's input to its record: the one set of checks that every format goes through."""

from collections.abc import Sequence

from rpnprep.config import Job
from rpnprep.datasets.boxes import check_box, check_unit
from rpnprep.datasets.classes import DONTCARE_KEY, ClassNumbers, check_name, unknown_class
from rpnprep.datasets.formats import load_format
from rpnprep.datasets.frame import choose_frame
from rpnprep.datasets.image_files import ImageFiles, is_rejected
from rpnprep.datasets.pictures import Header
from rpnprep.datasets.problems import Finding, Problem
from rpnprep.datasets.types import AnnotatedImage, Box, Origin
from rpnprep.errors import Rejection
from rpnprep.ops.ground_truth import DONTCARE


class AnnotationChecker:
    """A job's rules for reading. It does no I/O, and bad input never makes it raise."""

    def __init__(self, job: Job, classes: Sequence[str]) -> None:
        self._job = job
        self._parse = load_format(job.data.format).parse
        self._classes = ClassNumbers(classes)
        self._numbers: dict[str, int] = {}  # so that each spelling is looked up once

    def check(self, files: ImageFiles) -> tuple[AnnotatedImage | None, list[Problem]]:
        """The record and its notes and repairs, or None and every reason for the rejection.

        Either comes with the notes that the entry carries for the data set.
        """
        entry = files.entry
        findings: list[Finding] = []
        record = None
        try:
            if files.failure:
                raise Rejection(*files.failure)
            if not is_rejected(entry):
                record = self._checked(files, findings)
        except Rejection as error:
            findings.append((error.kind, "rejection", error.detail))
        problems = [
            *entry.problems,
            *(Problem(entry.image_id, entry.annotation, "images", *each) for each in findings),
        ]
        if any(problem.action == "rejection" for problem in problems):
            kept = (each for each in problems if each.action == "rejection" or each[:2] != entry[:2])
            return None, list(dict.fromkeys(kept))
        return record, problems

    def _checked(self, files: ImageFiles, findings: list[Finding]) -> AnnotatedImage:
        entry = files.entry
        annotation = self._parse(files.content, entry.context)
        findings += annotation.findings
        numbers = [self._number(label.name, findings) for label in annotation.labels]
        frame = choose_frame(annotation.size, files, self._job, findings)
        check_unit(annotation, frame)
        header = files.header
        size, is_deep = (header[:2], header.is_deep) if isinstance(header, Header) else (None, False)
        unclipped: list[Box] = []
        record = AnnotatedImage(
            entry.image_id, files.picture, entry.annotation, *frame, [], [], [], [], size, unclipped, is_deep
        )
        for position, (label, number) in enumerate(zip(annotation.labels, numbers, strict=True), 1):
            if checked := check_box(label, position, annotation.units, self._job, frame, findings):
                box, whole = checked
                record.boxes.append(box)
                unclipped.append(whole)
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
            number = 0 if check_name(name) == DONTCARE_KEY else self._classes.get(name)
            if number is None:
                findings.append(unknown_class(name))
                return 0
            self._numbers[name] = number
        return number
