"""scikit-learn's K-fold splits as one fold id per row, in array code for either backend.

Only the shuffle runs on the host: no other generator gives `numpy.random.RandomState`'s stream.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    StratifiedKFold,
)
from sklearn.utils import check_random_state

from gpu_nestcv.backend import Array, Backend
from gpu_nestcv.protocol.binned import BinnedStratifiedKFold


def fold_ids(splitter: Any, targets: np.ndarray, backend: Backend) -> list[Array] | None:
    """An array of ids for each repeat, or None for a splitter that must be asked itself."""
    kind = type(splitter)
    if kind is LeaveOneOut and len(targets) > 1:
        return [backend.xp.arange(len(targets))]
    if kind is BinnedStratifiedKFold:
        return fold_ids(splitter.stratified(), splitter.bins(targets), backend)
    if kind in (KFold, StratifiedKFold):
        n_folds, repeats, shuffle = splitter.n_splits, 1, splitter.shuffle
    elif kind in (RepeatedKFold, RepeatedStratifiedKFold):
        repeats, shuffle = splitter.n_repeats, True
        n_folds = splitter.get_n_splits() // repeats
    else:
        return None
    if n_folds > len(targets):
        raise ValueError(f"n_splits={n_folds} asks for more folds than the {len(targets)} rows.")
    generator = check_random_state(splitter.random_state) if shuffle else None
    if kind in (KFold, RepeatedKFold):
        return [_plain_ids(len(targets), n_folds, generator, backend) for _ in range(repeats)]
    if targets.dtype.kind != "i":
        return None
    codes = backend.to_device(targets)
    return [_stratified_ids(codes, n_folds, generator, backend) for _ in range(repeats)]


def _plain_ids(n_rows: int, n_folds: int, generator: Any, backend: Backend) -> Array:
    xp = backend.xp
    sizes = n_rows // n_folds + (xp.arange(n_folds) < n_rows % n_folds)
    in_order = xp.searchsorted(xp.cumsum(sizes), xp.arange(n_rows), side="right")
    if generator is None:
        return in_order
    ids = xp.empty_like(in_order)
    ids[backend.to_device(generator.permutation(n_rows))] = in_order
    return ids


def _stratified_ids(codes: Array, n_folds: int, generator: Any, backend: Backend) -> Array:
    xp = backend.xp
    n_rows = len(codes)
    # Classes take their turn in the order in which they first appear.
    _, first_row, inverse = xp.unique(codes, return_index=True, return_inverse=True)
    rank = xp.argsort(xp.argsort(first_row, kind="stable"), kind="stable")[inverse]
    class_sizes = backend.to_host(xp.bincount(rank))
    if class_sizes.max() < n_folds:
        raise ValueError(
            f"n_splits={n_folds} asks for more folds than any class has rows "
            f"(the largest has {class_sizes.max()})."
        )
    by_class = xp.argsort(rank, kind="stable")
    # Dealing the sorted rows round the folds sets the quotas; each class then fills fold 0 first.
    dealt = rank[by_class] * n_folds + xp.arange(n_rows) % n_folds
    in_order = xp.sort(dealt) % n_folds
    if generator is not None:
        starts = np.cumsum(class_sizes) - class_sizes
        shuffles = [
            start + generator.permutation(size)
            for start, size in zip(starts, class_sizes, strict=True)
        ]
        in_order = in_order[backend.to_device(np.concatenate(shuffles))]
    ids = xp.empty_like(in_order)
    ids[by_class] = in_order
    return ids
