"""Pack units into batches. Packing changes speed and memory, never a result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gpu_nestcv.backend import Device
from gpu_nestcv.engine.planner import Unit
from gpu_nestcv.engine.settings import Settings

# Below this, handing a batch to another process would cost a noticeable share of it.
_SHORT_SECONDS = 0.01


@dataclass(frozen=True, eq=False)
class Batch:
    units: tuple[Unit, ...]

    @property
    def device(self) -> Device:
        return self.units[0].device

    @property
    def seconds(self) -> float:
        return sum(unit.cost.seconds for unit in self.units)

    @property
    def bytes(self) -> int:
        """A core takes the units one after another, a GPU all at once."""
        sizes = [unit.cost.bytes for unit in self.units]
        return sum(sizes) if self.device == "cuda" else max(sizes)


def pack(units: Sequence[Unit], settings: Settings, workers: int) -> list[Batch]:
    """The longest batches come first, so that no worker is left with one at the end."""
    batches = []
    for device, max_bytes in settings.max_bytes.items():
        bundles = _bundles([unit for unit in units if unit.device == device], workers)
        if device == "cuda":
            runs = _fill(bundles, [sum(u.cost.bytes for u in b) for b in bundles], max_bytes)
        else:
            seconds = [sum(unit.cost.seconds for unit in bundle) for bundle in bundles]
            runs = _fill(bundles, seconds, min(_SHORT_SECONDS, sum(seconds) / (8 * workers)))
        batches += [Batch(tuple(run)) for run in runs]
    return sorted(batches, key=lambda batch: -batch.seconds)


def _bundles(units: Sequence[Unit], workers: int) -> list[list[Unit]]:
    """Units that share a fitted step, in an order that lets a worker fit each step once."""
    together: dict[Hashable, list[Unit]] = defaultdict(list)
    for unit in units:
        prefix = unit.group.prefix
        together[(unit.split, id(prefix[0])) if prefix else unit].append(unit)
    bundles = []
    for bundle in together.values():
        bundle.sort(key=_prefix_order)
        # Scaling a split again costs less than leaving workers idle.
        is_cheap = len(together) < workers and all(all(u.group.array_forms) for u in bundle)
        bundles += [[unit] for unit in bundle] if is_cheap else [bundle]
    return bundles


def _prefix_order(unit: Unit) -> tuple[object, ...]:
    return unit.wanted.score_training_rows, unit.group.sweep.takes, [*map(id, unit.group.prefix)]


def _fill(bundles: list[list[Unit]], sizes: Sequence[float], limit: float) -> list[list[Unit]]:
    runs: list[list[Unit]] = []
    filled = 0.0
    for bundle, size in zip(bundles, sizes, strict=True):
        if not runs or filled + size > limit:
            runs.append([])
            filled = 0.0
        runs[-1] += bundle
        filled += size
    return runs
