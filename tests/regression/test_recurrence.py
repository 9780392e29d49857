"""Long series with lags are drawn by a kernel. The likelihood's own code judges them, through their residuals."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import kstest

import hmmkit as hk
from hmmkit.emissions.regression import paths, recurrence

CHAIN, ROWS = hk.Markov([[0.9, 0.1], [0.2, 0.8]]), 4000
RNG = np.random.default_rng(0)
TABLE = pl.DataFrame({"x": RNG.normal(size=ROWS), "n": RNG.integers(1, 200, ROWS), "g": RNG.choice(["a", "b"], ROWS)})


def linear(term="lag(y)", intercept=(0, 1)):
    return hk.Predictor(f"~ x + {term}", intercept, [[0.3, 0.6], [-0.3, -0.5]])


COUNTS = hk.Regression(hk.Poisson(), rate=linear("log1p(lag(y))", (1, 4)))
EMISSIONS = {
    "normal": hk.Regression(hk.Normal(), mean=linear(), sd=linear("tanh(lag(y, 2))")),
    "lognormal": hk.Regression(hk.LogNormal(log_sd=[0.5, 1]), log_mean=linear("log(lag(y))")),
    "student": hk.Regression(hk.StudentT(scale=[1, 2], df=[2, 6]), mean=linear()),
    "gamma": hk.Regression(hk.Gamma(sd=[0.5, 3]), mean=linear("tanh(lag(y))")),
    "exponential": hk.Regression(hk.Exponential(), rate=linear("log(lag(y))")),
    "weibull": hk.Regression(hk.Weibull(shape=[1, 3]), scale=linear("log(lag(y))")),
    "beta": hk.Regression(hk.Beta(concentration=[3, 20]), mean=linear()),
    "poisson": COUNTS,
    "negative binomial": hk.Regression(hk.NegativeBinomial(size=[0.7, 4]), mean=linear("log1p(lag(y))")),
    "bernoulli": hk.Regression(hk.Bernoulli(), p=linear()),
    "binomial": hk.Regression(hk.Binomial(trials="n"), p=linear("I(lag(y) / lag(n))")),
    "wrapped": hk.ZeroInflated(hk.Mixture([COUNTS, hk.Poisson([9, 2])], weights=[[0.7, 0.3]] * 2), [0.1, 0.3]),
}


@pytest.fixture
def done(monkeypatch):
    """How many rows each call of the kernel drew."""
    counts, draw = [], recurrence.draw_in_turn
    monkeypatch.setattr(recurrence, "draw_in_turn", lambda *given: counts.append(draw(*given)) or counts[-1])
    return counts


@pytest.mark.parametrize("name", EMISSIONS)
def test_draws_follow_the_likelihood(name, done):
    model = hk.HMM(CHAIN, {"y": EMISSIONS[name]})
    table = model.simulate(TABLE, rng=1).observations
    assert done[0] >= ROWS - 2
    assert kstest(np.ravel(model.residuals(table))[2:], "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    "term",
    [
        "I(abs(-lag(y)) + sign(lag(y)) * floor(3 * lag(y)) / 9 - sqrt(exp(+lag(z))))",
        "I(log2(2 + sin(lag(y))) + log10(2 + cos(lag(lag(y) * x))) + log(3 + tanh(lag(z))) ** 2)",
        "I((lag(y) < x) + (lag(y) <= 0) - (lag(y) > 1) * 2 + (x >= lag(y)) + (lag(y) % 0.7) - lag(y) // 1.3 / 2)",
        "I((floor(lag(y)) == 0) + 3 * (floor(lag(z)) != 1))",
        "C(g, levels=['a', 'b']):lag(y):tanh(lag(z, 3))",
        "bs(tanh(lag(y)), knots=[0], lower_bound=-1, upper_bound=1)",
    ],
)
def test_each_step_agrees_with_numpy(term, done, monkeypatch):
    def noiseless(formula):
        mean = hk.Predictor(formula, [0.1, -0.2], 0.2)
        return hk.Regression(hk.Normal(sd=[1e-300] * 2), mean=mean)

    model = hk.HMM(CHAIN, {"y": noiseless(f"~ x + {term}"), "z": noiseless("~ y + lag(z)")})
    data = hk.Sequences(TABLE[:150].with_columns(id=np.arange(150) // 80), by="id")
    quick = model.simulate(data, rng=0).observations
    assert bool(done[0]) != term.startswith("bs")
    monkeypatch.setattr(paths, "MANY_WAVES", np.inf)
    np.testing.assert_allclose(quick["y", "z"], model.simulate(data, rng=0).observations["y", "z"], atol=1e-10)


def test_a_learned_centre_and_scale(done, monkeypatch):
    table = TABLE[:100].with_columns(y=3 + 2 * RNG.normal(size=100))
    template = hk.Regression(hk.Normal(sd=hk.fixed(1e-12)), mean="y ~ x + scale(lag(y)) + center(lag(y, 2))")
    model = hk.fit(table, 1, emission=template, method="em", restarts=1, max_iter=1, tol=0).model
    quick = model.simulate(TABLE[:100], rng=0).observations["y"]
    monkeypatch.setattr(paths, "MANY_WAVES", np.inf)
    np.testing.assert_allclose(quick, model.simulate(TABLE[:100], rng=0).observations["y"], atol=1e-10)
    assert done == [98]


def test_leaving_the_range_of_numbers_is_an_error():
    with pytest.raises(hk.ModelError, match="explode"):
        hk.HMM(CHAIN, {"y": hk.Regression(hk.Poisson(), rate=hk.Predictor("~ lag(y)", [1, 1], 1))}).simulate(500, rng=0)
    with pytest.raises(hk.DataError, match=r"row \d+, column 'y': log\(lag\(y\)\) is -inf"):
        hk.HMM(CHAIN, {"y": hk.Regression(hk.Poisson(), rate=linear("log(lag(y))", (2, 2)))}).simulate(TABLE, rng=0)
