"""The terms that need a logarithm or an exponential in every cell. Their symbols are those of core/terms.py.

Each gives a cell's value, and the tuple of what is summed. One pair of stages is built around each such pair.
"""

from typing import Any

import numpy as np

from hmmkit.core.compiling import inlined
from hmmkit.core.terms import Circular, Extreme, Student
from hmmkit.engine.cpu.simd import dot, exp, lane_sum, log, maximum, minimum, where
from hmmkit.engine.cpu.stages.densities import complete
from hmmkit.engine.cpu.tiles import HALF, Sized, Tile, half, like


@inlined
def _student_parts(x: Tile, t: int, table: Tile, c: int) -> tuple[Any, Any, Any, Any]:
    z = (x[t, 0] - table[c, 0]) * table[c, 1]
    y = minimum(z * z * (1 / table[c, 2]), 1e308)
    u = 1.0 / (1.0 + y)
    # The last term restores what rounding took from 1 + y, which a large df would magnify.
    return z, y, u, log(1.0 + y) + (y - ((1.0 + y) - 1.0)) * u


@inlined
def _student_value(x: Tile, t: int, table: Tile, c: int) -> Any:
    _, y, _, logs = _student_parts(x, t, table, c)
    return where(y < 1e308, table[c, 3] - (table[c, 2] + 1) / 2 * logs, -np.inf)


@inlined
def _student_sums(x: Tile, t: int, table: Tile, c: int) -> Any:
    z, y, u, logs = _student_parts(x, t, table, c)
    return like(x, 1.0), z, minimum(z * z, 1e308), logs, y * u, y * u * u, z * u, z * u * (y * u)


@inlined
def _extreme_value(x: Tile, t: int, table: Tile, c: int) -> Any:
    z = (x[t, 0] - table[c, 0]) * table[c, 1]
    return where(z < 709.0, table[c, 2] + z - exp(z) - x[t, 0], -np.inf)


@inlined
def _extreme_sums(x: Tile, t: int, table: Tile, c: int) -> Any:
    z = maximum(minimum((x[t, 0] - table[c, 0]) * table[c, 1], 690.0), -1e150)
    e = exp(z)
    return like(x, 1.0), z, z * z, e, e * z, e * z * z


@inlined
def _circular_parts(x: Tile, t: int, table: Tile, c: int) -> tuple[Any, Any]:
    across, up, rho = x[t, 0] - table[c, 0], x[t, 1] - table[c, 1], table[c, 2]
    q = across * across + up * up
    return q, (1 - rho) * (1 - rho) + rho * q


@inlined
def _circular_value(x: Tile, t: int, table: Tile, c: int) -> Any:
    return table[c, 3] - log(_circular_parts(x, t, table, c)[1])


@inlined
def _circular_sums(x: Tile, t: int, table: Tile, c: int) -> Any:
    q, d = _circular_parts(x, t, table, c)
    v = 1.0 / d
    a = (x[t, 1] * table[c, 0] - x[t, 0] * table[c, 1]) * v
    b = (q - 2 * (1 - table[c, 2])) * v
    return like(x, 1.0), v, a, b, a * a, a * b, b * b


def _stages(kind: type, value: Any, summed: Any, count: int) -> tuple[Any, Any, int]:
    def fill(values: Sized, table: Tile, tile: Tile) -> None:
        for t in range(len(tile)):
            for lane in range(0, tile.lanes, HALF):
                x = half(values, lane)
                seen = complete(x, t)
                for c in range(len(table)):
                    half(tile, lane)[t, c] = where(seen, value(x, t, table, c), 0.0)

    def sums(values: Sized, table: Tile, weights: Tile, present: Sized, totals: Tile, out: Tile) -> None:
        for t in range(len(weights)):
            whole = complete(values, t)
            present[t, 0] = where(whole, 1.0, 0.0)
            for d in range(values.columns):
                # Any point that keeps the terms finite will do, since it gets no weight.
                values[t, d] = where(whole, values[t, d], 1.0 - d)
        for c in range(len(table)):
            for t in range(len(weights)):
                for lane in range(0, weights.lanes, HALF):
                    weight = half(weights, lane)[t, c] * half(present, lane)[t, 0]
                    features = summed(half(values, lane), t, table, c)
                    for f in range(count):
                        totals[0, f] = dot(weight, features[f], totals[0, f])
            for f in range(count):
                out[c, f] += lane_sum(totals[0, f])
                totals[0, f] = 0.0

    for function in (fill, sums):
        function.__qualname__ += f"_{kind.__name__}"
    return fill, sums, count


# For each kind of term: its two stages, and how many things it sums.
CURVES: dict[type, tuple[Any, Any, int]] = {
    Student: _stages(Student, _student_value, _student_sums, 8),
    Extreme: _stages(Extreme, _extreme_value, _extreme_sums, 6),
    Circular: _stages(Circular, _circular_value, _circular_sums, 7),
}
