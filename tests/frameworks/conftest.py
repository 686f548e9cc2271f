"""Eight real images of mixed sizes in each of VOC's and COCO's layouts, and what `ops` samples."""

import json
import shutil
from types import SimpleNamespace

import pytest
from PIL import Image

from rpnprep import ops

IMAGES = 8


@pytest.fixture(scope="session")
def voc(shared, tmp_path_factory):
    root, source = tmp_path_factory.mktemp("data") / "VOC2007", shared / "data/VOC2007"
    ids = (source / "ImageSets/Main/val_images.txt").read_text().split()[:IMAGES]
    for folder, suffix in ("Annotations", "xml"), ("JPEGImages", "jpg"):
        (root / folder).mkdir(parents=True)
        for name in ids:
            shutil.copy(source / folder / f"{name}.{suffix}", root / folder)
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "ImageSets/Main/trainval.txt").write_text("\n".join(ids))
    return root


@pytest.fixture(scope="session")
def coco(shared, voc, tmp_path_factory):
    """COCO's annotations come without pictures, so VOC's are stretched to their sizes."""
    root = tmp_path_factory.mktemp("coco")
    whole = json.loads((shared / "data/coco/annotations/instances_val2017.json").read_text())
    annotated = {each["image_id"] for each in whole["annotations"]}
    images = sorted(
        (each for each in whole["images"] if each["id"] in annotated), key=lambda each: str(each["id"])
    )[:IMAGES]
    ids = {each["id"] for each in images}
    whole |= {
        "images": images,
        "annotations": [each for each in whole["annotations"] if each["image_id"] in ids],
    }
    for folder in "annotations", "train2017":
        (root / folder).mkdir()
    (root / "annotations/instances_train2017.json").write_text(json.dumps(whole))
    for image, picture in zip(images, sorted(voc.glob("JPEGImages/*")), strict=True):
        Image.open(picture).resize((image["width"], image["height"])).save(
            root / "train2017" / image["file_name"]
        )
    return root


@pytest.fixture
def drawn(torch, monkeypatch):
    """Each image's sampled anchor indices and RoIs, in turn, and how many stored rows served."""
    from rpnprep.frameworks import rpn

    seen = SimpleNamespace(anchors=[], rois=[], stored=0)

    def sample(image, index, *others, usual=rpn.RpnSample):
        seen.anchors += [index[image == number] for number in image.unique()]
        return usual(image, index, *others)

    def rois(self, usual=ops.RoiTargets.sampled):
        seen.rois += [each.rois for each in usual(self)]
        return usual(self)

    def serves(*arguments, usual=rpn.Stored.serves):
        seen.stored += usual(*arguments)
        return usual(*arguments)

    monkeypatch.setattr(rpn, "RpnSample", sample)
    monkeypatch.setattr(ops.RoiTargets, "sampled", rois)
    monkeypatch.setattr(rpn.Stored, "serves", serves)
    return seen
