"""A whole job: a preset, overridden by a job file, overridden by the command line."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, ValidationError

from rpnprep.config.geometry import Anchors, Boxes, Image
from rpnprep.config.inputs import Data, Format
from rpnprep.config.layers import AnchorTargets, Loss, Proposals, RoiTargets
from rpnprep.config.rpn import Rpn
from rpnprep.config.section import Count, Section
from rpnprep.errors import UsageError
from rpnprep.limits import MAX_JOB_BYTES

PRESETS = Path(__file__).parent / "presets"


class Output(Section):
    dir: str | None = None
    """A folder or an object-store URI. Without it, `out/FORMAT-SPLIT`."""
    shard_size: Count = 256
    """The most images in a new shard. A shard that grows past twice this is split."""


class Run(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the kernels and the model run. `auto` takes a GPU where it works and saves time."""
    workers: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """Ray workers; 0 runs in-process. Without it, the amount of work decides."""
    address: str | None = None
    """An existing Ray cluster. Without it or `RAY_ADDRESS`, a local Ray is started when needed."""


class Job(Section):
    preset: str = "tffrcnn"
    """The framework whose rules fill in every setting that the job leaves out."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Random draws depend only on this, the image, the variant and the epoch."""
    data: Data = Field(default_factory=Data)
    image: Image = Field(default_factory=Image)
    boxes: Boxes = Field(default_factory=Boxes)
    anchors: Anchors = Field(default_factory=Anchors)
    anchor_targets: AnchorTargets = Field(default_factory=AnchorTargets)
    rpn: Rpn = Field(default_factory=Rpn)
    proposals: Proposals = Field(default_factory=Proposals)
    roi_targets: RoiTargets = Field(default_factory=RoiTargets)
    loss: Loss = Field(default_factory=Loss)
    output: Output = Field(default_factory=Output)
    run: Run = Field(default_factory=Run)

    def dotted(self) -> dict[str, Any]:
        """Every setting by its dotted key, as JSON values."""
        return _dotted(self.model_dump(mode="json"))


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def make_job(settings: Mapping[str, Any] | None = None) -> Job:
    """A job from dotted keys, such as {"preset": "mmdet", "proposals.mode": "test"}."""
    given = _dotted(settings or {})
    preset = given.get("preset", "tffrcnn")
    if preset not in preset_names():
        raise UsageError(f"preset: {preset!r} is not one of {', '.join(preset_names())}")
    nested: dict[str, Any] = {}
    known = setting_names()
    for key, value in (_read_toml(PRESETS / f"{preset}.toml") | given).items():
        if key not in known:
            close = [name for name in known if name.endswith(f".{key}")]
            close = close or difflib.get_close_matches(key, known, n=1)
            hint = f"; did you mean {' or '.join(close)}?" if close else ""
            raise UsageError(f"unknown setting {key!r}{hint}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Job.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"][:2])
        value = "" if isinstance(first["input"], dict) else f" (got {first['input']!r})"
        raise UsageError(f"{key}: {first['msg'].removeprefix('Value error, ')}{value}") from None


def load_job(name: str, overrides: Mapping[str, Any] | None = None) -> Job:
    """The job in the TOML file `name`, or the default job for the format of that name."""
    return make_job(given_settings(name, overrides))


def given_settings(name: str, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What the user named, in the job file or the overrides, by dotted key."""
    if name in get_args(Format):
        settings = {"data.format": name}
    elif Path(name).is_file():
        settings = _read_toml(Path(name))
    else:
        raise UsageError(f"{name} is neither a job file nor one of {', '.join(get_args(Format))}")
    return _dotted(settings | dict(overrides or {}))


def parse_assignment(text: str) -> tuple[str, Any]:
    """`key=value` from the command line. A value is TOML, or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--set takes key=value, not {text!r}")
    try:
        parsed = tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
    # Bare words stay text until the setting's type is known, so that a folder named 1.10 keeps its name.
    return key, parsed if isinstance(parsed, list | dict | str) else value


def setting_names() -> list[str]:
    """Every dotted key."""
    names = []
    for name, field in Job.model_fields.items():
        inner = getattr(field.annotation, "model_fields", None)
        names += [f"{name}.{key}" for key in inner] if inner else [name]
    return names


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_JOB_BYTES:
            raise UsageError(f"{path}: a job file may hold at most {MAX_JOB_BYTES:,} bytes")
        return _dotted(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path}: not readable as UTF-8 TOML: {error}") from None


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat
