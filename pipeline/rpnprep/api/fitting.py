"""`fit`: train an RPN on a job's data, into one file."""

import time
from pathlib import Path

from rpnprep.api.request import JobRequest
from rpnprep.api.results import FitResult, Listener, Progress
from rpnprep.datasets import open_dataset
from rpnprep.datasets.problems import ProblemTally
from rpnprep.errors import OutputError, UsageError
from rpnprep.support.atomic import replacing
from rpnprep.support.cache import shelter_library_caches

PROBLEMS_LISTED = 3  # of each kind


def fit_job(
    request: JobRequest,
    to: str,
    epochs: int | None,
    disk_gb: float,
    from_scratch: bool,
    replace: bool,
    on_event: Listener = lambda event: None,
) -> FitResult:
    started = time.perf_counter()
    target = Path(to).expanduser()
    if target.suffix.lower() != ".onnx":
        raise UsageError(f"--to takes the name of an .onnx file, not {to!r}")
    if target.exists() and not replace:
        raise UsageError(f"{to} exists; name another file, or pass --replace")
    if not (disk_gb > 0 and (epochs is None or epochs > 0)):
        raise UsageError("--epochs and --disk take numbers above 0")
    job, _ = request.resolve()
    dataset = open_dataset(job)
    shelter_library_caches()
    try:
        import timm  # noqa: F401

        from rpnprep.training.fitting import Recipe, fit
    except ImportError as error:
        raise UsageError(
            f"fitting needs the `train` extra, as in pip install 'rpnprep[train]': {error}"
        ) from None

    try:
        with replacing(target) as unfinished:
            fitting = fit(
                job,
                dataset,
                Recipe(epochs, disk_gb, from_scratch),
                unfinished,
                lambda step, done, total: on_event(Progress(done, total, step)),
            )
    except OSError as error:
        raise OutputError(
            f"cannot write {error.filename or 'the features into TMPDIR'}: {error.strerror}"
        ) from None
    rejections = ProblemTally(job.data.accept, PROBLEMS_LISTED)
    rejections.add(problem for problem in fitting.problems if problem.action == "rejection")
    return FitResult(
        file=to,
        images=fitting.trained_on,
        epochs=fitting.epochs,
        device=fitting.device,
        pixels=fitting.description.pixels,
        held_out=fitting.held_out,
        compared_with=fitting.default_rpn,
        recall_before=fitting.before,
        recall_after=fitting.after,
        problems=rejections.groups(),
        seconds=time.perf_counter() - started,
    )
