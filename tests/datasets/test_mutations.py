"""However a file is damaged, reading ends in sound records or a named cause."""

import math
import os
import random
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from rpnprep.errors import UsageError
from tests.datasets.builders import coco, kitti, picture, read, thing, write, xml

DATA_SETS = {
    "voc": {
        "Annotations/a.xml": xml(
            "<filename>b.jpg</filename>", thing(), thing(extra="<difficult>1</difficult>")
        ),
        "ImageSets/Main/trainval.txt": "a\na.jpg\n",
        "JPEGImages/b.jpg": picture(orientation=6),
    },
    "coco": {"annotations/instances_train.json": coco({}, {"iscrowd": 1}), "train/a.jpg": picture()},
    "kitti": {"label_2/a.txt": kitti() + kitti("DontCare"), "image_2/a.png": picture(format="PNG")},
    "yolo": {
        "labels/a.txt": "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.4 0.1 0.3 0.6\n",
        "data.yaml": "path: .\ntrain: train.txt\nnames:\n  0: ant\n  1: bee\n",
        "train.txt": "./images/a.jpg\n",
        "images/a.jpg": picture(),
    },
}
WORDS = [
    *b"NaN nan -Infinity inf 1e308 -1e308 1e999 1e-320 0 -0 -1 0.5 99999999999999999999999 null true".split(),
    *b'[] {} "" [[1]] < > &x; &#0; *a !!set \\ud800 \\0 : , . / \xff \0 \xe7\x8c\xab \n'.split(b" "),
    b"",
    b"9" * 5000,
]


def mutate(content, draw):
    for _ in range(draw.choice((1, 1, 2, 3))):
        words = list(re.finditer(draw.choice((rb"[\d.]+", rb"[\d.]+", rb'"?\w+"?')), content))
        start, end = sorted(draw.randrange(len(content) + 1) for _ in range(2))
        way = draw.random()
        if words and way < 0.6:
            start, end = draw.choice(words).span()
            middle = draw.choice(WORDS)
        elif way < 0.8:
            end, middle = start + 1, draw.randbytes(1)
        else:
            middle = content[start:end] * draw.choice((0, 2))
        content = content[:start] + middle + content[end:]
    return content


def check(result, root):
    rejected = {problem.image_id for problem in result.problems if problem.action == "rejection"}
    assert rejected == {entry.image_id for entry in result.dataset.entries} - result.records.keys()
    for problem in result.problems:
        assert problem.kind.isidentifier()
        assert problem.detail.encode()
        assert str(root) not in problem.detail + problem.file
    for record in result.records.values():
        assert len(record.boxes) == len(record.classes) == len(record.kinds)
        assert all(0 <= number <= len(result.classes) for number in record.classes)
        for x1, y1, x2, y2 in record.boxes:
            assert 0 <= x1 < x2 <= record.width < math.inf
            assert 0 <= y1 < y2 <= record.height < math.inf


@pytest.mark.parametrize("rounds", [150, pytest.param(3000, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("format", "file"), [(format, file) for format, files in DATA_SETS.items() for file in files]
)
def test_mutations(tmp_path, monkeypatch, format, file, rounds):
    path = write(tmp_path, DATA_SETS[format]) / file

    def scan_inside(folder):
        assert Path(folder).resolve().is_relative_to(tmp_path.resolve()), "a mutated path left the data set"
        return os.scandir(folder)

    monkeypatch.setattr("rpnprep.datasets.folders.os", SimpleNamespace(**vars(os) | {"scandir": scan_inside}))
    clean = path.read_bytes()
    draw = random.Random(file)
    kept = 0
    for _ in range(rounds):
        path.write_bytes(mutate(clean, draw))
        try:
            result = read(tmp_path, format)
        except UsageError as error:
            assert str(error).encode()
            continue
        check(result, tmp_path)
        kept += bool(result.records)
    assert kept, "every mutation was refused, so nothing was checked"
