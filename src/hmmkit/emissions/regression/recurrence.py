"""Drawing a long series whose rows feed each other, in compiled code.

All that does not depend on a drawn value is worked out beforehand, for every row at once. What is left of each
parameter becomes a few steps of a stack machine, which runs them row by row and ends each column with a draw.
"""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.formula.inputs import Inputs
from hmmkit.core.formula.syntax import ELEMENTWISE, Node
from hmmkit.core.parameters.domains import REAL

BLOCK_ROWS = 2**18
# Functions are named as in NumPy, and draws as their families. The kernels rely on the order.
Step = IntEnum(
    "Step",
    "load skip "
    "positive negative absolute sign floor sqrt exp log log2 log10 log1p sin cos tanh logistic "
    "add subtract multiply divide floor_divide remainder power less less_equal greater greater_equal equal not_equal "
    "Normal LogNormal StudentT Gamma Exponential Weibull Beta Poisson NegativeBinomial Bernoulli Binomial",
)


class _NoSuchStep(Exception):
    """The machine lacks a user's own family, and the splines and categories of a drawn value."""


def draw_in_turn(
    regressions: Mapping[str, Any],
    columns: dict[str, Any],
    states: Ints,
    rows: Ints,
    inputs: Callable[[Any, Ints], Inputs],
    rng: np.random.Generator,
) -> int:
    """Draw the regressions' `columns` at the rising `rows`, which have all their lags. Returns how many were done.

    It stops short at a row that leaves the range of numbers, and does none if some step is lacking.
    """
    program = _Program(set(regressions), columns, states[rows], rows)
    try:
        for name, source in regressions.items():
            leaves: list[Any] = []
            ready, branch = source.branches(program.states, rng, leaves).T
            program.table[program.column(name)][rows] = ready
            chosen = program.stored(branch)
            for number, regression in enumerate(leaves, 1):
                program.add_draw(regression, name, inputs(regression, rows), chosen, number)
    except _NoSuchStep:
        return 0
    table, steps, done = np.array(program.table), np.array(program.steps, np.int64), 0
    for begin in range(0, len(rows), BLOCK_ROWS):
        if done == begin:
            done += _run(steps, table, rows[begin : begin + BLOCK_ROWS].astype(np.int64), rng)
    columns |= {name: table[program.column(name)] for name in regressions}
    return done


class _Program:
    """`steps` are (step, line of the table, number, place). The table has a column for each row of the data."""

    def __init__(self, drawn: set[str], columns: dict[str, Any], states: Ints, rows: Ints) -> None:
        self.drawn, self.columns, self.states, self.rows = drawn, columns, states, rows
        self.steps: list[list[int]] = []
        self.table: list[Floats] = []
        self.lines: dict[str, int] = {}

    def column(self, name: str) -> int:
        if name not in self.lines:
            if self.columns[name].dtype == object:
                raise _NoSuchStep
            self.lines[name] = len(self.table)
            self.table.append(self.columns[name].astype(float))
        return self.lines[name]

    def stored(self, values: Any) -> int:
        self.table.append(np.zeros(len(self.table[0])))
        self.table[-1][self.rows] = values
        return len(self.table) - 1

    def add(self, name: str, line: int = 0, number: int = 0) -> None:
        if name not in Step.__members__:
            raise _NoSuchStep
        self.steps.append([Step[name], line, number, 0])

    def add_draw(self, regression: Any, name: str, inputs: Inputs, chosen: int, number: int) -> None:
        """Steps that are passed over at the rows whose entry on the line `chosen` is not `number`."""
        family, first = regression.family, len(self.steps)
        if not type(family).__module__.startswith("hmmkit."):
            raise _NoSuchStep
        self.add("skip", chosen, number)
        for parameter in family.parameter_names():
            if predictors := [p for p in regression.predictors if p.parameter == parameter]:
                self._add_link(predictors, inputs)
                domain = family.domain(parameter)
                self.add("positive" if domain is REAL else "exp" if domain.unlink is np.exp else "logistic")
            else:
                self.add("load", self.stored(getattr(family, parameter)[self.states]))
        if (trials := getattr(family, "trials", None)) is not None:
            self.add("load", self.column(trials) if isinstance(trials, str) else self.stored(trials))
        self.add(type(family).__name__, self.column(name))
        self.steps[first][3] = len(self.steps)

    def _add_link(self, predictors: list[Any], inputs: Inputs) -> None:
        self.add("load", known := self.stored(np.sum([p.intercept for p in predictors], 0)[self.states]))
        for p in predictors:
            design, pending = p.formula.apart_from(self.drawn, inputs)
            effects = p.regressors(design) * p.slopes[self.states]
            for effect, factors in zip(effects.T, pending[p.formula.has_intercept :], strict=True):
                if not factors:
                    self.table[known][self.rows] += effect
                    continue
                self.add("load", self.stored(effect))
                for factor in factors:
                    self._add_node(factor, 0, dict(p.formula.learned or ()))
                    self.add("multiply")
                self.add("add")

    def _add_node(self, node: Node, lag: int, learned: dict[str, Any]) -> None:
        for argument in node.arguments:
            self._add_node(argument, lag + (node.value.get("offset", 1) if node.kind == "lag" else 0), learned)
        if node.kind == "column":
            self.add("load", self.column(node.value), lag)
        elif node.kind == "number":
            self.add("load", self.stored(node.value))
        elif node.kind in ("center", "scale"):
            for value, step in zip(learned[node.label], ("subtract", "divide"), strict=False):
                self.add("load", self.stored(value))
                self.add(step)
        elif node.kind != "lag":
            function = node.value if node.kind == "operator" else ELEMENTWISE.get(node.kind)
            self.add(getattr(function, "__name__", node.kind))


@kernel
def _run(steps: Ints, table: Floats, rows: Ints, rng: np.random.Generator) -> int:
    stack = np.zeros(len(steps) + 3)
    for done in range(len(rows)):
        row, place, top = rows[done], 0, -1
        while place < len(steps):
            step, line, number = steps[place, 0], steps[place, 1], steps[place, 2]
            place += 1
            if step == Step.skip:
                place = place if table[line, row] == number else steps[place - 1, 3]
                continue
            if step == Step.load:
                top, value = top + 1, table[line, row - number]
            elif step < Step.add:
                value = _of_one(step, stack[top])
            elif step < Step.Normal:
                top, value = top - 1, _of_two(step, stack[top - 1], stack[top])
            else:
                top, value = -1, _drawn(step, stack[0], stack[1], stack[2], rng)
                table[line, row] = value
            if not np.isfinite(value):
                return done
            stack[top] = value
    return len(rows)


@inlined
def _of_one(step: int, a: float) -> Any:
    if step <= Step.absolute:
        return a if step == Step.positive else -a if step == Step.negative else abs(a)
    if step <= Step.sqrt:
        return np.sign(a) if step == Step.sign else np.floor(a) if step == Step.floor else np.sqrt(a)
    if step <= Step.log2:
        return np.exp(a) if step == Step.exp else np.log(a) if step == Step.log else np.log2(a)
    if step <= Step.sin:
        return np.log10(a) if step == Step.log10 else np.log1p(a) if step == Step.log1p else np.sin(a)
    return np.cos(a) if step == Step.cos else np.tanh(a) if step == Step.tanh else 1 / (1 + np.exp(-a))


@inlined
def _of_two(step: int, a: float, b: float) -> Any:
    if step <= Step.multiply:
        return a + b if step == Step.add else a - b if step == Step.subtract else a * b
    if step <= Step.remainder:
        return a / b if step == Step.divide else a // b if step == Step.floor_divide else a % b
    if step == Step.power:
        return a**b
    return 1.0 * (a < b, a <= b, a > b, a >= b, a == b, a != b)[step - Step.less.value]


@kernel
def _drawn(step: int, a: float, b: float, c: float, rng: np.random.Generator) -> float:
    """As each family's own `draw`, from its parameters in order and then any number of trials."""
    if step <= Step.LogNormal:
        value = a + b * rng.standard_normal()
        return value if step == Step.Normal else np.exp(value)
    if step == Step.StudentT:
        return a + b * rng.standard_t(c)
    if step == Step.Gamma:
        return max(rng.standard_gamma((a / b) ** 2) * b * (b / a), 1e-300)
    if step == Step.Exponential:
        return rng.standard_exponential() / a
    if step == Step.Weibull:
        return max(b * rng.weibull(a), 1e-300)
    if step == Step.Beta:
        return min(max(rng.beta(a * b, (1 - a) * b), 1e-300), 1 - 2.0**-53)
    if step <= Step.NegativeBinomial:
        rate = a if step == Step.Poisson else rng.standard_gamma(b) * a / b
        return float(rng.poisson(rate)) if rate < 1e18 else np.inf
    return float(rng.binomial(int(b), a))
