"""Worked examples from textbooks, through every query."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import hmmkit as hk

RINGS = hk.HMM(
    hk.Markov([[0.7, 0.3], [0.4, 0.6]], start=[0.6, 0.4], states=["H", "C"]),
    hk.Categorical([[0.1, 0.4, 0.5], [0.7, 0.2, 0.1]], symbols=["S", "M", "L"]),
)
SIZES = ["S", "M", "S", "L"]


def test_tree_rings_likelihood():
    assert_allclose(np.exp(RINGS.loglik(SIZES)), 0.0096296, rtol=1e-12)
    assert_allclose(RINGS.loglik([SIZES, ["S"]], per="sequence"), np.log([0.0096296, 0.34]))
    assert_allclose(np.exp(RINGS.loglik(SIZES, per="step")).cumprod()[[0, 3]], [0.34, 0.0096296])
    for path in (list("HHCC"), [0, 0, 1, 1], np.eye(2)[[0, 0, 1, 1]]):
        assert_allclose(np.exp(RINGS.path_logprob(path, SIZES)), 0.00021168, rtol=1e-12)


def test_tree_rings_decoding():
    smoothed = RINGS.smooth(SIZES)
    assert_allclose(smoothed[:, 0], [0.188170, 0.519432, 0.228878, 0.803979], atol=1e-6)
    assert "".join(RINGS.state_names(smoothed.argmax(1))) == "CHCH"
    assert "".join(RINGS.viterbi(SIZES)) == "CCCH"
    assert_allclose(RINGS.filter(SIZES)[[0, 3], 0], [0.06 / 0.34, 0.803979], atol=1e-6)


def test_tree_rings_every_path():
    paths = RINGS.best_paths(SIZES, 10**12)
    assert ["".join(path.states) for path in paths[:4]] == ["CCCH", "CHCH", "CHHH", "CCCC"]
    assert_allclose([path.probability for path in paths[:4]], [0.293096, 0.195398, 0.113982, 0.087929], atol=1e-6)
    assert {tuple(path.states) for path in paths} == set(product("HC", repeat=4))
    pairs = np.zeros((3, 2, 2))
    for path in paths:
        cold = (path.states == "C").astype(int)
        pairs[range(3), cold[:-1], cold[1:]] += path.probability
    assert_allclose(RINGS.pair_probabilities(SIZES), pairs, atol=1e-12)
    drawn = list(map(tuple, RINGS.sample_paths(SIZES, 20_000, rng=0)))
    shares = [drawn.count(tuple(path.states)) / len(drawn) for path in paths]
    assert_allclose(shares, [path.probability for path in paths], atol=0.012)


def test_umbrella():
    model = hk.HMM(hk.Markov([[0.7, 0.3], [0.3, 0.7]]), hk.Categorical([[0.1, 0.9], [0.8, 0.2]]))
    seen = [1, 1, 1, 1, 0]
    rainy = [0.895784, 0.932185, 0.921664, 0.819665, 0.194255]
    assert_allclose(model.smooth(seen)[:, 0], rainy, atol=1e-6)
    assert_allclose(sum(path.probability * (path.states == 0) for path in model.best_paths(seen, 32)), rainy, atol=1e-6)
    thrice = model.smooth(seen * 3)[:, 0]
    assert_allclose(thrice[:5], [0.895942, 0.932805, 0.925070, 0.839984, 0.317231], atol=1e-6)
    assert_allclose(thrice[-2:], [0.818969, 0.194133], atol=1e-6)


MOODS = hk.Markov(
    [[0.9, 0, 0.1], [0, 0.9, 0.1], [0.1, 0.3, 0.6]], start=[0.7, 0.2, 0.1], states=["happy", "angry", "neutral"]
)
MEANS = np.array([[1, -1, 0.2], [0.6, 1.1, 1], [1.3, 1, 1.2]])
SILENT = [[np.nan] * 3]
FEATURES = np.array(
    [
        *SILENT,
        [0.57912632, -1.75050344, 0.6467949],
        [1.27572702, 0.14610401, 0.2207697],
        [0.44103728, -0.75995758, 0.39349526],
    ]
)
GAUSSIANS = {
    "built in": hk.MultiNormal(MEANS, [np.eye(3) / 4] * 3),
    "custom": hk.Custom(lambda rows: np.column_stack([multivariate_normal.logpdf(rows, m, 0.25) for m in MEANS])),
    "pointwise": hk.Custom.pointwise(
        lambda mood, row: multivariate_normal.pdf(row, MEANS[MOODS.states.index(mood)], 0.25)
    ),
}


@pytest.mark.parametrize("kind", GAUSSIANS)
def test_emotions(kind):
    model = hk.HMM(MOODS, GAUSSIANS[kind])
    alpha = [
        [0.7, 0.2, 0.1],
        [0.99999977, 1.4661610e-7, 7.9086042e-8],
        [0.94237462, 5.0723353e-8, 0.057625330],
        [0.99993612, 2.0604439e-5, 4.3274226e-5],
    ]
    beta = [
        [1.40625, 1.2433363e-8, 0.15625005],
        [1.0000002, 7.1046726e-3, 0.15114756],
        [1.0539542, 1.1062680e-3, 0.11766142],
        [1, 1, 1],
    ]
    smoothed = [
        [0.98437499, 2.4866725e-9, 0.015625005],
        [0.99999999, 1.0416594e-9, 1.1953662e-8],
        [0.99321972, 5.6113622e-11, 6.7802781e-3],
        alpha[3],
    ]
    messages = model.messages(FEATURES)
    assert_allclose(messages.scale, [1, 0.0496036, 0.0300947, 0.1920015], atol=1e-7)
    assert_allclose([messages.alpha, model.filter(FEATURES)], [alpha, alpha], rtol=1e-6)
    assert_allclose(messages.beta, beta, rtol=1e-6)
    assert_allclose(model.smooth(FEATURES), smoothed, rtol=1e-6)
    assert list(model.viterbi(FEATURES)) == ["happy"] * 4
    for path in (["happy"] * 4, model.smooth(FEATURES)):
        assert_allclose(model.path_logprob(path, FEATURES), -8.1799327, atol=1e-7)
    assert list(model.viterbi(np.vstack([SILENT, MEANS]))) == ["happy", "happy", "neutral", "neutral"]


def test_filter_can_take_a_forbidden_step():
    model = hk.HMM(MOODS, GAUSSIANS["built in"])
    rows = np.vstack([MEANS[[0, 0]], [-6, 3, 1]])
    assert list(model.filter(rows).argmax(1)) == [0, 0, 1]
    assert model.path_logprob(model.filter(rows), rows) == -np.inf
    states, rows = model.simulate(1000, rng=0)
    best = model.path_logprob(model.viterbi(rows), rows)
    assert all(model.path_logprob(path, rows) <= best for path in (states, model.filter(rows), model.smooth(rows)))
    assert (model.viterbi(rows) == states).mean() > 0.85


@pytest.mark.parametrize("length", [1, 7, 5000])
def test_coins(length):
    model = hk.HMM(hk.Markov(np.full((2, 2), 0.5)), hk.Categorical([[0.8, 0.2], [0.3, 0.7]], symbols=["H", "T"]))
    tosses = model.simulate(length, rng=length).observations
    heads = (tosses == "H").sum()
    assert_allclose(model.loglik(tosses), heads * np.log(0.55) + (length - heads) * np.log(0.45), rtol=1e-12)


def test_default_fit_is_as_likely_as_a_fit_from_the_truth():
    truth = hk.HMM(hk.Markov([[0.95, 0.05], [0.3, 0.7]]), hk.Categorical([[0.1, 0.1, 0.8], [0.5, 0.5, 0]]))
    x = truth.simulate(2000, rng=0).observations
    assert hk.fit(x, 2, emission=hk.Categorical()).loglik >= hk.fit(x, truth).loglik - 1e-6
