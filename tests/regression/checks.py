"""Checks against a model's definition that the tests here share."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

import hmmkit as hk
from hmmkit.core.arrays import add_statistics
from hmmkit.core.parameters.space import Space


def markov(rng, n_states):
    return hk.Markov(rng.dirichlet([3] * n_states, n_states), rng.dirichlet([3] * n_states))


def assert_matches_paths(model, data, emitted):
    """`emitted(path)` is log p(data | path)."""
    chain = model.chain
    paths = np.array(list(itertools.product(range(model.n_states), repeat=len(data))))
    prior = np.log(chain.start[paths[:, 0]]) + np.log(chain.transitions[paths[:, :-1], paths[:, 1:]]).sum(1)
    joint = prior + [emitted(path) for path in paths]
    assert model.loglik(data) == pytest.approx(logsumexp(joint), abs=1e-9)
    smoothed = np.tensordot(np.exp(joint - logsumexp(joint)), np.eye(model.n_states)[paths], 1)
    np.testing.assert_allclose(np.asarray(model.smooth(data)), smoothed, atol=1e-9)
    assert model.path_logprob(model.viterbi(data), data) == pytest.approx(joint.max(), abs=1e-9)
    best = [path.logprob for path in model.best_paths(data, 2)]
    np.testing.assert_allclose(best, np.sort(joint)[::-1][:2], atol=1e-9)


def assert_exact_gradient(model, data):
    space, prepared = Space(model), model.prepare(data)
    centre = space.encode(model)
    differences = [
        (prepared.loglik(space.decode(centre + step)) - prepared.loglik(space.decode(centre - step))) / 2e-6
        for step in 1e-6 * np.eye(space.size)
    ]
    np.testing.assert_allclose(space.gradient(model, prepared.expect(model)[1]), differences, rtol=1e-5, atol=1e-5)


def assert_statistics_add(model, pieces):
    space = Space(model)
    parts = add_statistics(*(model.prepare(piece).expect(model)[1] for piece in pieces))
    whole = model.prepare(pieces).expect(model)[1]
    np.testing.assert_allclose(space.encode(model.update(parts)), space.encode(model.update(whole)), atol=1e-6)
