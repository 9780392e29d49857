"""The distribution function, quantiles and mean of a family that gives only its density and a sampler.

Seeded draws show where the mass lies. The density is then integrated between them, and outwards to the support's ends.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.errors import ModelError

_DOUBLINGS = 2.0 ** np.arange(-4, 60)[:, None]
_HALVINGS = 2.0 ** -np.arange(1, 65)[:, None]
# The most counts that are added up one by one.
MOST_COUNTS = 2**24


@cache
def gauss_rule(size: int) -> tuple[Floats, Floats]:
    """Nodes in (-1, 1) and their weights."""
    return np.polynomial.legendre.leggauss(size)


def _shape(family: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*(getattr(family, name).shape for name in family.parameter_names()))


def _batches(family: Any, size: int = 1024) -> Iterator[tuple[slice, Any]]:
    """The family's entries, which may be (n, K), as the states of flat families."""
    flat = {name: np.broadcast_to(getattr(family, name), _shape(family)).ravel() for name in family.parameter_names()}
    for begin in range(0, np.prod(_shape(family), dtype=int), size):
        span = slice(begin, begin + size)
        yield span, family.with_values(**{name: value[span] for name, value in flat.items()})


def _draws(family: Any, count: int) -> Floats:
    """(count, K), sorted, for a flat family."""
    states = np.tile(np.arange(_shape(family)[0]), count)
    return np.sort(np.reshape(family.draw(states, np.random.default_rng(0)), (count, -1)).astype(float), axis=0)


def _density(family: Any, x: Floats) -> Floats:
    with np.errstate(all="ignore"):
        density = np.nan_to_num(np.exp(family.logpdf(x)), posinf=0.0)
    return density if family.span is None else np.where((x < family.span[0]) | (x > family.span[1]), 0.0, density)


def _tail(family: Any, start: Floats, reach: Floats) -> Floats:
    """Knots from `start` outwards, which widen towards infinity and narrow towards an end of the support."""
    outwards = start + reach * _DOUBLINGS
    inside, outside = start, outwards[-1]
    empty = _density(family, outwards) == 0
    outside = np.where(empty.any(0), np.take_along_axis(outwards, empty.argmax(0)[None], 0)[0], outside)
    for _ in range(100):
        middle = (inside + outside) / 2
        held = _density(family, middle[None])[0] > 0
        inside, outside = np.where(held, middle, inside), np.where(held, outside, middle)
    short = np.where(np.abs(outwards - start) < np.abs(inside - start), outwards, inside)
    return np.vstack([short, inside + (start - inside) * _HALVINGS])


def _knots(family: Any) -> Floats:
    draws = _draws(family, 512 if _shape(family)[0] <= 64 else 32)
    reach = draws[-len(draws) // 4] - draws[len(draws) // 4]
    return np.sort(np.vstack([draws, _tail(family, draws[0], -reach), _tail(family, draws[-1], reach)]), axis=0)


def _integral(function: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    half = (high - low) / 2
    return half * sum(weight * function(low + half * (1 + node)) for node, weight in zip(*gauss_rule(10), strict=True))


def _counts(family: Any) -> Floats:
    """(n, 1): every count that holds any mass worth adding."""
    top = 2 * _draws(family, 32).max() + 16
    while top <= MOST_COUNTS and (_density(family, np.array([[top]])) * top > 1e-17).any():
        top *= 2
    if top > MOST_COUNTS:
        raise ModelError(f"{type(family).__name__} spreads over too many counts to add up; give it a cdf method")
    return np.arange(top)[:, None]


def _flat_cdf(family: Any) -> Callable[[Floats], Floats]:
    """From (n, K) values to (n, K) probabilities."""
    if family.discrete:
        sums = np.pad(_density(family, _counts(family)).cumsum(0), ((1, 0), (0, 0)))
        return lambda x: np.take_along_axis(sums, np.clip(np.floor(x) + 1, 0, len(sums) - 1).astype(int), 0)
    knots = _knots(family)
    sums = np.pad(_integral(lambda x: _density(family, x), knots[:-1], knots[1:]).cumsum(0), ((1, 0), (0, 0)))

    def up_to(x: Floats) -> Floats:
        x = np.clip(x, knots[0], knots[-1])
        panel = np.stack([np.searchsorted(own, at, "right") - 1 for own, at in zip(knots.T, x.T, strict=True)], 1)
        rest = _integral(lambda x: _density(family, x), np.take_along_axis(knots, panel, 0), x)
        return (np.take_along_axis(sums, panel, 0) + rest) / sums[-1]

    return up_to


def _by_batch(family: Any, x: Floats, function: Callable[[Any, Floats], Floats]) -> Floats:
    """Apply a function of a flat family and (n, K) numbers, broadcasting the numbers against the parameters."""
    shape = np.broadcast_shapes(x.shape, _shape(family))
    columns = np.broadcast_to(x, shape).reshape(-1, np.prod(_shape(family), dtype=int))
    found = np.hstack([function(batch, np.nan_to_num(columns[:, span])) for span, batch in _batches(family)])
    return np.where(np.isnan(columns), np.nan, found).reshape(shape)


def cdf(family: Any, x: Floats) -> Floats:
    return np.minimum(_by_batch(family, x, lambda batch, values: _flat_cdf(batch)(values)), 1)


def _flat_quantile(family: Any, q: Floats) -> Floats:
    from hmmkit.emissions.base.scalar import Scalar  # which builds on this module

    up_to = _flat_cdf(family) if type(family).cdf is Scalar.cdf else family.cdf
    draws = _draws(family, 32)
    low, high = np.broadcast_arrays(draws[0] - family.discrete, draws[-1], q)[:2]
    for _ in range(64):
        under, over = (up_to(low) >= q) & (up_to(low) > 0), up_to(high) < np.minimum(q, 1 - 1e-15)
        if not (under | over).any():
            break
        low, high = np.where(under, 2 * low - high, low), np.where(over, 2 * high - low, high)
    return bisected(up_to, q, low, high, family.discrete)


def bisected(up_to: Callable[[Floats], Floats], q: Any, low: Floats, high: Floats, discrete: bool) -> Floats:
    """The least x in (low, high] at which the distribution function `up_to` reaches q."""
    for _ in range(128):
        middle = np.floor((low + high) / 2) if discrete else (low + high) / 2
        if not (between := (middle > low) & (middle < high)).any():
            break
        reached = up_to(middle) >= np.clip(q, 1e-300, 1 - 1e-15)
        low, high = np.where(between & ~reached, middle, low), np.where(between & reached, middle, high)
    return high


def quantile(family: Any, q: Floats) -> Floats:
    return _by_batch(family, q, _flat_quantile)


def _flat_average(family: Any) -> Floats:
    if family.discrete:
        counts = _counts(family)
        return (counts * _density(family, counts)).sum(0)
    knots = _knots(family)
    centre = knots[len(knots) // 2]
    return centre + _integral(lambda x: (x - centre) * _density(family, x), knots[:-1], knots[1:]).sum(0)


def average(family: Any) -> Floats:
    return np.concatenate([_flat_average(batch) for _, batch in _batches(family)]).reshape(_shape(family))


def mass(family: Any) -> Floats:
    """(K,): the integral of the density, which should be one."""
    if family.discrete:
        return _density(family, _counts(family)).sum(0)
    knots = _knots(family)
    return _integral(lambda x: _density(family, x), knots[:-1], knots[1:]).sum(0)
