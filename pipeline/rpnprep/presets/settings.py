"""A preset with overrides, validated."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli
from pydantic import Field, ValidationError
from typing_extensions import Self

from rpnprep.errors import UsageError
from rpnprep.presets.geometry import AnchorSettings, BoxSettings, ImageSettings
from rpnprep.presets.layers import (
    AnchorTargetSettings,
    LossSettings,
    MapLayout,
    ProposalSettings,
    RoiTargetSettings,
)
from rpnprep.presets.section import Section

FOLDER = Path(__file__).parent


class Settings(Section):
    preset: str = "tffrcnn"
    """The framework whose rules fill in every setting that is left out."""
    image: ImageSettings = Field(default_factory=ImageSettings)
    boxes: BoxSettings = Field(default_factory=BoxSettings)
    anchors: AnchorSettings = Field(default_factory=AnchorSettings)
    anchor_targets: AnchorTargetSettings = Field(default_factory=AnchorTargetSettings)
    rpn: MapLayout = Field(default_factory=MapLayout)
    proposals: ProposalSettings = Field(default_factory=ProposalSettings)
    roi_targets: RoiTargetSettings = Field(default_factory=RoiTargetSettings)
    loss: LossSettings = Field(default_factory=LossSettings)

    @classmethod
    def from_keys(cls, settings: Mapping[str, Any]) -> Self:
        """From dotted keys, such as {"preset": "mmdet", "proposals.mode": "test"}. Raises UsageError."""
        given = flatten(settings)
        preset = given.get("preset", "tffrcnn")
        if preset not in preset_names():
            raise UsageError(f"preset: {preset!r} is not one of {', '.join(preset_names())}")
        of_the_preset = flatten(tomli.loads((FOLDER / f"{preset}.toml").read_text("utf-8")))
        nested: dict[str, Any] = {}
        known = cls.dotted_keys()
        for key, value in (of_the_preset | given).items():
            if key not in known:
                close = [name for name in known if name.endswith(f".{key}")]
                close = close or difflib.get_close_matches(key, known, n=1)
                hint = f"; did you mean {' or '.join(close)}?" if close else ""
                raise UsageError(f"unknown setting {key!r}{hint}")
            section, _, name = key.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[name] = value
        try:
            return cls.model_validate(nested)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"][:2])
            value = "" if isinstance(first["input"], dict) else f" (got {first['input']!r})"
            raise UsageError(f"{key}: {first['msg'].removeprefix('Value error, ')}{value}") from None

    @classmethod
    def dotted_keys(cls) -> list[str]:
        names = []
        for name, field in cls.model_fields.items():
            inner = getattr(field.annotation, "model_fields", None)
            names += [f"{name}.{key}" for key in inner] if inner else [name]
        return names

    def dotted(self) -> dict[str, Any]:
        """Every setting by its dotted key, as JSON values."""
        return flatten(self.model_dump(mode="json"))


def preset_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """{"image": {"flip": False}} becomes {"image.flip": False}."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat
