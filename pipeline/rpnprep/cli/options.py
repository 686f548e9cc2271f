"""The options that several commands share, and the job that they describe."""

import re
from typing import Annotated, Any

from typer import Argument, Option

from rpnprep.api.request import JobRequest
from rpnprep.errors import UsageError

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
Out = Annotated[
    str | None, Option(metavar="DIR_OR_URI", help="The output. Default: out/FORMAT-SPLIT[-PRESET].")
]
Preset = Annotated[
    str | None,
    Option(metavar="NAME", help="tffrcnn (default), py-faster-rcnn, torchvision, detectron2, mmdet."),
]
Rpn = Annotated[
    str | None,
    Option(
        metavar="SOURCE",
        help="builtin, none, a folder of maps, FILE.onnx, torchvision:NAME, detectron2:CONFIG, mmdet:CONFIG "
        "or module:callable.",
    ),
]
Proposals = Annotated[
    str | None,
    Option(metavar="FILE", help="Boxes in place of an RPN: COCO results .json, .pkl, .mat or .parquet."),
]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting. Repeatable.")]
ShortSide = Annotated[int | None, Option(metavar="N", help="Which scale. Default: the largest stored.")]
DataRoot = Annotated[str | None, Option(metavar="DIR", help="The data set, if it has moved since the run.")]
Replace = Annotated[bool, Option("--replace", help="Go ahead where a run would be refused.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, for scripts.")]

MAX_CHOSEN = 10_000_000


def request(target: str, assignments: list[str] | None, **options: Any) -> JobRequest:
    from rpnprep.config.job import parse_assignment

    return JobRequest.of(target, dict(map(parse_assignment, assignments or ())), **options)


def parse_shards(text: str) -> set[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        numbers = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(numbers) <= MAX_CHOSEN:
            raise UsageError(f"--shards takes numbers and ascending ranges, such as 3,7-9, not {text!r}")
        chosen.update(numbers)
    return chosen
