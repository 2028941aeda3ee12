import pytest

from tests.engine import fake_cuml


@pytest.fixture
def cuml(emulated_cuda, monkeypatch):
    """A stand-in for cuML on the emulated GPU. `cuml.calls` lists what it was asked."""
    return fake_cuml.install(monkeypatch, emulated_cuda.xp)
