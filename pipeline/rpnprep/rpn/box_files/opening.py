"""From a file's name to a source. The file is parsed at most once in a run, and only if it must be."""

import importlib
import logging
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from rpnprep.config import Job, make_job
from rpnprep.datasets import AnnotationChecker, Dataset, read_image_files
from rpnprep.errors import RpnprepError, UsageError, is_machine_fault
from rpnprep.rpn.box_files import fit
from rpnprep.rpn.box_files.formats import BadFile
from rpnprep.rpn.box_files.join import Join, join
from rpnprep.rpn.box_files.readings import as_corners
from rpnprep.rpn.box_files.scores import stores_logits
from rpnprep.rpn.box_files.source import BoxFile
from rpnprep.rpn.box_files.spool import Spool
from rpnprep.store.files import digest
from rpnprep.support.memo import Memo, signature
from rpnprep.support.wording import counted

log = logging.getLogger(__name__)


def open_box_file(path: Path, format: str, job: Job, dataset: Dataset, memo: Memo) -> BoxFile:
    """Raises UsageError if the file cannot be read, or is not of these images."""
    if not (path.is_file() or path.is_dir()):
        raise UsageError(
            f"the proposal file {path} {'is not a regular file' if path.exists() else 'does not exist'}"
        )
    settings = job.proposal_file
    image = job.image.model_dump(mode="json") if settings.frame == "resized" else None
    file = _File(path, format, job, dataset)
    files = [path, *sorted(path.glob("*.parquet"))] if path.is_dir() else [path]
    ids = [entry.image_id for entry in dataset.entries]
    joined_by = ids, dataset.root, dataset.picture_paths(), dataset.listed
    facts = ascii([settings, image, stores_logits(job), joined_by]).encode()
    digests, notes = memo.get("proposal file", signature(map(str, files), facts), file.survey)
    for note in (*notes, *_unused_settings(job)):
        log.warning("%s: %s", path, note)

    def content(name: str) -> bytes:
        rows = file.content(name.removeprefix(f"{path.name}#"))
        if xxhash.xxh3_128_hexdigest(rows) != named[name]:
            raise RpnprepError(f"{path} changed during the run")
        return rows

    named = {f"{path.name}#{image_id}": own for image_id, own in digests.items()}
    name = f"boxes in {job.rpn.source}"
    return BoxFile(name, digest(["boxes", image]), path.parent, path.name, settings, named, content)


def _unused_settings(job: Job) -> list[str]:
    """A user who sets the proposal layer's NMS or limits may expect them to apply."""
    usual, own = make_job({"preset": job.preset}).proposals, job.proposals
    differs = {
        "nms_threshold": own.nms_threshold != usual.nms_threshold,
        "limit": own.limits != usual.limits,
        "min_size": own.min_size != usual.min_size,
    }
    unset = [
        f"proposal_file.{key}" for key in differs if differs[key] and not getattr(job.proposal_file, key)
    ]
    return [f"`proposals.*` is for an RPN's maps; a file takes {', '.join(unset)}"] if unset else []


class _File:
    def __init__(self, path: Path, format: str, job: Job, dataset: Dataset) -> None:
        self._path = path
        self._format = format
        self._job = job
        self._dataset = dataset

    @cached_property
    def _parsed(self) -> tuple[Spool, Join]:
        read = importlib.import_module(f"rpnprep.rpn.box_files.formats.{self._format}").read
        log.info("reading %s", self._path)
        try:
            spool = Spool(read(self._path, self._job))
            return spool, join(spool.keys, self._dataset)
        except BadFile as error:
            raise UsageError(f"{self._path}: {error}") from None
        except OSError as error:
            if is_machine_fault(error):
                cause = f"{error.strerror}. Its boxes are kept in {tempfile.gettempdir()}, which TMPDIR moves"
                raise RpnprepError(f"cannot read {self._path}: {cause}") from None
            raise UsageError(f"{self._path}: {error.strerror}") from None

    def content(self, image_id: str) -> bytes:
        spool, joined = self._parsed
        rows = spool.rows(joined.keys.get(image_id))
        with np.errstate(all="ignore"):
            boxes = as_corners(rows, self._job.proposal_file.corners or spool.corners)
            return np.hstack([boxes, rows[:, 4:]], dtype=np.float32).tobytes()

    def survey(self) -> list[Any]:
        """Each image's digest, and what the user should be told. Raises UsageError."""
        spool, joined = self._parsed
        ids = [entry.image_id for entry in self._dataset.entries]
        missing = [image_id for image_id in ids if image_id not in joined.keys]
        try:
            self._check_split(missing)
            notes = [self._check_fit()] if self._job.proposal_file.check else []
        except BadFile as error:
            raise UsageError(f"{self._path}: {error}") from None
        if missing and not spool.lists_images:
            notes.append(f"it has no box for {counted(len(missing), 'image')}, such as {missing[0]}")
        present = joined.keys if spool.lists_images else ids
        digests = {image_id: xxhash.xxh3_128_hexdigest(self.content(image_id)) for image_id in present}
        return [digests, list(filter(None, notes))]

    def _check_split(self, missing: list[str]) -> None:
        spool, joined = self._parsed
        total = len(self._dataset.entries)
        if not spool.keys:
            raise BadFile("it holds no boxes")
        if joined.keys and len(missing) <= max(self._job.proposal_file.max_missing * total, 1):
            return
        used = set(joined.keys.values())
        unused = [key for key in spool.keys if key not in used]
        others = f", and has {len(unused):,} others, such as {unused[0]!r:.60}" if unused else ""
        remedy = ". If that is meant, raise proposal_file.max_missing" if joined.keys else ""
        split = "+".join(self._dataset.splits)
        raise BadFile(
            f"it lacks {len(missing):,} of the {counted(total, 'image')} of {split}, "
            f"such as {missing[0]!r}{others}; it seems to be for another split or data set{remedy}"
        )

    def _check_fit(self) -> str:
        spool, joined = self._parsed
        dataset, job = self._dataset, self._job
        checker = AnnotationChecker(job, dataset.classes.names)
        entries = [entry for entry in dataset.entries if entry.image_id in joined.keys]
        samples = []
        for entry in entries[:: -(-len(entries) // fit.IMAGES)]:
            image, _ = checker.check(read_image_files(dataset.root, entry))
            numbers = spool.rows(joined.keys[entry.image_id])[:, :4]
            numbers = numbers[np.isfinite(numbers).all(axis=1)]
            if image and len(numbers):
                objects = np.array(image.boxes[: fit.OBJECTS]).reshape(-1, 4)
                samples.append(fit.Sample(entry.image_id, (image.height, image.width), numbers, objects))
        reading = fit.Reading(job.proposal_file.corners or spool.corners, job.proposal_file.frame)
        return fit.check_fit(samples, reading, joined.doubt, job)
