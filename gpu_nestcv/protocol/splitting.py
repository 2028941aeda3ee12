"""Turn a `cv` argument into checked splits. Groups and time bind both loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)

from gpu_nestcv.backend import Backend, take_rows
from gpu_nestcv.protocol.candidates import seeded_splitter
from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.folds import fold_ids
from gpu_nestcv.protocol.splits import Split, splits_from_ids, splits_from_pairs

Pair = tuple[np.ndarray, np.ndarray]


class Splitting:
    """The splits of one run."""

    def __init__(
        self, data: Dataset, outer_cv: Any, *, stratify: bool, seed: int, backend: Backend
    ) -> None:
        self._data = data
        self._outer_cv = outer_cv
        self._stratify = stratify
        self._seed = seed
        self._backend = backend
        self._group_codes = None if data.groups is None else _ranks(data.groups)
        self._time_ranks = None if data.time is None else _ranks(data.time)
        if data.time is None and isinstance(outer_cv, TimeSeriesSplit):
            self._time_ranks = np.arange(data.n_rows)

    @property
    def is_time_ordered(self) -> bool:
        return self._time_ranks is not None

    @cached_property
    def outer(self) -> tuple[Split, ...]:
        return self._split(self._outer_cv, None, "The outer cv")

    def inner(self, cv: Any, within: Split | None) -> tuple[Split, ...]:
        """Splits of an outer split's training rows, or of all rows if `within` is None."""
        is_prebuilt = isinstance(cv, Iterable) and not hasattr(cv, "split")
        if is_prebuilt or isinstance(cv, PredefinedSplit):
            raise ValueError(
                "The search's cv is a prebuilt list of splits. Its indices refer to the whole "
                "table, but each inner loop sees only one outer split's training rows. Give the "
                "search an integer or a splitter, such as KFold(5)."
            )
        return self._split(cv, within, "The search's inner cv")

    def _split(self, cv: Any, within: Split | None, name: str) -> tuple[Split, ...]:
        rows = np.arange(self._data.n_rows) if within is None else within.rows()[0]
        try:
            splitter = self._splitter(cv)
            repeats = fold_ids(splitter, self._data.targets[rows], self._backend)
            if repeats is None:
                pairs = (_checked(pair, len(rows)) for pair in self._pairs(splitter, rows))
                splits = splits_from_pairs(pairs, len(rows), within)
            else:
                on_host = map(self._backend.to_host, repeats)
                splits = [split for ids in on_host for split in splits_from_ids(ids, within)]
            if not splits:
                raise ValueError("It gives no splits. A generator can be used only once.")
            self._check_leaks(splits, rows, splitter)
        except ValueError as error:
            raise ValueError(f"{name} cannot split its {len(rows)} rows. {error}") from error
        return tuple(splits)

    def _splitter(self, cv: Any) -> Any:
        cv = 5 if cv is None else cv
        if not isinstance(cv, Integral):
            if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
                raise TypeError(
                    f"cv must be an integer, a splitter or a list of index pairs, not {cv!r}."
                )
            return seeded_splitter(cv, self._seed) if hasattr(cv, "split") else cv
        if self.is_time_ordered:
            return TimeSeriesSplit(cv, gap=getattr(self._outer_cv, "gap", 0))
        if self._group_codes is not None:
            return StratifiedGroupKFold(cv) if self._stratify else GroupKFold(cv)
        return StratifiedKFold(cv) if self._stratify else KFold(cv)

    def _pairs(self, splitter: Any, rows: np.ndarray) -> Iterable[Any]:
        data = self._data
        if not hasattr(splitter, "split"):
            return splitter
        if isinstance(splitter, TimeSeriesSplit) and self._time_ranks is not None:
            return _split_by_time(splitter, self._time_ranks[rows])
        is_builtin = type(splitter).__module__.startswith("sklearn.")
        # scikit-learn's splitters only count the rows of X, so they are spared the copy.
        X = np.empty((len(rows), 0)) if is_builtin else take_rows(data.host_X(), rows)
        ignores_groups = is_builtin and "Group" not in type(splitter).__name__
        groups = None if data.groups is None or ignores_groups else data.groups[rows]
        return splitter.split(X, data.y[rows], groups)

    def _check_leaks(self, splits: list[Split], rows: np.ndarray, splitter: Any) -> None:
        if self._group_codes is None and self._time_ranks is None:
            return
        culprit = type(splitter).__name__ if hasattr(splitter, "split") else "The list of splits"
        for split in splits:
            train, test = (rows[side] for side in split.local_rows())
            time = self._time_ranks
            if time is not None and time[train].max() >= time[test].min():
                raise ValueError(
                    f"{culprit} would train on the future of a time-ordered run. Use an integer "
                    "or TimeSeriesSplit."
                )
            if self._group_codes is not None and self._data.groups is not None:
                cut = test[np.isin(self._group_codes[test], self._group_codes[train])]
                if len(cut):
                    cure = _GROUPS_AND_TIME if self.is_time_ordered else _GROUPS
                    group = self._data.groups[cut[:1]].tolist()[0]
                    raise ValueError(f"{culprit} would put group {group!r} on both sides. {cure}")


_GROUPS = "With groups, use an integer, GroupKFold or StratifiedGroupKFold."
_GROUPS_AND_TIME = (
    "With both groups and time, a group must not span the border between two periods: give each "
    "group one time, or leave out one of the two arguments."
)


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _split_by_time(splitter: TimeSeriesSplit, time: np.ndarray) -> Iterator[Pair]:
    """Split the distinct times, so that rows with equal times stay together."""
    order = np.argsort(time, kind="stable")
    moment = _ranks(time)[order]
    for train, test in splitter.split(np.arange(moment[-1] + 1)):
        yield order[np.isin(moment, train)], order[np.isin(moment, test)]


def _checked(pair: Any, n_rows: int) -> Pair:
    train, test = (_positions(side, n_rows) for side in pair)
    both = test[np.isin(test, train)]
    if len(both):
        raise ValueError(f"Row {both[0]} is in both the training and the test rows of a split.")
    return train, test


def _positions(side: Any, n_rows: int) -> np.ndarray:
    rows = np.asarray(side)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if rows.size == 0:
        raise ValueError("A split has no training rows or no test rows.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise ValueError("A split must be a pair of integer arrays: training rows and test rows.")
    if rows.min() < 0 or rows.max() >= n_rows:
        raise ValueError(f"A split has indices outside 0..{n_rows - 1}. Rows count by position.")
    return rows.astype(np.intp)
