"""What must hold for every chain with every emission."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pairings import CHAINS, EMISSIONS, INPUTS, paired

import hmmkit as hk
from hmmkit.core.parameters.space import Space
from hmmkit.engine import reference

pytestmark = [pytest.mark.parametrize("chain", CHAINS), pytest.mark.parametrize("emission", EMISSIONS)]


def test_em_never_lowers_the_likelihood(chain, emission):
    fit = paired(chain, emission)[1]
    assert_allclose(fit.loglik, fit.model.loglik(fit.data), rtol=1e-10)
    # Words are smoothed, so their update is not a maximum.
    assert emission == "Words" or (np.diff(fit.history) > -1e-9).all()


def test_agrees_with_the_reference_engine(chain, emission):
    fit = paired(chain, emission)[1]
    model, quick, slow = fit.model, fit.model.prepare(fit.data), fit.model.prepare(fit.data)
    slow.engine = reference
    for query in (model.filter, model.smooth):
        found = np.asarray(query(quick))
        assert_allclose(found, query(slow), atol=1e-9)
        assert_allclose(found.sum(1), 1, atol=1e-12)
    assert_allclose(model.loglik(quick, per="sequence"), model.loglik(slow, per="sequence"), atol=1e-8)
    assert_allclose(*(model.path_logprob(model.viterbi(each), slow) for each in (quick, slow)), rtol=1e-10)
    slopes = (Space(model).gradient(model, each.expect(model)[1]) for each in (quick, slow))
    assert_allclose(*slopes, atol=1e-6)


def test_gradient_is_the_slope_of_the_likelihood(chain, emission):
    if emission == "Words":
        pytest.skip("its gradient includes the smoothing")
    fit = paired(chain, emission)[1]
    space, prepared = Space(fit.model), fit.model.prepare(fit.data)
    centre, step = space.encode(fit.model), 1e-5 * np.random.default_rng(0).normal(size=space.size)
    up, down = (space.decode(centre + move).loglik(prepared) for move in (step, -step))
    slope = space.gradient(fit.model, prepared.expect(fit.model)[1])
    assert_allclose(slope @ step, (up - down) / 2, rtol=1e-4, atol=1e-9)


def test_every_form_of_data_gives_the_same_answer(chain, emission):
    table, fit = paired(chain, emission)
    model, order = fit.model, np.random.default_rng(0).permutation(len(table))
    expected = np.asarray(model.smooth(fit.data))
    for shuffled in (table[order].to_pandas(), table[order].to_arrow()):
        assert_allclose(model.smooth(hk.Sequences(shuffled, by="id", time="t")), expected[order], atol=1e-12)
    assert_allclose(np.vstack(model.smooth(table.partition_by("id"))), expected, atol=1e-12)
    columns = EMISSIONS[emission][1]
    if not model.chain.covariate_names() and chain != "continuous time" and "regression" not in emission:
        arrays = [part.select(columns).to_numpy() for part in table.partition_by("id")]
        assert_allclose(np.vstack(model.smooth(arrays)), expected, atol=1e-12)


def test_saving_and_pickling_are_exact(chain, emission, tmp_path):
    fit = paired(chain, emission)[1]
    hk.save(fit.model, tmp_path / "model.json")
    for copy in (hk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)).model):
        assert copy == fit.model
        assert Space(copy).size == fit.n_params
        assert copy.loglik(fit.data) == fit.model.loglik(fit.data)


def test_simulated_rows_are_possible(chain, emission):
    table, fit = paired(chain, emission)
    states, rows = fit.model.simulate(hk.Sequences(table.select(INPUTS), by="id"), rng=0)
    assert np.isfinite(fit.model.path_logprob(states, hk.Sequences(rows, by="id")))


def test_stream_and_forecast_continue_the_filter(chain, emission):
    table, fit = paired(chain, emission)
    model, rows = fit.model, table.filter(id="c").drop("id")
    stream = model.stream()
    streamed = [*stream.extend(rows[:-4]).to_numpy(), *map(stream.update, rows[-4:].iter_rows(named=True))]
    assert_allclose(streamed, model.filter(rows), atol=1e-9)
    future = rows[:3].select("z", "act", t=pl.col("t") - pl.col("t").min() + rows["t"].max() + 1)
    ahead = model.forecast(rows, 3, future=future)
    assert_allclose(ahead.states, model.filter(pl.concat([rows, future], how="diagonal"))[-3:], atol=1e-9)
    assert_allclose(stream.forecast(3, future=future).states, ahead.states, atol=1e-9)
    drawn = ahead.sample(5, rng=0)
    for values in drawn.values() if isinstance(drawn, dict) else [drawn]:
        assert values.shape[:2] == (5, 3)
        assert_array_equal(values == values, True)


def test_every_estimate_has_an_error_or_a_reason(chain, emission):
    for row in paired(chain, emission)[1].summary().rows:
        if row.se is None:
            assert row.note in ("fixed", "boundary", "not identified")
        else:
            assert row.se > 0
            assert row.low <= row.estimate <= row.high
