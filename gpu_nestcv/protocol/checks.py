"""Refuse, before any fit, a nest whose scores could not be computed."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from gpu_nestcv.fitting import fit_takes
from gpu_nestcv.protocol.candidates import Candidate, is_sampler
from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.metrics import Metric
from gpu_nestcv.protocol.scoring import Replay
from gpu_nestcv.protocol.splits import Split

_NEED_EVERY_CLASS = {"roc_auc_score", "log_loss", "d2_log_loss_score", "top_k_accuracy_score"}


def check_candidates(
    candidates: Sequence[Candidate], metrics: Sequence[Metric], data: Dataset
) -> None:
    for candidate in candidates:
        model = type(candidate.model).__name__
        for metric in metrics:
            if not metric.needs_model and metric.method_for(candidate.model) is None:
                raise ValueError(
                    f"The metric {metric.name!r} needs {' or '.join(metric.methods)}, which "
                    f"{model} does not have with {candidate.params}. Choose another metric or "
                    "model; CalibratedClassifierCV gives a classifier probabilities."
                )
        if data.weights is None:
            continue
        if not fit_takes(candidate.model, "sample_weight"):
            raise TypeError(f"sample_weight was given, but {model}.fit cannot take it.")
        for sampler in filter(is_sampler, candidate.prefix):
            raise TypeError(
                f"sample_weight was given, but {type(sampler).__name__} makes new rows, "
                "which have no weight."
            )


def check_metric_suits_labels(metric: Metric, data: Dataset) -> None:
    """Try one of scikit-learn's metrics on right answers: it knows best what it cannot score."""
    if not getattr(metric.function, "__module__", "").startswith("sklearn."):
        return
    if data.classes is None:
        y = data.y[np.linspace(0, data.n_rows - 1, 50).astype(int)]
        answers = {"predict": y}
    else:
        y = np.tile(data.classes, 2)
        chances = np.tile(np.eye(data.n_classes), (2, 1))
        margins = chances[:, 1] if data.n_classes == 2 else chances
        answers = {"predict": y, "predict_proba": chances, "decision_function": margins}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            metric.scorer(Replay(answers, data.classes), None, y)
    except (AttributeError, TypeError, ValueError) as error:
        task = "a regression" if data.classes is None else f"{data.n_classes} classes"
        hint = " Averaged forms such as f1_macro and roc_auc_ovr take several classes."
        raise ValueError(
            f"The metric {metric.name!r} cannot score {task}: {str(error).rstrip('.')}."
            + (hint if data.n_classes > 2 else "")
        ) from error


def check_splits(
    splits: Sequence[Split], metrics: Sequence[Metric], data: Dataset, loop: str
) -> None:
    """`splits` all divide the same rows. `loop` is "outer" or "inner"."""
    if data.classes is None and data.weights is None:
        return
    within = splits[0].within
    rows = np.arange(data.n_rows) if within is None else within.rows()[0]
    targets = data.targets[rows]
    strict = next((metric for metric in metrics if _needs_every_class(metric)), None)
    for split in splits:
        train, test = split.local_rows()
        if data.weights is not None:
            for name, side in (("training", train), ("test", test)):
                if not data.weights[rows[side]].any():
                    raise ValueError(
                        f"sample_weight is zero on all {name} rows of an {loop} split."
                    )
        if data.classes is None:
            continue
        trained, tested = (np.bincount(targets[s], minlength=data.n_classes) for s in (train, test))
        if np.count_nonzero(trained) < 2:
            raise ValueError(
                f"The training rows of an {loop} split hold only one class, "
                f"{data.classes.tolist()[trained.argmax()]!r}. Use stratified or shuffled folds, "
                "or more rows of the other classes."
            )
        if strict and not (trained.all() and tested.all()):
            absent = int(np.argmin(np.minimum(trained, tested)))
            raise ValueError(_rare_class(strict, data, absent, targets, loop))


def _needs_every_class(metric: Metric) -> bool:
    name = getattr(metric.function, "__name__", "")
    return name in _NEED_EVERY_CLASS and "labels" not in metric.options


def _rare_class(metric: Metric, data: Dataset, absent: int, targets: np.ndarray, loop: str) -> str:
    assert data.classes is not None
    available = int((targets == absent).sum())
    cure = (
        f"Use at most {available} stratified {loop} folds"
        if available >= 2
        else "No fold count works: merge or drop that class"
    )
    return (
        f"The metric {metric.name!r} needs every class on both sides of every split, but an {loop} "
        f"split lacks class {data.classes.tolist()[absent]!r}. That class has "
        f"{int((data.targets == absent).sum())} rows in all, and {available} among the rows that "
        f"this loop splits. {cure}, or choose a metric such as balanced_accuracy."
    )
