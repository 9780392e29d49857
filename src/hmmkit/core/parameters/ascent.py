"""Quasi-Newton ascent (limited-memory BFGS) that takes its first guess at each step from the caller.

That guess may be a scaled gradient, or the step that EM would take (Jamshidian and Jennrich, 1997). Either way the
method then ignores the units of the coordinates.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats

MEMORY = 20
# The share of the gain that the slope promises which a step must deliver.
SUFFICIENT = 1e-4


class Position(NamedTuple):
    vector: Floats
    value: float
    slope: Floats
    step: Floats  # a rough Newton step from here
    found: Any  # whatever else the caller worked out


def rounding(value: float) -> float:
    """The smallest change in a sum of this size that means anything."""
    return 4e-15 * abs(value) + 1e-14


def within(step: Floats, reach: Floats) -> Floats:
    """`np.clip` to plus or minus `reach`, at a third of its cost on a few numbers."""
    return np.minimum(np.maximum(step, -reach), reach)


def _direction(here: Position, pairs: deque[tuple[Floats, Floats, Floats, float]]) -> Floats:
    slope, step, weights = here.slope, here.step, []
    for moved, slope_fall, step_fall, bend in reversed(pairs):
        weights.append(moved.dot(slope) / bend)
        slope, step = slope - weights[-1] * slope_fall, step - weights[-1] * step_fall
    for moved, slope_fall, _, bend in pairs:
        step = step + (weights.pop() - slope_fall.dot(step) / bend) * moved
    return step


def ascend(
    visit: Callable[[Floats, float], Position | None], here: Position, reach: Floats, tol: float
) -> Iterator[Position]:
    """Ever higher positions, until two in a row gain less than `tol` or no step gains at all.

    `visit(vector, least)` gives None where the value is below `least` or undefined. No coordinate moves by more than
    its `reach` in one step.
    """
    pairs: deque[tuple[Floats, Floats, Floats, float]] = deque(maxlen=MEMORY)
    small_gains, stretch = 0, 1.0
    while small_gains < 2:
        direction = within(stretch * _direction(here, pairs), reach)
        promise, there = float(direction @ here.slope), None
        for _ in range(4 if pairs else 12):
            if not promise > rounding(here.value):
                break
            if there := visit(here.vector + direction, here.value + SUFFICIENT * promise):
                break
            direction, promise, stretch = direction / 4, promise / 4, 1.0
        if there is None:
            if not pairs:
                return
            pairs.clear()
            stretch = 1.0
            continue
        moved, slope_fall = there.vector - here.vector, here.slope - there.slope
        bend = float(moved @ slope_fall)
        if bend > 1e-4 * promise:
            pairs.append((moved, slope_fall, here.step - there.step, bend))
        # Where the surface does not bend down, as beside a saddle, only longer steps make headway.
        stretch = 1.0 if bend > 1e-4 * promise else 3 * stretch
        small_gains = small_gains + 1 if there.value - here.value < tol else 0
        here = there
        yield here
