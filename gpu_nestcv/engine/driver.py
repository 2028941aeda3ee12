"""Answer requests: plan, pack, execute, and put each report in its place."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from gpu_nestcv.engine.packer import Batch, pack
from gpu_nestcv.engine.plan import Ledger
from gpu_nestcv.engine.planner import Planner
from gpu_nestcv.engine.progress import progress_bar
from gpu_nestcv.engine.reports import Report
from gpu_nestcv.engine.settings import Preferences, Settings
from gpu_nestcv.engine.threads import Threads
from gpu_nestcv.engine.worker import Finished
from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.requests import Answer, Request
from gpu_nestcv.protocol.tuning import Tuning


class Executor(Protocol):
    workers: int

    def run(self, batches: Sequence[Batch]) -> Iterator[Finished]:
        """Every unit once, in any order."""


class Driver:
    def __init__(
        self,
        planner: Planner,
        settings: Settings,
        executor: Executor,
        advance: Callable[[float], None],
    ) -> None:
        self.ledger = Ledger()
        self._planner = planner
        self._settings = settings
        self._executor = executor
        self._advance = advance
        self._warnings: dict[tuple[type[Warning], str], None] = {}

    def tune(self, tunings: Sequence[Tuning]) -> None:
        """Run searches side by side, their requests pooled, until each has its winner."""
        while asking := [(tuning, request) for tuning in tunings if (request := tuning.ask())]:
            answers = self.answer([request for _, request in asking])
            for (tuning, _), answer in zip(asking, answers, strict=True):
                tuning.tell(answer)

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        answers = [Answer.blank(request) for request in requests]
        units = self._planner.units(requests, self._settings)
        for finished in self._executor.run(pack(units, self._settings, self._executor.workers)):
            for report in finished.reports:
                number, _ = report.address
                _enter(report, answers[number])
                self.ledger.record(requests[number], report, finished.unit.cost)
                self._warnings.update(dict.fromkeys(report.warnings))
            self._advance(finished.unit.cost.seconds)
        return answers

    def repeat_warnings(self) -> None:
        """Give the caller each warning of their own code once, not once for every fit."""
        for category, text in self._warnings:
            warnings.warn(text, category, stacklevel=3)


@contextmanager
def open_driver(
    data: Dataset, planner: Planner, settings: Settings, preferences: Preferences, seconds: float
) -> Iterator[Driver]:
    """`seconds` is the guessed cost of all that the driver will be asked, for the progress bar."""
    with (
        Threads(data, settings) as executor,
        progress_bar(preferences.progress, seconds) as advance,
    ):
        yield Driver(planner, settings, executor, advance)


def _enter(report: Report, answer: Answer) -> None:
    _, split = report.address
    candidates = list(report.positions)
    answer.scores[:, candidates, split] = report.scores
    if answer.training_scores is not None:
        answer.training_scores[:, candidates, split] = report.training_scores
    answer.unconverged.update(report.unconverged)
    answer.failed.update({(c, split): cause for c, cause in report.failed.items()})
    answer.predictions.update({(c, split): kept for c, kept in report.predictions.items()})
    if report.selected is not None:
        answer.selected.update({(c, split): report.selected for c in candidates})
    answer.tuned_inside.update({(c, split): best for c, best in report.tuned_inside.items()})
