"""Passes over a long, thin table for the linear models. On a GPU, array code does the same.

With few columns, BLAS spends much of its time packing matrices, and array code goes over each
result again and again while holding the GIL. Here a few rows are read from memory once, and
all that needs them is done while they are in the first-level cache.
"""

from __future__ import annotations

from math import factorial
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, njit, types
from numba.core import cgutils

# A block of a product stays in twelve vector registers. Its size changes no sum's order.
_LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
_BLOCK_ROWS, _BLOCK_COLUMNS = 6, 2 * _LANES
_TILE_ROWS = 8 * _BLOCK_ROWS
_CACHE_LINE = 64

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / factorial(k) for k in range(13, -1, -1))
# In pairs, because the compiler unrolls only short loops, and vectorises only what it unrolls.
_ATANH_SERIES = tuple((1 / (k + 2), 1 / k) for k in range(29, 0, -4))
_MIN_EXPONENT = -300.0  # lower ones add nothing to any sum, and would make slow denormals

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
_kernel = njit(cache=True, **_OPTIONS)
_inlined: Any = njit(forceinline=True, **_OPTIONS)
_intrinsic: Any = extending.intrinsic  # its stubs count the typing context among the arguments


def padded_zeros(rows: int, columns: int) -> np.ndarray:
    """At least this large, in whole blocks, and starting on a cache line."""
    rows, columns = rows + -rows % _BLOCK_ROWS, columns + -columns % _BLOCK_COLUMNS
    memory = np.zeros(rows * columns + _CACHE_LINE // 8)
    start = -memory.ctypes.data % _CACHE_LINE // 8
    return memory[start : start + rows * columns].reshape(rows, columns)


def padded(matrix: np.ndarray) -> np.ndarray:
    copy = padded_zeros(*matrix.shape)
    copy[: matrix.shape[0], : matrix.shape[1]] = matrix
    return copy


def make_tile(columns: int) -> np.ndarray:
    return padded_zeros(_TILE_ROWS, columns)


@_intrinsic
def _add_block(_: Any, out: Any, a: Any, b: Any, top: Any, left: Any) -> Any:
    """One block of `out += a @ b`. Numba would not keep its sums in vector registers.

    `out` and `b` come from `padded_zeros`. Rows past the end of `a` repeat its last.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, word, lane = ir.VectorType(ir.DoubleType(), _LANES), ir.IntType(64), ir.IntType(32)
        kinds, (top, left) = signature.args, args[3:]
        arrays = [context.make_array(kinds[n])(context, builder, args[n]) for n in range(3)]
        height, depth = cgutils.unpack_tuple(builder, arrays[1].shape)

        def address(n: int, row: Any, column: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[n], arrays[n], [row, column])

        def vectors(n: int, row: Any) -> list[Any]:
            starts = [address(n, row, builder.add(left, word(shift))) for shift in (0, _LANES)]
            return [builder.bitcast(start, vector.as_pointer()) for start in starts]

        rows = [builder.add(top, word(r)) for r in range(_BLOCK_ROWS)]
        last = builder.sub(height, word(1))
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in "lr"] for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            factors = [builder.load(start, align=8) for start in vectors(2, loop.index)]
            for row, pair in zip(rows, sums, strict=True):
                inside = builder.select(builder.icmp_signed("<", row, height), row, last)
                value = builder.load(address(1, inside, loop.index))
                first = builder.insert_element(vector(None), value, lane(0))
                repeated = builder.shuffle_vector(first, first, ir.VectorType(lane, _LANES)(None))
                for total, factor in zip(pair, factors, strict=True):
                    product = builder.fmul(repeated, factor)
                    builder.store(builder.fadd(builder.load(total), product), total)
        for row, pair in zip(rows, sums, strict=True):
            for total, place in zip(pair, vectors(0, row), strict=True):
                updated = builder.fadd(builder.load(place, align=8), builder.load(total))
                builder.store(updated, place, align=8)

    return types.void(out, a, b, types.int64, types.int64), generate


@_intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        number, pointer = ir.IntType(32), cgutils.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_reading, into_second_level, as_data = number(0), number(2), number(1)
        place = builder.inttoptr(args[0], pointer)
        builder.call(function, [place, for_reading, into_second_level, as_data])

    return types.void(types.int64), generate


@_inlined
def _fetch_row(table: np.ndarray, row: int) -> None:
    """Start reading a row from memory, so that it arrives while others are multiplied."""
    start = np.int64(table.ctypes.data) + row * table.strides[0]
    for offset in range(0, table.strides[0] + _CACHE_LINE - 1, _CACHE_LINE):
        _prefetch(start + offset)


@_inlined
def _fetch_rows(table: np.ndarray, rows: np.ndarray, first: int, count: int) -> None:
    for i in range(first, min(first + count, len(rows))):
        _fetch_row(table, rows[i])


@_kernel
def add_cross_products(
    table: np.ndarray,
    rows: np.ndarray,
    extra: np.ndarray,
    roots: np.ndarray,
    centre: np.ndarray,
    tile: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the upper triangle of Z'Z to `out`; Z is roots * [table[rows] - centre | extra]."""
    columns, width = table.shape[1], table.shape[1] + extra.shape[1]
    for start in range(0, len(rows), _TILE_ROWS):
        count = min(_TILE_ROWS, len(rows) - start)
        for i in range(count):
            row, root = np.uint64(rows[start + i]), roots[start + i]
            for j in range(columns):
                tile[i, j] = root * (table[row, j] - centre[j])
            for j in range(extra.shape[1]):
                tile[i, columns + j] = root * extra[start + i, j]
        transposed, fetched = tile[:count].T, 0
        for left in range(0, width, _BLOCK_COLUMNS):
            for top in range(0, min(width, left + _BLOCK_COLUMNS), _BLOCK_ROWS):
                if fetched < _TILE_ROWS:
                    _fetch_rows(table, rows, start + _TILE_ROWS + fetched, 1)
                    fetched += 1
                _add_block(out, transposed, tile, top, left)


@_kernel
def score_rows(
    table: np.ndarray,
    rows: np.ndarray,
    coef: np.ndarray,
    intercept: np.ndarray,
    scores: np.ndarray,
    out: np.ndarray,
    first: int,
) -> None:
    """out[:, first:] = (table[rows] @ coef + intercept).T. `scores` is a tile to work in."""
    block = np.empty((_BLOCK_ROWS, table.shape[1]))
    for start in range(0, len(rows), _TILE_ROWS):
        count = min(_TILE_ROWS, len(rows) - start)
        _clear(scores)
        for top in range(0, count, _BLOCK_ROWS):
            height = min(_BLOCK_ROWS, count - top)
            for i in range(height):
                row = np.uint64(rows[start + top + i])
                for j in range(table.shape[1]):
                    block[i, j] = table[row, j]
            _fetch_rows(table, rows, start + top + 2 * _BLOCK_ROWS, _BLOCK_ROWS)
            for left in range(0, coef.shape[1], _BLOCK_COLUMNS):
                _add_block(scores[top:], block[:height], coef, 0, left)
        for function in range(len(out)):
            for i in range(count):
                out[function, np.uint64(first + start + i)] = (
                    scores[i, function] + intercept[function]
                )


@_kernel
def add_log_loss(
    design: np.ndarray,
    weights: np.ndarray,
    coef: np.ndarray,
    outputs: int,
    scores: np.ndarray,
    losses: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Add the weighted sums of log(sum(exp(design @ coef))) and of its gradient.

    `coef` and `gradients` have a column for each output of each point, and `losses` an entry for
    each point. `scores` is a tile to work in.
    """
    spare = np.empty(scores.size)
    for start in range(0, len(design), _TILE_ROWS):
        tile, own = design[start : start + _TILE_ROWS], weights[start : start + _TILE_ROWS]
        _clear(scores)
        for top in range(0, len(tile), _BLOCK_ROWS):
            for left in range(0, coef.shape[1], _BLOCK_COLUMNS):
                _add_block(scores, tile, coef, top, left)
        if outputs == 1:
            _binary(scores, own, losses, spare)
        else:
            _multinomial(scores, own, losses, outputs)
        ahead = start + _TILE_ROWS
        for top in range(0, design.shape[1], _BLOCK_ROWS):
            due = start + _TILE_ROWS + _TILE_ROWS * (top + _BLOCK_ROWS) // design.shape[1]
            while ahead < min(due, start + 2 * _TILE_ROWS, len(design)):
                _fetch_row(design, ahead)
                ahead += 1
            for left in range(0, coef.shape[1], _BLOCK_COLUMNS):
                _add_block(gradients, tile.T, scores, top, left)


@_inlined
def _clear(tile: np.ndarray) -> None:
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            tile[i, j] = 0.0


@_kernel
def _binary(scores: np.ndarray, weights: np.ndarray, losses: np.ndarray, spare: np.ndarray) -> None:
    """Add log(1 + exp(scores)) to the losses. The scores become its weighted derivative."""
    flat = scores.reshape(scores.size)
    for i in range(len(flat)):
        spare[i] = _exp(-abs(flat[i]))
    for i in range(len(flat)):
        score, odds = flat[i], spare[i]
        flat[i] = (1.0 if score > 0 else odds) / (1.0 + odds)
        spare[i] = (score if score > 0 else 0.0) + _log1p(odds)
    for i in range(len(weights)):
        for point in range(len(losses)):
            losses[point] += weights[i] * spare[np.uint64(i * scores.shape[1] + point)]
            scores[i, point] *= weights[i]


@_kernel
def _multinomial(scores: np.ndarray, weights: np.ndarray, losses: np.ndarray, outputs: int) -> None:
    """The same for log(sum(exp(scores))) over the outputs of each point."""
    for i in range(len(weights)):
        for point in range(len(losses)):
            first, largest = np.uint64(point * outputs), -np.inf
            for k in range(np.uint64(outputs)):
                largest = max(largest, scores[i, first + k])
            for k in range(np.uint64(outputs)):
                scores[i, first + k] -= largest
            losses[point] += weights[i] * largest
    flat = scores.reshape(scores.size)
    for i in range(len(flat)):
        flat[i] = _exp(flat[i])
    for i in range(len(weights)):
        for point in range(len(losses)):
            first, total = np.uint64(point * outputs), 0.0
            for k in range(np.uint64(outputs)):
                total += scores[i, first + k]
            losses[point] += weights[i] * np.log(total)
            share = weights[i] / total
            for k in range(np.uint64(outputs)):
                scores[i, first + k] *= share


@_inlined
def _exp(x: float) -> float:
    """For x <= 0, to the last digit or two. A call to the C library would not be vectorised."""
    x = x if x > _MIN_EXPONENT else _MIN_EXPONENT
    power = np.floor(x * (1 / _LN2_HIGH) + 0.5)
    rest = (x - power * _LN2_HIGH) - power * _LN2_LOW
    value = 0.0
    for term in _EXP_SERIES:
        value = value * rest + term
    return value * np.int64((np.int64(power) + 1023) << 52).view(np.float64)


@_inlined
def _log1p(x: float) -> float:
    """For 0 <= x <= 1, as 2 atanh(x / (2 + x))."""
    ratio = x / (2.0 + x)
    square, odd, even = ratio * ratio, 0.0, 0.0
    for odd_term, even_term in _ATANH_SERIES:
        odd, even = odd * (square * square) + odd_term, even * (square * square) + even_term
    return 2.0 * ratio * (odd * square + even)
