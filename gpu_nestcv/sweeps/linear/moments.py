"""Weighted means and centred cross-products of [X | targets]: all that least squares needs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpu_nestcv.backend import Array, Device
from gpu_nestcv.kernels.cpu.linear import add_cross_products, make_tile, padded_zeros
from gpu_nestcv.sweeps.base import Block, Problem, Resources, Rows
from gpu_nestcv.sweeps.linear.tiles import (
    KERNEL_CHUNK_ROWS,
    kernel_chunks,
    read,
    suits_kernels,
    tile_rows,
    tiles,
)

# The moments of blocks are kept for the whole run, so they must be small.
_MAX_SHARED_COLUMNS = 512
_CENTRE_SAMPLE = 64


@dataclass(frozen=True)
class Moments:
    weight: float
    centre: Array  # (columns + outputs,), near the mean
    shift: Array  # from there to the mean; apart, so that differences of means keep their digits
    scatter: Array  # the weighted sum over rows of outer(row - mean, row - mean)

    @property
    def mean(self) -> Array:
        return self.centre + self.shift

    def about_zero(self) -> Moments:
        """The uncentred products, for a model with no intercept."""
        scatter = self.scatter + self.weight * self.mean[:, None] * self.mean
        return Moments(self.weight, 0 * self.centre, 0 * self.shift, scatter)


def training_moments(
    problem: Problem, weights: Array | None, resources: Resources, *, key: Hashable | None
) -> Moments:
    """The moments of the training rows, added up from those of shared blocks where that pays.

    `key` names whatever made `weights` out of the problem's own; None forbids sharing.
    """
    table, columns = problem.train.table, problem.train.table.shape[1]
    encode = partial(encode_targets, classes=problem.classes, xp=resources.backend.xp)
    shareable = key is not None and columns <= _MAX_SHARED_COLUMNS
    blocks = problem.blocks() if shareable and problem.blocks is not None else ()
    if not blocks or len(blocks) * columns > len(problem.y):
        return _measure(problem.train, problem.y, weights, encode, resources)

    def measure(block: Block) -> Moments:
        own = None if weights is None else weights[block.positions]
        return _measure(Rows(table, block.rows), problem.y[block.positions], own, encode, resources)

    # A rare class may be missing from some splits, which changes the targets' encoding.
    labels = None if problem.classes is None else tuple(problem.classes.tolist())
    parts = [
        resources.shared(("moments", block.key, labels, key), partial(measure, block))
        for block in blocks
    ]
    return _combine(parts, resources.backend.xp)


def encode_targets(y: Array, classes: np.ndarray | None, xp: Any) -> Array:
    """Shape (rows, outputs). A class is a column of -1 and 1; two classes need only one."""
    if classes is None:
        return y[:, None]
    coded = xp.arange(1 if len(classes) == 2 else 0, len(classes))
    return 2.0 * (y[:, None] == coded) - 1.0


def weighted_mean(values: Array, weights: Array) -> Array:
    """Taken about the heaviest row, so that a constant column gives exactly its value."""
    origin = values[int(weights.argmax())]
    return origin + weights @ (values - origin) / weights.sum()


def moments_bytes(rows: int, columns: int, outputs: int, device: Device) -> int:
    width = columns + outputs + 1
    tile = min(rows, _tile_length(width, device)) * width
    chunk = min(rows, KERNEL_CHUNK_ROWS) * (outputs + 1)
    return 8 * (5 * width**2 + 4 * (tile + chunk + rows))


def _tile_length(width: int, device: Device) -> int:
    # Short tiles of a wide table would spend their time on adding up the products.
    return max(tile_rows(width, device), min(4 * width, 4096))


def _measure(
    rows: Rows,
    y: Array,
    weights: Array | None,
    encode: Callable[[Array], Array],
    resources: Resources,
) -> Moments:
    """One pass over the rows, about a centre that is close to their mean."""
    xp, n, columns = resources.backend.xp, len(rows), rows.table.shape[1]
    width = columns + encode(y[:1]).shape[1]
    if n == 0 or (weights is not None and not bool(weights.any())):
        return Moments(0.0, xp.zeros(width), xp.zeros(width), xp.zeros((width, width)))

    sample = xp.arange(0, n, max(1, n // _CENTRE_SAMPLE))
    if weights is not None:
        sample[0] = int(weights.argmax())
    centre = weighted_mean(
        xp.concatenate([read(rows, sample), encode(y[sample])], axis=1),
        xp.ones(len(sample)) if weights is None else weights[sample],
    )

    def beside(place: slice) -> Array:
        """The targets, then ones, so that the same product gives the sums and the total weight."""
        targets = encode(y[place]) - centre[columns:]
        return xp.concatenate([targets, xp.ones((len(targets), 1))], axis=1)

    roots = xp.ones(n) if weights is None else xp.sqrt(weights)
    multiply = _by_kernel if suits_kernels(rows, resources.backend) else _by_arrays
    products = multiply(rows, centre, beside, roots, resources)
    weight = float(products[width, width])
    shift = products[width, :width] / weight
    scatter = products[:width, :width] - weight * shift[:, None] * shift
    return Moments(weight, centre, shift, scatter)


def _by_arrays(
    rows: Rows, centre: Array, beside: Callable[[slice], Array], roots: Array, resources: Resources
) -> Array:
    """Z'Z, where Z is roots * [rows - centre | beside]."""
    xp, columns, width = resources.backend.xp, rows.table.shape[1], len(centre) + 1
    length = min(len(rows), _tile_length(width, resources.backend.device))
    buffer, products = xp.empty((length, width)), xp.zeros((width, width))
    for place, values in tiles(rows, length, resources):
        tile = buffer[: len(values)]
        xp.subtract(values, centre[:columns], out=tile[:, :columns])
        tile[:, columns:] = beside(place)
        tile *= roots[place][:, None]
        products += tile.T @ tile
    return products


def _by_kernel(
    rows: Rows, centre: Array, beside: Callable[[slice], Array], roots: Array, resources: Resources
) -> Array:
    width = len(centre) + 1
    tile, products = make_tile(width), padded_zeros(width, width)
    for place, table, index in kernel_chunks(rows, resources):
        add_cross_products(table, index, beside(place), roots[place], centre, tile, products)
    upper = np.triu(products[:width, :width])
    return upper + np.triu(upper, 1).T


def _combine(parts: Sequence[Moments], xp: Any) -> Moments:
    """The scatter within the parts plus that between their means. Nothing is ever subtracted."""
    parts = [part for part in parts if part.weight > 0]
    weights = xp.asarray([part.weight for part in parts])
    centre = parts[0].centre
    shifts = xp.stack([(part.centre - centre) + part.shift for part in parts])
    shift = weighted_mean(shifts, weights)
    spread = (shifts - shift) * xp.sqrt(weights)[:, None]
    scatter = spread.T @ spread
    for part in parts:
        scatter += part.scatter
    return Moments(sum(part.weight for part in parts), centre, shift, scatter)
