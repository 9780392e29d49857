"""Simulated series on which fits are known to go wrong, and how a fit of them is judged."""

import numpy as np

import hmmkit as hk


def chain(seed, size, length):
    rng = np.random.default_rng(seed)
    return rng, np.cumsum((rng.random(length) < 0.05) * rng.integers(1, size, length)) % size


def gauss(seed, means, length=400):
    rng, z = chain(seed, len(means), length)
    return (np.array(means, float)[z] + rng.standard_normal(length))[:, None], z


def paired_symbols():
    rng, z = chain(3, 3, 1000)
    probs = 0.04 + 0.38 * np.repeat(np.eye(3), 2, axis=1)
    return (rng.random(1000)[:, None] > probs.cumsum(1)[z]).sum(1)


def spread_counts():
    rng, z = chain(4, 4, 1000)
    return rng.poisson(np.array([1.0, 10, 30, 70])[z])


# Data, states, family, and the log-likelihood that EM reaches from the true parameters.
LOCAL_OPTIMA = {
    "five Normal states": (gauss(2, [0, 6, 12, 18, 24], 1000)[0], 5, hk.Normal(), -1590.3845),
    "three Categorical states": (paired_symbols(), 3, hk.Categorical(), -1391.9978),
    "four Poisson states": (spread_counts(), 4, hk.Poisson(), -2694.7509),
}


def sticky(size, stay=0.95):
    return hk.Markov(np.where(np.eye(size), stay, (1 - stay) / (size - 1)))


def from_means(means, sd=1.0):
    return hk.HMM(sticky(len(means)), hk.Normal(means, sd))


def assert_valid(fit, data):
    for _, owner, name in fit.model.parameters():
        value = getattr(owner, name)
        assert np.isfinite(value).all()
        owner.domain(name).checked(name, value, str)
    assert np.isfinite(fit.loglik)
    np.testing.assert_allclose(fit.model.loglik(data), fit.loglik, rtol=1e-9)


def recovered(fit, data, truth):
    """The share of rows labelled rightly, once each state stands for its commonest true state."""
    found = np.asarray(fit.model.viterbi(data))
    return sum(np.bincount(truth[found == state]).max() for state in np.unique(found)) / len(truth)
