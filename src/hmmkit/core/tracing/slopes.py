"""Exact derivatives of traced formulas, by the chain rule."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hmmkit.core.tracing import steps as step
from hmmkit.core.tracing.traced import Traced, piecewise

# For each operand, its part in the slope of the result r, if its own slope is d.
_RULES: dict[int, tuple[Callable[..., Any], ...]] = {
    step.ADD: (lambda d, r, a, b: d, lambda d, r, a, b: d),
    step.SUBTRACT: (lambda d, r, a, b: d, lambda d, r, a, b: -d),
    step.MULTIPLY: (lambda d, r, a, b: d * b, lambda d, r, a, b: d * a),
    step.WEIGH: (lambda d, r, a, b: _times(d, b), lambda d, r, a, b: _times(d, a)),
    step.DIVIDE: (lambda d, r, a, b: _over(d, b), lambda d, r, a, b: -_times(_over(d, b), r)),
    step.ABSOLUTE: (lambda d, r, a: d * piecewise(a < 0, -1.0, a > 0),),
    step.EXP: (lambda d, r, a: _times(d, r),),
    step.LOG: (lambda d, r, a: _over(d, a),),
    step.LOG1P: (lambda d, r, a: d / (1 + a),),
    step.PEAK: (lambda d, r, a: d * a.then(step.REST) - _over(d, a),),
    step.REST: (lambda d, r, a: d * a.then(step.BEND),),
    step.SQRT: (lambda d, r, a: _times(d, 0.5 / r),),
    step.SIN: (lambda d, r, a: d * np.cos(a),),
    step.COS: (lambda d, r, a: -d * np.sin(a),),
    step.EXPM1: (lambda d, r, a: _times(d, np.exp(a)),),
}
_FLAT = (step.NUMBER, step.COEFFICIENT, step.COLUMN, step.LESS, step.LESS_EQUAL, step.EQUAL)


def _times(a: Traced, b: Any) -> Traced:
    """Zero times infinity is zero here. At x = 0, neither sqrt(rate * x) nor exp(shape * log(x)) moves."""
    return a.trace.applied(step.WEIGH, a, b)


def _over(top: Traced, bottom: Traced) -> Any:
    """A positive parameter is its own slope in its logarithm."""
    return top.trace.held(1.0) if top.n == bottom.n else top / bottom


def slope_along(parameter: Traced, pace: Traced, others: list[Traced]) -> Callable[[Traced], Traced]:
    """The function that differentiates, as one parameter moves at this pace and the others stand still."""
    trace = parameter.trace
    zero = trace.held(0.0)
    found = {other.n: zero for other in others} | {parameter.n: pace}

    def worked_out(n: int) -> Traced:
        code, *own = trace.nodes[n]
        if code in _FLAT:
            return zero
        operands = [Traced(trace, operand) for operand in own]
        slopes = [slope(operand) for operand in operands]
        if code == step.WHERE:
            trace.differentiates_cases |= n in trace.cases
            return slopes[1] if slopes[1].n == slopes[2].n else trace.applied(code, operands[0], *slopes[1:])
        moving = ((rule, d) for rule, d in zip(_RULES[code], slopes, strict=True) if d.n != zero.n)
        return sum((rule(d, Traced(trace, n), *operands) for rule, d in moving), zero)

    def slope(value: Traced) -> Traced:
        if value.n not in found:
            found[value.n] = worked_out(value.n)
        return found[value.n]

    return slope
