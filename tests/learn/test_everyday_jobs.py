"""Ordinary jobs, done the way that people with pandas tables and textbooks do them."""

import numpy as np
import pandas as pd
import pytest

import hmmkit as hk

CHAIN = hk.Markov([[0.95, 0.05], [0.1, 0.9]])


def test_directions_near_pi_average_to_pi():
    truth = hk.HMM(CHAIN, hk.VonMises([np.pi, 0], [3, 3]))
    fit = hk.fit(truth.simulate(400, rng=0).observations, truth)
    for found in fit.bootstrap(12, rng=0).stat("mean"), hk.sample_posterior(fit, draws=300, chains=1).stat("mean"):
        np.testing.assert_allclose(found.mean, fit.model.emission.mean, atol=0.06)
        np.testing.assert_allclose(found.sd, fit.stat("mean").sd, rtol=0.6)


@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
@pytest.mark.parametrize("relabel", [True, False])
def test_a_vague_direction_stays_on_one_turn(relabel):
    angles = np.random.default_rng(0).uniform(-np.pi, np.pi, 40)
    post = hk.sample_posterior(angles, 1, emission=hk.VonMises(), draws=100, chains=1, relabel=relabel)
    assert 2 < np.abs(post.samples["mean"] - post.model.emission.mean).max() <= np.pi


def test_chains_that_model_different_columns_are_not_compared():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["y", "water"])
    with pytest.raises(hk.ModelError, match="different columns"):
        hk.select(table, [1, hk.InputDriven(2, "~ water")])


def test_an_inflated_family_keeps_its_parameters_names():
    model = hk.HMM(CHAIN, {"step": hk.ZeroInflated(hk.Gamma([1, 9], [1, 3]), zero=[0.2, 0.1])})
    fit = hk.fit(model.simulate(200, rng=0).observations, model)
    np.testing.assert_array_equal(fit.stat("step.mean").mean, fit.model.emission["step"].family.mean)


def test_a_stream_takes_a_table_of_one_row():
    model = hk.HMM(CHAIN, {"a": hk.Normal([0, 1], 1), "b": hk.Normal([0, -3], 1)})
    table, live = pd.DataFrame({"b": [-2.0, 0.5], "a": [1.0, 0.2]}), model.stream()
    np.testing.assert_allclose([live.update(table.iloc[[row]]) for row in (0, 1)], model.filter(table))
    with pytest.raises(hk.DataError, match="extend"):
        live.update(table)


def test_forecasts_and_observed_chains_print_as_tables():
    assert "p(1)" in str(hk.HMM(CHAIN, hk.Poisson([1, 5])).forecast([1, 2], 2))
    lines = str(hk.fit_chain("aabaab")).splitlines()
    assert lines[0] == "Markov chain of 2 states, fitted to 5 moves" and ["a", "0.5000", "0.5000"] in map(
        str.split, lines
    )


def test_dicts_of_dicts_are_read_by_their_keys():
    moves = {"well": {"ill": 0.3, "well": 0.7}, "ill": {"well": 0.4, "ill": 0.6}}
    signs = {"well": {"normal": 0.5, "cold": 0.5}, "ill": {"dizzy": 0.6, "cold": 0.3, "normal": 0.1}}
    expected = hk.HMM(
        hk.Markov([[0.7, 0.3], [0.4, 0.6]], [0.6, 0.4], states=["well", "ill"]),
        hk.Categorical([[0.5, 0.5, 0], [0.1, 0.3, 0.6]], symbols=["normal", "cold", "dizzy"]),
    )
    chain = hk.Markov(moves, {"ill": 0.4, "well": 0.6})
    assert hk.HMM(chain, hk.Categorical(signs)) == hk.HMM(chain, hk.Categorical(list(signs.values()))) == expected
    with pytest.raises(hk.ModelError, match="labelled"):
        hk.HMM(chain, hk.Categorical(dict(reversed(signs.items()))))
    with pytest.raises(hk.ModelError, match="'il'"):
        hk.Markov(moves | {"ill": {"il": 1}})


def test_a_count_of_decoded_rows_has_an_interval():
    x = hk.HMM(CHAIN, hk.Normal([0, 2], 1)).simulate(300, rng=0).observations
    fit = hk.fit(x, 1, emission=hk.Normal())
    found = fit.stat(lambda m: [(x < m.emission.mean[0]).sum(), m.emission.mean[0], m.n_states])
    means = np.random.default_rng(1).normal(x.mean(), x.std() / 300**0.5, 20_000)
    counts = np.searchsorted(np.sort(x), means)
    np.testing.assert_allclose(found.sd, [counts.std(), means.std(), 0], rtol=0.05)
    np.testing.assert_allclose([found.low[0], found.high[0]], np.quantile(counts, [0.025, 0.975]), atol=1.5)
    with pytest.raises(hk.ModelError, match="array of numbers"):
        fit.stat(lambda m: {"mean": m.emission.mean})


def test_a_posterior_forecasts_each_of_several_sequences():
    model = hk.HMM(hk.Markov([[0.99, 0.01], [0.01, 0.99]]), hk.Poisson([1, 50]))
    data = [model.emission.draw(np.full(60, state), np.random.default_rng(0)) for state in (0, 1)]
    low, high = hk.sample_posterior(data, model, draws=200, chains=1).forecast(data, 2, 30, rng=0)
    assert low.shape == high.shape == (30, 2) and np.median(low) < 5 < 40 < np.median(high)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "America/New_York"])
def test_a_daily_forecast_keeps_local_dates(zone):
    returns = pd.Series(0.0, pd.bdate_range("2024-02-01", "2024-03-29", tz=zone))
    times = hk.HMM(CHAIN, hk.Normal(0, [1, 2])).forecast(returns, 2).times
    np.testing.assert_array_equal(times, np.array(["2024-04-01", "2024-04-02"], "M8[D]"))


def test_a_parameter_needs_its_column_only_if_it_is_ambiguous():
    model = hk.HMM(CHAIN, {"a": hk.Normal([0, 5], 1), "b": hk.Normal([0, 5], 1), "n": hk.Poisson([1, 5])})
    fit = hk.fit(model.simulate(100, rng=0).observations, model)
    np.testing.assert_array_equal(fit.stat("rate"), fit.stat("n.rate"))
    with pytest.raises(hk.ModelError, match=r"a\.mean"):
        fit.stat("mean")


def test_a_summary_lists_only_the_odds_of_leaving():
    truth = hk.HMM(hk.InputDriven([[[0, 0], [-2, 1]], [[-1, -1], [0, 0]]], "~ x"), {"y": hk.Poisson([1, 8])})
    table = truth.simulate(pd.DataFrame({"x": np.linspace(-1, 1, 200)}), rng=0).observations
    names = [row.parameter for row in hk.fit(table, truth).summary().rows if "coefficients" in row.parameter]
    assert names == [f"coefficients[{move}, {term}]" for move in ("0, 1", "1, 0") for term in ("Intercept", "x")]


@pytest.mark.parametrize(
    "use", [lambda m, rows: m.stream().extend(rows), lambda m, rows: hk.OnlineEM(m).extend(rows), hk.plot.shaded]
)
def test_interleaved_tickers_are_not_run_as_one(use):
    days = pd.date_range("2024-01-01", periods=20).repeat(2)
    table = pd.DataFrame({"date": days, "ticker": ["a", "b"] * 20, "close": np.tile([10.0, 500], 20)})
    model = hk.HMM(CHAIN, {"log_return(close)": hk.Normal(0, [0.01, 0.03])})
    with pytest.raises(hk.DataError, match="several sequences"):
        use(model, table)
    use(model, hk.Sequences(table, by=False))


def test_a_selection_shows_the_families_chosen():
    counts = pd.DataFrame({"calls": np.random.default_rng(0).poisson(20, 80)})
    assert "Column 'calls': Poisson" in str(hk.select(counts, [1]))
