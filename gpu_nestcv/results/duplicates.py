"""Count the test rows that their model has already seen, cell for cell and with the same label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.splits import Split
from gpu_nestcv.results.cells import as_table, column_blocks, read_cells, widest_block

_SAMPLE_ROWS = 500
_SPARSE_ROWS_AT_ONCE = 2**14


def duplicates_across(data: Dataset, splits: Sequence[Split]) -> int:
    """Zero if the columns have so few values that chance explains the copies."""
    table = as_table(data.X)
    rows, prints = _repeated_rows(table, data.targets)
    if (
        not len(rows)
        or _share_repeated_by_chance(table, data.targets) > len(rows) / data.n_rows / 2
    ):
        return 0
    twins = np.zeros(data.n_rows, np.intp)  # equal rows share a number; 0 is a row with no copy
    twins[rows] = 1 + pd.factorize(prints)[0]
    is_seen = np.zeros(data.n_rows, bool)
    for split in splits:
        train, test = split.rows()
        is_trained = np.bincount(twins[train], minlength=len(rows) + 1) > 0
        is_trained[0] = False
        is_seen[test] |= is_trained[twins[test]]
    return int(is_seen.sum())


def _repeated_rows(table: Any, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a copy, and a 64-bit fingerprint of each.

    A row drops out as soon as the columns read so far make it unique, which for measurements is
    after the first two.
    """
    generator = np.random.default_rng(0)
    if sparse.issparse(table):
        table = _projected(table, generator)
    rows, prints = np.arange(len(targets)), _hashes(targets[:, None], generator)
    start = 0
    while len(rows) and start < table.shape[1]:
        stop = 2 * start + 2
        width = widest_block(len(rows))
        for first in range(start, min(stop, table.shape[1]), width):
            cells = read_cells(table, rows, slice(first, min(first + width, stop)))
            prints += _hashes(cells, generator)
        ordered = np.sort(prints)
        has_copy = pd.Series(prints).isin(ordered[1:][ordered[1:] == ordered[:-1]]).to_numpy()
        rows, prints, start = rows[has_copy], prints[has_copy], stop
    return rows, prints


def _projected(table: Any, generator: np.random.Generator) -> np.ndarray:
    """One number for each sparse row. Only equal rows get equal numbers."""
    direction = generator.uniform(1, 2, table.shape[1])
    starts = range(0, table.shape[0], _SPARSE_ROWS_AT_ONCE)
    parts = (table[start : start + _SPARSE_ROWS_AT_ONCE].sorted_indices() for start in starts)
    sums = np.concatenate([part @ direction for part in parts])
    return np.where(np.isfinite(sums), sums, generator.random(len(sums)))[:, None]


def _hashes(cells: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    bits = np.add(cells, 0.0, dtype=np.float64).view(np.uint64)  # adding zero turns -0.0 into 0.0
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= generator.integers(2**64, size=bits.shape[1], dtype=np.uint64) | np.uint64(1)
    return bits.sum(axis=1)


def _share_repeated_by_chance(table: Any, targets: np.ndarray) -> float:
    """The share of rows that would have a copy if the columns were independent."""
    n_rows = len(targets)
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _SAMPLE_ROWS), replace=False)
    if sparse.issparse(table):
        table, rows = table[rows], np.arange(len(rows))
        table = table[:, np.unique(table.indices)]
    expected_copies = float(n_rows - 1)
    for columns in column_blocks(table, len(rows)):
        expected_copies *= _match_chances(read_cells(table, rows, columns)).prod()
        if expected_copies < 1e-6:
            break
    return float(-np.expm1(-expected_copies))


def _match_chances(cells: np.ndarray) -> np.ndarray:
    """For each column, the chance that two different rows have the same value in it."""
    ordered = np.sort(np.nan_to_num(cells, nan=np.inf), axis=0)
    place = np.arange(1, len(cells))[:, None]
    run_starts = np.maximum.accumulate(np.where(ordered[1:] == ordered[:-1], 0, place), axis=0)
    return (place - run_starts).sum(axis=0) / place.sum()
