"""From a call's arguments to a job."""

import os
from collections.abc import Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from typing_extensions import Self

from rpnprep.errors import UsageError

if TYPE_CHECKING:
    from rpnprep.config import Job

OPTION_KEYS = {
    "data": "data.root",
    "split": "data.split",
    "out": "output.dir",
    "preset": "preset",
    "rpn": "rpn.source",
    "device": "run.device",
    "workers": "run.workers",
    "address": "run.address",
}


class JobRequest(NamedTuple):
    target: str  # a format's name, a job file, or an output
    overrides: dict[str, Any]  # by dotted key

    @classmethod
    def of(
        cls, target: str | os.PathLike[str], settings: Mapping[str, Any] | None = None, **options: Any
    ) -> Self:
        """An option, such as `data`, wins over its entry in `settings`."""
        if (file := options.pop("proposals", None)) is not None:
            options["rpn"] = _proposal_file(file, options.get("rpn"))
        given = {OPTION_KEYS[name]: value for name, value in options.items() if value is not None}
        if not isinstance(target, str | os.PathLike):
            raise UsageError(f"a job is a format's name, a job file or an output, not {target!r:.60}")
        if not isinstance(settings, Mapping | None):
            raise UsageError(f'settings takes a dict, such as {{"seed": 1}}, not a {type(settings).__name__}')
        return cls(os.fspath(target), _plain({**(settings or {}), **given}, "settings"))

    def resolve(self) -> "tuple[Job, set[str]]":
        """The job, and the keys that the user named, here or in a job file or through the output."""
        from rpnprep.config.inputs import Format
        from rpnprep.config.job import given_settings, make_job
        from rpnprep.config.rpn import PREPROCESSING_KEYS, with_preprocessing
        from rpnprep.presets.settings import flatten
        from rpnprep.rpn.models.frameworks import framework_of, with_model_settings
        from rpnprep.store.location import PRIVATE, Location
        from rpnprep.store.manifest import Manifest

        given = flatten(self.overrides)
        is_output = "://" in self.target or os.path.isdir(
            os.path.join(os.path.expanduser(self.target), PRIVATE)
        )
        if not is_output or self.target in get_args(Format):
            settings = with_model_settings(given_settings(self.target, given))
            return make_job(settings), set(settings)

        recorded = Manifest.require(Location(self.target)).job.dotted()
        if given.get("preset", recorded["preset"]) != recorded["preset"]:
            raise UsageError(f"{self.target} records every setting of its preset; name a job to use another")
        if given.get("rpn.source", recorded["rpn.source"]) != recorded["rpn.source"]:
            del recorded["rpn.folder"], recorded["rpn.checkpoint"]  # they belong to the recorded model
            # So does the preprocessing, if it came from a framework's model or is only the default.
            is_default = all(recorded[key] == make_job().dotted()[key] for key in PREPROCESSING_KEYS)
            if is_default or framework_of(recorded["rpn.source"]):
                recorded = {key: value for key, value in recorded.items() if key not in PREPROCESSING_KEYS}
            given = with_model_settings({"preset": recorded["preset"]} | given)
        settings = recorded | {"output.dir": self.target} | with_preprocessing(given)
        return make_job(settings), set(settings)


def _proposal_file(file: Any, rpn: Any) -> str:
    """`--proposals` sets `rpn.source`, as `--rpn` does, but only to a file of boxes."""
    from rpnprep.config.proposal_file import FORMATS, box_format

    if rpn is not None:
        raise UsageError("--proposals takes the place of --rpn; pass only one of them")
    if not (isinstance(file, str | os.PathLike) and box_format(os.fspath(file))):
        raise UsageError(
            f"--proposals takes a file whose name ends in {', '.join(FORMATS)}, not {file!s:.200}"
        )
    return os.fspath(file)


def _plain(value: Any, name: str) -> Any:
    """Paths as text, and arrays and tensors as Python's own values. Raises UsageError."""
    if isinstance(value, Mapping):
        return {key: _plain(each, key) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each, name) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    advice = "; name a model of your own as module:callable" if name == "rpn.source" else ""
    raise UsageError(f"{name} takes text, numbers or lists of them, not a {type(value).__name__}{advice}")


def shard_numbers(shards: Any) -> set[int]:
    """Raises UsageError. With none, a run would only record its settings over shards made with others."""
    numbers = _plain(list(shards) if isinstance(shards, Iterator | Set) else shards, "shards")
    if not (isinstance(numbers, list) and numbers and all(type(each) is int for each in numbers)):
        raise UsageError(f"shards takes a list of one or more shard numbers, not {numbers!r:.60}")
    return set(numbers)
