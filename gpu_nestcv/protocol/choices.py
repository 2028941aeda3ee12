"""What was chosen on each set of rows, and how the choice then did on the held-out rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_nestcv.protocol.candidates import Candidate
from gpu_nestcv.protocol.requests import Answer
from gpu_nestcv.protocol.searches import Family
from gpu_nestcv.protocol.tuning import Trial, Tuning


@dataclass(frozen=True)
class Choice:
    family: Family
    trials: Sequence[Trial] = ()
    winner: Trial | None = None  # None for an estimator that is no search

    @classmethod
    def of(cls, tuning: Tuning) -> Choice:
        return cls(tuning.family, tuning.trials, tuning.winner)

    @property
    def candidate(self) -> Candidate:
        return self.family.candidates[0] if self.winner is None else self.winner.candidate

    @property
    def inner_score(self) -> float:
        return float("nan") if self.winner is None else float(self.winner.scores[0])


@dataclass(frozen=True)
class FamilyRun:
    choices: Sequence[Choice]  # for each outer split
    refits: Sequence[Answer]  # each choice, scored on its outer split
    final: Choice | None  # on all rows


def best_of(choices: Sequence[Choice]) -> int:
    """The family with the best inner score, the first among equals. No outer score is seen."""
    return max(range(len(choices)), key=lambda position: choices[position].inner_score)
