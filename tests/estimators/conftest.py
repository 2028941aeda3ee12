import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """OpenMP threads spin on tiny fits, and stall each other when tests run side by side."""
    with threadpool_limits(1):
        yield
