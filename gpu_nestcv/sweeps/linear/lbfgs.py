"""The steps of scikit-learn's "lbfgs" solver, for many penalties side by side.

That solver is L-BFGS-B (Byrd, Lu, Nocedal and Zhu, 1995), which with no bounds is plain L-BFGS.
Taking the same steps gives the model that the user gets, however far from the optimum it stops.
A run is a generator that yields each point at which it needs the loss, so that one pass over the
rows can serve every run.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg.blas import daxpy, ddot  # a fraction of NumPy's overhead on short vectors

from gpu_nestcv.sweeps.linear.line_search import LineSearch


class End(NamedTuple):
    point: np.ndarray
    evaluations: int
    stalled: bool  # the loss stopped falling before the gradient was within tol


Run: TypeAlias = Generator[np.ndarray, tuple[float, np.ndarray], End | None]

# The settings of scikit-learn, and SciPy's where it gives none.
HISTORY = 10
_EPSILON = float(np.finfo(np.float64).eps)
_MIN_DECREASE = 64 * _EPSILON
_MAX_TRIALS = 50
_MAX_EVALUATIONS = 15_000


def run_together(
    runs: Sequence[Run],
    evaluate: Callable[[list[int], np.ndarray], tuple[np.ndarray, np.ndarray]],
) -> list[End | None]:
    """The end of each run. `evaluate(runs, points)` gives the losses and their gradients."""
    ends: list[End | None] = [None] * len(runs)
    asked = {r: next(run) for r, run in enumerate(runs)}
    while asked:
        active = list(asked)
        losses, gradients = evaluate(active, np.array(list(asked.values())))
        for r, loss, gradient in zip(active, losses.tolist(), gradients, strict=True):
            try:
                asked[r] = runs[r].send((loss, gradient))
            except StopIteration as stop:
                ends[r] = stop.value
                del asked[r]
    return ends


def lbfgs(point: np.ndarray, tol: float, max_iter: int) -> Run:
    """Returns where the solver converges; None if it reaches `max_iter` or breaks down."""
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=HISTORY)
    loss, gradient = yield point
    if np.abs(gradient).max() <= tol:
        return End(point, 1, stalled=False)
    evaluations = 1
    # Convergence is not tested after the last iteration, so that one need not be made.
    for iteration in range(max_iter - 1):
        direction = _direction(gradient, history)
        slope = ddot(gradient, direction)
        if not -np.inf < slope < 0:
            return None
        search = LineSearch(loss, slope, step=1.0 if iteration else (-slope) ** -0.5)
        for _ in range(_MAX_TRIALS):
            move = search.step * direction
            new_point = point + move
            new_loss, new_gradient = yield new_point
            evaluations += 1
            new_slope = ddot(new_gradient, direction)
            if not abs(new_loss + new_slope) < np.inf or evaluations > _MAX_EVALUATIONS:
                return None
            if search.accepts(new_loss, new_slope):
                break
        else:
            return None

        if np.abs(new_gradient).max() <= tol:
            return End(new_point, evaluations, stalled=False)
        if loss - new_loss <= _MIN_DECREASE * max(abs(loss), abs(new_loss), 1.0):
            return End(new_point, evaluations, stalled=True)
        if new_slope - slope > _EPSILON * -slope:
            history.append((move, new_gradient - gradient, (new_slope - slope) * search.step))
        point, loss, gradient = new_point, new_loss, new_gradient
    return None


def _direction(
    gradient: np.ndarray, history: Sequence[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    """The two-loop recursion, over (move, change of gradient, their inner product)."""
    direction, size = -gradient, len(gradient)
    if not history:
        return direction
    shares = []
    for move, change, curvature in reversed(history):
        shares.append(ddot(move, direction) / curvature)
        direction = daxpy(change, direction, size, -shares[-1])
    _, change, curvature = history[-1]
    direction *= curvature / ddot(change, change)
    for move, change, curvature in history:
        share = shares.pop() - ddot(change, direction) / curvature
        direction = daxpy(move, direction, size, share)
    return direction
