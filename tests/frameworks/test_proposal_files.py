"""Exports load in the live frameworks, and the files that those write are imported."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rpnprep
from rpnprep.errors import UsageError
from tests.box_files import Scene, mmdet

pytestmark = pytest.mark.full


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


def exported(scene, format, preset):
    scene.run(scene.write("parquet"), {"preset": preset})
    return rpnprep.export(scene.out, format, scene.folder / "exported.pkl").file


def test_detectron2_loads_an_export_and_places_it_as_we_do(scene):
    pytest.importorskip("detectron2")
    from detectron2.data import detection_utils, load_proposals_into_dataset, transforms
    from detectron2.data.datasets import load_coco_json

    images = load_coco_json(str(scene.annotations), "train")
    images = load_proposals_into_dataset(images, exported(scene, "detectron2", "detectron2"))
    assert len(images) == len(scene.found)
    for image in images:
        for flipped in False, True:
            record = rpnprep.open(scene.out).get(str(image["image_id"]), flipped)
            size = record.resized_height, record.resized_width
            steps = [transforms.ResizeTransform(image["height"], image["width"], *size)]
            steps += [transforms.HFlipTransform(size[1])] * flipped
            own = dict(image)
            detection_utils.transform_proposals(
                own, size, transforms.TransformList(steps), proposal_topk=2000
            )
            assert_allclose(own["proposals"].proposal_boxes.tensor, record.proposals()[0], atol=1e-4)
            assert_array_equal(own["proposals"].objectness_logits, record.proposals()[1])


def test_mmdet_loads_an_export_and_places_it_as_we_do(scene):
    pytest.importorskip("mmdet")
    from mmdet.datasets import CocoDataset
    from mmdet.utils import register_all_modules

    register_all_modules()
    file = exported(scene, "mmdet", "mmdet")

    def blank(image):
        size = image["height"], image["width"]
        return image | {"img": np.zeros((*size, 3), np.uint8), "img_shape": size, "ori_shape": size}

    for flipped in False, True:
        steps = [
            {"type": "Resize", "scale": (320, 192), "keep_ratio": True},
            {"type": "RandomFlip", "prob": float(flipped)},
        ]
        dataset = CocoDataset(
            ann_file=str(scene.annotations),
            data_prefix={"img": "train"},
            metainfo={"classes": [each["name"] for each in scene.document["categories"]]},
            proposal_file=file,
            pipeline=[
                blank,
                {"type": "LoadProposals"},
                {"type": "LoadAnnotations"},
                {"type": "ProposalBroadcaster", "transforms": steps},
            ],
        )
        assert len(dataset) == len(scene.found)
        for image in map(dataset.__getitem__, range(len(dataset))):
            boxes, scores = rpnprep.open(scene.out).get(str(image["img_id"]), flipped).proposals()
            assert_allclose(image["proposals"], boxes, atol=1e-4)
            assert_array_equal(image["proposals_scores"], scores)


def test_pycocotools_loads_an_export(scene):
    coco = pytest.importorskip("pycocotools.coco")
    truth = coco.COCO(str(scene.annotations))
    truth.dataset["info"] = {}
    loaded = truth.loadRes(exported(scene, "coco", "tffrcnn"))
    for key, (boxes, _) in scene.found.items():
        assert [each["bbox"][:2] for each in loaded.imgToAnns[key]] == boxes[:, :2].tolist()


def test_what_detectron2s_evaluator_writes_is_imported(scene, torch):
    pytest.importorskip("detectron2")
    from detectron2.data.datasets import register_coco_instances
    from detectron2.evaluation import COCOEvaluator
    from detectron2.evaluation.coco_evaluation import instances_to_coco_json
    from detectron2.structures import Boxes, Instances

    register_coco_instances(str(scene.folder), {}, str(scene.annotations), "train")
    evaluator = COCOEvaluator(str(scene.folder), output_dir=str(scene.folder), distributed=False)
    evaluator.reset()
    detections = []
    for key, own in scene.found.items():
        boxes, scores = map(torch.from_numpy, own)
        size = tuple(scene.sizes[key][::-1])
        found = Instances(size, proposal_boxes=Boxes(boxes), objectness_logits=scores)
        evaluator.process([{"image_id": key}], [{"proposals": found}])
        found = Instances(size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=scores.long())
        detections += instances_to_coco_json(found, key)
    evaluator.evaluate()
    (scene.folder / "results.json").write_text(json.dumps(detections))
    for name in "box_proposals.pkl", "results.json":
        scene.run(scene.folder / name, force=True)
        scene.assert_stored()


def test_what_mmdets_metric_writes_is_imported(scene, torch):
    pytest.importorskip("mmdet")
    from mmdet.evaluation import DumpProposals

    metric = DumpProposals(output_dir=str(scene.folder), proposals_file="dumped.pkl")
    for name, fields in mmdet(scene.found).items():
        found = {field: torch.from_numpy(values) for field, values in fields.items()}
        metric.process([], [{"img_path": f"data/coco/{name}", "pred_instances": found}])
    metric.evaluate(len(scene.found))
    scene.run(scene.folder / "dumped.pkl")
    scene.assert_stored()


@pytest.mark.parametrize("way", ["pickle", "torch.save", "torch.save, as it once was"])
def test_tensors_are_refused_with_the_remedy(scene, torch, way):
    content, file = {"ids": [5], "boxes": [torch.ones(1, 4)]}, scene.folder / "p.pkl"
    if way == "pickle":
        file.write_bytes(pickle.dumps(content))
    else:
        torch.save(content, file, _use_new_zipfile_serialization=way == "torch.save")
    with pytest.raises(UsageError, match=r"\.numpy\(\)" if way == "pickle" else r"torch\.save"):
        scene.run(file)
