"""Inputs that the kernels were not tuned on: crowded and huge images, and the default RPN's maps."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import online, proposals
from benchmarks.inputs import FPN, ONE_LEVEL, Batch, Inputs, variants_of, write_voc
from benchmarks.timing import Row
from rpnprep.config import make_job
from rpnprep.datasets import open_dataset
from rpnprep.ops import Rules
from rpnprep.ops.grids import make_grids
from rpnprep.rpn.models.description import STRIDES
from rpnprep.rpn.resolve import resolve_rpn
from rpnprep.rpn.source import make_request

HUGE = {"image.short_sides": 2400, "image.max_side": 4000}


def run(inputs: Inputs) -> Iterator[Row]:
    write_voc(inputs.scratch / "crowded", 16, objects=200)
    crowded = Inputs(inputs.scratch, inputs.scratch / "crowded")
    generated_maps = replace(inputs, fpn_maps=None)
    for name, settings in ("one level", ONE_LEVEL), ("FPN", FPN):
        yield online.time_anchor_targets(crowded, f"{name}, 200 objects", settings, 2, 2, None)
    yield online.time_anchor_targets(inputs, "FPN, short side 2,400", FPN | HUGE, 2, 2, None)
    yield online.time_proposals("proposals, FPN, 200 objects", crowded.batch(FPN, 4), 2, 15)
    yield online.time_proposals(
        "proposals, FPN, short side 2,400", generated_maps.batch(FPN | HUGE, 2), 2, 15
    )

    name, batch = _from_the_default_rpn(inputs)
    yield proposals.time_pyramid(f"ops.proposals, three levels, {name}", batch, None)


def _from_the_default_rpn(inputs: Inputs) -> tuple[str, Batch]:
    """The built-in model on 16 of the data set's pictures. Without any, the sample's model on the sample."""
    settings = {"preset": "torchvision", "data.root": str(inputs.voc), "image.flip": False}
    if not open_dataset(make_job(settings)).has_pictures:
        del settings["data.root"]
    dataset = open_dataset(make_job(settings))
    source = resolve_rpn(make_job(settings), dataset).source
    job = make_job(settings | {"anchors.strides": STRIDES, "anchors.shapes": source.model.description.shapes})
    variants = variants_of(job, [entry for entry in dataset.entries if entry.picture][-16:])
    network = source.prepare("cpu")
    outputs = []
    for image in variants.images:
        content = (dataset.root / image.file).read_bytes()
        request = make_request(
            content, image.orientation, False, (image.height, image.width), 800, Rules(job)
        )
        outputs.append(network(source.model.feed(request)[None]))
    batch = Batch(job, variants, make_grids(Rules(job), variants.resized), outputs)
    return "sample RPN" if dataset.is_sample else "builtin", batch
