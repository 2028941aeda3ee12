"""Turn the options into scikit-learn searches. Every fitted step is inside the pipeline."""

from __future__ import annotations

import ast
import math
import re
import warnings
from typing import Any

from scipy.stats import loguniform
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, ParameterGrid, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from gpu_nestcv.cli import presets
from gpu_nestcv.cli.coded_labels import CodedLabels
from gpu_nestcv.cli.folds import splitter
from gpu_nestcv.cli.header import Names
from gpu_nestcv.cli.options import Model, Question, Search, Task
from gpu_nestcv.cli.presets import Grid
from gpu_nestcv.cli.roles import Data

_MOST_CATEGORIES = 50  # for one column; the rarer ones share a feature
_TRIALS = 20
_CONTINUOUS = ("C", "gamma", "alpha")
_WORDS = {"none": None, "true": True, "false": False}
_FOR_AMOUNTS = re.compile(r"r2|explained_variance|\w+_(error|deviance)(_score)?")
_SHORT_METRICS = {
    "auc": "roc_auc",
    "log_loss": "neg_log_loss",
    "mae": "neg_mean_absolute_error",
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
}


def metrics_of(question: Question, task: Task) -> list[str]:
    given = [name.strip().lower() for names in question.metric or () for name in names.split(",")]
    usual = "r2" if task == Task.regression else "accuracy"
    metrics = list(dict.fromkeys(_SHORT_METRICS.get(name, name) for name in given)) or [usual]
    if task == Task.classification and question.task is None:
        for name in filter(_FOR_AMOUNTS.fullmatch, metrics):
            raise ValueError(
                f"The metric {name} is for amounts, but {question.target!r} looks like classes. "
                "Add --task regression or --task classification."
            )
    return metrics


def build_searches(question: Question, data: Data, curves: bool = False) -> dict[str, Any]:
    """A search for each model, by name. With `curves`, it scores its training rows too."""
    if question.trials and question.search == Search.grid:
        raise ValueError("--trials needs --search random or --search tpe.")
    metrics, counts = metrics_of(question, data.task), _feature_counts(question, data)
    size = _size(question, data, counts)
    names = dict.fromkeys(question.model or presets.quick_set(len(data.y), metrics))
    chosen = {name: presets.preset(name, size) for name in names}
    given = _given_grids(question.grid or [], {name: model for name, (model, _) in chosen.items()})
    inner = splitter(question, data, question.inner)
    common = {"cv": inner, "scoring": metrics[0], "return_train_score": curves}
    searches = {}
    for name, (model, default) in chosen.items():
        if name == Model.linear and given[name].keys() & {"C", "alpha"}:
            default = {}  # two names for one strength
        if given[name].get("kernel") == ["linear"]:
            del default["gamma"]
        start = "model__estimator__" if isinstance(model, CodedLabels) else "model__"
        grid = {start + key: values for key, values in (default | given[name]).items()}
        ranges = [start + key for key in _CONTINUOUS if key in default.keys() - given[name].keys()]
        steps = _preparation(data)
        if counts:
            test = f_regression if data.task == Task.regression else f_classif
            steps.append(("select", SelectKBest(test)))
            grid["select__k"] = counts
        pipeline = Pipeline([*steps, ("model", model)])
        searches[str(name)] = _search(question, pipeline, grid, ranges, **common)
    return searches


def imputer() -> SimpleImputer:
    return SimpleImputer(strategy="median", keep_empty_features=True)


def _preparation(data: Data) -> list[tuple[str, Any]]:
    # Trees too: scikit-learn's cannot tell apart values that are less than 1e-7 from each other.
    scaling = [("scale", StandardScaler())]
    if not data.categories:
        return [("impute", imputer()), *scaling] if data.X.isna().any(axis=None) else scaling
    encoder = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_CATEGORIES, sparse_output=False
    )
    parts = [
        ("numbers", Pipeline([("impute", imputer()), *scaling]), data.numbers),
        ("categories", encoder, data.categories),
    ]
    # Features bear their columns' names. False would do that too, but refuses two that coincide.
    return [("encode", ColumnTransformer(parts, verbose_feature_names_out="{feature_name}"))]


def _width(data: Data) -> int:
    levels = (data.X[name].nunique(dropna=False) for name in data.categories)
    return len(data.numbers) + sum(min(count, _MOST_CATEGORIES) for count in levels)


def _size(question: Question, data: Data, counts: list[int]) -> presets.Size:
    shares = (1 / (n + 1) if question.time else 1 - 1 / n for n in (question.outer, question.inner))
    return presets.Size(
        rows=int(len(data.y) * math.prod(shares)),
        columns=counts[len(counts) // 2] if counts else data.X.shape[1],
        unit=presets.unit_of(data.y.to_numpy()) if data.task == Task.regression else None,
    )


def _feature_counts(question: Question, data: Data) -> list[int]:
    if question.select_features is None:
        return []
    counts, most = _values(question.select_features), _width(data)
    if not all(type(count) is int and 1 <= count <= most for count in counts):
        raise ValueError(
            f"--select-features takes whole numbers from 1 to {most:,}, separated by commas, "
            f"not {question.select_features!r}."
        )
    return sorted(counts)


def _given_grids(given: list[str], models: dict[Model, Any]) -> dict[Model, Grid]:
    takes = {
        name: (model.estimator if isinstance(model, CodedLabels) else model).get_params()
        for name, model in models.items()
    }
    grids: dict[Model, Grid] = {name: {} for name in models}
    for text in given:
        parts = re.fullmatch(r"\s*(?:(\w+)\.)?(?:\w+__)?(\w+)\s*=(.*\S.*)", text)
        if parts is None:
            raise ValueError(f"--grid takes NAME=V1,V2, as in C=1,10, not {text!r}.")
        only, key, values = parts.groups()
        addressed = [name for name in models if only in (None, name)]
        if not addressed:
            raise ValueError(f"--grid {text} is for a model that is not run. Add --model {only}.")
        known = Names({key for name in addressed for key in takes[name]}, "parameter")
        key = known.find(key)
        for name in addressed:
            if key in takes[name]:
                grids[name][key] = _values(values)
    return grids


def _values(text: str) -> list[Any]:
    return [_value(word) for word in dict.fromkeys(map(str.strip, text.split(","))) if word] or [""]


def _value(word: str) -> Any:
    try:
        return ast.literal_eval(word)
    except (SyntaxError, ValueError):
        return _WORDS.get(word.lower(), word)


def _search(
    question: Question, pipeline: Pipeline, grid: Grid, ranges: list[str], **common: Any
) -> Any:
    """The parameters named in `ranges` are drawn from between the ends of their lists."""
    if question.search == Search.grid:
        return GridSearchCV(pipeline, grid, **common)
    ends = {key: (min(grid[key]), max(grid[key])) for key in ranges}
    trials = question.trials or _TRIALS
    trials = trials if ranges else min(trials, len(ParameterGrid(grid)))
    common["random_state"] = question.seed
    if question.search == Search.random:
        spaces = grid | {key: loguniform(*ends[key]) for key in ends}
        return RandomizedSearchCV(pipeline, spaces, n_iter=trials, **common)
    integration = presets.require("optuna_integration", "optuna optuna-integration")
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    spaces = {
        key: FloatDistribution(*ends[key], log=True) if key in ends else CategoricalDistribution(v)
        for key, v in grid.items()
    }
    with warnings.catch_warnings(action="ignore"):  # the class is marked as experimental
        return integration.OptunaSearchCV(pipeline, spaces, n_trials=trials, **common)
