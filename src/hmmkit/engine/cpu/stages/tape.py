"""The stage that plays a tape. Each step runs over a short stretch of cells, which repays the choosing of it."""

import math
from typing import Any

import numpy as np

from hmmkit.core.compiling import inlined
from hmmkit.core.tracing import steps as step
from hmmkit.engine.cpu.simd import exp, fused, lane_sum, log, maximum, minimum, where
from hmmkit.engine.cpu.tiles import Tile, like

# The cells in a stretch. A few dozen registers of them fit the first-level cache.
STRETCH = 256
# The gamma functions' series hold from here on. A smaller argument is raised by as much.
RAISED = 8
_LOG_ROOT_TWO_PI, _LIFT = 0.5 * math.log(2 * math.pi), 2.0**64


@inlined
def _size(a: Any) -> Any:
    return maximum(0.0 - a, a)


@inlined
def _exp(a: Any) -> Any:
    """For any number, as NumPy's."""
    root = exp(minimum(a * 0.5, 700.0))
    return where(a == a, root * root, a)


@inlined
def _log(a: Any) -> Any:
    """For any number, as NumPy's."""
    small = a < 1e-300
    logs = log(where(small, a * _LIFT, a)) - where(small, math.log(_LIFT), 0.0)
    return where(a > 0.0, where(a < np.inf, logs, a), where(a == 0.0, -np.inf, np.nan))


@inlined
def _log1p(a: Any) -> Any:
    whole = 1.0 + a
    lost = (a - (whole - 1.0)) / whole
    return _log(whole) + where(lost == lost, where(whole > 0.0, lost, 0.0), 0.0)


@inlined
def _peak(a: Any) -> Any:
    small = a < RAISED
    r = 1.0 / where(small, a + RAISED, a)
    s, rising = r * r, 1.0 - r
    for i in range(2, RAISED):
        rising *= 1.0 - i * r
    series = 1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * (691 / 360360 - s / 156)))))
    lowered = where(small, fused(a, log(a * r), RAISED), 0.0) + 0.5 * log(where(small, rising * rising * r, r))
    return where(a >= 0.0, lowered - _LOG_ROOT_TWO_PI - r * series, np.nan)


@inlined
def _reciprocals(a: Any, squared: bool) -> Any:
    """The sum of 1 / (a + i), or of its square, over the RAISED numbers from a on, with one division."""
    top, bottom = a * 0.0 + 1.0, a * a if squared else a
    for i in range(1, RAISED):
        factor = (a + i) * (a + i) if squared else a + i
        top, bottom = fused(top, factor, bottom), bottom * factor
    return top / bottom


@inlined
def _rest(a: Any) -> Any:
    r = 1.0 / where(a < RAISED, a + RAISED, a)
    s = r * r
    series = 1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s * (691 / 32760 - s * (1 / 12)))))
    return where(a < RAISED, log(a * r) + _reciprocals(a, False), 0.0) + 0.5 * r + s * (1 / 12 - s * series)


@inlined
def _bend(a: Any) -> Any:
    r = 1.0 / where(a < RAISED, a + RAISED, a)
    s = r * r
    series = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66 - s * (691 / 2730 - s * (7 / 6))))))
    return where(a < RAISED, RAISED * r / a - _reciprocals(a, True), 0.0) - s * (0.5 + r * series)


@inlined
def _by_library(code: int, a: float) -> float:
    if code == step.SQRT:
        return math.sqrt(a)
    return math.sin(a) if code == step.SIN else math.cos(a) if code == step.COS else math.expm1(a)


def play(x: Tile, tape: Tile, numbers: Tile, coefficients: Tile, cells: Tile, tile: Tile, out: Tile) -> None:
    """`tile` gets the values, or gives the weights. The columns of `cells` are the registers.

    What is the same in every row is worked out once for each state, and lies in the first step of its register.
    """
    for state in range(len(coefficients)):
        for first in range(0, len(tile), STRETCH // tile.lanes):
            count = min(STRETCH // tile.lanes, len(tile) - first)
            for row in range(len(tape)):
                if first and not tape[row, step.TO_VARIES]:
                    continue
                code, to, a, b = tape[row, step.CODE], tape[row, step.TO], tape[row, step.A], tape[row, step.B]
                i, j, n = tape[row, step.A_VARIES], tape[row, step.B_VARIES], count if tape[row, step.TO_VARIES] else 1
                if code == step.MULTIPLY:
                    for t in range(n):
                        cells[t, to] = cells[t * i, a] * cells[t * j, b]
                elif code == step.ADD:
                    for t in range(n):
                        cells[t, to] = cells[t * i, a] + cells[t * j, b]
                elif code == step.SUBTRACT:
                    for t in range(n):
                        cells[t, to] = cells[t * i, a] - cells[t * j, b]
                elif code == step.DIVIDE:
                    for t in range(n):
                        cells[t, to] = cells[t * i, a] / cells[t * j, b]
                elif code == step.TOTAL:
                    total = like(cells, 0.0)
                    for t in range(n):
                        total = fused(cells[t * i, a], cells[t * j, b], total)
                    out[state, to] += lane_sum(total)
                elif code == step.WEIGH:
                    for t in range(n):
                        product = cells[t * i, a] * cells[t * j, b]
                        cells[t, to] = where(_size(product) < np.inf, product, 0.0)
                elif code == step.NUMBER:
                    cells[0, to] = numbers[a, 0]
                elif code == step.COEFFICIENT:
                    cells[0, to] = coefficients[state, a]
                elif code == step.COLUMN:
                    for t in range(n):
                        cells[t, to] = x[first + t, a]
                elif code == step.WEIGHT:
                    for t in range(n):
                        cells[t, to] = tile[first + t, state]
                elif code == step.VALUE:
                    for t in range(n):
                        tile[first + t, state] = cells[t * i, a]
                elif code == step.LESS:
                    for t in range(n):
                        cells[t, to] = where(cells[t * i, a] < cells[t * j, b], 1.0, 0.0)
                elif code == step.LESS_EQUAL:
                    for t in range(n):
                        cells[t, to] = where(cells[t * i, a] <= cells[t * j, b], 1.0, 0.0)
                elif code == step.EQUAL:
                    for t in range(n):
                        cells[t, to] = where(cells[t * i, a] == cells[t * j, b], 1.0, 0.0)
                elif code == step.WHERE:
                    c, k = tape[row, step.C], tape[row, step.C_VARIES]
                    for t in range(n):
                        cells[t, to] = where(cells[t * i, a] == 0.0, cells[t * k, c], cells[t * j, b])
                elif code == step.ABSOLUTE:
                    for t in range(n):
                        cells[t, to] = _size(cells[t, a])
                elif code == step.EXP:
                    for t in range(n):
                        cells[t, to] = _exp(cells[t, a])
                elif code == step.LOG:
                    for t in range(n):
                        cells[t, to] = _log(cells[t, a])
                elif code == step.LOG1P:
                    for t in range(n):
                        cells[t, to] = _log1p(cells[t, a])
                elif code == step.PEAK:
                    for t in range(n):
                        cells[t, to] = _peak(cells[t, a])
                elif code == step.REST:
                    for t in range(n):
                        cells[t, to] = _rest(cells[t, a])
                elif code == step.BEND:
                    for t in range(n):
                        cells[t, to] = _bend(cells[t, a])
                else:
                    for t in range(n):
                        for lane in range(cells.lanes):
                            cells[t, to, lane] = _by_library(code, cells[t, a, lane])
