"""The penalised log loss of many coefficient vectors, in one pass over the training rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_nestcv.backend import Array, Device
from gpu_nestcv.kernels.cpu.linear import add_log_loss, make_tile, padded, padded_zeros
from gpu_nestcv.sweeps.base import Problem, Resources
from gpu_nestcv.sweeps.linear.responses import probabilities
from gpu_nestcv.sweeps.linear.tiles import (
    KERNEL_CHUNK_ROWS,
    places,
    suits_kernels,
    tile_rows,
    tiles,
)

# Above this, log(1 + exp(z)) is z in float64.
_LINEAR_ABOVE = 40.0


class LogLoss:
    """The weighted mean loss plus alpha / (2 total weight) |coefficients|^2, as in scikit-learn.

    A point is a flat host array of (outputs, width) values; the intercept, if any, is the last
    of each output. The rows stay on the device.
    """

    def __init__(
        self, problem: Problem, weights: Array | None, outputs: int, resources: Resources
    ) -> None:
        self._resources, xp = resources, resources.backend.xp
        self.outputs, self.columns = outputs, problem.train.table.shape[1]
        self.width = self.columns + bool(problem.models[0].fit_intercept)
        self.size = outputs * self.width
        self.total_weight = float(len(problem.y) if weights is None else weights.sum())
        self.penalised = np.tile(np.arange(self.width) < self.columns, outputs) / self.total_weight

        # A row's loss is log(sum(exp(scores))) less the score of its own class. The second part
        # is linear in the point, so it is added up here, once.
        coded = xp.arange(outputs)[:, None] + int(outputs == 1)
        own_class = xp.zeros((outputs, self.width))
        self._length = loss_tile_rows(self.width, resources.backend.device)
        self._weights = xp.ones(len(problem.y)) if weights is None else weights
        self._design = xp.empty((len(problem.y), self.width))
        for place, values in tiles(problem.train, self._length, resources):
            tile = self._design[place]
            tile[:, : self.columns] = values
            tile[:, self.columns :] = 1.0
            own_class += ((problem.y[place] == coded) * self._weights[place]) @ tile
        self._own_class = resources.backend.to_host(own_class).ravel() / self.total_weight
        self._uses_kernel = suits_kernels(problem.train, resources.backend)

    def evaluate(self, points: np.ndarray, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss and the gradient at each point, under its own alpha."""
        add_up = self._by_kernel if self._uses_kernel else self._by_arrays
        losses, gradients = add_up(points.reshape(-1, self.width))
        pull = alphas[:, None] * self.penalised * points
        losses = losses / self.total_weight + ((pull / 2 - self._own_class) * points).sum(axis=1)
        return losses, gradients.reshape(points.shape) / self.total_weight - self._own_class + pull

    def _by_arrays(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sums over rows of log(sum(exp(scores))), and of its gradient."""
        backend, xp = self._resources.backend, self._resources.backend.xp
        n_points, coef = len(coef) // self.outputs, backend.to_device(coef)
        losses, gradients = xp.zeros(n_points), xp.zeros(coef.shape)
        for tile, weights in self._each_tile(self._length):
            scores = coef @ tile.T
            if self.outputs == 1:
                log_sums, chances = _binary(scores, xp)
            else:
                log_sums, chances = _multinomial(scores.reshape(n_points, self.outputs, -1), xp)
            losses += log_sums @ weights
            chances *= weights
            gradients += chances.reshape(scores.shape) @ tile
        return backend.to_host(losses), backend.to_host(gradients)

    def _by_kernel(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        factors, scores = padded(coef.T), make_tile(len(coef))
        losses, gradients = np.zeros(len(coef) // self.outputs), padded_zeros(*coef.T.shape)
        for tile, weights in self._each_tile(KERNEL_CHUNK_ROWS):
            add_log_loss(tile, weights, factors, self.outputs, scores, losses, gradients)
        return losses, gradients[: self.width, : len(coef)].T

    def hessian(self, point: np.ndarray) -> np.ndarray:
        """Of the mean loss alone, without the penalty."""
        backend, xp = self._resources.backend, self._resources.backend.xp
        coef = backend.to_device(point.reshape(-1, self.width))
        total = xp.zeros((self.size, self.size))
        for tile, weights in self._each_tile(self._length):
            chances = probabilities(coef @ tile.T, xp)
            if self.outputs == 1:
                chances = chances * (1 - chances)
            weighted = chances * weights
            for k in range(self.outputs):
                block = slice(k * self.width, (k + 1) * self.width)
                scaled = tile * xp.sqrt(weighted[k])[:, None]
                total[block, block] += scaled.T @ scaled
            if self.outputs > 1:
                factors = xp.sqrt(weighted * chances).T
                scaled = (factors[:, :, None] * tile[:, None, :]).reshape(len(tile), -1)
                total -= scaled.T @ scaled
        return backend.to_host(total) / self.total_weight

    def _each_tile(self, length: int) -> Iterator[tuple[Array, Array]]:
        for place in places(len(self._design), length, self._resources):
            yield self._design[place], self._weights[place]


def loss_tile_rows(width: int, device: Device) -> int:
    # With few columns it is the scores, not the rows, that fill the cache.
    return tile_rows(max(width, 32), device)


def _binary(scores: Array, xp: Any) -> tuple[Array, Array]:
    """log(1 + exp(scores)) and its derivative. Overwrites the scores."""
    chances = xp.minimum(scores, _LINEAR_ABOVE)
    scores -= chances
    xp.exp(chances, out=chances)
    sums = chances + 1.0
    chances /= sums
    scores += xp.log(sums, out=sums)
    return scores, chances


def _multinomial(scores: Array, xp: Any) -> tuple[Array, Array]:
    """log(sum(exp(scores))) over the classes and its derivative. Overwrites the scores."""
    largest = scores.max(axis=1, keepdims=True)
    scores -= largest
    xp.exp(scores, out=scores)
    sums = scores.sum(axis=1, keepdims=True)
    scores /= sums
    return (largest + xp.log(sums))[:, 0], scores
