"""How a run is carried out. None of it changes the question."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import joblib

from gpu_nestcv.backend import CPU, Backend, Device, NoGpuError, backend_for, cuda_backend

# Starting CUDA and compiling its kernels takes about this long.
_SECONDS_WORTH_A_GPU = 2.0


@dataclass(frozen=True)
class Preferences:
    """The arguments of `nested_cv` that say how to run, as the caller gave them."""

    device: str
    engine: str
    n_jobs: int | None
    max_memory: Any
    client: Any
    checkpoint: Any
    progress: bool | str

    def __post_init__(self) -> None:
        choices = {
            "device": ("auto", "cpu", "cuda"),
            "engine": ("auto", "sklearn"),
            "progress": ("auto", True, False),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or not self.n_jobs):
            raise ValueError(f"n_jobs must be a non-zero integer or None, not {self.n_jobs!r}.")
        if self.engine == "sklearn" and self.device == "cuda":
            raise ValueError('engine="sklearn" runs on the CPU, so device cannot be "cuda".')

    def backend_for_folds(self) -> Backend:
        return cuda_backend() if self.device == "cuda" else CPU

    @property
    def threads(self) -> int:
        n_jobs = -1 if self.n_jobs is None else int(self.n_jobs)
        return n_jobs if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + n_jobs)


@dataclass(frozen=True)
class Settings:
    device: Device
    device_reason: str
    engine: str
    threads: int
    max_bytes: Mapping[Device, int]  # the working memory of the host, and of the GPU if it is used


def settle(preferences: Preferences, sweepable_seconds: float, is_on_gpu: bool) -> Settings:
    """`sweepable_seconds` is the guessed time, on one core, of the work that a GPU could take."""
    device, reason = _device(preferences, sweepable_seconds, is_on_gpu)
    budgets: dict[Device, int] = {"cpu": _budget(preferences.max_memory, "cpu")}
    budgets[device] = _budget(preferences.max_memory, device)
    return Settings(device, reason, preferences.engine, preferences.threads, budgets)


def _device(preferences: Preferences, seconds: float, is_on_gpu: bool) -> tuple[Device, str]:
    if preferences.device != "auto":
        return ("cuda" if preferences.device == "cuda" else "cpu"), "as asked"
    if not seconds:
        return "cpu", "no part of this job has a GPU form"
    if is_on_gpu:
        return "cuda", "X is already on the GPU"
    if seconds / preferences.threads < _SECONDS_WORTH_A_GPU:
        return "cpu", "the job is too small to gain from a GPU"
    try:
        cuda_backend()
    except NoGpuError as error:
        return "cpu", f"no working GPU: {error.__cause__}"
    return "cuda", "the job is large enough to gain from the GPU"


def _budget(max_memory: Any, device: Device) -> int:
    if max_memory is None:
        return (CPU if device == "cpu" else backend_for(device)).free_bytes() // 2
    if isinstance(max_memory, str):
        from dask.utils import parse_bytes

        max_memory = parse_bytes(max_memory)
    if not isinstance(max_memory, Real) or not 1 <= float(max_memory) < 2**63:
        raise ValueError(
            f'max_memory must be a positive number of bytes or text such as "4GiB", '
            f"not {max_memory!r}."
        )
    return int(float(max_memory))
