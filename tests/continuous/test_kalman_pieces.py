"""Lanes, pieces, tails and threads against square roots in order, which test_kalman checks against the joint normal."""

import numpy as np
import pytest
from joint_normal import random_system, structural
from numpy.testing import assert_allclose, assert_array_equal

import hmmkit as hk
from hmmkit.models.kalman import running, sweep, tail

RNG = np.random.default_rng(0)
MODELS = {
    "level": hk.LinearGaussian(1, 1, 1, 10),
    "random": random_system(RNG, 5, 3),
    "few shocks": random_system(RNG, 3, 2, 1, start_cov="diffuse"),
    "inputs": random_system(RNG, 2, 1, inputs=0, transition_input=[1, -1], observation_input=2),
    "far from zero": hk.LinearGaussian([[1, 1], [0, 1]], [1, 0.1], [1, 0], 1, start_mean=[1e5, 0], start_cov=1e6),
    "no noise in the values": hk.LinearGaussian([[0.5, 0], [1, 0]], [1, 0], [1, 0.6], 0, start_cov=1),
    "17 wide": structural(15),
    "never forgets": hk.LinearGaussian([0.5, 1], [1, 0], [1, 1], 1),
    "a known constant": hk.LinearGaussian([[0.5, 1], [0, 1]], [1, 0], [1, 0], 1, [0, 3], [1, 0]),
}


def rows_for(model, size, rng, hole=300):
    inputs = rng.normal(size=(size, len(model.inputs)))
    y = model.simulate(inputs if model.inputs else size, rng=rng).observations.reshape(size, -1)
    y[rng.random(y.shape) < 0.15] = np.nan
    y[2400 : 2400 + hole] = np.nan  # across a seam, and longer than the overlap
    return np.hstack([inputs, y])


def answers(model, data):
    filtered, smoothed = model.filter(data), model.smooth(data)
    found = [model.loglik(data, per="step"), model.residuals(data), *filtered, *smoothed]
    return found + [each for sums in model.prepare(data).expect(model)[1] for each in sums[:5]]


@pytest.mark.parametrize("lengths", [[5000], [3500, 1, 1400, 99], [*range(1, 100), 50]], ids=["one", "ragged", "short"])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("lanes", [True, False], ids=["lanes", "tails"])
def test_pieces_and_tails_change_nothing(lanes, name, lengths, monkeypatch):
    model, rng = MODELS[name], np.random.default_rng(1)
    data = hk.Sequences(
        rows_for(model, 5000, rng, 300 * (len(lengths) < 9)), lengths=lengths, weights=rng.random(len(lengths))
    )
    monkeypatch.setattr(running, "LARGE", np.inf)
    monkeypatch.setattr(running, "LONG", np.inf)
    truth = answers(model, data)
    monkeypatch.setattr(running, "LARGE", 0 if lanes else np.inf)
    monkeypatch.setattr(running, "LONG", 0)
    monkeypatch.setattr(running, "QUICK_ROWS", 0)
    monkeypatch.setattr(running, "QUICK_STATES", np.inf)
    monkeypatch.setattr(running, "suits_plain", lambda model: model.observation_cov.any())
    monkeypatch.setattr(tail, "BLOCK_BYTES", 2**19)
    monkeypatch.setattr(running, "TILE_WORK", 1e5)
    monkeypatch.setattr(sweep, "FIRST_BYTES", 2**16)
    found = answers(model, data)
    for ours, theirs in zip(found[:6], truth, strict=False):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-8)
    for ours, theirs in zip(found[6:], truth[6:], strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-8 * (1 + np.abs(theirs).max()))


def test_a_long_sequence_is_cut_and_threads_change_no_bit(monkeypatch):
    model, begins, take = MODELS["random"], set(), running.Query._take
    y = rows_for(model, 20_000, np.random.default_rng(2))
    monkeypatch.setattr(running.Query, "_take", lambda *given: begins.update(given[2][..., 1].flat) or take(*given))
    found = []
    for threads in "13":
        monkeypatch.setenv("HMMKIT_THREADS", threads)
        found.append(answers(model, y))
    assert len(begins) >= 8
    for ours, theirs in zip(*found, strict=True):
        assert_array_equal(ours, theirs)
    assert_allclose(model.forecast(y, 1).states.mean[0], model.filter(np.vstack([y, y[:1] * np.nan])).mean[-1])


def test_a_lane_that_overflows_after_its_sequence_has_ended(monkeypatch):
    model, rng = hk.LinearGaussian(10, 1, 1, 1), np.random.default_rng(3)
    data = [rng.normal(size=size) for size in (400, 400, 400, 5)]
    monkeypatch.setattr(running, "LARGE", 0)
    assert_allclose(model.smooth(data)[3].mean, model.smooth(data[3]).mean)
    each = [model.prepare(own).expect(model)[1][1].slope for own in data]
    assert_allclose(model.prepare(data).expect(model)[1][1].slope, sum(each))
