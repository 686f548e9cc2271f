"""Inputs that the kernels were not tuned on: crowded and huge images, and the default RPN's maps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks import layers, online
from benchmarks.inputs import FPN, ONE_LEVEL, Batch, Inputs, variants_of, write_voc
from benchmarks.timing import Row
from rpnprep.config import make_job
from rpnprep.datasets import open_dataset
from rpnprep.ops import Rules
from rpnprep.ops.grids import level_shapes, make_grids
from rpnprep.rpn.resolve import resolve_rpn
from rpnprep.rpn.source import Request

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
    for limits in ("TRAIN", 12_000, 2000, 25), ("TEST", 6000, 300, 6):
        row = layers.time_proposal_layer(batch, *limits)
        yield row._replace(work=f"{row.work}, {name}")


def _from_the_default_rpn(inputs: Inputs) -> tuple[str, Batch]:
    """The built-in model on 16 of the data set's pictures. Without any, the sample's model on the sample."""
    job = make_job({"data.root": str(inputs.voc), "image.flip": False})
    if not open_dataset(job.data).has_pictures:
        job = make_job({"image.flip": False})
    dataset = open_dataset(job.data)
    source = resolve_rpn(job, dataset).source
    variants = variants_of(job, [entry for entry in dataset.entries if entry.picture][-16:])
    grids = make_grids(Rules(job), variants.resized)
    outputs = []
    for n, (record, size) in enumerate(
        zip(variants.records, map(tuple, variants.resized.tolist()), strict=True)
    ):
        content = (dataset.root / record.file).read_bytes()
        shapes = level_shapes(grids, n)
        ((maps,),) = source.maps(
            [Request(content, record.orientation, False, size, size, size, 1, shapes)], "cpu"
        )
        pair = np.stack([1 - maps.scores, maps.scores], axis=2), maps.deltas
        outputs.append([tuple(np.ascontiguousarray(each).reshape(1, *shapes[0][:2], -1) for each in pair)])
    return "sample RPN" if dataset.is_sample else "builtin", Batch(job, variants, grids, outputs)
