"""Each library's own way to stop on given rows. LightGBM and XGBoost are never imported."""

from __future__ import annotations

from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.validation import has_fit_parameter

from gpu_nestcv.estimators.base import Sample

_HISTOGRAM = (HistGradientBoostingClassifier, HistGradientBoostingRegressor)
_PATIENCE_NAMES = (
    "early_stopping_round",
    "early_stopping_rounds",
    "early_stopping",
    "n_iter_no_change",
)


def library_of(model: Any) -> str | None:
    """Which of "lightgbm", "xgboost" and "sklearn" this booster is from; None for other models."""
    if isinstance(model, _HISTOGRAM):
        return "sklearn"
    packages = {parent.__module__.partition(".")[0] for parent in type(model).__mro__}
    return next((name for name in ("lightgbm", "xgboost") if name in packages), None)


def asks_to_stop(model: Any, rows: int) -> bool:
    """Whether this is a booster with its own early stopping switched on for this many rows."""
    if isinstance(model, _HISTOGRAM):
        return rows > 10_000 if model.early_stopping == "auto" else bool(model.early_stopping)
    return library_of(model) is not None and own_patience(model) is not None


def own_patience(booster: Any) -> int | None:
    parameters = booster.get_params(deep=False)
    names = ["n_iter_no_change"] if isinstance(booster, _HISTOGRAM) else _PATIENCE_NAMES
    return next((parameters[name] for name in names if (parameters.get(name) or 0) > 0), None)


def fit_until_stopped(booster: Any, train: Sample, stop: Sample, patience: int) -> int:
    """Returns the number of rounds that the booster predicts with."""
    fit = {"lightgbm": _lightgbm, "xgboost": _xgboost, "sklearn": _histogram}
    return fit[str(library_of(booster))](booster, train, stop, patience)


def _weights(sample: Sample) -> Any:
    return sample.per_row.get("sample_weight")


def _lightgbm(booster: Any, train: Sample, stop: Sample, patience: int) -> int:
    booster.set_params(early_stopping_round=patience)  # this name outranks its aliases
    if has_fit_parameter(booster, "eval_X"):  # from 4.7 on
        rows = {"eval_X": stop.X, "eval_y": stop.y}
    else:
        rows = {"eval_set": [(stop.X, stop.y)]}
    weights = None if _weights(stop) is None else [_weights(stop)]
    booster.fit(train.X, train.y, _weights(train), eval_sample_weight=weights, **rows)
    return booster.best_iteration_ or booster.n_iter_


def _xgboost(booster: Any, train: Sample, stop: Sample, patience: int) -> int:
    booster.set_params(early_stopping_rounds=patience)
    booster.fit(
        train.X,
        train.y,
        sample_weight=_weights(train),
        eval_set=[(stop.X, stop.y)],
        sample_weight_eval_set=None if _weights(stop) is None else [_weights(stop)],
        verbose=False,
    )
    return booster.best_iteration + 1


def _histogram(booster: Any, train: Sample, stop: Sample, patience: int) -> int:
    booster.set_params(early_stopping=True, n_iter_no_change=patience)
    rows = {"X_val": stop.X, "y_val": stop.y, "sample_weight_val": _weights(stop)}
    return booster.fit(train.X, train.y, _weights(train), **rows).n_iter_
