"""Under their presets, objects and class numbers are those of Detectron2's and MMDetection's own loaders."""

import json
import random

import numpy as np
import pytest

import rpnprep
from tests.datasets.builders import thing, write, xml

pytestmark = pytest.mark.full

SIZES = (640, 480), (333, 500), (1024, 300)
CATEGORIES = [(90, "emu"), (0, "Ant"), (7, "ant"), (12, "crane"), (3, "crane"), (40, "unused"), (5, "0028")]
SQUARE = [1, 1, 9, 1, 9, 9, 1, 9]
OUTLINES = [
    [SQUARE],
    [],
    [[1, 1, 9, 9]],
    [SQUARE[:7]],
    [[1, 1], SQUARE],
    [[]],
    {"counts": "01", "size": [1, 1]},
]


def awkward_box(draw, width, height):
    """x, y, width, height: most are ordinary, and the others lie on an edge of some loader's filter."""
    x, y = round(draw.uniform(0, width - 60), 2), round(draw.uniform(0, height - 60), 2)
    w, h = round(draw.uniform(2, 200), 2), round(draw.uniform(2, 200), 2)
    unusual = [
        [x, y, 0, h],
        [x, y, w, 0.4],
        [x, y, 1, 1],
        [-20.5, y, 60, h],
        [width - 0.5, y, 30, h],
        [width, y, w, h],
        [x, -300, w, 100],
        [0, 0, width, height],
    ]
    # Detectron2 truncates a scaled box whose four numbers are written as integers, and we do not.
    return list(map(float, draw.choice(unusual))) if draw.random() < 0.4 else [x, y, w, h]


def awkward_coco(root, seed, inverted=0, **extras):
    draw = random.Random(seed)
    images, annotations = [], []
    for image_id in draw.sample(range(500), 60):
        width, height = draw.choice(SIZES)
        images.append({"id": image_id, "file_name": f"{image_id}.jpg", "width": width, "height": height})
        for _ in range(draw.randrange(9)):
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": image_id,
                    "category_id": draw.choice([key for key, name in CATEGORIES if name != "unused"]),
                    "bbox": awkward_box(draw, width, height),
                    "area": draw.choice([50.5, 50.5, 50.5, 50.5, 0, -1]),
                    "iscrowd": int(draw.random() < 0.1),
                    "segmentation": draw.choice(OUTLINES) if draw.random() < 0.4 else [SQUARE],
                    **{key: draw.choice(values) for key, values in extras.items()},
                }
            )
    for each in draw.sample(annotations, inverted):
        each["bbox"][2] *= -1
    draw.shuffle(annotations)
    categories = [{"id": key, "name": name, "supercategory": "animals"} for key, name in CATEGORIES]
    categories.insert(2, {"id": 1, "name": "animals", "supercategory": "none"})
    document = {"images": images, "annotations": annotations, "categories": categories}
    return write(root, {"train.json": json.dumps(document, indent=seed or None)}) / "train.json"


def awkward_voc(root):
    draw = random.Random(0)
    files = {"ImageSets/Main/train.txt": "\n".join(f"{number:03}" for number in range(40))}
    for number in range(40):
        width, height = draw.choice(SIZES)
        objects = []
        for _ in range(draw.randrange(9)):
            x, y, w, h = awkward_box(draw, width, height)
            box = [round(value, draw.choice((None, 1))) for value in (x, y, x + max(w, 0) + 1, y + h + 1)]
            difficult = f"<difficult>{int(draw.random() < 0.2)}</difficult>"
            objects.append(thing(draw.choice(("cat", "person", "bus")), box, difficult))
        files[f"Annotations/{number:03}.xml"] = xml(*objects, size=(width, height))
    return write(root, files)


def ours(format, data, preset, out):
    """By image id: the boxes in resized pixels, their classes from 0, and the resized height and width."""
    result = rpnprep.run(format, data=data, out=out, preset=preset, rpn="none", workers=0)
    assert result.ok
    reader = rpnprep.open(out)
    return reader.classes, {
        each.image_id: (each.gt_boxes, each.gt_class - 1, (each.resized_height, each.resized_width))
        for each in reader
        if not each.flipped
    }


def assert_equal(stored, loaded):
    assert stored.keys() == loaded.keys()
    assert sum(len(classes) for _, classes, _ in loaded.values()) > 40
    for image_id, (boxes, classes, size) in loaded.items():
        assert (stored[image_id][1].tolist(), stored[image_id][2]) == (list(classes), tuple(size)), image_id
        np.testing.assert_allclose(
            stored[image_id][0], np.reshape(boxes, (-1, 4)), atol=1e-3, err_msg=image_id
        )


def detectron2_objects(dicts, monkeypatch):
    """Through its own mapper, with a blank picture in place of each file."""
    from detectron2.data import DatasetMapper, detection_utils, transforms

    mapper = DatasetMapper(True, augmentations=[transforms.ResizeShortestEdge(800, 1333)], image_format="L")
    loaded = {}
    for each in dicts:
        blank = np.zeros((each["height"], each["width"], 1), np.uint8)
        monkeypatch.setattr(detection_utils, "read_image", lambda *_, blank=blank, **__: blank)
        objects = mapper(each)["instances"]
        boxes = objects.gt_boxes.tensor.numpy()
        loaded[str(each["image_id"])] = boxes, objects.gt_classes.tolist(), objects.image_size
    return loaded


def mmdet_objects(dataset_type, **options):
    """Through the transforms of its training pipeline, with a blank picture in place of each file."""
    from mmdet.datasets.transforms import LoadAnnotations, PackDetInputs, Resize

    def blank(info):
        shape = info["height"], info["width"]
        return info | {"img": np.zeros((*shape, 3), np.uint8), "img_shape": shape, "ori_shape": shape}

    pipeline = [blank, LoadAnnotations(), Resize(scale=(1333, 800), keep_ratio=True), PackDetInputs()]
    dataset = dataset_type(pipeline=pipeline, **options)
    loaded = {}
    for sample in (dataset[place]["data_samples"] for place in range(len(dataset))):
        boxes = sample.gt_instances.bboxes.tensor.numpy()
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(
            axis=1
        )  # its VOC loader keeps these, and none is matched
        labels = sample.gt_instances.labels.numpy()[has_area]
        loaded[str(sample.img_id)] = boxes[has_area], labels.tolist(), sample.img_shape
    return loaded


@pytest.fixture(params=["published", 0, 1, 2])
def coco_file(request, tmp_path):
    def make(**extras):
        if request.param == "published":
            return request.getfixturevalue("shared") / "data/coco/annotations/instances_val2017.json"
        return awkward_coco(tmp_path / "data", request.param, **extras)

    return make


def test_detectron2_on_coco(coco_file, tmp_path, monkeypatch):
    pytest.importorskip("detectron2")
    from detectron2.data import MetadataCatalog
    from detectron2.data.datasets import load_coco_json

    file = coco_file()
    loaded = detectron2_objects(load_coco_json(str(file), "", str(tmp_path)), monkeypatch)
    classes, stored = ours("coco", file, "detectron2", tmp_path / "out")
    assert_equal(stored, loaded)
    assert [name.partition(" (")[0] for name in classes] == MetadataCatalog.get(str(tmp_path)).thing_classes


def test_mmdet_on_coco(coco_file, tmp_path):
    datasets = pytest.importorskip("mmdet.datasets")
    file = coco_file(inverted=9, ignore=[0, 0, 0, False, 1, True])
    names = {each["name"] for each in json.loads(file.read_text())["categories"]} - {"animals"}
    loaded = mmdet_objects(
        datasets.CocoDataset, ann_file=str(file), data_prefix={"img": ""}, metainfo={"classes": sorted(names)}
    )
    assert_equal(ours("coco", file, "mmdet", tmp_path / "out")[1], loaded)


def test_detectron2_on_voc(tmp_path, monkeypatch):
    pytest.importorskip("detectron2")
    from detectron2.data.datasets import pascal_voc

    monkeypatch.setattr(np, "str", str, raising=False)
    root = awkward_voc(tmp_path / "VOC2007")
    dicts = pascal_voc.load_voc_instances(str(root), "train", pascal_voc.CLASS_NAMES)
    assert_equal(ours("voc", root, "detectron2", tmp_path / "out")[1], detectron2_objects(dicts, monkeypatch))


def test_mmdet_on_voc(tmp_path):
    datasets = pytest.importorskip("mmdet.datasets")
    root = awkward_voc(tmp_path / "VOC2007")
    places = {"ann_file": str(root / "ImageSets/Main/train.txt"), "data_prefix": {"sub_data_root": str(root)}}
    assert_equal(
        ours("voc", root, "mmdet", tmp_path / "out")[1], mmdet_objects(datasets.VOCDataset, **places)
    )
