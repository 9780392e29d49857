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
    assert hk.Sequences(table, time=False).order is hk.Sequences(table.iloc[[0, 1, 3, 2]]).order is None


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
    with pytest.warns(hk.FitWarning, match="2 values of 'ID' were fitted as one sequence"):
        joined = hk.fit(animals, 1, **options)
    assert hk.fit(hk.Sequences(mixed, by=False), 1, **options).loglik == joined.loglik
