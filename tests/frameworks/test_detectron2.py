"""Against the live Detectron2, with seeded weights and the same sample."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

from rpnprep.api.request import JobRequest
from rpnprep.frameworks.detectron2 import attach, check, dataset, job_settings, train_loader
from tests.frameworks.comparing import assert_same_rows, places_of, run_manual, store

pytestmark = pytest.mark.full
detectron2 = pytest.importorskip("detectron2")
SMALL = {
    "MODEL.DEVICE": "cpu",
    "MODEL.WEIGHTS": "",
    "MODEL.PIXEL_STD": [57.375, 57.12, 58.395],  # so that random weights give finite features
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 32,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.03,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 150,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 60,
    "INPUT.MIN_SIZE_TRAIN": (160, 208),
    "INPUT.MAX_SIZE_TRAIN": 290,
    "INPUT.MIN_SIZE_TEST": 208,
    "INPUT.MAX_SIZE_TEST": 290,
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.IMS_PER_BATCH": 2,
}
CONFIGS = {
    "fpn": ("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", {}),
    "fast": ("COCO-Detection/fast_rcnn_R_50_FPN_1x.yaml", {"DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN": 90}),
    "cascade": ("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", {"MODEL.MASK_ON": False}),
    "own": (
        "COCO-Detection/faster_rcnn_R_50_C4_1x.yaml",
        {
            "MODEL.ANCHOR_GENERATOR.SIZES": [[25, 70, 110]],
            "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.3, 1.1]],
            "MODEL.RPN.IOU_THRESHOLDS": [0.2, 0.55],
            "MODEL.RPN.BOUNDARY_THRESH": 8,
            "MODEL.RPN.BBOX_REG_LOSS_TYPE": "giou",
            "MODEL.RPN.NMS_THRESH": 0.5,
            "MODEL.PROPOSAL_GENERATOR.MIN_SIZE": 9,
            "MODEL.ROI_HEADS.IOU_THRESHOLDS": [0.4],
            "INPUT.FORMAT": "RGB",
        },
    ),
}


def config(name, changes=None):
    from detectron2.config import get_cfg

    file, own = CONFIGS[name]
    cfg = get_cfg()
    cfg.merge_from_file(Path(detectron2.__file__).parent / "model_zoo/configs" / file)
    cfg.merge_from_list([each for pair in (SMALL | own | (changes or {})).items() for each in pair])
    return cfg


def build(torch, cfg):
    """Its scores are spread, so that no two are nearly equal."""
    from detectron2.modeling import build_model

    torch.manual_seed(0)
    model = build_model(cfg)
    for name, weights in model.named_parameters():
        if name.endswith(("objectness_logits.weight", "cls_score.weight", "rpn_head.conv.weight")):
            weights.data.normal_(0, 2 / weights[0].numel() ** 0.5)
    return model


def own_item(cfg, entries, record, train=True):
    """What Detectron2's own loader and mapper make of the record's image, at its size and flip."""
    from detectron2.data import DatasetMapper
    from detectron2.data import transforms as steps

    (entry,) = (each for each in entries if str(each["image_id"]) == record.image_id)
    moves = [
        steps.ResizeShortestEdge([record.short_side], cfg.INPUT.MAX_SIZE_TRAIN, "choice"),
        steps.RandomFlip(float(record.flipped)),
    ]
    return DatasetMapper(cfg, train, augmentations=moves, precomputed_proposal_topk=None)(entry)


@pytest.fixture
def entries(voc, coco, monkeypatch):
    from detectron2.data.datasets import load_coco_json, load_voc_instances
    from detectron2.data.datasets.pascal_voc import CLASS_NAMES

    monkeypatch.setattr(np, "str", str, raising=False)
    return {
        "voc": (voc, load_voc_instances(str(voc), "trainval", CLASS_NAMES)),
        "coco": (
            coco,
            load_coco_json(
                str(coco / "annotations/instances_train2017.json"), str(coco / "train2017"), str(coco)
            ),
        ),
    }


def replay(torch, original, drawn, monkeypatch):
    """Make `original` take the anchors and RoIs that were drawn, with its own labels."""
    from detectron2.modeling.roi_heads import roi_heads

    def anchors(labels):
        index = drawn.anchors.pop(0)
        return torch.full_like(labels, -1).index_put_((index,), labels[index])

    def overlaps(objects, candidates, usual=roi_heads.pairwise_iou):
        drawn.candidates = candidates.tensor
        return usual(objects, candidates)

    def rois(labels, size, fraction, background):
        places = places_of(drawn.rois.pop(0), drawn.candidates)
        return places[labels[places] != background], places[labels[places] == background]

    if original.proposal_generator:
        original.proposal_generator._subsample_labels = anchors
    monkeypatch.setattr(roi_heads, "pairwise_iou", overlaps)
    monkeypatch.setattr(roi_heads, "subsample_labels", rois)


def detections(torch, model, items):
    with torch.no_grad():
        found = [each["instances"] for each in model.eval()(items)]
    return [(each.pred_boxes.tensor, each.scores, each.pred_classes) for each in found]


@pytest.mark.parametrize(
    ("name", "format"), [("fpn", "voc"), ("fpn", "coco"), ("own", "coco"), ("cascade", "voc")]
)
def test_the_same_losses_and_detections(torch, name, format, entries, drawn, tmp_path, monkeypatch):
    from detectron2.utils.events import EventStorage

    cfg, (data, entries) = config(name), entries[format]
    reader = store(format, data, tmp_path, job_settings(cfg))
    check(cfg, tmp_path)
    original = build(torch, cfg)
    attached = attach(copy.deepcopy(original))
    replay(torch, original, drawn, monkeypatch)
    shards, for_testing = dataset(tmp_path, cfg), dataset(tmp_path, cfg, train=False)
    for positions in [0], [1, 2], [3, 4, 5, 6]:
        stored = pickle.loads(pickle.dumps([shards[position] for position in positions]))
        theirs = [own_item(cfg, entries, item["instances"].stored.record) for item in stored]
        for own, expected in zip(stored, theirs, strict=True):
            assert torch.equal(own["image"], expected["image"])
            assert torch.equal(own["instances"].gt_boxes.tensor, expected["instances"].gt_boxes.tensor)
        for items in stored, theirs:
            drawn.stored = 0
            with EventStorage() as our_log:
                ours = attached.train()(items)
            with EventStorage() as their_log:
                expected = original.train()(theirs)
            assert len(expected) >= 4
            torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)
            assert our_log.latest() == their_log.latest()
            assert drawn.stored == len(items) * (items is stored)

        stored = [for_testing[position] for position in positions]
        theirs = [
            own_item(cfg, entries, reader.get(str(item["image_id"]), short_side=208), train=False)
            for item in stored
        ]
        for pair in zip(
            detections(torch, attached, stored), detections(torch, original, theirs), strict=True
        ):
            assert_same_rows(*pair)


@pytest.mark.parametrize(
    ("name", "side", "saved_as"), [("fpn", 208, "pth"), ("fpn", 560, "pkl"), ("own", 208, "pth")]
)
def test_its_config_and_checkpoint_serve_as_the_rpn(torch, name, side, saved_as, entries, tmp_path):
    cfg = config(name, {"INPUT.MIN_SIZE_TEST": side, "INPUT.MAX_SIZE_TEST": 800, "INPUT.MAX_SIZE_TRAIN": 800})
    model, (data, entries) = build(torch, cfg).eval(), entries["voc"]
    (tmp_path / "config.yaml").write_text(cfg.dump())
    checkpoint = tmp_path / f"model.{saved_as}"
    if saved_as == "pth":
        torch.save({"model": model.state_dict(), "iteration": 9}, checkpoint)
    else:
        checkpoint.write_bytes(
            pickle.dumps(
                {
                    "model": {key: each.numpy() for key, each in model.state_dict().items()},
                    "__author__": "the zoo",
                }
            )
        )
    source = {
        "rpn.source": f"detectron2:{tmp_path / 'config.yaml'}",
        "rpn.checkpoint": checkpoint,
        "proposals.mode": "test",
    }
    for record in store("voc", data, tmp_path / "out", source):
        with torch.no_grad():
            images = model.preprocess_image([own_item(cfg, entries, record, train=False)])
            (found,), _ = model.proposal_generator(images, model.backbone(images.tensor))
        assert record.short_side == side
        assert_same_rows(record.proposals(), (found.proposal_boxes.tensor, found.objectness_logits))


def test_a_fast_rcnn_trains_from_stored_proposals(torch, entries, drawn, tmp_path, monkeypatch):
    from detectron2.utils.events import EventStorage

    cfg, (data, entries) = config("fast"), entries["coco"]
    store("coco", data, tmp_path, job_settings(cfg) | {"rpn.source": "builtin"})
    check(cfg, tmp_path)
    original = build(torch, cfg)
    attached = attach(copy.deepcopy(original))
    replay(torch, original, drawn, monkeypatch)
    items = next(iter(train_loader(tmp_path, config("fast", {"DATALOADER.NUM_WORKERS": 1}))))
    for item in items:
        np.testing.assert_array_equal(
            item["proposals"].proposal_boxes.tensor, item["instances"].stored.record.proposals()[0][:90]
        )
    with EventStorage():
        torch.testing.assert_close(attached(items), original(items), rtol=1e-4, atol=1e-5)


def test_an_output_of_other_settings_is_named_and_never_used(torch, voc, drawn, tmp_path):
    from detectron2.utils.events import EventStorage

    store("voc", voc, tmp_path, job_settings(config("fpn")))
    other = config("fpn", {"MODEL.RPN.IOU_THRESHOLDS": [0.3, 0.6], "MODEL.ROI_HEADS.NUM_CLASSES": 19})
    with pytest.raises(ValueError, match=r"fg_threshold is 0\.7, not 0\.6; class numbers run to 20"):
        check(other, tmp_path)
    other.MODEL.ROI_HEADS.NUM_CLASSES = 20
    with EventStorage(), pytest.warns(UserWarning, match="other rules"):
        attach(build(torch, other))([dataset(tmp_path, other)[0]])
    assert not drawn.stored
    instances = dataset(tmp_path, other)[0]["instances"][:1]
    assert [len(instances[torch.tensor([keep])]) for keep in (True, False)] == [1, 0]
    with pytest.raises(ValueError, match="has no proposals"):
        dataset(tmp_path, config("fast"))
    with pytest.raises(ValueError, match="crops"):
        job_settings(config("fpn", {"INPUT.CROP.ENABLED": True}))


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"MODEL.ANCHOR_GENERATOR.OFFSET": 0.5}, "not centred"),
        ({"MODEL.RPN.IOU_LABELS": [-1, 0, 1]}, "has the labels"),
        (
            {
                "MODEL.META_ARCHITECTURE": "RetinaNet",
                "MODEL.RETINANET.IN_FEATURES": ["p2", "p3", "p4", "p5", "p6"],
            },
            "no proposal_generator",
        ),
    ],
)
def test_what_cannot_be_reproduced_is_refused(torch, changes, saying):
    model = build(torch, config("fpn", changes))
    before = list(map(type, model.modules()))
    with pytest.raises(ValueError, match=saying):
        attach(model)
    assert list(map(type, model.modules())) == before


def test_the_manuals_script(torch, voc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "VOC2007").symlink_to(voc)
    cfg = config("fpn", {"SOLVER.MAX_ITER": 2, "SOLVER.STEPS": (), "DATASETS.TEST": ()})
    start = build(torch, cfg).state_dict()
    torch.save({"model": start}, "start.pth")
    cfg.MODEL.WEIGHTS = "start.pth"
    torch.manual_seed(1)
    run_manual("detectron2.md", {"cfg": cfg})
    trained, frozen = torch.load("output/model_final.pth")["model"], "backbone.bottom_up.stem.conv1.weight"
    assert torch.equal(trained[frozen], start[frozen])


def test_a_rerun_follows_another_config_and_refuses_an_edited_one(torch, voc, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    torch.save(build(torch, config("fpn")).state_dict(), "model.pth")
    Path("first.yaml").write_text(config("fpn", {"MODEL.RPN.NMS_THRESH": 0.6, "INPUT.FORMAT": "RGB"}).dump())
    Path("second.yaml").write_text(config("fpn").dump())
    store(
        "voc",
        voc,
        "out",
        {"rpn.source": "detectron2:first.yaml", "rpn.checkpoint": "model.pth", "image.flip": False},
    )
    job, _ = JobRequest.of("out", {"rpn.source": "detectron2:second.yaml"}).resolve()
    assert (job.proposals.nms_threshold, job.rpn.channels) == (0.7, "bgr")

    monkeypatch.chdir(voc)
    assert "up to date" in cli("run", tmp_path / "out", "--workers=0")[1]
    (tmp_path / "first.yaml").write_text(config("fpn", {"MODEL.PIXEL_MEAN": [1.0, 2.0, 3.0]}).dump())
    assert "rpn.mean is" in cli("run", tmp_path / "out", "--workers=0")[1]
