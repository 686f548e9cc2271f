"""The stages of a job, and what each depends on. The planner and the executor know them only from here."""

from typing import NamedTuple


class Stage(NamedTuple):
    """A stage makes the table of its own name."""

    needs: tuple[str, ...]  # every stage before it whose settings and algorithm it depends on too
    settings: tuple[str, ...]  # its own keys or sections
    algorithm: int  # raise this whenever it would give other rows for the same inputs and settings
    seconds: float  # for a row on one core, roughly
    gpu_seconds: float = 0  # the part of those that a GPU's kernels take over
    unused: tuple[str, ...] = ()  # keys of those sections, its own or inherited, that do not bear on it
    stores_classes: bool = False  # its rows hold class numbers
    reads: str | None = None  # a stored table that it is computed from, and is redone with


STAGES = {
    "images": Stage(
        needs=(),
        settings=("data", "image", "boxes", "anchors"),
        algorithm=2,
        seconds=1e-4,
        unused=("boxes.iou_dtype", "boxes.center", "boxes.dontcare_threshold"),
        stores_classes=True,
    ),
    "anchor_targets": Stage(
        needs=("images",), settings=("anchor_targets", "seed"), algorithm=1, seconds=5e-5
    ),
    "proposals": Stage(
        needs=("images",),
        settings=("proposals", "proposal_file", "anchor_targets.coder_weights", "rpn.scores"),
        algorithm=1,
        seconds=2e-3,
        gpu_seconds=5e-4,
        unused=("boxes.dontcare_threshold",),
    ),
    "roi_targets": Stage(
        needs=("images", "proposals"),
        settings=("roi_targets", "seed"),
        algorithm=1,
        seconds=2e-4,
        stores_classes=True,
        reads="proposals",  # a model may not repeat itself to the bit, and ranks must match the stored boxes
    ),
}


def upstream(stage: str) -> tuple[str, ...]:
    """In order, ending with `stage` itself."""
    return *STAGES[stage].needs, stage


def uses_rpn(stage: str) -> bool:
    return "proposals" in upstream(stage)


def stages_of(has_rpn: bool) -> tuple[str, ...]:
    """A job's stages, in order."""
    return tuple(stage for stage in STAGES if has_rpn or not uses_rpn(stage))


def readers_of(table: str) -> list[str]:
    return [name for name, stage in STAGES.items() if stage.reads == table]
