"""A diffuse start is the same after any run of missing rows, and in any units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import hmmkit as hk

ARIMA = np.array([[1, 1, 0], [0, 0.7, -0.07], [0, 1, 0]])
MODELS = {
    "level and autoregression": hk.LinearGaussian(np.diag([1, 0.3]), [0.1, 1], [1, 1], 1),
    "ARIMA(2, 1, 0)": hk.LinearGaussian(ARIMA, [0, 1.4, 0], [1, 1, 0], 0.1),
}


def after_gap(y, gap):
    return np.concatenate([np.full(gap, np.nan), y])


@pytest.mark.parametrize("gap", [30, 193, 300, 700])
@pytest.mark.parametrize("name", MODELS)
def test_leading_gaps_change_nothing_after_them(name, gap):
    model, y = MODELS[name], np.random.default_rng(0).normal(size=30)
    late = after_gap(y, gap)
    assert model.loglik(late) == pytest.approx(model.loglik(y), rel=1e-11)
    found, wanted = model.smooth(late), model.smooth(y)
    assert_allclose(found.mean[gap:], wanted.mean, 1e-9, 1e-9)
    assert_allclose(found.cov[gap:], wanted.cov, 1e-9, 1e-9)
    # Going back through the gap, nothing becomes better known.
    assert (found.sd[: gap - 1] >= found.sd[1:gap]).all()
    assert np.isfinite(found.sd[0, 1]) == (gap == 30)
    slopes, exact = (model.gradient(model.prepare(each).expect(model)[1]) for each in (late, y))
    for key in ("transition", "transition_cov", "observation", "observation_cov"):
        assert_allclose(slopes[key,], exact[key,], 1e-7, 1e-7)


@pytest.mark.parametrize("gap", [30, 300])
def test_nor_do_they_change_a_fit(gap):
    y = MODELS["ARIMA(2, 1, 0)"].simulate(150, rng=0).observations
    template = hk.LinearGaussian(hk.fixed(ARIMA, where=np.isin(ARIMA, [0, 1])), [0, None, 0], hk.fixed([1, 1, 0]), 0)
    fits = hk.fit(after_gap(y, gap), template, restarts=1), hk.fit(y, template, restarts=1)
    found, wanted = (fit.stat(lambda model: model.transition[1, 1:]) for fit in fits)
    assert_allclose(found.mean, wanted.mean, atol=1e-4)
    assert_allclose(found.sd, wanted.sd, 1e-3)


@pytest.mark.parametrize("power", [20, 27, 70])
def test_the_states_may_have_any_units(power):
    moves = block_diag([[1, 1], [0, 1]], [[-1, -1, -1], [1, 0, 0], [0, 1, 0]], 0.6)
    shocks, seen = np.array([0.1, 0.01, 0.05, 0, 0, 1]), np.array([1, 0, 1, 0, 0, 1])
    units, y = 2.0 ** (power * np.array([-1, 1, -1, -1, 1, 0])), np.random.default_rng(0).normal(size=25)
    y[[1, 4, 5, 11]] = np.nan
    plain = hk.LinearGaussian(moves, shocks, seen, 1)
    scaled = hk.LinearGaussian(units[:, None] * moves / units, shocks * units**2, seen / units, 1)
    assert scaled.loglik(y) == pytest.approx(plain.loglik(y), rel=1e-11)
    assert_allclose(scaled.smooth(y).sd / units, plain.smooth(y).sd, 1e-9)
    assert_allclose(scaled.smooth(y).mean / units, plain.smooth(y).mean, 1e-9, 1e-9)


def test_the_rounding_of_a_sine_is_no_weight():
    """Half of the last harmonic of an even season never shows in the values."""
    turns = ([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] for angle in (np.pi / 2, np.pi))
    full = hk.LinearGaussian(block_diag(1, *turns), 0.1, [1, 1, 0, 1, 0], 1)
    reduced = hk.LinearGaussian(block_diag(1, [[0, 1], [-1, 0]], -1), 0.1, [1, 1, 0, 1], 1)
    y = np.random.default_rng(0).normal(size=30)
    y[[1, 3, 5]] = np.nan
    assert full.loglik(y) == pytest.approx(reduced.loglik(y), rel=1e-12)
    assert_allclose(full.smooth(y).mean[:, :4], reduced.smooth(y).mean, atol=1e-10)
    found, wanted = full.forecast(y, 6), reduced.forecast(y, 6)
    assert_allclose([found.mean, found.sd], [wanted.mean, wanted.sd], atol=1e-10)
    assert np.isinf(found.states.sd[:, 4]).all()
