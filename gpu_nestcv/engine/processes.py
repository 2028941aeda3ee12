"""Helper processes, for estimators that hold the GIL and so gain nothing from threads."""

from __future__ import annotations

import tempfile
import threading
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import joblib
import sklearn

from gpu_nestcv.engine.packer import Batch
from gpu_nestcv.engine.reports import Report
from gpu_nestcv.engine.settings import Settings
from gpu_nestcv.engine.worker import Finished, Worker
from gpu_nestcv.protocol.data import Dataset

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_IDLE_SECONDS = 60


class Processes:
    """The pool outlives a run by a minute, so that the next run need not start it again."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self._data = data
        self._settings = replace(
            settings, device="cpu", max_bytes={"cpu": settings.max_bytes["cpu"]}
        )
        self._lock = threading.Lock()
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._pool: Any = None

    @staticmethod
    def are_warm() -> bool:
        import multiprocessing

        return any(
            type(p).__module__.startswith("loky.") for p in multiprocessing.active_children()
        )

    def run(self, batch: Batch) -> list[Finished]:
        with self._lock:
            if self._folder is None:
                self._start()
        assert self._folder is not None
        task = self._pool.submit(_run, self._folder.name, batch, sklearn.get_config())
        return [Finished(batch.units[position], reports) for position, reports in task.result()]

    def close(self, *, kill: bool) -> None:
        if kill and self._pool is not None:
            self._pool.shutdown(wait=True, kill_workers=True)
        if self._folder is not None:
            self._folder.cleanup()

    def _start(self) -> None:
        from loky import get_reusable_executor

        self._folder = tempfile.TemporaryDirectory(prefix="gpu-nestcv-", ignore_cleanup_errors=True)
        data = replace(self._data, X=self._data.host_X())
        joblib.dump((data, self._settings), Path(self._folder.name, "run"))
        self._pool = get_reusable_executor(
            self._settings.threads, timeout=_IDLE_SECONDS, env=_ONE_THREAD
        )


@lru_cache(maxsize=1)
def _worker(folder: str) -> Worker:
    # Mapped, so that all processes share one copy of the data.
    return Worker(*joblib.load(Path(folder, "run"), mmap_mode="r"))


def _run(folder: str, batch: Batch, config: dict[str, Any]) -> list[tuple[int, list[Report]]]:
    with sklearn.config_context(**config):
        return [(batch.units.index(done.unit), done.reports) for done in _worker(folder).run(batch)]
