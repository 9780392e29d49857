"""The families with the rest of the library: both engines, forecasts, streams and lags."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hmmkit as hk
from hmmkit.engine import reference
from hmmkit.testing import _leaves

CHAIN = hk.Markov([[0.9, 0.1], [0.2, 0.8]])
HALVES = [[0.5, 0.5], [0.2, 0.8]]
FAMILIES = {
    "student": hk.StudentT([0, 3], [1, 1e-3], [3, 1e7]),
    "weibull": hk.Weibull([0.7, 300], [1, 4]),
    "wrapped cauchy": hk.WrappedCauchy([0, 3], [0, 0.99]),
    "sharp gamma": hk.Gamma([1, 5], [1, 1e-3]),
    "lognormal": hk.LogNormal([0, 2], 1),
    "beta": hk.Beta([0.2, 0.7], 9),
    "binomial": hk.Binomial([0, 0.7], trials=9),
    "multinomial": hk.Multinomial([[0.5, 0.5, 0], [0.2, 0.3, 0.5]], trials=6),
    "inflated counts": hk.ZeroInflated(hk.NegativeBinomial([2, 9], 3), [0, 0.4]),
    "inflated columns": hk.ZeroInflated(hk.Normal([[0, 1], [2, -1]], 1), [0.1, 0.4]),
    "nested": hk.ZeroInflated(hk.Mixture([hk.Poisson([1, 9]), hk.Poisson([5, 30])], weights=HALVES), [0.1, 0.3]),
    "correlated mixture": hk.Mixture(
        [hk.MultiNormal(np.add([[0, 0], [3, 1]], shift), [[[1, 0.5], [0.5, 1]]] * 2) for shift in (0, 4)],
        weights=[[1, 0], [0.3, 0.7]],
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("length", [7, 9000])
def test_the_vector_engine_agrees_with_the_reference(name, length):
    model = hk.HMM(CHAIN, FAMILIES[name])
    x = model.simulate(length, rng=0).observations.astype(float)
    x[3::5] = np.nan
    prepared = model.prepare(x)
    found, wanted = (engine.expect(prepared.trellis(model)) for engine in (prepared.engine, reference))
    assert_allclose(found.logliks, wanted.logliks, rtol=1e-11)
    assert_allclose(_leaves(found.sums), _leaves(wanted.sums), rtol=1e-8, atol=1e-8)
    assert_allclose(prepared.engine.viterbi(prepared.trellis(model)), reference.viterbi(prepared.trellis(model)))


@pytest.mark.parametrize("name", sorted(set(FAMILIES) - {"wrapped cauchy"}))
def test_forecasts_match_their_draws(name):
    model = hk.HMM(CHAIN, FAMILIES[name])
    x = model.simulate(30, rng=0).observations
    ahead = model.forecast(x, 2)
    drawn = np.asarray(ahead.sample(4000, rng=0), float)
    assert (np.abs(drawn.mean(0) - ahead.mean) <= 5 * drawn.std(0) / np.sqrt(4000) + 1e-12).all()
    assert ((drawn < ahead.quantile(0.7)).mean(0) < 0.73).all() and (
        (drawn <= ahead.quantile(0.7)).mean(0) > 0.67
    ).all()
    live = model.stream()
    live.extend(x)
    assert live.loglik == pytest.approx(model.loglik(x), rel=1e-10)


def test_a_mixture_of_angles_has_a_direction():
    halves = hk.Mixture([hk.VonMises([3], 5), hk.VonMises([-3], 5)], weights=[[0.5, 0.5]])
    assert_allclose(np.abs(halves.average()), np.pi)


def test_a_forecast_takes_its_trials_from_the_future():
    model = hk.HMM(hk.Markov([[1.0]]), hk.Binomial([0.3], trials="n"))
    ahead = model.forecast(pl.DataFrame({"y": [1], "n": [4]}), 2, future=pl.DataFrame({"n": [10, 1000]}))
    assert_allclose(np.ravel(ahead.mean), [3, 300])
    assert_allclose(np.ravel(ahead.quantile(0.9)), stats.binom.ppf(0.9, [10, 1000], 0.3))


def test_lags_inside_a_wrapper_see_its_zeros():
    rng, y = np.random.default_rng(0), np.zeros(2500)
    for t in range(1, len(y)):
        y[t] = (rng.random() > 0.3) * (1 + 0.7 * y[t - 1] + rng.normal())
    template = hk.ZeroInflated(hk.Regression(hk.Normal(), mean="y ~ lag(y)"))
    model = hk.fit(pl.DataFrame({"y": y}), 1, emission=template, restarts=1).model
    again = model.simulate(2500, rng=1).observations
    for fitted in (model, hk.fit(again, 1, emission=template, restarts=1).model):
        assert_allclose([fitted.emission.zero[0], fitted.emission.family["mean"].slopes[0, 0]], [0.3, 0.7], atol=0.05)
    found = model.residuals(again).to_numpy()[:, 0]
    assert np.isnan(found[0]) and stats.kstest(found[1:], "norm").pvalue > 1e-3
    kept, line = 1 - model.emission.zero[0], model.emission.family["mean"]
    first = kept * (line.intercept[0] + line.slopes[0, 0] * y[-1])
    wanted = [first, kept * (line.intercept[0] + line.slopes[0, 0] * first)]
    assert_allclose(np.ravel(model.forecast(pl.DataFrame({"y": y}), 2).mean), wanted, atol=0.04)
