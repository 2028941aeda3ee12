"""The penalised log loss of many coefficient vectors, in one pass over the training rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_nestcv.backend import Array, Device
from gpu_nestcv.sweeps.base import Problem, Resources
from gpu_nestcv.sweeps.linear.responses import probabilities
from gpu_nestcv.sweeps.linear.tiles import tile_rows, tiles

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
        self._tiles: list[tuple[Array, Array | None]] = []
        length = loss_tile_rows(self.width, resources.backend.device)
        design = xp.empty((len(problem.y), self.width))
        for place, values in tiles(problem.train, length, resources):
            tile = design[place]
            tile[:, : self.columns] = values
            tile[:, self.columns :] = 1.0
            own = None if weights is None else weights[place]
            members = (problem.y[place] == coded).astype(np.float64)
            own_class += (members if own is None else members * own) @ tile
            self._tiles.append((tile, own))
        self._own_class = resources.backend.to_host(own_class).ravel() / self.total_weight

    def evaluate(self, points: np.ndarray, alphas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss and the gradient at each point, under its own alpha."""
        backend, xp = self._resources.backend, self._resources.backend.xp
        coef = backend.to_device(points.reshape(-1, self.width))
        losses, gradients = xp.zeros(len(points)), xp.zeros(coef.shape)
        for tile, weights in self._each_tile():
            scores = coef @ tile.T
            if self.outputs == 1:
                log_sums, chances = _binary(scores, xp)
            else:
                log_sums, chances = _multinomial(scores.reshape(len(points), self.outputs, -1), xp)
            if weights is None:
                losses += log_sums.sum(axis=1)
            else:
                losses += log_sums @ weights
                chances *= weights
            gradients += chances.reshape(scores.shape) @ tile
        pull = alphas[:, None] * self.penalised * points
        rest = ((pull / 2 - self._own_class) * points).sum(axis=1)
        gradients = backend.to_host(gradients).reshape(points.shape) / self.total_weight
        return backend.to_host(
            losses
        ) / self.total_weight + rest, gradients - self._own_class + pull

    def hessian(self, point: np.ndarray) -> np.ndarray:
        """Of the mean loss alone, without the penalty."""
        backend, xp = self._resources.backend, self._resources.backend.xp
        coef = backend.to_device(point.reshape(-1, self.width))
        total = xp.zeros((self.size, self.size))
        for tile, weights in self._each_tile():
            chances = probabilities(coef @ tile.T, xp)
            if self.outputs == 1:
                chances = chances * (1 - chances)
            weighted = chances if weights is None else chances * weights
            for k in range(self.outputs):
                block = slice(k * self.width, (k + 1) * self.width)
                scaled = tile * xp.sqrt(weighted[k])[:, None]
                total[block, block] += scaled.T @ scaled
            if self.outputs > 1:
                factors = xp.sqrt(weighted * chances).T
                scaled = (factors[:, :, None] * tile[:, None, :]).reshape(len(tile), -1)
                total -= scaled.T @ scaled
        return backend.to_host(total) / self.total_weight

    def _each_tile(self) -> Iterator[tuple[Array, Array | None]]:
        for tile in self._tiles:
            self._resources.raise_if_stopped()
            yield tile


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
