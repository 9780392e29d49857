"""A column that is both modelled and read as a covariate is blank in a hole, but repeats there as a covariate."""

import json

import polars as pl
import pytest
from numpy.testing import assert_allclose

import hmmkit as hk

TABLE = pl.DataFrame({"t": [1, 2, 3, 6, 7, 9, 10, 11, 12], "y": [0.1, 2, 1.5, 0.4, 1, 3, 2, 0.5, 1]})
DRIVEN = hk.InputDriven([[[0, 0], [-1, 1.5]], [[-0.5, -1], [0, 0]]], "~ lag(y)")
ON_LEVEL = hk.Regression(hk.Normal(sd=[1, 2]), mean=hk.Predictor("~ lag(y)", intercept=[0, 1], slopes=[[-0.5], [0.2]]))


@pytest.mark.parametrize(
    "model",
    [
        hk.HMM(DRIVEN, {"y": hk.Normal([0, 2], 1)}),
        hk.HMM(DRIVEN, {"y": ON_LEVEL}),
        hk.HMM(DRIVEN, {"log_return(y)": hk.Normal([0, 0], [1, 2])}),
        hk.HMM(hk.Markov([[0.8, 0.2], [0.3, 0.7]]), {"change(y)": ON_LEVEL}),
    ],
)
def test_a_stream_crosses_holes_as_the_filter_does(model):
    data = hk.Sequences(TABLE, time="t", step=1)
    whole, steady, resumed = (model.stream(time="t", step=1) for _ in range(3))
    assert_allclose(whole.extend(data), model.filter(data))
    for row in TABLE.iter_rows(named=True):
        steady.update(row)
        resumed.update(row)
        resumed = model.stream(resume=json.loads(json.dumps(resumed.checkpoint())))
    assert_allclose([whole.loglik, steady.loglik, resumed.loglik], model.loglik(data))
