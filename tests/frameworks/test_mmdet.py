"""Against the live MMDetection, with seeded weights and the same sample."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

from rpnprep.frameworks.mmdet import attach, check, dataset, job_settings
from tests.frameworks.comparing import assert_same_rows, places_of, run_manual, store

pytestmark = pytest.mark.full
mmdet = pytest.importorskip("mmdet")
SCALE = 290, 208
CONFIGS = {
    "fpn": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", {}),
    "fast": ("fast_rcnn/fast-rcnn_r50_fpn_1x_coco.py", {}),
    "cascade": ("cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py", {}),
    "own": (
        "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
        {
            "model.data_preprocessor.bgr_to_rgb": False,
            "model.rpn_head.anchor_generator.scales": [3, 7],
            "model.rpn_head.bbox_coder.target_stds": [0.5, 0.5, 0.25, 0.25],
            "model.rpn_head.reg_decoded_bbox": True,
            "model.rpn_head.loss_bbox": {"type": "GIoULoss"},
            "model.train_cfg.rpn.assigner.pos_iou_thr": 0.55,
            "model.train_cfg.rpn.allowed_border": 8,
            "model.train_cfg.rpn_proposal.min_bbox_size": 9,
            "model.train_cfg.rcnn.assigner.neg_iou_thr": (0.05, 0.4),
        },
    ),
}


def config(name, changes=None, scale=SCALE):
    from mmengine import Config

    file, own = CONFIGS[name]
    cfg = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / file)
    model = cfg.model
    model.backbone.update(depth=18, base_channels=8, stem_channels=8, init_cfg=None)
    model.neck.update(in_channels=[8, 16, 32, 64], out_channels=16)
    model.roi_head.bbox_roi_extractor.out_channels = 16
    for part in listed(model.roi_head.bbox_head):
        part.update(in_channels=16, fc_out_channels=32)
    for stage in listed(model.train_cfg.rcnn):
        stage.sampler.num = 32
    model.test_cfg.rcnn.score_thr = 0.013
    if "rpn_head" in model:
        model.rpn_head.update(in_channels=16, feat_channels=16)
        model.train_cfg.rpn_proposal.max_per_img, model.test_cfg.rpn.max_per_img = 150, 60
    for loader in cfg.train_dataloader, cfg.test_dataloader:
        loader.update(num_workers=0, persistent_workers=False)
        for outer in loader.dataset.pipeline:
            for step in outer.get("transforms", [outer]):
                step.update({"scale": scale} if "scale" in step else {})
    cfg.merge_from_dict(own | (changes or {}))
    return cfg


def listed(part):
    return part if isinstance(part, list) else [part]


@pytest.fixture(autouse=True)
def scope():
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")


def build(torch, cfg):
    from mmdet.registry import MODELS

    torch.manual_seed(0)
    model = MODELS.build(copy.deepcopy(cfg.model))
    for name, weights in model.named_parameters():
        if weights.ndim > 1:  # so that no two scores are nearly equal
            weights.data.normal_(
                0, (0.1 if "reg" in name or "rpn_cls" in name else 1) / weights[0].numel() ** 0.5
            )
    return model


def built(settings):
    from mmdet.registry import DATASETS

    return DATASETS.build(settings)


def own_item(format, data, record):
    """What MMDetection's own data set and pipeline make of the record's image, at its size and flip."""
    steps = [
        {"type": "LoadImageFromFile"},
        {"type": "LoadAnnotations"},
        {
            "type": "Resize",
            "scale": (record.rules.settings.image.max_side, record.short_side),
            "keep_ratio": True,
        },
        {"type": "RandomFlip", "prob": float(record.flipped)},
        {"type": "PackDetInputs"},
    ]
    kinds = {
        "voc": {
            "type": "VOCDataset",
            "ann_file": "ImageSets/Main/trainval.txt",
            "data_prefix": {"sub_data_root": str(data)},
        },
        "coco": {
            "type": "CocoDataset",
            "ann_file": "annotations/instances_train2017.json",
            "data_prefix": {"img": "train2017"},
        },
    }
    own = built(kinds[format] | {"data_root": str(data), "pipeline": steps})
    return own[
        [str(own.get_data_info(number)["img_id"]) for number in range(len(own))].index(record.image_id)
    ]


def forward(model, items, mode):
    from mmengine.dataset import pseudo_collate

    batch = model.data_preprocessor(pseudo_collate(copy.deepcopy(items)), mode == "loss")
    result = model.train(mode == "loss")(**batch, mode=mode)
    if mode == "loss":
        return {name: sum(listed(value)).squeeze() for name, value in result.items()}
    return [
        (each.pred_instances.bboxes.detach(), each.pred_instances.scores.detach(), each.pred_instances.labels)
        for each in result
    ]


def replay(original, drawn, monkeypatch):
    """Make `original` take the anchors and RoIs that were drawn, with its own labels."""
    from mmdet.models.dense_heads import anchor_head

    def inside(anchors, *arguments, usual=anchor_head.anchor_inside_flags):
        drawn.inside = usual(anchors, *arguments)
        return drawn.inside

    def anchors(candidates):
        index = drawn.anchors.pop(0)
        assert drawn.inside[index].all()
        return drawn.inside.cumsum(0)[index] - 1

    def take(sampler, places):
        def foreground(matches, count, bboxes, **options):
            drawn.places = places(bboxes)
            return drawn.places[matches.gt_inds[drawn.places] > 0]

        sampler._sample_pos = foreground
        sampler._sample_neg = lambda matches, count, **options: drawn.places[
            matches.gt_inds[drawn.places] == 0
        ]

    monkeypatch.setattr(anchor_head, "anchor_inside_flags", inside)
    if original.with_rpn:
        take(original.rpn_head.sampler, anchors)
    for sampler in listed(original.roi_head.bbox_sampler):
        take(sampler, lambda candidates: places_of(drawn.rois.pop(0), candidates))


@pytest.mark.parametrize(
    ("name", "format"), [("fpn", "voc"), ("fpn", "coco"), ("own", "coco"), ("cascade", "voc")]
)
def test_the_same_losses_and_detections(torch, name, format, request, drawn, tmp_path, monkeypatch):
    cfg, data = config(name), request.getfixturevalue(format)
    store(format, data, tmp_path, job_settings(cfg))
    check(cfg, tmp_path)
    original = build(torch, cfg)
    attached = attach(copy.deepcopy(original))
    replay(original, drawn, monkeypatch)
    shards, for_testing = built(dataset(tmp_path)), built(dataset(tmp_path, test_mode=True))
    for positions in [0], [1, 2], [3, 4, 5, 6]:
        stored = pickle.loads(pickle.dumps([shards[position] for position in positions]))
        theirs = [own_item(format, data, item["data_samples"].stored.record) for item in stored]
        for own, expected in zip(stored, theirs, strict=True):
            assert torch.equal(own["inputs"], expected["inputs"])
            assert torch.equal(*(each["data_samples"].gt_instances.bboxes.tensor for each in (own, expected)))
        for items in stored, theirs:
            drawn.stored = 0
            ours, expected = forward(attached, items, "loss"), forward(original, theirs, "loss")
            assert sum("loss" in key for key in expected) >= 4
            torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)
            assert drawn.stored == len(items) * (items is stored)

        stored = [for_testing[position] for position in positions]
        theirs = [own_item(format, data, item["data_samples"].stored.record) for item in stored]
        for own, expected in zip((item["data_samples"] for item in stored), theirs, strict=True):
            scaled = own.gt_instances.bboxes.tensor * torch.tensor(own.scale_factor * 2)
            torch.testing.assert_close(scaled, expected["data_samples"].gt_instances.bboxes.tensor)
        for pair in zip(
            forward(attached, stored, "predict"), forward(original, theirs, "predict"), strict=True
        ):
            assert_same_rows(*pair)


@pytest.mark.parametrize(("name", "scale"), [("fpn", SCALE), ("fpn", (800, 560)), ("own", SCALE)])
def test_its_config_and_checkpoint_serve_as_the_rpn(torch, name, scale, voc, tmp_path):
    from mmengine.dataset import pseudo_collate
    from mmengine.logging import HistoryBuffer

    cfg = config(name, scale=scale)
    cfg.model.train_cfg.rcnn.assigner.match_low_quality = True  # which does not bear on the RPN
    model = build(torch, cfg).eval()
    cfg.dump(tmp_path / "config.py")
    torch.save(
        {"state_dict": model.state_dict(), "message_hub": {"loss": HistoryBuffer([1.0], [1])}},
        tmp_path / "epoch_1.pth",
    )
    source = {
        "rpn.source": f"mmdet:{tmp_path / 'config.py'}",
        "rpn.checkpoint": tmp_path / "epoch_1.pth",
        "proposals.mode": "test",
    }
    for record in store("voc", voc, tmp_path / "out", source):
        with torch.no_grad():
            batch = model.data_preprocessor(pseudo_collate([own_item("voc", voc, record)]))
            (found,) = model.rpn_head.predict(model.extract_feat(batch["inputs"]), batch["data_samples"])
        assert record.short_side == scale[1]
        assert_same_rows(record.proposals(), (found.bboxes, found.scores))


def test_a_fast_rcnn_trains_from_stored_proposals(torch, coco, drawn, tmp_path, monkeypatch):
    cfg = config("fast")
    store("coco", coco, tmp_path, job_settings(cfg) | {"rpn.source": "builtin"})
    original = build(torch, cfg)
    attached = attach(copy.deepcopy(original))
    replay(original, drawn, monkeypatch)
    shards = built(dataset(tmp_path, proposals=90))
    items = [shards[0], shards[1]]
    for sample in (item["data_samples"] for item in items):
        np.testing.assert_array_equal(sample.proposals.bboxes, sample.stored.record.proposals()[0][:90])
    torch.testing.assert_close(
        forward(attached, items, "loss"), forward(original, items, "loss"), rtol=1e-4, atol=1e-5
    )


def test_a_step_that_moves_the_objects_gets_new_anchor_targets(torch, voc, drawn, tmp_path):
    cfg = config("fpn")
    store("voc", voc, tmp_path, job_settings(cfg))
    steps = [
        {"type": "RandomCrop", "crop_size": (150, 150), "allow_negative_crop": True},
        {"type": "PackDetInputs"},
    ]
    losses = forward(attach(build(torch, cfg)), [built(dataset(tmp_path, pipeline=steps))[0]], "loss")
    assert losses["loss_rpn_cls"].isfinite() and not drawn.stored
    cfg.train_dataloader.dataset.pipeline.insert(3, steps[0])
    with pytest.raises(ValueError, match="RandomCrop cannot be stored"):
        job_settings(cfg)


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"rpn_head.anchor_generator.center_offset": 0.5}, "not centred"),
        ({"rpn_head.bbox_coder.clip_border": False}, "does not clip"),
        ({"train_cfg.rpn.assigner.ignore_iof_thr": 0.5}, "ignore_iof_thr"),
        ({"train_cfg.rpn.sampler.neg_pos_ub": 5}, "neg_pos_ub"),
        ({"train_cfg.rcnn.sampler.type": "OHEMSampler"}, "OHEMSampler"),
        ({"train_cfg.rpn_proposal.nms.type": "soft_nms"}, "soft_nms"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(torch, changes, saying):
    model = build(torch, config("fpn", {f"model.{key}": value for key, value in changes.items()}))
    before = list(map(type, model.modules()))
    with pytest.raises(ValueError, match=saying):
        attach(model)
    assert list(map(type, model.modules())) == before


def test_the_manuals_script(torch, coco, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coco").symlink_to(coco)
    cfg = config(
        "fpn",
        {
            "train_cfg.max_epochs": 1,
            "work_dir": "work",
            "val_cfg": None,
            "val_dataloader": None,
            "val_evaluator": None,
        },
    )
    run_manual("mmdet.md", {"cfg": cfg})
    assert (tmp_path / "work/epoch_1.pth").exists()
