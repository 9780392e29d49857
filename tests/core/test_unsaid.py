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


LEVEL = hk.HMM(CHAIN, hk.Normal([99, 105], 2), "x")
SHUFFLED = np.random.default_rng(0).permutation(DAYS)
AUTUMN = pd.date_range("2020-10-25", periods=40, freq="10min", tz="Europe/Paris")
HONEST = {
    "clock": {"date": DAYS[:10].repeat(4), "at": ["9:30", "10:00", "10:30", "11:00"] * 10},
    "shifts": {"date": DAYS[:20].repeat(2), "shift": ["early", "late"] * 20},
    "events": {"date": DAYS[:20].repeat(2), "page": [f"/{n % 13}" for n in range(40)]},
    "births": {"birth_date": SHUFFLED},
    "other dates rise": {"created": DAYS, "ship_date": SHUFFLED},
    "other dates fall": {"created": DAYS, "ship_date": DAYS[::-1]},
    "numbers rise": {"timestamp": np.arange(40.0), "ship_date": SHUFFLED},
    "zoned": {"time": AUTUMN},
    "local": {"time": AUTUMN.tz_localize(None)},
    "offsets": {"time": [time.isoformat() for time in AUTUMN]},
    "vectors": {"times": [np.ones(2)] * 40},
}


@pytest.mark.parametrize("name", HONEST)
def test_one_sequence_in_order_is_taken_as_it_lies(name):
    table = pd.DataFrame(HONEST[name] | {"x": PRICES.values})
    for data in (table, pl.from_pandas(table)):
        assert LEVEL.loglik(data) == pytest.approx(LEVEL.loglik(PRICES.values), rel=1e-12)


def test_hours_in_an_index_and_dates_in_seconds_are_taken():
    index = pd.MultiIndex.from_product([DAYS[:10], range(4)], names=["date", "hour"])
    for data in (pd.DataFrame({"x": PRICES.values}, index), {"date": DAYS.values.astype("M8[s]"), "x": PRICES.values}):
        assert LEVEL.loglik(data) == pytest.approx(LEVEL.loglik(PRICES.values), rel=1e-12)


def test_newest_first_with_ties_is_told_to_reverse():
    with pytest.raises(hk.DataError, match=r"run backwards, with ties.*reverse the table"):
        LEVEL.loglik(pd.DataFrame({"date": DAYS[:20].repeat(2), "x": PRICES.values})[::-1])


def test_a_stream_reads_a_table_as_a_query_does():
    mixed = pd.DataFrame({"n": np.arange(40) // 2, "ticker": ["A", "B"] * 20, "x": PRICES.values})
    with pytest.raises(hk.DataError, match="Open the stream with by='ticker'"):
        LEVEL.stream(time="n").extend(mixed)
    np.testing.assert_allclose(LEVEL.stream(time="n").extend(hk.Sequences(mixed, by=False)), LEVEL.filter(PRICES))
    (live := LEVEL.stream(time="n", step=False)).extend(mixed[:1])
    np.testing.assert_allclose(live.extend(mixed[1:5]), LEVEL.filter(PRICES)[1:5])
    newest_first = PRICES.to_frame("x")[::-1]
    np.testing.assert_allclose(LEVEL.stream().extend(newest_first), LEVEL.filter(PRICES)[::-1])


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


def test_long_symbols_can_be_fitted():
    pages = [f"https://example.org/page/{n}" for n in range(12)]
    with pytest.raises(hk.DataError, match=r"Categorical\(symbols="):
        hk.fit(pages, 1)
    visits, labelled = [pages[:6], pages[6:]], hk.Sequences(pages, labels=["in"] * 12)
    for fit in (hk.fit(pages, 1, emission=hk.Categorical(symbols=pages)), hk.fit(visits, 1), hk.fit(labelled)):
        assert fit.loglik == pytest.approx(-12 * np.log(12))


def test_labels_for_each_sequence():
    model, rows = (
        hk.HMM(hk.Markov([[0.9, 0.1], [0.4, 0.6]], states="+-"), hk.Normal([0, 1], 1)),
        [np.ones(3), np.ones(2)],
    )
    for labels in (["+-+", "--"], [tuple("+-+"), ["-", "-"]]):
        assert "".join(np.concatenate(model.viterbi(hk.Sequences(rows, labels=labels)))) == "+-+--"
    known = model.loglik(hk.Sequences(rows[0], labels="+-+"))
    assert model.loglik(hk.Sequences(rows, labels=["+-+", None])) == pytest.approx(known + model.loglik(rows[1]))
    with pytest.raises(hk.DataError, match="labels has 2 values for sequence 0, which has 3 rows"):
        hk.Sequences(rows, labels=[["+", "-"], ["+", "-", "-"]])
    with pytest.raises(hk.DataError, match="labels has 1 values"):
        hk.Sequences({"x": rows[0], "tag": list("+-+")}, labels=["tag"])
