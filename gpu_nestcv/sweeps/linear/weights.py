"""Class weights, folded into the weights of the rows."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from gpu_nestcv.backend import Array, Backend
from gpu_nestcv.sweeps.base import Problem

UNUSABLE = "the weights leave nothing to fit, or class_weight does not suit these classes"


def class_weight_key(model: Any) -> Hashable:
    class_weight = getattr(model, "class_weight", None)
    return frozenset(class_weight.items()) if isinstance(class_weight, dict) else class_weight


def row_weights(problem: Problem, backend: Backend, *, balance_weights: bool) -> Array | None:
    """Sample weight times class weight; None if there is neither. ValueError if unusable.

    "balanced" evens out the classes' total weights in LogisticRegression (`balance_weights`),
    but their row counts in RidgeClassifier.
    """
    weights, classes = problem.weights, problem.classes
    class_weight = getattr(problem.models[0], "class_weight", None)
    if class_weight and classes is not None:
        if class_weight == "balanced":
            counted = backend.to_host(weights) if balance_weights and weights is not None else None
            totals = np.bincount(backend.to_host(problem.y), counted)
            if not totals.all():
                raise ValueError(UNUSABLE)
            factors = totals.sum() / (len(classes) * totals)
        else:
            factors = compute_class_weight(class_weight, classes=classes, y=classes)
        if not (factors >= 0).all():
            raise ValueError(UNUSABLE)
        by_row = backend.to_device(factors, np.float64)[problem.y]
        weights = by_row if weights is None else weights * by_row
    if weights is not None and not 0 < float(weights.sum()) < np.inf:
        raise ValueError(UNUSABLE)
    return weights
