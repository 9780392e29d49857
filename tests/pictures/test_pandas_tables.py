"""Pictures of pandas tables that hold several sequences."""

import numpy as np
import pandas as pd
import pytest

import hmmkit as hk

MODEL = hk.HMM(hk.Markov([[0.9, 0.1], [0.1, 0.9]]), {"log_return(close)": hk.Normal([0, 0], [0.01, 0.03])})
TABLE = pd.DataFrame(
    {"id": np.repeat(["a", "b"], 40), "close": 100 * np.exp(np.random.default_rng(0).normal(0, 0.02, 80).cumsum())}
)


def test_the_report_forecasts_the_first_sequence(tmp_path):
    hk.report(MODEL, tmp_path / "report.html", data=hk.Sequences(TABLE, by="id"))
    assert "A forecast from the last row" in (tmp_path / "report.html").read_text()


def test_a_price_is_shaded_by_the_states_of_its_returns():
    data = hk.Sequences(TABLE, by="id")
    ax = hk.plot.shaded(MODEL, data, column="close", sequence="b")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), TABLE["close"][40:])
    with pytest.raises(hk.DataError, match="'open'"):
        hk.plot.shaded(MODEL, data, column="open")
