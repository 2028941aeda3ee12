"""What a result must remember of its question and its data, as plain values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Design:
    classes: list[Any] | None = None  # sorted labels; None for regression
    positive: Any = None  # of two classes, the one that scores and curves speak of
    outer: str = ""  # the splits, in words
    inner: str | None = None
    models: dict[str, str] = field(default_factory=dict)  # by family: its steps, in words
    searches: dict[str, str] = field(default_factory=dict)  # by family: "grid", "random", ...
    n_groups: int | None = None
    is_weighted: bool = False
    is_time_ordered: bool = False
    is_share: bool = False  # the metric runs from 0 to 1
    seed: int = 0
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Evidence:
    """What was seen in X, which a result does not keep."""

    duplicate_rows: int = 0  # test rows with an exact copy among their split's training rows
    giveaway_columns: list[str] = field(default_factory=list)
