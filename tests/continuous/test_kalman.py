import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joint_normal import posterior, random_system
from numpy.testing import assert_allclose

import hmmkit as hk
from hmmkit.models.kalman import sweep

LEVEL = hk.LinearGaussian(transition=1, transition_cov=1469.1, observation=1, observation_cov=15099)
TREND = {"transition": [[1, 1], [0, 1]], "observation": [1, 0]}


def with_gaps(model, length, rng, share=0.25):
    y = model.simulate(length, rng=rng).observations.reshape(length, -1)
    y[rng.random(y.shape) < share] = np.nan
    return y


def check(model, y, tolerance=1e-8):
    loglik, mean, cov = posterior([model] * len(y), y)
    smoothed, filtered = model.smooth(y), model.filter(y)
    assert model.loglik(y) == pytest.approx(loglik, abs=tolerance)
    assert_allclose(smoothed.mean, mean, atol=tolerance)
    assert_allclose(smoothed.cov, np.einsum("titj->tij", cov), atol=tolerance)
    _, mean, cov = posterior([model] * (len(y) - 1), y[:-1])
    assert_allclose(filtered.mean[-2], mean[-1], atol=tolerance)
    assert_allclose(filtered.cov[-2], cov[-1, :, -1], atol=tolerance)


def test_nile(shared_data):
    y = pl.read_csv(shared_data / "nile.csv")["volume"].to_numpy()
    wide = hk.LinearGaussian(1, 1469.1, 1, 15099, start_mean=0, start_cov=1e7)
    assert wide.loglik(y) == pytest.approx(-641.5856, abs=1e-4)
    assert LEVEL.loglik(y) == pytest.approx(-632.5456, abs=1e-4)
    last = LEVEL.filter(y)
    assert (last.mean[-1, 0], last.cov[-1, 0, 0]) == pytest.approx((798.370293, 4032.157942))
    fit = hk.fit(y, hk.LinearGaussian(transition=hk.fixed(1), observation=hk.fixed(1)))
    assert (fit.model.observation_cov.item(), fit.model.transition_cov.item()) == pytest.approx(
        (15099, 1469.1), rel=1e-3
    )
    assert (fit.n_params, fit.converged) == (2, True)


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 5), st.integers(1, 6), st.sampled_from([0, 0.3]))
def test_against_one_joint_normal(seed, n, p, rank, gaps):
    rng = np.random.default_rng(seed)
    model = random_system(rng, n, p, rank)
    check(model, with_gaps(model, 12, rng, gaps))


@pytest.mark.parametrize("start_cov", ["diffuse", [np.inf, 2, np.inf], [0, np.inf, 1]])
@pytest.mark.parametrize("p", [1, 2, 4])
def test_diffuse_starts(start_cov, p):
    rng = np.random.default_rng(p)
    model = random_system(rng, 3, p, start_cov=start_cov)
    check(model, with_gaps(model, 14, rng))


def test_the_steady_state_and_blocks_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    model = random_system(rng, 2, 2)
    y = model.simulate(300, rng=0).observations
    y[[100, 180, 181], [0, 0, 1]] = y[200:, 1] = np.nan
    check(model, y, 1e-10)
    slope = model.prepare(y).expect(model)[1][1].slope
    monkeypatch.setattr(sweep, "block_rows", lambda n, p: 7)
    check(model, y, 1e-10)
    assert_allclose(model.prepare(y).expect(model)[1][1].slope, slope, rtol=1e-10)


def test_against_statsmodels_on_a_long_series_with_gaps():
    from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

    rng = np.random.default_rng(1)
    model = random_system(rng, 5, 3)
    y = with_gaps(model, 5000, rng)
    peer = KalmanSmoother(3, 5, tolerance=0)
    peer.bind(y.copy())
    peer["transition"], peer["state_cov"], peer["selection"] = model.transition, model.transition_cov, np.eye(5)
    peer["design"], peer["obs_cov"] = model.observation, model.observation_cov
    peer["state_intercept"], peer["obs_intercept"] = model.transition_offset, model.observation_offset
    peer.initialize_known(model.start_mean.copy(), model.start_cov.copy())
    truth = peer.smooth()
    assert_allclose(model.loglik(y, per="step"), truth.llf_obs, atol=1e-10)
    assert_allclose(model.filter(y).mean, truth.filtered_state.T, atol=1e-10)
    assert_allclose(model.filter(y).cov, truth.filtered_state_cov.T, atol=1e-10)
    assert_allclose(model.smooth(y).mean, truth.smoothed_state.T, atol=1e-10)
    assert_allclose(model.smooth(y).cov, truth.smoothed_state_cov.T, atol=1e-10)
    whole = ~np.isnan(y).any(1)
    assert_allclose(model.residuals(y)[whole], truth.standardized_forecasts_error.T[whole], atol=1e-9)


def test_a_very_wide_start_keeps_its_digits():
    """A straight line, whose exact posterior is least squares in fractions."""
    y, noise, width = np.arange(20.0) % 3, Fraction(1, 10**8), 10**16
    a, b, c = (sum(t**power for t in range(20)) / noise for power in range(3))
    a, c = a + Fraction(1, width), c + Fraction(1, width)
    truth = np.array([[c, -b], [-b, a]]) / (a * c - b * b)
    model = hk.LinearGaussian(**TREND, transition_cov=0, observation_cov=1e-8, start_cov=1e16)
    assert_allclose(model.smooth(y).cov[0], truth.astype(float), rtol=1e-9)


def test_a_moving_average_has_no_observation_noise():
    model = hk.LinearGaussian([[0, 0], [1, 0]], [1, 0], [1, 0.6], 0, start_cov=1)
    check(model, model.simulate(150, rng=0).observations[:, None], 1e-10)


def test_values_that_others_imply():
    twice = hk.LinearGaussian(1, 1, [[1], [3]], 0, start_cov=1)
    y = np.array([0.1, 0.7, -0.2])
    assert twice.loglik(np.c_[y, 3 * y]) == pytest.approx(hk.LinearGaussian(1, 1, 1, 0, start_cov=1).loglik(y))
    wrong = np.c_[y, 3 * y + [0, 1e-3, 0]]
    assert twice.loglik(wrong) == -np.inf
    with pytest.raises(hk.DataError, match="row 1 is impossible"):
        twice.smooth(wrong)


def test_states_that_stay_diffuse():
    model = hk.LinearGaussian(**TREND, transition_cov=1, observation_cov=2)
    assert_allclose(model.filter([5.0, 6.0]).sd ** 2, [[2, np.inf], [2, 6]])
    assert_allclose(model.smooth([5.0]).sd ** 2, [[2, np.inf]])
    forgotten = hk.LinearGaussian([1, 0], 1, [1, 0], 1).smooth([1.0, 2.0, 3.0])
    assert forgotten.sd[:, 1].tolist() == [np.inf, 1, 1]
    for query in (model.forecast, model.sample_paths):
        with pytest.raises(hk.DataError, match="pin down"):
            query([5.0], 3)


def test_posterior_draws():
    rng = np.random.default_rng(2)
    model = random_system(rng, 2, 1, 1, start_cov=[np.inf, 1])
    y = with_gaps(model, 6, rng)
    _, mean, cov = posterior([model] * 6, y)
    paths, cov = model.sample_paths([y, y], 40_000, rng=0)[0].reshape(40_000, -1), cov.reshape(12, 12)
    sd = np.sqrt(cov.diagonal())
    assert_allclose((paths.mean(0) - mean.ravel()) / sd, 0, atol=0.02)
    assert_allclose((np.cov(paths.T) - cov) / sd / sd[:, None], 0, atol=0.03)


def driven(rng):
    weights = {"transition_input": rng.normal(size=(2, 1)), "observation_input": rng.normal(size=(2, 1))}
    model = random_system(rng, 2, 2, inputs="u", columns=["a", "b"], states=["x", "v"], **weights)
    return model, model.simulate(pd.DataFrame({"u": rng.normal(size=10)}), rng=0).observations


def test_inputs_and_forecasts():
    model, table = driven(np.random.default_rng(3))
    y = table[["a", "b"]].to_numpy().copy()
    y[7:] = np.nan
    loglik, mean, cov = posterior([model] * 10, y, table[["u"]].to_numpy())
    assert model.loglik(table[:7]) == pytest.approx(loglik)
    ahead = pickle.loads(pickle.dumps(model.forecast(table[:7], 3, future=table[7:])))
    assert_allclose(ahead.states.mean, mean[7:])
    assert_allclose(ahead.states.cov, np.einsum("titj->tij", cov)[7:])
    draws = ahead.sample(40_000, rng=0)
    assert_allclose((draws.mean(0) - ahead.mean) / ahead.sd, 0, atol=0.02)
    assert_allclose(ahead.table([0.9])["b 90%"], ahead.quantile(0.9)[:, 1])
    assert_allclose((draws < ahead.quantile(0.9)).mean(0), 0.9, atol=0.01)
    live = model.stream()
    for row in table[:7].to_dict("records"):
        live.update(row)
    assert live.loglik == pytest.approx(loglik)
    assert_allclose(live.forecast(3, future=table[7:]).mean, ahead.mean)
    by_position = model.with_values(inputs=(0,), columns=None)
    assert by_position.loglik(table[:7].to_numpy()) == pytest.approx(loglik)
    with pytest.raises(hk.DataError, match="future="):
        model.forecast(table, 3)
    with pytest.raises(hk.DataError, match="row 2, column 'u'"):
        model.loglik(table.assign(u=[0, 1, None, *range(7)]))


def test_forms_of_data():
    one, two = np.array([1.0, 4, np.nan, 2]) * 100, np.array([3.0, 5]) * 100
    each = [LEVEL.smooth(one), LEVEL.smooth(two)]
    assert_allclose(LEVEL.smooth([one, two])[1].cov, each[1].cov)
    assert_allclose(LEVEL.loglik([one, two], per="sequence"), [LEVEL.loglik(one), LEVEL.loglik(two)])
    table = pd.DataFrame(
        {"id": list("babaa"), "day": [2, 4, 1, 1, 2], "y": [500, 200, 300, 100, 400]}, index=list("vwxyz")
    )
    found = LEVEL.smooth(hk.Sequences(table, by="id", time="day", step=1))
    order = [(1, 1), (0, 3), (1, 0), (0, 0), (0, 1)]
    assert found.mean.index.tolist() == list("vwxyz")
    assert_allclose(found.mean, [each[s].mean[t] for s, t in order])
    assert_allclose(found.cov, [each[s].cov[t] for s, t in order])
    weighted = hk.Sequences([one, two], weights=[2, 0])
    assert LEVEL.loglik(weighted) == pytest.approx(2 * LEVEL.loglik(one))


def test_a_stream_equals_the_filter():
    rng = np.random.default_rng(4)
    model = random_system(rng, 3, 2, start_cov="diffuse")
    y, live = with_gaps(model, 700, rng), model.stream()
    live.update(y[0])
    live = pickle.loads(pickle.dumps(live))
    assert_allclose(live.extend(y[1:]).mean[5:], model.filter(y).mean[6:])
    assert live.loglik == pytest.approx(model.loglik(y))
    live = model.stream()
    assert_allclose([live.update(row).cov for row in y][6:], model.filter(y).cov[6:])


def test_a_refused_row_leaves_a_stream_as_it_was():
    model = hk.LinearGaussian(1, 1, [[1], [3]], 0, start_cov=1)
    live = model.stream()
    live.update([1.0, 3.0])
    with pytest.raises(hk.DataError, match="row 1 is impossible"):
        live.update([1.0, 2.0])
    live.update(None)
    live.update([2, 6])
    assert live.loglik == pytest.approx(model.loglik([[1, 3], [None, None], [2, 6]]))


def test_saving(tmp_path):
    rng = np.random.default_rng(5)
    for model in (LEVEL, driven(rng)[0], random_system(rng, 3, 1, 1, start_cov=[np.inf, 1, 0])):
        hk.save(model, tmp_path / "model.json")
        assert hk.load(tmp_path / "model.json") == model == pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition_cov": -1}, "transition_cov must be finite, with no negative"),
        ({"transition_cov": [[1, 2], [2, 1]]}, "transition_cov is not positive semi-definite"),
        ({"transition_cov": [[1, 0.5], [0, 1]]}, "not symmetric"),
        ({"observation": [[1, 0, 0]]}, r"observation has shape \(1, 3\)"),
        ({"start_mean": [1, 2, 3]}, "start_mean has shape"),
        ({"transition": [[1, np.inf], [0, 1]]}, "finite"),
        ({"start_cov": "wide"}, "diffuse"),
        ({"transition_input": [1, 1]}, "names no columns"),
        ({"inputs": "u"}, "needs transition_input"),
        ({"states": ["a", "a"]}, "distinct"),
        ({"n_states": 10**9}, "1 to 2,000"),
        ({"observation_cov": None}, "needs values for observation_cov"),
    ],
)
def test_bad_models(changes, message):
    with pytest.raises(hk.ModelError, match=message):
        hk.LinearGaussian(**TREND | {"transition_cov": 1, "observation_cov": 1} | changes).loglik([1.0])


@pytest.mark.parametrize(
    ("data", "message"),
    [([1, np.inf], "row 1.*not finite"), (["a"], "not a number"), (np.ones((3, 2)), "2 columns"), ([], "no rows")],
)
def test_bad_data(data, message):
    with pytest.raises(hk.DataError, match=message):
        LEVEL.smooth(data)


def test_an_overflow_is_an_error():
    with pytest.raises(hk.DataError, match="explosive"):
        hk.LinearGaussian(10, 1, 1, 1).loglik([1.0, *[None] * 400, 1.0])
