"""The options of `fit`: constraints, labels, weights, order, large data, callbacks and bad arguments."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from fitting_cases import assert_valid, chain, from_means, gauss, recovered, sticky
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

import hmmkit as hk
from hmmkit.learn.search import portion
from hmmkit.models.prepared import Prepared

x, z = gauss(0, [0, 2.5], 300)
x = x[:, 0]


def best_by_scipy(build, start):
    """An optimiser that shares nothing with the fit but the likelihood."""
    return -minimize(lambda v: -build(v).loglik(x), start, method="BFGS", options={"gtol": 1e-4}).fun


def two_states(v):
    stay = expit(v)
    return [[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]


def test_five_plain_updates_match_hmmlearn():
    from hmmlearn.hmm import GaussianHMM

    peer = GaussianHMM(2, n_iter=5, tol=-np.inf, init_params="", covars_prior=0, covars_weight=1)
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = (
        [0.5] * 2,
        sticky(2).transitions,
        [[1], [2]],
        [[1], [1]],
    )
    peer.fit(x[:, None])
    fit = hk.fit(x, from_means([1, 2]), method="em", max_iter=5, tol=0)
    np.testing.assert_allclose(fit.history, [*peer.monitor_.history, peer.score(x[:, None])], rtol=1e-10)
    assert not fit.converged


@pytest.mark.parametrize("method", ["auto", "em", "direct"])
def test_fixed_shared_and_stationary_reach_the_constrained_maximum(method):
    emission = hk.Normal(mean=hk.fixed([0, None]), sd=hk.shared())
    fit = hk.fit(x, hk.Markov(2, start="stationary"), emission=emission, method=method)
    best = best_by_scipy(
        lambda v: hk.HMM(hk.Markov(two_states(v), "stationary"), hk.Normal([0, v[2]], np.exp(v[3]))), [2, 2, 2, 0]
    )
    assert fit.loglik == pytest.approx(best, abs=1e-6)
    assert (fit.n_params, fit.converged, fit.model.emission.mean[0]) == (4, True, 0)
    assert fit.model.emission.sd[0] == fit.model.emission.sd[1]


@pytest.mark.parametrize(
    "moves",
    [sticky(2), hk.Markov(sparse.csr_array(sticky(2).transitions), "stationary"), hk.Markov([[0.5] * 2, [0, 1]])],
)
@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
def test_a_whole_part_can_be_held(moves, tmp_path):
    known = hk.Mixture([hk.Normal([0, 2], 1), hk.Normal([1, 3], 1)], weights=[[0.5, 0.5]] * 2)
    fits = hk.fit(x, 2, emission=hk.fixed(known)), hk.fit(x, hk.fixed(moves), emission=hk.Normal(), restarts=2)
    assert [fit.n_params for fit in fits] == [3, 4]
    assert (fits[0].model.emission, fits[1].model.chain) == (hk.fixed(known), hk.fixed(moves))
    hk.save(fits[1].model, tmp_path / "model.json")
    assert hk.load(tmp_path / "model.json") == fits[1].model


def test_single_fixed_and_forbidden_transitions():
    given = hk.fixed([[0.9, None, None], [None, None, 0], [None, None, None]])
    fit = hk.fit(gauss(1, [0, 3, 6])[0], hk.Markov(given), emission=hk.Normal(), restarts=3)
    assert fit.model.chain.transitions[[0, 1], [0, 2]].tolist() == [0.9, 0]
    assert fit.n_params == (1 + 1 + 2) + 2 + 6


def test_left_to_right_counts_only_its_free_parameters_and_keeps_its_order():
    rng = np.random.default_rng(0)
    takes = [np.repeat([5.0, 0, 2], rng.integers(5, 15, 3)) for _ in range(20)]
    fit = hk.fit([take + rng.normal(0, 0.5, len(take)) for take in takes], hk.Markov.left_to_right(3))
    assert fit.n_params == 8
    assert fit.aic == 16 - 2 * fit.loglik
    np.testing.assert_allclose(fit.model.emission.mean, [5, 0, 2], atol=0.15)


def test_a_zero_that_fitting_arrived_at_is_still_free():
    once = hk.fit(np.repeat([0, 9], 20), hk.HMM(sticky(2), hk.Poisson([0, 9])), method="em").model
    assert once.emission.rate[0] == 0
    rng, w = chain(0, 2, 400)
    counts = rng.poisson(np.array([1, 9])[w])
    assert hk.fit(counts, once).loglik == pytest.approx(hk.fit(counts, 2, emission=hk.Poisson()).loglik, abs=1e-5)


def test_a_sparse_chain_fits_as_its_dense_twin():
    y, moves = gauss(1, [0, 3, 6])[0], np.array([[0.9, 0.1, 0], [0.05, 0.9, 0.05], [0, 0.1, 0.9]])
    dense, listed = (hk.fit(y, hk.HMM(hk.Markov(m), hk.Normal([0, 3, 6], 1))) for m in (moves, sparse.csr_array(moves)))
    assert listed.loglik == pytest.approx(dense.loglik, abs=1e-6)
    assert listed.n_params == dense.n_params == 12
    errors = [{row.parameter: row.se for row in fit.summary().rows} for fit in (dense, listed)]
    assert errors[1]["transitions[1, 2]"] == pytest.approx(errors[0]["transitions[1, 2]"], rel=1e-3)


def test_interchangeable_states_come_in_order_and_others_stay():
    y = gauss(1, [6, 0, 3])[0]
    for seed in range(3):
        assert (np.diff(hk.fit(y, 3, rng=seed).model.emission.mean) > 0).all()
    assert hk.fit(y, 3, emission=hk.Normal(mean=[6, 0, 3]), restarts=2).model.emission.mean.argsort().tolist() == [
        1,
        2,
        0,
    ]


@pytest.mark.parametrize("family", [hk.Normal(), hk.MultiNormal()])
def test_a_given_family_does_not_model_a_row_counter(family):
    table = pl.DataFrame({"year": 1700 + np.arange(300), "level": x})
    fit = hk.fit(table, 2, emission=family, restarts=1)
    assert fit.model.columns == ("level",)
    assert "'year' is left out" in str(fit)
    assert hk.fit(table, 2, emission=family, columns=table.columns, restarts=1).model.columns == ("year", "level")


def test_the_same_result_every_time_from_threads_and_after_pickling():
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: hk.fit(x, 2), range(2))
    assert one.model == other.model
    assert pickle.loads(pickle.dumps(one)).summary().rows == one.summary().rows


def test_known_states_give_the_counted_estimates_in_two_passes(monkeypatch):
    passes, expect = [], Prepared.expect
    monkeypatch.setattr(Prepared, "expect", lambda *arguments: passes.append(1) or expect(*arguments))
    table = pl.DataFrame({"x": x, "tag": np.array(["low", "high"])[z]})
    fit = hk.fit(hk.Sequences(table, labels="tag"), emission=hk.Normal())
    assert (fit.model.chain.states, fit.converged, len(passes)) == (("high", "low"), True, 2)
    np.testing.assert_allclose(fit.model.emission.mean, [x[z == 1].mean(), x[z == 0].mean()])
    assert fit.model.chain.transitions[0, 1] == pytest.approx((np.diff(z) < 0).sum() / z[:-1].sum())


def test_a_few_known_states_name_the_rest():
    y, w = gauss(3, [6, 0, 3])
    labels = np.where((np.arange(400) % 25 == 0) & (w < 2), np.array(["top", "bottom", ""], object)[w], None)
    model = hk.fit(hk.Sequences(y, labels=labels), 3).model
    assert model.chain.states == ("bottom", "top", "unlabelled 1")
    np.testing.assert_allclose(model.emission.mean, [0, 6, 3], atol=0.3)


def test_a_weight_counts_as_copies():
    a, b = x[:100], x[100:]
    weighted = hk.fit(hk.Sequences([a, b, 50 + a], weights=[3, 1, 0]), 2, emission=hk.Normal())
    copied = hk.fit([a, a, a, b], 2, emission=hk.Normal())
    np.testing.assert_allclose([weighted.loglik, weighted.bic], [copied.loglik, copied.bic], atol=1e-5)
    errors = [fit.stat(lambda m: m.emission.mean).sd for fit in (weighted, copied)]
    np.testing.assert_allclose(*errors, rtol=1e-3)


@pytest.mark.parametrize("lengths", [[6000], [30] * 200])
def test_large_data_is_searched_in_part_and_finished_whole(monkeypatch, lengths):
    rng, w = chain(1, 2, 6000)
    symbols = 2 * w + rng.integers(2, size=6000)
    symbols[3333] = 4
    data = hk.Sequences(symbols, lengths=lengths)
    whole = hk.fit(data, 2, emission=hk.Categorical())
    monkeypatch.setattr(portion, "SEARCH_ROWS", 2000)
    sizes, expect = [], Prepared.expect
    monkeypatch.setattr(Prepared, "expect", lambda self, model: sizes.append(self.data.n_rows) or expect(self, model))
    assert hk.fit(data, 2, emission=hk.Categorical()).loglik == pytest.approx(whole.loglik, abs=1e-5)
    assert 0 < sizes.count(6000) < len(sizes) / 3


@pytest.mark.parametrize("length", [20_000, 100_000])
def test_a_short_burst_in_a_long_series_gets_its_state(length):
    y = gauss(0, [0, 3], length)[0]
    y[12_345:12_385] = 12 + 0.5 * np.random.default_rng(1).standard_normal((40, 1))
    np.testing.assert_allclose(hk.fit(y, 3, emission=hk.Normal()).model.emission.mean, [0, 3, 12], atol=0.2)


@dataclass(frozen=True)
class Overshooting(hk.Poisson):
    def update(self, stats):
        return self.with_values(rate=self.rate * (super().update(stats).rate / self.rate) ** 3)


@dataclass(frozen=True)
class Stuck(hk.Poisson):
    def update(self, stats):
        return self


@pytest.mark.parametrize(("family", "method"), [(Overshooting, "em"), (Overshooting, "auto"), (Stuck, "auto")])
def test_an_inexact_m_step_still_reaches_the_maximum(family, method):
    rng, w = chain(0, 2, 300)
    counts = rng.poisson(np.array([2, 9])[w])
    fit = hk.fit(counts, hk.HMM(sticky(2), family([3, 6])), method=method)
    assert np.diff(fit.history).min() > -1e-9
    assert fit.loglik == pytest.approx(hk.fit(counts, hk.HMM(sticky(2), hk.Poisson([3, 6]))).loglik, abs=1e-5)


def test_an_interrupted_fit_resumes_from_its_checkpoint(tmp_path):
    def checkpoint(step):
        hk.save(step.model, tmp_path / "model.json")
        if step.iteration == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hk.fit(x, from_means([1, 2]), callback=checkpoint)
    resumed, whole = hk.fit(x, hk.load(tmp_path / "model.json")), hk.fit(x, from_means([1, 2]))
    assert resumed.history[0] == pytest.approx(whole.history[3], abs=1e-4)
    assert hk.fit(x, whole).history[0] == pytest.approx(whole.loglik, abs=1e-4)
    assert resumed.loglik == pytest.approx(whole.loglik, abs=1e-6)


def test_progress_goes_to_standard_error_only_when_asked(capsys):
    hk.fit(x, 2, restarts=2)
    assert capsys.readouterr() == ("", "")
    hk.fit(x, 2, restarts=2, progress=True)
    out, err = capsys.readouterr()
    assert out == ""
    assert "passes" in err


def test_names_stay_text():
    fit = hk.fit(pl.DataFrame({"<b>\x1b[2J": x}), hk.Markov(2, states=["<script>", "b"]), restarts=1)
    for shown in (fit, fit.summary()):
        assert "<script>" not in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
        assert "&lt;script&gt;" in shown._repr_html_()
        assert "\x1b" not in str(shown)


def test_a_small_fit_imports_nothing_heavy():
    script = (
        "import sys, hmmkit as hk; str(hk.fit([1, 0, 2, 9, 8, 11] * 9, 2, emission=hk.Poisson()));"
        "print([name for name in ('scipy.optimize', 'scipy.special', 'scipy.stats', 'rich') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (0, {}, "states.*not 0"),
        (2.5, {}, "number of states"),
        (None, {}, "number of states"),
        (10**9, {}, "too many for 300 rows"),
        (hk.Normal(), {}, "emission=Normal"),
        (2, {"emission": hk.Normal([0, 1, 2])}, "2 states, but the emission has 3"),
        (2, {"method": "newton"}, "method must be"),
        (2, {"rng": -1}, "rng must be"),
        (2, {"callback": 3}, "callback must be"),
        (2, {"restarts": 0}, "restarts must be"),
        (2, {"max_iter": -1}, "max_iter must be"),
        (2, {"tol": np.nan}, "tol must be"),
        (from_means([0, 1]), {"emission": hk.Normal()}, "its own emission"),
    ],
)
def test_bad_arguments(model, options, message):
    with pytest.raises(hk.ModelError, match=message):
        hk.fit(x, model, **options)


def test_labels_that_the_chain_forbids_name_their_row():
    with pytest.raises(hk.DataError, match="row 3 is impossible"):
        hk.fit(hk.Sequences(x[:5], labels=[0, 0, 1, 0, 1]), hk.Markov.left_to_right(2), emission=hk.Normal())


def test_data_with_no_values_is_refused():
    with pytest.raises(hk.DataError, match="missing"):
        hk.fit(np.full(9, np.nan), 2, emission=hk.Normal())


@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([0.0, 1.0, 1.0, 2.0, 7.0, 1e6, np.nan]), max_size=12),
    st.integers(1, 4),
    st.sampled_from([hk.Normal(), hk.Poisson(), hk.Categorical()]),
)
def test_any_small_series_gives_a_valid_fit(values, size, family):
    data = np.array([1.0, *values])
    fit = hk.fit(data, size, emission=family, restarts=3)
    assert_valid(fit, data)
    assert np.diff(fit.history).min(initial=0) > -1e-6


def test_selection_finds_the_true_number_of_states():
    y, w = gauss(1, [0, 4, 8])
    for criterion in ("bic", "heldout"):
        found = hk.select(y, [1, 2, 3], criterion=criterion, restarts=2)
        assert found.table.filter("best")["states"].to_list() == [3]
        assert recovered(found.best, y, w) > 0.98
    assert "prefers 3 states" in str(found)


def test_one_long_sequence_in_continuous_time_can_be_held_out_in_blocks(monkeypatch):
    """With even gaps it is an ordinary chain. The two are loosened differently, so here neither is."""
    monkeypatch.setattr(hk.HMM, "loosened", lambda model, share: model)
    options = {"emission": hk.Normal(), "criterion": "heldout", "restarts": 1, "folds": 3}
    timed = hk.select(hk.Sequences(x, time=np.arange(300.0)), [hk.ContinuousTime(2, "stationary")], **options)
    plain = hk.select(x, [hk.Markov(2, "stationary")], **options)
    assert timed.heldout[2] == pytest.approx(plain.heldout[2], abs=1e-3)


def test_held_out_rows_at_a_lag_do_not_share_their_time_with_training_rows():
    """With every row repeated, each interleaved sequence is a copy of the others."""
    options = {"emission": hk.Normal(), "criterion": "heldout", "restarts": 1}
    plain, repeated = hk.select(x, [2], **options), hk.select(np.repeat(x, 5), [2], lag=5, **options)
    assert repeated.heldout[2] / 5 == pytest.approx(plain.heldout[2], abs=1e-3)


@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
def test_selection_gives_a_collapsed_state_no_credit_but_keeps_a_real_spike():
    y = x.copy()
    y[100:104] = y[100]
    moves = sticky(3).transitions
    found = hk.select(y, [from_means([0, 2.5]), hk.HMM(hk.Markov(moves), hk.Normal([0, 2.5, y[100]], [1, 1, 1e-4]))])
    assert found.fits[3].bic < found.fits[2].bic
    assert found.best is found.fits[2]
    assert hk.select(np.where(z, 6 + x, 0), [1, 2], emission=hk.Normal()).best.model.n_states == 2
