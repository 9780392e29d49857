"""The sd of a forecast, against SciPy's moments and against recursions by hand."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import hmmkit as hk

CHAIN = hk.Markov([[0.9, 0.1], [0.3, 0.7]])
TWO = np.array([1.0, 3.0])


def mixed(weights, means, variances):
    return np.sqrt(weights @ (variances + means**2) - (weights @ means) ** 2)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (hk.Normal(TWO, [0.5, 2]), stats.norm(TWO, [0.5, 2])),
        (hk.StudentT(TWO, TWO, [3, 9]), stats.t([3, 9], TWO, TWO)),
        (hk.Gamma(2 * TWO, 2 * TWO**0.5), stats.gamma(TWO, scale=2)),
        (hk.Exponential(TWO), stats.expon(scale=1 / TWO)),
        (hk.LogNormal(TWO, TWO / 4), stats.lognorm(TWO / 4, scale=np.exp(TWO))),
        (hk.Weibull(TWO, 2 * TWO), stats.weibull_min(TWO, scale=2 * TWO)),
        (hk.Beta(TWO / 4, 8), stats.beta(2 * TWO, 8 - 2 * TWO)),
        (hk.Poisson(TWO), stats.poisson(TWO)),
        (hk.NegativeBinomial(TWO, 2), stats.nbinom(2, 2 / (2 + TWO))),
        (hk.Bernoulli(TWO / 4), stats.bernoulli(TWO / 4)),
        (hk.Categorical([[0.75, 0.25], [0.25, 0.75]], symbols=[5, 6]), stats.bernoulli(TWO / 4, loc=5)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_families(family, law):
    model = hk.HMM(CHAIN, family)
    ahead = model.forecast(model.simulate(5, rng=0).observations, 3)
    np.testing.assert_allclose(ahead.sd, mixed(ahead.states, law.mean(), law.var()), rtol=1e-12)


def test_wrappers_and_columns():
    peaks = hk.Mixture([hk.Normal([0, 10], 1), hk.Normal([4, 15], 2)], weights=[[0.5, 0.5], [0.3, 0.7]])
    families = {
        "count": hk.ZeroInflated(hk.Poisson(TWO), zero=[0.5, 0.1]),
        "peaks": peaks,
        ("u", "v"): hk.MultiNormal([[0, 1], [0, 1]], [[[4, 1], [1, 9]]] * 2),
        "letter": hk.Categorical([[0.5, 0.5]] * 2, symbols="ab"),
    }
    model = hk.HMM(CHAIN, families)
    ahead = model.forecast(model.simulate(5, rng=0).observations, 2)
    kept = np.array([0.5, 0.9])
    np.testing.assert_allclose(ahead["count"].sd, mixed(ahead.states, kept * TWO, kept * TWO * (1 + (1 - kept) * TWO)))
    joint = (ahead.states[:, :, None] * peaks.weights).reshape(2, 4)
    np.testing.assert_allclose(ahead["peaks"].sd, mixed(joint, np.array([0, 4, 10, 15]), np.array([1, 4, 1, 4])))
    np.testing.assert_allclose(ahead.sd[:, 2:], [[2, 3, np.nan]] * 2)


def test_a_far_origin_and_heavy_tails():
    assert hk.HMM(CHAIN, hk.Normal([1e9, 1e9], 1e-3)).forecast([1e9], 1).sd == pytest.approx(1e-3, rel=1e-6)
    heavy = hk.StudentT(0, 1, [4, 1.5])
    assert hk.HMM(CHAIN, heavy).forecast([0.0], 1).sd == np.inf
    assert hk.HMM(hk.Markov(np.eye(2), [1, 0]), heavy).forecast([0.0], 1).sd == pytest.approx(2**0.5)


def test_lags_covariates_and_angles():
    lagged = hk.HMM(CHAIN, hk.Autoregression(constant=[1, 1], coefficients=[[0.8], [0.8]], sd=[2, 2]))
    found = lagged.forecast([0.3, 1.0], 3).sd
    assert found[0] == pytest.approx(2, rel=1e-12)
    np.testing.assert_allclose(found, 2 * np.cumsum(0.64 ** np.arange(3)) ** 0.5, rtol=0.02)

    line = hk.Predictor("y ~ x", intercept=[0, 0], slopes=[[1], [-1]])
    model = hk.HMM(CHAIN, hk.Regression(hk.Normal(sd=TWO), mean=line))
    ahead = model.forecast(pl.DataFrame({"y": [1.0], "x": [1.0]}), 1, future={"x": [5.0]})
    np.testing.assert_allclose(ahead.sd, mixed(ahead.states, np.array([5, -5]), TWO**2), rtol=1e-12)

    turning = hk.HMM(CHAIN, hk.WrappedCauchy([3.1, 3.1], 0.8)).forecast([3.0], 1)
    assert turning.sd == pytest.approx(np.sqrt(-2 * np.log(0.8)), rel=0.02)
