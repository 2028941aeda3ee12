"""Put the answers of a run together as a Result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpu_nestcv.engine.plan import Plan
from gpu_nestcv.protocol.choices import Choice, FamilyRun, best_of
from gpu_nestcv.protocol.nest import Nest
from gpu_nestcv.protocol.requests import Answer
from gpu_nestcv.results import statistics
from gpu_nestcv.results.final_model import FinalModel
from gpu_nestcv.results.findings import findings_of
from gpu_nestcv.results.result import Result
from gpu_nestcv.results.tables import folds_table, predictions_table, trials_table


def assemble(nest: Nest, runs: Sequence[FamilyRun], baseline: Answer, plan: Plan) -> Result:
    for run in runs:
        _check_refits(nest, run)
    result = _result(nest, runs, baseline, plan)
    if not nest.compares_families:
        return result
    families = {
        family.name: _result(nest, [run], baseline, plan)
        for family, run in zip(nest.families, runs, strict=True)
    }
    return replace(result, families=families)


def _check_refits(nest: Nest, run: FamilyRun) -> None:
    for split, (choice, refit) in enumerate(zip(run.choices, run.refits, strict=True)):
        if refit.failed:
            params = choice.candidate.params
            raise ValueError(
                f"{choice.family.name}{f' with {params}' if params else ''} failed on outer split "
                f"{split}. {refit.failed[0, 0]}"
            )
    if all(np.isnan(refit.scores[0]).all() for refit in run.refits):
        raise ValueError(f"{nest.metrics[0].name} is NaN on every outer split.")


def _result(nest: Nest, runs: Sequence[FamilyRun], baseline: Answer, plan: Plan) -> Result:
    """With several runs, the inner loop of each split chooses among them."""
    rivals = [[run.choices[split] for run in runs] for split in range(len(nest.outer))]
    picked = [runs[best_of(choices)] for choices in rivals]
    choices = [run.choices[split] for split, run in enumerate(picked)]
    refits = [run.refits[split] for split, run in enumerate(picked)]
    finals = [run.final for run in runs if run.final is not None]
    final = finals[best_of(finals)] if finals else None
    scores = np.array([refit.scores[0, 0, 0] for refit in refits])
    predictions = predictions_table(nest, choices, refits)
    candidates, inner_scores = _common_candidates(rivals)
    result = Result(
        metric=nest.metrics[0].name,
        tuned_metric=_tuned_metric(nest),
        scores=scores,
        interval=_interval(nest, scores, predictions["row"].unique()),
        baseline=float(baseline.scores.mean()),
        flat_score=float(final.winner.scores[-1]) if final and final.winner else None,
        best_params=[
            dict(choice.candidate.params if choice.winner else refit.tuned_inside.get((0, 0), {}))
            for choice, refit in zip(choices, refits, strict=True)
        ],
        final_params=dict(final.candidate.params) if final else None,
        final_family=final.family.name if final else None,
        candidates=candidates,
        inner_scores=inner_scores,
        trials=trials_table(rivals),
        folds=folds_table(nest, choices, refits),
        predictions=predictions,
        plan=plan,
        final_model=_final_model(nest, final) if final else None,
    )
    return replace(result, findings=findings_of(result))


def _tuned_metric(nest: Nest) -> str | None:
    family, reported = nest.families[0], nest.metrics[0]
    if not family.is_search:
        return None
    return reported.name if family.metrics[0].same_as(reported) else family.metrics[0].name


def _common_candidates(
    rivals: Sequence[Sequence[Choice]],
) -> tuple[list[dict] | None, np.ndarray | None]:
    trials = [[trial for choice in choices for trial in choice.trials] for choices in rivals]
    tried = [[trial.candidate for trial in split] for split in trials]
    if not tried[0] or any(candidates != tried[0] for candidates in tried):
        return None, None
    scores = np.array([[trial.scores[0] for trial in split] for split in trials])
    return [dict(candidate.params) for candidate in tried[0]], scores


def _interval(nest: Nest, scores: np.ndarray, tested: np.ndarray) -> tuple[float, float]:
    metric = nest.metrics[0]
    sizes = statistics.Sizes(
        nest.data.n_rows,
        float(np.mean([split.n_train for split in nest.outer])),
        float(np.mean([split.n_test for split in nest.outer])),
    )
    trials = statistics.trials_of(metric, nest.data, tested)
    return statistics.interval(scores, sizes, statistics.bounds_of(metric), trials)


def _final_model(nest: Nest, final: Choice) -> FinalModel:
    return FinalModel(final.candidate.estimator(), nest.data.y, nest.data.per_row())
