"""The pass of `LogLoss` over the rows, fused for the CPU.

Array code spends its time packing thin matrices for BLAS and going over the scores again and
again. Here a tile is read from memory once, and every inner loop runs along its rows, so that the
compiler can vectorise it.

    design   (tiles, width, length)   columns of the rows; width is a multiple of GROUP
    weights  (tiles, length)          zero for the rows that only pad the last tile
    coef     (points * outputs, width)
"""

from __future__ import annotations

from math import factorial

import numpy as np
from numba import njit

GROUP = 8  # columns that stay in the first-level cache while every point uses them

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(1 / k for k in range(31, 0, -2))

# Lower exponents add nothing to any sum, and their products would be slow denormals.
_MIN_EXPONENT = -300.0

_in_order = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
_any_order = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


@_in_order
def add_up(
    design: np.ndarray,
    weights: np.ndarray,
    coef: np.ndarray,
    scores: np.ndarray,
    losses: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Add to `losses` (points,) and `gradients` (like coef). `scores` is working space."""
    outputs = len(coef) // len(losses)
    row_losses = np.empty(design.shape[2])
    spare = np.empty(design.shape[2])
    for t in range(len(design)):
        _score(design[t], coef, scores)
        for point in range(len(losses)):
            if outputs == 1:
                _binary(scores[point], weights[t], row_losses)
            else:
                own = scores[point * outputs : (point + 1) * outputs]
                _multinomial(own, weights[t], row_losses, spare)
            losses[point] += _dot(row_losses, weights[t])
        _add_products(design[t], scores, gradients)


@_any_order
def _score(tile: np.ndarray, coef: np.ndarray, scores: np.ndarray) -> None:
    """scores = coef @ tile"""
    scores[:] = 0.0
    for group in range(len(tile) // GROUP):
        j = group * GROUP
        for f in range(len(coef)):
            c0, c1, c2, c3 = coef[f, j], coef[f, j + 1], coef[f, j + 2], coef[f, j + 3]
            c4, c5, c6, c7 = coef[f, j + 4], coef[f, j + 5], coef[f, j + 6], coef[f, j + 7]
            for i in range(tile.shape[1]):
                scores[f, i] += (
                    c0 * tile[j, i]
                    + c1 * tile[j + 1, i]
                    + c2 * tile[j + 2, i]
                    + c3 * tile[j + 3, i]
                    + c4 * tile[j + 4, i]
                    + c5 * tile[j + 5, i]
                    + c6 * tile[j + 6, i]
                    + c7 * tile[j + 7, i]
                )


@_any_order
def _add_products(tile: np.ndarray, factors: np.ndarray, sums: np.ndarray) -> None:
    """sums += factors @ tile.T"""
    for group in range(len(tile) // GROUP):
        j = group * GROUP
        for f in range(len(factors)):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = 0.0
            for i in range(tile.shape[1]):
                factor = factors[f, i]
                s0 += factor * tile[j, i]
                s1 += factor * tile[j + 1, i]
                s2 += factor * tile[j + 2, i]
                s3 += factor * tile[j + 3, i]
                s4 += factor * tile[j + 4, i]
                s5 += factor * tile[j + 5, i]
                s6 += factor * tile[j + 6, i]
                s7 += factor * tile[j + 7, i]
            for k, value in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                sums[f, j + k] += value


@_any_order
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@_in_order
def _binary(scores: np.ndarray, weights: np.ndarray, losses: np.ndarray) -> None:
    """losses = log(1 + exp(scores)); the scores become its weighted derivative."""
    for i in range(len(scores)):
        score = scores[i]
        odds = _exp(-abs(score))
        losses[i] = max(score, 0.0) + _log1p(odds)
        scores[i] = weights[i] * (1.0 if score > 0 else odds) / (1.0 + odds)


@_in_order
def _multinomial(
    scores: np.ndarray, weights: np.ndarray, losses: np.ndarray, sums: np.ndarray
) -> None:
    """losses = log(sum(exp(scores))) over classes; the scores become its weighted derivative."""
    classes, length = scores.shape
    losses[:] = -np.inf
    sums[:] = 0.0
    for k in range(classes):
        for i in range(length):
            losses[i] = max(losses[i], scores[k, i])
    for k in range(classes):
        for i in range(length):
            scores[k, i] = _exp(scores[k, i] - losses[i])
            sums[i] += scores[k, i]
    for i in range(length):
        losses[i] += np.log(sums[i])
        sums[i] = weights[i] / sums[i]
    for k in range(classes):
        for i in range(length):
            scores[k, i] *= sums[i]


@njit(inline="always")
def _exp(x: float) -> float:
    """For x <= 0, to the last digit or two. A call to the C library would not be vectorised."""
    x = max(x, _MIN_EXPONENT)
    power = np.floor(x * (1 / _LN2_HIGH) + 0.5)
    rest = (x - power * _LN2_HIGH) - power * _LN2_LOW
    value = 0.0
    for term in _EXP_SERIES:
        value = value * rest + term
    return value * np.int64((np.int64(power) + 1023) << 52).view(np.float64)


@njit(inline="always")
def _log1p(x: float) -> float:
    """For 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    value = 0.0
    for term in _ATANH_SERIES:
        value = value * (ratio * ratio) + term
    return 2.0 * ratio * value
