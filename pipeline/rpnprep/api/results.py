"""What the API returns. The commands print these, and `--json` has the same fields."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from rpnprep.datasets.problems import ProblemGroup
    from rpnprep.store.verify import Fault


@dataclass(frozen=True)
class JobInputs:
    """What a job's settings turned out to mean."""

    data: str  # the data set's root
    format: str
    splits: tuple[str, ...]
    is_sample: bool  # no data was given, so this is the built-in sample data set
    images: int  # that the splits list
    preset: str
    rpn: str | None
    why_no_rpn: str
    fed: str = ""  # what a model is given


@dataclass(frozen=True)
class StaleShard:
    shard: int
    images: int
    tables: dict[str, str]  # why each is stale


@dataclass(frozen=True)
class Status:
    output: str
    state: Literal["new", "complete", "unfinished", "mixed"]
    up_to_date: bool
    shards: int
    stale: list[StaleShard]
    emptied: list[int]  # shards that have no images left, and will be removed
    dropped_tables: list[str]
    class_changes: list[str]
    rpn_rows: int  # variants that the RPN must be run for
    inputs: JobInputs


@dataclass(frozen=True)
class DevicesUsed:
    kernels: str  # "cpu", or "cuda:" and the card's name
    rpn: str | None  # likewise; None if no model ran
    shards: int


@dataclass(frozen=True)
class Workers:
    device: Literal["cpu", "cuda"]
    workers: int  # that were asked for on that device; 0 is in-process
    gpus: int
    cpu_workers: int  # in addition to those on GPUs
    devices: list[DevicesUsed]


@dataclass(frozen=True)
class FailedShard:
    shard: int
    cause: str
    traceback: str | None  # of an error that was not foreseen


@dataclass(frozen=True)
class TableSize:
    rows: int
    bytes: int


@dataclass(frozen=True)
class RunResult:
    """The counts, the recall and the problems are of the whole output, not only of the shards redone."""

    output: str
    ok: bool  # no shard failed, and `data.accept` covers every rejection
    state: Literal["complete", "unfinished", "mixed"]
    ran: Workers | None  # None if nothing was stale
    shards: int
    redone: list[int]
    failed: list[FailedShard]
    images: int
    objects: int
    tables: dict[str, TableSize]
    rpn: str | None
    rpn_rows: int  # variants whose proposals were computed, not reused
    removed: dict[str, int]  # images, objects and rows of proposals
    classes: tuple[str, ...]  # class 1 onwards
    classes_from: str  # a file, a setting, or the annotations
    class_changes: list[str]
    recall: dict[str, float]  # of the objects that are not difficult, at IoU "0.5" and "0.7"
    advice: str  # what to do about a poor recall; else empty
    problems: list[ProblemGroup]
    stage_seconds: dict[str, float]  # added over the workers
    seconds: float


@dataclass(frozen=True)
class FitResult:
    file: str
    images: int  # that were trained on
    epochs: int
    device: str
    pixels: int  # the area of the network's input
    held_out: list[str]  # image ids
    compared_with: str  # the RPN that a run would use otherwise
    recall_before: dict[str, float]  # its recall on those images at 300 proposals, at IoU "0.5" and "0.7"
    recall_after: dict[str, float]
    problems: list[ProblemGroup]  # the rejections
    seconds: float


@dataclass(frozen=True)
class CheckResult:
    ok: bool  # `data.accept` covers every rejection
    images: int
    usable: int
    objects: int
    classes: dict[str, dict[str, int]]  # each class's small, medium and large objects, by COCO's sizes
    classes_from: str
    problems: list[ProblemGroup]
    inputs: JobInputs


@dataclass(frozen=True)
class VerifyResult:
    output: str
    sound: bool
    faults: list[Fault]


@dataclass(frozen=True)
class ExportResult:
    file: str
    images: int
    empty: int  # of those: they had been rejected, and got an empty list
    left_out: int  # rejected, and without a picture's name to be keyed by


@dataclass(frozen=True)
class Started:
    shards: int  # to be redone
    total_shards: int
    where: str  # such as "on Ray, 2 workers"


@dataclass(frozen=True)
class Progress:
    done: int  # images
    total: int
    step: str = ""  # of a call that has several


Event = JobInputs | Status | Started | Progress  # what long calls report on the way
Listener = Callable[[Event], None]
