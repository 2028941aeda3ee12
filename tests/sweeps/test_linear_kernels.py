"""Long, thin tables take the Numba passes of the linear sweeps. Small ones take array code."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier

from gpu_nestcv.backend import CPU
from gpu_nestcv.sweeps.base import Resources, Rows
from gpu_nestcv.sweeps.linear import RidgeSweep, tiles
from gpu_nestcv.sweeps.linear.log_loss import LogLoss
from gpu_nestcv.sweeps.linear.responses import n_outputs
from tests.sweeps import test_logistic, test_ridge
from tests.sweeps.test_ridge import ALPHAS, make_data
from tests.sweeps.tools import make_problem, run_sweep


def with_and_without_kernels(compute):
    for least_rows in (1, 10**9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tiles, "_MIN_KERNEL_ROWS", least_rows)
            patch.setattr(tiles, "KERNEL_CHUNK_ROWS", 100)
            yield compute()


@pytest.mark.parametrize(("family", "classes"), [(Ridge, 0), (RidgeClassifier, 4)])
@pytest.mark.parametrize("blocks", [False, True])
def test_ridge_on_a_long_table(family, classes, blocks):
    X, y, _ = make_data(7001, 19, classes)
    weights = np.random.default_rng(0).integers(0, 3, len(X)).astype(float)
    models = [family(alpha) for alpha in ALPHAS]
    assert not test_ridge.check(CPU, models, X + 1e3, y, X[::-1] + 1e3, weights, blocks)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("classes", [2, 4])
def test_logistic_on_a_long_table(classes):
    X, y, X_eval = make_data(7001, 19, classes)
    weights = np.random.default_rng(0).integers(0, 3, len(X)).astype(float)
    assert not test_logistic.check(CPU, test_logistic.path(), X - 1, y, X_eval, weights)


@settings(max_examples=30)
@given(st.integers(45, 250), st.integers(1, 40), st.integers(1, 35), st.sampled_from(["f4", "f8"]))
def test_ridge_kernels_take_any_shape(rows, columns, n_models, dtype):
    X, y, _ = make_data(rows, columns)
    X, order = X.astype(dtype), np.random.default_rng(0).permutation(rows)
    problem = make_problem(CPU, [Ridge(1.0 + m) for m in range(n_models)], X, y[order], X)
    problem = replace(problem, train=Rows(X, order), evaluation=Rows(X, order[rows // 3 :]))
    ours, plain = with_and_without_kernels(lambda: run_sweep(RidgeSweep(), CPU, problem)[1])
    np.testing.assert_allclose(ours["predict"], plain["predict"], atol=1e-9)


@settings(max_examples=30)
@given(
    shape=st.tuples(st.integers(12, 150), st.integers(1, 20)),
    classes=st.integers(2, 5),
    n_points=st.integers(1, 18),
    size=st.sampled_from([0.0, 1.0, 1e4]),
)
def test_the_log_loss_kernel_takes_any_shape_and_score(shape, classes, n_points, size):
    rng, (X, y, X_eval) = np.random.default_rng(0), make_data(*shape, classes)
    problem, outputs = make_problem(CPU, [LogisticRegression()], X, y, X_eval), n_outputs(classes)
    weights = rng.exponential(size=len(X))
    points = size * rng.normal(size=(n_points, outputs * (shape[1] + 1)))

    def evaluate():
        loss = LogLoss(problem, weights, outputs, Resources(CPU, 0))
        return np.column_stack(loss.evaluate(points, np.zeros(n_points)))

    np.testing.assert_allclose(*with_and_without_kernels(evaluate), rtol=1e-10, atol=1e-10)
