"""Imports run down the package's layers, and the light parts stay light."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import rpnprep

ROOT = Path(rpnprep.__file__).parent
LAYERS = [
    "version errors",
    "support",
    "kernels presets",
    "ops",
    "config",
    "datasets",
    "geometry store model_settings",
    "rpn",
    "stages",
    "planner reader tune",
    "executor report training",
    "api layers",
    "frameworks",
    "cli",
    "__main__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
FILES = {
    ".".join(("rpnprep", *file.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}


def imports(module):
    """Wherever they stand: in functions and under TYPE_CHECKING too."""
    names = set()
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in FILES else node.module for name in inner}
    return names & FILES.keys()


def test_there_is_no_import_circle():
    assert set(
        graphlib.TopologicalSorter({module: imports(module) for module in FILES}).static_order()
    ) == set(FILES)


def test_imports_run_down():
    for module in FILES.keys() - {"rpnprep"}:
        own = module.split(".")[1]
        for other in {name.split(".")[1] for name in imports(module)} - {own}:
            assert HEIGHT[other] < HEIGHT[own], f"{module} imports {other}"


@pytest.mark.parametrize(
    ("program", "absent"),
    [
        ("rpnprep.errors.OutputError", "numpy pydantic pyarrow numba"),
        (
            "rpnprep.ops.anchor_targets([[]], [(64, 64)], rpnprep.ops.rules()).sampled()",
            "pyarrow PIL rpnprep.config",
        ),
        (
            "from rpnprep.frameworks import detectron2, mmdet, torchvision",
            "torchvision detectron2 mmdet numpy",
        ),
        ("rpnprep.layers.nms([], 0.5)", "pyarrow PIL rpnprep.config"),
        ("import rpnprep.reader, rpnprep.api.running", "numba pandas"),
    ],
)
def test_what_is_loaded(program, absent):
    script = f"import rpnprep, sys; {program}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & {*absent.split(), "ray", "cupy", "torch", "onnxruntime"}
