"""Tables whose order or ids the user has not named are not misread."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hmmkit as hk

CHAIN = hk.Markov([[0.9, 0.1], [0.4, 0.6]], start=[1, 0])
RETURNS = hk.HMM(CHAIN, hk.Normal([0.01, -0.02], [0.01, 0.02]), columns="log_return(Close)")
DAYS = pd.bdate_range("2024-01-01", periods=40)
PRICES = pd.Series(100 * np.exp(np.random.default_rng(0).normal(0, 0.02, 40).cumsum()), DAYS, name="Close")
EXPECTED = RETURNS.smooth({"Close": PRICES.to_numpy()}).to_numpy()


def test_newest_first_is_run_forwards():
    table = PRICES.rename_axis("Date").reset_index()[::-1]
    as_text = table.astype({"Date": str})
    for data in (PRICES[::-1], PRICES[::-1].to_frame(), table, as_text, pl.from_pandas(as_text), pa.table(table)):
        np.testing.assert_allclose(np.asarray(RETURNS.smooth(data)), EXPECTED[::-1])
    np.testing.assert_allclose(RETURNS.smooth([table, table])[1], EXPECTED[::-1])
    both = pd.concat([table.assign(id=1), table.assign(id=2)])
    np.testing.assert_allclose(RETURNS.smooth(hk.Sequences(both, by="id"))[40:], EXPECTED[::-1])
    assert hk.Sequences(table, time=False).order is None


def test_a_model_of_returns_needs_to_know_what_it_is_given():
    returns = np.log(PRICES).diff().rename("log_return(Close)")
    for data in (PRICES, returns, returns.to_numpy(), pl.from_pandas(PRICES)):
        np.testing.assert_allclose(np.asarray(RETURNS.smooth(data)), EXPECTED)
    for data in (PRICES.to_numpy(), PRICES.rename("x")):
        with pytest.raises(hk.DataError, match="could be that or 'Close' itself"):
            RETURNS.viterbi(data)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_fit_does_not_join_sequences_unasked(table):
    options = {"emission": hk.Normal(), "columns": "x"}
    mixed = table({"date": np.repeat(DAYS[:20].astype(str), 2).tolist(), "ticker": ["A", "B"] * 20, "x": PRICES.values})
    with pytest.raises(hk.DataError, match="each 'ticker' at each 'date'"):
        hk.fit(mixed, 1, **options)
    animals = table({"ID": np.repeat([7, 8], 20), "x": PRICES.values})
    with pytest.warns(hk.FitWarning, match="2 values of 'ID' were taken as one sequence"):
        joined = hk.fit(animals, 1, **options)
    assert hk.fit(hk.Sequences(mixed, by=False), 1, **options).loglik == joined.loglik
    with pytest.raises(hk.DataError, match="each 'ticker' at each 'date'"):
        joined.model.filter(mixed)
    with pytest.raises(hk.DataError, match="each 'ticker' at each 'date'"):
        joined.model.filter(hk.Sequences(mixed, time=False))
    with pytest.warns(hk.FitWarning, match="2 values of 'ID'"):
        joined.model.viterbi(animals)


@pytest.mark.parametrize("names", [["Date", "Ticker"], [None, None]])
def test_the_levels_of_an_index_show_several_sequences(names):
    stacked = pd.DataFrame({"A": PRICES, "B": PRICES * 2}).stack().rename("Close").rename_axis(names)
    time, by = names[0] or "level_0", names[1] or "level_1"
    for data in (stacked, stacked.to_frame(), stacked.sort_index(level=1).to_frame()):
        for call in (RETURNS.loglik, lambda data: hk.fit(data, 2)):
            with pytest.raises(hk.DataError, match=f"each '{by}' at each '{time}'"):
                call(data)
    np.testing.assert_allclose(RETURNS.smooth(hk.Sequences(stacked.to_frame(), by=by, time=time))[::2], EXPECTED)


def test_dates_in_no_order_are_refused():
    days = pd.date_range("2000-01-01", periods=4000)
    table = pd.DataFrame({"date": days, "x": 0.0})
    shuffled, swapped = table.sample(frac=1, random_state=0), pd.concat([table[3000:], table[:3000]])
    for data in (shuffled, swapped, pl.from_pandas(shuffled.astype({"date": str})), shuffled.set_index("date")["x"]):
        with pytest.raises(hk.DataError, match="back and forth"):
            hk.Sequences(data)
    with pytest.raises(hk.DataError, match="back and forth"):
        hk.Sequences(shuffled.assign(id=1), by="id")
    assert hk.Sequences(shuffled, time=False).order is hk.Sequences(shuffled.assign(time=days)).order is None


@pytest.mark.parametrize("emission", [None, hk.StudentT()])
def test_prices_are_modelled_alike_in_every_form(emission):
    prices = pd.Series(100 * np.exp(np.random.default_rng(0).normal(0, 0.02, 300).cumsum()), name="Close")
    wanted = hk.fit(prices.to_frame(), 1, emission=emission)
    assert wanted.model.columns == ("log_return(Close)",)
    for series in (prices, pl.from_pandas(prices)):
        model = hk.fit(series, 1, emission=emission).model
        assert model == wanted.model and model.loglik(series) == pytest.approx(wanted.loglik)


def test_sequences_are_not_taken_for_symbols():
    rows = np.random.default_rng(0).integers(0, 4, (12, 30)).tolist()
    with pytest.raises(hk.DataError, match=r"np\.array\(row\)"):
        hk.fit(rows, 2, emission=hk.Categorical())
    with pytest.raises(hk.DataError, match=r"list\(text\)"):
        hk.fit(["".join(map(str, row)).replace("0", "A") for row in rows], 2)
    assert hk.fit(hk.Sequences("ACGA" * 5, labels="+--+" * 5)).model.states == ("+", "-")
