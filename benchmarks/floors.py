"""The least time that a workload could take here, from the machine's measured rates."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import joblib
import numpy as np

from benchmarks.timing import warm
from benchmarks.workloads import FOLDS, Workload


@cache
def rates() -> dict[str, float]:
    """On all cores: bytes read and written in a copy, and float64 operations in a product."""
    cores = joblib.cpu_count()
    sources = np.random.default_rng(0).random((cores, 2**25 // cores))
    copies, square = np.empty_like(sources), sources.ravel()[: 2000**2].reshape(2000, 2000)
    with ThreadPoolExecutor(cores) as pool:
        copying = warm(lambda: list(pool.map(np.copyto, copies, sources)))[0]
    return {
        "bytes_per_second": 2 * sources.nbytes / copying,
        "operations_per_second": 2 * 2000**3 / warm(lambda: square @ square)[0],
    }


def floor_seconds(work: Workload, rows: int, columns: int) -> float | None:
    """The inner loops alone; None for work with no formula."""
    is_plain = work.outer is FOLDS and isinstance(work.grid, dict)
    if not is_plain or work.family in ("selection", "boosting", "generic"):
        return None
    n, m, d = 0.64 * rows, 0.16 * rows, columns
    candidates = math.prod(map(len, work.grid.values()))
    operations, moved = {
        # Distances once; the float32 matrix written once, and read once by each candidate.
        "svm": (n * n * d + 2 * n * m * d, 4 * n * n * (1 + candidates)),
        # Each of 200 trees reads sqrt(d) two-byte ranks of its distinct rows at each level.
        "forest": (0, 200 * 0.63 * n * math.log2(n) * math.sqrt(d) * 2),
        # One fold's share of X'X, and its predictions; the fold is read for each.
        "ridge": (m * d * d + 2 * m * d * candidates, 2 * 8 * m * d),
        # Ten gradients for every strength, with one pass over X for each.
        "logistic": (10 * 4 * n * d * candidates, 10 * 8 * n * d),
        # One float32 product, at twice the rate of float64.
        "neighbors": (n * m * d, 8 * (n + m) * d),
    }[work.family]
    speed = rates()
    return 25 * max(operations / speed["operations_per_second"], moved / speed["bytes_per_second"])
