"""Real data with known results. Fits use default settings."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hmmkit as hk


def two_state_logits(beta):
    coefficients = np.zeros((2, 2, 2))
    coefficients[0, 1], coefficients[1, 0] = np.transpose(beta)
    return coefficients


@pytest.fixture
def elk(shared_data):
    return hk.Sequences(pl.read_csv(shared_data / "elk.csv"), by="id")


@pytest.fixture
def cav(shared_data):
    return hk.Sequences(
        pl.read_csv(shared_data / "cav.csv").select("PTNUM", "years", "state"), by="PTNUM", time="years"
    )


def test_elk_at_the_published_parameters(elk, references):
    known, decoded = references["elk"]["vignette_2"], references["elk"]["decoding_2"]
    given = known["parameters"]
    model = hk.HMM(
        hk.InputDriven(two_state_logits(given["beta"]), "~ I((dist_water - 773.6457) / 791.1608)", given["initial"]),
        {
            "step_km": hk.ZeroInflated(hk.Gamma(given["step_mean"], given["step_sd"]), given["zero_mass"]),
            "angle": hk.VonMises(given["angle_mean"], given["concentration"]),
        },
    )
    assert_allclose(model.loglik(elk), known["loglik_standard_at_these_parameters"], atol=1e-5)
    assert (model.viterbi(elk)["state"][:25] + 1).to_list() == decoded["viterbi_first_25"]
    assert_allclose(model.smooth(elk)["0"][:6], decoded["smoothed_state1_first_6"], rtol=1e-5)


def test_elk_fit(elk):
    emission = {"step_km": hk.ZeroInflated(hk.Gamma()), "angle": hk.VonMises()}
    fit = hk.fit(elk, hk.InputDriven(2, "~ dist_water"), emission=emission)
    assert round(fit.loglik, 4) >= -1884.7466
    assert fit.n_params == 15


@pytest.mark.parametrize(("formula", "loglik"), [("~ lag(Pacc)", -248.972202), ("~ Pacc", -247.891514)])
def test_speed(formula, loglik, shared_data):
    data = hk.Sequences(pl.read_csv(shared_data / "speed.csv"), by="series")
    fit = hk.fit(data, hk.InputDriven(2, formula), emission={"rt": hk.Normal(), "corr": hk.Bernoulli()})
    assert_allclose(fit.loglik, loglik, atol=2e-5)
    assert fit.n_params == 11


@pytest.mark.parametrize(
    ("name", "exact", "key"),
    [
        ("markov_fixed", 3, "minus2loglik"),
        ("markov_fixed", None, "minus2loglik_death_not_exact"),
        ("misclassification_fixed", 3, "minus2loglik"),
    ],
)
def test_cav_at_fixed_parameters(name, exact, key, cav, references):
    known = references["cav"][name]
    chain = hk.ContinuousTime(known["intensity_offdiagonal"], [1, 0, 0, 0], exact=exact)
    model = hk.HMM(chain, hk.Categorical(known.get("emission", np.eye(4)), symbols=[1, 2, 3, 4]))
    assert_allclose(-2 * model.loglik(cav), known[key], rtol=1e-9)


def test_cav_fit(cav, references):
    known = references["cav"]["markov_fit"]
    rates = np.array(known["intensity_offdiagonal"])
    chain = hk.ContinuousTime(np.where(rates > 0, np.nan, 0), [1, 0, 0, 0], exact=3)
    fit = hk.fit(cav, chain, emission=hk.Categorical(hk.fixed(np.eye(4)), symbols=[1, 2, 3, 4]))
    assert_allclose(-2 * fit.loglik, known["minus2loglik"], atol=1e-3)
    assert_allclose(fit.model.chain.rates, rates, atol=2e-4)
    assert fit.n_params == 7


def test_second_order_geyser(shared_data):
    long = pl.read_csv(shared_data / "geyser.csv")["long"].to_numpy()
    fit = hk.fit(long, hk.HigherOrder(2, order=2, start="stationary"), emission=hk.Bernoulli())
    assert round(fit.loglik, 4) >= -126.9002
    assert fit.n_params == 6


def test_muskox(shared_data, references):
    steps = pl.read_csv(shared_data / "muskox.csv")["step"].to_numpy()[:1000]
    fit = hk.fit(steps, hk.SemiMarkov(3, stay=hk.NegativeBinomial()), emission=hk.Gamma())
    assert_allclose(fit.model.emission.mean, references["muskox"]["hsmm_3"]["step_mean"], rtol=0.05)
