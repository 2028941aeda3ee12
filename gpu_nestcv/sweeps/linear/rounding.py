"""Find the models whose fit by scikit-learn is shaped by rounding, which we cannot imitate."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpu_nestcv.backend import Array, Backend

OFF_CENTRE = "the data lie too far from zero for their precision, so the fit depends on rounding"

_MAX_RELATIVE_ERROR = 1e-3
_TIE = 1e-11


def lost_in_centring(
    coef: Array, mean: Array, target_spread: float, rows: int, dtype: Any, backend: Backend
) -> np.ndarray:
    """A mask of the models for which the data lie too far from zero for their precision.

    scikit-learn adds up each column in the table's own type, and the error of that mean goes
    into the intercept. `mean` is of [X | targets]; `coef` is (models, outputs, columns).
    """
    columns = coef.shape[2]
    size = rows**0.5 * (abs(coef) @ abs(mean[:columns])) + abs(mean[columns:])
    error = float(np.finfo(dtype).eps) * backend.to_host(size.max(axis=1))
    return ~(error <= _MAX_RELATIVE_ERROR * target_spread)


def tied(scores: Array, backend: Backend) -> np.ndarray:
    """A mask of the models for which rounding picks some row's class."""
    if scores.shape[1] == 1:
        ties = abs(scores[:, 0]) < _TIE
    else:
        ties = (scores > scores.max(axis=1, keepdims=True) - _TIE).sum(axis=1) > 1
    return backend.to_host(ties.any(axis=1))
