"""A result as a few lines of text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gpu_nestcv.results.result import Result

_MOST_SPLITS_SHOWN = 10
_WIDTH = 100


def summarise(result: Result) -> str:
    low, high = result.interval
    headline = f"Nested {result.metric}: {decimal(result.score)}"
    if not math.isnan(low):
        headline += f"  (approximate 95% interval {decimal(low)} to {decimal(high)})"
    blocks = [[headline, *(f"  {name:<14}{text}" for name, text in _facts(result))]]
    blocks.append(_splits(result))
    if result.findings:
        wrap = textwrap.TextWrapper(_WIDTH, initial_indent="  - ", subsequent_indent="    ")
        blocks.append(["Findings", *map(wrap.fill, result.findings)])
    return "\n\n".join("\n".join(block) for block in blocks)


def decimal(value: float) -> str:
    """Four places, or more for a small loss. Never an exponent."""
    is_small = 0 < abs(value) < 0.01
    return f"{value:.{min(12, 2 - math.floor(math.log10(abs(value)))) if is_small else 4}f}"


def describe_params(params: Mapping[str, Any]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, float | np.floating):
            return f"{value:.4g}"
        return " ".join(str(value).split())

    return ", ".join(f"{name}={show(value)}" for name, value in params.items()) or "as given"


def _facts(result: Result) -> Iterator[tuple[str, str]]:
    if result.flat_score is not None and result.optimism is not None:
        optimism = ("+" if result.optimism >= 0 else "") + decimal(result.optimism)
        yield "Flat score", f"{decimal(result.flat_score)}  (not nested; optimism {optimism})"
    if not math.isnan(result.baseline):
        yield "Baseline", f"{decimal(result.baseline)}  (a model that ignores X)"
    plan = result.plan
    if result.tuned_metric is not None:
        tried = f"{plan.candidates} candidates on {plan.inner_splits} inner splits"
        yield "Tuned on", f"{result.tuned_metric}, {tried}"
        if result.final_params is not None:
            family = f"{result.final_family}: " if result.families else ""
            yield "Final choice", family + describe_params(result.final_params)
    for name, family_result in result.families.items():
        yield "Family", f"{name} alone scores {decimal(family_result.score)}"
    ways = dict.fromkeys(f"{part.sweep} sweep on {part.device}" for part in plan.parts)
    yield "Ran", f"{plan.fits:,} fits as {plan.solves:,} solves: {', '.join(ways)}"


def _splits(result: Result) -> list[str]:
    folds = result.folds
    metrics = folds.columns[folds.columns.get_loc("family") + 1 :]
    shown = folds.head(_MOST_SPLITS_SHOWN)
    table = {"Split": [str(split) for split in shown["split"]]}
    table |= {name: [decimal(score) for score in shown[name]] for name in metrics}
    if any(result.best_params) or result.families:
        table["Winner"] = [
            (f"{family}: " if result.families else "") + describe_params(params)
            for family, params in zip(shown["family"], result.best_params, strict=False)
        ]
    columns = [[str(name), *cells] for name, cells in table.items()]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    lines = ["  " + "  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    hidden = len(folds) - len(shown)
    return [*lines, f"  and {hidden} more splits, in result.folds"] if hidden else lines
