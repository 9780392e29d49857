import numpy as np
import polars as pl
import pytest
from joint_normal import manoeuvring_target, random_system, switching_posterior
from numpy.testing import assert_allclose

import hmmkit as hk
from hmmkit.models.switching import sweep

CHAIN = hk.Markov([[0.8, 0.2], [0.3, 0.7]], start=[0.4, 0.6])


@pytest.mark.parametrize("chain", [hk.Markov([[1]]), CHAIN])
def test_equal_regimes_are_one_linear_system(chain, monkeypatch):
    monkeypatch.setattr(sweep, "block_rows", lambda *sizes: 7)
    rng = np.random.default_rng(0)
    system = random_system(rng, 3, 2, 1)
    y = system.simulate(40, rng=0).observations
    y[rng.random(y.shape) < 0.2] = np.nan
    model, data = hk.SwitchingLinear(chain, [system] * chain.n_states), hk.Sequences(y, lengths=[25, 1, 14])
    assert_allclose(model.loglik(data, per="step"), system.loglik(data, per="step"), atol=1e-10)
    for query in ("filter", "smooth"):
        found, truth = getattr(model, query)(data), getattr(system, query)(data)
        assert_allclose(found.mean, truth.mean, atol=1e-9)
        assert_allclose(found.cov, truth.cov, atol=1e-9)
    assert_allclose(model.forecast(y, 4).cov, system.forecast(y, 4).cov)


def test_with_no_memory_it_is_an_hmm():
    systems = [
        hk.LinearGaussian(0, 1, 1, noise, mean, 1, transition_offset=mean) for mean, noise in ((0, 3), (2, 0.44))
    ]
    model, hmm = hk.SwitchingLinear(CHAIN, systems), hk.HMM(CHAIN, hk.Normal([0, 2], [2, 1.2]))
    y = model.simulate(200, rng=0).observations
    y[50] = 1e4
    assert model.loglik(y) == pytest.approx(hmm.loglik(y), rel=1e-12)
    assert_allclose(model.filter(y).regimes, hmm.filter(y), atol=1e-9)
    assert_allclose(model.smooth(y).regimes, hmm.smooth(y), atol=1e-9)
    assert (model.viterbi(y) == hmm.viterbi(y)).all()
    ahead, truth = model.forecast(y, 3), hmm.forecast(y, 3)
    assert_allclose(ahead.mean, truth.mean)
    assert_allclose(ahead.quantile(0.2), truth.quantile(0.2), atol=0.08)


def test_against_every_path_of_regimes():
    rng = np.random.default_rng(1)
    model = hk.SwitchingLinear(CHAIN, [random_system(rng, 2, 2) for _ in range(2)])
    y = model.simulate(6, rng=0).observations
    loglik, regimes, mean, _ = switching_posterior(model, y[:2])
    assert model.loglik(y[:2]) == pytest.approx(loglik, abs=1e-12)
    assert_allclose(model.filter(y).regimes[1], regimes[1])
    assert_allclose(model.filter(y).mean[1], mean[1])
    loglik, regimes, mean, best = switching_posterior(model, y)
    assert model.loglik(y) == pytest.approx(loglik, abs=0.05)
    assert_allclose(model.smooth(y).regimes, regimes, atol=0.05)
    assert_allclose(model.smooth(y).mean, mean, atol=0.05)
    assert (model.viterbi(y) == best).all()
    whole = hk.SwitchingLinear(CHAIN, model.systems, memory=6)
    assert whole.loglik(y) == pytest.approx(loglik, abs=1e-12)
    assert_allclose(whole.smooth(y).regimes, regimes)
    assert_allclose(whole.smooth(y).mean, mean)


def test_regimes_that_never_change_are_exact():
    rng = np.random.default_rng(2)
    model = hk.SwitchingLinear(hk.Markov(np.eye(3), [0.5, 0, 0.5]), [random_system(rng, 2, 1) for _ in range(3)])
    y = rng.normal(size=(4, 1))
    loglik, regimes, mean, _ = switching_posterior(model, y)
    assert model.loglik(y) == pytest.approx(loglik)
    assert_allclose(model.smooth(y).regimes, regimes)
    assert_allclose(model.smooth(y).mean, mean)


def test_it_finds_the_manoeuvres():
    model = manoeuvring_target()
    drawn = model.simulate(3000, rng=0)
    smoothed = model.smooth(drawn.observations)
    assert (smoothed.regimes.argmax(1) == drawn.regimes).mean() > 0.9 > (drawn.regimes == 0).mean() + 0.1
    assert ((smoothed.mean - drawn.states) / smoothed.sd).std(0) == pytest.approx([1, 1], abs=0.15)


def test_names_tables_and_saving(tmp_path):
    chain = hk.Markov(CHAIN.transitions, states=["calm", "turning"])
    model = hk.SwitchingLinear(chain, manoeuvring_target().systems, shared=["observation_cov"], columns="x")
    table = model.simulate(20, rng=0).observations.with_columns(other=pl.lit("text"))
    assert model.smooth(table).regimes.columns == ["calm", "turning"]
    assert set(model.viterbi(table)["regime"]) <= {"calm", "turning"}
    hk.save(model, tmp_path / "model.json")
    assert hk.load(tmp_path / "model.json") == model


@pytest.mark.parametrize(
    ("second", "shared", "message"),
    [
        ([], (), "2 states, but there are 1 systems"),
        ([hk.LinearGaussian(1, 1, 1, 1)], (), r"systems\[1\] has a diffuse start"),
        ([hk.LinearGaussian(1, 1, 1, 0, 0, 1)], (), "singular"),
        ([hk.LinearGaussian(1, 1, [1, 1], 1, 0, 1)], (), "number of states"),
        ([hk.LinearGaussian(1, 1, 1, 2, 0, 1)], "observation_cov", "differ in observation_cov"),
        ([hk.LinearGaussian(1, 1, 1, 2, 0, 1)], "noise", "the parameters are"),
        ([hk.Normal()], (), "list of LinearGaussian"),
    ],
)
def test_bad_models(second, shared, message):
    with pytest.raises(hk.ModelError, match=message):
        hk.SwitchingLinear(CHAIN, [hk.LinearGaussian(1, 1, 1, 1, 0, 1), *second], shared=shared)
