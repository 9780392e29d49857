"""Pieces of log-densities that keep full precision where the plain formulas cancel (Loader, 2000)."""

import math
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.tracing.steps import BEND, PEAK, REST
from hmmkit.core.tracing.traced import Traced, piecewise

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Counts and shapes below this lose no digits that matter in the plain formulas, which are quicker.
PLAIN_BELOW = 256
_SERIES_FROM = 16
_AT_OWN_RATE = np.array([n * math.log(max(n, 1)) - n - math.lgamma(n + 1) for n in range(_SERIES_FROM)])


def _series(x: Floats) -> Floats:
    large = np.fmax(x, _SERIES_FROM)
    r = large**-2.0
    remainder = (1 / 12 - (1 / 360 - (1 / 1260 - (1 / 1680 - r / 1188) * r) * r) * r) / large
    return -0.5 * np.log(large) - LOG_ROOT_TWO_PI - remainder


def count_peak(x: Floats) -> Floats:
    """`peak` for whole numbers, which needs no SciPy."""
    return np.where(x < _SERIES_FROM, _AT_OWN_RATE[np.fmax(np.fmin(x, _SERIES_FROM - 1), 0).astype(int)], _series(x))


def peak(x: Any) -> Any:
    """x log x - x - log x!, the log-probability of x under a Poisson law whose rate is x."""
    if isinstance(x, Traced):
        return x.then(PEAK)
    from scipy.special import gammaln, xlogy

    plain, large = xlogy(x, x) - x - gammaln(x + 1), x >= _SERIES_FROM
    return np.where(large, _series(x), plain) if np.count_nonzero(large) else plain


def log_factorial(counts: Floats) -> Floats:
    """Looked up, where the counts are many and small and none is missing."""
    from scipy.special import gammaln

    if (top := counts.max()) < counts.size:
        return gammaln(np.arange(top + 1) + 1).take(counts.astype(np.intp))
    return gammaln(counts + 1)


def log_ratio(top: Floats, bottom: Floats, difference: Floats) -> Floats:
    """log(top / bottom) to full precision, given top - bottom."""
    rising = difference > 0
    return np.where(rising, 1.0, -1.0) * np.log1p(np.abs(difference) / np.where(rising, bottom, top))


def half_deviance(x: Any, mean: Floats) -> Floats:
    """x log(x / mean) - (x - mean), to full precision when both are huge and close."""
    with np.errstate(all="ignore"):
        plain = piecewise(x > 0, x * (np.log(x) - np.log(mean)), 0.0) - (x - mean)
        if not isinstance(x, Traced) and np.fmax.reduce(x, None, initial=0) < 1024:
            return plain
        v = (x - mean) / (x + mean)
        series = (x - mean) * v + 2 * x * v**3 * np.polynomial.polynomial.polyval(v * v, 1 / np.arange(3, 23, 2))
    return piecewise(np.abs(v) < 0.1, series, plain)


def split_logpdf(a: Floats, b: Floats, p: Floats, q: Floats) -> Floats:
    """log((a + b)! / a! / b! p^a q^b), for real a and b, and p + q = 1."""
    total = a + b
    return peak(a) + peak(b) - peak(total) - half_deviance(a, total * p) - half_deviance(b, total * q)


def beta_tail(a: Floats, b: Floats, x: Floats) -> Floats:
    """SciPy's `betaincc`, which takes ten times as long as `betainc` and so is asked only where that lacks digits."""
    from scipy.special import betainc, betaincc

    tail = np.asarray(1 - betainc(a, b, x))
    small = tail < 1e-3
    tail[small] = betaincc(*(np.broadcast_to(each, tail.shape)[small] for each in (a, b, x)))
    return tail


def log_minus_digamma(a: Any) -> Any:
    """(2, ...): log(a) - digamma(a), and its derivative. SciPy's trigamma takes ten times as long."""
    if isinstance(a, Traced):
        return a.then(REST), a.then(BEND)
    found = np.empty((2, *np.shape(a)))
    _log_minus_digamma(read_only(np.ravel(a)), found.reshape(2, -1))
    return found


@kernel
def _log_minus_digamma(a: Floats, found: Floats) -> None:
    for i in range(len(a)):
        x, value, slope = a[i], 0.0, 0.0
        while 0 < x < _SERIES_FROM:
            x, value, slope = x + 1, value + 1 / x, slope - 1 / (x * x * (x + 1))
        r, s = 1 / x, 1 / (x * x)
        series = 1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s * 691 / 32760))))
        found[0, i] = value + np.log(a[i] / x) + r / 2 + s * series
        series = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66 - s * 691 / 2730))))
        found[1, i] = slope - s / 2 - s * r * series
