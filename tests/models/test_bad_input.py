"""Wrong parameters and wrong data, for which other libraries return a number. Each gets an error that names it."""

import numpy as np
import pytest

import hmmkit as hk

STICKY = hk.Markov([[0.95, 0.05], [0.05, 0.95]])
SYMBOLS = hk.HMM(STICKY, hk.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]))
COUNTS = hk.HMM(STICKY, hk.Poisson([1, 5]))
LEVELS = hk.HMM(STICKY, hk.Normal([0, 5], [1, 1]))
QUERIES = {
    "loglik": hk.HMM.loglik,
    "smooth": hk.HMM.smooth,
    "viterbi": hk.HMM.viterbi,
    "fit": lambda model, x: hk.fit(x, model),
}


def levels_with(value):
    x = LEVELS.simulate(400, rng=0).observations
    x[100] = value
    return x


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.Markov([[0.9, 0.3], [0.05, 0.95]]), "transitions row 0 sums to 1.2"),
        (lambda: hk.Markov([[1.1, -0.1], [0.05, 0.95]]), "transitions row 0 holds -0.1"),
        (lambda: hk.Markov(STICKY.transitions, [0.5, 0.9]), "start sums to 1.4"),
        (lambda: hk.Categorical([[0.7, 0.7, 0.1], [0.1, 0.3, 0.6]]), "probs row 0 sums to 1.5"),
        (lambda: hk.MultiNormal(np.zeros((2, 2)), [np.eye(2), [[1, 2], [2, 1]]]), r"cov\[1\] is not positive definite"),
        (lambda: hk.MultiNormal(np.zeros((2, 2)), [np.eye(2), [[1, 0.9], [0, 1]]]), r"cov\[1\] is not symmetric"),
        (lambda: hk.HMM(STICKY, hk.Poisson([1, 2, 3])), "the chain has 2 states, but the emission has 3"),
        (lambda: hk.HMM(STICKY, hk.Poisson()), "needs values for rate"),
        (lambda: COUNTS.simulate(0), "length must be"),
        (lambda: COUNTS.simulate(2.5), "length must be"),
        (lambda: COUNTS.simulate([5, 6]), "one length, a table or Sequences"),
        (lambda: COUNTS.best_paths([1] * 100, 10**9), "may be at most"),
        (lambda: COUNTS.best_paths([1, 2], 0), "count must be"),
        (lambda: COUNTS.loglik([1, 2], per="row"), "per must be"),
    ],
)
def test_bad_parameters(build, message):
    with pytest.raises(hk.ModelError, match=message):
        build()


def test_nan_is_a_missing_value():
    fit = hk.fit(levels_with(np.nan), 2, emission=hk.Normal())
    np.testing.assert_allclose(fit.model.emission.mean, [0, 5], atol=0.3)


@pytest.mark.parametrize("query", [*QUERIES.values(), lambda _, x: hk.fit(x, 2, emission=hk.Normal())])
def test_infinity(query):
    with pytest.raises(hk.DataError, match=r"row 100.*inf is not finite"):
        query(LEVELS, levels_with(np.inf))


@pytest.mark.parametrize(
    ("lengths", "message"), [((2, 2), "sum to 4.*6 rows"), ((4, 4), "sum to 8.*6 rows"), ((8, -2), r"\[1\] is -2")]
)
def test_bad_lengths(lengths, message):
    with pytest.raises(hk.DataError, match=f"lengths.*{message}"):
        SYMBOLS.loglik(hk.Sequences([0, 1, 2, 2, 1, 0], lengths=lengths))


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(
    ("model", "value", "reason"),
    [(COUNTS, value, "not a count") for value in (-3, 2.5)]
    + [(SYMBOLS, value, "not one of the model's symbols") for value in (3, -1, 1.5)],
)
def test_bad_values(query, model, value, reason):
    with pytest.raises(hk.DataError, match=f"row 4.*: {value} is {reason}"):
        QUERIES[query](model, np.array([0, 1, 2, 2, value, 0]))


@pytest.mark.parametrize(
    "emission", [hk.MultiNormal(np.eye(2), [np.eye(2)] * 2), hk.Normal(np.eye(2), np.ones((2, 2)))], ids=type
)
@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_too_few_columns(emission, shape):
    with pytest.raises(hk.DataError, match="has 1 column; the model takes 2"):
        hk.HMM(STICKY, emission).loglik(np.zeros(shape))


@pytest.mark.parametrize(("path", "message"), [([0, 1], "2 rows, but the data has 3"), ([0, 1, 2], "row 2: 2 is not")])
def test_bad_path(path, message):
    with pytest.raises(hk.DataError, match=message):
        COUNTS.path_logprob(path, [1, 2, 3])


def test_impossible_data():
    model, x = hk.HMM(hk.Markov(np.eye(2)), hk.Categorical(np.eye(2))), [0, 0, 1, 1]
    assert model.loglik(x) == -np.inf
    draws = (lambda x: model.best_paths(x, 2), lambda x: model.sample_paths(x, 2))
    for query in (model.filter, model.smooth, model.viterbi, model.pair_probabilities, model.messages, *draws):
        with pytest.raises(hk.DataError, match=r"row 2 is impossible .* only in state 1, .* probability zero"):
            query(x)


def test_the_cause_of_an_impossible_row_is_named():
    chain = hk.Markov([[0.5, 0.5], [0, 1]], [1, 0], states=["new", "worn"])
    model = hk.HMM(chain, hk.Categorical([[1, 0, 0], [0, 1, 0]]))
    ending = hk.HMM(hk.Markov(chain.transitions, final=[1]), model.emission)
    for query, data, cause in [
        (model.smooth, [0, 2], "no state emits it"),
        (model.smooth, [1], "only in state 'worn', and every way there has a start"),
        (model.stream().extend, [0, 1, 0], "only in state 'new', and every way there"),
        (model.smooth, hk.Sequences([0, 1], labels=[None, "new"]), "its label, or `final`, rules out"),
        (ending.smooth, [0, 0], "its label, or `final`, rules out"),
    ]:
        with pytest.raises(hk.DataError, match=cause):
            query(data)


@pytest.mark.parametrize(
    "emission",
    [hk.ZeroInflated(hk.Poisson(2), zero=[0.1, 0.2]), {"a": hk.Poisson(2), "b": hk.Normal([0, 1], 1)}],
    ids=["wrapped", "by column"],
)
def test_an_inner_family_needs_a_value_for_each_state(emission):
    with pytest.raises(hk.ModelError, match="Poisson's rate is a single number"):
        hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), emission)
