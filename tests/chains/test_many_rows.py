"""Moves that differ by row, on enough rows for the vector kernels, against a plain recursion on SciPy's matrices."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from scipy.special import softmax
from scipy.stats import norm

import hmmkit as hk
from hmmkit.core.parameters.space import Space
from hmmkit.core.terms import Computed, Series, Table
from hmmkit.engine import reference

RNG, MEANS = np.random.default_rng(0), np.array([0, 1, 2.5])
RATES = np.array([[0, 0.4, 1e-9], [0.1, 0, 0.3], [0, 0.2, 0]])
LENGTHS = RNG.integers(1, 70, 40)
IDS = np.repeat(np.arange(40), LENGTHS)


def checked(chain, matrices, **columns):
    model = hk.HMM(chain, {"y": hk.Normal(MEANS, 1)})
    y = RNG.normal(1, 1.5, len(IDS))
    prepared, total = model.prepare(hk.Sequences(pl.DataFrame({"id": IDS, "y": y, **columns}), by="id")), 0
    law, densities = None, norm.pdf(y[:, None], MEANS)
    for t, first in enumerate(np.diff(IDS, prepend=-1)):
        law = (chain.start if first else law @ matrices[t]) * densities[t]
        total, law = total + np.log(law.sum()), law / law.sum()
    loglik, stats = prepared.expect(model)
    assert_allclose(loglik, total, rtol=1e-12)
    slow = reference.expect(prepared.trellis(model))
    for name, wanted in chain.statistics(prepared.for_chain, slow.start, slow.moves).items():
        if name != "extent":
            assert_allclose(stats["chain"][name], wanted, rtol=1e-9, atol=1e-9)
    space = Space(model)
    origin, step = space.encode(model), 1e-6 * RNG.normal(size=space.size)
    rise = prepared.loglik(space.decode(origin + step)) - prepared.loglik(space.decode(origin - step))
    assert_allclose(2 * space.gradient(model, stats) @ step, rise, rtol=1e-5)
    return prepared, model


@pytest.mark.parametrize(
    ("scale", "digits", "form"), [(1, 12, Series), (12, 12, Series), (300, 12, Computed), (1, 0, Table)]
)
def test_each_form_of_continuous_time(scale, digits, form):
    times = (scale * RNG.exponential(size=len(IDS))).round(digits).cumsum()
    chain = hk.ContinuousTime(RATES, time="t")
    prepared, model = checked(chain, expm(np.diff(times, prepend=0)[:, None, None] * chain.generator), t=times)
    assert type(prepared.trellis(model).graph.moves.probs) is form


def test_a_logit_and_its_curvature():
    allowed, x = np.array([[1, 1, 1], [0, 0, 1], [1, 0, 1]], bool), RNG.normal(size=(len(IDS), 2))
    chain = hk.InputDriven(RNG.normal(size=(3, 3, 3)), "~ a + b", allowed=allowed)
    logits = np.moveaxis(chain.coefficients @ np.c_[np.ones(len(x)), x].T, 2, 0)
    prepared, model = checked(chain, softmax(np.where(allowed, logits, -np.inf), axis=2), a=x[:, 0], b=x[:, 1])
    left = np.concatenate([pairs.sum(2) for pairs in model.pair_probabilities(prepared)])[:, 0]
    entered = np.flatnonzero(np.diff(IDS, prepend=-1) == 0)
    p, design = softmax(logits[entered, 0], axis=1)[:, 1:], np.c_[np.ones(len(entered)), x[entered]]
    spread = p[:, :, None] * (np.eye(2) - p[:, None])
    wanted = np.einsum("t,tij,ta,tb->iajb", left, spread, design, design).reshape(6, 6)
    assert_allclose(prepared.expect(model)[1]["chain"]["curvature"][0, 3:, 3:], wanted, rtol=1e-9)
