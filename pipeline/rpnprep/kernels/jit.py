"""How the project compiles Numba functions, and the bit sets that several of them use."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import xxhash
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from rpnprep.support.arrays import Array
from rpnprep.support.cache import cache_dir, temporary_cache
from rpnprep.support.file_locks import file_lock, has_file_locks

Function = TypeVar("Function", bound=Callable[..., Any])
log = logging.getLogger(__name__)


def _source_digest() -> str:
    package = Path(__file__).parent.parent
    patterns = ("kernels/jit.py", "kernels/interface.py", "kernels/*/*.py")
    files = sorted(path for pattern in patterns for path in package.glob(pattern))
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in files))


def _cache_folder() -> Path | None:
    """One that can be written and locked: Numba's cache is not safe among processes without a lock."""
    for root in cache_dir, temporary_cache:
        with suppress(OSError):
            # Numba only notices edits to a function's own file, not to what it calls. A folder named after
            # all the sources never serves stale code, and also works when the package is read-only.
            folder = root() / "kernels" / _source_digest()
            folder.mkdir(parents=True, exist_ok=True)
            if has_file_locks(folder):
                return folder
    return None


_CACHE = _cache_folder()

# Kernels allocate nothing, so they can do without Numba's atomic reference counts. No fastmath:
# results must not depend on fused or reordered arithmetic.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, once per machine."""
    if _CACHE is None:
        return cast(Function, numba.njit(**_OPTIONS)(function))
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_CACHE)
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba found no folder in which it could make a file
        return cast(Function, numba.njit(**_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = usual
    compile_or_load = dispatcher.compile
    lock = _CACHE / f"{function.__module__}.{function.__name__}.lock"

    def in_turn(signature: Any) -> Any:
        """Of workers that start together, the first compiles and the others load its result."""
        with global_compiler_lock:  # first, as Numba's start-up is not safe among threads
            dispatcher.targetctx.refresh()  # that start-up is slow, and needs no turn
            try:
                with file_lock(lock):
                    return compile_or_load(signature)
            except OSError as error:
                _warn_once(error.strerror)
                dispatcher._cache.disable()
                return compile_or_load(signature)

    dispatcher.compile = in_turn
    return cast(Function, dispatcher)


@cache
def _warn_once(cause: str) -> None:
    log.warning("compiled kernels cannot be kept in %s, so each run compiles them: %s", _CACHE, cause)


def inline(function: Function) -> Function:
    """Compile a function that only kernels call, into them."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def _lowest_bit(context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(numba.boolean, False))

    return numba.int64(numba.int64), generate


lowest_bit: Callable[[int], int] = intrinsic(_lowest_bit)  # its position in an int64; 64 if there is none


def _on_stack(context: Any, kind: Any, shape: Any) -> Any:
    sides = [side.literal_value for side in getattr(shape, "types", [shape])]
    result = numba.types.Array(kind.dtype, len(sides), "C")
    like = np.empty(sides, kind.dtype.name)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), like.size)
        data.align = 64  # so that no vector straddles two cache lines
        shape, strides = ([cgutils.intp_t(n) for n in each] for each in (like.shape, like.strides))
        array = context.make_array(result)(context, builder)
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=like.itemsize, meminfo=None
        )
        return array._getvalue()

    return result(kind, shape), generate


# Like `np.empty` with a constant shape, for an array that lives until its function returns.
on_stack: Callable[[Any, Any], Array] = intrinsic(prefer_literal=True)(_on_stack)

unsigned: Callable[[Any], Any] = (
    np.uint64
)  # for an index that is never negative: Numba then skips its test for one
as_int: Callable[[Any], int] = cast(
    Any, np.int64
)  # Numba compiles a step anew for each literal or narrow type


def bit_set(size: int, *copies: int) -> Array:
    """An empty set, or several, with room for range(size)."""
    return np.zeros((*copies, size // 64 + 1), np.int64)


@inline
def add(bits: Array, member: int) -> None:
    bits[unsigned(member >> 6)] |= 1 << (member & 63)


@inline
def has(bits: Array, member: int) -> int:
    return (bits[unsigned(member >> 6)] >> (member & 63)) & 1
