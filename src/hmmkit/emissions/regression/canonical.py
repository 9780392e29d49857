"""Poisson and logistic regression, whose log-densities are quickest and most exact in terms of the link itself."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.emissions.base.links import Derivatives
from hmmkit.emissions.base.stirling import PLAIN_BELOW, log_factorial
from hmmkit.emissions.binomial import Bernoulli, Binomial
from hmmkit.emissions.poisson import Poisson


def is_canonical(family: Any) -> bool:
    return type(family) in (Poisson, Bernoulli, Binomial)


def canonical_logpdf(family: Any, y: Floats, link: Floats, trials: Any) -> Floats:
    """(n, K), for (n, 1) counts and (n, K) links. `trials` is (n, 1) if a column holds them."""
    if type(family) is Poisson:
        if y.max() >= PLAIN_BELOW:
            return family.with_values(rate=np.exp(link)).logpdf(y)
        return y * link - np.exp(link) - log_factorial(y)
    trials = np.broadcast_to(family.trials if trials is None else trials, y.shape)
    # A probability within 1e-16 of one rounds to it, so it is always the rarer outcome that is counted.
    rarer, size = y + (link > 0) * (trials - 2 * y), np.abs(link)
    if trials.max() >= PLAIN_BELOW:
        return family.with_values(p=1 / (1 + np.exp(size)), trials=trials).logpdf(rarer)
    ways = 0 if type(family) is Bernoulli else log_factorial(trials) - log_factorial(y) - log_factorial(trials - y)
    return ways - rarer * size - trials * np.log1p(np.exp(-size))


def canonical_derivatives(family: Any, y: Floats, link: Floats, trials: Any) -> Derivatives:
    """The value is left as zero, since it serves only to find collapsed states, which counts cannot have."""
    if type(family) is Poisson:
        mean = variance = np.exp(link)
    else:
        p = 1 / (1 + np.exp(-link))
        mean = (family.trials if trials is None else trials) * p
        variance = mean * (1 - p)
    return Derivatives(np.zeros((1, 1)), [y - mean], [[-variance]])
