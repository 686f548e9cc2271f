"""A small COCO data set, boxes near its objects, and those boxes in each format of proposal file."""

import json
import pickle

import numpy as np
import pandas as pd
from scipy.io import savemat

import rpnprep
from tests import running

SETTINGS = {
    "data.format": "coco",
    "image.short_sides": 192,
    "image.max_side": 320,
    "output.shard_size": 4,
    "preset": "detectron2",
    "anchors.strides": [32],
}
SUFFIXES = {"coco": "json", "detectron2": "pkl", "mmdet": "pkl", "matlab": "mat", "parquet": "parquet"}


class Scene:
    """Some images are enlarged and some shrunk. `found` has each one's whole-number boxes, and scores."""

    def __init__(self, folder, images=8, boxes=24, seed=0, first_id=5, id_step=3):
        rng = np.random.default_rng(seed)
        self.folder, self.data, self.out = folder, folder / "data", folder / "out"
        self.sizes, self.objects, self.found = {}, {}, {}
        for image_id in range(first_id, first_id + id_step * images, id_step):
            size = self.sizes[image_id] = rng.integers(100, 400, 2)  # width and height
            sides = (size * rng.uniform(0.08, 0.5, (rng.integers(2, 6), 2))).round()
            corners = (rng.random(sides.shape) * (size - sides)).round()
            objects = self.objects[image_id] = np.hstack([corners, corners + sides])
            near = rng.integers(len(objects), size=boxes)
            moved = objects[near] + rng.uniform(-0.25, 0.25, (boxes, 4)) * np.tile(sides[near], 2)
            scores = np.sort(rng.uniform(0.01, 0.99, boxes))[::-1]
            self.found[image_id] = moved.round().clip(0, [*size, *size]).astype("f4"), scores.astype("f4")
        self.annotate()

    def annotate(self, extra=lambda number: {}):
        """`extra` gives more fields for each object."""
        pairs = [(image_id, box) for image_id, boxes in self.objects.items() for box in xywh(boxes).tolist()]
        self.document = {
            "images": [
                {"id": key, "file_name": f"photo{key}.jpg", "width": int(size[0]), "height": int(size[1])}
                for key, size in self.sizes.items()
            ],
            "annotations": [
                {"id": n, "image_id": key, "category_id": 4 + n % 3, "bbox": box, "area": box[2] * box[3]}
                | {"iscrowd": 0}
                | extra(n)
                for n, (key, box) in enumerate(pairs, 1)
            ],
            "categories": [{"id": number, "name": f"class {number}"} for number in (4, 5, 6)],
        }
        self.annotations = self.data / "annotations/instances_train.json"
        self.annotations.parent.mkdir(parents=True, exist_ok=True)
        self.annotations.write_text(json.dumps(self.document))

    def write(self, format, found=None):
        path = self.folder / f"{format}.{SUFFIXES[format]}"
        WRITERS[format](path, self.found if found is None else found)
        return path

    def changed(self, change):
        """`found`, with `change(boxes, size)` in place of each image's boxes."""
        return {key: (change(boxes, self.sizes[key]), scores) for key, (boxes, scores) in self.found.items()}

    def run(self, file, settings=None, out=None, **options):
        given = SETTINGS | {"rpn.source": str(file)} | (settings or {})
        return running.run(self.data, out or self.out, given, **options)

    def stored(self, out=None, flipped=False):
        """By image id: the stored boxes, scaled back, and their scores."""
        return {
            int(each.image_id): (
                each.proposals()[0]
                * ([each.width / each.resized_width, each.height / each.resized_height] * 2),
                each.proposals()[1],
            )
            for each in rpnprep.open(out or self.out)
            if each.flipped == flipped and each.has_proposals
        }

    def assert_stored(self, found=None, scores=True):
        found, stored = self.found if found is None else found, self.stored()
        assert stored.keys() == found.keys()
        for key, (boxes, own) in found.items():
            np.testing.assert_allclose(stored[key][0], boxes, atol=1e-3)
            if scores:
                np.testing.assert_array_equal(stored[key][1], own)


def xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def results(found):
    return [
        {"image_id": key, "category_id": 4, "bbox": box, "score": score}
        for key, (boxes, scores) in found.items()
        for box, score in zip(xywh(boxes).tolist(), scores.tolist(), strict=True)
    ]


def detectron2(found):
    boxes, scores = map(list, zip(*found.values(), strict=True))
    return {"ids": list(found), "boxes": boxes, "objectness_logits": scores, "bbox_mode": 0}


def mmdet(found):
    return {f"train/photo{key}.jpg": {"bboxes": own[0], "scores": own[1]} for key, own in found.items()}


def cells(values):
    array = np.empty(len(values), object)
    for place, value in enumerate(values):
        array[place] = value
    return array


def selective_search(found, dtype=np.uint16):
    return {
        "boxes": cells([(own[0][:, [1, 0, 3, 2]] + [1, 1, 0, 0]).astype(dtype) for own in found.values()])
    }


def frame(found):
    rows = [(key, *box, score) for key, own in found.items() for box, score in zip(*own, strict=True)]
    return pd.DataFrame(rows, columns=["image_id", "x1", "y1", "x2", "y2", "score"])


WRITERS = {
    "coco": lambda path, found: path.write_text(json.dumps(results(found))),
    "detectron2": lambda path, found: path.write_bytes(pickle.dumps(detectron2(found))),
    "mmdet": lambda path, found: path.write_bytes(pickle.dumps(mmdet(found), protocol=2)),
    "matlab": lambda path, found: savemat(path, selective_search(found), do_compression=True),
    "parquet": lambda path, found: frame(found).to_parquet(path),
}
