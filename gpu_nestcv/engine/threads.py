"""Run batches on this machine, under one budget of threads and one of memory."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import sklearn
from threadpoolctl import ThreadpoolController

from gpu_nestcv.engine.packer import Batch
from gpu_nestcv.engine.planner import Unit
from gpu_nestcv.engine.processes import Processes
from gpu_nestcv.engine.settings import Settings
from gpu_nestcv.engine.worker import Finished, Worker
from gpu_nestcv.fitting import WARNINGS
from gpu_nestcv.protocol.data import Dataset

_GRACE_SECONDS = 0.5


class Threads:
    """A context manager. Leaving it stops the work, at once where the sweep is one of ours."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.workers = settings.threads
        self._settings = settings
        self._worker = Worker(data, settings)
        self._processes = Processes(data, settings)
        self._gil = _GilWatch(settings.threads)
        self._changed = threading.Condition()
        self._waiting: list[Batch] = []
        self._running: list[Batch] = []
        self._done: queue.SimpleQueue[Finished | BaseException] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._is_closed = False

    def __enter__(self) -> Threads:
        self._libraries = ThreadpoolController()
        self._scope = ExitStack()
        self._scope.enter_context(self._libraries.limit(limits=1, user_api="blas"))
        self._scope.enter_context(WARNINGS.installed())
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._scope:
            self._worker.stop()
            with self._changed:
                self._is_closed = True
                self._changed.notify_all()
            self._processes.close(kill=error_type is not None)
            # A fit in someone else's native code cannot be stopped, so it is not waited for.
            deadline = time.monotonic() + _GRACE_SECONDS
            for thread in self._threads:
                thread.join(max(0.0, deadline - time.monotonic()))

    def run(self, batches: Sequence[Batch]) -> Iterator[Finished]:
        self._gil.expect(batches)
        with self._changed:
            self._waiting = list(reversed(batches))
            self._changed.notify_all()
        while len(self._threads) < min(self.workers, len(batches)):
            thread = threading.Thread(target=self._serve, args=(sklearn.get_config(),), daemon=True)
            thread.start()
            self._threads.append(thread)
        remaining = sum(len(batch.units) for batch in batches)
        while remaining:
            try:
                finished = self._done.get(timeout=0.2)  # Windows cannot interrupt an endless wait
            except queue.Empty:
                continue
            if isinstance(finished, BaseException):
                raise finished
            remaining -= 1
            yield finished

    def _serve(self, config: dict[str, Any]) -> None:
        # Both of these settings belong to a thread, not to the process.
        with sklearn.config_context(**config), self._libraries.limit(limits=1, user_api="openmp"):
            try:
                while batch := self._next_batch():
                    self._run_batch(batch)
                    with self._changed:
                        self._running.remove(batch)
                        self._changed.notify_all()
            except BaseException as error:
                self._done.put(error)

    def _next_batch(self) -> Batch | None:
        with self._changed:
            while not self._is_closed:
                for position in reversed(range(len(self._waiting))):
                    if self._has_room(self._waiting[position]):
                        self._running.append(self._waiting.pop(position))
                        return self._running[-1]
                self._changed.wait()
        return None

    def _has_room(self, batch: Batch) -> bool:
        held = [other.bytes for other in self._running if other.device == batch.device]
        if batch.device == "cuda":
            return not held
        return not held or sum(held) + batch.bytes <= self._settings.max_bytes["cpu"]

    def _run_batch(self, batch: Batch) -> None:
        pending = list(batch.units)
        in_thread = self._worker.run(batch)
        while pending and not self._is_closed:
            if self._gil.prefers_processes(pending) and self._run_in_process(Batch(tuple(pending))):
                return
            started = time.perf_counter(), time.thread_time()
            finished = next(in_thread)
            wall, cpu = time.perf_counter() - started[0], time.thread_time() - started[1]
            self._gil.record(finished, wall, cpu)
            pending.remove(finished.unit)
            self._done.put(finished)

    def _run_in_process(self, batch: Batch) -> bool:
        try:
            results = self._processes.run(batch)
        except MemoryError:
            raise
        except Exception:
            # Failed fits come back as reports, so this is something that cannot be sent.
            self._gil.give_up()
            return False
        for finished in results:
            self._done.put(finished)
        return True


class _GilWatch:
    """Notices when threads that run the user's code spend their time waiting for each other."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._may_move = threads > 1
        self._has_moved = False
        self._wall = self._cpu = self._guessed = self._guessed_left = 0.0

    def expect(self, batches: Sequence[Batch]) -> None:
        units = [unit for batch in batches for unit in batch.units]
        self._guessed_left = sum(u.cost.seconds for u in units if _runs_users_code(u))

    def give_up(self) -> None:
        self._may_move = self._has_moved = False

    def prefers_processes(self, units: Sequence[Unit]) -> bool:
        return self._has_moved and any(map(_runs_users_code, units))

    def record(self, finished: Finished, wall: float, cpu: float) -> None:
        if not (self._may_move and _runs_users_code(finished.unit)):
            return
        self._wall += wall
        self._cpu += cpu
        self._guessed += finished.unit.cost.seconds
        self._guessed_left -= finished.unit.cost.seconds
        if self._wall < 0.1 * self._threads or self._cpu > 0.9 * self._wall:
            return
        seconds_left = self._guessed_left / self._guessed * self._wall / self._threads
        seconds_lost = seconds_left * (1 - self._cpu / self._wall)
        # Starting the processes takes about two seconds.
        if seconds_lost > 2 or (seconds_lost > 0.4 and Processes.are_warm()):
            self._has_moved = True


def _runs_users_code(unit: Unit) -> bool:
    return unit.device == "cpu" and unit.group.sweep.takes == "anything"
