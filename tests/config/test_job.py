import json
from pathlib import Path

import pytest

from rpnprep.config import make_job
from rpnprep.config.job import parse_assignment
from rpnprep.errors import UsageError
from rpnprep.presets import preset_names
from rpnprep.store.contract import generated_files
from tests.running import load_job

CHECKOUT = Path(__file__).parents[2]


def test_later_sources_override_earlier_ones(tmp_path):
    file = tmp_path / "job.toml"
    file.write_bytes(b'\xef\xbb\xbfpreset = "mmdet"\r\n[image]\r\nmax_side = 900\r\nshort_sides = 500\r\n')
    job = load_job(str(file), {"image.short_sides": [640, 480]})
    assert (job.image.pad_to, job.image.max_side, job.image.short_sides) == (32, 900, (480, 640))


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"proposals.nms_treshold": 0.5}, "'proposals.nms_treshold'; did you mean proposals.nms_threshold"),
        ({"flip": False}, "did you mean image.flip"),
        ({"proposals.nms_threshold": 1.5}, r"proposals.nms_threshold: .* 1 \(got 1.5\)"),
        ({"proposals.nms_threshold": float("nan")}, "proposals.nms_threshold"),
        ({"image.short_sides": []}, "image.short_sides"),
        ({"anchor_targets.bg_threshold": 0.8}, "bg_threshold 0.8 is above"),
        ({"anchors.shapes": [[[8, 8]], [[9, 9]]]}, "2 levels"),
        ({"preset": "yolo"}, "one of detectron2, "),
    ],
)
def test_a_wrong_setting_is_named(settings, saying):
    with pytest.raises(UsageError, match=saying):
        make_job(settings)


@pytest.mark.parametrize("content", [b"[image", "seed = 1".encode("utf-16"), b"#" * 2_000_000], ids=len)
def test_a_bad_job_file_is_named(tmp_path, content):
    (tmp_path / "job.toml").write_bytes(content)
    with pytest.raises(UsageError, match=r"job\.toml"):
        load_job(str(tmp_path / "job.toml"))


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("image.flip=false", "image.flip", False),
        ("image.flip=False", "image.flip", False),
        ("image.short_sides = [480, 600]", "image.short_sides", [480, 600]),
        ("proposals.mode=test", "proposals.mode", "test"),
        ("proposals.nms_threshold=.5", "proposals.nms_threshold", 0.5),
        ("data.split=1.10", "data.split", "1.10"),
        ("output.dir=2027-01-02", "output.dir", "2027-01-02"),
        ('output.dir="a b"', "output.dir", "a b"),
    ],
)
def test_assignments(text, key, value):
    assert make_job(dict([parse_assignment(text)])).dotted()[key] == value


@pytest.mark.parametrize("preset", preset_names())
def test_every_setting_can_be_assigned(preset):
    job = make_job({"preset": preset, "data.origin": 0, "run.workers": 2, "data.classes": "car"})
    texts = [f"{key}={json.dumps(value)}" for key, value in job.dotted().items() if value is not None]
    assert make_job(dict(map(parse_assignment, texts))) == job


@pytest.mark.parametrize("path", generated_files())
def test_the_published_contract_is_current(path):
    assert (CHECKOUT / path).read_text() == generated_files()[path], "run `make schemas`"
