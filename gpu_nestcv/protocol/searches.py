"""Read a scikit-learn search as a specification. The object itself is never fitted or changed."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import (
    GridSearchCV,
    ParameterGrid,
    ParameterSampler,
    RandomizedSearchCV,
)

from gpu_nestcv.fitting import is_estimator
from gpu_nestcv.protocol.candidates import Candidate, CandidateFactory
from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.metrics import Metric, default_scoring, read_metrics


@dataclass(frozen=True, eq=False)
class Family:
    """One search. An estimator that is no search has one candidate and no inner loop."""

    name: str
    candidates: tuple[Candidate, ...]
    is_search: bool
    metrics: tuple[Metric, ...]  # the tuned one first
    cv: Any = None
    choose: Callable[[dict[str, Any]], Any] | None = None  # the search's `refit` callable
    has_named_metrics: bool = False  # in `cv_results_`, a lone metric goes by "score"
    score_training_rows: bool = False
    raise_on_failure: bool = False


def read_candidates(search: Any, seed: int) -> tuple[Candidate, ...]:
    if not is_estimator(search):
        raise TypeError(
            "search must be a scikit-learn search or estimator, or a dict of them by name, "
            f"not {search!r}."
        )
    if type(search) is GridSearchCV:
        points = list(ParameterGrid(search.param_grid))
    elif type(search) is RandomizedSearchCV:
        state = seed if search.random_state is None else copy.deepcopy(search.random_state)
        sampler = ParameterSampler(search.param_distributions, search.n_iter, random_state=state)
        points = list(sampler)
    else:
        return (CandidateFactory(search, seed)({}),)
    if not points:
        raise ValueError("The search has no candidates: its grid is empty.")
    return tuple(map(CandidateFactory(search.estimator, seed), points))


def is_classification(candidates: list[Candidate]) -> bool | None:
    """None if the models do not say."""
    one_of_each = {type(candidate.model): candidate.model for candidate in candidates}.values()
    tagged = [model for model in one_of_each if hasattr(model, "__sklearn_tags__")]
    classifies, regresses = any(map(is_classifier, tagged)), any(map(is_regressor, tagged))
    if classifies and regresses:
        raise ValueError("The candidates mix classifiers and regressors.")
    return classifies if classifies or regresses else None


def read_family(
    name: str,
    search: Any,
    candidates: tuple[Candidate, ...],
    data: Dataset,
    *,
    reported: Any,
    pos_label: Any,
) -> Family:
    """`reported` is the run's own `scoring`, which serves an estimator that tunes nothing."""
    models = [candidate.model for candidate in candidates]
    if type(search) not in (GridSearchCV, RandomizedSearchCV):
        scoring = default_scoring(models) if reported is None else reported
        return Family(name, candidates, False, read_metrics(scoring, data, pos_label))
    scoring = default_scoring(models) if search.scoring is None else search.scoring
    if callable(scoring) and isinstance(search.refit, str):
        scoring = {search.refit: scoring}  # a callable that returns a dict of scores
    metrics = read_metrics(scoring, data, pos_label)
    has_named_metrics = isinstance(scoring, list | tuple | set | Mapping)
    if len(metrics) > 1 and not callable(search.refit):
        names = [metric.name for metric in metrics]
        if search.refit not in names:
            raise ValueError(
                f"The search has several metrics, so its refit must name the one to tune on: "
                f"one of {names}, not {search.refit!r}."
            )
        metrics = tuple(sorted(metrics, key=lambda metric: metric.name != search.refit))
    return Family(
        name,
        candidates,
        True,
        metrics,
        cv=search.cv,
        choose=search.refit if callable(search.refit) else None,
        has_named_metrics=has_named_metrics,
        score_training_rows=search.return_train_score,
        raise_on_failure=search.error_score == "raise",
    )
