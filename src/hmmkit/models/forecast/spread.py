"""The variance of a row in each state, where a formula gives it."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, ratio
from hmmkit.emissions.beta import Beta
from hmmkit.emissions.binomial import Bernoulli
from hmmkit.emissions.gamma import Exponential, Gamma
from hmmkit.emissions.lognormal import LogNormal
from hmmkit.emissions.mixture import Mixture
from hmmkit.emissions.multinormal import MultiNormal
from hmmkit.emissions.negative_binomial import NegativeBinomial
from hmmkit.emissions.normal import Normal
from hmmkit.emissions.poisson import Poisson
from hmmkit.emissions.regression.autoregression import Autoregression, VectorAutoregression
from hmmkit.emissions.regression.model import Regression
from hmmkit.emissions.student_t import StudentT
from hmmkit.emissions.weibull import Weibull
from hmmkit.emissions.zero_inflated import ZeroInflated


def mixed_variance(weights: Floats, means: Floats, variances: Floats) -> Floats:
    """Of a mixture along the second axis. What has no weight does not count, even if it is infinite."""
    with np.errstate(invalid="ignore"):
        mean = (weights * np.where(weights > 0, means, 0.0)).sum(1, keepdims=True)
        return (weights * np.where(weights > 0, variances + (means - mean) ** 2, 0.0)).sum(1)


def _of_mixture(weights: Floats, means: list[Floats], variances: list[Floats]) -> Floats:
    centres = np.stack(means, 1)
    return mixed_variance(weights.reshape(*weights.shape, *[1] * (centres.ndim - 2)), centres, np.stack(variances, 1))


def _of_inflated(own: ZeroInflated) -> Floats:
    variance, mean = _variance(own.family), own.family.average()
    return _of_mixture(np.stack([1 - own.zero, own.zero], 1), [mean, 0 * mean], [variance, 0 * mean])


def _of_components(own: Mixture) -> Floats:
    variances = [_variance(family) for family in own.families]
    return _of_mixture(own.weights, [family.average() for family in own.families], variances)


def _of_weibull(own: Weibull) -> Floats:
    from scipy.special import gammaln

    with np.errstate(over="ignore"):
        return own.average() ** 2 * np.expm1(np.maximum(gammaln(1 + 2 / own.shape) - 2 * gammaln(1 + 1 / own.shape), 0))


_FORMULAS: dict[type, Callable[[Any], Floats]] = {
    Normal: lambda own: own.sd**2,
    MultiNormal: lambda own: own.cov.diagonal(0, 1, 2),
    StudentT: lambda own: own.scale**2 * (1 + ratio(2.0, np.maximum(own.df - 2, 0), np.inf)),
    Gamma: lambda own: own.sd**2,
    Exponential: lambda own: own.rate**-2.0,
    LogNormal: lambda own: own.average() ** 2 * np.expm1(own.log_sd**2),
    Weibull: _of_weibull,
    Beta: lambda own: own.mean * (1 - own.mean) / (own.concentration + 1),
    Poisson: lambda own: own.rate,
    NegativeBinomial: lambda own: own.mean + own.mean**2 / own.size,
    Bernoulli: lambda own: own.p * (1 - own.p),
    ZeroInflated: _of_inflated,
    Mixture: _of_components,
}


def _variance(family: Any) -> Floats:
    if type(family) not in _FORMULAS:
        raise NotImplementedError
    return _FORMULAS[type(family)](family)


def variances_given(family: Any, prepared: Any, rows: Ints) -> Floats:
    """(n, K, D), or (1, K, D) where the rows do not differ. NotImplementedError if there is no formula."""
    if isinstance(family, Autoregression | VectorAutoregression) or (
        isinstance(family, Regression) and type(family.family) is Normal
    ):
        low, high = (family.quantile_given(prepared, rows, NormalDist().cdf(z)) for z in (-1, 1))
        return ((high - low) / 2) ** 2
    variances = _variance(family)
    return variances.reshape(1, len(variances), -1)
