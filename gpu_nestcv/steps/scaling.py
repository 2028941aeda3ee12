"""scikit-learn's scalers as array code. The order of operations is theirs, so the values are too."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpu_nestcv.backend import Array
from gpu_nestcv.steps.base import Arrays


def standard(scaler: Any, data: Arrays) -> tuple[Array, Array] | None:
    xp, X = data.backend.xp, data.train
    # scikit-learn rounds the weights to the precision of X.
    weights = None if data.weights is None else data.weights.astype(X.dtype).astype(np.float64)

    def total(values: Array) -> Array:
        return values.sum(axis=0, dtype=np.float64) if weights is None else weights @ values

    count = len(X) if weights is None else weights.sum()
    mean = total(X) / count
    deviations = X - mean
    correction = total(deviations)
    deviations *= deviations
    variance = (total(deviations) - correction**2 / count) / count
    del deviations
    if not bool(xp.isfinite(variance).all()):
        return None
    rounding = count * np.finfo(np.float64).eps
    is_constant = variance <= rounding * variance + (rounding * mean) ** 2
    scale = xp.sqrt(xp.where(is_constant, 1.0, variance))

    def transform(values: Array) -> Array:
        scaled = values - mean.astype(X.dtype) if scaler.with_mean else values.copy()
        if scaler.with_std:
            scaled /= scale.astype(X.dtype)
        return scaled

    return transform(X), transform(data.evaluation)


def min_max(scaler: Any, data: Arrays) -> tuple[Array, Array] | None:
    xp, X = data.backend.xp, data.train
    low, high = (X.dtype.type(end) for end in scaler.feature_range)
    if low >= high:
        return None
    least = X.min(axis=0)
    scale = (high - low) / _one_if_constant(xp, X.max(axis=0) - least)
    shift = low - least * scale

    def transform(values: Array) -> Array:
        scaled = values * scale
        scaled += shift
        return xp.clip(scaled, low, high) if scaler.clip else scaled

    return transform(X), transform(data.evaluation)


def max_abs(scaler: Any, data: Arrays) -> tuple[Array, Array]:
    xp = data.backend.xp
    scale = _one_if_constant(xp, xp.abs(data.train).max(axis=0))
    evaluation = data.evaluation / scale
    return data.train / scale, xp.clip(evaluation, -1, 1) if scaler.clip else evaluation


def _one_if_constant(xp: Any, extent: Array) -> Array:
    return xp.where(extent < 10 * np.finfo(extent.dtype).eps, xp.ones_like(extent), extent)
