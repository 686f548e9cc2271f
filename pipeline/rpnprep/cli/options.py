"""The options that several commands share, and the job that they describe."""

import os
import re
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Option

from rpnprep.errors import UsageError

if TYPE_CHECKING:
    from rpnprep.config import Job

JobName = Annotated[
    str, Argument(metavar="JOB", help="A TOML job file, or a format: voc, coco, kitti, yolo.")
]
JobOrOutput = Annotated[
    str,
    Argument(
        metavar="JOB_OR_OUT",
        help="A TOML job file; a format: voc, coco, kitti, yolo; or an output, for the job that it records.",
    ),
]
OutputName = Annotated[str, Argument(metavar="OUT", help="An output's folder or URI.")]
Data = Annotated[str | None, Option(metavar="DIR", help="The data set. Without it, a built-in sample.")]
Split = Annotated[str | None, Option(metavar="NAME", help="A split, or several joined by +.")]
Out = Annotated[str | None, Option(metavar="DIR_OR_URI", help="The output. Default: out/FORMAT-SPLIT.")]
Preset = Annotated[
    str | None,
    Option(metavar="NAME", help="tffrcnn (default), py-faster-rcnn, torchvision, detectron2, mmdet."),
]
Rpn = Annotated[
    str | None,
    Option(
        metavar="SOURCE",
        help="builtin, none, a folder of maps, FILE.onnx, torchvision:NAME or module:callable.",
    ),
]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. Repeatable.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, for scripts.")]

_KEYS = {
    "data": "data.root",
    "split": "data.split",
    "out": "output.dir",
    "preset": "preset",
    "rpn": "rpn.source",
    "device": "run.device",
    "workers": "run.workers",
    "address": "run.address",
}
MAX_CHOSEN = 10_000_000


def overrides(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    from rpnprep.config.job import parse_assignment

    named = {_KEYS[name]: value for name, value in options.items() if value is not None}
    return dict(map(parse_assignment, assignments or ())) | named


def job_from(name: str, assignments: list[str] | None, **options: Any) -> "Job":
    from rpnprep.config import load_job

    return load_job(name, overrides(assignments, **options))


def job_or_recorded(target: str, assignments: list[str] | None, **options: Any) -> "tuple[Job, set[str]]":
    """The job that `target` names, or the one that the output there records; and the keys that are given."""
    from rpnprep.config.inputs import Format
    from rpnprep.config.job import given_settings, make_job
    from rpnprep.store.location import PRIVATE, Location
    from rpnprep.store.manifest import Manifest

    given = overrides(assignments, **options)
    is_output = "://" in target or os.path.isdir(os.path.join(os.path.expanduser(target), PRIVATE))
    if is_output and target not in get_args(Format):
        recorded = Manifest.require(Location(target)).job.dotted()
        if given.get("preset", recorded["preset"]) != recorded["preset"]:
            raise UsageError(f"{target} records every setting of its preset; name a job to use another")
        if "rpn.source" in given:  # these belong to the recorded one
            recorded |= dict.fromkeys(["rpn.folder", "rpn.checkpoint"])
        settings = recorded | {"output.dir": target} | given
    else:
        settings = given_settings(target, given)
    return make_job(settings), set(settings)


def parse_shards(text: str) -> set[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        numbers = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(numbers) <= MAX_CHOSEN:
            raise UsageError(f"--shards takes numbers and ascending ranges, such as 3,7-9, not {text!r}")
        chosen.update(numbers)
    return chosen
