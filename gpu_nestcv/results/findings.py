"""What a careful reviewer would point out. A clean run has no findings."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpu_nestcv.results.result import Result
from gpu_nestcv.results.summary import describe_params

_MOST_NAMED = 3


def findings_of(result: Result) -> list[str]:
    checks = (_other_metric_tuned, _undefined_scores, _failed, _unconverged)
    return [finding for check in checks for finding in check(result)]


def _other_metric_tuned(result: Result) -> Iterator[str]:
    if result.tuned_metric not in (None, result.metric):
        yield (
            f"The search tunes {result.tuned_metric} but the score is {result.metric}: set the "
            f"search's scoring too if {result.metric} is what matters."
        )


def _undefined_scores(result: Result) -> Iterator[str]:
    undefined = np.flatnonzero(np.isnan(result.scores)).tolist()
    if undefined:
        yield (
            f"{result.metric} is undefined on outer splits {undefined}, so there is no mean: use "
            "fewer or stratified folds, or another metric."
        )


def _failed(result: Result) -> Iterator[str]:
    failed = result.trials[result.trials["status"] == "failed"]
    causes: dict[str, str] = {}
    for params, cause in zip(failed["params"], failed["cause"], strict=True):
        causes.setdefault(describe_params(params), cause)
    for cause in dict.fromkeys(causes.values()):
        names = [name for name, its_cause in causes.items() if its_cause == cause]
        yield f"Failed, and so could not win: {_listed(names)}. Fix or remove. Cause: {cause}"


def _unconverged(result: Result) -> Iterator[str]:
    stopped = result.trials[result.trials["status"] == "unconverged"]
    refits = [result.best_params[split] for split in np.flatnonzero(~result.folds["converged"])]
    names = list(dict.fromkeys(map(describe_params, [*stopped["params"], *refits])))
    if names:
        yield (
            f"The solver did not converge for {_listed(names)}, so those scores are of unfinished "
            "fits: scale the features, regularise more, or allow more iterations."
        )


def _listed(names: list[str]) -> str:
    listed = "; ".join(f"({name})" for name in names[:_MOST_NAMED])
    hidden = len(names) - _MOST_NAMED
    return f"{listed} and {hidden} more in result.trials" if hidden > 0 else listed
