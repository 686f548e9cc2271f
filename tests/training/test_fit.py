"""`rpnprep fit`"""

import json
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

import rpnprep
from rpnprep.datasets.sample import draw_sample
from rpnprep.rpn.models import fitted
from tests.running import run

AT_300 = {"proposals.mode": "test", "proposals.test_post_nms": 300, "image.flip": False}


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["--to=rpn.pt"], "an .onnx file"),
        (["--to=mine.onnx"], "pass --replace"),
        (["--to=new.onnx", "--epochs=0"], "above 0"),
        (["--to=new.onnx"], "`train` extra"),
    ],
)
def test_a_wrong_call_writes_nothing(tmp_path, monkeypatch, cli, arguments, saying):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "timm", None)
    (tmp_path / "mine.onnx").write_text("a model")
    status, text = cli("fit", "voc", *arguments)
    assert (status, saying in text) == (2, True), text
    assert [file.read_text() for file in tmp_path.iterdir()] == ["a model"]


def draw_specks(root, count, seed):
    """YOLO data: ten dark specks of 6 to 12 pixels a picture, among pale ones that are no objects."""
    rng = np.random.default_rng(seed)
    for folder in "images", "labels":
        (root / folder).mkdir(parents=True)
    for number in range(count):
        picture = Image.fromarray(rng.integers(90, 170, (30, 40, 3), np.uint8)).resize((640, 480))
        rows = []
        for speck in range(20):
            (x, y), (width, height) = rng.integers(0, (628, 468)), rng.integers(6, 13, 2)
            colour = rng.integers(0, 60, 3) if speck >= 10 else rng.integers(190, 256, 3)
            ImageDraw.Draw(picture).ellipse((x, y, x + width - 1, y + height - 1), tuple(colour.tolist()))
            rows.append(f"0 {(x + width / 2) / 640} {(y + height / 2) / 480} {width / 640} {height / 480}")
        picture.save(root / f"images/{number}.jpg", quality=90)
        (root / f"labels/{number}.txt").write_text("\n".join(rows[10:]))
    (root / "classes.txt").write_text("speck")
    return root


@pytest.mark.full
def test_tiny_objects(tmp_path):
    train, test = draw_specks(tmp_path / "train", 30, 0), draw_specks(tmp_path / "test", 10, 1)
    result = rpnprep.fit("yolo", data=train, to=tmp_path / "rpn.onnx", epochs=4)
    recall = run(test, tmp_path / "out", AT_300 | {"data.format": "yolo", "rpn.source": result.file}).recall
    print(result, recall)
    assert result.recall_before["0.5"] < 0.2 and min(result.recall_after["0.5"], recall["0.5"]) > 0.95


@pytest.mark.full
def test_blood_cells(shared, tmp_path, cli):
    data = shared / "data/BCCD"
    status, text = cli("fit", "voc", "--data", data, "--split", "trainval", "--to", tmp_path / "rpn.onnx")
    assert (status, "30 held-out images" in text) == (0, True), text
    for preset in "tffrcnn", "detectron2":
        settings = {"preset": preset, "data.split": "test", "rpn.source": str(tmp_path / "rpn.onnx")}
        assert run(data, tmp_path / preset, AT_300 | settings).recall["0.5"] >= 0.97


@pytest.mark.full
def test_the_disk_bounds_the_images_and_a_bad_picture_costs_only_itself(tmp_path, cli, caplog):
    data = tmp_path / "data"
    draw_sample(data, "coco", count=12)
    call = "fit", "coco", "--data", data, "--to", tmp_path / "rpn.onnx", "--epochs=1", "--json", "--replace"

    def result(*more):
        text = cli(*call, *more)[1]
        return json.JSONDecoder().raw_decode(text)[0]

    bounded = result("--disk=0.002")
    assert (bounded["images"], len(bounded["held_out"])) == (5, 2)
    trained = next(
        file for file in sorted(data.rglob("*.jpg")) if str(int(file.stem)) not in bounded["held_out"]
    )
    trained.write_bytes(trained.read_bytes()[:2000])
    assert result()["images"] == 9


@pytest.mark.full
def test_a_file_gives_the_networks_own_maps_and_leaves_out_the_pretrained_weights(torch, tmp_path):
    from rpnprep.training.export import read_head, write_fitted
    from rpnprep.training.network import Head, MobileNet
    from tests.rpn.modelling import choose

    backbone, builtin = MobileNet(), choose(None, {"rpn.source": "builtin"}).source.model.description
    head = Head(backbone, dict.fromkeys((8, 16, 32), len(builtin.shapes[0]))).requires_grad_(False)
    read_head(head, fitted.BUILTIN)
    write_fitted(backbone, head, builtin, tmp_path / "rpn.onnx")
    assert (tmp_path / "rpn.onnx").stat().st_size < 2_000_000
    pictures = torch.randn(1, 3, 160, 224)
    for source in "builtin", str(tmp_path / "rpn.onnx"):
        maps = choose(None, {"rpn.source": source}).source.prepare("cpu")(pictures.numpy())
        torch.testing.assert_close(
            [tuple(map(torch.tensor, level)) for level in maps], head(backbone(pictures)), rtol=0, atol=1e-3
        )
