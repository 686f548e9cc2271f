"""Train an RPN, or then a detection head, from rpnprep's shards."""

import argparse
from pathlib import Path

import torch

import rpnprep
from examples.evaluate import mean_average_precision
from examples.export import export
from examples.features import Extractor
from examples.train_head import judge, train_head
from examples.train_rpn import train_rpn
from rpnprep.config import make_job
from rpnprep.errors import RpnprepError
from rpnprep.training.network import BACKBONES

FEEDING = ("mean", "std", "channels", "input_layout")  # features.py does what their defaults say


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.train", description=__doc__)
    parser.add_argument("stage", choices=("rpn", "head"))
    parser.add_argument("shards", help="an output of `rpnprep run`")
    parser.add_argument("folder", type=Path, help="for rpn.pt, rpn.onnx and head.pt")
    parser.add_argument("--backbone", choices=BACKBONES, help="default: tiny on the sample, else mobilenet")
    parser.add_argument("--epochs", type=int, help="default: 8, but 30 on the sample")
    parser.add_argument("--val", metavar="OUT", help="an output of other images, to score the head on")
    options = parser.parse_args(arguments)
    reader = rpnprep.open(options.shards)
    folder = options.folder
    if not len(reader):
        raise SystemExit(f"{options.shards} holds no images")
    if options.stage == "rpn" and (
        changed := [
            name for name in FEEDING if getattr(reader.job.rpn, name) != getattr(make_job({}).rpn, name)
        ]
    ):
        raise SystemExit(f"this trainer needs the default rpn.{changed[0]}")
    folder.mkdir(parents=True, exist_ok=True)
    is_sample = reader.job.data.root is None
    usual_epochs = 30 if is_sample else 8
    epochs = usual_epochs if options.epochs is None else options.epochs

    backbone = BACKBONES[options.backbone or ("tiny" if is_sample else "mobilenet")]()
    val = rpnprep.open(options.val) if options.val else None
    if val is not None and val.classes != reader.classes:
        raise SystemExit(f"{options.val} has other classes than {options.shards}")

    if options.stage == "rpn":
        network = train_rpn(reader, backbone, epochs)
        torch.save(network.state_dict(), folder / "rpn.pt")
        export(backbone, network, reader.job, folder / "rpn.onnx")
        print(f"Wrote {folder / 'rpn.onnx'}")
    else:
        features = Extractor(backbone)
        head = train_head(reader, features, epochs, reader.job.seed)
        scores = judge(head, reader, features)
        torch.save(head.state_dict(), folder / "head.pt")
        print(
            f"Wrote {folder / 'head.pt'}. On the training images, it gives the right class to "
            f"{scores.foreground:.1%} of foreground RoIs and {scores.background:.1%} of background ones, "
            f"and moves their mean IoU from {scores.iou_before:.3f} to {scores.iou_after:.3f}."
        )
        if val is not None:
            print(f"VOC mAP on {options.val}: {mean_average_precision(head, val, Extractor(backbone)):.3f}")


if __name__ == "__main__":
    try:
        main()
    except (RpnprepError, OSError) as error:
        raise SystemExit(str(error)) from None
