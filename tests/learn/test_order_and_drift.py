"""Which state comes first, and levels that no states can explain."""

import numpy as np
import pandas as pd
import pytest

import hmmkit as hk

CHAIN = hk.Markov([[0.97, 0.03], [0.05, 0.95]])


@pytest.mark.parametrize("family", [hk.Normal(), hk.StudentT(), hk.MultiNormal(), hk.Autoregression(1)], ids=repr)
def test_the_calm_state_is_first_whichever_way_the_means_fall(family):
    states, returns = hk.HMM(CHAIN, hk.Normal([0.001, -0.002], [0.005, 0.025])).simulate(500, rng=0)
    for x in returns, -returns:
        assert (hk.fit(x, 2, emission=family, restarts=3).model.viterbi(x) == states).mean() > 0.9


def test_states_that_lie_apart_are_sorted_by_location():
    x = hk.HMM(CHAIN, hk.Normal([0, 6], [3, 1])).simulate(400, rng=0).observations
    np.testing.assert_allclose(hk.fit(x, 2).model.emission.mean, [0, 6], atol=0.5)


@pytest.mark.parametrize("seed", range(4))
def test_the_first_name_goes_to_the_lowest_state(seed):
    x = hk.HMM(hk.Markov(0.85 * np.eye(3) + 0.05), hk.Poisson([1, 9, 30])).simulate(300, rng=seed).observations
    names = ("low", "middle", "high")
    fit = hk.fit(x, hk.Markov(3, states=names), emission=hk.Poisson(), rng=seed)
    assert fit.model.states == names and fit.model.loglik(x) == pytest.approx(fit.loglik)
    np.testing.assert_allclose(fit.model.emission.rate, [1, 9, 30], rtol=0.3)


def test_names_keep_their_starting_values():
    x = hk.HMM(CHAIN, hk.Poisson([1, 9])).simulate(300, rng=0).observations
    fit = hk.fit(x, hk.Markov(2, states=["busy", "idle"]), emission=hk.Poisson([10, 2]))
    np.testing.assert_allclose(fit.model.emission.rate, [9, 1], rtol=0.3)


def test_a_drifting_level_is_named():
    prices = pd.DataFrame({"SPY": 100 + np.random.default_rng(0).normal(size=600).cumsum()})
    with pytest.warns(hk.FitWarning, match=r"'SPY' drifts.*change\(SPY\)"):
        hk.fit(prices, 2)
    with pytest.warns(hk.FitWarning, match="the values drift"):
        hk.fit(prices["SPY"].to_numpy(), 2)
    assert not hk.fit(prices, 2, columns="change(SPY)").warnings + hk.fit(prices, 2, emission=hk.Normal()).warnings
    levels = hk.HMM(hk.Markov([[0.998, 0.002], [0.002, 0.998]]), hk.Normal([0, 100], 1)).simulate(2000, rng=0)
    assert not hk.fit(levels.observations, 2).warnings
