"""Each chain with the rest of the library: fitting, standard errors, streams, forecasts, residuals and the command."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hmmkit as hk
from hmmkit.cli import run

FLIP = 1 - np.eye(2)
# A chain, its template, and the parameter that is its own.
CASES = {
    "higher order": (
        hk.HigherOrder([[[0.9, 0.1], [0.5, 0.5]], [[0.6, 0.4], [0.2, 0.8]]]),
        hk.HigherOrder(2, order=2),
        lambda chain: chain.transitions,
    ),
    "semi-Markov": (
        hk.SemiMarkov(FLIP, hk.Poisson([5, 2])),
        hk.SemiMarkov(2, stay=hk.Poisson()),
        lambda chain: chain.stay.rate,
    ),
    "input-driven": (
        hk.InputDriven([[[0, 0], [-1.5, 1]], [[-1, -1], [0, 0]]], "~ z"),
        hk.InputDriven(2, "~ z"),
        lambda chain: chain.coefficients,
    ),
    "controlled": (
        hk.Controlled({"fix": [[0.9, 0.1], [0.7, 0.3]], "wait": [[0.7, 0.3], [0.1, 0.9]]}),
        hk.Controlled(2),
        lambda chain: chain.transitions,
    ),
    "continuous time": (
        hk.ContinuousTime([[0, 0.2], [0.4, 0]], time="t"),
        hk.ContinuousTime(2, time="t"),
        lambda chain: chain.rates,
    ),
}


def simulated(model, length):
    rng = np.random.default_rng(1)
    inputs = {"z": rng.normal(size=length), "action": rng.choice(["fix", "wait"], length)}
    return model.simulate(pl.DataFrame({**inputs, "t": rng.exponential(size=length).cumsum()}), rng=rng).observations


@pytest.fixture(params=CASES)
def case(request):
    chain, template, parameter = CASES[request.param]
    return hk.HMM(chain, {"x": hk.Normal([0, 3], [1, 1]), "n": hk.Poisson([1, 3])}), template, parameter


def test_default_fit_recovers_the_chain(case):
    model, template, parameter = case
    table = simulated(model, 600).with_columns(x=pl.when(pl.int_range(600) % 9 > 0).then("x"))
    fit = hk.fit(table, template, emission={"x": hk.Normal(), "n": hk.Poisson()})
    assert fit.converged
    assert fit.loglik >= hk.fit(table, model).loglik - 1e-5
    estimate = fit.stat(lambda fitted: parameter(fitted.chain))
    assert (np.abs(estimate.mean - parameter(model.chain)) <= 4 * estimate.sd).all()
    assert estimate.sd.max() < 0.5


def test_streams_forecasts_and_residuals(case):
    model = case[0]
    table = simulated(model, 40)
    stream = model.stream()
    streamed = [stream.update(row) for row in table.iter_rows(named=True)]
    assert_allclose(streamed, model.filter(table), atol=1e-10)
    assert_allclose(stream.loglik, model.loglik(table), rtol=1e-10)
    blank = table.with_columns(pl.when(pl.int_range(40) < 35).then(pl.col("x", "n")))
    ahead = model.forecast(table[:35], 5, future=table[35:].drop("x", "n"))
    assert_allclose(ahead.states, model.filter(blank)[35:], atol=1e-10)
    assert np.abs(np.asarray(model.residuals(table))).max() < 4


def test_command_scores_a_saved_model(case, tmp_path, capsys):
    model = case[0]
    table = simulated(model, 40)
    table.write_csv(tmp_path / "rows.csv")
    hk.save(model, tmp_path / "model.json")
    assert run(["score", str(tmp_path / "model.json"), str(tmp_path / "rows.csv"), "--json"]) == 0
    assert_allclose(json.loads(capsys.readouterr().out)["loglik"], model.loglik(table), rtol=1e-10)
