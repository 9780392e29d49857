import numpy as np
import polars as pl
import pytest
from joint_normal import manoeuvring_target, random_system
from numpy.testing import assert_allclose

import hmmkit as hk
from hmmkit.core.parameters.space import Space


def free(value):
    return hk.fixed(value, where=False)


def differences(space, at, height):
    centre = space.encode(at)
    steps = 1e-5 * np.eye(space.size)
    return [(height(space.decode(centre + step)) - height(space.decode(centre - step))) / 2e-5 for step in steps]


def models():
    rng = np.random.default_rng(0)
    weights = {"inputs": 0, "transition_input": [1, -1], "observation_input": [0.5, 2]}
    yield random_system(rng, 2, 2, start_mean=free([1, 2]), start_cov=free([[2, 1], [1, 2]]), **weights)
    yield random_system(rng, 3, 2, start_cov="diffuse", **weights | {"transition_input": 0})
    yield random_system(rng, 3, 2, 1, observation_cov=[0, 1], **weights | {"transition_input": [1, 2, 3]})
    pair = [random_system(rng, 2, 2, observation_cov=[1, 2], start_mean=free([1, k]), **weights) for k in (1, 2)]
    yield hk.SwitchingLinear(hk.Markov([[0.8, 0.2], [0.4, 0.6]]), pair, shared="observation_cov")


@pytest.mark.parametrize("number", range(4))
def test_the_gradient_is_exact(number):
    model, rng = list(models())[number], np.random.default_rng(1)
    rows = rng.normal(size=(110, 3))
    rows[:15, 1:][rng.random((15, 2)) < 0.3] = np.nan
    prepared, space = model.prepare(hk.Sequences(rows, lengths=[100, 1, 9], weights=[1, 2, 0.5])), Space(model)
    loglik, stats = prepared.expect(model)
    assert loglik == pytest.approx(prepared.loglik(model))
    assert_allclose(space.gradient(model, stats), differences(space, model, prepared.loglik), rtol=1e-5, atol=1e-5)
    moved = space.decode(space.encode(model) + rng.normal(0, 0.05, space.size))
    truth = differences(space, moved, lambda other: other.expected(stats))
    assert_allclose(space.gradient(moved, stats), truth, rtol=1e-5, atol=1e-4)
    assert prepared.loglik(model.update(stats)) > loglik


def test_an_update_maximises_the_expectation():
    model = next(models())
    _, stats = model.prepare(hk.Sequences(np.random.default_rng(2).normal(size=(60, 3)), lengths=[10] * 6)).expect(
        model
    )
    assert_allclose(Space(model).gradient(model.update(stats), stats), 0, atol=1e-8)


def test_a_trend_against_statsmodels():
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y = hk.LinearGaussian([[1, 1], [0, 1]], [0.5, 0.02], [1, 0], 2).simulate(300, rng=0).observations
    y[50:60] = np.nan
    peer = UnobservedComponents(y, "lltrend", use_exact_diffuse=True).fit(disp=False, pgtol=1e-9, factr=10)
    template = hk.LinearGaussian(hk.fixed([[1, 1], [0, 1]]), [None, None], hk.fixed([1, 0]))
    for unit in (1, 1e-9):
        fit = hk.fit(y * unit, template)
        found = np.r_[fit.model.observation_cov[0], fit.model.transition_cov.diagonal()]
        assert_allclose(found / unit**2, peer.params, rtol=2e-3)
        assert fit.loglik + 288 * np.log(unit) == pytest.approx(peer.llf + np.log(2 * np.pi), abs=1e-5)


def test_a_diffuse_autoregression_is_least_squares():
    y = hk.LinearGaussian([[0.5, 0.3], [1, 0]], [1, 0], [1, 0], 0).simulate(200, rng=0).observations
    template = hk.LinearGaussian(hk.fixed([[None, None], [1, 0]]), [None, 0], hk.fixed([1, 0]), 0)
    weights, squares = np.linalg.lstsq(np.c_[y[1:-1], y[:-2]], y[2:])[:2]
    model = hk.fit(y, template).model
    assert_allclose(model.transition[0], weights, atol=1e-5)
    assert model.transition_cov[0, 0] == pytest.approx(squares[0] / 198, rel=1e-4)


def test_a_weight_in_an_equation_without_noise_is_fitted():
    def moving_average(weight):
        return hk.LinearGaussian(hk.fixed([[0, 0], [1, 0]]), hk.fixed([1, 0]), weight, 0, start_cov=1)

    y = moving_average([1, 0.6]).simulate(400, rng=0).observations
    fit = hk.fit(y, moving_average(hk.fixed([1, 0.1], where=[True, False])))
    grid = np.linspace(0.4, 0.8, 81)
    assert fit.loglik >= max(moving_average([1, weight]).loglik(y) for weight in grid)
    assert fit.converged


def test_an_open_template_with_inputs(tmp_path):
    truth = hk.LinearGaussian(0.8, 1, [[1], [-2]], [0.5, 1], transition_input=2, inputs="u", columns=["a", "b"])
    table = truth.simulate(pl.DataFrame({"u": np.random.default_rng(0).normal(size=400)}), rng=1).observations
    fit = hk.fit(table, hk.LinearGaussian(observation=hk.fixed([[1], [None]]), transition_input=None, inputs="u"))
    assert fit.loglik > truth.loglik(table)
    assert fit.model.columns == ("a", "b")
    estimate = fit.stat(lambda m: [m.transition.item(), m.transition_input.item(), m.observation[1, 0]])
    assert_allclose((estimate.mean - [0.8, 2, -2]) / estimate.sd, 0, atol=3)
    hk.save(fit.model, tmp_path / "model.json")
    assert hk.load(tmp_path / "model.json") == fit.model
    again = fit.model.simulated_like(table, np.random.default_rng(0))
    assert fit.model.loglik(again) == pytest.approx(fit.loglik, rel=0.05)
    assert (again.column("u") == table["u"].to_numpy()).all()


def test_the_regimes_of_a_target_are_learnt():
    truth = manoeuvring_target()
    y = truth.simulate(1500, rng=0).observations
    fit = hk.fit(y, manoeuvring_target(0.1, 1, 3, (0.8, 0.8), shared="observation_cov"))
    calm, turning = fit.model.systems
    assert fit.converged and fit.loglik > truth.loglik(y)
    assert calm.observation_cov == turning.observation_cov
    found = calm.transition_cov[1, 1], turning.transition_cov[1, 1], calm.observation_cov.item()
    assert found == pytest.approx((0.01, 4, 1), rel=0.5)
    assert fit.n_params == 6


@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
def test_cautions():
    level, y = hk.LinearGaussian(hk.fixed(1), 1, hk.fixed(1), 1), np.random.default_rng(0).normal(size=30)
    assert not list(level.cautions(y))
    assert "shrunk to nothing" in next(hk.fit(np.ones(20), level).model.cautions(np.ones(20)))
    assert "no set scale" in next(hk.LinearGaussian(1, 1, 1, 1).cautions(y))


def test_a_prior_on_a_covariance():
    y = np.random.default_rng(0).normal(size=20)
    noise = hk.prior(1, inverse_wishart=(5, [[3.0]]))
    fit = hk.fit(y, hk.LinearGaussian(0, 0, hk.fixed(1), noise, start_cov=0))
    assert fit.model.observation_cov.item() == pytest.approx((y @ y + 3) / (20 + 5 + 2), rel=1e-4)
