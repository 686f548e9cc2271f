"""Compile CUDA source with g++, once for each content, whichever test process asks first."""

import hashlib
import os
import re
import subprocess
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
CACHE = HERE.parent.parent / "build" / "host_cuda"
COMMON = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fcf-protection=none", "-Wall", "-Werror"]
KERNEL = ["-ffp-contract=off", "-fno-strict-aliasing", "-Wno-unknown-pragmas", "-Wno-unused-function"]
SANITIZE = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

STRUCT = re.compile(r"^struct (?:alignas\(\d+\) )?(\w+) \{(.*?)\};", re.MULTILINE | re.DOTALL)
KERNEL_NAME = re.compile(r"^KERNEL\((\w+)(?:, \d+)?\)\s+(\w+)\(", re.MULTILINE)


def sanitizing():
    """Kernels are built with the sanitizers when Python runs under AddressSanitizer."""
    return "libasan" in os.environ.get("LD_PRELOAD", "")


def library(code):
    """The shared library that holds the kernels of `code`."""
    scheduler = _compile('#include "scheduler.cpp"\n', ["-O2", "-c"], ".o")
    text = f'#include "device.h"\n{code}\n#include "export.h"\n{_exports(code)}'
    options = ["-O1", *SANITIZE] if sanitizing() else ["-O2"]
    return _compile(text, [*options, *KERNEL, "-shared", str(scheduler)], ".so")


def _exports(code):
    code, lines = re.sub(r"//.*", "", code), []
    for name, body in STRUCT.findall(code):
        visits = "".join(f'visit("{member}", it.{member}); ' for member in re.findall(r"(\w+)[,;]", body))
        lines.append(f"template <class Visit> void for_each_member({name}& it, Visit visit) {{ {visits}}}")
    lines += [f"EXPORT_KERNEL({name}, {threads})" for threads, name in KERNEL_NAME.findall(code)]
    return "\n".join(lines) + "\n"


def _compile(text, options, suffix):
    support = [path.read_text() for path in sorted([*HERE.glob("*.h"), *HERE.glob("*.cpp")])]
    digest = hashlib.sha256(repr([text, options, COMMON, support]).encode()).hexdigest()[:24]
    target = CACHE / f"{digest}{suffix}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            partial = target.with_suffix(".partial")
            command = ["g++", *COMMON, *options, f"-I{HERE}", "-o", str(partial), "-x", "c++", "-"]
            environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
            done = subprocess.run(command, input=text, text=True, capture_output=True, env=environment)
            if done.returncode:
                raise RuntimeError(f"g++ failed:\n{done.stderr}")
            partial.rename(target)
    return target
