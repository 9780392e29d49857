"""Time columns: order, holes, calendars and columns of changes."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hmmkit as hk
from hmmkit.core.data.changes import default_name
from hmmkit.core.data.steps import as_step

MODEL = hk.HMM(hk.Markov([[0.8, 0.2], [0.3, 0.7]], start=[0.9, 0.1]), hk.Poisson([1, 5]))
CALENDARS = {
    "1": np.arange(1900, 1960),
    "0.1": np.arange(60) / 10,
    "1 day": pd.date_range("2024-02-20", periods=60, tz="Europe/London"),
    "1 working day": pd.bdate_range("2024-02-20", periods=60, tz="Asia/Tokyo"),
    "1 week": pd.date_range("2024-01-05", periods=60, freq="W-FRI"),
    "4 weeks": pd.date_range("2024-01-05", periods=60, freq="28D"),
    "30 days": pd.date_range("2023-01-01", periods=60, freq="30D"),
    "1 month": pd.date_range("2020-01-31", periods=60, freq="ME"),
    "3 months": pd.date_range("2000-01-01", periods=60, freq="QS"),
    "1 year": pd.date_range("1950-01-01", periods=60, freq="YS"),
    "15 minutes": pd.date_range("2024-03-30 20:00", periods=60, freq="15min"),
}


def filled(times, **options):
    return hk.Sequences.of(hk.Sequences(np.zeros(len(times)), time=times, **options))


@pytest.mark.parametrize("step", CALENDARS)
@given(st.sets(st.integers(1, 55), max_size=6), st.integers(0, 99))
def test_a_hole_is_as_many_missing_rows_as_it_has_steps(step, holes, seed):
    rng, times = np.random.default_rng(seed), CALENDARS[step]
    x = rng.poisson(3, 57).astype(float)
    x[list(holes)] = np.nan
    kept = rng.permutation(np.flatnonzero(~np.isnan(x)))
    data = hk.Sequences(pd.DataFrame({"t": times[kept], "x": x[kept]}), time="t")
    np.testing.assert_allclose(MODEL.smooth(data), MODEL.smooth(x)[kept])
    assert str(data.step).removesuffix(" (month ends)") == step
    found = np.concatenate([hk.Sequences.of(data).times, data.times_after(0, 3)])
    if isinstance(times, pd.DatetimeIndex):
        np.testing.assert_array_equal(found, times.tz_localize(None))
    else:
        np.testing.assert_allclose(found, times)


def test_each_sequence_has_its_own_week():
    weeks = {
        "stock": pd.bdate_range("2024-01-01", periods=40),
        "coin": pd.date_range("2024-01-01", periods=40),
        "gulf": pd.bdate_range("2024-01-01", periods=40, freq="C", weekmask="Sun Mon Tue Wed Thu"),
    }
    table = pd.concat(pd.DataFrame({"id": id_, "t": days.delete([5, 6]), "x": 0}) for id_, days in weeks.items())
    data = hk.Sequences.of(hk.Sequences(table.sort_values("t"), by="id", time="t"))
    assert np.diff(data.offsets).tolist() == [40, 40, 40]


@pytest.mark.parametrize("unit", ["D", "s"])
@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 260)), min_size=1, max_size=5), st.integers(0, 99))
def test_working_days_across_the_seams_of_threads(unit, spans, seed):
    rng, whole = np.random.default_rng(seed), [np.arange(first, first + n) for first, n in [*spans, (0, 40)]]
    kept = [days[(rng.random(len(days)) > rng.choice([0.005, 0.05])) | np.isin(days, days[[0, -1]])] for days in whole]
    whole_days, days = (np.busday_offset("1970-01-01", np.concatenate(parts)) for parts in (whole, kept))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hmmkit.core.data.copying.JOB_CELLS", 1)
        data = filled(days.astype(f"M8[{unit}]"), lengths=list(map(len, kept)))
    np.testing.assert_array_equal(data.times, whole_days)
    np.testing.assert_array_equal(
        np.isnan(data.sorted(np.zeros(len(days)))), ~np.concatenate(list(map(np.isin, whole, kept)))
    )
    assert np.diff(data.offsets).tolist() == list(map(len, whole))


@pytest.mark.parametrize("row", [0, 127, 128, 199, 200, 299])
@pytest.mark.parametrize("kind", ["M8[D]", "M8[h]", "f8"])
def test_a_missing_time_is_found_anywhere(row, kind, monkeypatch):
    monkeypatch.setattr("hmmkit.core.data.copying.JOB_CELLS", 1)
    times = np.arange(300).astype(kind)
    times[row] = None
    with pytest.raises(hk.DataError, match=f"row {row}, .*missing"):
        filled(times, lengths=[200, 99, 1])


def test_newest_first():
    assert filled([5, 4, 1, 9, 8], lengths=[3, 2]).order.tolist() == [2, 2, 2, 1, 0, 4, 3]


def test_jitter_and_daylight_saving_do_not_hide_or_make_holes():
    assert filled([0, 60.4, 119.8, 180.1, 360.3, 420, 479.7]).n_rows == 9
    hours = pd.date_range("2024-03-30", periods=72, freq="h", tz="Europe/Paris")
    for times in (hours, hours.astype(str)):
        assert hk.Sequences.of(hk.Sequences(pd.DataFrame({"t": times, "x": 0}), time="t")).n_rows == 72


def test_irregular_times_only_order_the_rows():
    data = filled(np.random.default_rng(0).exponential(size=200).cumsum())
    assert data.step is None and data.n_rows == 200 and data.times_after(0, 2) is None


def test_step_can_be_given_or_switched_off():
    assert filled([1, 2, 3, 6], step=False).n_rows == 4
    assert filled([0, 2, 4], step=1).n_rows == 5
    assert filled(["2024-01-04", "2024-01-05", "2024-01-08"], step=dt.timedelta(days=1)).n_rows == 5
    for times, step in (([1, 2], 0), (["2024-01-04"], 1), ([1, 2], "day")):
        with pytest.raises(hk.DataError, match="step must be"):
            filled(times, step=step)


def test_a_chain_that_uses_the_times_gets_the_rows_as_given():
    class Timed:
        uses_times = True

    assert hk.Sequences.of(filled([1, 2, 3, 6]), Timed()).times.tolist() == [1, 2, 3, 6]


def test_holes_carry_covariates_and_have_no_label():
    table = pl.DataFrame({"t": [4, 1, 2], "z": [30, 10, 20], "tag": ["c", "a", "b"]})
    data = hk.Sequences.of(hk.Sequences(table, time="t", labels="tag"))
    assert data.covariate("z").tolist() == [10, 20, 20, 30]
    np.testing.assert_array_equal(data.column("z"), [10, 20, np.nan, 30])
    assert [data.labels[0][code] for code in data.labels[1]] == ["a", "b", None, "c"]


def test_a_mistyped_time_is_refused_before_memory_runs_out():
    with pytest.raises(hk.DataError, match="row 4: the time jumps from 4 to 5000000000"):
        filled([1, 2, 3, 4, 5 * 10**9])


@pytest.mark.parametrize(
    "spell",
    [
        *(
            lambda day, form=form: day.strftime(form)
            for form in (
                *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y", "%B %d, %Y"),
                *("%a, %d %b %Y", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 12:00 AM", "%Y-%m-%d 00:00:00-05:00", "%d-%m-%y"),
            )
        ),
        lambda day: int(day.strftime("%Y%m%d")),
        lambda day: day,
    ],
)
def test_spellings_of_dates(spell):
    days = [dt.date(2024, 1, 30), dt.date(2024, 1, 31), dt.date(2024, 2, 1), dt.date(2024, 2, 2)]
    assert filled(list(map(spell, days))).times.astype("M8[D]").tolist() == days


def test_quarters_and_months():
    for times in (["1951Q3", "1951Q4", "1952Q2"], ["2024-11", "2024-12", "2025-02"], [202411, 202412, 202502]):
        assert filled(times).n_rows == 4
    assert filled(["Nov 2024", "Dec 2024", "Feb 2025"]).times[2] == np.datetime64("2025-01-01")


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/02/2024"], "row 0.*could be 2024-02-01 or 2024-01-02"),
        (["2024-01-01", "soon", "2024-01-03"], "row 1.*'soon'"),
        (["2024-01-01", "2024-02-30"], "row 1"),
        (["2024-01-01", None], "row 1.*missing"),
        ([1, np.nan], "row 1.*missing"),
    ],
)
def test_bad_times(times, message):
    with pytest.raises(hk.DataError, match=message):
        filled(times)


def test_changes_stay_inside_a_sequence_and_never_span_a_hole():
    table = pl.DataFrame({"id": list("abababa"), "t": [1, 1, 2, 2, 3, 3, 5], "close": [1, 9, 2, 3, 8, 1, 4]})
    data = hk.Sequences.of(hk.Sequences(table, by="id", time="t"))
    expected = np.log([np.nan, np.nan, 2, 1 / 3, 4, 1 / 3, np.nan])
    np.testing.assert_allclose(data.unsorted(data.column("log_return(close)")), expected)
    with pytest.raises(hk.DataError, match="row 1, column 'x': 0 is not positive"):
        hk.Sequences({"x": [1, 0]}).column("log_return(x)")


def test_only_wandering_prices_default_to_returns():
    noise = np.random.default_rng(0).normal(size=300)
    walk, regimes = 100 + noise.cumsum(), 100 + np.repeat([0, 30, 0], 100) + noise
    data = hk.Sequences({"Adj Close": walk, "price": regimes, "flow": walk, "Low": walk})
    assert [default_name(data, name) for name in data.names] == [
        "log_return(Adj Close)",
        "price",
        "flow",
        "log_return(Low)",
    ]
    assert default_name(hk.Sequences({"high": walk, "low": walk}), "low") == "low"


@pytest.mark.parametrize(
    "times", [*CALENDARS.values(), pd.bdate_range("2024", periods=30, freq="C", weekmask="1111001")]
)
def test_a_step_is_read_back_from_its_text(times):
    data = hk.Sequences(pd.DataFrame({"t": times}), time="t")
    assert str(as_step(str(data.step))) == str(data.step)


def test_subsets_and_other_values_keep_holes_weights_and_places():
    table = {"id": list("babab"), "t": [1, 1, 2, 3, 3], "x": [0, 1, 2, 3, -4], "w": [2, 3, 2, 3, 2]}
    data = hk.Sequences.of(hk.Sequences(table, by="id", time="t", weights="w"))
    assert MODEL.loglik(data.take(np.arange(3, 6), [0, 3])) == pytest.approx(3 * MODEL.loglik([1, None, 3]))
    with pytest.raises(hk.DataError, match="sequence 'b', row 4"):
        MODEL.loglik(data.take(np.arange(1, 3), [0, 2]))
    expected = 2 * MODEL.loglik([0, 1, 2]) + 3 * MODEL.loglik([3, None, 5])
    assert MODEL.loglik(data.with_values({"x": np.arange(6)})) == pytest.approx(expected)


def test_a_slice_of_polars_dates(monkeypatch):
    monkeypatch.setattr("hmmkit.core.data.libraries.JOB_CELLS", 10)
    days = np.busday_offset("1969-06-02", np.delete(np.arange(400), [200, 333]))
    table = pl.DataFrame({"day": days, "x": 0.0})
    for part in (table[7:-5], pl.concat([table[7:100], table[100:-5]], rechunk=False)):
        filled = hk.Sequences.of(hk.Sequences(part, time="day"))
        np.testing.assert_array_equal(filled.times, np.busday_offset("1969-06-02", np.arange(7, 395)))
