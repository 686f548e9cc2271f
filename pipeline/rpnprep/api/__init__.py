"""The job from Python. Each function imports what it needs when it is called, so `import rpnprep` is quick.

A wrong call raises `errors.UsageError`, and an output that cannot be read or written `errors.OutputError`.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from rpnprep.api.results import CheckResult, ExportResult, FitResult, RunResult, Status, VerifyResult
    from rpnprep.reader import Reader

Place = str | os.PathLike[str]

log = logging.getLogger(__name__)


def run(
    job: Place,
    *,
    data: Place | None = None,
    split: str | None = None,
    out: Place | None = None,
    preset: str | None = None,
    rpn: Place | None = None,
    proposals: Place | None = None,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    workers: int | None = None,
    address: str | None = None,
    settings: Mapping[str, Any] | None = None,
    shards: Iterable[int] | None = None,
    force: bool = False,
    replace: bool = False,
    progress: bool = False,
) -> RunResult:
    """Compute the shards that are missing or stale, as `rpnprep run` does with the options of these names.

    job: "voc", "coco", "kitti" or "yolo"; a TOML job file; or an output, for the job that it records.
    settings: any setting by its dotted key, such as {"image.flip": False}.
    progress: show a bar on stderr.

    Rejected images and failed shards do not raise: the result lists them, and its `ok` is then False.
    The work is done in a child process. On KeyboardInterrupt that stops, and finished shards are kept.
    """
    from rpnprep.api.child import call_in_child
    from rpnprep.api.progress import progress_bar
    from rpnprep.api.request import JobRequest, shard_numbers

    where = {"device": device, "workers": workers, "address": address}
    request = JobRequest.of(
        job, settings, data=data, split=split, out=out, preset=preset, rpn=rpn, proposals=proposals, **where
    )
    chosen = None if shards is None else shard_numbers(shards)
    with progress_bar(progress) as on_event:
        result: RunResult = call_in_child(
            "rpnprep.api.running:run_job", request, chosen, force, replace, on_event=on_event
        )
    if not result.ok:
        log.warning("%s lacks some images: see the result's `failed` and `problems`", result.output)
    elif result.state != "complete":
        log.warning("%s is %s: other shards are still stale", result.output, result.state)
    return result


def status(
    job: Place,
    *,
    data: Place | None = None,
    split: str | None = None,
    out: Place | None = None,
    preset: str | None = None,
    rpn: Place | None = None,
    proposals: Place | None = None,
    settings: Mapping[str, Any] | None = None,
    replace: bool = False,
) -> Status:
    """What `run` would redo with the same arguments, and why. Nothing is written."""
    from rpnprep.api.child import call_in_child
    from rpnprep.api.request import JobRequest

    request = JobRequest.of(
        job, settings, data=data, split=split, out=out, preset=preset, rpn=rpn, proposals=proposals
    )
    # In a child, since it may have to load a Python model.
    return call_in_child("rpnprep.api.planning:job_status", request, replace)


def check(
    job: Place,
    *,
    data: Place | None = None,
    split: str | None = None,
    preset: str | None = None,
    rpn: Place | None = None,
    proposals: Place | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> CheckResult:
    """Every repair and rejection that `run` would make, and the objects by class and size. Runs no model."""
    from rpnprep.api.checking import check_job
    from rpnprep.api.progress import progress_bar
    from rpnprep.api.request import JobRequest

    with progress_bar(progress) as on_event:
        return check_job(
            JobRequest.of(job, settings, data=data, split=split, preset=preset, rpn=rpn, proposals=proposals),
            on_event,
        )


def fit(
    job: Place,
    *,
    to: Place,
    data: Place | None = None,
    split: str | None = None,
    preset: str | None = None,
    device: Literal["auto", "cpu", "cuda"] | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    disk: float = 4,
    from_scratch: bool = False,
    replace: bool = False,
    progress: bool = False,
) -> FitResult:
    """Train the built-in RPN's head on the job's annotations, as `rpnprep fit` does, for `run(rpn=to)`."""
    from rpnprep.api.child import call_in_child
    from rpnprep.api.progress import progress_bar
    from rpnprep.api.request import JobRequest

    request = JobRequest.of(job, settings, data=data, split=split, preset=preset, device=device)
    with progress_bar(progress) as on_event:
        return call_in_child(
            "rpnprep.api.fitting:fit_job",
            request,
            os.fspath(to),
            epochs,
            disk,
            from_scratch,
            replace,
            on_event=on_event,
        )


def verify(out: Place) -> VerifyResult:
    """Check an output's checksums, columns and keys. The next run replaces what is at fault."""
    from rpnprep.api.results import VerifyResult
    from rpnprep.store.location import Location
    from rpnprep.store.verify import find_faults

    location = Location(out)
    faults = find_faults(location)
    return VerifyResult(location.label, not faults, faults)


def export(
    out: Place,
    format: Literal["detectron2", "mmdet", "coco"],
    to: Place | None = None,
    *,
    short_side: int | None = None,
    data: Place | None = None,
) -> ExportResult:
    """Write an output's proposals as that framework's proposal file, or as COCO results.

    to: by default, proposals-FORMAT.pkl or proposals-coco.json.
    short_side: which scale to take them from. By default, the largest.
    data: the data set, if it has moved since the run.
    """
    from rpnprep.api.exporting import export_proposals

    return export_proposals(open(out, data), format, to, short_side)


def open(location: Place, data_root: Place | None = None) -> Reader:
    """A finished output as a sequence of records, one for each image variant.

    location: the output's folder, or its URI in an object store.
    data_root: the data set as `run` takes it, if it has moved. Only `record.image()` reads from it.
    """
    from rpnprep.reader import Reader

    return Reader(location, data_root)
