"""Writing the sample's scenes in each format's usual layout."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rpnprep.config.inputs import Format
from rpnprep.datasets.sample.scenes import Scene
from rpnprep.datasets.sample.shapes import SHAPES
from rpnprep.ops.ground_truth import DIFFICULT, DONTCARE

CLASSES = list(SHAPES)


def _voc(folder: Path, scenes: Iterable[Scene]) -> None:
    ids = []
    for scene in scenes:
        file = _save_picture(folder / "JPEGImages", scene)
        width, height = scene.picture.size
        lines = [
            f"  <filename>{file}</filename>",
            f"  <size><width>{width}</width><height>{height}</height><depth>3</depth></size>",
        ]
        for name, (x1, y1, x2, y2), kind, *_ in scene.labels:
            corners = f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
            lines += [
                "  <object>",
                f"    <name>{'dontcare' if kind == DONTCARE else name}</name>",
                f"    <difficult>{int(kind == DIFFICULT)}</difficult>",
                f"    <bndbox>{corners}</bndbox>",
                "  </object>",
            ]
        _save_lines(folder / f"Annotations/{scene.image_id}.xml", ["<annotation>", *lines, "</annotation>"])
        ids.append(scene.image_id)
    cut = len(ids) - len(ids) // 4
    for split, members in (("trainval", ids), ("train", ids[:cut]), ("val", ids[cut:])):
        _save_lines(folder / f"ImageSets/Main/{split}.txt", members)


def _coco(folder: Path, scenes: Iterable[Scene]) -> None:
    images = []
    annotations: list[dict[str, Any]] = []
    for number, scene in enumerate(scenes, 1):
        file = _save_picture(folder / "train", scene)
        width, height = scene.picture.size
        images.append({"id": number, "file_name": file, "width": width, "height": height})
        for name, (x1, y1, x2, y2), kind, *_ in scene.labels:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": CLASSES.index(name) + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": int(kind == DONTCARE),
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    _save_lines(folder / "annotations/instances_train.json", [json.dumps(document)])


def _kitti(folder: Path, scenes: Iterable[Scene]) -> None:
    for scene in scenes:
        _save_picture(folder / "training/image_2", scene)
        lines = []
        for name, box, kind, *_ in scene.labels:
            corners = " ".join(f"{corner:.2f}" for corner in box)
            name = "DontCare" if kind == DONTCARE else name.title()
            lines.append(f"{name} 0.00 0 -10 {corners} -1 -1 -1 -1000 -1000 -1000 -10")
        _save_lines(folder / f"training/label_2/{scene.image_id}.txt", lines)


def _yolo(folder: Path, scenes: Iterable[Scene]) -> None:
    for scene in scenes:
        _save_picture(folder / "images/train", scene)
        width, height = scene.picture.size
        lines = []
        for name, (x1, y1, x2, y2), kind, *_ in scene.labels:
            if kind != DONTCARE:  # the format cannot say so
                row = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
                lines.append(f"{CLASSES.index(name)} " + " ".join(f"{value:.6f}" for value in row))
        _save_lines(folder / f"labels/train/{scene.image_id}.txt", lines)
    _save_lines(folder / "data.yaml", ["train: images/train", f"names: [{', '.join(CLASSES)}]"])


def _save_picture(folder: Path, scene: Scene) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    file = f"{scene.image_id}.jpg"
    scene.picture.save(folder / file, quality=90)
    return file


def _save_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


WRITERS: dict[Format, Callable[[Path, Iterable[Scene]], None]] = {
    "voc": _voc,
    "coco": _coco,
    "kitti": _kitti,
    "yolo": _yolo,
}
