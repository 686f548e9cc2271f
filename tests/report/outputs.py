"""Small random outputs, and the commands run in this process."""

import json

import numpy as np
from typer.testing import CliRunner

from rpnprep.cli import app
from rpnprep.reader import Reader
from tests.datasets.builders import thing, write, xml
from tests.running import run
from tests.scenes import clustered_boxes, random_outputs

SMALL = {"image.short_sides": [192], "image.max_side": 320}
CLASSIC = SMALL | {"anchors.scales": [2, 4, 8], "proposals.min_size": 4}
DIFFICULT = "<difficult>1</difficult>"


def invoke(*arguments, status=0):
    """What a command prints. Its errors are raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def figures(out, *arguments):
    return json.loads(invoke("report", out, "--json", "--to", f"{out}.html", *arguments))


def write_crowds(root, images=10, seed=0):
    """Objects in tight clusters, so that they compete for anchors and proposals. Image 0 is empty."""
    rng, files = np.random.default_rng(seed), {}
    for number in range(images):
        size = rng.integers(120, 200, 2)
        boxes = np.rint(clustered_boxes(rng, rng.integers(1, 9) * bool(number), size[::-1], clusters=3))
        boxes[:, :2] = boxes[:, :2].clip(1, size - 8)
        boxes[:, 2:] = boxes[:, 2:].clip(boxes[:, :2] + 4, size)
        things = [
            thing(rng.choice(["cat", "dog", "cow"]), box, DIFFICULT * (rng.random() < 0.2))
            for box in boxes.astype(int)
        ]
        files[f"Annotations/{number:03}.xml"] = xml(*things, size=size.tolist())
    return write(root, files)


def run_with_maps(data, out, settings, without=()):
    """Run on random maps, of which those for the image ids in `without` are missing."""
    run(data, f"{out}-anchors", settings)
    reader, rng, maps = Reader(f"{out}-anchors"), np.random.default_rng(1), out.parent / f"{out.name}-maps"
    for record in reader:
        folder = maps / (str(record.short_side) if len(reader.job.image.short_sides) > 1 else "")
        folder.mkdir(parents=True, exist_ok=True)
        arrays = {}
        for level, (scores, deltas) in enumerate(random_outputs(rng, record.grid_shapes, reader.job.rpn)):
            arrays |= {f"scores_{level}": scores, f"deltas_{level}": deltas}
        if record.image_id not in without:
            np.savez(folder / f"{record.image_id}{'.flipped' * record.flipped}.npz", **arrays)
    run(data, out, settings | {"rpn.source": str(maps)})
    return out
