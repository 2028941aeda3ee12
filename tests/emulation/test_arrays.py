"""The stand-in behaves like CuPy. Tests that take `cuda` hold it to that on a real card."""

import pickle

import numpy as np
import pytest

from gpu_nestcv.backend import is_device_array

HOST = np.array([3.0, 1.0, 2.0])

REFUSED = {
    "operator": lambda xp, x: x + HOST,
    "reflected operator": lambda xp, x: HOST * x,
    "list operand": lambda xp, x: x + HOST.tolist(),
    "ufunc": lambda xp, x: xp.exp(HOST),
    "function": lambda xp, x: xp.concatenate([x, HOST]),
    "list for an array": lambda xp, x: xp.cumsum([1, 2]),
    "assignment": lambda xp, x: x.__setitem__(slice(None), HOST),
    "implicit download": lambda xp, x: np.asarray(x),
    "device index": lambda xp, x: HOST[x.argsort()],
    "device count": lambda xp, x: range(x.argmax()),
    "missing function": lambda xp, x: xp.nanquantile(x, 0.5),
    "missing keyword": lambda xp, x: x.max(initial=0),
    "ufunc mask": lambda xp, x: xp.divide(x, x, out=x, where=x > 0),
    "ufunc method": lambda xp, x: xp.maximum.accumulate(x),
    "sort kind": lambda xp, x: xp.argsort(x, kind="mergesort"),
    "device repeats": lambda xp, x: xp.repeat(x, x.argsort()),
    "lexsort tuple": lambda xp, x: xp.lexsort((x, x)),
    "strings": lambda xp, x: xp.asarray(["a", "b"]),
    "objects": lambda xp, x: x.astype(object),
}


@pytest.mark.parametrize("misuse", REFUSED.values(), ids=REFUSED)
def test_what_cupy_refuses_is_refused(emulated_cuda, misuse):
    with pytest.raises((TypeError, ValueError, AttributeError, NotImplementedError)):
        misuse(emulated_cuda.xp, emulated_cuda.to_device(HOST))


def test_a_scatter_with_no_single_winner_is_refused(emulated_cuda):
    x = emulated_cuda.to_device(HOST)
    with pytest.raises(ValueError, match="index repeats"):
        x[[0, 0]] = x[1:]


def test_results_stay_on_the_device(cuda):
    x = cuda.to_device(HOST)
    for result in (
        x.sum(),
        x[0],
        x @ x,
        np.float64(2) < x,
        np.exp(x),
        np.sum(x),
        cuda.xp.count_nonzero(x),
    ):
        assert is_device_array(result)
    assert pickle.loads(pickle.dumps(np.float32(2) * x)).tolist() == [6, 2, 4]


def test_updates_reach_the_array(cuda):
    x = cuda.to_device(HOST)
    first = x[0]
    x += 1
    x[x < 3] = 0
    cuda.xp.add.at(x, cuda.to_device([2, 2]), 1.0)
    assert (x.tolist(), float(first), HOST[0]) == ([4, 0, 5], 4, 3)


def test_a_failed_factorisation_raises_nothing(emulated_cuda):
    xp = emulated_cuda.xp
    factors = xp.linalg.cholesky(xp.stack([xp.eye(2), -xp.eye(2)]))
    assert xp.isnan(factors).all(axis=(1, 2)).tolist() == [False, True]
    assert xp.isnan(xp.linalg.solve(xp.zeros((2, 2)), xp.ones(2))).all()


def test_empty_is_poisoned(emulated_cuda):
    xp = emulated_cuda.xp
    assert xp.isnan(xp.empty((2, 3), np.float32)).all()
    assert (xp.empty_like(xp.arange(3)) < -1).all()


def test_the_card_counts_transfers_and_runs_out_of_memory(emulated_cuda):
    xp = emulated_cuda.xp
    float(emulated_cuda.to_device(emulated_cuda.to_device(HOST)).sum())
    assert (xp.card.uploads, xp.card.uploaded_bytes, xp.card.downloads) == (1, 24, 1)

    xp.card.free_bytes = 100
    assert emulated_cuda.free_bytes() == 100
    with pytest.raises(xp.cuda.memory.OutOfMemoryError):
        xp.zeros(100)
