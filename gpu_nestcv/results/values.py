"""Parameters and labels as strict JSON.

`plain` is for other programs to read. `encode` tags what JSON lacks, so that `decode` brings it
back. Neither ever builds an object by its name: an estimator or a function is kept as text.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_nestcv.results.text import describe_value


@dataclass(frozen=True)
class Described:
    """Stands in, in a loaded result, for a value that is not data."""

    text: str

    def __repr__(self) -> str:
        return self.text


def plain(value: Any) -> Any:
    """NaN becomes None; infinity, and all that is not data, becomes text."""
    value = _native(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(_native(key)): plain(item) for key, item in value.items()}
    return describe_value(value)


def encode(value: Any) -> Any:
    value = _native(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [encode(item) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"$dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, datetime.date) and value == value:  # pandas's NaT is a date too
        kind = "$datetime" if isinstance(value, datetime.datetime) else "$date"
        return {kind: value.isoformat()}
    return {"$text": describe_value(value)}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    tag = next(iter(value), "")
    if tag.startswith("$"):
        return _DECODERS[tag](decode(value[tag]))
    return {key: decode(item) for key, item in value.items()}


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$dict": dict,
    "$bytes": bytes.fromhex,
    "$datetime": datetime.datetime.fromisoformat,
    "$date": datetime.date.fromisoformat,
    "$text": Described,
}


def _native(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(str(value))  # float32(0.1) stays 0.1
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
