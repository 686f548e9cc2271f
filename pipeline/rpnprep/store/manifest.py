"""The one file that describes an output, so that it can be read with nothing else at hand."""

import json
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError
from typing_extensions import Self

from rpnprep.config import Job
from rpnprep.errors import OutputError
from rpnprep.store.files import Receipt, digest
from rpnprep.store.location import PRIVATE, Location
from rpnprep.store.tables import FORMAT_VERSION
from rpnprep.version import __version__

MANIFEST = f"{PRIVATE}/manifest.json"

State = Literal["complete", "unfinished", "mixed"]  # mixed: some shards are from other inputs or settings


class Identity(NamedTuple):
    """What an output is of. A run with another identity does not touch it."""

    format: str
    splits: tuple[str, ...]
    preset: str
    is_sample: bool

    def __str__(self) -> str:
        data = f"the {self.format} sample's" if self.is_sample else self.format
        return f"{data} {'+'.join(self.splits)} under preset {self.preset}"


class Shard(NamedTuple):
    number: int
    first: str  # it holds the ids from this one up to the next shard's first; the first shard, all below too
    rows: int = 0  # in `images`; known once the output is complete
    generation: int = (
        0  # raised when it is forced, so that its older files stay stale if the run is cut short
    )


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    version: str = "0.1.0"  # of the rpnprep that wrote it; format 1 does not say
    state: State
    identity: Identity
    config: dict[str, Any]  # the resolved job, less where and how it ran
    data_root: str
    images_listed: int  # in the splits, whether rejected or not
    has_pictures: bool
    rpn: str | None
    rpn_dependencies: dict[str, str] = {}  # what a Python model loaded: see `rpn/models/dependencies.py`
    classes: tuple[str, ...]  # class 1 onwards
    category_ids: tuple[str | None, ...] = ()  # the data set's id for each of them, where it has one
    base_anchors: list[list[list[float]]]  # for each level, x1, y1, x2, y2 of cell (0, 0)'s anchors
    stages: tuple[str, ...]
    shards: list[Shard]  # in id order
    files: dict[str, Receipt]

    @property
    def job(self) -> Job:
        """The preset supplies any setting that is newer than the output."""
        return Job.from_keys(self.config)

    @classmethod
    def load(cls, location: Location) -> Self | None:
        content = location.read(MANIFEST)
        if content is None:
            return None
        try:
            stored = json.loads(content)
            if stored["format_version"] > FORMAT_VERSION:
                raise OutputError(
                    f"{location.label} has the newer format {stored['format_version']}, and this rpnprep "
                    f"reads up to format {FORMAT_VERSION}; upgrade rpnprep"
                )
            if stored.pop("checksum") == digest(stored):
                return cls.model_validate(stored)._understood(location)
        except (ValueError, KeyError, TypeError, ValidationError):
            pass
        raise DamagedManifest(
            f"{location.label}/{MANIFEST} is damaged; run its job file or format, with --out and --replace"
        )

    def _understood(self, location: Location) -> Self:
        """A later rpnprep may have settings or values that this one would drop or misread."""
        try:
            Job.model_validate(self.config)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"][:2]))
            raise OutputError(
                f"{location.label} was made by rpnprep {self.version} with a setting of {key} that this one, "
                f"{__version__}, does not have; upgrade rpnprep"
            ) from None
        return self

    @classmethod
    def require(cls, location: Location) -> Self:
        if manifest := cls.load(location):
            return manifest
        raise NoOutput(f"{location.label} is not an output of rpnprep: it has no {MANIFEST}")

    def save(self, location: Location) -> None:
        stored = self.model_dump(mode="json")
        location.write(MANIFEST, json.dumps(stored | {"checksum": digest(stored)}).encode())


class DamagedManifest(OutputError):
    pass


class NoOutput(OutputError):
    status = 2
