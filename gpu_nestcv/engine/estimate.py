"""Time a small sample of a run, and scale it up to the whole."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from gpu_nestcv.engine.driver import Driver, open_driver
from gpu_nestcv.engine.planner import Planner
from gpu_nestcv.engine.settings import Preferences, Settings
from gpu_nestcv.protocol.candidates import Candidate
from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.family import Family
from gpu_nestcv.protocol.nest import Nest
from gpu_nestcv.protocol.requests import Answer, Request
from gpu_nestcv.protocol.splits import IndexSplit, Split

_FEWEST_ROWS = 200
_MOST_GROUPS = 12
_MOST_ROUNDS = 8
_SPLITS_THAT_FILL_A_GPU = 25
# A sample grows until it takes this long, or has all of its rows.
_RUN_SAMPLE_SECONDS = 1.0
_FIT_SAMPLE_SECONDS = 0.3
_MORE_SPLITS_SECONDS = 3.0


def estimate_seconds(
    nest: Nest, planner: Planner, settings: Settings, preferences: Preferences
) -> tuple[float, float | None]:
    """The wall time of the run, and of `fit_model` for the slowest family if there is one."""
    unseen = replace(preferences, checkpoint=None, progress=False)
    busy = _SPLITS_THAT_FILL_A_GPU if settings.device == "cuda" else settings.threads
    run, fits = 0.0, []
    with open_driver(nest.data, planner, settings, unseen, 0.0) as driver:
        timer = _Timer(nest.data, planner, settings, driver)
        for family in nest.families:
            requests = [request for request in nest.foreseen if request.family == family.name]
            sample = timer.sample(requests, 0, busy)
            seconds, answers = timer.seconds(sample, _RUN_SAMPLE_SECONDS)
            # Splits differ, and those of one loop share work: time the others too if that is quick.
            affordable = busy * int(_MORE_SPLITS_SECONDS / max(seconds, 1e-6))
            if count := min(affordable, max(busy, len(requests[0].splits) - busy)):
                others = timer.sample(requests, busy, count)
                more_seconds, more_answers = timer.timed(others, share=1)
                sample, answers = sample + others, answers + more_answers
                seconds += more_seconds
            run += seconds * timer.guess(requests) / timer.guess(sample)
            if nest.refit or not family.is_search:
                final = _final_fit(nest, family, _likely_winner(sample, answers))
                fits.append(timer.seconds([final], _FIT_SAMPLE_SECONDS)[0])
    return run, max(fits, default=None)


@dataclass(frozen=True)
class _Timer:
    data: Dataset
    planner: Planner
    settings: Settings
    driver: Driver

    def guess(self, requests: Sequence[Request]) -> float:
        """By the sweeps' cost models, which know proportions better than seconds."""
        return sum(unit.cost.seconds for unit in self.planner.units(requests, self.settings))

    def sample(self, requests: Sequence[Request], skip: int, count: int) -> list[Request]:
        """Some rounds of one search, each on `count` splits from the middle of the run."""
        by_candidates: dict[tuple[Candidate, ...], list[Request]] = {}
        for request in requests:
            if request.purpose == requests[0].purpose:
                by_candidates.setdefault(request.candidates, []).append(request)
        sample = []
        for loops in list(by_candidates.values())[:_MOST_ROUNDS]:
            middle = len(loops) // 2
            # A time-ordered loop ends with its largest split, which tells the most.
            splits = [s for loop in loops[middle:] + loops[:middle] for s in loop.splits[::-1]]
            chosen = tuple(islice(cycle(splits), skip, skip + min(count, len(splits))))
            sample.append(self._thinned(replace(loops[0], splits=chosen)))
        return sample

    def seconds(self, requests: Sequence[Request], enough: float) -> tuple[float, list[Answer]]:
        """Double the rows until the time tells something, then extrapolate its growth."""
        rows = max(split.n_train for request in requests for split in request.splits)
        halvings = max(0, math.floor(math.log2(rows / _FEWEST_ROWS)))
        self.timed(requests, 0.5**halvings)  # compiles and loads what the others need
        times: list[float] = []
        for left in range(halvings, -1, -1):
            seconds, answers = self.timed(requests, 0.5**left)
            times.append(seconds)
            if seconds > enough and len(times) > 1:
                break
        return _extrapolated(times, left), answers

    def timed(self, requests: Sequence[Request], share: float) -> tuple[float, list[Answer]]:
        cut = [
            replace(request, splits=tuple(self._cut(split, share) for split in request.splits))
            for request in requests
        ]
        started = time.perf_counter()
        answers = self.driver.answer(cut)
        return time.perf_counter() - started, answers

    def _thinned(self, request: Request) -> Request:
        """Whole groups are dropped, as part of a group would share less than the run does."""
        units = self.planner.units([replace(request, splits=request.splits[:1])], self.settings)
        kept = np.random.default_rng(0).permutation(len(units))[:_MOST_GROUPS]
        positions = sorted(position for one in kept for position in units[one].group.positions)
        return replace(request, candidates=tuple(request.candidates[p] for p in positions))

    def _cut(self, split: Split, share: float) -> Split:
        if share == 1:
            return split
        train, test = (self._some(rows, share) for rows in split.rows())
        return IndexSplit(None, len(train), len(test), train, test)

    def _some(self, rows: np.ndarray, share: float) -> np.ndarray:
        kept = np.random.default_rng(0).choice(len(rows), math.ceil(share * len(rows)), False)
        if self.data.classes is not None:
            _, one_of_each = np.unique(self.data.targets[rows], return_index=True)
            kept = np.concatenate([kept, one_of_each])
        return rows[np.unique(kept)]


def _extrapolated(times: Sequence[float], doublings: int) -> float:
    if not doublings:
        return times[-1]
    # No fit gains less than in proportion to its rows, and few more than with their square.
    growth = min(max(times[-1] / times[-2], 2.0), 4.5)
    return times[-1] * growth**doublings


def _likely_winner(sample: Sequence[Request], answers: Sequence[Answer]) -> Candidate:
    means = np.concatenate([answer.scores[0].mean(axis=1) for answer in answers])
    candidates = [candidate for request in sample for candidate in request.candidates]
    return candidates[int(np.argmax(np.nan_to_num(means, nan=-np.inf)))]


def _final_fit(nest: Nest, family: Family, winner: Candidate) -> Request:
    """One fit of the user's own estimator on all rows. Its score is never read."""
    rows = np.arange(nest.data.n_rows)
    everything = IndexSplit(None, len(rows), 1, rows, rows[:1])
    return Request(family.name, "final", (winner,), (everything,), (), as_given=True)
