"""The manual's commands and examples run as written, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rpnprep.datasets.sample import draw_sample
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
    "name",
    [
        "README.md",
        *(
            f"docs/{page}.md"
            for page in ("running", "presets", "reader", "ops", "api", "layers", "report", "proposal-files")
        ),
    ],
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


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy to work in, where drawn pictures stand in for VOC 2007."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(CHECKOUT / "Makefile", tmp_path)
    for folder in "jobs", "examples":
        shutil.copytree(CHECKOUT / folder, folder)
    Path("pipeline/rpnprep/rpn/models/weights").mkdir(parents=True)
    Path(".venv").symlink_to(sys.prefix)
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{os.environ['PATH']}")
    draw_sample("VOC2007", "voc", count=8)
    for split in "train_images", "val_images":
        Path(f"VOC2007/ImageSets/Main/{split}.txt").write_text("\n".join(f"00000{n}" for n in range(1, 6)))


def run_in_a_shell(page):
    """Training is cut short, and make installs nothing."""
    script = "".join(blocks(CHECKOUT / "docs" / page, "sh"))
    script = re.sub(r"((examples\.train|rpnprep fit) [^#\n]*)", r"\1 --epochs 1 ", script)
    script = re.sub(
        r"^make ", "make -o .venv/.installed -o .venv/.train EPOCHS=1 ", script, flags=re.MULTILINE
    )
    done = subprocess.run(
        ["bash", "-exc", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.full
def test_the_commands_of_tuning(checkout):
    assert "tuned shapes" in run_in_a_shell("tuning.md")


@pytest.mark.full
def test_the_commands_of_training(checkout):
    assert "VOC mAP on" in run_in_a_shell("training.md")


@pytest.mark.full
def test_the_commands_of_fit(checkout):
    run_in_a_shell("fit.md")
    assert {path.name for path in Path("pipeline").rglob("*.onnx")} == {"builtin.onnx", "sample.onnx"}


@pytest.mark.full
def test_the_commands_of_models(checkout, monkeypatch):
    """Random weights stand in for the user's, and for torchvision's published ones."""
    import torch

    from tests.rpn.test_models_torchvision import publish_random_weights

    (module,), names = blocks(CHECKOUT / "docs/models.md", "python"), {}
    Path("my_rpn.py").write_text(module)
    exec(module, names)
    torch.manual_seed(0)
    torch.save(names["Rpn"]().state_dict(), "weights.pt")
    monkeypatch.setenv("TORCH_HOME", os.getcwd())
    publish_random_weights(Path.cwd())
    assert run_in_a_shell("models.md").count("Recall of") == 3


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
