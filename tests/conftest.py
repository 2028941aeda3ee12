import os
import sys
from functools import cache

import pytest
from hypothesis import HealthCheck, settings

from gpu_nestcv.backend import CPU, NoGpuError, cuda_backend
from tests.emulation import build, stand_in

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    # A backend can serve every example of a test, and first calls wait for a compiler.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("repeatable")

_EMULATED = pytest.param("emulated", marks=pytest.mark.emulated)
_CUDA = [
    _EMULATED,
    pytest.param("emulated-reversed", marks=pytest.mark.emulated),
    pytest.param("gpu", marks=pytest.mark.gpu),
]


@pytest.fixture(params=["cpu", *_CUDA])
def backend(request, monkeypatch):
    """Each backend in turn. `backend.device` is the matching `device` argument."""
    return _backend(request.param, monkeypatch)


@pytest.fixture(params=_CUDA)
def cuda(request, monkeypatch):
    """Each CUDA backend in turn, to compare a kernel with its CPU twin."""
    return _backend(request.param, monkeypatch)


@pytest.fixture(params=[_EMULATED])
def emulated_cuda(request, monkeypatch):
    """The stand-in alone. `emulated_cuda.xp.card` has its settings and counters."""
    return _backend(request.param, monkeypatch)


def _backend(name, monkeypatch):
    if name == "cpu":
        return CPU
    if name == "gpu":
        if not _has_gpu():
            pytest.skip("no working GPU")
        return cuda_backend()
    if not build.can_build() and not os.environ.get("CI"):
        pytest.skip("CUDA emulation needs g++ on Linux")
    cupy = stand_in.cupy()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    cupy.card.reset()  # the last test may have left it with no free memory
    backend = cuda_backend()
    cupy.card.reset(reverse=name == "emulated-reversed")  # forgets the backend's own probe
    return backend


@cache
def _has_gpu():
    try:
        cuda_backend()
    except NoGpuError:
        return False
    return True
