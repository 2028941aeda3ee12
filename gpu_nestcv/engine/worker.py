"""Run one batch: prefix, sweep, score. The same code serves a thread and another process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpu_nestcv.backend import CPU, Backend, backend_for
from gpu_nestcv.engine.packer import Batch
from gpu_nestcv.engine.planner import Unit, over_budget
from gpu_nestcv.engine.prefixes import Prefixes, Stage, StepFailed
from gpu_nestcv.engine.reports import Fits, Report, methods_for, report
from gpu_nestcv.engine.settings import Settings
from gpu_nestcv.engine.tables import Tables
from gpu_nestcv.fitting import WARNINGS
from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.splits import FoldSplit
from gpu_nestcv.sweeps.base import Block, Outcome, Problem, Resources, Shape

# With more folds than this, a block has too few rows to be worth its own summary.
_MOST_BLOCKS = 20
_NOT_DENSE = "its input is sparse, not numeric or not finite"


@dataclass(frozen=True)
class Finished:
    unit: Unit
    reports: list[Report]  # more than one if the sweep declined some of its candidates


@dataclass(frozen=True)
class _Ready:
    unit: Unit
    problem: Problem
    stage: Stage
    bytes: int


class Worker:
    """One for a run in each process. Its threads share it."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self._tables = Tables(data)
        self._resources = {
            device: Resources(backend_for(device), max_bytes, settings.threads)
            for device, max_bytes in settings.max_bytes.items()
        }

    def stop(self) -> None:
        for resources in self._resources.values():
            resources.stop[0] = 1

    def run(self, batch: Batch) -> Iterator[Finished]:
        """Each unit as it ends. The warnings of the user's code travel with a report."""
        with WARNINGS.installed(), WARNINGS.collect() as caught:
            for finished in self._run(batch):
                # A model's own convergence is reported by candidate; these come from its steps.
                kinds = {(type(warning), str(warning)): None for warning in caught}
                caught.clear()
                first = replace(finished.reports[0], warnings=tuple(kinds))
                yield Finished(finished.unit, [first, *finished.reports[1:]])

    def _run(self, batch: Batch) -> Iterator[Finished]:
        resources = self._resources[batch.device]
        prefixes = Prefixes(self._tables, resources.backend, resources.max_bytes)
        waiting: list[_Ready] = []
        for unit in batch.units:
            resources.raise_if_stopped()
            ready = self._prepare(unit, prefixes)
            if isinstance(ready, Outcome):
                yield self._finish(unit, Fits(ready), prefixes)
                continue
            if sum(other.bytes for other in waiting) + ready.bytes > resources.max_bytes:
                yield from self._solve(waiting, prefixes)
            waiting.append(ready)
            del ready
            if batch.device == "cpu":
                yield from self._solve(waiting, prefixes)
        yield from self._solve(waiting, prefixes)

    def _solve(self, waiting: list[_Ready], prefixes: Prefixes) -> Iterator[Finished]:
        """Empties `waiting`, with one call to each sweep."""
        for sweep in dict.fromkeys(ready.unit.group.sweep for ready in waiting):
            its = [ready for ready in waiting if ready.unit.group.sweep is sweep]
            resources = self._resources[its[0].unit.device]
            outcomes = sweep.run([ready.problem for ready in its], resources)
            for ready, outcome in zip(its, outcomes, strict=True):
                stage, is_kept = ready.stage, ready.unit.wanted.keep_predictions
                selected = prefixes.selected(stage) if is_kept else None
                fits = Fits(outcome, ready.problem.classes, stage.fitted, selected)
                yield self._finish(ready.unit, fits, prefixes)
        waiting.clear()

    def _finish(self, unit: Unit, fits: Fits, prefixes: Prefixes) -> Finished:
        backend = self._resources[unit.device].backend
        reports = [report(unit, fits, self._tables, backend)]
        for member, reason in fits.outcome.declined.items():
            self._resources["cpu"].raise_if_stopped()
            alone = replace(unit, group=unit.group.generic(member, reason), device="cpu")
            ready = self._prepare(alone, prefixes)
            if isinstance(ready, Outcome):
                reports += self._finish(alone, Fits(ready), prefixes).reports
            else:
                reports += next(self._solve([ready], prefixes)).reports
        return Finished(unit, reports)

    def _prepare(self, unit: Unit, prefixes: Prefixes) -> _Ready | Outcome:
        """The unit's problem, or its outcome if no sweep need be called."""
        sweep, members = unit.group.sweep, range(len(unit.group.candidates))
        resources = self._resources[unit.device]
        try:
            stage = prefixes.stage(unit)
        except StepFailed as failure:
            return Outcome(failed=dict.fromkeys(members, str(failure)))
        if sweep.takes == "anything":
            return _Ready(unit, _problem(unit, prefixes.on_host(stage), prefixes), stage, 0)
        dense = prefixes.dense(stage, densify=sweep.takes == "densified")
        if dense is None:
            return Outcome(declined=dict.fromkeys(members, _NOT_DENSE))
        problem = _problem(unit, dense, prefixes)
        n_classes = 0 if problem.classes is None else len(problem.classes)
        shape = Shape(
            len(dense.train), len(dense.evaluation), dense.train.table.shape[1], n_classes
        )
        cost = sweep.cost(problem.models, shape, unit.device)
        if reason := over_budget(sweep, cost, resources.max_bytes):
            return Outcome(declined=dict.fromkeys(members, reason))
        held = 8 * (shape.train_rows + shape.eval_rows) * shape.columns
        return _Ready(unit, problem, stage, cost.bytes + held)


def _problem(unit: Unit, stage: Stage, prefixes: Prefixes) -> Problem:
    backend = stage.dense_on or CPU
    classes, y = prefixes.labels(stage)
    context = prefixes.per_row(stage)
    weights = context.pop("sample_weight", None)
    split, blocks = unit.split, None
    is_untouched = stage.dense_on is not None and stage.train.index is not None
    if is_untouched and isinstance(split, FoldSplit) and split.folds.ids.max() < _MOST_BLOCKS:
        blocks = partial(_blocks, split, stage, backend)
    return Problem(
        models=unit.group.models,
        train=stage.train,
        y=backend.to_device(y, np.float64 if classes is None and stage.dense_on else None),
        weights=None if weights is None else backend.to_device(weights),
        evaluation=stage.evaluation,
        classes=classes,
        methods=methods_for(unit),
        blocks=blocks,
        context=context,
    )


def _blocks(split: FoldSplit, stage: Stage, backend: Backend) -> Sequence[Block]:
    assert stage.train.index is not None
    folds = [(key, backend.to_device(positions)) for key, positions in split.training_folds()]
    return [Block(key, stage.train.index[positions], positions) for key, positions in folds]
