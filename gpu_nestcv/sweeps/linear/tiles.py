"""Read rows a few at a time, so that they stay in the cache and no large copy is made."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpu_nestcv.backend import Array, Device
from gpu_nestcv.sweeps.base import Resources, Rows

# Fixed, and not taken from the memory budget: the order of a sum must not depend on that.
_TILE_BYTES = {"cpu": 400 * 2**10, "cuda": 64 * 2**20}
_MIN_TILE_ROWS = 128


def tile_rows(width: int, device: Device) -> int:
    """The length of a tile whose rows have `width` float64 values."""
    return max(_MIN_TILE_ROWS, _TILE_BYTES[device] // (8 * width) // 16 * 16)


def count(rows: Rows) -> int:
    return len(rows.table if rows.index is None else rows.index)


def read(rows: Rows, which: slice | Array) -> Array:
    """Some of the rows, in float64. It may be a view of the table: never write to it."""
    values = rows.table[which] if rows.index is None else rows.table.take(rows.index[which], axis=0)
    return values.astype(np.float64, copy=False)


def tiles(rows: Rows, length: int, resources: Resources) -> Iterator[tuple[slice, Array]]:
    """Consecutive tiles, each with its place among the rows."""
    for start in range(0, count(rows), length):
        resources.raise_if_stopped()
        place = slice(start, start + length)
        yield place, read(rows, place)
