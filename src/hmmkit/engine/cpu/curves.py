"""The terms that need a logarithm or an exponential in every cell. Their symbols are those of core/terms.py.

Each gives a cell's value, and the tuple of what is summed. One pair of kernels is built around each such pair.
"""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.terms import Circular, Extreme, Student
from hmmkit.engine.cpu.access import Tile, like, load, scratch, store
from hmmkit.engine.cpu.simd import exp, fused, lane_sum, log, maximum, minimum, where
from hmmkit.engine.cpu.terms import emit, register, unpack


@inlined
def _student_parts(x: Tile, table: Floats, c: int) -> tuple[Any, Any, Any, Any]:
    z = (load(x, 0, 0) - load(table, c, 0)) * load(table, c, 1)
    y = minimum(z * z * (1 / load(table, c, 2)), 1e308)
    u = 1.0 / (1.0 + y)
    # The last term restores what rounding took from 1 + y, which a large df would magnify.
    return z, y, u, log(1.0 + y) + (y - ((1.0 + y) - 1.0)) * u


@inlined
def _student_value(x: Tile, table: Floats, c: int) -> Any:
    _, y, _, logs = _student_parts(x, table, c)
    return where(y < 1e308, load(table, c, 3) - (load(table, c, 2) + 1) / 2 * logs, -np.inf)


@inlined
def _student_sums(x: Tile, table: Floats, c: int) -> Any:
    z, y, u, logs = _student_parts(x, table, c)
    return like(x, 1.0), z, minimum(z * z, 1e308), logs, y * u, y * u * u, z * u, z * u * (y * u)


@inlined
def _extreme_value(x: Tile, table: Floats, c: int) -> Any:
    z = (load(x, 0, 0) - load(table, c, 0)) * load(table, c, 1)
    return where(z < 709.0, load(table, c, 2) + z - exp(z) - load(x, 0, 0), -np.inf)


@inlined
def _extreme_sums(x: Tile, table: Floats, c: int) -> Any:
    z = maximum(minimum((load(x, 0, 0) - load(table, c, 0)) * load(table, c, 1), 690.0), -1e150)
    e = exp(z)
    return like(x, 1.0), z, z * z, e, e * z, e * z * z


@inlined
def _circular_parts(x: Tile, table: Floats, c: int) -> tuple[Any, Any]:
    across, up, rho = load(x, 0, 0) - load(table, c, 0), load(x, 0, 1) - load(table, c, 1), load(table, c, 2)
    q = across * across + up * up
    return q, (1 - rho) * (1 - rho) + rho * q


@inlined
def _circular_value(x: Tile, table: Floats, c: int) -> Any:
    return load(table, c, 3) - log(_circular_parts(x, table, c)[1])


@inlined
def _circular_sums(x: Tile, table: Floats, c: int) -> Any:
    q, d = _circular_parts(x, table, c)
    v = 1.0 / d
    a = (load(x, 0, 1) * load(table, c, 0) - load(x, 0, 0) * load(table, c, 1)) * v
    b = (q - 2 * (1 - load(table, c, 2))) * v
    return like(x, 1.0), v, a, b, a * a, a * b, b * b


def _serve(kind: type, value: Any, summed: Any, count: int) -> None:
    def fill(term: Any, rows: Tile, tile: Tile, add: bool) -> None:
        data, table = term
        x = scratch(tile, 1, data.shape[1])
        for t in range(len(tile)):
            seen = unpack(data, rows, t, x, 0)
            for c in range(len(table)):
                emit(tile, t, c, where(seen, value(x, table, c), 0.0), add)

    def sums(term: Any, rows: Tile, weights: Tile, out: Floats) -> None:
        data, table = term
        x, totals = scratch(weights, 1, data.shape[1]), scratch(weights, len(table), count)
        totals.fill(0.0)
        for t in range(len(weights)):
            seen = unpack(data, rows, t, x, 0)
            for d in range(data.shape[1]):
                # Any point that keeps the terms finite will do, since it gets no weight.
                store(x, 0, d, where(seen, load(x, 0, d), 1.0 - d))
            for c in range(len(table)):
                weight, features = where(seen, load(weights, t, c), 0.0), summed(x, table, c)
                for f in range(count):
                    store(totals, c, f, fused(weight, features[f], load(totals, c, f)))
        for c in range(len(table)):
            for f in range(count):
                out[c, f] += lane_sum(load(totals, c, f))

    for function in (fill, sums):
        function.__qualname__ += f"_{kind.__name__}"
    register(kind, kernel(fill), kernel(sums), lambda term: (len(term.coefficients), count))


_serve(Student, _student_value, _student_sums, 8)
_serve(Extreme, _extreme_value, _extreme_sums, 6)
_serve(Circular, _circular_value, _circular_sums, 7)
