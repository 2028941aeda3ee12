"""Decision values and votes, in float64 and as scikit-learn gives them. It streams in tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpu_nestcv.backend import Array, Backend, Device
from gpu_nestcv.kernels.cpu.svm import Gram
from gpu_nestcv.sweeps.base import Problem, Resources, Shape
from gpu_nestcv.sweeps.svm.gram import Points
from gpu_nestcv.sweeps.svm.training import Training


@dataclass(frozen=True)
class Machines:
    """The solutions of one path, and the models that they stand for."""

    gram: Gram
    alphas: Array  # (steps, lines, rows)
    biases: Array  # (steps, pairs)
    members: Sequence[int]
    steps: np.ndarray  # of each member


def respond(
    paths: Sequence[Machines], training: Training, problem: Problem, resources: Resources
) -> dict[str, Array]:
    if not paths:
        return {}
    backend, space, xp = resources.backend, training.space, resources.backend.xp
    is_support = xp.zeros(len(training.points), bool)
    for path in paths:
        is_support |= path.alphas.any(axis=(0, 1))
    support = xp.flatnonzero(is_support)
    vectors = training.points[support]
    edges = backend.to_host(support).searchsorted(training.starts).tolist()
    coefficients = [path.alphas.reshape(-1, len(is_support))[:, support] for path in paths]
    places = [
        [backend.to_device(np.asarray(some)) for some in (path.members, path.steps)]
        for path in paths
    ]

    reader, X = _Reader(problem, backend), problem.evaluation.values
    width = _tile_width(len(is_support), len(training.pairs), len(problem.models), backend.device)
    responses: dict[str, Array] = {}
    for start in range(0, len(X), width):
        resources.raise_if_stopped()
        rows = slice(start, start + width)
        base = space.between(vectors, Points.of(X[rows], training.centre, backend))
        for path, alphas, (members, steps) in zip(paths, coefficients, places, strict=True):
            values = space.values(base, path.gram)
            for method, answers in reader.read(alphas, values, edges, path.biases).items():
                if method not in responses:
                    shape = (len(problem.models), len(X), *answers.shape[2:])
                    responses[method] = xp.zeros(shape, answers.dtype)
                responses[method][members, rows] = answers[steps]
    return responses


def prediction_bytes(shape: Shape, n_models: int, device: Device) -> int:
    pairs = max(1, shape.n_classes * (shape.n_classes - 1) // 2)
    width = min(shape.eval_rows, _tile_width(shape.train_rows, pairs, n_models, device))
    tiles = width * (_tile_height(shape.train_rows, pairs, n_models) + 2 * shape.columns)
    return 8 * (tiles + 2 * pairs * shape.n_classes + n_models * shape.eval_rows * (pairs + 1))


def _tile_height(rows: int, pairs: int, n_models: int) -> int:
    return 4 * rows + 6 * pairs * n_models


def _tile_width(rows: int, pairs: int, n_models: int, device: Device) -> int:
    entries = 2**25 if device == "cuda" else 2**21
    return max(64, entries // _tile_height(rows, pairs, n_models))


class _Reader:
    """From one tile of Gram values to the answers of one path, each shaped (steps, rows, ...)."""

    def __init__(self, problem: Problem, backend: Backend) -> None:
        self._problem = problem
        self._xp = backend.xp
        self._n_classes = n = 0 if problem.classes is None else len(problem.classes)
        if n > 2:
            first, second = np.triu_indices(n, 1)
            self._pair_ends = [backend.to_device(a) for a in (first, second - 1, second, first)]
            # +1 for the first class of a pair, and -1 for the second.
            self._sides = backend.to_device(np.eye(n)[:, first] - np.eye(n)[:, second])

    def read(
        self, alphas: Array, values: Array, edges: list[int], biases: Array
    ) -> dict[str, Array]:
        if self._n_classes > 2:
            answers = self._among_many(self._pair_decisions(alphas, values, edges, biases))
        elif self._n_classes == 2:
            decisions = -(alphas @ values + biases)  # scikit-learn speaks for the second class
            answers = {"predict": (decisions >= 0).astype(np.int32), "decision_function": decisions}
        else:
            answers = {"predict": alphas @ values + biases}
        return {method: answers[method] for method in self._problem.methods}

    def _pair_decisions(
        self, alphas: Array, values: Array, edges: list[int], biases: Array
    ) -> Array:
        """Shaped (pairs, steps, rows)."""
        sums = self._xp.empty((self._n_classes, len(alphas), values.shape[1]))
        for own, (start, end) in enumerate(pairwise(edges)):
            self._xp.matmul(alphas[:, start:end], values[start:end], out=sums[own])
        sums = sums.reshape(self._n_classes, len(biases), self._n_classes - 1, -1)
        first, its_line, second, other_line = self._pair_ends
        decisions = sums[first, :, its_line]
        decisions += sums[second, :, other_line]
        decisions += biases.T[:, :, None]
        return decisions

    def _among_many(self, decisions: Array) -> dict[str, Array]:
        xp, model = self._xp, self._problem.models[0]
        flat, shape = decisions.reshape(len(decisions), -1), (-1, *decisions.shape[1:])

        def votes(first_wins: Array) -> Array:
            # Class c is the second of c pairs, and has those votes unless the first takes them.
            return self._sides @ first_wins.astype(np.float64) + xp.arange(self._n_classes)[:, None]

        answers = {}
        if model.decision_function_shape == "ovo":
            answers["decision_function"] = decisions.transpose(1, 2, 0)
        elif model.break_ties or "decision_function" in self._problem.methods:
            confidence = self._sides @ flat
            graded = votes(flat >= 0) + confidence / (3 * (xp.abs(confidence) + 1))
            answers["decision_function"] = graded.reshape(shape).transpose(1, 2, 0)
        ranking = graded if model.break_ties else votes(flat > 0)
        answers["predict"] = ranking.reshape(shape).argmax(axis=0).astype(np.int32)
        return answers
