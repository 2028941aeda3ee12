"""Read scikit-learn's parameters, and sort the models of a problem into the forests they need."""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpu_nestcv.kernels.cpu.forest import UNLIMITED


class Unfaithful(Exception):
    """Our forest would not be scikit-learn's here. The message says why."""


@dataclass(frozen=True)
class Growth:
    """All that decides the trees. Models that agree on it read one forest."""

    seed: int
    entropy: bool
    max_features: int
    min_leaf: int
    bootstrap: bool
    max_samples: int | float | None
    max_samples_is_count: bool  # 1 and 1.0 are equal, and do not mean the same
    class_weight: Hashable  # None, a name, or the items of a dict


@dataclass(frozen=True)
class Group:
    """One forest, and how each of its models reads it."""

    growth: Growth
    readings: np.ndarray  # (first tree, end tree, max_depth, min_samples_split)
    readers: dict[int, int]  # model to its last reading; those before it, back to tree 0, add to it

    @property
    def trees(self) -> int:
        return int(self.readings[:, 1].max())


def group_models(models: Sequence[Any], rows: int, columns: int) -> list[Group]:
    stops: dict[Growth, dict[int, tuple[int, int, int]]] = {}
    for position, model in enumerate(models):
        depth = UNLIMITED if model.max_depth is None else min(model.max_depth, UNLIMITED)
        min_split = min(max(2, row_count(model.min_samples_split, rows)), UNLIMITED)
        stop = (int(depth), min_split, int(model.n_estimators))
        stops.setdefault(_growth(model, rows, columns), {})[position] = stop
    return [_group(growth, members) for growth, members in stops.items()]


def _group(growth: Growth, stops: dict[int, tuple[int, int, int]]) -> Group:
    """Each tree votes once for a depth and `min_samples_split`, however many sizes want it."""
    readings: list[tuple[int, int, int, int]] = []
    positions = {}
    for depth, min_split, trees in sorted(set(stops.values())):
        continues = bool(readings) and readings[-1][2:] == (depth, min_split)
        positions[depth, min_split, trees] = len(readings)
        readings.append((readings[-1][1] if continues else 0, trees, depth, min_split))
    readers = {model: positions[stop] for model, stop in stops.items()}
    return Group(growth, np.array(readings, np.int64), readers)


def _growth(model: Any, rows: int, columns: int) -> Growth:
    class_weight = getattr(model, "class_weight", None)
    if isinstance(class_weight, dict):
        class_weight = tuple(class_weight.items())
    elif class_weight == "balanced_subsample" and not model.bootstrap:
        class_weight = "balanced"
    return Growth(
        seed=_seed(model.random_state),
        entropy=model.criterion in ("entropy", "log_loss"),
        max_features=column_count(model.max_features, columns),
        min_leaf=min(row_count(model.min_samples_leaf, rows), rows),
        bootstrap=bool(model.bootstrap),
        max_samples=model.max_samples,
        max_samples_is_count=isinstance(model.max_samples, Integral),
        class_weight=class_weight,
    )


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    # A copy, because other problems read the same generator.
    return int(copy.deepcopy(check_random_state(random_state)).randint(UNLIMITED))


def row_count(value: Any, rows: int) -> int:
    """What a `min_samples_leaf` or `min_samples_split` comes to."""
    return int(value) if isinstance(value, Integral) else math.ceil(value * rows)


def column_count(value: Any, columns: int) -> int:
    """How many features a `max_features` lets scikit-learn try at a split."""
    if value is None:
        return columns
    if isinstance(value, str):
        value = int(np.sqrt(columns) if value == "sqrt" else np.log2(columns))
    elif not isinstance(value, Integral):
        value = int(value * columns)
    return min(max(1, int(value)), columns)
