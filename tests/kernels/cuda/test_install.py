"""What make installs on a machine with a GPU, and what the real CuPy makes of our source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]

# With no driver, CuPy cannot ask for the card's architecture, or load what it has compiled.
COMPILE = """
import sys
from unittest import mock
import cupy
from cupy.cuda import compiler
from rpnprep.kernels import cuda
from rpnprep.kernels.cuda.source import OPTIONS, source
from tests.kernels.cuda.builds import BUILDS

assert cuda.count_gpus() or "finds no NVIDIA driver" in cuda.why_no_gpu(), cuda.why_no_gpu()
import rpnprep.kernels.cuda.table, rpnprep.rpn.models.cuda_graph

# CuPy's own element-wise kernels include these, and so the runtime's headers.
own = '#include <cupy/carray.cuh>\\n#include <cuda_fp16.h>\\nextern "C" __global__ void own() {}'
compiler._get_arch_for_options_for_nvrtc = compiler._get_arch_for_options_for_nvrtc.__wrapped__
compiler.function = loader = mock.Mock()
headers = {"use_bundled_headers": True, "use_toolkit_headers": True}
for code in [*(source(*build) for build in BUILDS), own]:
    compiler._compile_module_with_cache(code, OPTIONS, arch=sys.argv[1], **headers)
assert [call.args[0][:4] for call in loader.Module().load.mock_calls] == [b"\\x7fELF"] * (len(BUILDS) + 1)
print("compiled for CUDA", cupy.cuda.nvrtc.getVersion()[0])
"""


def make(folder, driver, cards, *arguments):
    """In `folder`, on a machine whose nvidia-smi shows this CUDA version and these compute capabilities."""
    smi = folder / "nvidia-smi"
    shown = f"echo '| NVIDIA-SMI 580.1   Driver Version: 580.1   CUDA Version: {driver} |'"
    smi.write_text(f'#!/bin/sh\nif [ "$1" ]; then printf "%s\\n" {cards}; else {shown}; fi\n' * bool(driver))
    smi.chmod(0o755)
    for name in "Makefile", ".python-version", "pyproject.toml", "constraints.txt", "README.md", "pipeline":
        if not (folder / name).exists():
            (folder / name).symlink_to(CHECKOUT / name)
    env = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    env["PATH"] = f"{folder}{os.pathsep}{env['PATH']}"
    done = subprocess.run(["make", *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def requirements(printed):
    """Of each pip command that make printed."""
    return [
        line.partition("--editable ")[2].strip() for line in printed.splitlines() if "pip install" in line
    ]


@pytest.mark.parametrize(
    ("driver", "cards", "plain", "with_torch"),
    [
        ("", "", "'.'", "'.[train]'"),
        ("11.8", "8.0", "'.'", "'.[train]'"),
        ("12.4", "8.0", "'.[cuda12]'", "'.[cuda12,train]' 'torch<2.11'"),
        ("13.0", "9.0 7.5", "'.[cuda13]'", "'.[cuda13,train]'"),
        ("13.0", "12.0", "'.[cuda13]'", "'.[cuda13,train]'"),
        ("13.0", "9.0 7.0", "'.[cuda12]'", "'.[cuda12,train]' 'torch<2.11'"),
    ],
)
def test_the_extra_fits_the_driver_and_the_cards(tmp_path, driver, cards, plain, with_torch):
    assert requirements(make(tmp_path, driver, cards, "-n", ".venv/.train")) == [plain, with_torch]


def test_an_installed_cupy_is_kept_without_a_driver_and_removed_for_the_other(tmp_path):
    (tmp_path / ".venv/lib/python3/site-packages/cupy_cuda12x-14.3.0.dist-info").mkdir(parents=True)
    assert requirements(make(tmp_path, "", "", "-n", ".venv/.train"))[1] == "'.[cuda12,train]' 'torch<2.11'"
    assert "uninstall --yes cupy-cuda12x &&" in make(tmp_path, "13.0", "9.0", "-n", "install")


def test_openvino_comes_without_its_telemetry(tmp_path):
    installs = [line for line in make(tmp_path, "", "", "-n", "bench").splitlines() if "pip install" in line]
    assert all("--constraint constraints.txt" in line for line in installs)
    assert ["--no-deps" in line for line in installs if "openvino" in line] == [True]


def test_gpu_check_never_falls_back_on_the_stand_in(tmp_path):
    assert "export RPNPREP_TEST_GPU" in (CHECKOUT / "Makefile").read_text()
    env = os.environ | {"RPNPREP_TEST_GPU": "1", "CUDA_VISIBLE_DEVICES": ""}
    test = "tests/kernels/cuda/test_start.py::test_with_a_gpu"
    done = subprocess.run([sys.executable, "-m", "pytest", test], cwd=CHECKOUT, env=env, capture_output=True)
    assert (done.returncode, b"RPNPREP_TEST_GPU is set, but" in done.stdout) == (1, True)


def assert_compiles(folder, card, major, first=""):
    script = [folder / ".venv/bin/python", "-c", first + COMPILE, card.replace(".", "")]
    env = os.environ | {"CUPY_CACHE_IN_MEMORY": "1"}
    done = subprocess.run(script, cwd=CHECKOUT, env=env, capture_output=True, text=True)
    assert done.stdout == f"compiled for CUDA {major}\n", done.stderr


@pytest.fixture
def checkout(tmp_path):
    """pytest would keep the gigabytes that are installed here."""
    yield tmp_path
    shutil.rmtree(tmp_path / ".venv", ignore_errors=True)


on_both_drivers = pytest.mark.parametrize(
    ("driver", "card", "major"), [("12.4", "7.0", 12), ("13.0", "9.0", 13)]
)


@pytest.mark.full
@on_both_drivers
def test_the_real_cupy_compiles_every_kernel(checkout, driver, card, major):
    make(checkout, driver, card, f"PYTHON={sys.executable}", "install")
    assert_compiles(checkout, card, major)


@pytest.mark.full
@pytest.mark.skipif(
    not os.environ.get("RPNPREP_TEST_INSTALLS"), reason="installs 8 GB; set RPNPREP_TEST_INSTALLS"
)
@on_both_drivers
def test_it_still_does_after_every_other_install(checkout, driver, card, major):
    make(checkout, driver, card, f"PYTHON={sys.executable}", ".venv/.test", ".venv/.bench", ".venv/.train")
    assert_compiles(checkout, card, major)
    assert_compiles(checkout, card, major, first="import torch\n")  # which loads CUDA libraries of its own
    python = checkout / ".venv/bin/python"
    subprocess.run([python, "-m", "pip", "check"], check=True)
    subprocess.run([python, "-c", f"import torch; assert torch.version.cuda[:2] == '{major}'"], check=True)
