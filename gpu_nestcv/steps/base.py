"""The contract between the engine and a preprocessing step that has an array form."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

from gpu_nestcv.backend import Array, Backend


@dataclass(frozen=True)
class Arrays:
    """One split's finite, C-ordered float32 or float64 features. They are shared: never write."""

    backend: Backend
    train: Array
    evaluation: Array
    y: Array  # class positions, or targets
    n_classes: int  # 0 for regression
    weights: Array | None
    memo: dict[Hashable, Any]  # work that steps given these same arrays can share


ArrayStep: TypeAlias = Callable[[Any, Arrays], tuple[Array, Array] | None]
"""Fits a step on the training rows and transforms both sides. None leaves it to the step itself."""
