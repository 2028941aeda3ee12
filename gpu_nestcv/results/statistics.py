"""An interval for a mean of outer scores.

Outer training sets overlap, so the plain standard error is too small. The correction is that of
Nadeau and Bengio (2003), except that repeats may not shrink it: they reuse the same rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.metrics import Metric

_Z = 1.959964
_NO_INTERVAL = (math.nan, math.nan)
# Metrics from 0 to 1, and how many rows' worth of evidence the rarest class gives each.
_RAREST_CLASS_COUNTS = {
    "roc_auc_score": 2,
    "balanced_accuracy_score": 2,
    "precision_score": 1,
    "recall_score": 1,
    "f1_score": 1,
    "fbeta_score": 1,
    "jaccard_score": 1,
    "average_precision_score": 1,
}


@dataclass(frozen=True)
class Sizes:
    rows: int
    mean_train: float
    mean_test: float


def corrected_error(values: np.ndarray, sizes: Sizes) -> float:
    share = max(1 / len(values), sizes.mean_test / sizes.rows)
    return float(values.std(ddof=1)) * math.sqrt(share + sizes.mean_test / sizes.mean_train)


def wilson(share: float, trials: int) -> tuple[float, float]:
    centre = share + _Z**2 / (2 * trials)
    half = _Z * math.sqrt(share * (1 - share) / trials + _Z**2 / (4 * trials**2))
    return (centre - half) / (1 + _Z**2 / trials), (centre + half) / (1 + _Z**2 / trials)


def interval(
    scores: np.ndarray, sizes: Sizes, bounds: tuple[float, float], trials: int | None
) -> tuple[float, float]:
    """Approximate 95% limits, or NaN. With `trials`, no narrower than Wilson's interval."""
    if not np.isfinite(scores).all():
        return _NO_INTERVAL
    mean, ends = float(scores.mean()), []
    if np.ptp(scores) > 1e-12:
        half = float(stats.t.ppf(0.975, len(scores) - 1)) * corrected_error(scores, sizes)
        ends += [mean - half, mean + half]
    if trials and 0 <= mean <= 1:
        ends += wilson(mean, trials)
    return (max(min(ends), bounds[0]), min(max(ends), bounds[1])) if ends else _NO_INTERVAL


def bounds_of(metric: Metric) -> tuple[float, float]:
    """The known range of a metric. That of a custom one is never guessed from its values."""
    name = _builtin_name(metric)
    if name.endswith(("_error", "_loss", "_deviance")) and metric.sign < 0:
        return -math.inf, 0.0
    if not name or metric.sign < 0 or metric.options.get("adjusted"):
        return -math.inf, math.inf
    if name == "accuracy_score" or name in _RAREST_CLASS_COUNTS:
        return 0.0, 1.0 if metric.options.get("normalize", True) else math.inf
    if name == "matthews_corrcoef":
        return -1.0, 1.0
    is_share_explained = name.startswith(("r2_", "d2_", "explained_variance"))
    return -math.inf, 1.0 if is_share_explained else math.inf


def trials_of(metric: Metric, data: Dataset, tested: np.ndarray) -> int | None:
    """How many independent units, rows or groups, stand behind a metric from 0 to 1."""
    if bounds_of(metric) != (0.0, 1.0):
        return None

    def units(rows: np.ndarray) -> int:
        return len(rows) if data.groups is None else len(set(data.groups[rows]))

    if _builtin_name(metric) == "accuracy_score":
        return units(tested)
    labels = data.targets[tested]
    rarest = min(units(tested[labels == label]) for label in np.unique(labels))
    return _RAREST_CLASS_COUNTS[_builtin_name(metric)] * rarest


def _builtin_name(metric: Metric) -> str:
    is_builtin = getattr(metric.function, "__module__", "").startswith("sklearn.")
    return metric.function.__name__ if is_builtin else ""
