"""A record is one JSON file for one kind of hardware. Each run replaces the entries it measured."""

from __future__ import annotations

import json
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import joblib
import psutil
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info

from gpu_nestcv.backend import cuda_backend

FOLDER = Path(__file__).parent / "results"
_PACKAGES = [
    "gpu-nestcv",
    "scikit-learn",
    "numpy",
    "scipy",
    "numba",
    "distributed",
    "lightgbm",
    "scikit-learn-intelex",
    "dask-ml",
    "himalaya",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "cuml-cu12",
    "cuml-cu13",
]


def gpu_name() -> str:
    cupy = cuda_backend().xp
    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())


def enter(name: str, gpu: str | None, section: str, key: str, entry: Any) -> None:
    path = FOLDER / f"{name}.json"
    record: dict[str, Any] = json.loads(path.read_text("utf-8")) if path.exists() else {}
    if record and record["gpu"] != gpu:
        raise SystemExit(f"{path.name} is a record of other hardware. Choose another name.")
    record = {"gpu": gpu, **record, **_machine()}
    record.setdefault(section, {})[key] = _rounded(entry)
    FOLDER.mkdir(exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n", "utf-8")


def read_all() -> dict[str, dict[str, Any]]:
    return {
        path.stem: json.loads(path.read_text("utf-8")) for path in sorted(FOLDER.glob("*.json"))
    }


def _machine() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    blas = {
        f"{i['internal_api']} ({i.get('architecture')})"
        for i in threadpool_info()
        if i["user_api"] == "blas"
    }
    return {
        "cpu": f"{platform.machine()} {get_host_cpu_name()}",
        "cores": joblib.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "blas": ", ".join(sorted(blas)),
        "versions": versions,
    }


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value
