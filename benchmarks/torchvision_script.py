"""The job as one would write it with torchvision, on two processes: maps on disk to Parquet.

python -m benchmarks.torchvision_script VOC MAPS OUT
"""

import multiprocessing
import sys
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torchvision import ops
from torchvision.models.detection.anchor_utils import AnchorGenerator

import rpnprep.ops
from benchmarks import peers
from benchmarks.inputs import ONE_LEVEL
from rpnprep.datasets.formats.voc import VOC_CLASSES

SHARD = 64
PEER = peers.Torchvision(rpnprep.ops.rules("torchvision", ONE_LEVEL))


class Image(NamedTuple):
    size: tuple[int, int]
    anchors: torch.Tensor
    boxes: torch.Tensor
    labels: torch.Tensor


@cache
def anchors_for(rows: int, cols: int) -> torch.Tensor:
    return AnchorGenerator(((128, 256, 512),), ((0.5, 1, 2),)).grid_anchors([[rows, cols]], [[16, 16]])[0]


def load_image(file: Path, flipped: bool) -> Image:
    root = ElementTree.parse(file).getroot()
    width, height = (int(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
    objects = root.findall("object")
    corners = [
        [float(each.findtext(f"bndbox/{tag}", "")) for tag in ("xmin", "ymin", "xmax", "ymax")]
        for each in objects
    ]
    boxes = torch.tensor(corners)
    if flipped:
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    scale = 600 / min(width, height)
    scale = 1000 / max(width, height) if round(scale * max(width, height)) > 1000 else scale
    size = round(height * scale), round(width * scale)
    boxes *= torch.tensor([size[1], size[0]] * 2) / torch.tensor([width, height] * 2)
    labels = torch.tensor([VOC_CLASSES.index(each.findtext("name", "")) + 1 for each in objects])
    return Image(size, anchors_for(size[0] // 16, size[1] // 16), boxes, labels)


def compute_row(file: Path, flipped: bool, maps: Path) -> dict[str, object]:
    image = load_image(file, flipped)
    labels, deltas, fg, bg = PEER.anchor_targets(image.anchors, image.boxes)
    with np.load(maps / f"{file.stem}{'.flipped' * flipped}.npz") as archive:
        scores = torch.from_numpy(archive["scores_0"]).ravel()[1::2]
        shifts = torch.from_numpy(archive["deltas_0"])
    scores, best = scores.topk(min(12_000, len(scores)))
    boxes = PEER.rpn.box_coder.decode_single(shifts.view(-1, 4)[best], image.anchors[best])
    boxes = ops.clip_boxes_to_image(boxes, image.size)
    large = ops.remove_small_boxes(boxes, 1e-3)
    kept = large[ops.nms(boxes[large], scores[large], 0.7)[:2000]]
    (rois,), _, (classes,), (roi_deltas,) = PEER.roi_targets([boxes[kept]], [image.boxes], [image.labels])
    columns = {
        "fg_index": torch.where(labels == 1)[0],
        "ignore_index": torch.where(labels == -1)[0],
        "deltas": deltas,
        "sample_index": torch.where(fg | bg)[0],
        "proposals": boxes[kept],
        "score": scores[kept],
        "rois": rois,
        "label": classes,
        "roi_deltas": roi_deltas,
    }
    return {"image_id": file.stem, "flipped": flipped} | {
        name: each.numpy().ravel() for name, each in columns.items()
    }


def write_shard(maps: Path, out: Path, files: list[Path]) -> None:
    torch.set_num_threads(1)
    rows = [compute_row(file, flipped, maps) for file in files for flipped in (False, True)]
    pq.write_table(pa.Table.from_pylist(rows), out / f"{files[0].stem}.parquet", use_dictionary=False)


if __name__ == "__main__":
    data, maps, out = map(Path, sys.argv[1:])
    out.mkdir()
    files = sorted((data / "Annotations").glob("*.xml"))
    with multiprocessing.get_context("fork").Pool(2) as pool:  # other workers would import torch again
        pool.map(
            partial(write_shard, maps, out), [files[n : n + SHARD] for n in range(0, len(files), SHARD)], 1
        )
