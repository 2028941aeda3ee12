"""One training set, laid out for the solver: rows by class, a line of variables for each rival."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from gpu_nestcv.backend import Array, Backend
from gpu_nestcv.kernels.cpu.svm import RBF, Gram
from gpu_nestcv.sweeps.base import Problem
from gpu_nestcv.sweeps.svm.gram import LINEAR, Points, Space

# Whatever the solver holds in float32 must stay well inside its range.
_LARGEST = 1e25


class Unsuited(Exception):
    """A model that is left to scikit-learn. The text says why."""


class Overflow(Exception):
    """A model that libsvm's float32 Gram matrix could not hold either."""


@dataclass(frozen=True, eq=False)
class Bounds:
    lower: Array  # (lines, rows), for C = 1
    upper: Array
    is_uniform: bool


class Training:
    def __init__(self, problem: Problem, backend: Backend) -> None:
        xp, kernel = backend.xp, problem.models[0].kernel
        self.backend = backend
        self.classes = problem.classes
        self.space = Space(backend, has_distances=kernel == "rbf")
        self._X = X = problem.train.values
        if self.classes is None:
            order: Any = slice(None)
            self.counts = np.array([len(X)])
            self.targets = problem.y[None].copy()
        else:
            order = xp.argsort(problem.y, kind="stable")
            self.counts = backend.to_host(xp.bincount(problem.y))
            # A class is the positive one against those after it.
            is_first = xp.arange(len(self.counts) - 1)[:, None] >= problem.y[order]
            self.targets = xp.where(is_first, 1.0, -1.0)
        self.starts = np.concatenate([[0], self.counts.cumsum()])
        self._weights = None if problem.weights is None else problem.weights[order]
        self._bounds: dict[Hashable, Bounds] = {}

        # Moving the origin changes no rbf or linear model. A median ignores outliers.
        sample = xp.sort(X[:: len(X) // 8 + 1], axis=0)
        self.centre = sample[len(sample) // 2].astype(np.float64) * (kernel != "poly")
        self.points = Points.of(X[order], self.centre, backend)
        self._largest_norm = float(self.points.norms.max())

    @cached_property
    def pairs(self) -> np.ndarray:
        """`Path.pairs`, on the host and in scikit-learn's order."""
        if self.classes is None:
            return np.array([[[0, 0, self.counts[0]], [0, 0, 0]]], np.int64)
        first, second = np.triu_indices(len(self.counts), 1)
        sides = [(second - 1, first), (first, second)]
        ranges = [[line, self.starts[own], self.counts[own]] for line, own in sides]
        return np.ascontiguousarray(np.transpose(ranges, (2, 0, 1)), np.int64)

    def gram(self, model: Any) -> Gram:
        if model.kernel == "linear":
            gram = LINEAR
        elif model.kernel == "rbf":
            gram = Gram(self._gamma(model.gamma), 0.0, RBF)
        else:
            gram = Gram(self._gamma(model.gamma), float(model.coef0), int(model.degree))
        if gram.degree != RBF:
            peak = gram.gamma * self._largest_norm + gram.coef0
            if peak > float(np.finfo(np.float32).max / 8) ** (1 / gram.degree):
                raise Overflow(f"The {model.kernel} kernel overflows: scale the features.")
        if not (1 / _LARGEST < gram.gamma < _LARGEST and self._largest_norm < _LARGEST):
            raise Unsuited("gamma or the features are too extreme for float32")
        return gram

    def bounds(self, model: Any) -> Bounds:
        given = getattr(model, "class_weight", None)
        key = tuple(given.items()) if isinstance(given, dict) else given
        if key not in self._bounds:
            self._bounds[key] = self._make_bounds(given)
        return self._bounds[key]

    def _make_bounds(self, class_weight: Any) -> Bounds:
        xp = self.backend.xp
        limits = xp.ones(len(self.points)) if self._weights is None else self._weights
        if class_weight is not None:
            limits = limits * self.backend.to_device(self._row_weights(class_weight))
        is_uniform = limits is not self._weights and class_weight is None
        if not is_uniform:
            on_host = self.backend.to_host(limits)
            if on_host.min() < 0 or not np.add.reduceat(on_host, self.starts[:-1]).all():
                raise Unsuited("a class has no positive weight")
            is_uniform = len(np.unique(on_host[on_host > 0])) == 1
        if self.classes is None:
            return Bounds(-limits[None], limits[None].copy(), is_uniform)
        signed = self.targets * limits
        return Bounds(xp.minimum(signed, 0.0), xp.maximum(signed, 0.0), is_uniform)

    def _row_weights(self, class_weight: Any) -> np.ndarray:
        labels = np.repeat(self.classes, self.counts)  # type: ignore[arg-type]
        try:
            weights = compute_class_weight(class_weight, classes=self.classes, y=labels)
        except (TypeError, ValueError) as error:
            raise Unsuited("class_weight does not fit the classes") from error
        return np.repeat(weights, self.counts)

    def _gamma(self, gamma: Any) -> float:
        columns = self._X.shape[1]
        if gamma == "scale":
            return 1 / (columns * self._variance) if self._variance else 1.0
        return 1 / columns if gamma == "auto" else float(gamma)

    @cached_property
    def _variance(self) -> float:
        return float(self._X.astype(np.float64, copy=False).var())
