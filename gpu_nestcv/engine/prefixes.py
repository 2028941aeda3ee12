"""Carry one split through the steps before the model, fitting each step once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from gpu_nestcv.backend import Backend
from gpu_nestcv.engine.planner import Unit
from gpu_nestcv.engine.tables import Tables, as_dense
from gpu_nestcv.fitting import describe_error, fit_guard, fit_step, single_threaded
from gpu_nestcv.protocol.candidates import is_sampler
from gpu_nestcv.steps.base import Arrays
from gpu_nestcv.sweeps.base import Rows


class StepFailed(Exception):
    """A step of the user's raised, which fails every candidate behind it."""


@dataclass(frozen=True)
class Stage:
    """A split's features between two steps."""

    train: Rows
    evaluation: Rows
    y: np.ndarray  # the training labels, which a sampler may have changed
    rows: np.ndarray | None  # the training rows in the whole table; None after a sampler
    dense_on: Backend | None = None  # set if the features are finite float arrays of that backend
    fitted: tuple[Any, ...] = ()  # the user's own steps so far
    memo: dict[Hashable, Any] = field(default_factory=dict)


class Prefixes:
    """Keeps the last path of fitted steps. The packer orders units so that this is enough."""

    def __init__(self, tables: Tables, backend: Backend, max_bytes: int) -> None:
        self._tables = tables
        self._backend = backend
        self._max_bytes = max_bytes
        self._root: tuple[Hashable, Stage] | None = None
        self._path: list[tuple[Hashable, Stage | StepFailed]] = []

    def stage(self, unit: Unit) -> Stage:
        """What the model of this unit is fitted on and asked about."""
        stage = self._start(unit)
        # The user's own model gets the user's own steps: the same bits, and a whole pipeline.
        wants_arrays = unit.group.sweep.takes != "anything"
        for depth, step in enumerate(unit.group.prefix):
            form = unit.group.array_forms[depth] if wants_arrays else None
            key = (step, form)
            if depth >= len(self._path) or not _same(self._path[depth][0], key):
                del self._path[depth:]
                self._path.append((key, self._apply(step, form, stage)))
            outcome = self._path[depth][1]
            if isinstance(outcome, StepFailed):
                raise outcome
            stage = outcome
        return stage

    def dense(self, stage: Stage, *, densify: bool = False) -> Stage | None:
        """The stage as arrays of the backend, or None if it is sparse, not numeric or not finite."""
        if stage.dense_on is not None:
            return stage
        if ("dense", densify) not in stage.memo:
            stage.memo["dense", densify] = self._dense(stage, densify)
        return stage.memo["dense", densify]

    def on_host(self, stage: Stage) -> Stage:
        """The stage as the user's own code gets it."""
        if stage.dense_on is not None and stage.dense_on.is_cuda:
            train, evaluation = (Rows(stage.dense_on.to_host(s.values)) for s in _sides(stage))
        elif stage.train.table is self._tables.data.X:
            train, evaluation = (Rows(self._tables.as_given(), s.index) for s in _sides(stage))
        else:
            return stage
        return replace(stage, train=train, evaluation=evaluation, dense_on=None, memo={})

    def labels(self, stage: Stage) -> tuple[np.ndarray | None, np.ndarray]:
        """The classes of the training rows and each row's position in them; or None and targets."""
        data = self._tables.data
        if data.classes is None:
            return None, np.asarray(stage.y)
        codes = (
            np.searchsorted(data.classes, stage.y)
            if stage.rows is None
            else data.targets[stage.rows]
        )
        is_present = np.bincount(codes, minlength=data.n_classes) > 0
        return data.classes[is_present], (np.cumsum(is_present, dtype=np.int32) - 1)[codes]

    def selected(self, stage: Stage) -> tuple[str, ...] | None:
        """The names of the features that the last selector kept, or None without a selector."""
        return None

    def per_row(self, stage: Stage) -> dict[str, np.ndarray]:
        return {} if stage.rows is None else self._tables.data.per_row(stage.rows)

    def _start(self, unit: Unit) -> Stage:
        data = self._tables.data
        pairwise = unit.group.is_pairwise
        key = (unit.split, unit.wanted.score_training_rows, pairwise)
        if self._root is None or self._root[0] != key:
            self._path.clear()
            train, test = unit.split.rows()
            asked = np.concatenate([test, train]) if unit.wanted.score_training_rows else test
            if pairwise:
                square = self._tables.as_given()
                square = square.to_numpy() if hasattr(square, "iloc") else square
                sides = [Rows(square[np.ix_(rows, train)]) for rows in (train, asked)]
            else:
                sides = [Rows(data.X, rows) for rows in (train, asked)]
            self._root = key, Stage(sides[0], sides[1], data.y[train], train)
        return self._root[1]

    def _dense(self, stage: Stage, densify: bool) -> Stage | None:
        backend, is_whole_table = self._backend, stage.train.table is self._tables.data.X
        if is_whole_table and (table := self._tables.dense(backend)) is not None:
            sides = [Rows(table, backend.to_device(side.index)) for side in _sides(stage)]
        elif densify and sparse.issparse(stage.train.table):
            rows = len(stage.train) + len(stage.evaluation)
            if 8 * rows * stage.train.table.shape[1] > min(self._max_bytes // 4, _DENSIFY_BYTES):
                return None
            sides = [Rows(as_dense(side.values.toarray(), backend)) for side in _sides(stage)]
        elif is_whole_table:
            return None
        else:
            sides = [Rows(as_dense(side.values, backend)) for side in _sides(stage)]
        if any(side.table is None for side in sides):
            return None
        return replace(stage, train=sides[0], evaluation=sides[1], dense_on=backend, memo={})

    def _apply(self, step: Any, form: Any, stage: Stage) -> Stage | StepFailed:
        if form is not None and (dense := self.dense(stage)) is not None:
            made = form(step, self._arrays(dense))
            if made is not None:
                return replace(dense, train=Rows(made[0]), evaluation=Rows(made[1]), memo={})
        try:
            return self._apply_own(step, stage)
        except MemoryError:
            raise
        except Exception as error:
            return StepFailed(f"{type(step).__name__} raised {describe_error(error)}")

    def _arrays(self, stage: Stage) -> Arrays:
        backend = self._backend
        classes, y = self.labels(stage)
        weights = self.per_row(stage).get("sample_weight")
        return Arrays(
            backend,
            stage.train.values,
            stage.evaluation.values,
            backend.to_device(y, np.float64 if classes is None else None),
            0 if classes is None else len(classes),
            None if weights is None else backend.to_device(weights),
            stage.memo,
        )

    def _apply_own(self, step: Any, stage: Stage) -> Stage:
        host, step = self.on_host(stage), single_threaded(step)
        with fit_guard(step):
            train, y = fit_step(step, host.train.copy(), stage.y.copy(), self.per_row(stage))
        fitted = (*stage.fitted, step)
        if is_sampler(step):
            return Stage(
                Rows(train), Rows(host.evaluation.copy()), np.asarray(y), None, None, fitted
            )
        evaluation = step.transform(host.evaluation.copy())
        return Stage(Rows(train), Rows(evaluation), stage.y, stage.rows, None, fitted)


# Past this, a table is sparse for a reason, and the user's estimator is the faster way.
_DENSIFY_BYTES = 2**30


def _sides(stage: Stage) -> Sequence[Rows]:
    return stage.train, stage.evaluation


def _same(ours: Any, theirs: Any) -> bool:
    return all(a is b for a, b in zip(ours, theirs, strict=True))
