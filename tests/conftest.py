import pytest

from gpu_nestcv.backend import CPU


@pytest.fixture(params=["cpu"])
def backend(request):
    """Each backend in turn. `backend.device` is the matching `device` argument."""
    return CPU
