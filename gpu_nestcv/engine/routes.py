"""The ways in which a model can be fitted, the fastest faithful one first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gpu_nestcv.backend import Device
from gpu_nestcv.protocol.requests import Request
from gpu_nestcv.sweeps import GENERIC, SWEEPS
from gpu_nestcv.sweeps.base import Sweep, invalid_parameters
from gpu_nestcv.sweeps.cuml import CUML_AS_ASKED, CUML_AS_GIVEN, CUML_WHERE_FAITHFUL


@dataclass(frozen=True)
class Means:
    """What a run may use."""

    engine: str
    device: Device
    has_cuml: bool


@dataclass(frozen=True)
class Routes:
    ways: tuple[
        tuple[Sweep, Device], ...
    ]  # a later one serves where the last needs too much memory
    reason: str | None  # why nothing faster than the first way serves


def routes_for(model: Any, means: Means) -> Routes:
    is_on_gpu = means.device == "cuda"
    if CUML_AS_GIVEN.serves(model):
        if not is_on_gpu:
            return only_generic("a cuML estimator is fitted as it is, on rows from the host")
        return Routes(((CUML_AS_GIVEN, "cuda"),), "a cuML estimator is fitted as it is")
    if means.engine == "cuml":
        sweeps, reason = _willing([CUML_AS_ASKED], model, "has no cuML form")
        return Routes((*_on("cuda", sweeps), _LAST), reason or 'engine="cuml"')
    sweeps, reason = _willing(SWEEPS, model, "has no sweep")
    on_gpu = _on("cuda", sweeps) if is_on_gpu else []
    if is_on_gpu and means.has_cuml and (on_gpu or not sweeps):
        on_gpu += _on("cuda", _willing([CUML_WHERE_FAITHFUL], model, "")[0])
    return Routes((*on_gpu, *_on("cpu", sweeps), _LAST), reason)


def only_generic(reason: str) -> Routes:
    return Routes((_LAST,), reason)


def bars_sweeps(request: Request, engine: str) -> str | None:
    """Why the user's own estimator must make every fit of a request, or None."""
    if engine == "sklearn":
        return 'engine="sklearn"'
    if request.as_given:
        return "an estimator that is no grid or randomized search is fitted as it is"
    for metric in request.metrics:
        if metric.needs_model:
            return f"the scorer {metric.name!r} needs a fitted estimator, unlike a make_scorer"
    return None


_LAST: tuple[Sweep, Device] = (GENERIC, "cpu")


def _on(device: Device, sweeps: list[Sweep]) -> list[tuple[Sweep, Device]]:
    return [(sweep, device) for sweep in sweeps if device in sweep.devices]


def _willing(sweeps: Any, model: Any, unserved: str) -> tuple[list[Sweep], str | None]:
    """The sweeps that take the model; or none, and why."""
    serving = [sweep for sweep in sweeps if sweep.serves(model)]
    if not serving:
        return [], f"{type(model).__name__} {unserved}"
    if invalid := invalid_parameters(model):
        return [], invalid
    reasons = [sweep.decline(model) for sweep in serving]
    willing = [sweep for sweep, reason in zip(serving, reasons, strict=True) if reason is None]
    return willing, None if willing else reasons[0]
