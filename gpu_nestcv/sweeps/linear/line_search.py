"""The line search of Moré and Thuente (1994), with the settings that L-BFGS-B gives it."""

from __future__ import annotations

from math import copysign, sqrt
from typing import NamedTuple

_DECREASE = 1e-3
_CURVATURE = 0.9
_NARROW = 0.1
_MAX_STEP = 1e10


class _Point(NamedTuple):
    step: float
    value: float
    slope: float

    def tilted(self, slope: float) -> _Point:
        return _Point(self.step, self.value - self.step * slope, self.slope - slope)


class LineSearch:
    """Evaluate the function at `step` and call `accepts`, until that says yes."""

    def __init__(self, value: float, slope: float, step: float) -> None:
        self.step = min(step, _MAX_STEP)
        self._origin = self._best = self._other = _Point(0.0, value, slope)
        self._bracketed = False  # whether a minimum is known to lie between best and other
        self._past_descent = False
        self._range = (0.0, 5 * self.step)
        self._widths = (2 * _MAX_STEP, _MAX_STEP)  # of the last two brackets

    def accepts(self, value: float, slope: float) -> bool:
        wanted_slope = _DECREASE * self._origin.slope
        decreased = value <= self._origin.value + self.step * wanted_slope
        if decreased and abs(slope) <= _CURVATURE * -self._origin.slope:
            return True
        if self._exhausted() or (self.step == _MAX_STEP and decreased and slope <= wanted_slope):
            return True
        self._past_descent |= decreased and slope >= 0
        # Early on, a value that is lower but not low enough is judged against the wanted slope.
        too_shallow = not self._past_descent and not decreased and value <= self._best.value
        self._advance(_Point(self.step, value, slope), wanted_slope if too_shallow else 0.0)
        return False

    def _exhausted(self) -> bool:
        low, high = self._range
        return self._bracketed and (not low < self.step < high or high - low <= _NARROW * high)

    def _advance(self, trial: _Point, tilt: float) -> None:
        best, other, new = (point.tilted(tilt) for point in (self._best, self._other, trial))
        step = _next_step(best, other, new, self._bracketed, self._range)
        if new.value > best.value:
            self._other, self._bracketed = trial, True
        elif new.slope * best.slope < 0:
            self._best, self._other, self._bracketed = trial, self._best, True
        else:
            self._best = trial

        start, end = self._best.step, self._other.step
        if self._bracketed:
            if abs(end - start) >= 0.66 * self._widths[0]:
                step = start + 0.5 * (end - start)
            self._widths = (self._widths[1], abs(end - start))
            self._range = (min(start, end), max(start, end))
        else:
            self._range = (step + 1.1 * (step - start), step + 4 * (step - start))
        self.step = min(max(step, 0.0), _MAX_STEP)
        if self._exhausted():
            self.step = start


def _next_step(
    best: _Point, other: _Point, new: _Point, bracketed: bool, limits: tuple[float, float]
) -> float:
    """The paper's four cases, in its order."""
    span = new.step - best.step
    limit = limits[1] if span > 0 else limits[0]
    cubic = _cubic_minimum(new, best)
    if new.value > best.value:
        chord = (best.value - new.value) / span
        quadratic = best.step + best.slope / (chord + best.slope) / 2 * span
        if cubic is None:
            return quadratic
        nearer = abs(cubic - best.step) < abs(quadratic - best.step)
        return cubic if nearer else (cubic + quadratic) / 2

    def distance(step: float) -> float:
        return abs(step - new.step)

    crossed = new.slope * best.slope < 0
    if crossed or abs(new.slope) < abs(best.slope):
        secant = new.step - new.slope / (new.slope - best.slope) * span
        if crossed:
            return secant if cubic is None else max(secant, cubic, key=distance)
        if cubic is None or (cubic - new.step) * span <= 0:
            cubic = limit
        if not bracketed:
            return min(max(max(secant, cubic, key=distance), limits[0]), limits[1])
        farthest = new.step + 0.66 * (other.step - new.step)
        return (min if span > 0 else max)(farthest, min(secant, cubic, key=distance))

    cubic = _cubic_minimum(new, other) if bracketed else None
    return limit if cubic is None else cubic


def _cubic_minimum(a: _Point, b: _Point) -> float | None:
    """Of the cubic with these values and slopes, if it has one."""
    span = b.step - a.step
    theta = 3 * (a.value - b.value) / span + a.slope + b.slope
    discriminant = theta * theta - a.slope * b.slope
    if not discriminant > 0:
        return None
    gamma = copysign(sqrt(discriminant), span)
    divisor = 2 * gamma - a.slope + b.slope
    return a.step + (gamma - a.slope + theta) / divisor * span if divisor else None
