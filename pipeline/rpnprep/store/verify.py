"""Read a whole output back, and check its checksums, schemas and keys."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from rpnprep.errors import OutputError
from rpnprep.store import files
from rpnprep.store.columns import keys_of
from rpnprep.store.files import Damaged, ShardFile
from rpnprep.store.location import PRIVATE, Location
from rpnprep.store.manifest import Manifest

DAMAGED = f"{PRIVATE}/damaged.json"

# A local output up to this size is checked whole on opening. Any other has its sizes checked then, and
# each page as it is read.
CHECK_WHOLE_BYTES = 256 << 20


class Fault(NamedTuple):
    file: str
    kind: str  # missing, damaged, mixed, keys, foreign, or the state of an output that is not complete
    detail: str


def find_faults(location: Location) -> list[Fault]:
    """Every fault. The files at fault are noted in the output, for the next run to replace."""
    manifest = Manifest.require(location)
    faults = []
    if manifest.state != "complete":
        faults.append(Fault("", manifest.state, f"{location.label} is {manifest.state}; run the job again"))
    present = files.list_files(location)
    for place in range(len(manifest.shards)):
        faults += _check_shard(location, manifest, place, present)
    expected = {(stage, shard.number) for stage in manifest.stages for shard in manifest.shards}
    for name in sorted(present):
        if files.parse_name(name) not in expected and not name.partition("/")[2].startswith((".", "_")):
            detail = (
                f"{location.label}/{name} is not part of the output, yet pandas would read it; move it away"
            )
            faults.append(Fault(name, "foreign", detail))

    if redo := sorted({fault.file for fault in faults if fault.kind in ("damaged", "mixed", "keys")}):
        with suppress(OutputError):  # a read-only output can still be verified
            location.write(DAMAGED, json.dumps(redo).encode())
    return faults


def found_damaged(location: Location) -> set[str]:
    """The files that `find_faults` found at fault, and that no run has replaced since."""
    with suppress(ValueError):
        return set(json.loads(location.read(DAMAGED) or b"[]"))
    return set()


def require_sound(location: Location, manifest: Manifest) -> None:
    """The quick check that comes before reading. Raises OutputError, saying what is wrong."""
    if manifest.state != "complete":
        raise OutputError(f"{location.label} is {manifest.state}; run its job again to complete it")
    sizes = files.list_files(location)
    whole = location.is_local and sum(each.size for each in manifest.files.values()) <= CHECK_WHOLE_BYTES
    for name, receipt in manifest.files.items():
        if name not in sizes:
            raise OutputError(f"{location.label} is damaged: {name} is missing")
        doubted = whole or sizes[name] != receipt.size
        if doubted and (fault := _check_receipt(location, name, location.read(name) or b"", manifest)):
            raise OutputError(fault.detail)


def _check_receipt(location: Location, name: str, content: bytes, manifest: Manifest) -> Fault | None:
    """Whether a file is, byte for byte, the one that the manifest lists."""
    receipt = manifest.files.get(name)
    if receipt and receipt.same_bytes(content):
        return None
    label = f"{location.label}/{name}"
    try:
        stamp = ShardFile(location, name, content).stamp
    except Damaged as error:
        return Fault(name, "damaged", str(error))
    if receipt and receipt.same_inputs(stamp):
        return Fault(name, "damaged", f"{label} is damaged: its checksum has changed")
    if manifest.state != "complete":
        return None  # the manifest catches up only when a run ends
    return Fault(name, "mixed", f"{location.label} is mixed: {name} was made from other inputs or settings")


def _check_shard(
    location: Location, manifest: Manifest, place: int, present: dict[str, int]
) -> Iterator[Fault]:
    number = manifest.shards[place].number
    tables = {}
    sound = True
    for stage in manifest.stages:
        for name in files.table_file(stage, number), files.problems_file(stage, number):
            content = location.read(name) if name in present else None
            fault = None
            if content is not None:
                fault = _check_receipt(location, name, content, manifest)
                try:
                    tables[name] = ShardFile(location, name, content).read()
                except Damaged as error:
                    fault = Fault(name, "damaged", str(error))
            elif name in manifest.files or name.startswith(stage):
                fault = Fault(name, "missing", f"{location.label}/{name} is missing")
            if fault:
                sound = False
                yield fault
    if sound and manifest.state == "complete":
        for stage, cause in _key_faults(manifest, place, tables):
            name = files.table_file(stage, number)
            yield Fault(name, "keys", f"{location.label}/{name} {cause}")


def _key_faults(manifest: Manifest, place: int, tables: dict[str, pa.Table]) -> Iterator[tuple[str, str]]:
    shard, following = manifest.shards[place], manifest.shards[place + 1 : place + 2]
    keys = {stage: keys_of(tables[files.table_file(stage, shard.number)]) for stage in manifest.stages}
    image_ids = {image_id for image_id, _, _ in keys["images"]}
    if any(
        (place and each < shard.first) or (following and each >= following[0].first) for each in image_ids
    ):
        yield "images", "holds images of another shard"

    variants = manifest.job.image.variants
    expected = {(image_id, *variant) for image_id in image_ids for variant in variants}
    for stage, stored in keys.items():
        problems = tables.get(files.problems_file(stage, shard.number))
        if problems is not None and stage != "images":
            actions = problems["action"].to_pylist()
            expected -= {
                key for key, action in zip(keys_of(problems), actions, strict=True) if action == "rejection"
            }
        if len(set(stored)) < len(stored):
            yield stage, "holds a key twice"
        elif odd := sorted(expected ^ set(stored)):
            yield stage, f"{'lacks' if odd[0] in expected else 'should not hold'} {odd[0]}"
