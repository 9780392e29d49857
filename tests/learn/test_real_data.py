"""Published and independently computed results on real series."""

import numpy as np
import polars as pl
import pytest

import hmmkit as hk


def column(folder, file, name):
    return pl.read_csv(folder / f"{file}.csv")[name].to_numpy()


def stationary(size):
    return hk.Markov(size, start="stationary")


@pytest.fixture
def quakes(shared_data):
    return column(shared_data, "earthquakes", "count")


@pytest.fixture
def phage(shared_data):
    return "".join((shared_data / "lambda_phage.fasta").read_text().splitlines()[1:])


@pytest.mark.parametrize("name", ["em_trace_2", "em_trace_3"])
def test_earthquake_em_trace(quakes, references, name):
    trace = references["earthquakes"][name]
    given = trace["start"]
    start = hk.HMM(hk.Markov(given["transition"], given["initial"]), hk.Poisson(given["rate"]))
    for updates, loglik, rate in zip(trace["iteration"], trace["loglik"], trace["rate"], strict=True):
        fit = hk.fit(quakes, start, method="em", max_iter=updates, tol=0)
        assert len(fit.history) == updates + 1
        assert fit.loglik == pytest.approx(loglik, abs=1e-5)
        np.testing.assert_allclose(fit.model.emission.rate, rate, atol=1e-3)


@pytest.mark.parametrize("name", ["free_2", "free_3", "stationary_2", "stationary_3", "stationary_4"])
def test_earthquakes(quakes, references, name):
    known, size = references["earthquakes"][name], int(name[-1])
    fit = hk.fit(quakes, size if "free" in name else stationary(size), emission=hk.Poisson())
    assert fit.converged
    assert fit.n_params == known["n_params"]
    np.testing.assert_allclose([fit.loglik, fit.aic, fit.bic], [known[k] for k in ("loglik", "aic", "bic")], atol=2e-4)
    np.testing.assert_allclose(fit.model.emission.rate, known["refit"]["rate"], atol=2e-3)
    np.testing.assert_allclose(fit.model.chain.transitions, known["refit"]["transition"], atol=2e-4)


def test_the_earthquake_table_needs_no_options(shared_data):
    fit = hk.fit(pl.read_csv(shared_data / "earthquakes.csv"), 3)
    assert fit.loglik == pytest.approx(-328.5275, abs=1e-4)
    assert "'count': Poisson" in str(fit)
    assert "'year' is left out" in str(fit)


def test_bic_picks_three_stationary_earthquake_states(quakes):
    found = hk.select(quakes, map(stationary, range(1, 5)), emission=hk.Poisson())
    assert found.best is found.fits[3]
    np.testing.assert_allclose(found.table["bic"][1:], [703.3278, 700.976, 730.4284], atol=1e-3)


@pytest.mark.parametrize("name", ["free_2", "free_3", "stationary_3"])
def test_fetal_lamb(shared_data, references, name):
    size = int(name[-1])
    counts = column(shared_data, "fetal_lamb", "count")
    fit = hk.fit(counts, size if "free" in name else stationary(size), emission=hk.Poisson())
    assert fit.loglik == pytest.approx(references["fetal_lamb"][name]["loglik"], abs=1e-5)


def test_fetal_lamb_standard_errors(shared_data, references):
    known = references["fetal_lamb"]["stationary_2"]
    fit = hk.fit(column(shared_data, "fetal_lamb", "count"), stationary(2), emission=hk.Poisson())
    assert fit.loglik == pytest.approx(known["loglik_computed"], abs=1e-5)
    errors = {row.parameter: row.se for row in fit.summary().rows}
    found = [errors[name] for name in ("rate[0]", "rate[1]", "transitions[0, 1]", "transitions[1, 0]")]
    np.testing.assert_allclose(found, [*known["se"]["rate"], known["se"]["p01"], known["se"]["p10"]], rtol=1e-3)


@pytest.mark.parametrize("size", [2, 3])
def test_binary_geyser(shared_data, references, size):
    fit = hk.fit(column(shared_data, "geyser", "long"), stationary(size), emission=hk.Bernoulli())
    assert fit.loglik == pytest.approx(references["geyser"][f"binary_hmm_{size}"]["loglik"], abs=1e-4)


def test_geyser_durations_do_not_collapse_onto_their_rounded_values(shared_data):
    fit = hk.fit(column(shared_data, "geyser", "duration"), 3, emission=hk.Normal())
    assert fit.model.emission.sd.min() > 0.05


def test_reaction_times(shared_data, references):
    known = references["speed"]["rt"]["refit"]
    fit = hk.fit(column(shared_data, "speed", "rt"), 2)
    assert fit.loglik == pytest.approx(known["loglik"], abs=1e-5)
    np.testing.assert_allclose(fit.model.emission.sd, known["sd"], atol=1e-4)


def test_speed_and_accuracy_at_fixed_parameters(shared_data, references):
    known = references["speed"]["rt_corr_fixed"]
    model = hk.HMM(
        hk.Markov(known["transition"], known["initial"]),
        {"rt": hk.Normal(known["mean"], known["sd"]), "corr": hk.Bernoulli(known["p_correct"])},
    )
    data = hk.Sequences(pl.read_csv(shared_data / "speed.csv"), by="series")
    assert model.loglik(data) == pytest.approx(known["loglik"], abs=1e-8)


def test_lambda_phage_and_its_segments(phage, references):
    known = references["lambda_phage"]["hmm_2"]
    given = known["start"]
    start = hk.HMM(hk.Markov(given["transition"], given["initial"]), hk.Categorical(given["emission"], list("ACGT")))
    fit = hk.fit(phage, start, method="em")
    assert fit.history[0] == pytest.approx(given["loglik"], abs=1e-5)
    assert fit.loglik == pytest.approx(known["loglik"], abs=1e-5)
    path = fit.model.viterbi(phage)
    assert path[0] == known["viterbi_first_state"]
    assert (np.flatnonzero(np.diff(path, prepend=-1)) + 1).tolist() == known["viterbi_segment_starts_1based"]


def test_lambda_phage_from_no_start(phage):
    assert hk.fit(phage, 2).loglik == pytest.approx(-66678.071275, abs=1e-5)


def test_english_splits_into_vowels_and_consonants(shared_data, references):
    given, known = references["english"]["start"], references["english"]["after_100"]
    text, letters = (shared_data / "federalist_27.txt").read_text()[:50_000], list(given["alphabet"])
    probs = np.array(given["emission_before_normalising"])
    emission = hk.Categorical(probs / probs.sum(1, keepdims=True), letters)
    fit = hk.fit(
        text, hk.HMM(hk.Markov(given["transition"], given["initial"]), emission), method="em", max_iter=100, tol=0
    )
    assert fit.history[0] == pytest.approx(given["loglik"], abs=1e-5)
    assert fit.loglik == pytest.approx(known["loglik"], abs=1e-5)
    first, second = fit.model.emission.probs
    assert "".join(np.array(letters)[first > second]) == known["state0_favours"]
    assert hk.fit(text, fit.model).loglik == pytest.approx(references["english"]["converged"]["loglik"], abs=1e-4)
