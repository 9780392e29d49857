"""Mixture and ZeroInflated show their families the right rows, whatever the form of the data."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm, poisson

import hmmkit as hk

ONE = hk.Markov([[1.0]])
X = np.array([0.5, 1.5, -1, 2, np.nan, 0.3, 1, -2])
BACK = {lag: np.append(np.full(lag, np.nan), X[:-lag]) for lag in (1, 2)}
FIRST = hk.Autoregression(constant=[0], coefficients=[[0.5]], sd=[1])
SECOND = hk.Autoregression(constant=[1], coefficients=[[0, -0.4]], sd=[2])


@pytest.mark.parametrize("family", [hk.Normal([[1, 2]], 1), hk.MultiNormal([[1, 2]], [np.eye(2)])])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, pl.DataFrame, lambda x: [x[:2], x[2:]]])
def test_rows_of_zeros_are_hidden_from_a_family_of_several_columns(family, form):
    x = np.array([[0, 0], [1, 2.5], [0, 0], [3, 1]])
    expected = 2 * np.log(0.3 * 0.7) + norm.logpdf(x[1::2], [1, 2]).sum()
    assert_allclose(hk.HMM(ONE, hk.ZeroInflated(family, zero=0.3)).loglik(form(x)), expected)


def test_an_inflated_regression_on_a_missing_column_gives_no_evidence():
    counts = hk.Regression(hk.Poisson(), rate=hk.Predictor("~ y", intercept=[0], slopes=[[1]]))
    model = hk.HMM(ONE, {"y": hk.Normal([0], 1), "x": hk.ZeroInflated(counts, zero=0.3)})
    expected = [0, np.log(0.7 * norm.pdf(1) * poisson.pmf(2, np.e))]
    assert_allclose(np.ravel(model.loglik({"y": [np.nan, 1], "x": [2, 2]}, per="step")), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("other", "density"), [(SECOND, norm.pdf(X, 1 - 0.4 * BACK[2], 2)), (hk.Normal([3], 1), norm.pdf(X, 3))]
)
def test_a_mixture_needs_the_lags_of_all_its_components(other, density):
    model = hk.HMM(ONE, hk.Mixture([FIRST, other], weights=[[0.6, 0.4]]))
    expected = np.nan_to_num(np.log(0.6 * norm.pdf(X, 0.5 * BACK[1]) + 0.4 * density))
    assert_allclose(model.loglik(X, per="step"), expected, atol=1e-12)
    assert_allclose(model.stream().feed(X).surprise, -expected, atol=1e-12)


def test_a_mixture_of_dicts_keeps_the_columns_that_need_no_lags():
    words = np.array(list("abaabbab"))
    symbols = [hk.Categorical([[p, 1 - p]], symbols=["a", "b"]) for p in (0.9, 0.2)]
    families = [{"x": FIRST, "word": symbols[0]}, {"x": hk.Normal([3], 1), "word": symbols[1]}]
    model = hk.HMM(ONE, hk.Mixture(families, weights=[[0.6, 0.4]]))
    each = np.nan_to_num([norm.pdf(X, 0.5 * BACK[1]), norm.pdf(X, 3 + 0 * BACK[1])], nan=1)
    expected = np.log([0.6, 0.4] @ (each * np.where(words == "a", [[0.9], [0.2]], [[0.1], [0.8]])))
    assert_allclose(np.ravel(model.loglik({"x": X, "word": words}, per="step")), expected)


def test_the_probability_of_a_zero_is_never_added_to_a_density():
    inflated = hk.ZeroInflated(hk.Exponential())
    for families in ([inflated, hk.Exponential()], [{"x": inflated}, {"x": hk.Exponential()}]):
        with pytest.raises(hk.ModelError, match="inflate them all"):
            hk.Mixture(families)
    with pytest.raises(hk.ModelError, match="use ZeroInflated once"):
        hk.ZeroInflated(hk.Mixture(inflated, components=2))
    with pytest.raises(hk.ModelError, match="counts with continuous"):
        hk.Mixture([{"x": hk.Poisson()}, {"x": hk.Normal()}])


def test_forecast_quantiles_of_inflated_families():
    model = hk.HMM(hk.Markov(np.full((2, 2), 0.5)), hk.ZeroInflated(hk.Normal([-1, 2], 1), zero=0.3))
    assert model.forecast(X, 1).quantile(0.45) == [0]
    model = hk.HMM(ONE, {"x": hk.ZeroInflated(hk.Binomial([0.5], trials="n"), zero=0.3)})
    assert model.forecast({"x": [1], "n": [2]}, 1, future={"n": [2]}).quantile([0.4, 0.6, 0.9]).tolist() == [
        [0],
        [1],
        [2],
    ]
