"""Badly scaled models against the textbook recursions in 150 digits, where a diffuse start is a variance of 1e45."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from joint_normal import random_system
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import hmmkit as hk
from hmmkit.models.kalman import running

exact = np.vectorize(Decimal, otypes=[object])
RANDOM = random_system(np.random.default_rng(0), 4, 2)
SEASONS = [[1, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, -1, -1, -1], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0]]
MODELS = {
    "wide start": hk.LinearGaussian(RANDOM.transition, RANDOM.transition_cov, RANDOM.observation, 1e-4, 0, 1e12),
    "precise values": hk.LinearGaussian(RANDOM.transition, RANDOM.transition_cov, RANDOM.observation, 1e-14, 0, 1),
    "just tame": hk.LinearGaussian(RANDOM.transition, RANDOM.transition_cov, RANDOM.observation, 0.05, 0, 1),
    "diffuse seasons": hk.LinearGaussian(SEASONS, [0.1, 1e-4, 0.01, 0, 0], [1, 0, 1, 0, 0], 1),
    "wide seasons with no noise": hk.LinearGaussian(SEASONS, 0, [1, 0, 1, 0, 0], 1, 0, 1e14),
    "mixed units": hk.LinearGaussian([[1, 1e9], [0, 1]], [1, 1e-20], [1, 0], 1),
}


def textbook(model, y):
    """One value at a time, and then de Jong's backward pass."""
    move, noise, look = map(exact, (model.transition, model.transition_cov, model.observation))
    mean, cov = exact(model.start_mean), exact(model.start_cov + 1e45 * np.diag(model.diffuse))
    loglik, kept, identity = 0.0, [], exact(np.eye(len(move)))
    for row in y:
        kept.append((mean, cov, updates := []))
        for j in np.flatnonzero(~np.isnan(row)):
            variance = look[j] @ cov @ look[j] + Decimal(model.observation_cov[j, j])
            gain, error = cov @ look[j] / variance, Decimal(row[j]) - look[j] @ mean
            loglik -= (variance < 1e35) * (np.log(2 * np.pi * float(variance)) + float(error**2 / variance)) / 2
            mean, cov = mean + gain * error, cov - np.outer(gain, gain) * variance
            updates.append((look[j], variance, identity - np.outer(gain, look[j]), error))
        mean, cov = move @ mean, move @ cov @ move.T + noise
    slope, curve, found = 0 * mean, 0 * cov, []
    for mean, cov, updates in kept[::-1]:
        for row, variance, left, error in updates[::-1]:
            slope, curve = row * error / variance + slope @ left, np.outer(row, row) / variance + left.T @ curve @ left
        found.append((mean + cov @ slope, cov - cov @ curve @ cov))
        slope, curve = slope @ move, move.T @ curve @ move
    return loglik, *(np.array(each[::-1], float) for each in zip(*found, strict=True))


def check(model, y):
    with localcontext(prec=150):
        loglik, mean, cov = textbook(model, y)
    found, sd = model.smooth(y), np.sqrt(cov.diagonal(0, 1, 2))
    assert model.loglik(y) == pytest.approx(loglik, rel=1e-12)
    assert_allclose((found.mean - mean) / sd, 0, atol=1e-10)
    assert_allclose((found.cov - cov) / sd[:, None] / sd[:, :, None], 0, atol=1e-10)


@pytest.fixture
def tails(monkeypatch):
    """Has the plain recursions tried on any sequence, and lists whether they served."""
    served, attempt = [], running.Query._with_tail
    monkeypatch.setattr(running, "LONG", 0)
    monkeypatch.setattr(running, "LEAST_HEAD", 8)
    monkeypatch.setattr(running, "suits_plain", lambda model: True)
    monkeypatch.setattr(running.Query, "_with_tail", lambda *given: served.append(attempt(*given)) or served[-1])
    return served


def with_gaps(model, length):
    rng = np.random.default_rng(1)
    y = rng.normal(size=(length, len(model.observation)))
    y[rng.random(y.shape) < 0.25] = np.nan
    return y


@pytest.mark.parametrize("name", MODELS)
def test_digits_are_kept(name):
    check(MODELS[name], with_gaps(MODELS[name], 40))


@pytest.mark.parametrize("name", MODELS)
def test_a_plain_tail_keeps_them_too(name, tails):
    check(MODELS[name], with_gaps(MODELS[name], 80))
    assert tails == [True, True] or name not in ("diffuse seasons", "mixed units")


@pytest.mark.parametrize("weights", [[0.31], [-0.05], [-0.35, 0.015]])
@pytest.mark.parametrize("gaps", [[], [6], [1, 9, 14]])
def test_a_diffuse_autoregression_that_fades_beside_a_season(weights, gaps):
    season, lags = np.eye(11, k=-1), np.eye(len(weights), k=-1)
    season[0], lags[0] = -1, weights
    seen = np.concatenate([[1], np.eye(11)[0], np.eye(len(weights))[0]])
    model = hk.LinearGaussian(block_diag(1, season, lags), seen / 3, seen, 1)
    y = np.random.default_rng(0).normal(size=(40, 1))
    y[gaps] = np.nan
    check(model, y)
    # Many sequences share the lanes of a vector, each with its own gaps.
    others = [np.where(np.arange(40)[:, None] == row, np.nan, y) for row in range(2, 40)]
    assert_allclose(model.smooth([*others, y])[-1].cov, model.smooth(y).cov, 1e-9, 1e-10)


@pytest.mark.parametrize("seen", [[1, 0], [1, 1]], ids=["a state", "a sum"])
def test_a_precise_value_late_in_the_tail(seen, tails):
    model = hk.LinearGaussian(1, [0, 1e-12], [[1, -1], seen], [1, 1e-10], 0, 1)
    y = with_gaps(model, 100)
    y[:, 1], y[80:83, 1] = np.nan, 0.0
    check(model, y)
    assert tails == [False, False]


def test_a_smoother_that_learns_far_more_than_the_filter_knew(tails):
    model = hk.LinearGaussian([[1, 1], [0, 1]], [0, 1e-13], [1, 0], 1)
    check(model, with_gaps(model, 1000))
