import pytest

from rpnprep.config import make_job
from rpnprep.datasets.formats.voc import VOC_CLASSES
from rpnprep.errors import UsageError
from tests.datasets.builders import bndbox, coco, read, read_xml, thing, write, xml


def test_spellings_are_one_class_and_names_stay_text(tmp_path):
    names = "Car", "car ", "CAR", "0028", "28", "caf\u00e9", "cafe\u0301", "dontcare"
    result = read_xml(tmp_path, xml(*map(thing, names)))
    assert result.classes == ("0028", "28", "caf\u00e9", "car")
    assert result.record.classes == [4, 4, 4, 1, 2, 3, 3, 0]


def test_a_few_of_vocs_names_give_all_twenty(tmp_path):
    result = read_xml(tmp_path, xml(thing("Person"), thing("dontcare")))
    assert (result.classes, result.record.classes) == (VOC_CLASSES, [15, 0])


def test_numbers_do_not_shift_between_splits(tmp_path):
    files = {"Annotations/b.xml": xml(thing("ant")), "ImageSets/Main/val.txt": "a"}
    result = read_xml(tmp_path, xml(thing("bee")), files, split="val")
    assert (result.classes, result.record.classes) == (("ant", "bee"), [2])


@pytest.mark.parametrize(
    "hidden",
    [
        f"<object>{bndbox()}<name>bee</name></object>",
        f'<object id="2"><name>bee</name>{bndbox()}</object>',
        thing("bee").upper(),
        thing("b&#101;e"),
        thing("<![CDATA[bee]]>"),
    ],
)
def test_the_quick_scan_misses_no_name(tmp_path, hidden, monkeypatch):
    monkeypatch.setattr("rpnprep.datasets.scan.GROUPS", 1)
    files = {f"Annotations/{name}.xml": xml(thing("ant")) for name in "abcdefgh"}
    write(tmp_path, files | {"Annotations/z.xml": xml(thing("ant"), hidden)})
    assert read(tmp_path).classes == ("ant", "bee")


@pytest.mark.parametrize(("name", "words"), [("\x1b[2Jcat", "control"), ("", "blank"), ("c" * 1001, "limit")])
def test_what_cannot_be_a_name_is_no_class(tmp_path, name, words):
    result = read(write(tmp_path, {"a.json": coco({}, categories=[(1, name), (2, "ant")])}), "coco")
    [problem] = result.problems
    assert (result.classes, problem.action, problem.detail.isprintable()) == (("ant",), "rejection", True)
    assert words in problem.detail


def test_each_unknown_name_is_one_problem_an_image(tmp_path):
    files = {"a.xml": xml(*map(thing, ("Dog", "dog", "cat", "fox"))), "b.xml": xml(thing("DOG "))}
    result = read(write(tmp_path, files), classes=["cat"])
    assert result.found == [("unknown_class", "rejection")] * 3
    dog, fox, dog_again = (problem.detail for problem in result.problems)
    assert dog == dog_again
    assert ("'dog'" in dog, "'fox'" in fox) == (True, True)


@pytest.mark.parametrize(
    ("classes", "words"),
    [([], "empty"), (["a", " "], "blank"), (["Car", "car"], "twice"), (["__background__", "a"], "class 0")],
)
def test_a_jobs_list_is_checked(classes, words):
    with pytest.raises(UsageError, match=f"data.classes: .*{words}"):
        make_job({"data.classes": classes})
