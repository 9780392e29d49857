"""Observed chains and fits at a lag, against deeptime, published values and counting by hand."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.msm import MaximumLikelihoodMSM
from hypothesis import given
from hypothesis import strategies as st

import hmmkit as hk

WELLS = hk.HMM(
    hk.Markov([[0.99, 0.01], [0.02, 0.98]], reversible=True),
    hk.Categorical([[0.5, 0.3, 0.15, 0.05], [0.05, 0.1, 0.35, 0.5]]),
)
TIMESCALE = -1 / np.log(0.97)


@pytest.fixture(scope="module")
def double_well(shared_data):
    return np.loadtxt(shared_data / "double_well.csv", int, skiprows=1)


def peer_chain(data, lag, reversible):
    counts = TransitionCountEstimator(lag, "sliding").fit_fetch(data).submodel_largest()
    return MaximumLikelihoodMSM(reversible=reversible, maxerr=1e-13).fit_fetch(counts)


def test_double_well_observed(double_well):
    chain, peer = hk.fit_chain(double_well, lag=10, reversible=True).model, peer_chain(double_well, 10, True)
    assert chain.n_states == 66
    assert chain.timescales(3) == pytest.approx([310.872, 8.509, 5.091], abs=5e-4)
    assert chain.transitions == pytest.approx(peer.transition_matrix, abs=1e-9)
    ours, theirs = chain.pcca(2), peer.pcca(2)
    assert ours.memberships == pytest.approx(theirs.memberships[:, np.argsort(-theirs.memberships[0])], abs=1e-8)
    numbers = [chain.state_numbers(states) for states in ours.sets]
    assert chain.mean_passage_time(*ours.sets) == pytest.approx(peer.mfpt(*numbers), rel=1e-7)


def test_double_well_hidden(double_well):
    fit = hk.fit(double_well, hk.Markov(2, reversible=True), emission=hk.Categorical(), lag=10)
    assert fit.loglik == pytest.approx(-304170.12, abs=0.005)
    assert fit.model.loglik(double_well) == pytest.approx(fit.loglik, abs=1e-6)
    assert fit.model.chain.timescales() == pytest.approx([339.9], abs=0.05)
    assert sorted(fit.model.chain.lifetimes) == pytest.approx([675.6, 694.5], abs=0.05)
    assert hk.fit(double_well, hk.metastable_start(double_well, 2, lag=10)).loglik == pytest.approx(
        fit.loglik, abs=1e-4
    )


def test_three_symbols():
    truth = hk.HMM(hk.Markov([[0.95, 0.05], [0.3, 0.7]]), hk.Categorical([[0.1, 0.1, 0.8], [0.5, 0.5, 0]]))
    x = truth.simulate(2000, rng=0).observations
    fit = hk.fit(x, 2, emission=hk.Categorical())
    assert fit.loglik >= hk.fit(x, truth).loglik - 1e-6
    model = fit.model.permuted(np.argsort(-fit.model.emission.probs[:, 2]))
    assert np.abs(model.chain.transitions - truth.chain.transitions).max() < 0.06
    found = hk.sample_posterior(x, model).stat(lambda m: m.chain.transitions)
    assert ((found.low < truth.chain.transitions) & (truth.chain.transitions < found.high)).all()
    assert (found.high - found.low).max() < 0.25


@pytest.mark.parametrize("reversible", [False, True])
def test_thousands_of_states_are_sparse(reversible):
    rng = np.random.default_rng(0)
    paths = [(begin + np.cumsum(rng.integers(-9, 10, 1500))) % 1500 for begin in range(0, 1500, 30)]
    fit = hk.fit_chain(paths, lag=2, reversible=reversible)
    chain, counts = fit.model, fit.counts.toarray()
    assert chain.transitions.nnz < 40 * 1500
    assert np.array_equal(counts, TransitionCountEstimator(2, "sliding").fit_fetch(paths).count_matrix)
    # The condition that the likelihood's gradient vanishes.
    clocks = counts.sum(1) / chain.stationary
    flows = (counts + counts.T) / (clocks + clocks[:, None]) if reversible else counts
    assert np.abs(chain.transitions.toarray() - flows / flows.sum(1, keepdims=True)).max() < 1e-10
    assert fit.stat(lambda m: m.transitions.sum(1), draws=2).mean == pytest.approx(1)


@given(
    st.lists(st.lists(st.sampled_from(["a", "b", "c", None]), max_size=12), min_size=1, max_size=3),
    st.integers(1, 3),
    st.integers(1, 2),
    st.integers(1, 3),
)
def test_counts_match_counting_by_hand(paths, lag, order, stride):
    paths, stride = [["a"] * 7 + ["b", "c"], *filter(None, paths)], min(stride, lag)
    fit = hk.fit_chain(paths, lag=lag, order=order, stride=stride, connected=False)
    windows = (path[t : t + order * lag + 1 : lag] for path in paths for t in range(len(path)) if t % lag % stride == 0)
    expected = Counter(tuple(map("abc".index, w)) for w in windows if len(w) > order and None not in w)
    assert {place: count for place, count in np.ndenumerate(fit.counts) if count} == expected
    assert fit.loglik == pytest.approx(sum(n * np.log(n / fit.counts[w[:-1]].sum()) for w, n in expected.items()))
    assert fit.model.transitions.sum(-1) == pytest.approx(1)


def test_disconnected_counts_say_what_is_left_out(tmp_path):
    table = pl.DataFrame({"run": [1] * 7 + [2] * 3, "bin": [9, 4, 5, 6, 4, 6, 4, 20, 21, 20]})
    with pytest.warns(
        hk.FitWarning, match=r"disconnected.*3 of 6 states with 62.50% of the moves. Left out: 9, 20, 21"
    ):
        fit = hk.fit_chain(hk.Sequences(table, by="run"), reversible=True)
    assert (fit.model.states, fit.left_out, fit.n_params) == ((4, 5, 6), (9, 20, 21), 5)
    assert fit.model.transitions == pytest.approx(peer_chain(np.array([0, 1, 2, 0, 2, 0]), 1, True).transition_matrix)
    hk.save(fit.model, tmp_path / "chain.json")
    assert hk.load(tmp_path / "chain.json") == fit.model
    assert hk.metastable_start(fit, 2).emission.symbols == (4, 5, 6, 9, 20, 21)


@pytest.mark.parametrize("stride", [1, 2, 5])
def test_fit_at_a_lag_is_a_fit_to_subsequences(stride):
    truth = hk.HMM(
        hk.Markov([[0.9, 0.07, 0.03], [0.07, 0.9, 0.03], [0.03, 0.03, 0.94]], reversible=True),
        hk.Normal([0.0, 3, 6], 1.0),
    )
    paths = [truth.simulate(length, rng=length).observations for length in (403, 3, 250)]
    pieces = [path[begin::5] for path in paths for begin in range(0, min(5, len(path)), stride)]
    lagged, plain = hk.fit(paths, truth, lag=5, stride=stride), hk.fit(pieces, truth)
    assert lagged.loglik == pytest.approx(plain.loglik)
    assert lagged.model.chain.timescales() == pytest.approx(5 * plain.model.chain.timescales(), rel=1e-3)
    flows = lagged.model.chain.stationary[:, None] * lagged.model.chain.transitions
    assert flows == pytest.approx(flows.T)
    assert lagged.model.smooth(paths)[2][3::5] == pytest.approx(plain.model.smooth(paths[2][3::5]), abs=1e-3)


def test_hidden_timescales_hold_at_every_lag_and_observed_ones_do_not():
    x = WELLS.simulate(30_000, rng=0).observations
    hidden, observed = hk.implied_timescales(x, [1, 5], hidden=2, level=0.99), hk.implied_timescales(x, [1, 5, 20], 4)
    assert ((hidden.low < TIMESCALE) & (hidden.high > TIMESCALE)).all()
    assert (np.diff(observed.timescales[:, 0]) > 0).all()
    assert observed.timescales[:, 0].max() < 0.8 * TIMESCALE
    assert np.isnan(observed.timescales[:, 3]).all()
    test = hk.chapman_kolmogorov(x, hidden.fits[1], steps=3, level=0.95)
    assert ((test.low < test.predicted) & (test.predicted < test.high)).all()
    assert hk.chapman_kolmogorov(x, observed.fits[0], 2, steps=3).error > 0.1


def test_chapman_kolmogorov_agrees_with_deeptime():
    x = WELLS.simulate(5000, rng=1).observations
    ours = hk.chapman_kolmogorov(x, hk.fit_chain(x, lag=2, reversible=True), 2, steps=3, level=0.9)
    peers = [peer_chain(x, lag, True) for lag in (2, 4, 6)]
    theirs = peers[0].ck_test(peers, 2, include_lag0=False)
    order = np.argsort(-peers[0].pcca(2).memberships[0])
    assert ours.predicted == pytest.approx(theirs.predictions[:, order][:, :, order].real, abs=1e-8)
    assert ours.estimated == pytest.approx(theirs.estimates[:, order][:, :, order].real, abs=1e-8)
    assert ((ours.low < ours.estimated) & (ours.estimated < ours.high)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: hk.fit_chain([[0, 1, 0], [1, 1]], lag=5), hk.DataError, "longer than every trajectory.*3 rows"),
        (lambda: hk.fit([0, 1, 0], 2, emission=hk.Categorical(), lag=5), hk.DataError, "longer than every trajectory"),
        (lambda: hk.implied_timescales([0, 1, 0], [1, 5]), hk.DataError, "longer than every trajectory"),
        (lambda: hk.fit_chain([0, 1, 2, 3]), hk.DataError, "counts are disconnected"),
        (lambda: hk.fit_chain([0, None, 0]), hk.DataError, "no move is ever seen"),
        (lambda: hk.fit_chain(np.zeros((5, 2))), hk.DataError, "2 columns"),
        (lambda: hk.fit_chain([0, 1, 0], lag=1.5), hk.ModelError, "lag must be"),
        (lambda: hk.fit_chain([0, 1, 0], stride=2), hk.ModelError, "cannot exceed the lag"),
        (lambda: hk.fit_chain([0, 1, 0], order=2, reversible=True), hk.ModelError, "of order 1"),
        (lambda: hk.metastable_start([0, 1, 0], 3), hk.ModelError, "more metastable sets"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
