import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from live_cases import CASES, P2, P3, case, normal, table, whole
from scipy import stats

import hmmkit as hk
from hmmkit.models.forecast import ends


def options(model, steps):
    future = table(5)[:steps].with_columns(pl.col("t") + 1000)
    return {"future": future} if model.chain.covariate_names() or model.emission.covariate_names() else {}


def test_the_next_state_is_not_a_row_of_the_transition_matrix():
    model = hk.HMM(hk.Markov([[0.9, 0.1], [0.1, 0.9]]), hk.Categorical([[0.6, 0.4], [0.4, 0.6]]))
    ahead = model.forecast([0, 0, 1], 1)
    assert ahead.states[0] == pytest.approx([0.533, 0.467], abs=5e-4)
    ratios = [np.exp(model.loglik([0, 0, 1, symbol]) - model.loglik([0, 0, 1])) for symbol in ahead.symbols]
    assert ahead.probabilities[0] == pytest.approx(ratios)
    assert ahead.mean == pytest.approx(ratios[1:])
    assert ahead.quantile([0.5, 0.51])[:, 0].tolist() == [0, 1]


def test_earthquakes(shared_data):
    quakes = hk.Sequences(pl.read_csv(shared_data / "earthquakes.csv"), time="year")
    fit = hk.fit(quakes, hk.Markov(3, start="stationary"), emission=hk.Poisson())
    ahead = fit.model.forecast(quakes, 30)
    assert ahead.times[[0, -1]].tolist() == [2007, 2036]
    states = ahead.states[:, np.argsort(fit.model.emission.rate)]
    np.testing.assert_allclose(states[[0, -1]], [[0.951, 0.028, 0.021], [0.482, 0.373, 0.145]], atol=5e-4)
    assert ahead.mean[[0, -1]] == pytest.approx([13.679, 17.999], abs=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_states_are_the_filter_through_blank_rows_and_a_stream_agrees(name):
    model, rows, time = case(name)
    given = options(model, 5) | ({} if time is None else {"times": 1000 + table(5)["t"][:5]})
    ahead = model.forecast(whole(rows, time), 5, **given)
    if isinstance(rows, pl.DataFrame):
        blank = (
            table(5)[:5]
            .with_columns(pl.col("t") + 1000)
            .select("x", "t", *model.chain.covariate_names() * (name == "controlled"))
        )
        longer = pl.concat([rows, blank], how="diagonal")
    else:
        longer = np.concatenate([rows, np.full((5, *rows.shape[1:]), None)])
    np.testing.assert_allclose(ahead.states, np.asarray(model.filter(whole(longer, time)))[-5:], atol=1e-12)
    live = model.stream(time=time)
    live.extend(rows)
    found, expected = live.forecast(5, **given).table([0.1]), ahead.table([0.1])
    for column in expected.columns:
        assert found[column].to_list() == pytest.approx(expected[column].to_list(), abs=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_draws_agree_with_the_states_means_and_quantiles(name):
    model, rows, time = case(name)
    given = options(model, 3) | ({} if time is None else {"times": 1000 + table(5)["t"][:3]})
    whole_forecast, count = model.forecast(whole(rows, time), 3, **given), 20_000
    for column in whole_forecast.columns:
        ahead = whole_forecast[column]
        states, drawn = ahead.simulate(count, rng=1)
        np.testing.assert_allclose((states[:, :, None] == np.array(model.states)).mean(0), ahead.states, atol=0.015)
        if ahead.symbols is not None:
            np.testing.assert_allclose((drawn[:, :, None] == ahead.symbols).mean(0), ahead.probabilities, atol=0.015)
            continue
        if column == "turn":
            assert (abs(np.sin(drawn - ahead.mean).mean(0)) < 0.03).all()
            assert (np.cos(drawn - ahead.mean).mean(0) > 0).all()
        else:
            assert (abs(drawn.mean(0) - ahead.mean) < 4.5 * drawn.std(0) / count**0.5).all()
        for q in (0.1, 0.7):
            assert ((drawn < ahead.quantile(q)).mean(0) < q + 0.02).all()
            assert ((drawn <= ahead.quantile(q)).mean(0) > q - 0.02).all()


@pytest.mark.parametrize("q", [1e-9, 0.05, 0.5, 0.999])
def test_quantiles_are_those_of_the_mixture(q):
    ahead = hk.HMM(hk.Markov(P2), hk.Normal([0, 1e4], [1e-3, 50])).forecast([0.0], 4)
    reached = (ahead.states * stats.norm.cdf(ahead.quantile(q)[:, None], [0, 1e4], [1e-3, 50])).sum(1)
    np.testing.assert_allclose(reached, q, rtol=1e-8)
    ahead = hk.HMM(hk.Markov(P2), hk.Poisson([3, 400])).forecast([2], 4)
    reached = ahead.states @ stats.poisson.cdf(np.arange(600), [[3], [400]])
    np.testing.assert_array_equal(ahead.quantile(q), (reached < q).sum(1))


@pytest.mark.parametrize("deviations", [False, True])
def test_the_mean_of_an_autoregression_is_the_sum_over_paths(deviations):
    constant, slope, y = np.array([0.0, 3.0]), np.array([0.9, -0.4]), [0.5, 2.0, 1.0]
    model = hk.HMM(hk.Markov(P2), hk.Autoregression(1, constant, slope[:, None], [1, 2], deviations=deviations))
    expected, last = np.zeros(4), model.filter(y)[-1]
    for path in itertools.product(range(2), repeat=5):
        value, weight = y[-1], last[path[0]] * np.prod([P2[i][j] for i, j in itertools.pairwise(path)])
        for step, (i, j) in enumerate(itertools.pairwise(path)):
            value = constant[j] + slope[j] * (value - deviations * constant[i])
            expected[step] += weight * value
    np.testing.assert_allclose(model.forecast(y, 4).mean, expected, rtol=1e-12)


@pytest.mark.parametrize(("name", "count"), [("normal", 4000), ("autoregression", 150)])
def test_ninety_percent_intervals_cover_ninety_percent(name, count):
    model = case(name)[0]
    rng = np.random.default_rng(0)
    series = np.array([model.simulate(23, rng=rng).observations for _ in range(count)])
    found = model.forecast(list(series[:, :20]), 3).table([0.05, 0.95])
    truth = series[:, 20:].ravel()
    covered = ((found["5%"].to_numpy() < truth) & (truth < found["95%"].to_numpy())).reshape(count, 3).mean(0)
    np.testing.assert_allclose(covered, 0.9, atol=3 * (0.09 / count) ** 0.5)


def test_each_sequence_gets_its_own_forecast_and_dates():
    days = np.busday_offset("2024-01-01", np.arange(20))
    values = np.random.default_rng(0).normal(1, 2, 39)
    frame = pl.DataFrame({"id": (["b", "a"] * 20)[:39], "date": days.repeat(2)[:39], "y": values})
    model = hk.HMM(hk.Markov(P3), normal(3))
    ahead = model.forecast(hk.Sequences(frame, by="id", time="date"), 2)
    assert [own.id for own in ahead] == ["b", "a"]
    assert ahead.by_id["a"].times.astype(str).tolist() == ["2024-01-26", "2024-01-29"]
    alone = model.forecast(values[1::2], 2)
    np.testing.assert_allclose(ahead[1].quantile(0.3), alone.quantile(0.3))
    found = ahead.table()
    assert found.columns == ["id", "step", "time", "p(0)", "p(1)", "p(2)", "mean", "5%", "50%", "95%"]
    np.testing.assert_allclose(found["95%"][2:], alone.interval()[1])


def test_dates_in_a_pandas_index_continue_and_forecasts_pickle():
    series = pd.Series([0.0, 1, 2], pd.date_range("2024-01-31", periods=3, freq="ME"))
    ahead = pickle.loads(pickle.dumps(case("normal")[0].forecast(series, 2)))
    assert ahead.times.astype("M8[D]").astype(str).tolist() == ["2024-04-30", "2024-05-31"]
    np.testing.assert_allclose(ahead.mean, case("normal")[0].forecast([0.0, 1, 2], 2).mean)


def test_quantiles_near_the_edge_of_the_support():
    ahead = hk.HMM(hk.Markov(P2), hk.Beta([0.01, 0.9], [1, 1])).forecast([0.5], 1)
    low, middle, high = ahead.quantile([0.001, 0.5, 0.999])[:, 0]
    assert (low, high) == pytest.approx((0, 1), abs=1e-12)
    assert ahead.states[0] @ stats.beta.cdf(middle, [0.01, 0.9], [0.99, 0.1]) == pytest.approx(0.5)


@pytest.mark.parametrize("stay", [hk.Poisson([3, 8]), np.full((2, 5), 0.2), np.ones((2, 1))])
@pytest.mark.parametrize("start", [None, "stationary"])
def test_long_semi_markov_data_end_where_a_stream_does(stay, start, monkeypatch):
    model = hk.HMM(hk.SemiMarkov(1 - np.eye(2), stay, start), normal())
    rows, live = model.simulate(2500, rng=0).observations, model.stream()
    live.extend(rows)
    monkeypatch.setattr(ends, "Filters", None)
    ahead = model.forecast([rows, rows[:2100]], 30)[0]
    np.testing.assert_allclose(ahead.states, live.forecast(30).states, atol=1e-10)
    np.testing.assert_allclose(ahead.sample(5000, rng=0).mean(0), ahead.mean, atol=0.08)


def test_a_stream_with_no_rows_forecasts_from_the_start():
    model = hk.HMM(hk.Markov(P2, [1, 0]), normal())
    ahead = model.stream().forecast(2)
    np.testing.assert_allclose(ahead.states, [[1, 0], P2[0]])
    assert ahead.mean == pytest.approx([0, 0.15])
    assert not ahead.simulate(50, rng=0).states[:, 0].any()


def test_a_forecast_is_unmoved_by_later_rows():
    model, rows, _ = case("autoregression")
    live = model.stream()
    live.extend(rows)
    ahead = live.forecast(2)
    live.extend([9.0, 9.0])
    np.testing.assert_allclose(ahead.mean, model.forecast(rows, 2).mean)


def test_bad_requests():
    model, rows, _ = case("symbols")
    for steps in (0, 1.5, 10**12):
        with pytest.raises(hk.ModelError, match="steps"):
            model.forecast(rows, steps)
    with pytest.raises(hk.ModelError, match="not numbers"):
        model.forecast(rows, 1).quantile(0.5)
    ahead = case("normal")[0].forecast([0.0], 1)
    for q in (0, 1.0, 90, "x", np.nan):
        with pytest.raises(hk.ModelError, match="q must"):
            ahead.quantile(q)
    with pytest.raises(hk.DataError, match="missing"):
        case("autoregression")[0].forecast([None, 2.0, None], 1).sample(1)
    with pytest.raises(hk.DataError, match="row 1 is impossible"):
        hk.HMM(hk.Markov(np.eye(2)), hk.Categorical(np.eye(2))).forecast([0, 1], 1)
