"""scikit-learn's default dummies, without the copy of X that they would never read."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from gpu_nestcv.backend import Device
from gpu_nestcv.sweeps.base import Cost, Outcome, Problem, Resources, Shape, Sweep, unsupported

_DUMMIES = (DummyClassifier, DummyRegressor)


class BaselineSweep(Sweep):
    name = "baseline"
    shares = "nothing, as it reads the labels alone"
    devices = ("cpu",)
    takes = "anything"

    def serves(self, model: Any) -> bool:
        return isinstance(model, _DUMMIES)

    def decline(self, model: Any) -> str | None:
        return unsupported(model, _DUMMIES, {"random_state"})

    def share_key(self, model: Any) -> Hashable:
        return type(model).__name__

    def cost(self, models: Sequence[Any], shape: Shape, device: Device) -> Cost:
        return Cost(1e-8 * shape.train_rows, 8 * shape.eval_rows * (shape.n_classes + 1))

    def solve(self, problem: Problem, resources: Resources) -> Outcome:
        if problem.classes is None:
            constants = {"predict": np.average(problem.y, weights=problem.weights)}
        else:
            totals = np.bincount(problem.y, problem.weights)
            constants = {"predict": totals.argmax(), "predict_proba": totals / totals.sum()}
        shape = (len(problem.models), len(problem.evaluation))
        return Outcome(
            {
                method: np.full(shape + constants[method].shape, constants[method])
                for method in problem.methods
            }
        )
