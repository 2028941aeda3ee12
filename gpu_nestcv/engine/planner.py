"""Cut requests into units: one training set, one prefix, and candidates that share work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sklearn.utils import get_tags

from gpu_nestcv.backend import Device
from gpu_nestcv.engine.settings import Settings
from gpu_nestcv.protocol.candidates import Candidate
from gpu_nestcv.protocol.data import Dataset
from gpu_nestcv.protocol.metrics import Metric
from gpu_nestcv.protocol.requests import Request
from gpu_nestcv.protocol.splits import Split
from gpu_nestcv.steps import array_form, output_columns
from gpu_nestcv.steps.base import ArrayStep
from gpu_nestcv.sweeps import GENERIC, SWEEPS
from gpu_nestcv.sweeps.base import Cost, Shape, Sweep, invalid_parameters


@dataclass(frozen=True, eq=False)
class Group:
    """Candidates with one prefix that one sweep serves together."""

    candidates: tuple[Candidate, ...]
    positions: tuple[int, ...]  # in the request
    sweep: Sweep
    reason: str | None  # why no faster sweep serves them

    @property
    def prefix(self) -> tuple[Any, ...]:
        return self.candidates[0].prefix

    @property
    def models(self) -> tuple[Any, ...]:
        return tuple(candidate.model for candidate in self.candidates)

    @cached_property
    def is_pairwise(self) -> bool:
        """Whether X is a square matrix over rows, as for a precomputed kernel."""
        first = self.candidates[0].steps[0]
        return hasattr(first, "__sklearn_tags__") and get_tags(first).input_tags.pairwise

    @cached_property
    def array_forms(self) -> tuple[ArrayStep | None, ...]:
        """For each step of the prefix, its array form if it has one."""
        return tuple(map(array_form, self.prefix))

    def generic(self, member: int, reason: str) -> Group:
        """One of the candidates, left to the user's own estimator."""
        return Group((self.candidates[member],), (self.positions[member],), GENERIC, reason)


@dataclass(frozen=True)
class Wanted:
    """What a request wants of each fit."""

    metrics: tuple[Metric, ...]
    keep_predictions: bool
    score_training_rows: bool
    exact: bool  # scikit-learn's own code for every step and every score


@dataclass(frozen=True, eq=False)
class Unit:
    address: tuple[int, int]  # the request among those run together, and the split in the request
    split: Split
    group: Group
    wanted: Wanted
    device: Device
    cost: Cost


class Planner:
    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._groups: dict[Hashable, list[Group]] = {}
        self._routes: dict[Any, tuple[Sweep, str | None]] = {}
        self._costs: dict[Hashable, Cost] = {}

    def units(self, requests: Sequence[Request], settings: Settings) -> list[Unit]:
        units: list[Unit] = []
        for number, request in enumerate(requests):
            exact = settings.engine == "sklearn"
            wanted = Wanted(
                request.metrics, request.keep_predictions, request.score_training_rows, exact
            )
            for position, split in enumerate(request.splits):
                for group in self._grouped(request, settings.engine):
                    units += self._units((number, position), split, group, wanted, settings)
        return units

    def sweepable_seconds(self, requests: Sequence[Request], engine: str) -> float:
        """The guessed time, on one core, of the work that a GPU could take."""
        return sum(
            self._cost(group, split, False, "cpu").seconds
            for request in requests
            for group in self._grouped(request, engine)
            if "cuda" in group.sweep.devices
            for split in request.splits
        )

    def _units(
        self, address: tuple[int, int], split: Split, group: Group, wanted: Wanted, how: Settings
    ) -> Iterator[Unit]:
        device: Device = how.device if how.device in group.sweep.devices else "cpu"
        cost = self._cost(group, split, wanted.score_training_rows, device)
        reason = over_budget(group.sweep, cost, how.max_bytes[device])
        # Other steps may narrow X, so there the worker decides.
        if reason and all(group.array_forms):
            for member in range(len(group.candidates)):
                yield from self._units(address, split, group.generic(member, reason), wanted, how)
        else:
            held = self._prefix_bytes(group, split)
            yield Unit(
                address, split, group, wanted, device, replace(cost, bytes=cost.bytes + held)
            )

    def _cost(self, group: Group, split: Split, with_training: bool, device: Device) -> Cost:
        eval_rows = split.n_test + with_training * split.n_train
        key = (group, split.n_train, eval_rows, device)
        if key not in self._costs:
            columns = self._widths(group)[-1]
            shape = Shape(split.n_train, eval_rows, columns, self._data.n_classes)
            self._costs[key] = group.sweep.cost(group.models, shape, device)
        return self._costs[key]

    def _widths(self, group: Group) -> list[int]:
        widths = [self._data.n_columns]
        for step in group.prefix:
            widths.append(output_columns(step, widths[-1]))
        return widths

    def _prefix_bytes(self, group: Group, split: Split) -> int:
        """The split's rows of X, and what each step makes of them."""
        stored = getattr(self._data.X, "nnz", self._data.n_rows * self._data.n_columns)
        density = stored / (self._data.n_rows * self._data.n_columns)
        return int(8 * (split.n_train + split.n_test) * sum(self._widths(group)) * density)

    def _grouped(self, request: Request, engine: str) -> list[Group]:
        barred = _bars_sweeps(request, engine)
        key = (request.candidates, barred)
        if key not in self._groups:
            members: dict[tuple[Sweep, str | None, Hashable], list[int]] = defaultdict(list)
            for position, candidate in enumerate(request.candidates):
                sweep, reason = (GENERIC, barred) if barred else self._route(candidate)
                alone = position if sweep is GENERIC else None
                shared = (*map(id, candidate.prefix), sweep.share_key(candidate.model), alone)
                members[sweep, reason, shared].append(position)
            self._groups[key] = [
                Group(tuple(request.candidates[p] for p in positions), tuple(positions), *route[:2])
                for route, positions in members.items()
            ]
        return self._groups[key]

    def _route(self, candidate: Candidate) -> tuple[Sweep, str | None]:
        if candidate not in self._routes:
            self._routes[candidate] = _route(candidate.model)
        return self._routes[candidate]


def _route(model: Any) -> tuple[Sweep, str | None]:
    for sweep in SWEEPS:
        if sweep.serves(model):
            reason = invalid_parameters(model) or sweep.decline(model)
            return (GENERIC, reason) if reason else (sweep, None)
    return GENERIC, f"{type(model).__name__} has no sweep"


def _bars_sweeps(request: Request, engine: str) -> str | None:
    if engine == "sklearn":
        return 'engine="sklearn"'
    if request.as_given:
        return "an estimator that is no grid or randomized search is fitted as it is"
    for metric in request.metrics:
        if metric.needs_model:
            return f"the scorer {metric.name!r} needs a fitted estimator, unlike a make_scorer"
    return None


def over_budget(sweep: Sweep, cost: Cost, max_bytes: int) -> str | None:
    if sweep is GENERIC or cost.bytes <= max_bytes:
        return None
    return f"the {sweep.name} sweep needs more memory than max_memory allows"
