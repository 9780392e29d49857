"""Recording a log-density, and the sums of an E-step, as tapes. This is done once for each set of packed data."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, read_only
from hmmkit.core.tracing import steps as step
from hmmkit.core.tracing.traced import Node, Trace, Traced

# With fewer rows, NumPy has finished before a recording would have.
LEAST_ROWS, CHECKED_ROWS = 1000, 64
# A special case, such as a shape of zero, has the right value but not the right slope. So this close to a whole number,
# the derivatives of a formula with cases are left to NumPy's differences.
SPECIAL = 1e-4
_READS = (step.NUMBER, step.COEFFICIENT, step.COLUMN, step.WEIGHT)
# The tapes of each array of data, by its id, for as long as it lives.
_tapes: dict[int, dict[Hashable, "Tape | None"]] = {}


class Tape(NamedTuple):
    x: Floats  # (T, D), the columns
    numbers: Floats
    fill: Ints  # the steps of the log-density
    sums: Ints  # the steps of the sums
    n_registers: int
    n_sums: int
    collect: Callable[[Floats], Statistics] | None  # from the (C, n_sums) totals to the term's sums
    has_cases: bool  # whether the sums hold slopes that were taken case by case
    coefficients: Any = None  # (C, M)


class Sums:
    """The sums over rows that are being recorded."""

    def __init__(self, weight: Traced) -> None:
        self.weight = weight
        self.positions: dict[tuple[int, int], int] = {}

    def weighted(self, value: Any) -> Traced:
        """A row that a state cannot emit has no weight there, and must not spoil the sums."""
        return self.weight.trace.applied(step.WEIGH, self.weight, value)

    def of(self, left: Traced, right: Any = 1.0) -> int:
        """The position of the sum of a product among the totals."""
        return self.positions.setdefault((left.n, left.trace.held(right).n), len(self.positions))


def picked(places: dict[str, Any], totals: Floats) -> Statistics:
    """(C, ...) arrays, from nested lists of positions among the totals."""
    return {name: totals.take(positions, 1) for name, positions in places.items()}


class Recipe(NamedTuple):
    """Both functions are given the data with no row missing. They may read nothing but that, and coefficients."""

    data: Floats  # (T,) or (T, D). A row that holds a NaN gives no evidence.
    key: Hashable  # tells apart the recipes of one array; None if nothing can
    values: Callable[[Ints], Floats]  # the term's own, which the recording must match
    coefficients: Floats  # (C, M)
    density: Callable[[Trace, Floats], Any]
    summed: Callable[[Trace, Floats, Sums], Callable[[Floats], Statistics]]

    def taped(self, with_sums: bool) -> Tape | None:
        if len(self.data) < LEAST_ROWS or self.key is None:
            return None
        if (known := _tapes.get(id(self.data))) is None:
            known = _tapes.setdefault(id(self.data), {})
            weakref.finalize(self.data, _tapes.pop, id(self.data), None)
        if (tape := known.get((self.key, True))) is None:
            if (self.key, with_sums) not in known:
                try:
                    known[self.key, with_sums] = self.recorded(with_sums)
                except Exception:  # NumPy then runs the formula, and raises whatever is truly wrong with it
                    known[self.key, with_sums] = None
            tape = known[self.key, with_sums]
        if tape is None or (with_sums and tape.has_cases and _is_near_whole(self.coefficients)):
            return None
        return tape._replace(coefficients=self.coefficients)

    @np.errstate(all="ignore")
    def recorded(self, with_sums: bool) -> Tape:
        data, present = read_only(self.data).reshape(len(self.data), -1), None
        trace = Trace(*data.shape)
        if np.isnan(data).any():
            present = ~np.isnan(data @ np.ones((data.shape[1], 1)))
            data = read_only(np.where(present, data, data[np.flatnonzero(present)[0]]))
        value: Any = trace.held(self.density(trace, data))
        value = np.where(value > -np.inf, value, -np.inf)
        value = value if present is None else np.where(present, value, 0.0)
        # A formula may have looked at the type of a stand-in, or caught its exception, and gone another way.
        rows = np.arange(CHECKED_ROWS) * len(data) // CHECKED_ROWS
        if not np.isclose(trace.sampled(value, rows, self.coefficients), self.values(rows), 1e-9, 1e-9).all():
            raise ValueError("the recording does not match the formula")
        sums = Sums(Traced(trace, trace.node(step.WEIGHT, 0)) * (1.0 if present is None else present))
        collect = self.summed(trace, data, sums) if with_sums else None
        totals: list[Node] = [(step.TOTAL, *pair) for pair in sums.positions]
        fill, adding = _steps(trace, [(step.VALUE, value.n)]), _steps(trace, totals)
        x, numbers = np.array(trace.columns or [data[:, 0]]).T.copy(), np.array(list(trace.numbers.values()))
        n_registers = int(np.vstack([fill, adding])[:, step.A : step.C + 1].max()) + 1
        return Tape(x, numbers, fill, adding, n_registers, len(totals), collect, trace.differentiates_cases)


def _is_near_whole(values: Floats) -> bool:
    return bool(np.isclose(values, values.round(), 0, SPECIAL).any())


def _steps(trace: Trace, outputs: list[Node]) -> Ints:
    """The steps that the outputs need. Registers are used again, so that they stay in the cache."""
    order: list[tuple[int, Node]] = []
    varies: dict[int, bool] = {}
    last_use: dict[int, int] = {}

    def visit(n: int) -> int:
        code, *own = trace.nodes[n]
        if code == step.LOG and (inner := trace.nodes[own[0]])[0] == step.EXP and inner[1] in trace.links:
            return visit(inner[1])
        if n not in varies:
            append(n, code, own)
        return n

    def append(n: int, code: int, own: list[int]) -> None:
        operands = [] if code in _READS else [visit(operand) for operand in own]
        varies[n] = n < 0 or code in (step.COLUMN, step.WEIGHT) or any(varies[operand] for operand in operands)
        last_use.update(dict.fromkeys(operands, len(order)))
        order.append((n, (code, *(operands or own))))

    for position, (code, *own) in enumerate(outputs):
        append(~position, code, own)
    rows, register, free, count = [], dict[int, int](), list[int](), 0
    for index, (n, (code, *own)) in enumerate(order):
        operands = [] if code in _READS else own
        free += [register[operand] for operand in set(operands) if varies[operand] and last_use[operand] == index]
        if n < 0:
            register[n] = ~n
        elif varies[n] and free:
            register[n] = free.pop()
        else:
            register[n], count = count, count + 1
        places, flags = [register[operand] for operand in operands] or own, [varies[operand] for operand in operands]
        rows.append([code, register[n], *[*places, 0, 0][:3], varies[n], *[*flags, 0, 0, 0][:3]])
    return np.array(rows, np.int64).reshape(-1, step.C_VARIES + 1)
