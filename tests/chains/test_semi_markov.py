from itertools import groupby

import numpy as np
import pytest
from enumeration import check_copies, check_learning, check_queries, gaussian_model
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import hmmkit as hk
from hmmkit.core.parameters.space import Space

X = np.array([0.3, 1.9, np.nan, 2.4, 1.1, 0.8])
SWITCH = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [0.9, 0.1, 0]])
FLIP, START = 1 - np.eye(2), np.array([0.2, 0.5, 0.3])
TABLE = np.array([[0.2, 0.5, 0.3], [0, 1, 0], [0.6, 0, 0.4]])
COUNTS = np.arange(4000)[:, None]


def stay_and_probs(kind):
    """A law of stays, and its (count, state) probabilities from SciPy."""
    mean, size = np.array([0.5, 2.0, 3.5]), np.array([0.6, 1.0, 8.0])
    if kind == "table":
        return TABLE, np.pad(TABLE.T, ((0, 20), (0, 0)))
    if kind == "poisson":
        return hk.Poisson(mean), stats.poisson.pmf(COUNTS, mean)
    return hk.NegativeBinomial(mean, size), stats.nbinom.pmf(COUNTS, size, size / (size + mean))


def path_weight(probs, start):
    """With no `start`, the sum over how long the first stay had already lasted in a chain that began long ago."""
    visits = np.linalg.matrix_power(SWITCH, 200)[0]
    cycle = visits @ (np.arange(1, len(probs) + 1) @ probs)
    lasting = probs[::-1].cumsum(0)[::-1]

    def weight(path):
        runs = [(state, len(list(run))) for state, run in groupby(path)]
        tables = [probs] * (len(runs) - 1) + [lasting]
        (first, length), total = runs[0], 1.0
        for (before, _), (state, rows), table in zip(runs, runs[1:], tables[1:], strict=False):
            total *= SWITCH[before, state] * table[rows - 1, state]
        if start is None:
            return total * visits[first] / cycle * tables[0][length - 1 :, first].sum()
        return total * start[first] * tables[0][length - 1, first]

    return weight


@pytest.mark.parametrize("kind", ["table", "poisson", "negative binomial"])
@pytest.mark.parametrize("start", [START, None])
def test_matches_enumeration(kind, start):
    stay, probs = stay_and_probs(kind)
    model = gaussian_model(hk.SemiMarkov(SWITCH, stay, "stationary" if start is None else start))
    check_queries(model, X, path_weight(probs, start))


def test_final_state():
    stay, probs = stay_and_probs("poisson")
    model = gaussian_model(hk.SemiMarkov(SWITCH, stay, START, final=[0, 2]))
    check_queries(model, X[:5], path_weight(probs, START), final=[0, 2])
    assert {model.simulate(7, rng=seed).states[-1] for seed in range(30)} == {0, 2}


def test_state_that_is_never_left(tmp_path):
    model = gaussian_model(hk.SemiMarkov([[0, 1], [0, 1]], hk.Poisson([2, 5]), [1, 0]))

    def weight(path):
        rows = path.count(0)
        if rows == 0 or list(path) != sorted(path):
            return 0
        return stats.poisson.sf(rows - 2, 2) if rows == len(path) else stats.poisson.pmf(rows - 1, 2)

    check_queries(model, X, weight)
    assert Space(model.chain).size == 1
    check_copies(model, X, tmp_path)


def by_segments(model, x, combine):
    """The explicit-duration recursion for two alternating states, with no cut."""
    length, rates = len(x), model.chain.stay.rate
    logs = stats.poisson.logpmf(np.arange(5000)[:, None], rates)
    lasting = np.logaddexp.accumulate(logs[::-1])[::-1]
    evidence = np.vstack([[0, 0], stats.norm.logpdf(x[:, None], model.emission.mean, model.emission.sd).cumsum(0)])
    begins = np.full((length + 1, 2), np.log(0.5))
    for t in range(1, length + 1):
        stays = (logs if t < length else lasting)[:t][::-1]
        begins[t] = combine(begins[:t] + stays + evidence[t] - evidence[:t], axis=0)[::-1]
    return combine(begins[length])


@pytest.mark.parametrize(("rates", "runs"), [((3, 2), (5, 300, 4, 90)), ((700, 4), (650, 5, 720, 3, 10))])
def test_cut_changes_nothing_when_the_data_force_long_stays(rates, runs):
    path = np.repeat(np.arange(len(runs)) % 2, runs)
    x = 30 * path + np.random.default_rng(0).normal(size=len(path))
    model = hk.HMM(hk.SemiMarkov(FLIP, hk.Poisson(rates)), hk.Normal([0, 30], [1, 1]))
    assert_allclose(model.loglik(x), by_segments(model, x, logsumexp), rtol=1e-11)
    best = by_segments(model, x, np.max)
    assert_allclose([model.path_logprob(model.viterbi(x), x), model.best_paths(x, 2)[0].logprob], best, rtol=1e-11)


@pytest.mark.parametrize("kind", ["table", "poisson", "negative binomial"])
@pytest.mark.parametrize("start", [START, "stationary"])
def test_learning_and_copies(kind, start, tmp_path):
    model = gaussian_model(hk.SemiMarkov(SWITCH, stay_and_probs(kind)[0], start))
    data = [model.simulate(length, rng=length).observations for length in (1, 4, 90)]
    check_learning(model, [data[:2], data[2:]], data)
    check_copies(model, data[-1], tmp_path)


def test_learning_with_stays_far_longer_than_the_data():
    model = gaussian_model(hk.SemiMarkov(FLIP, hk.NegativeBinomial([5000, 3], [0.4, 2])))
    data = [np.random.default_rng(length).normal(0.5, size=length) for length in (3, 20)]
    check_learning(model, [data[:1], data[1:]], data)


def test_simulated_stays_follow_their_law():
    stay, probs = stay_and_probs("poisson")
    chain = hk.SemiMarkov(SWITCH, stay)
    path = gaussian_model(chain).simulate(100_000, rng=0).states
    runs = np.array([(state, len(list(run))) for state, run in groupby(path.tolist())])
    for state in range(3):
        lengths = runs[runs[:, 0] == state, 1]
        assert_allclose(np.bincount(lengths - 1, minlength=6)[:6] / len(lengths), probs[:6, state], atol=0.015)
    assert_allclose(chain.stay_probabilities(6), probs[:6].T)
    assert_allclose(chain.lifetimes, 1 + stay.rate)
    assert_allclose(chain.stationary, np.bincount(path) / len(path), atol=0.01)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.SemiMarkov([[0.9, 0.1], [1, 0]], hk.Poisson([1, 2])), r"transitions\[0, 0\] is 0.9"),
        (lambda: hk.SemiMarkov(2, hk.Normal()), "family of counts"),
        (lambda: hk.SemiMarkov(2, hk.Categorical()), "as an array"),
        (lambda: hk.SemiMarkov(3, hk.Poisson([1, 2])), "3 states, but stay has values for 2"),
        (lambda: hk.SemiMarkov(2, 10**9), "longest stay"),
        (lambda: gaussian_model(hk.SemiMarkov(FLIP, hk.Poisson([1e9, 1]))).simulate(5), "which is the limit"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(hk.ModelError, match=message):
        build()
