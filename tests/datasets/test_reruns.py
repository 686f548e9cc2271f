"""What is decided for the whole data set reaches stored rows, and a rerun follows it when it changes."""

import numpy as np
import pandas as pd
from PIL import Image

import rpnprep
from rpnprep.datasets import image_files
from tests import running
from tests.datasets.builders import coco, encode, picture, pictures, write, xml


def run(format, root, out, **settings):
    return running.run(
        root, out, settings | {"data.format": format, "output.shard_size": 1, "image.flip": False}
    )


def test_a_new_photo_that_tells_the_frame_turns_a_stored_one(tmp_path):
    data = write(tmp_path / "data", {"a.xml": xml(), "a.jpg": picture(orientation=3), "m.xml": xml()})
    run("voc", data, tmp_path / "out")
    assert rpnprep.open(tmp_path / "out").get("a").orientation == 3
    run("voc", write(data, {"z.xml": xml(), "z.jpg": picture(orientation=6)}), tmp_path / "out")
    assert rpnprep.open(tmp_path / "out").get("a").orientation == 1


def test_notes_about_the_data_set_are_stored_once_and_go_when_it_is_mended(tmp_path, cli):
    files = {"classes.txt": "cat", **pictures("a.jpg", "z.jpg")} | dict.fromkeys(
        ["a.txt", "m.txt", "z.txt"], "0 .5 .5 .4 .4"
    )
    data, out = write(tmp_path / "data", files), tmp_path / "out"
    assert run("yolo", data, out).ok
    assert pd.read_parquet(out / "problems")[["file", "kind"]].values.tolist() == [["m.txt", "no_picture"]]
    assert (rpnprep.verify(out).sound, cli("report", out, "--to", tmp_path / "report.html")[0]) == (True, 0)
    (data / "m.txt").unlink()
    result = run("yolo", data, out)
    assert (len(result.redone), result.problems) == (1, [])


def test_an_output_remembers_a_folder_of_pictures_outside_the_root(tmp_path, monkeypatch, cli):
    write(tmp_path, {"set/train.json": coco({}), **pictures("far/a.jpg")})
    monkeypatch.chdir(tmp_path)
    run("coco", "set", "out", **{"data.pictures": "far"})
    monkeypatch.chdir(tmp_path / "out")
    assert "0 of 1 shard stale" in cli("status", tmp_path / "out")[1]
    assert rpnprep.open(tmp_path / "out")[0].image().shape == (600, 750, 3)


def test_proposals_made_from_a_black_picture_are_not_reused(tmp_path, monkeypatch):
    ramp = Image.fromarray(np.linspace(0, 1, 8000, dtype=np.float32).reshape(80, 100))
    files = {"a.xml": xml(), "a.tif": encode(ramp, "TIFF"), "b.xml": xml(), **pictures("b.jpg")}
    job = write(tmp_path / "data", files), tmp_path / "out", {"rpn.source": "builtin"}
    read_header = image_files.read_header
    with monkeypatch.context() as earlier:
        earlier.setattr(image_files, "read_header", lambda path: read_header(path)._replace(is_deep=False))
        assert running.run(*job).rpn_rows == 4
    (tmp_path / "data/a.xml").touch()
    assert running.run(*job).rpn_rows == 2
