import itertools
import json
import pickle

import numpy as np
import polars as pl
import pytest
from live_cases import case, one_by_one
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import hmmkit as hk

CHAIN = hk.Markov([[0.9, 0.1], [0.3, 0.7]])


def test_blank_rows_at_the_end_are_steps_of_the_forecast():
    model = hk.HMM(CHAIN, hk.Autoregression(constant=[0, 2], coefficients=[[0.5, 0.2], [-0.4, 0.1]], sd=[0.5, 1]))
    x = model.simulate(30, rng=0).observations
    gapped, whole = pickle.loads(pickle.dumps(model.forecast([np.append(x, [np.nan] * 3), x], 2)))
    longer = model.forecast(x, 5)
    assert_allclose(gapped.states, longer.states[3:])
    assert_allclose(gapped.mean, longer.mean[3:])
    assert_allclose(gapped.quantile(0.9), longer.quantile(0.9)[3:])
    assert_allclose(gapped.sample(4, rng=0), longer.sample(4, rng=0)[:, 3:])
    assert_allclose(whole.mean, longer.mean[:2])


def by_enumeration(model, y, steps):
    """The mean and sd of a first-order VAR's future rows. On each path of states all the rows are jointly normal."""
    family, (size, width), length = model.emission, y.shape, len(y) - 1 + steps
    values = np.append(y[1:], np.full((steps, width), np.nan))
    seen, sums = ~np.isnan(values), 0
    for path in map(list, itertools.product(range(2), repeat=length + 1)):
        lags = np.eye(length * width)
        lags[width:, :-width] -= block_diag(*family.coefficients[path[2:], 0])
        spread, shift = np.linalg.inv(lags), family.constant[path[1:]].copy()
        shift[0] += family.coefficients[path[1], 0] @ y[0]
        mean, cov = spread @ shift.ravel(), spread @ block_diag(*family.cov[path[1:]]) @ spread.T
        weight = 0.5 * CHAIN.transitions[path[:-1], path[1:]].prod()
        weight *= multivariate_normal(mean[seen], cov[seen][:, seen]).pdf(values[seen])
        gain = cov[:, seen] @ np.linalg.inv(cov[seen][:, seen])
        mean, variance = mean + gain @ (values - mean)[seen], (cov - gain @ cov[seen]).diagonal()
        sums = sums + weight * np.array([np.ones(len(mean)), mean, mean**2 + variance])
    mean, squares = (sums[1:] / sums[0]).reshape(2, length, width)[:, size - 1 :]
    return mean, np.sqrt(squares - mean**2)


@pytest.mark.parametrize("last", [[[2.5, np.nan]], [[np.nan, np.nan], [np.nan, 3]], [[-2, np.nan], [np.nan, np.nan]]])
def test_partly_missing_rows_are_integrated_out(last):
    lags, covs = [[[[0.5, 0.4], [-0.3, 0.8]]], [[[0.1, -0.6], [0.5, 0.3]]]], [[[1, 0.8], [0.8, 1]], [[2, -1], [-1, 1]]]
    model = hk.HMM(CHAIN, hk.VectorAutoregression(1, [[0, 0], [2, 1]], lags, covs))
    y = np.array([[0.5, 1], [1, 0.2], *last])
    (mean, sd), ahead = by_enumeration(model, y, 2), pickle.loads(pickle.dumps(model.forecast([y, y[:2]], 2)))[0]
    draws = ahead.sample(40_000, rng=0)
    assert_allclose((np.array([ahead.mean, draws.mean(0)]) - mean) / sd, 0, atol=0.04)
    assert_allclose(draws.std(0) / sd, 1, atol=0.03)
    assert_allclose((draws < ahead.quantile(0.8)).mean(0), 0.8, atol=0.015)


def test_a_missing_lag_is_inferred_from_the_row_after_it():
    """With one state, y[2] given y[3] is a regression. The same model is written in two ways."""
    line = hk.Predictor("y ~ lag(y) + lag(y, 2)", intercept=[1], slopes=[[0.9, -0.8]])
    missing = 1 + 0.9 * 2 - 0.8 * 1
    missing += 0.9 / (1 + 0.9**2) * (5 - (1 + 0.9 * missing - 0.8 * 2))
    for family in (hk.Regression(hk.Normal(sd=[1]), mean=line), hk.Autoregression(2, [1], [[0.9, -0.8]], [1])):
        ahead = hk.HMM(hk.Markov([[1.0]]), family).forecast({"y": [1, 2, None, 5]}, 1)
        assert ahead.mean[0] == pytest.approx(1 + 0.9 * 5 - 0.8 * missing, abs=0.04)


@pytest.mark.parametrize("name", ["autoregression", "hamilton", "regression"])
@pytest.mark.parametrize("end", [8, 9, 10])
def test_a_stream_forecasts_through_a_gap_as_the_model_does(name, end):
    model, rows, _ = case(name)
    future, by_row, by_block = rows[20:22] if name == "regression" else None, model.stream(), model.stream(by="id")
    for row in one_by_one(rows[:end]):
        by_row.update(row)
        by_row = model.stream(resume=json.loads(json.dumps(by_row.checkpoint())))
    by_block.extend(rows[:end], ids=[0] * end)
    truth = model.forecast(rows[:end], 2, future=future)
    for live in (by_row, by_block[0]):
        assert_allclose(live.forecast(2, future=future).mean, truth.mean, atol=1e-9)
        assert_allclose(live.forecast(2, future=future).states, truth.states, atol=1e-9)


def test_the_covariates_of_the_gap_are_used():
    mean = hk.Predictor("y ~ lag(y) + z", intercept=[0, 2], slopes=[[0.5, 3], [0.8, -1]])
    model = hk.HMM(CHAIN, hk.Regression(hk.Normal(sd=[1, 1]), mean=mean))
    table = model.simulate(pl.DataFrame({"z": np.random.default_rng(0).normal(size=24)}), rng=0).observations
    gapped = table[:22].with_columns(y=pl.when(pl.int_range(22) < 20).then("y"))
    longer = model.forecast(table[:20], 4, future=table[20:].select("z"))
    found = model.forecast(gapped, 2, future=table[22:].select("z"))
    assert_array_equal(found.table()["mean"], longer.mean[2:])
