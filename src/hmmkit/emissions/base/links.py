"""Derivatives in link coordinates: the log of a positive parameter, the logit of a probability, a real as it is."""

from collections.abc import Callable
from dataclasses import fields
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.parameters.domains import REAL
from hmmkit.core.parameters.parts import Part
from hmmkit.core.tracing.slopes import slope_along
from hmmkit.core.tracing.traced import Trace, Traced

# Balances truncation against rounding in a second difference. A first difference is then good to about 1e-9.
STEP = 1e-4


class Derivatives(NamedTuple):
    """P counts the parameters asked for. For a traced family, the last two are lists."""

    value: Any  # (..., K)
    gradient: Any  # (P, ..., K)
    hessian: Any  # (P, P, ..., K)


def interval(part: Part, name: str) -> Any:
    """The domain of a parameter whose entries vary separately. It has `link`, `unlink` and `slope`."""
    return part.domain(name)


def links_of(part: Part) -> Floats:
    """(K, P), infinite for a parameter on its boundary."""
    return np.array([interval(part, name).link(getattr(part, name)) for name in part.parameter_names()]).T


def shifted[P: Part](part: P, steps: dict[str, Any]) -> P:
    """The part with some parameters moved in link coordinates. An entry with no step keeps every bit."""
    values = {}
    for name, step in steps.items():
        domain, value = interval(part, name), getattr(part, name)
        values[name] = np.where(step == 0, value, domain.unlink(domain.link(value) + step))
    return part.with_values(**values)


def structure_of(part: Part) -> Any:
    """All that a recording of the part depends on, or None if its settings are more than plain values."""
    settings = [getattr(part, field.name) for field in fields(part) if field.name not in part.parameter_names()]  # type: ignore[arg-type]
    return (type(part), *settings) if all(isinstance(value, int | float | str | None) for value in settings) else None


def traced[P: Part](part: P, trace: Trace) -> P:
    """The part with the first of a trace's coefficients for its parameters."""
    signs = {name: bool(interval(part, name).allows(np.array(-0.5))) for name in part.parameter_names()}
    return part.with_values(**{name: trace.coefficient(j, signs[name]) for j, name in enumerate(signs)})


def by_chain_rule(value: Traced, part: Part, names: tuple[str, ...]) -> Derivatives:
    """The derivatives of a function of a traced part."""
    every = {name: getattr(part, name) for name in part.parameter_names()}
    slopes = [slope_along(every[name], interval(part, name).slope(every[name]), [*every.values()]) for name in names]
    first, order = [slope(value) for slope in slopes], range(len(names))
    return Derivatives(value, first, [[slopes[max(i, j)](first[min(i, j)]) for j in order] for i in order])


def _real_step[P: Part](function: Callable[[P], Floats], part: P, name: str, centre: Floats) -> Floats:
    """A real parameter may be in any units, so search for the step that changes the function by about STEP."""
    value = getattr(part, name)
    step = np.full(centre.shape[-1], STEP)
    # It is the likeliest rows whose derivatives carry weight. Far ones change at quite another pace.
    heights = centre.reshape(-1, len(step))
    likely = heights >= np.fmax.reduce(heights) - 4
    for _ in range(8):
        change = np.abs(function(shifted(part, {name: step})) - centre).reshape(heights.shape)
        typical = change.sum(0, where=likely) / likely.sum(0)
        factor = np.where(np.isfinite(typical), np.clip(STEP / 2 / typical, 1e-4, 1e4), 1e-4)
        factor[~np.isfinite(heights).any(0)] = 1
        if ((factor > 0.1) & (factor < 10)).all():
            break
        step = np.minimum(step * factor, 1e30)
    step = np.maximum(step, 4 * np.spacing(np.abs(value)))
    return (value + step) - value


def differences[P: Part](
    function: Callable[[P], Floats], part: P, names: tuple[str, ...], size: Any = 1.0
) -> Derivatives:
    """Central differences of a function whose entry [..., k] depends only on the parameters' entries [..., k].

    `size` is the number of rows that each entry of the function sums over.
    """
    with np.errstate(all="ignore"):
        centre = function(part)
        steps = [
            _real_step(lambda moved: function(moved) / size, part, name, centre / size)
            if part.domain(name) is REAL
            else STEP
            for name in names
        ]

        def both_ways(*which: int) -> list[Floats]:
            moves = ({names[i]: sign * steps[i] for i in which} for sign in (1, -1))
            return [function(shifted(part, move)) - centre for move in moves]

        gradient, hessian = np.empty((len(names), *centre.shape)), np.empty((len(names), len(names), *centre.shape))
        bends = []
        for i, step in enumerate(steps):
            up, down = both_ways(i)
            bends.append(up + down)
            gradient[i], hessian[i, i] = (up - down) / (2 * step), bends[i] / step**2
        for i, j in combinations(range(len(names)), 2):
            hessian[i, j] = hessian[j, i] = (sum(both_ways(i, j)) - bends[i] - bends[j]) / (2 * steps[i] * steps[j])
    # A row that a state cannot emit has no weight there, and must not spoil the sums.
    return Derivatives(centre, *(np.where(np.isfinite(array), array, 0.0) for array in (gradient, hessian)))


def analytic(
    value: Floats, gradient: dict[str, Any], hessian: dict[tuple[str, str], Any], names: tuple[str, ...]
) -> Derivatives:
    """Derivatives from formulas. `hessian` holds each pair of names in one order."""
    rows = [[hessian[a, b] if (a, b) in hessian else hessian[b, a] for b in names] for a in names]
    if isinstance(value, Traced):
        return Derivatives(value, [gradient[a] for a in names], rows)
    # With the rows last in memory, where NumPy's inner loops are long.
    first, second = np.empty((len(names), *value.T.shape)).mT, np.empty((len(names), len(names), *value.T.shape)).mT
    for i, a in enumerate(names):
        first[i] = gradient[a]
        for j, entry in enumerate(rows[i]):
            second[i, j] = entry
    return Derivatives(value, first, second)
