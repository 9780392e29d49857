"""Standard errors, intervals and the bootstrap."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from fitting_cases import chain, from_means, gauss
from scipy import stats
from statsmodels.tools.numdiff import approx_hess3

import hmmkit as hk
from hmmkit.core.parameters.domains import Positive, Real

x, z = gauss(0, [0, 2.5])
x = x[:, 0]
STATIONARY = hk.Markov(2, start="stationary")


def natural(model):
    return np.concatenate([model.chain.transitions.diagonal(), model.emission.mean, model.emission.sd])


@pytest.fixture(scope="module")
def fit():
    return hk.fit(x, STATIONARY, emission=hk.Normal())


def test_errors_match_the_likelihood_s_own_curvature(fit):
    def loglik(v):
        return hk.HMM(hk.Markov([[v[0], 1 - v[0]], [1 - v[1], v[1]]], "stationary"), hk.Normal(v[2:4], v[4:])).loglik(x)

    covariance = np.linalg.inv(-approx_hess3(natural(fit.model), loglik, 1e-4))
    np.testing.assert_allclose(fit.stat(natural).sd, np.sqrt(covariance.diagonal()), rtol=1e-3)
    gap, contrast = (
        fit.stat(lambda m: m.emission.mean[1] - m.emission.mean[0], level=0.9),
        np.array([0, 0, -1, 1, 0, 0]),
    )
    assert gap.sd == pytest.approx(np.sqrt(contrast @ covariance @ contrast), rel=1e-3)
    np.testing.assert_allclose([gap.low, gap.high], stats.norm.interval(0.9, gap.mean, gap.sd))


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_errors_follow_the_units(fit, scale, shift):
    moved = hk.fit(scale * x + shift, STATIONARY, emission=hk.Normal())
    np.testing.assert_allclose(moved.stat(natural).sd, fit.stat(natural).sd * [1, 1, *[scale] * 4], rtol=2e-3)


@dataclass(frozen=True)
class Located(hk.Normal):
    """Neither a closed form nor a gradient, so both are found numerically."""

    mean: Real = None
    sd: Positive = None

    def closed_form(self, stats):
        return None

    def gradient(self, stats):
        return {}


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e7)])
def test_the_numerical_m_step_ignores_units(fit, scale, shift):
    start = hk.HMM(hk.Markov([[0.9, 0.1], [0.1, 0.9]], "stationary"), Located([shift, shift + 2 * scale], scale))
    moved = hk.fit(scale * x + shift, start)
    assert moved.loglik + len(x) * np.log(scale) == pytest.approx(fit.loglik, abs=1e-5)
    np.testing.assert_allclose(moved.stat(natural).sd, fit.stat(natural).sd * [1, 1, *[scale] * 4], rtol=5e-3)


def test_a_probability_near_one_keeps_its_interval_in_range():
    y = np.repeat([0.0, 5, 0], 300) + np.random.default_rng(0).standard_normal(900)
    fit = hk.fit(y, 2)
    stay = fit.stat(lambda m: m.chain.transitions.diagonal())
    assert (stay.mean + 1.96 * stay.sd > 1).all()
    assert ((stay.low > 0.9) & (stay.low < stay.mean) & (stay.mean < stay.high) & (stay.high < 1)).all()
    assert (fit.stat(lambda m: 1 / (1 - m.chain.transitions.diagonal())).low > 1).all()


@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
def test_boundaries_fixed_values_and_empty_states_are_flagged():
    y = np.repeat([0.0, 5], 100) + np.random.default_rng(0).standard_normal(200)
    start = hk.HMM(from_means([0, 5, 1000]).chain, hk.Normal(hk.fixed([0, 5, 1000], where=[True, False, False]), 1))
    table = hk.fit(y, start).summary().table
    notes = dict(table.select("parameter", "note").rows())
    assert [notes[name] for name in ("start[0]", "transitions[1, 0]", "transitions[1, 1]")] == ["boundary"] * 3
    assert [notes[name] for name in ("mean[0]", "mean[1]", "mean[2]")] == ["fixed", "", "not identified"]
    assert (table["se"].is_null() == (table["note"] != "")).all()
    assert table.filter(parameter="mean[1]")["se"][0] == pytest.approx(y[100:].std() / 10, rel=0.01)


def test_a_ridge_is_not_identified_but_what_it_leaves_alone_is():
    coins = hk.Sequences((np.arange(200) < 60).astype(int), lengths=[1] * 200)
    fit = hk.fit(coins, hk.HMM(from_means([0, 1]).chain, hk.Bernoulli([0.2, 0.6])), tol=1e-12)
    assert np.isnan(fit.stat(lambda m: m.emission.p).sd).all()
    assert fit.stat(lambda m: m.chain.start @ m.emission.p).sd == pytest.approx(np.sqrt(0.3 * 0.7 / 200), rel=0.01)


def test_intervals_cover():
    truth, hits = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]], "stationary"), hk.Normal([0, 3], [1, 1.5])), []
    for seed in range(40):
        found = hk.fit(truth.simulate(400, rng=seed).observations, truth, tol=1e-4).stat(natural, level=0.8)
        hits.append((found.low < natural(truth)) & (natural(truth) < found.high))
    assert 0.72 < np.mean(hits) < 0.88


def test_the_bootstrap_agrees_with_the_information(fit):
    drawn, direct = fit.bootstrap(60).stat(natural), fit.stat(natural)
    np.testing.assert_allclose(drawn.sd, direct.sd, rtol=0.35)
    assert ((drawn.low < direct.mean) & (direct.mean < drawn.high)).all()


def test_the_bootstrap_keeps_gaps_labels_and_weights():
    rng, w = chain(0, 2, 400)
    counts = np.where(np.arange(400) % 4, np.nan, rng.poisson(np.array([3, 9])[w]))
    table = pl.DataFrame({"id": np.arange(400) // 200, "n": counts, "state": w, "copies": 2})
    fit = hk.fit(hk.Sequences(table, by="id", labels="state", weights="copies"), 2, emission=hk.Poisson())
    drawn = fit.bootstrap(60).stat(lambda m: m.emission.rate)
    seen = 2 * np.bincount(w[::4])
    np.testing.assert_allclose(drawn.sd, np.sqrt(fit.model.emission.rate / seen), rtol=0.3)


def test_refits_whose_states_cross_are_renumbered():
    model = hk.HMM(hk.Markov(from_means([0, 1]).chain.transitions, states=["low", "high"]), hk.Poisson([4.0, 4.5]))
    fit = hk.fit(model.simulate(60, rng=0).observations, model, max_iter=0)
    for refit in fit.bootstrap(20).models:
        assert refit.chain.states == ("low", "high")
        assert refit.emission.rate[0] <= refit.emission.rate[1]


def test_data_changed_after_the_fit_is_noticed():
    y = x.copy()
    fit = hk.fit(y, 2, restarts=1)
    y += 1
    with pytest.raises(hk.DataError, match="changed since the fit"):
        fit.summary()


def test_a_parameter_can_be_asked_for_by_name(fit):
    np.testing.assert_array_equal(fit.stat("sd"), fit.stat(lambda m: m.emission.sd))
    with pytest.raises(hk.ModelError, match="'mean', 'sd'], not 'rate'"):
        fit.stat("rate")


def test_a_bad_level_is_refused(fit):
    with pytest.raises(hk.ModelError, match="level"):
        fit.stat(natural, level=95)
