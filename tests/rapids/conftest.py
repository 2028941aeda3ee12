from importlib.util import find_spec

import pytest


@pytest.fixture(autouse=True, scope="package")
def _needs_rapids():
    missing = [name for name in ("cuml", "cupy", "dask_cuda") if find_spec(name) is None]
    if missing:
        pytest.skip(f"{', '.join(missing)} not installed")
