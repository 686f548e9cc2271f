"""The example's detection head, trained from stored RoIs and from torchvision's own, and then scored.

python -m benchmarks.accuracy VOC2007
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import rpnprep
from benchmarks.peers import Torchvision
from examples.evaluate import mean_average_precision
from examples.features import Extractor
from examples.train_head import train_head
from rpnprep.reader import Record
from rpnprep.training.network import MobileNet

SETTINGS = {
    "preset": "torchvision",
    "image.short_sides": 384,
    "proposals.train_post_nms": 500,
    "roi_targets.batch_size": 64,
}


def compare(
    data: Path, splits: tuple[str, str], scratch: Path, epochs: int, seeds: int
) -> Iterator[tuple[str, float]]:
    """Where the targets came from, and the mAP, for each seed."""
    train, val = (
        rpnprep.open(
            rpnprep.run("voc", data=data, split=split, out=scratch / split, settings=SETTINGS).output
        )
        for split in splits
    )
    heads = Torchvision(train.rules).heads
    features = Extractor(MobileNet())  # the splits share no image

    def by_torchvision(record: Record) -> tuple[torch.Tensor, ...]:
        target = {
            "boxes": torch.from_numpy(record.gt_boxes),
            "labels": torch.from_numpy(record.gt_class).long(),
        }
        (rois,), _, (labels,), (deltas,) = heads.select_training_samples(
            [torch.from_numpy(record.proposals()[0])], [target]
        )
        return rois, labels, deltas

    for seed in range(seeds):
        for name, sample_of in ("stored", Record.roi_sample), ("torchvision", by_torchvision):
            yield (
                name,
                mean_average_precision(train_head(train, features, epochs, seed, sample_of), val, features),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="a VOC folder with the splits train_images and val_images")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, precision in compare(
            options.data, ("train_images", "val_images"), Path(folder), options.epochs, options.seeds
        ):
            print(f"mAP from {name} targets: {precision:.3f}", flush=True)
