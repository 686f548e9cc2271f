"""python -m benchmarks [SUITE]... [--data VOC] [--maps DIR] [--fpn-maps DIR]"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # before any library starts its threads

import pyarrow as pa

from benchmarks import (
    coco_load,
    coco_size,
    command,
    default_job,
    features,
    layers,
    nms,
    online,
    proposal_files,
    proposals,
    reading,
    scale,
    shuffled,
    training,
    unusual,
)
from benchmarks.inputs import Inputs

SUITES = {
    "ops": online.run,
    "layers": layers.run,
    "proposals": proposals.run,
    "nms": nms.run,
    "unusual": unusual.run,
    "reader": reading.run,
    "training": training.run,
    "command": command.run,
    "default": default_job.run,
    "fit": default_job.fit,
    "crowd": scale.crowd,
    "workers": command.workers,
    "coco": coco_load.run,
    "recall": proposal_files.recall,
    "files": proposal_files.files,
    "features": features.run,
    "shuffled": shuffled.run,
    "scale": scale.run,
    "cocosize": coco_size.run,
}
ON_REQUEST = "scale", "cocosize"

parser = argparse.ArgumentParser(
    prog="python -m benchmarks", description="Outputs are checked equal before timing."
)
parser.add_argument(
    "suites",
    nargs="*",
    metavar="SUITE",
    help=f"any of {', '.join(SUITES)}; default: all but {' and '.join(ON_REQUEST)}",
)
parser.add_argument("--data", type=Path, help="a VOC folder; default: generated annotations")
parser.add_argument("--maps", type=Path, help="one-level maps of some of its images; default: generated")
parser.add_argument("--fpn-maps", type=Path, help="five-level maps likewise")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - SUITES.keys():
    parser.error(f"no suite named {', '.join(unknown)}")
if (arguments.maps or arguments.fpn_maps) and not arguments.data:
    parser.error("maps need the --data that they belong to")

pa.set_cpu_count(1)
with tempfile.TemporaryDirectory() as scratch:
    inputs = Inputs(Path(scratch), arguments.data, arguments.maps, arguments.fpn_maps)
    print("Inputs:", *(each or "generated" for each in (inputs.data, inputs.maps, inputs.fpn_maps)))
    for name in arguments.suites or [name for name in SUITES if name not in ON_REQUEST]:
        print(f"\n{name}")
        for row in SUITES[name](inputs):
            print(row, flush=True)
