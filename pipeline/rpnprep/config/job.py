"""A whole job: a preset, overridden by a job file, overridden by the command line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import tomli
from pydantic import Field
from typing_extensions import Self

from rpnprep.config.inputs import Data, Format
from rpnprep.config.proposal_file import ProposalFile
from rpnprep.config.rpn import Rpn, with_preprocessing
from rpnprep.errors import UsageError
from rpnprep.presets.section import Count, Section
from rpnprep.presets.settings import Settings, flatten
from rpnprep.support.limits import MAX_JOB_BYTES


class Output(Section):
    dir: str | None = None
    """A folder or an object-store URI. Without it, `out/FORMAT-SPLIT`, and then any other preset's name."""
    shard_size: Count = 256
    """The most images in a new shard. A shard that grows past twice this is split."""


class Run(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the kernels and the model run. `auto` takes a GPU where it works and saves time."""
    workers: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """Ray workers; 0 runs in-process. Without it, the amount of work decides."""
    address: str | None = None
    """An existing Ray cluster. Without it or `RAY_ADDRESS`, a local Ray is started when needed."""


class Job(Settings):
    seed: Annotated[int, Field(ge=0)] = 0
    """Sampling depends only on this, the image, the variant and the epoch."""
    data: Data = Field(default_factory=Data)
    rpn: Rpn = Field(default_factory=Rpn)
    proposal_file: ProposalFile = Field(default_factory=ProposalFile)
    output: Output = Field(default_factory=Output)
    run: Run = Field(default_factory=Run)

    @classmethod
    def from_keys(cls, settings: Mapping[str, Any]) -> Self:
        return super().from_keys(with_preprocessing(flatten(settings)))


def make_job(settings: Mapping[str, Any] | None = None) -> Job:
    return Job.from_keys(settings or {})


def given_settings(name: str, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What the user named, in the job file or the overrides, by dotted key."""
    if name in get_args(Format):
        settings = {"data.format": name}
    elif Path(name).is_file():
        settings = _read_toml(Path(name))
    else:
        raise UsageError(f"{name} is neither a job file nor one of {', '.join(get_args(Format))}")
    return flatten(settings | dict(overrides or {}))


def parse_assignment(text: str) -> tuple[str, Any]:
    """`key=value` from the command line. A value is TOML, or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--set takes key=value, not {text!r}")
    try:
        parsed = tomli.loads(f"value = {value}")["value"]
    except tomli.TOMLDecodeError:
        return key, value
    # Bare words stay text until the setting's type is known, so that a folder named 1.10 keeps its name.
    return key, parsed if isinstance(parsed, list | dict | str) else value


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_JOB_BYTES:
            raise UsageError(f"{path}: a job file may hold at most {MAX_JOB_BYTES:,} bytes")
        return flatten(tomli.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, UnicodeDecodeError, tomli.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not readable as UTF-8 TOML: {error}") from None
