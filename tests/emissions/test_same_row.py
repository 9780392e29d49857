"""A column that reads another modelled column in its own row."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import hmmkit as hk

MEANS, INTERCEPTS, SLOPES, SHARES = np.array([[0, 2], [0, 2], [0.5, -0.4], [0.6, 0.4]])
TABLE = pl.DataFrame({"x": [0.3, 2.5, -1, 1.2], "y": [0.1, 1.4, 0.2, 2]})


def columns(states):
    line = hk.Predictor("~ x", intercept=INTERCEPTS[states], slopes=SLOPES[states, None])
    return {"x": hk.Normal(MEANS[states], 1), "y": hk.Regression(hk.Normal(sd=1), mean=line)}


# The same law of independent rows, as two states and as two components of one.
MODELS = [
    hk.HMM(hk.Markov([SHARES, SHARES], SHARES), columns([0, 1])),
    hk.HMM(hk.Markov([[1.0]]), hk.Mixture([columns([0]), columns([1])], weights=[SHARES])),
]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("given", ["past", "rest"])
def test_residuals_take_what_the_regressor_says_of_the_state(model, given):
    x, y = TABLE.to_numpy().T[:, :, None]
    weights = SHARES * norm.pdf(x, MEANS)
    levels = norm.cdf(x, MEANS) @ SHARES, np.average(norm.cdf(y, INTERCEPTS + SLOPES * x), 1, weights)
    assert_allclose(model.residuals(TABLE, given=given), norm.ppf(levels).T)


@pytest.mark.parametrize("model", MODELS)
def test_the_forecast_has_a_mean(model):
    expected = SHARES @ MEANS, SHARES @ (INTERCEPTS + SLOPES * MEANS)
    assert_allclose(model.forecast(TABLE, 2).mean, [expected] * 2, atol=0.04)


def test_modelled_trials_are_never_taken_from_the_old_table():
    chain, table = hk.Markov([[1.0]]), pl.DataFrame({"n": [50, 60], "y": [20, 30]})
    with pytest.raises(hk.ModelError, match="only a Regression"):
        hk.HMM(chain, {"n": hk.Poisson([4]), "y": hk.Binomial([0.5], "n")}).simulate(table)
    regression = hk.Regression(hk.Binomial(trials="n"), p=hk.Predictor("~ 1", intercept=[0]))
    model = hk.HMM(chain, {"n": hk.Poisson([4]), "y": regression})
    assert_allclose(model.forecast(table, 1).mean, [[4, 2]], atol=0.05)
