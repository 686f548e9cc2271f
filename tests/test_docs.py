"""The manual's commands and examples run as written, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.running import run

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    out = tmp_path_factory.mktemp("docs")
    run(None, out, {"rpn.source": None})
    return out


@pytest.mark.parametrize(
    "name", ["README.md", *(f"docs/{page}.md" for page in ("running", "presets", "reader", "layers"))]
)
def test_examples(name, sample, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(sample, "out/voc-sample")
    lines = [line for block in blocks(CHECKOUT / name, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("rpnprep ")]
    programs = blocks(CHECKOUT / name, "python")
    assert commands or programs
    for command in commands:
        status, text = cli(*command)
        assert status == 0, text
    for program in programs:
        exec(program, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    targets = re.search(r"\.PHONY: (.*)", (CHECKOUT / "Makefile").read_text())[1].split()
    assert set(re.findall(r"(?:`|^)make ([a-z-]+)(?=`| [A-Z]| *#|$)", page.read_text(), re.MULTILINE)) <= set(
        targets
    )
