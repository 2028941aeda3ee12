"""The model and the default grid behind each name that --model takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, neighbors, svm, tree

from gpu_nestcv.cli.coded_labels import CodedLabels
from gpu_nestcv.cli.options import Model

Grid = dict[str, list[Any]]

_MOST_SVM_ROWS = 6000  # its cost grows with the square of the rows
_NEED_PROBABILITIES = ("log_loss", "brier", "_ovr", "_ovo")
_ROUNDS = [25, 50, 100, 200]


@dataclass(frozen=True)
class Size:
    """All that a default grid may know of the table."""

    rows: int  # in the smallest training set
    columns: int
    unit: float | None  # the target's order of magnitude; None for classes


def unit_of(y: np.ndarray) -> float:
    """A power of ten. It tells dollars from millions, and is too coarse to tell of any row."""
    spread = float(np.subtract(*np.percentile(y, [75, 25]))) or float(y.std())
    return 10.0 ** int(np.floor(np.log10(spread)))


def quick_set(rows: int, metrics: Sequence[str]) -> list[Model]:
    """The same on every machine, so that the same command gives the same score."""
    needs_probabilities = any(word in name for name in metrics for word in _NEED_PROBABILITIES)
    with_svm = rows <= _MOST_SVM_ROWS and not needs_probabilities
    return [Model.linear, Model.forest, *[Model.svm] * with_svm]


def preset(model: Model, size: Size) -> tuple[Any, Grid]:
    return _PRESETS[model](size)


def require(module: str, packages: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ValueError(f"{module} cannot be imported. Run: pip install {packages}") from error


def _rounded(values: Sequence[float], factor: float) -> list[float]:
    return [float(f"{value * factor:.2g}") for value in values]


def _svm(size: Size) -> tuple[Any, Grid]:
    gammas = _rounded([1 / 16, 1 / 4, 1, 4], 1 / size.columns)
    if size.unit is None:
        return svm.SVC(), {"C": [0.1, 1.0, 10.0, 100.0], "gamma": gammas}
    # C, epsilon and tol are all in the units of the target.
    epsilon, tol = _rounded([0.2, 1e-3], size.unit)
    grid = {"C": _rounded([0.3, 3, 30], size.unit), "gamma": gammas}
    return svm.SVR(epsilon=epsilon, tol=tol), grid


def _forest(size: Size) -> tuple[Any, Grid]:
    grid: Grid = {"max_depth": [4, 8, 16, None], "min_samples_split": [2, 8, 32]}
    if size.unit is None:
        return ensemble.RandomForestClassifier(), grid
    return ensemble.RandomForestRegressor(max_features=0.5 if size.columns < 100 else 0.1), grid


def _linear(size: Size) -> tuple[Any, Grid]:
    if size.unit is not None:
        return linear_model.Ridge(), {"alpha": [10.0**power for power in range(-2, 6)]}
    model = linear_model.LogisticRegression(max_iter=1000)
    strength = "alpha" if "alpha" in model.get_params() else "C"  # C until scikit-learn 1.10
    return model, {strength: [0.01, 0.1, 1.0, 10.0, 100.0]}


def _neighbors(size: Size) -> tuple[Any, Grid]:
    counts = [k for k in (1, 3, 5, 9, 15, 25, 45) if k == 1 or k <= size.rows / 2]
    kind = neighbors.KNeighborsClassifier if size.unit is None else neighbors.KNeighborsRegressor
    return kind(), {"n_neighbors": counts, "weights": ["uniform", "distance"]}


def _tree(size: Size) -> tuple[Any, Grid]:
    kind = tree.DecisionTreeClassifier if size.unit is None else tree.DecisionTreeRegressor
    return kind(), {"max_depth": [2, 4, 8, 16, None], "min_samples_leaf": [1, 5, 20]}


def _leaf_rows(size: Size) -> int:
    """The usual 20 would leave a small table with no split at all."""
    return min(20, max(1, size.rows // 20))


def _boosting(size: Size) -> tuple[Any, Grid]:
    kind = (
        ensemble.HistGradientBoostingClassifier
        if size.unit is None
        else ensemble.HistGradientBoostingRegressor
    )
    # The inner loop picks the rounds. Early stopping would ignore groups and time. Without the
    # penalty, a rare class makes the steps diverge.
    model = kind(early_stopping=False, min_samples_leaf=_leaf_rows(size), l2_regularization=1.0)
    return model, {"max_iter": _ROUNDS, "max_leaf_nodes": [7, 31]}


def _lightgbm(size: Size) -> tuple[Any, Grid]:
    lightgbm = require("lightgbm", "lightgbm")
    kind = lightgbm.LGBMClassifier if size.unit is None else lightgbm.LGBMRegressor
    model = kind(min_child_samples=_leaf_rows(size), reg_lambda=1.0, verbose=-1)
    return model, {"n_estimators": _ROUNDS, "num_leaves": [7, 31]}


def _xgboost(size: Size) -> tuple[Any, Grid]:
    xgboost = require("xgboost", "xgboost")
    if size.unit is None:  # each number of rounds is a fit of its own, so there are fewer
        model = CodedLabels(xgboost.XGBClassifier(learning_rate=0.1))
        return model, {"n_estimators": [50, 200], "max_depth": [3, 6]}
    return xgboost.XGBRegressor(learning_rate=0.1), {"n_estimators": _ROUNDS, "max_depth": [3, 6]}


_PRESETS: dict[Model, Callable[[Size], tuple[Any, Grid]]] = {
    Model.svm: _svm,
    Model.forest: _forest,
    Model.linear: _linear,
    Model.neighbors: _neighbors,
    Model.tree: _tree,
    Model.boosting: _boosting,
    Model.lightgbm: _lightgbm,
    Model.xgboost: _xgboost,
}
