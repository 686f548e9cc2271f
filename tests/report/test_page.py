"""The page as a file: what it holds, where it goes, and which outputs get one."""

import shutil
from pathlib import Path

import pytest
from lxml import html
from pyarrow import fs

from rpnprep.errors import OutputError, UsageError
from rpnprep.presets import preset_names
from rpnprep.reader import Reader
from rpnprep.report.statistics import Statistics
from rpnprep.store import location
from rpnprep.store.location import Location
from rpnprep.store.manifest import Manifest
from tests.datasets.builders import picture, thing, write, xml
from tests.report.outputs import figures, invoke, run_with_maps, write_crowds
from tests.running import run


def page_of(out):
    said = invoke("report", out, "--to", "page.html")
    return html.fromstring(Path("page.html").read_bytes()), said


def check_inert(page):
    assert not page.xpath(
        "//script | //link | //iframe | //object | //@href | //@*[starts-with(name(), 'on')]"
    )
    assert all(source.startswith("data:image/jpeg;base64,") for source in page.xpath("//@src"))
    assert "url(" not in page.xpath("//style")[0].text
    assert not [value for value in page.xpath("//svg//@*") if "nan" in value or "inf" in value]


@pytest.fixture
def out(tmp_path):
    run(write(tmp_path / "data", {"Annotations/a.xml": xml(thing())}), tmp_path / "out")
    return tmp_path / "out"


def test_every_section_is_there(crowds):
    page, said = page_of(crowds)
    check_inert(page)
    assert len(page.xpath("//h2")) == 8
    assert len(page.xpath("//svg[@class='chart']")) == 5
    assert page.xpath("//img") and "003" in page.xpath("//details[@open]")[0].text_content()
    assert f"{figures(crowds)['proposals']['average_recall'][-1]:.3f}" in page.text_content()
    assert "paired one to one" in page.text_content() and "paired one to one" in said


@pytest.mark.parametrize("preset", preset_names())
def test_anchors_only_in_every_preset(tmp_path, preset):
    run(write_crowds(tmp_path / "data", images=3), "out", {"preset": preset})
    page, said = page_of("out")
    check_inert(page)
    assert "Anchor targets only" in page.text_content()
    assert "recall" not in (page.body.text_content() + said).lower()


def test_names_stay_text(tmp_path):
    name, image_id = "<script>alert(1)</script>{{7*7}}`", '"><img src=x onerror=alert(1)>'
    small = thing(name.replace("<", "&lt;"), (11, 11, 13, 13))
    files = {
        f"Annotations/{image_id}.xml": xml(small * 20, *[thing("ok", (20, 20, 54, 54))] * 60),
        f"JPEGImages/{image_id}.jpg": picture(),
        "Annotations/<script>\x1b[2J.xml": "<broken",
    }
    run(write(tmp_path / "data", files), "<script>")
    page, said = page_of("<script>")
    check_inert(page)
    assert name in page.xpath("//td/text()")
    assert name in page.xpath("//ol")[0].text_content()
    assert image_id in page.xpath("//figcaption/b/text()")
    assert page.xpath("//h1/text()") == ["<script>"]
    assert name in said and "\x1b" not in said


@pytest.mark.parametrize("annotation", [xml(), xml(thing(), size=(1000, 60)), "<broken"])
@pytest.mark.parametrize("without", [(), ("a",)])
def test_outputs_with_little_in_them(tmp_path, annotation, without):
    data = write(tmp_path / "data", {"Annotations/a.xml": annotation, "Annotations/b.xml": xml()})
    settings = {"data.classes": ["cat"], "proposals.min_size": 5000, "output.shard_size": 1}
    check_inert(page_of(run_with_maps(data, tmp_path / "out", settings, without))[0])


def test_every_image_rejected(tmp_path):
    run(write(tmp_path / "data", {"Annotations/a.xml": "<broken"}), "out", {"data.classes": ["cat"]})
    assert "1 rejection" in page_of("out")[0].xpath("//ol")[0].text_content()


def test_an_object_store_gives_the_same_figures(crowds, tmp_path, monkeypatch):
    class Bucket:
        """Any file system but the local one is treated as an object store."""

        @staticmethod
        def from_uri(uri):
            return fs.SubTreeFileSystem(str(crowds.parent), fs.LocalFileSystem()), "out"

    monkeypatch.setattr(location.fs, "FileSystem", Bucket)
    assert (
        invoke("report", "s3://key:secret@bucket/out").splitlines()[1:-1]
        == (invoke("report", crowds, "--to", "local.html").splitlines()[1:-1])
    )
    assert "secret" not in (tmp_path / "report-out.html").read_text()


@pytest.mark.parametrize("state", ["unfinished", "mixed"])
def test_an_incomplete_output_is_refused(out, state):
    Manifest.require(Location(out)).model_copy(update={"state": state}).save(Location(out))
    for command in ["report", out], ["show", out, "a"]:
        with pytest.raises(OutputError, match=state):
            invoke(*command)


def test_a_file_that_changes_meanwhile_is_noticed(out):
    reader = Reader(out)
    run(out.parent / "data", out, {"anchor_targets.fg_threshold": 0.6})
    with pytest.raises(OutputError, match="mixed"):
        Statistics(reader, 600)


def test_only_an_earlier_report_is_overwritten(out):
    for _ in range(2):
        assert invoke("report", out).endswith("Wrote report-out.html\n")
    Path("report-out.html").write_text("my notes")
    for arguments in [], ["--to", "report-out.html"], ["--to", "data"]:
        with pytest.raises(UsageError, match="not a file that rpnprep made"):
            invoke("report", out, *arguments)
    assert Path("report-out.html").read_text() == "my notes"


def test_nothing_lands_among_the_tables(out, monkeypatch):
    shutil.copytree(out, "other")
    with pytest.raises(UsageError, match="among an output's tables"):
        invoke("report", out, "--to", "other/proposals/page.html")
    monkeypatch.chdir(out / "images")
    for command in ["report", ".."], ["show", "..", "a"]:
        with pytest.raises(UsageError, match="among an output's tables"):
            invoke(*command)
    assert [path.suffix for path in Path().iterdir()] == [".parquet"]
