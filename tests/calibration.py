"""Simulation-based calibration (Talts et al., 2018): with parameters drawn from the prior and data drawn from them,
the rank of the true value among the posterior's draws is uniform, if and only if the sampler is right on average.

Every prior here is drawn by code that shares nothing with the sampler. The log-likelihood is ranked too, since it
notices errors that no single parameter does.
"""

import warnings
from functools import cache

import numpy as np
from scipy import stats

import hmmkit as hk

DRAWS = 19
STICKY = np.array([[6.0, 1.5], [2.0, 5.0]])
CYCLING = np.array([[3.0, 2.0, 0.7], [0.7, 3.0, 2.0], [2.0, 0.7, 3.0]])


def rows(rng, concentration):
    return np.array([rng.dirichlet(row) for row in concentration])


def two_states(rng, start=None):
    start = start or hk.prior(rng.dirichlet([1, 1]), dirichlet=1)
    return hk.Markov(hk.prior(rows(rng, STICKY), dirichlet=STICKY), start)


@cache
def reversible_prior():
    """Matrices from prod P^CYCLING in the log flows, by 4,000 plain random walks side by side."""
    rng, upper = np.random.default_rng(0), np.triu_indices(3)

    def matrices(log_flows):
        flows = np.zeros((len(log_flows), 3, 3))
        flows[:, upper[0], upper[1]] = flows[:, upper[1], upper[0]] = np.exp(log_flows)
        return flows / flows.sum(2, keepdims=True)

    here, height = np.zeros((4000, 6)), np.full(4000, -np.inf)
    for _ in range(300):
        there = here + 0.6 * rng.standard_normal(here.shape)
        reached = (CYCLING * np.log(matrices(there))).sum((1, 2))
        moves = reached - height > -rng.standard_exponential(4000)
        here[moves], height[moves] = there[moves], reached[moves]
    return matrices(here)


def poisson(rng):
    shape = np.array([2.0, 12.0])
    return hk.HMM(two_states(rng), hk.Poisson(hk.prior(rng.gamma(shape, 1 / 1.5), gamma=(shape, 1.5))))


def normal(rng):
    """A stationary start, and an sd that the states share."""
    mean = hk.prior(rng.normal([-1.5, 1.5], 0.7), normal=([-1.5, 1.5], 0.7))
    sd = hk.prior(hk.shared(np.full(2, np.sqrt(2 / rng.gamma(3)))), variance=(3, 2))
    return hk.HMM(two_states(rng, "stationary"), hk.Normal(mean, sd))


def multinormal(rng):
    centres, scale = np.array([[-2.0, 0], [2, 1]]), np.array([[3, 1], [1, 2.0]])
    cov = hk.prior(stats.invwishart(6, scale).rvs(2, random_state=rng), inverse_wishart=(6, scale))
    return hk.HMM(two_states(rng), hk.MultiNormal(hk.prior(rng.normal(centres, 0.7), normal=(centres, 0.7)), cov))


def reversible(rng):
    transitions = hk.prior(reversible_prior()[rng.integers(4000)], dirichlet=CYCLING)
    outputs = 1 + 15 * np.eye(3)
    emission = hk.Categorical(hk.prior(rows(rng, outputs), dirichlet=outputs))
    return hk.HMM(hk.Markov(transitions, "stationary", reversible=True), emission)


def gamma(rng):
    """No conjugate draw, so the emission takes Metropolis steps."""
    shape = np.array([10.0, 40.0])
    mean, sd = hk.prior(rng.gamma(shape, 0.1), gamma=(shape, 10)), hk.prior(rng.gamma(8, 0.08, 2), gamma=(8, 12.5))
    return hk.HMM(two_states(rng), hk.Gamma(mean, sd))


CASES = {case.__name__: case for case in (poisson, normal, multinormal, reversible, gamma)}


def quantities(model, data):
    entries = [np.ravel(model.at(path))[[0, -1]] for path, _, _ in model.parameters()]
    return np.concatenate([*entries, model.chain.transitions[:, 1], [model.loglik(data)]])


def ranks(case, replicates, *, thin=3, distort=lambda model: model):
    """(replicates, quantities), each from 0 to DRAWS. Sequences are short, so that the prior and the start matter."""
    rng, found = np.random.default_rng(1), []
    for _ in range(replicates):
        truth = case(rng)
        data = [truth.simulate(length, rng=rng).observations for length in (8, 14)]
        with warnings.catch_warnings(action="ignore", category=hk.FitWarning):
            post = hk.sample_posterior(data, distort(truth), draws=DRAWS, burn_in=12, thin=thin, chains=1, rng=rng)
        found.append((np.array([quantities(model, data) for model in post]) < quantities(truth, data)).sum(0))
    return np.array(found)


def p_value(ranks):
    """Of uniformity: the least over quantities and over tests of the ranks' mean and spread, times their number."""
    levels = np.arange(DRAWS + 1) - DRAWS / 2
    scores = [(f[ranks].mean(0) - f.mean()) / f.std() * np.sqrt(len(ranks)) for f in (levels, levels**2)]
    return min(1.0, 2 * stats.norm.sf(np.abs(scores).max()) * np.size(scores))
