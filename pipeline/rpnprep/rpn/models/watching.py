"""Watch a Python model load and run, to learn what it depends on.

Python reports every file that it opens. Compiled readers, such as safetensors', report nothing, so a file
that the model's code only names counts too.
"""

import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

FILE, FOLDER, VARIABLE = "file:", "folder:", "variable:"  # how a dependency's name starts

# A new release of these is not a new model. Nor does it count what they import.
FRAMEWORKS = {"torch", "torchvision", "numpy", "cupy", "jax", "tensorflow", "onnxruntime", "rpnprep"}
OURS = f"{Path(__file__).parents[2]}/"
PYTHON = tuple({f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")})
SYSTEM = re.compile(r"/(proc|sys|dev(?!/shm/)|etc|lib|usr/lib|usr/share)/")  # /dev/shm holds users' files
INSTALLED = re.compile(r".*/(?:site|dist)-packages/(?:__pycache__/)?([^/.]*)")
KERNEL_CACHES = {"__pycache__", ".cupy", ".nv", ".triton"}
# These differ between the workers of one run.
MACHINE_VARIABLES = ("CUDA_", "NVIDIA_", "OMP_", "RAY_", "SLURM_", "HOME", "TMPDIR")
PROBES = {"exists", "isfile", "is_file"}
WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND  # not "r+", which is how NumPy maps a file

_watches: list["Watch"] = []
_opened: list[set[Path]] = []


class Watch:
    """`package` is the top-level one that holds the model."""

    def __init__(self, package: str) -> None:
        self._packages = {package}  # the installed ones that are the model's
        self._found: set[str] = set()
        self._written: set[str] = set()
        self._created: set[str] = set()
        self._code: set[str] = set()

    @property
    def dependencies(self) -> list[str]:
        """Leaves out what the model writes to, such as its log."""
        return sorted(self._found - self._written)

    @property
    def created_an_input(self) -> bool:
        """Whether it made a file that a later load may only read, such as weights fetched on first use."""
        return any(os.path.isfile(name.removeprefix(FILE)) for name in self._created & self._found)

    def forget_writes(self) -> None:
        self._written.clear()

    @contextmanager
    def watching(self) -> Iterator[None]:
        _listen()
        profiler = sys.getprofile()
        _watches.append(self)
        sys.setprofile(self._on_call)
        try:
            yield
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            _watches.remove(self)

    def on_event(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        path = arguments[1] if event == "import" else arguments[0]  # an import has one if it is compiled
        if not isinstance(path, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(path))
        if event == "open" and arguments[2] & WRITING:
            self._written.add(FILE + path)
            if not os.path.exists(path):
                self._created.add(FILE + path)
        elif event in ("os.listdir", "os.scandir"):
            if "importlib" not in caller.f_code.co_filename:
                self._note(FOLDER, path, caller)
        elif path.endswith(".pyc") and "__pycache__" in path:
            with suppress(ValueError, OSError):
                # Python trusts bytecode whose source has kept its size and mtime. It now reads the source.
                if self._note(FILE, source_from_cache(path), caller) and not _installed_in(path):
                    os.remove(path)
        elif os.path.isfile(path) or event == "open":
            self._note(FILE, path, caller)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        code, back = frame.f_code, frame.f_back
        if event == "c_call" and code.co_filename in self._code:
            named = (frame.f_globals.get(name) for name in code.co_names)
            self._note_named([*frame.f_locals.values(), *code.co_consts, *named], frame)
        elif event != "call" or back is None:
            return
        elif code.co_name in PROBES and code.co_argcount:
            if isinstance(path := frame.f_locals.get(code.co_varnames[0]), str | Path) and not os.path.isdir(
                path
            ):
                self._note(FILE, os.path.abspath(path), frame)
        elif code.co_name == "__getitem__" and frame.f_globals is vars(os):
            self._note_variable(frame.f_locals["key"], frame)
        elif back.f_code.co_filename in self._code:
            self._note_named(list(frame.f_locals.values()), frame)

    def _note_named(self, values: list[Any], frame: FrameType) -> None:
        for value in values:
            with suppress(AttributeError):  # a Path whose __init__ has yet to run
                if issubclass(type(value), str | Path) and os.path.isfile(value):
                    self._note(FILE, os.path.abspath(value), frame)

    def _note_variable(self, key: str, frame: FrameType) -> None:
        reader = next(_callers(frame), "")
        if reader in self._code and not _installed_in(reader) and not key.startswith(MACHINE_VARIABLES):
            self._found.add(VARIABLE + key)

    def _note(self, kind: str, path: str, frame: FrameType) -> bool:
        """Whether the path is the model's."""
        if package := _installed_in(path):
            if package not in FRAMEWORKS and next(_callers(frame), "") in self._code:
                self._packages.add(package)
            if package not in self._packages:
                return False
        elif _is_library(path) or self._library_is_loading(frame):
            return False
        self._found.add(kind + path)
        if path.endswith(".py"):
            self._code.add(path)
        return True

    def _library_is_loading(self, frame: FrameType | None) -> bool:
        while frame and not frame.f_code.co_filename.startswith(OURS):
            if frame.f_code.co_name == "<module>":
                return frame.f_code.co_filename not in self._code
            frame = frame.f_back
        return False


@contextmanager
def opened_files() -> Iterator[set[Path]]:
    """The real paths of the files that Python opens within the block, once that has ended."""
    _listen()
    named: set[Path] = set()
    _opened.append(named)
    real: set[Path] = set()
    try:
        yield real
    finally:
        _opened.pop()
        real.update(path.resolve() for path in named)


def own_modules() -> dict[str, str]:
    """The source file of each module in this process that is no library's."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())
    }
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and not _is_library(file)
        if name.partition(".")[0] not in {"__main__", *FRAMEWORKS}
    }


def forget_modules(dependencies: Collection[str]) -> None:
    """Those that a model imported, so that it, or another model, imports them anew."""
    for name, file in own_modules().items():
        if FILE + file in dependencies:
            del sys.modules[name]


def _is_library(path: str) -> bool:
    """Whether this file belongs to Python, the system or an installed package."""
    cached = not KERNEL_CACHES.isdisjoint(path.split("/"))
    return cached or path.startswith((OURS, *PYTHON)) or bool(SYSTEM.match(path) or _installed_in(path))


def _installed_in(path: str) -> str:
    """The top-level package of a file that pip installed; else empty."""
    match = INSTALLED.match(path)
    return match[1] if match else ""


def _callers(frame: FrameType | None) -> Iterator[str]:
    """The files of the running code, innermost first, less Python's own."""
    while frame:
        file = frame.f_code.co_filename
        if _installed_in(file) or not file.startswith(("<frozen", *PYTHON)):
            yield file
        frame = frame.f_back


@cache
def _listen() -> None:
    """Once, since a hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _opened and event == "open" and isinstance(arguments[0], str | os.PathLike):
            _opened[-1].add(Path(arguments[0]))
        if _watches and event in ("open", "import", "os.listdir", "os.scandir"):
            _watches[-1].on_event(event, arguments, sys._getframe(1))

    sys.addaudithook(hook)
