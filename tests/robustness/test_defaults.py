"""Cases where a plausible default would give a wrong answer in silence."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hmmkit as hk

FLIP = 1 - np.eye(2)
SHARP = [hk.Normal([0, 50], 1), hk.Autoregression(constant=[0, 50], coefficients=[[0.1], [0.1]], sd=1, deviations=True)]


@pytest.mark.parametrize("emission", SHARP)
@pytest.mark.parametrize("start", [None, "stationary"])
def test_a_stream_follows_a_stay_past_its_first_cut(emission, start):
    model, x = hk.HMM(hk.SemiMarkov(FLIP, hk.Poisson([2, 2]), start), emission), np.append(np.zeros(400), [50, 49])
    stream, many = model.stream(lag=3), model.stream(by="id")
    found = []
    for at, row in enumerate(x):
        found.append(stream.update(row))
        stream = pickle.loads(pickle.dumps(stream)) if at == 300 else stream
        if at in (80, 81, 82, 83, 84, 85, 86, 160, 166, 170):
            assert_allclose(stream.recent(), model.smooth(x[: at + 1])[-4:], atol=1e-10)
    assert_allclose(found, model.filter(x), atol=1e-10)
    many.extend(x[-2:], ids=["short"] * 2)
    many.extend(x, ids=["long"] * len(x))
    many.extend(x[:3], ids=["short"] * 3)
    truth = model.loglik([x, x, x[[-2, -1, 0, 1, 2]]], per="sequence")
    assert_allclose([stream.loglik, many["long"].loglik, many["short"].loglik], truth, rtol=1e-12)
    ahead = model.forecast(x[:200], 3)
    assert_allclose(ahead.states, model.filter(np.append(x[:200], [np.nan] * 3))[-3:], atol=1e-10)
    assert_allclose(ahead.sample(4000, rng=0).mean(0), ahead.mean, atol=1.5)


@pytest.mark.parametrize("stay", [hk.NegativeBinomial([0.2, 0.2], [1, 1]), np.full((2, 200), 1 / 200)])
def test_a_stream_follows_any_stay_that_its_cut_describes_exactly(stay):
    model, x = hk.HMM(hk.SemiMarkov(FLIP, stay), SHARP[0]), np.append(np.zeros(200), 50)
    stream = model.stream()
    stream.extend(x)
    assert_allclose(stream.loglik, model.loglik(x), rtol=1e-10)


@pytest.mark.parametrize("stay", [hk.NegativeBinomial([0.2, 0.2], [1, 1]), hk.Poisson([2, 2])])
def test_a_forecast_from_long_data_that_end_in_a_forced_stay(stay):
    model = hk.HMM(hk.SemiMarkov(FLIP, stay), SHARP[0])
    x = np.append(np.tile([0.0, 50], 1000), np.zeros(200))
    assert_allclose(model.forecast(x, 2).states, model.filter(np.append(x, [np.nan] * 2))[-2:], atol=1e-10)


def test_given_zeros_of_an_emission_stay_zero():
    start = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), hk.Categorical([[0.5, 0.5, 0], [0, 0.5, 0.5]]))
    x = np.random.default_rng(0).integers(3, size=90)
    assert_array_equal(hk.fit(x, start).model.emission.probs[[0, 1], [2, 0]], 0)


def test_residuals_do_not_share_their_draws_with_a_simulation():
    model = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), hk.Categorical([[0.7, 0.3], [0.4, 0.6]]))
    residuals = model.residuals(model.simulate(4000, rng=0).observations)
    assert abs(residuals.std() - 1) < 0.04
    assert abs(np.corrcoef(residuals[1:], residuals[:-1])[0, 1]) < 0.06


@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_a_spread_whose_square_is_out_of_range_is_refused(unit):
    x = np.random.default_rng(0).normal(np.repeat([0, 5], 50)) * unit
    start = hk.HMM(hk.Markov([[0.9, 0.1], [0.1, 0.9]]), hk.Normal([0, 5 * unit], unit))
    for model, emission in ((2, hk.Normal()), (2, hk.MultiNormal()), (start, None)):
        with pytest.raises(hk.DataError, match="unit"):
            hk.fit(x, model, emission=emission)


def test_a_series_given_as_one_row_is_refused():
    with pytest.raises(hk.DataError, match="one row of 50 columns"):
        hk.fit(np.arange(50.0)[None], 2)


def test_a_fit_keeps_the_unknown_symbol_possible():
    fit = hk.fit(list("aab" * 30), 1, emission=hk.Categorical(unknown="?"))
    np.testing.assert_allclose(fit.model.emission.probs, [[60 / 91, 30 / 91, 1 / 91]], rtol=1e-6)
    assert np.isfinite(fit.model.loglik(list("azb")))


def test_a_given_family_models_the_returns_of_a_price_unless_its_column_is_named():
    prices = {"Close": 100 * np.exp(np.random.default_rng(0).normal(0, 0.02, 400).cumsum())}
    assert hk.fit(prices, 1, emission=hk.StudentT()).model.columns == ("log_return(Close)",)
    assert hk.fit(prices, 1, emission=hk.StudentT(), columns="Close").model.columns == ("Close",)
