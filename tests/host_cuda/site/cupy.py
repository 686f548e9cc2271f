"""With this folder on PYTHONPATH, `import cupy` gives the stand-in in every process, Ray's workers too.

HOST_CUDA_CARDS lists the machine's cards by their condition. A process that begins to use one leaves a
file in the folder HOST_CUDA_USES.
"""

import os
import sys
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from tests.host_cuda import fake_cupy, memory, module

CARDS, USES = os.environ["HOST_CUDA_CARDS"].split(), Path(os.environ["HOST_CUDA_USES"])
runtime, held = fake_cupy.cuda.runtime, []


def visible():
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return range(len(CARDS)) if listed is None else [int(each) for each in listed.split(",") if each]


@cache
def card():
    """As with CUDA, a process stays with the card that it first uses."""
    number = visible()[0]
    if CARDS[number] == "full":
        raise memory.CUDARuntimeError(2)
    if CARDS[number] == "exclusive":
        held.append(FileLock(USES.parent / f"card-{number}.lock", blocking=False))
        try:
            held[-1].acquire()
        except Timeout:
            raise memory.CUDARuntimeError(46) from None
    (USES / f"{number}-{os.getpid()}").touch()
    return number


def launch(kernel, *arguments, usual=module.RawKernel.__call__):
    assert card() == visible()[0], "this worker has since been granted another card"
    condition, frame, in_a_shard = CARDS[card()], sys._getframe(), False
    while frame := frame.f_back:
        in_a_shard |= frame.f_code.co_name == "run_task"
    if condition == "old":
        raise RuntimeError("nvrtc: error: invalid value for --gpu-architecture")
    if condition == "failing" and in_a_shard:
        raise memory.CUDARuntimeError(700)
    if condition == "crashing" and in_a_shard:
        os.abort()
    if not (condition == "wrong" and kernel._name == "label_marked"):
        usual(kernel, *arguments)


if visible() and CARDS[visible()[0]] == "uninstalled":
    raise ModuleNotFoundError("No module named 'cupy'", name="cupy")
module.RawKernel.__call__ = launch
runtime.getDeviceCount = lambda: len(visible())
runtime.getDeviceProperties = lambda device: {"name": f"stand-in {card()}".encode()}
runtime.memGetInfo = lambda: ((3 << 29 if CARDS[card()] == "small" else 1 << 36), 1 << 36)
sys.modules["cupy"] = fake_cupy
