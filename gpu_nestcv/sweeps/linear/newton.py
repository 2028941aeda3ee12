"""The exact logistic optimum along a path of penalties, by Newton steps with a reused Hessian."""

from __future__ import annotations

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from gpu_nestcv.sweeps.linear.log_loss import LogLoss

# Of the Newton decrement, which is twice the loss that is left to gain.
_TOLERANCE = 1e-11
_MAX_STEPS = 60
_MAX_HALVINGS = 20


def newton_path(loss: LogLoss, alphas: np.ndarray) -> list[np.ndarray | None]:
    """The optimum for each alpha, or None where it is not found. Strong penalties come first."""
    ends: list[np.ndarray | None] = [None] * len(alphas)
    point = np.zeros(loss.size)
    hessian = loss.hessian(point)
    for m in np.argsort(-alphas, kind="stable").tolist():
        try:
            point, hessian = _minimise(loss, alphas[m : m + 1], point, hessian)
        except LinAlgError:
            break  # a weaker penalty would only be harder
        ends[m] = point
    return ends


def _minimise(
    loss: LogLoss, alpha: np.ndarray, point: np.ndarray, hessian: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The optimum and the last Hessian, which is renewed only when progress slows."""
    factor = _factorise(loss, hessian, alpha)
    (value,), (gradient,) = loss.evaluate(point[None], alpha)
    last_decrement = np.inf
    for _ in range(_MAX_STEPS):
        step = cho_solve(factor, gradient, check_finite=False)
        if gradient @ step > max(last_decrement / 10, _TOLERANCE):
            hessian = loss.hessian(point)
            factor = _factorise(loss, hessian, alpha)
            step = cho_solve(factor, gradient, check_finite=False)
        last_decrement = gradient @ step
        if last_decrement <= _TOLERANCE:
            return point - step, hessian
        for _ in range(_MAX_HALVINGS):
            (new_value,), (new_gradient,) = loss.evaluate((point - step)[None], alpha)
            if new_value <= value - 1e-4 * (gradient @ step):
                break
            step /= 2
        else:
            break
        point, value, gradient = point - step, new_value, new_gradient
    raise LinAlgError("Newton's method does not converge")


def _factorise(loss: LogLoss, hessian: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, bool]:
    matrix = hessian + np.diag(alpha * loss.penalised)
    if loss.outputs > 1:
        # Adding one vector to every class's coefficients changes no probability. Curvature in
        # those directions makes the matrix invertible, and keeps their sum at zero.
        typical = hessian.diagonal().reshape(loss.outputs, -1).mean(axis=0)
        matrix += np.tile(np.diag(typical), (loss.outputs, loss.outputs))
    return cho_factor(matrix, overwrite_a=True, check_finite=False)
