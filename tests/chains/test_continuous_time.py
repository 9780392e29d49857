import numpy as np
import polars as pl
import pytest
from enumeration import check_copies, check_learning, check_queries, gaussian_model
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm

import hmmkit as hk
from hmmkit.chains import gaps

TIMES, X = np.array([0.0, 0.4, 1.9, 1.9, 9.0]), np.array([0.3, 1.9, 0.2, 2.4, 1.1])
START = np.array([0.5, 0.3, 0.2])
RATES = np.array([[0, 0.7, 0.1], [0.4, 0, 0.6], [0.9, 0, 0]])
MORTAL = RATES * [[1], [1], [0]]


def matrix(rates, gap):
    return expm((rates - np.diag(rates.sum(1))) * gap)


def table(x=X, times=TIMES):
    return hk.Sequences(pl.DataFrame({"t": times, "x": x}), time="t")


@given(st.integers(0, 10**6), st.integers(1, 6), st.floats(-6, 4))
def test_matrices_match_scipy(seed, size, log_gap):
    rng = np.random.default_rng(seed)
    rates = rng.lognormal(0, 2, (size, size)) * (rng.random((size, size)) < 0.6) * (1 - np.eye(size))
    found = hk.ContinuousTime(rates).transitions_over(10**log_gap)
    assert_allclose(found, matrix(rates, 10**log_gap), atol=1e-8)
    assert_allclose(found.sum(1), 1, rtol=1e-13)


def test_tiny_probabilities_keep_their_digits_with_equal_rates():
    from scipy.stats import poisson

    found = hk.ContinuousTime(np.eye(40, k=1)).transitions_over([1e-3, 300])
    assert_allclose(found[:, 0, :-1], poisson.pmf(np.arange(39), [[1e-3], [300]]), rtol=1e-10)


@pytest.mark.parametrize("stationary", [False, True])
def test_matches_enumeration(stationary):
    start = matrix(RATES, 500)[0] if stationary else START
    steps = [matrix(RATES, gap) for gap in np.diff(TIMES)]
    model = gaussian_model(hk.ContinuousTime(RATES, "stationary" if stationary else START, final=[0, 2]))
    x = np.where(np.arange(5) == 1, np.nan, X)

    def weight(path):
        return start[path[0]] * np.prod([step[i, j] for step, i, j in zip(steps, path, path[1:], strict=False)])

    check_queries(model, x, weight, table(x), final=[0, 2])


def test_exact_entry_matches_enumeration():
    steps = [matrix(MORTAL, gap) for gap in np.diff(TIMES)]
    for step in steps:
        step[:2, 2] = step[:2, :2] @ MORTAL[:2, 2]

    def weight(path):
        return START[path[0]] * np.prod([step[i, j] for step, i, j in zip(steps, path, path[1:], strict=False)])

    check_queries(gaussian_model(hk.ContinuousTime(MORTAL, START, exact=2)), X, weight, table())


@pytest.mark.parametrize("last", [1, 2])
def test_blank_rows_change_nothing_about_exact_entry(last):
    model = hk.HMM(hk.ContinuousTime(MORTAL, START, exact=2), hk.Categorical(np.eye(3)), columns=["x"])
    padded = pl.DataFrame({"t": [0.0, 0.5, 1, 2, 3.5], "x": [0, None, None, last, None], "note": list("abcde")})
    expected = model.loglik(table([0, last], [0, 2]))
    assert_allclose(model.loglik(hk.Sequences(padded, time="t")), expected, rtol=1e-12)
    assert_allclose(np.asarray(model.filter(hk.Sequences(padded, time="t")))[2], matrix(MORTAL, 1)[0], rtol=1e-12)


@pytest.mark.parametrize("small", [0, 2**20])
@pytest.mark.parametrize(
    "chain",
    [hk.ContinuousTime(RATES, START), hk.ContinuousTime(RATES, "stationary"), hk.ContinuousTime(MORTAL / 9, exact=2)],
)
def test_learning_and_copies(chain, small, monkeypatch, tmp_path):
    monkeypatch.setattr(gaps, "SMALL_TABLE", small)
    rng, model = np.random.default_rng(0), gaussian_model(chain.with_values(time="t"))
    data = []
    for length in (1, 6, 20):
        x = np.where(rng.random(length) < 0.2, np.nan, rng.normal(1, size=length))
        data.append(pl.DataFrame({"t": rng.lognormal(0, 1.2, length).cumsum(), "x": x}))
    check_learning(model, [data[:2], data[2:]], data)
    check_copies(model, data[-1], tmp_path)


@pytest.mark.parametrize(("unit", "hours"), [("days", 24), ("hours", 1), ("years", 8766)])
def test_dates_are_measured_in_the_unit(unit, hours):
    dates = np.datetime64("2020-01-01", "ms") + np.round(TIMES * hours * 3600e3).astype("m8[ms]")
    model = gaussian_model(hk.ContinuousTime(RATES, unit=unit))
    assert_allclose(model.loglik(table(times=dates)), model.loglik(table()), rtol=1e-12)


def test_dates_as_text_in_a_named_column():
    model = gaussian_model(hk.ContinuousTime(RATES, time="day"))
    found = model.loglik(pl.DataFrame({"day": ["2020-01-31", "2020-02-03"], "x": X[:2]}))
    assert_allclose(found, model.loglik(table(X[:2], [0, 3])), rtol=1e-12)


def test_simulated_entry_times_are_exact():
    model = hk.HMM(hk.ContinuousTime([[0, 0.5], [0, 0]], [1, 0], exact=1), hk.Categorical(np.eye(2)))
    visits = pl.DataFrame({"id": np.repeat(np.arange(4000), 3), "t": np.tile([0, 3, 60], 4000)})
    rows = model.simulate(hk.Sequences(visits, by="id", time="t"), rng=0).observations
    deaths = rows.filter(y=1).group_by("id").agg(pl.col("t").min())["t"].to_numpy()
    assert_allclose([deaths.mean(), deaths.std()], 2, rtol=0.06)


def test_bad_times():
    model = gaussian_model(hk.ContinuousTime(RATES, time="t"))
    with pytest.raises(hk.DataError, match="row 2, column 't': time runs backwards, from 5 to 4"):
        model.loglik(pl.DataFrame({"t": [1, 5, 4], "x": [0.0, 1, 2]}))
    with pytest.raises(hk.DataError, match="row 1, column 't'"):
        model.loglik(pl.DataFrame({"t": [1, None, 4], "x": [0.0, 1, 2]}))
    with pytest.raises(hk.DataError, match="needs each row's time"):
        model.loglik(X)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.ContinuousTime([[0.9, 0.1], [0.2, 0.8]]), "Rates are not probabilities"),
        (lambda: hk.ContinuousTime([[0, -1], [1, 0]]), r"rates\[0, 1\] is -1"),
        (lambda: hk.ContinuousTime(RATES, exact=2), "must be absorbing"),
        (lambda: hk.ContinuousTime(RATES, unit="months"), "unit must be"),
        (lambda: hk.ContinuousTime(300), "the limit"),
        (lambda: gaussian_model(hk.ContinuousTime(RATES)).simulate(5), "needs the rows' times"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(hk.ModelError, match=message):
        build()
