"""Compile every .cu file with NVIDIA's own compiler, which needs no GPU, and read what it made."""

import ctypes
import re
from functools import cache
from importlib import metadata

import pytest

from rpnprep.kernels.cuda.source import OPTIONS, source
from tests.kernels.cuda.builds import BUILDS

ARCHITECTURES = [70, 75, 80, 86, 89, 90]
ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")
# NVRTC's own cache would leave out the report, and no file uses all of a header (warning 177).
REPORTING = ("--ptxas-options=-v", "--no-cache", "--diag-suppress=177")


@cache
def nvrtc():
    try:
        files = metadata.files("nvidia-cuda-nvrtc-cu12")
    except metadata.PackageNotFoundError:
        pytest.skip("nvidia-cuda-nvrtc-cu12 is not installed")
    return ctypes.CDLL(next(file for file in files if file.name == "libnvrtc.so.12").locate())


@cache
def compiled(name, real, architecture, options=OPTIONS):
    """The compiler's report, and the PTX."""
    program = ctypes.c_void_p()
    assert not nvrtc().nvrtcCreateProgram(
        ctypes.byref(program), source(name, real).encode(), None, 0, None, None
    )
    words = [*options, *ADDED_BY_CUPY, f"-arch=sm_{architecture}", *REPORTING]
    status = nvrtc().nvrtcCompileProgram(
        program, len(words), (ctypes.c_char_p * len(words))(*map(str.encode, words))
    )

    def read(what):
        size = ctypes.c_size_t()
        getattr(nvrtc(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        getattr(nvrtc(), f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    report, ptx = read("ProgramLog"), read("PTX")
    nvrtc().nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, report
    return report, ptx


def fusable(ptx):
    """For each kernel, the float types that it fuses, or leaves unrounded for the assembler to fuse."""
    kernels = re.findall(r"\.entry (\w+)(.*?)^\}", ptx, re.DOTALL | re.MULTILINE)
    instruction = re.compile(r"\b(?:(?:fma|mad)\.\w+|mul|add|sub)(?:\.ftz)?\.(f32|f64)\b")
    return {name: set(instruction.findall(body)) for name, body in kernels}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("name", "real"), BUILDS)
def test_compiles_without_warnings_spills_or_local_arrays(name, real, architecture):
    report, ptx = compiled(name, real, architecture)
    assert "warning" not in report.replace("nvrtc: warning: Architectures prior to", "")  # of sm_70's age
    usage = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", report)
    assert len(usage) >= ptx.count(".entry") > 0
    assert set(usage) == {("0", "0", "0")}, report


@pytest.mark.parametrize(("name", "real"), BUILDS)
def test_arithmetic_is_neither_fused_nor_approximate(name, real):
    _, ptx = compiled(name, real, 75)
    for kernel, types in fusable(ptx).items():
        assert not types, kernel
    assert not re.search(r"\bdiv\.(approx|full)", ptx)


def test_the_search_for_fused_arithmetic_finds_it_when_it_is_allowed():
    assert fusable(compiled("boxes.cu", "float", 75, options=())[1])["decode"] == {"f32", "f64"}
