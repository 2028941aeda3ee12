"""How our own time grows at ten times the rows, the columns and the candidates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import Source
from benchmarks.races import ours
from benchmarks.timing import warm
from benchmarks.workloads import WORKLOADS, strengths

_COLUMNS, _CANDIDATES = 20, 4

# A workload, the rows that it starts from, and a grid of n candidates over a fixed range.
_STARTS: dict[str, tuple[str, int, Callable[[int], dict[str, Any]]]] = {
    "SVM": ("svm-synthetic", 1000, lambda n: {"model__C": np.geomspace(0.1, 100, n)}),
    "Forest": ("forest", 2000, lambda n: {"n_estimators": np.linspace(2, 41, n).astype(int)}),
    "Ridge": ("ridge", 20_000, lambda n: {"alpha": np.geomspace(1e-2, 1e5, n)}),
    "Logistic": ("logistic", 10_000, lambda n: strengths(np.geomspace(1e-4, 1e2, n))),
    "Neighbours": ("neighbors", 2000, lambda n: {"n_neighbors": np.linspace(1, 40, n).astype(int)}),
}


def growth(source: Source, device: str) -> dict[str, Any]:
    def seconds(family: str, rows: int = 1, columns: int = 1, candidates: int = 1) -> float:
        name, start, grid = _STARTS[family]
        make = source.values if name == "ridge" else source.classes
        work = replace(WORKLOADS[name], grid=grid(_CANDIDATES * candidates))
        return warm(partial(ours, work, make(start * rows, _COLUMNS * columns), device))[0]

    return {
        family: {
            "start": f"{start:,} x {_COLUMNS}, {_CANDIDATES} candidates",
            "seconds": seconds(family),
            **{what: seconds(family, **{what: 10}) for what in ("rows", "columns", "candidates")},
        }
        for family, (_, start, _) in _STARTS.items()
    }
