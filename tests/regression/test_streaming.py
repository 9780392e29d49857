"""A regression's rows, fed one at a time, must give what the whole table gives."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hmmkit as hk
from hmmkit.models.stream.densities import line_of

CHAIN = hk.Markov([[0.9, 0.1], [0.2, 0.8]])
LINE = hk.Predictor("y ~ x + log1p(lag(y))", [0, 1], [[0.3, 0.1], [-0.2, 0.2]])
EMISSIONS = {
    "Poisson": (hk.Regression(hk.Poisson(), rate=LINE), 1.5),
    "Binomial": (hk.Regression(hk.Binomial(trials=4), p=LINE), 5),
    "Gamma": (hk.Regression(hk.Gamma(), mean=LINE, sd=hk.Predictor("~ x", [0, 0], [0.1, 0.2])), 0.0),
    "Normal": (hk.Regression(hk.Normal(sd=[1, 2]), mean=hk.Predictor("y ~ abs(lag(y))", [0, 1], [0.1, 0.5])), np.inf),
}


@pytest.mark.parametrize("name", EMISSIONS)
def test_single_rows_are_filtered_and_refused_as_a_table_is(name):
    emission, bad = EMISSIONS[name]
    model = hk.HMM(CHAIN, emission)
    assert line_of(model.emission, (), ("y", "x"))
    table = model.simulate(pl.DataFrame({"x": np.random.default_rng(0).normal(size=30)}), rng=0).observations
    stream = model.stream()
    found = [stream.update(row) for row in table.iter_rows(named=True)]
    assert_allclose(found, model.filter(table).to_numpy(), 1e-10)
    with pytest.raises(hk.DataError):
        stream.update({"x": 0.5, "y": bad})
