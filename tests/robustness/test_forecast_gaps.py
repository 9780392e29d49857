import pickle

import numpy as np
import polars as pl
from numpy.testing import assert_allclose, assert_array_equal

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


def test_the_covariates_of_the_gap_are_used():
    mean = hk.Predictor("y ~ lag(y) + z", intercept=[0, 2], slopes=[[0.5, 3], [0.8, -1]])
    model = hk.HMM(CHAIN, hk.Regression(hk.Normal(sd=[1, 1]), mean=mean))
    table = model.simulate(pl.DataFrame({"z": np.random.default_rng(0).normal(size=24)}), rng=0).observations
    gapped = table[:22].with_columns(y=pl.when(pl.int_range(22) < 20).then("y"))
    longer = model.forecast(table[:20], 4, future=table[20:].select("z"))
    found = model.forecast(gapped, 2, future=table[22:].select("z"))
    assert_array_equal(found.table()["mean"], longer.mean[2:])
