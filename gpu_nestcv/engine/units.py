"""A unit is one training set, one prefix, and candidates that share work."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sklearn.utils import get_tags

from gpu_nestcv.backend import Device
from gpu_nestcv.protocol.candidates import Candidate
from gpu_nestcv.protocol.metrics import Metric
from gpu_nestcv.protocol.splits import Split
from gpu_nestcv.steps import array_form, share_key
from gpu_nestcv.steps.base import ArrayStep
from gpu_nestcv.sweeps import GENERIC
from gpu_nestcv.sweeps.base import Cost, Shape, Sweep


@dataclass(frozen=True, eq=False)
class Group:
    """Candidates with one prefix that one sweep serves together."""

    candidates: tuple[Candidate, ...]
    positions: tuple[int, ...]  # in the request
    sweep: Sweep
    device: Device
    reason: str | None  # why no faster way serves them

    @property
    def prefix(self) -> tuple[Any, ...]:
        return self.candidates[0].prefix

    @cached_property
    def models(self) -> tuple[Any, ...]:
        return tuple(candidate.model for candidate in self.candidates)

    @property
    def is_generic(self) -> bool:
        return self.sweep.name == GENERIC.name  # another process has its own copy of each sweep

    @cached_property
    def is_pairwise(self) -> bool:
        """Whether X is a square matrix over rows, as for a precomputed kernel."""
        first = self.candidates[0].steps[0]
        return hasattr(first, "__sklearn_tags__") and get_tags(first).input_tags.pairwise

    @cached_property
    def array_forms(self) -> tuple[ArrayStep | None, ...]:
        """For each step of the prefix, its array form if it has one."""
        return tuple(map(array_form, self.prefix))

    @cached_property
    def first_step_key(self) -> Hashable:
        """Equal for groups whose prefixes start with shared work. It holds in this process."""
        return share_key(self.prefix[0])

    def over_budget(self, n_bytes: int, max_bytes: Mapping[Device, int]) -> str | None:
        """Why the sweep may not use this much memory, or None."""
        if self.is_generic or n_bytes <= max_bytes[self.device]:
            return None
        where = "GPU memory" if self.device == "cuda" else "memory"
        return f"the {self.sweep.name} sweep needs more {where} than max_memory allows"


@dataclass(frozen=True)
class Wanted:
    """What a request wants of each fit."""

    metrics: tuple[Metric, ...]
    keep_predictions: bool
    score_training_rows: bool
    exact: bool  # scikit-learn's own code for every step and every score


@dataclass(frozen=True)
class Size:
    """What the planner expects of a split behind a prefix."""

    shape: Shape  # as the model sees it
    density: float  # the share of cells that X stores
    prefix_bytes: int  # the split's rows of X, and what each step makes of them

    def cost(self, group: Group) -> Cost:
        """With the bytes of the prefix. The user's own estimator keeps sparse rows sparse."""
        own = group.sweep.cost(group.models, self.shape, group.device)
        share = self.density if group.is_generic else 1.0
        return Cost(own.seconds * share, int(own.bytes * share) + self.prefix_bytes)


@dataclass(frozen=True, eq=False)
class Unit:
    address: tuple[int, int]  # the request among those run together, and the split in the request
    split: Split
    group: Group
    wanted: Wanted
    size: Size
    cost: Cost

    @property
    def device(self) -> Device:
        return self.group.device

    @property
    def name(self) -> Hashable:
        """Tells the units that are run together apart, in any process."""
        return self.address, self.group.positions, self.group.sweep.name, self.device

    def left_to_estimator(self, member: int, reason: str) -> Unit:
        """One of the candidates, for the user's own estimator to fit."""
        one = slice(member, member + 1)
        group = Group(self.group.candidates[one], self.group.positions[one], GENERIC, "cpu", reason)
        return replace(self, group=group, cost=self.size.cost(group))
