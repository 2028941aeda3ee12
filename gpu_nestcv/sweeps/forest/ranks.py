"""Turn each column into ranks, from the training rows alone. They serve every forest of a split."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpu_nestcv.backend import Array
from gpu_nestcv.sweeps.base import Resources, Rows
from gpu_nestcv.sweeps.forest.settings import Unfaithful

_TIE = np.float32(1e-7)  # scikit-learn never cuts between values as close as this
_CELLS_AT_ONCE = 2**20
_SCRATCH_BYTES_PER_CELL = 64


class Ranked(NamedTuple):
    """The first fields of the kernels' `Forest`, where they are described."""

    ranks: Array
    lows: Array
    highs: Array
    common: Array
    queries: Array


def ranked_bytes(rows: int, eval_rows: int, columns: int) -> int:
    return columns * (12 * rows + 4 * eval_rows + 4)


def ranking_scratch_bytes(rows: int, eval_rows: int, columns: int) -> int:
    cells = (rows + eval_rows) * min(columns, _columns_at_once(rows + eval_rows))
    return _SCRATCH_BYTES_PER_CELL * cells


def rank_columns(train: Rows, evaluation: Rows, resources: Resources) -> Ranked:
    xp = resources.backend.xp
    rows, columns = len(train), train.table.shape[1]
    is_short = rows < 2**16 and not resources.backend.is_cuda  # twice as many fit a core's cache
    ranked = Ranked(
        ranks=xp.empty((columns, rows), np.uint16 if is_short else np.uint32),
        lows=xp.zeros((columns, rows), np.float32),
        highs=xp.zeros((columns, rows), np.float32),
        common=xp.empty(columns, np.uint32),
        queries=xp.empty((columns, len(evaluation)), np.float32),
    )
    step = _columns_at_once(rows + len(evaluation))
    for start in range(0, columns, step):
        resources.raise_if_stopped()
        some = slice(start, start + step)
        part = Ranked(*(array[some] for array in ranked))
        part.queries[...] = _read_columns(xp, evaluation, some)
        _rank(xp, _read_columns(xp, train, some), part)
    return ranked


def _columns_at_once(rows: int) -> int:
    return max(1, _CELLS_AT_ONCE // rows)


def _read_columns(xp: Any, rows: Rows, columns: slice) -> Array:
    """Shape (columns, rows). scikit-learn's trees see float32, whatever they are given."""
    values = rows.table[:, columns] if rows.index is None else rows.table[rows.index, columns]
    with np.errstate(over="ignore"):
        values = xp.ascontiguousarray(values.T, dtype=np.float32)
    if not bool(xp.isfinite(values).all()):
        raise Unfaithful("X holds a value too large for float32")
    return values


def _argsort(xp: Any, values: Array) -> Array:
    """Along rows of float32. Sorting (value, position) as one integer is several times faster."""
    bits = values.view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)  # in the order of the floats
    keys <<= 32
    keys |= xp.arange(values.shape[1])
    return xp.sort(keys, axis=1) & 0xFFFFFFFF


def _rank(xp: Any, values: Array, out: Ranked) -> None:
    columns, rows = values.shape
    offsets = xp.arange(columns)[:, None] * rows
    order = (_argsort(xp, values) + offsets).ravel()
    ordered = values.ravel()[order].reshape(columns, rows)
    opens = xp.ones((columns, rows), bool)
    opens[:, 1:] = ordered[:, 1:] > ordered[:, :-1] + _TIE
    ranks = xp.cumsum(opens, axis=1, dtype=out.ranks.dtype) - 1
    out.ranks.reshape(-1)[order] = ranks.ravel()
    # A rank that most rows share is the median. A zero that many share is often the least.
    mostly_least = ranks[:, rows // 8] == 0
    mostly_middle = ranks[:, rows // 4] == ranks[:, rows // 2]
    out.common[...] = xp.where(mostly_least & ~mostly_middle, 0, ranks[:, rows // 2])

    starts = xp.flatnonzero(opens)
    ends = xp.concatenate([starts[1:], xp.full(1, columns * rows, starts.dtype)])
    lows, highs = ordered.ravel()[starts], ordered.ravel()[ends - 1]
    # Ties chain up. Small nodes of scikit-learn's see gaps within a long chain, and ours do not.
    if bool(((highs > lows + 10 * _TIE) & (ends - starts > rows // 10)).any()):
        raise Unfaithful("a column's values are less than 1e-7 apart; scale it up")
    cells = ranks.ravel()[starts] + starts // rows * rows
    out.lows.reshape(-1)[cells] = lows
    out.highs.reshape(-1)[cells] = highs
