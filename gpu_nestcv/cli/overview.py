"""How the table was understood, for people and for programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpu_nestcv.cli.header import some
from gpu_nestcv.cli.options import Question, Task
from gpu_nestcv.cli.roles import Data
from gpu_nestcv.results.text import counted

_MOST_NAMED = 30


def overview(
    question: Question, data: Data, metrics: Sequence[str], models: Sequence[str]
) -> dict[str, str]:
    reasons: dict[str, list[str]] = {}
    for name, reason in data.left_out.items():
        reasons.setdefault(reason, []).append(name)
    gaps = [f"{name} ({n:,})" for name, n in data.X.isna().sum().items() if n]
    facts = {
        "Table": "; ".join([f"{question.file.name}, {counted(len(data.y), 'row')}", *data.remarks]),
        "Target": f"{data.y.name}: {_task(data)}",
        "Metric": ", ".join(metrics),
        "Numbers": some(data.numbers, _MOST_NAMED),
        "Categories": some(data.categories, _MOST_NAMED),
        "Missing": some(gaps),
        **{role.title(): name for name, role in _per_row_roles(data).items()},
        "Left out": "; ".join(
            f"{some(names, _MOST_NAMED)} ({why})" for why, names in reasons.items()
        ),
        "Models": ", ".join(models),
    }
    return {name: text for name, text in facts.items() if text}


def hint(question: Question, data: Data) -> dict[str, str]:
    """For the person at the terminal, and not for the readers of the report."""
    is_guess = question.task is None and data.y.dtype.kind == "i" and data.y.nunique() > 2
    advice = "If the target's numbers are amounts and not classes, add --task regression."
    return {"Hint": advice} if is_guess else {}


def roles(data: Data) -> dict[str, Any]:
    columns = {
        data.y.name: "target",
        **dict.fromkeys(data.numbers, "number"),
        **dict.fromkeys(data.categories, "category"),
        **_per_row_roles(data),
        **{name: f"left out: {reason}" for name, reason in data.left_out.items()},
    }
    return {"task": data.task, "columns": columns}


def _per_row_roles(data: Data) -> dict[str, str]:
    given = {"groups": data.groups, "time": data.time, "weights": data.weights}
    return {str(column.name): role for role, column in given.items() if column is not None}


def _task(data: Data) -> str:
    if data.task == Task.regression:
        return f"regression, from {data.y.min():,.6g} to {data.y.max():,.6g}"
    counts = [f"{label} ({n:,})" for label, n in data.y.value_counts().sort_index().items()]
    return f"classification into {some(counts)}"
