"""What a search asks of the engine, and what it is told."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpu_nestcv.protocol.candidates import Candidate
from gpu_nestcv.protocol.metrics import Metric
from gpu_nestcv.protocol.scoring import Responses
from gpu_nestcv.protocol.splits import Split


@dataclass(frozen=True, eq=False)
class Request:
    """Fit every candidate on every split, and score it."""

    family: str
    purpose: str  # "inner", "flat", "outer" or "baseline"
    candidates: tuple[Candidate, ...]
    splits: tuple[Split, ...]
    metrics: tuple[Metric, ...]
    keep_predictions: bool = False
    score_training_rows: bool = False
    as_given: bool = False  # only the user's own estimator may fit it


@dataclass
class Answer:
    """Candidates and splits are named by their positions in the request."""

    scores: np.ndarray  # (metrics, candidates, splits); NaN where a candidate failed
    training_scores: np.ndarray | None = None
    failed: dict[tuple[int, int], str] = field(default_factory=dict)  # by (candidate, split)
    unconverged: set[int] = field(default_factory=set)
    predictions: dict[tuple[int, int], Responses] = field(default_factory=dict)  # on the host
    tuned_inside: dict[tuple[int, int], dict[str, Any]] = field(default_factory=dict)
    selected: dict[tuple[int, int], tuple[str, ...]] = field(default_factory=dict)  # feature names

    @classmethod
    def blank(cls, request: Request) -> Answer:
        shape = (len(request.metrics), len(request.candidates), len(request.splits))
        training = np.full(shape, np.nan) if request.score_training_rows else None
        return cls(np.full(shape, np.nan), training)

    def causes(self) -> dict[int, str]:
        """Why each failed candidate failed, on its first such split."""
        return {candidate: cause for (candidate, _), cause in sorted(self.failed.items())[::-1]}
