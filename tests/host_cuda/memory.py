"""The stand-in's device memory, pinned memory and streams. New memory is poisoned."""

import ctypes
import weakref

import numpy as np

POISON = 0xCD  # a large negative number, as a float or as an integer

_libc = ctypes.CDLL(None)
_pinned = weakref.WeakValueDictionary()  # by address


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA status {status}")
        self.status = status


class CUDADriverError(CUDARuntimeError):
    pass


class Pool:
    """Counts as CuPy's pool does: memory that is given back stays held until `free_all_blocks`."""

    def __init__(self):
        self._used = self._total = self._limit = 0

    def allocate(self, size):
        """A ctypes array of exactly this size, so that AddressSanitizer sees any overrun."""
        if self._limit and self._used + size > self._limit:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        address = ctypes.c_void_p()
        if _libc.posix_memalign(ctypes.byref(address), ctypes.c_size_t(256), ctypes.c_size_t(size)):
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        ctypes.memset(address, POISON, size)
        self._used += size
        self._total = max(self._total, self._used)
        block = type("Block", (ctypes.c_uint8 * size,), {}).from_address(address.value)
        weakref.finalize(block, self._release, address, size)
        return block

    def _release(self, address, size):
        ctypes.memset(address, POISON, size)
        _libc.free(address)
        self._used -= size

    def free_all_blocks(self):
        self._total = self._used

    def set_limit(self, size):
        self._limit = size

    def used_bytes(self):
        return self._used

    def total_bytes(self):
        return self._total


device_pool, pinned_pool = Pool(), Pool()


class Stream:
    """Kernels run at once, but an asynchronous copy is only complete after `synchronize`.

    A copy on any stream but the current one does not even start until something waits for it.
    """

    def __init__(self, non_blocking=False):
        self.pending, self.held = [], []

    def record(self):
        """An event is the copies that come before it."""
        return list(self.held)

    def wait_event(self, event):
        for start in event:
            start()

    def synchronize(self):
        held, pending, self.held, self.pending = self.held, self.pending, [], []
        for step in held + pending:
            step()


stream = Stream()


def alloc(size):
    return MemoryPointer(np.frombuffer(device_pool.allocate(size), np.uint8))


def alloc_pinned_memory(size):
    block = pinned_pool.allocate(size)
    block.ptr = ctypes.addressof(block)
    _pinned[block.ptr] = block
    return block


def _pinned_bytes(address, size):
    for start, block in list(_pinned.items()):
        if start <= address and address + size <= start + len(block):
            return np.frombuffer(block, np.uint8, size, address - start)
    raise RuntimeError("an asynchronous copy's host memory is not pinned, or was freed before it finished")


class MemoryPointer:
    def __init__(self, following):
        self.following = following  # the bytes from here to the end of the allocation
        self.ptr = following.ctypes.data

    def __add__(self, offset):
        return MemoryPointer(self._first(offset, skip=True))

    def _first(self, size, skip=False):
        if size > len(self.following):
            raise RuntimeError("past the end of a device allocation")
        return self.following[size:] if skip else self.following[:size]

    def memset_async(self, value, size):
        self._first(size)[:] = value

    def copy_from_host_async(self, address, size, on=stream):
        sent, target = _pinned_bytes(_plain_int(address), size).copy(), self._first(size)
        if on is stream:
            target[:] = sent
        else:
            on.held.append(lambda: np.copyto(target, sent))

        def finish():
            if not np.array_equal(_pinned_bytes(address, size), sent):
                raise RuntimeError("host memory was changed while it was being copied")

        on.pending.append(finish)

    def copy_to_host_async(self, address, size):
        _pinned_bytes(_plain_int(address), size)
        sent = self._first(size).copy()
        stream.pending.append(lambda: np.copyto(_pinned_bytes(address, size), sent))


def _plain_int(address):
    if not isinstance(address, int):
        raise TypeError(f"CuPy takes a host address as an int, not as {type(address)}")
    return address
