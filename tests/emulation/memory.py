"""Device memory: poisoned until written, with margins that show a kernel's stray writes."""

import numpy as np

from tests.emulation.card import card

_MARGIN = 256
_MARGIN_BYTE = 0xFF  # a stray read of a float gives NaN
_POISON_INTEGER = -91  # not 0 or -1, which a kernel may have meant to write


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total=0, limit=0):
        super().__init__(size, total, limit)

    def __str__(self):
        return f"Out of memory allocating {self.args[0]:,} bytes"


class _Allocation(np.ndarray):
    """The bytes of one array, between two margins."""


def allocate(shape, dtype=float, order="C"):
    dtype = np.dtype(dtype)
    check_dtype(dtype)
    size = np.broadcast_to(np.zeros((), dtype), shape).nbytes
    if size > card.free_bytes:
        raise OutOfMemoryError(size)
    allocation = _Allocation(size + 2 * _MARGIN, np.uint8)
    allocation[:_MARGIN] = allocation[-_MARGIN:] = _MARGIN_BYTE
    array = np.ndarray(shape, dtype, allocation, _MARGIN, order=order)
    array[...] = np.nan if dtype.kind in "fc" else np.array(_POISON_INTEGER).astype(dtype)
    return array


def allocate_copy(source):
    fortran = source.flags.f_contiguous and not source.flags.c_contiguous
    array = allocate(source.shape, source.dtype, "F" if fortran else "C")
    array[...] = source
    return array


def check_dtype(dtype):
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise ValueError(f"Unsupported dtype {dtype}: device arrays hold plain numbers")


def margins_intact(array):
    """True also for the results of array operations, which have no margins."""
    while isinstance(array, np.ndarray):
        if isinstance(array, _Allocation):
            return array[:_MARGIN].min() == array[-_MARGIN:].min() == _MARGIN_BYTE
        array = array.base
    return True
