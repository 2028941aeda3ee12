"""What a Dask worker holds for a run, and the parcels in which batches reach it."""

from __future__ import annotations

import io
import pickle
import weakref
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import cloudpickle
import numpy as np

from gpu_nestcv.engine.fingerprints import Fingerprints, UnstableError
from gpu_nestcv.engine.machines import ClusterError, check_versions
from gpu_nestcv.engine.provenance import Literals, imported_user_code, library_version
from gpu_nestcv.engine.settings import Settings
from gpu_nestcv.engine.slices import Note, run_slice
from gpu_nestcv.engine.worker import Worker
from gpu_nestcv.fitting import describe_error, is_estimator, with_parts
from gpu_nestcv.protocol.data import Dataset

_SMALL_BYTES = 1024  # an array up to this size travels with every task that uses it


@dataclass(frozen=True)
class Parcel:
    """The scheduler passes it on unopened, so it needs none of the user's modules."""

    pickled: bytes
    arrays: dict[int, np.ndarray]  # those that the worker may not have yet, by number


class Parcels:
    """Leaves out the arrays, such as fold ids, that an earlier parcel brought to the worker."""

    def __init__(self) -> None:
        self._numbered: dict[int, np.ndarray] = {}  # held, so that no id is used again

    def wrap(self, value: Any, held: Collection[int] = ()) -> Parcel:
        file, arrays = io.BytesIO(), {}

        def number(part: Any) -> int | None:
            if type(part) is not np.ndarray or part.nbytes <= _SMALL_BYTES or part.dtype.hasobject:
                return None
            self._numbered[id(part)] = part
            if id(part) not in held:
                arrays[id(part)] = part
            return id(part)

        try:
            _Pickler(file, number).dump(value)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise TypeError(
                f"The estimator or the scorer cannot be sent to the workers: {error}. "
                "Make it picklable, or run without a client."
            ) from error
        return Parcel(file.getvalue(), arrays)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, number: Any) -> None:
        self.persistent_id = number
        super().__init__(file)


class Outpost:
    """The result of a task that stays on its worker, so Dask frees it even if the driver dies."""

    def __init__(self, run: str, address: str, worker: Worker) -> None:
        self.run = run
        self.address = address
        self.worker = worker
        self.arrays: dict[int, np.ndarray] = {}
        _OUTPOSTS.add(self)


_OUTPOSTS: weakref.WeakSet[Outpost] = weakref.WeakSet()


def libraries_of(ingredients: Iterable[Any]) -> dict[str, str]:
    """The installed libraries that the estimators come from, with their versions."""
    parts = [part for one in ingredients if is_estimator(one) for part in with_parts(one)]
    names = {kind.__module__.partition(".")[0] for part in parts for kind in type(part).__mro__}
    return {name: version for name in sorted(names) if (version := library_version(name))}


@dataclass(frozen=True)
class UserCode:
    """What a worker imports from the user's own modules. It may hold an older edit of them."""

    pickled: bytes
    literals: Literals
    fingerprints: list[bytes | None]

    @classmethod
    def of(cls, ingredients: Iterable[Any]) -> UserCode:
        imported, literals = imported_user_code(ingredients), Literals()
        return cls(cloudpickle.dumps(imported), literals, _fingerprints(imported, literals))

    def check(self, address: str) -> None:
        imported = _load(address, self.pickled, {})
        here = _fingerprints(imported, self.literals)
        for code, ours, theirs in zip(imported, here, self.fingerprints, strict=True):
            if ours != theirs:
                raise ClusterError(
                    f"The worker {address} has another copy of {code.__name__}, or of code that it "
                    "uses, than this process. Give every worker the same files and Python version, "
                    "and after an edit restart both the workers and this process."
                )


def _fingerprints(imported: Iterable[Any], literals: Literals) -> list[bytes | None]:
    fingerprints = Fingerprints(literals)

    def of(code: Any) -> bytes | None:
        try:
            return fingerprints.of(code)
        except UnstableError:
            return None

    return list(map(of, imported))


def set_up(
    run: str, data: Dataset, settings: Settings, libraries: Mapping[str, str], code: UserCode
) -> Outpost:
    from distributed import get_worker

    host = get_worker()
    for name in libraries:
        try:
            import_module(name)
        except ImportError as error:
            raise ClusterError(
                f"The worker {host.address} cannot import {name} ({error}). Install it there."
            ) from None
        if version := library_version(name):
            check_versions(host.address, libraries, {name: version})
    code.check(host.address)
    return Outpost(run, host.address, Worker(data, settings, host.state.nthreads))


def run_parcel(outpost: Outpost, parcel: Parcel, config: dict[str, Any]) -> list[Note]:
    worker, arrays = outpost.worker, outpost.arrays
    arrays.update(parcel.arrays)
    return run_slice(worker, _load(outpost.address, parcel.pickled, arrays), config)


def _load(address: str, pickled: bytes, arrays: Mapping[int, np.ndarray]) -> Any:
    try:
        return _Unpickler(pickled, arrays).load()
    except Exception as error:
        raise ClusterError(
            f"The worker {address} cannot load the estimator or the scorer "
            f"({describe_error(error)}). Every worker must be able to import your own modules: "
            "install them there, or send them with client.upload_file."
        ) from None


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, arrays: Mapping[int, np.ndarray]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._arrays = arrays

    def persistent_load(self, number: int) -> np.ndarray:
        return self._arrays[number]


async def stop(run: str) -> None:
    """Dask cannot stop a task that has started, but our sweeps watch for this."""
    for outpost in list(_OUTPOSTS):
        if outpost.run == run:
            _OUTPOSTS.discard(outpost)
            outpost.worker.stop()
            # If Dask has tried to spill or move the outpost, its log of that still holds it.
            del outpost.worker, outpost.arrays
