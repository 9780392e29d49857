"""Stand-ins for arrays, which record the elementwise arithmetic that is done with them.

Data stays real. So whatever a formula does with the data alone, NumPy does at once, and the result is kept as a column
when it first meets a stand-in. Anything that cannot be recorded faithfully raises an exception.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.tracing import steps as step

# A step, and the numbers of the nodes that it works on. One that reads has a position in their place.
Node = tuple[int, ...]
_COMPARISONS = (step.LESS, step.LESS_EQUAL, step.EQUAL)
_NEVER_NEGATIVE = (*_COMPARISONS, step.ABSOLUTE, step.EXP, step.SQRT)
# A column has a number for every row, so a formula with a long sum of them is left to NumPy's blocks.
MOST_EXTRA_COLUMNS = 24


class Trace:
    """The nodes recorded so far. Each is recorded once, however often it is worked out."""

    def __init__(self, n_rows: int, width: int) -> None:
        self.n_rows, self.most_columns = n_rows, width + MOST_EXTRA_COLUMNS
        self.nodes: list[Node] = []
        self.columns: list[Floats] = []
        self.numbers: dict[int, float] = {}  # by node
        self.never_negative: set[int] = set()
        self.links: set[int] = set()  # the linear predictors of a regression
        self.cases: set[int] = set()  # where the formula picks one of two expressions, as the parameters decide
        self.differentiates_cases = False
        self._known: dict[Any, int] = {}

    def node(self, *node: int, key: Any = None, signed: bool = True) -> int:
        if (n := self._known.setdefault(key or node, len(self.nodes))) == len(self.nodes):
            self.nodes.append(node)
        if not signed:
            self.never_negative.add(n)
        return n

    def coefficient(self, position: int, signed: bool = True) -> "Traced":
        return Traced(self, self.node(step.COEFFICIENT, position, signed=signed))

    def held(self, value: Any) -> "Traced":
        """A number, or an (n, 1) array with one for each row."""
        if isinstance(value, Traced):
            return value
        if type(value) not in (int, float):
            if not isinstance(value, np.generic) and type(value) is not np.ndarray:
                raise TypeError(f"a {type(value).__name__} cannot be recorded")
            if value.shape not in ((), (self.n_rows, 1)) or value.dtype.kind not in "biuf":
                raise TypeError("only real numbers, and columns of them, can be recorded")
            value = np.array(value, float)  # a copy, since the formula may go on to change it
            if (least := value.min()) != value.max():
                return Traced(self, self.node(step.COLUMN, self._column(np.ravel(value)), signed=not least >= 0))
            value = least
        value = float(value)
        n = self.node(step.NUMBER, len(self.numbers), key=value.hex(), signed=not value >= 0)
        self.numbers[n] = value
        return Traced(self, n)

    def sampled(self, value: "Traced", rows: Ints, coefficients: Floats) -> Floats:
        """What NumPy makes of a log-density's nodes, in a few rows."""
        found: list[Any] = []
        for n, (code, *own) in enumerate(self.nodes):
            if code == step.COLUMN:
                found.append(self.columns[own[0]][rows, None])
            elif code in (step.NUMBER, step.COEFFICIENT):
                found.append(self.numbers[n] if code == step.NUMBER else coefficients[:, own[0]])
            else:
                found.append(1.0 * _IN_NUMPY[code](*(found[operand] for operand in own)))
        return found[value.n]

    def _column(self, values: Floats) -> int:
        for position, known in enumerate(self.columns):
            if known[:64].tobytes() == values[:64].tobytes() and np.array_equal(known, values):
                return position
        if len(self.columns) == self.most_columns:
            raise MemoryError("the formula needs too many columns")
        self.columns.append(values)
        return len(self.columns) - 1

    def applied(self, code: int, *operands: Any) -> "Traced":
        own = [self.held(operand).n for operand in operands]
        if code in (step.ADD, step.MULTIPLY, step.WEIGH):
            own.sort()
            neutral = 0.0 if code == step.ADD else 1.0
            for n, other in (own, own[::-1]):
                if self.numbers.get(n) == neutral:
                    return Traced(self, other)
        kept = code in (step.ADD, step.MULTIPLY, step.DIVIDE) and self.never_negative.issuperset(own)
        square = code == step.MULTIPLY and own[0] == own[1]
        return Traced(self, self.node(code, *own, signed=not (kept or square or code in _NEVER_NEGATIVE)))


class Traced(NDArrayOperatorsMixin):
    """Stands for a (K,) or an (n, K) array."""

    def __init__(self, trace: Trace, n: int) -> None:
        self.trace, self.n = trace, n

    def then(self, code: int) -> "Traced":
        return self.trace.applied(code, self)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Any:
        name = ufunc.__name__
        if method != "__call__" or (out and not isinstance(out[0], Traced)):
            return NotImplemented
        if all(map(_is_truth, operands)):
            result = _LOGIC[name.removeprefix("logical_").removeprefix("bitwise_")](*map(self.trace.held, operands))
        elif ufunc in _DIRECT:
            result = self.trace.applied(_DIRECT[ufunc], *operands)
        else:
            result = _COMPOSED[name](*map(self.trace.held, operands))
        if out:
            out[0].n = result.n
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.where and len(arguments) == 3:
            result = self.trace.applied(step.WHERE, *arguments)
            branches = [self.trace.numbers.get(self.trace.held(each).n, 0.0) for each in arguments[1:]]
            # One that gives minus infinity or NaN only marks the edge of the support.
            if isinstance(arguments[0], Traced) and np.isfinite(branches).all():
                self.trace.cases.add(result.n)
            return result
        return self.trace.held(1.0) if function is np.ones_like and not options else NotImplemented

    def __array__(self, *_: Any, **options: Any) -> Any:
        raise TypeError("a traced value has no numbers yet")

    __bool__ = __array__


def _is_truth(value: Any) -> bool:
    if isinstance(value, Traced):
        return value.trace.nodes[value.n][0] in _COMPARISONS
    return np.asarray(value).dtype == bool


def piecewise(condition: Any, yes: Any, no: Any) -> Any:
    """`np.where` for pieces that each have the right slope. It is not counted among a trace's `cases`."""
    if not isinstance(condition, Traced):
        return np.where(condition, yes, no)
    return condition.trace.applied(step.WHERE, condition, yes, no)


def _unsigned(a: Traced) -> Traced:
    if a.n not in a.trace.never_negative:
        raise TypeError("this is recorded only for values that cannot be negative")
    return a


def _power(a: Traced, b: Traced) -> Any:
    if (exponent := a.trace.numbers.get(b.n)) == 0.5:
        return np.sqrt(a)
    if exponent is None or exponent % 1 or not 0 < abs(exponent) <= 16:
        at_zero = piecewise(b > 0, 0.0, piecewise(b == 0, 1.0, np.inf))
        return piecewise(_unsigned(a) == 0, at_zero, np.exp(b * np.log(a)))
    if exponent < 0:
        return 1 / a**-exponent
    if exponent == 1:
        return +a
    return a * a ** (exponent - 1) if exponent % 2 else np.square(a ** (exponent / 2))


def _logaddexp(a: Traced, b: Traced) -> Any:
    low, high = piecewise(a < b, a, b), piecewise(a < b, b, a)
    return high + np.log1p(np.exp(low - piecewise(high == -np.inf, 0.0, high)))


def _xlogy(a: Traced, b: Traced) -> Any:
    """Where a is zero, the slope in it is still log(b)."""
    return a * piecewise(piecewise(b > 0, 0.0, a == 0), 0.0, np.log(b))


def _gammaln(a: Traced) -> Any:
    return (a - 1) * np.log(_unsigned(a)) - a - a.then(step.PEAK)


def _betaln(a: Traced, b: Traced) -> Any:
    """With the large parts of the three gamma functions cancelled beforehand."""
    peaks = (_unsigned(a) + _unsigned(b)).then(step.PEAK) - a.then(step.PEAK) - b.then(step.PEAK)
    return np.log(1 / a + 1 / b) - a * np.log1p(b / a) - b * np.log1p(a / b) + peaks


def _peak(a: Floats) -> Floats:
    from scipy.special import gammaln, xlogy

    return np.where(a < 1e4, xlogy(a, a) - a - gammaln(a + 1), -0.5 * np.log(2 * np.pi * a) - 1 / (12 * a))


_DIRECT: dict[Any, int] = {
    np.add: step.ADD,
    np.subtract: step.SUBTRACT,
    np.multiply: step.MULTIPLY,
    np.divide: step.DIVIDE,
    np.less: step.LESS,
    np.less_equal: step.LESS_EQUAL,
    np.equal: step.EQUAL,
    np.where: step.WHERE,
    np.absolute: step.ABSOLUTE,
    np.exp: step.EXP,
    np.log: step.LOG,
    np.log1p: step.LOG1P,
    np.sqrt: step.SQRT,
    np.sin: step.SIN,
    np.cos: step.COS,
    np.expm1: step.EXPM1,
}
_IN_NUMPY = {code: function for function, code in _DIRECT.items()} | {step.PEAK: _peak}
_LOGIC: dict[str, Callable[..., Any]] = {
    "and": lambda a, b: piecewise(a, b, 0) > 0,
    "or": lambda a, b: piecewise(a, 1, b) > 0,
    "not": lambda a: a == 0,
    "invert": lambda a: a == 0,
}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "positive": lambda a: a * 1,
    "negative": lambda a: a * -1,
    "square": lambda a: a * a,
    "power": _power,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "not_equal": lambda a, b: ~(a == b),
    "maximum": lambda a, b: piecewise(a < b, b, piecewise(b <= a, a, np.nan)),
    "minimum": lambda a, b: piecewise(b < a, b, piecewise(a <= b, a, np.nan)),
    "logaddexp": _logaddexp,
    "xlogy": _xlogy,
    "gammaln": _gammaln,
    "betaln": _betaln,
}
