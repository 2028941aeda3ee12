"""The emulator runs a right kernel rightly, and catches the wrong ones that it claims to."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

SAMPLES = Path(__file__).with_name("samples.cu").read_text()
ROWS = np.arange(900.0).reshape(3, 300)


def sample(backend, name, *options):
    return backend.xp.RawModule(code=SAMPLES, options=("--std=c++17", *options)).get_function(name)


def row_sums(backend, *options):
    sums = backend.xp.empty(3)
    args = (backend.to_device(ROWS), np.int32(300), sums)
    sample(backend, "row_sums", *options)((3,), (128,), args, shared_mem=32)
    return sums.get()


def test_a_block_reduction(cuda):
    np.testing.assert_array_equal(row_sums(cuda), ROWS.sum(axis=1))


def test_votes_and_partial_masks(cuda):
    out = cuda.xp.zeros(3, np.uint32)
    sample(cuda, "votes")((1,), (64,), (out,))
    assert out.tolist() == [22, 0xAAAAAAAA, 16 * (16 + 32 + 48)]


def test_denormal_floats_are_flushed_in_kernels_only(cuda):
    out, tiny = cuda.xp.empty(1, np.float32), np.float32(1e-20)
    sample(cuda, "product")((1,), (1,), (tiny, tiny, out))
    assert out.item() == 0 < tiny * tiny


def test_rounded_arithmetic_is_not_fused(cuda):
    out, a = cuda.xp.empty(1), np.float64(0.1)
    sample(cuda, "unfused")((1,), (1,), (a, -(a * a), out))
    assert out.item() == 0


def test_any_thread_may_launch(emulated_cuda):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(row_sums, [emulated_cuda] * 40))
    assert (np.array(results) == ROWS.sum(axis=1)).all()
    assert emulated_cuda.xp.card.launches == {"row_sums": 40}


def test_a_missing_barrier_gives_a_wrong_answer(emulated_cuda):
    assert np.isnan(row_sums(emulated_cuda, "-DDROP_BARRIER")).all()


def test_each_block_finds_its_shared_memory_poisoned(emulated_cuda):
    out = emulated_cuda.xp.zeros(2, np.float32)
    sample(emulated_cuda, "unwritten_shared")((2,), (1,), (out,))
    assert np.isnan(out.get()).all()


@pytest.mark.parametrize(
    ("fault", "message"),
    list(
        enumerate(
            [
                "divergent barrier",
                "deadlock",
                r"wrote outside args\[1\]",
                "index out of bounds .* thread 8",
                "past the end of its dynamic shared memory",
                "division by zero",
                "illegal memory access",
            ]
        )
    ),
)
def test_a_fault_is_reported_and_the_next_launch_works(emulated_cuda, fault, message):
    args = (np.int32(fault), emulated_cuda.xp.zeros(63, np.int32))
    with pytest.raises(RuntimeError, match=message):
        sample(emulated_cuda, "faulty")((1,), (64,), args, shared_mem=16)
    np.testing.assert_array_equal(row_sums(emulated_cuda), ROWS.sum(axis=1))


def test_wrong_arguments_are_refused(emulated_cuda):
    rows, columns, sums = emulated_cuda.to_device(ROWS), np.int32(300), emulated_cuda.xp.empty(3)
    for args, message in [
        ((rows, columns), "takes 3 arguments"),
        ((rows, 300, sums), "int32 scalar, got builtins.int"),
        ((rows, np.int64(300), sums), "int32 scalar, got numpy.int64"),
        ((rows, emulated_cuda.to_device(columns), sums), "int32 scalar, got cupy"),
        ((ROWS, columns, sums), "device array of float64, got numpy"),
        ((rows.astype(np.float32), columns, sums), "got cupy.ndarray of float32"),
        ((rows.T, columns, sums), "not C-contiguous"),
    ]:
        with pytest.raises(TypeError, match=message):
            sample(emulated_cuda, "row_sums")((3,), (128,), args, shared_mem=32)


@pytest.mark.parametrize(("name", "limit"), [("votes", 64), ("product", 1024)])
def test_too_many_threads_are_refused(emulated_cuda, name, limit):
    with pytest.raises(RuntimeError, match=f"1 to {limit} threads"):
        sample(emulated_cuda, name)((1,), (limit + 32,), ())


def test_static_and_dynamic_shared_memory_share_the_limit(emulated_cuda):
    kernel = sample(emulated_cuda, "unwritten_shared")
    args = (emulated_cuda.xp.zeros(1, np.float32),)
    with pytest.raises(RuntimeError, match="max_dynamic_shared_size_bytes"):
        kernel((1,), (1,), args, shared_mem=48 * 1024)

    room = emulated_cuda.max_shared_bytes() - 1024
    kernel.max_dynamic_shared_size_bytes = room
    kernel((1,), (1,), args, shared_mem=room)
    with pytest.raises(RuntimeError, match="above the card's"):
        kernel.max_dynamic_shared_size_bytes = room + 1
