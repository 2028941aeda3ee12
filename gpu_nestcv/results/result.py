"""The answer of a nested cross-validation, as plain data."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_nestcv.results.summary import summarise

if TYPE_CHECKING:
    import pandas as pd

    from gpu_nestcv.engine.plan import Plan
    from gpu_nestcv.results.final_model import FinalModel
    from gpu_nestcv.results.plots import Plots


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Print it for a summary. docs/api.md describes each field."""

    metric: str
    tuned_metric: str | None
    scores: np.ndarray
    interval: tuple[float, float]
    baseline: float
    flat_score: float | None
    best_params: list[dict[str, Any]]
    final_params: dict[str, Any] | None
    final_family: str | None
    candidates: list[dict[str, Any]] | None
    inner_scores: np.ndarray | None
    trials: pd.DataFrame
    folds: pd.DataFrame
    predictions: pd.DataFrame
    plan: Plan
    findings: list[str] = field(default_factory=list)
    families: dict[str, Result] = field(default_factory=dict)
    comparison: pd.DataFrame | None = None
    final_model: FinalModel | None = None

    @property
    def score(self) -> float:
        """The nested score: the mean over the outer splits."""
        return float(self.scores.mean())

    @property
    def optimism(self) -> float | None:
        """By how much the flat score flatters."""
        return None if self.flat_score is None else self.flat_score - self.score

    def fit_model(
        self, X: Any, y: Any, *, sample_weight: Any = None, groups: Any = None, time: Any = None
    ) -> Any:
        """Fit your own estimator with `final_params`, and return it.

        On the rows of the run, its weights, groups and times are used again unless given.
        """
        if self.final_model is None:
            raise ValueError("There are no final parameters: run nested_cv with refit=True.")
        given = {"sample_weight": sample_weight, "groups": groups, "time": time}
        return self.final_model.fit(X, y, given)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the result as JSON and Parquet files. A crash leaves the old ones or the new."""
        from gpu_nestcv.results.storage import save

        save(self, folder)

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> Result:
        """Read what `save` wrote. Nothing is unpickled."""
        from gpu_nestcv.results.storage import load

        return load(folder)

    @property
    def plot(self) -> Plots:
        from gpu_nestcv.results.plots import Plots

        return Plots(self)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as one offline page, also written to `path` if that is given."""
        from gpu_nestcv.results.report import report_page

        return report_page(self, path)

    def _repr_html_(self) -> str:
        from gpu_nestcv.results.report import notebook_table

        return notebook_table(self)

    def __repr__(self) -> str:
        return summarise(self)
