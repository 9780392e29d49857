"""Spikes, flat directions, odd units and bad values."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hmmkit as hk

RNG = np.random.default_rng(0)
Z = np.cumsum(RNG.random(300) < 0.05) % 2
X = RNG.normal(5.0 * Z)
AMOUNTS = np.exp(X / 2)
CHAIN = hk.Markov([[0.9, 0.1], [0.1, 0.9]])


def fitted(x, emission, states=2, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hk.FitWarning)
        return hk.fit(x, states, emission=emission, **{"restarts": 3} | options)


@pytest.mark.parametrize(
    "family", [hk.Gamma(), hk.Weibull(), hk.LogNormal(), hk.Exponential(), hk.StudentT(df=hk.fixed(4))], ids=repr
)
def test_units_do_not_matter(family):
    plain = fitted(AMOUNTS, family)
    for scale in (1e-6, 1e9):
        fit = fitted(AMOUNTS * scale, family)
        assert fit.loglik + len(X) * np.log(scale) == pytest.approx(plain.loglik, abs=1e-5)
        assert (fit.model.viterbi(AMOUNTS * scale) == plain.model.viterbi(AMOUNTS)).all()


@pytest.mark.parametrize(
    "family",
    [
        *(kind() for kind in (hk.Normal, hk.MultiNormal, hk.LogNormal, hk.Gamma, hk.Weibull, hk.Beta, hk.StudentT)),
        hk.VonMises(),
        hk.WrappedCauchy(),
        hk.Normal(mean=hk.fixed([0.2, None])),
        hk.Gamma(mean=hk.fixed([0.2, None])),
    ],
    ids=repr,
)
def test_a_spike_stops_at_a_floor_and_is_flagged(family):
    x = np.where(Z, AMOUNTS / (1 + AMOUNTS), 0.2)
    fit = fitted(x, family, restarts=2, method="em")
    assert np.isfinite(fit.loglik) and fit.degenerate == (0,)
    assert (fit.model.viterbi(x) == Z).all()


def test_a_mixtures_floor_follows_the_whole_data():
    x = np.r_[np.zeros(50), 3 + RNG.standard_normal(50)]
    for scale in (1e-12, 1e9):
        start = hk.Mixture([hk.Normal([0], scale), hk.Normal([3 * scale], scale)], weights=[[0.5, 0.5]])
        with pytest.warns(hk.FitWarning, match="degenerate"):
            spike = hk.fit(x * scale, hk.HMM(hk.Markov([[1.0]]), start), method="em").model.emission.families[0]
        assert spike.sd == pytest.approx([1e-9 * scale * x.std()], rel=1e-6, abs=0)


@pytest.mark.parametrize("family", [hk.MultiNormal(), hk.MultiNormal(cov=hk.shared())], ids=["own", "shared"])
def test_a_copied_or_constant_column_changes_no_estimate(family):
    wanted = fitted(X, family).model.emission.mean[:, 0]
    for x in (np.c_[X, X], np.c_[X, 1e6 * X + 7], np.c_[X, 0 * X + 3], np.c_[X, X, 0 * X, -X]):
        fit = fitted(x, family, method="em", tol=0, max_iter=30)
        assert np.diff(fit.history).min() > -1e-11 * abs(fit.loglik) and fit.history[-1] - fit.history[-2] < 1e-7
        assert_allclose(fit.model.emission.mean[:, 0], wanted, atol=1e-4)
        assert not fit.degenerate
        np.linalg.cholesky(fit.model.emission.cov)


def test_a_state_in_a_plane_is_flagged():
    x = np.c_[X, np.where(Z, RNG.normal(size=300), 2 * X)]
    assert fitted(x, hk.MultiNormal()).degenerate == (0,)


def test_a_huge_outlier_does_not_widen_the_other_states():
    x = np.append(X, 1e12)
    assert_allclose(fitted(x, hk.Normal(), 3, restarts=12).model.emission.sd[:2], 1, atol=0.1)


@pytest.mark.parametrize("family", [hk.NegativeBinomial(), hk.ZeroInflated(hk.Poisson())], ids=repr)
def test_counts_that_need_no_extra_spread(family):
    x = np.random.default_rng(1).binomial(12, 0.8, 300) * Z
    fit = fitted(x, family)
    assert fit.converged and fit.loglik == pytest.approx(fitted(x, hk.Poisson()).loglik, abs=1e-3)


def test_covariance_structures_are_counted():
    x = np.c_[X, RNG.normal(size=(300, 2))]
    for options, count in (
        ({}, 12),
        ({"structure": "diagonal"}, 6),
        ({"structure": "spherical"}, 2),
        ({"cov": hk.shared()}, 6),
        ({"cov": hk.shared(), "structure": "spherical"}, 1),
    ):
        assert fitted(x, hk.MultiNormal(**options)).n_params == 3 + 6 + count


def test_trials_from_a_column():
    trials = RNG.integers(0, 30, 300)
    table = pl.DataFrame({"won": RNG.binomial(trials, 0.2 + 0.6 * Z), "played": trials})
    model = fitted(table, hk.Binomial(trials="played")).model
    assert_allclose(model.emission.p, [0.2, 0.8], atol=0.03)
    assert (model.simulate(table.select("played"), rng=0).observations["won"] <= table["played"]).all()
    assert abs(model.residuals(table).to_numpy().std() - 1) < 0.15
    with pytest.raises(hk.DataError, match="row 1, column 'won': 3 is more than the number of trials"):
        model.loglik(pl.DataFrame({"won": [1, 3], "played": [2, 2]}))


def test_wrappers_hold_regressions():
    rng = np.random.default_rng(2)
    z, kept = rng.normal(size=3000), rng.random(3000) > 0.3
    for family, mean, y in (
        (hk.Poisson(), "rate", rng.poisson(np.exp(1 + 0.5 * z))),
        (hk.Gamma(), "mean", rng.gamma(np.exp(2 + z), np.exp(-1 - 0.5 * z))),
    ):
        table = pl.DataFrame({"y": y * kept, "z": z})
        model = fitted(table, hk.ZeroInflated(hk.Regression(family, **{mean: "y ~ z"})), 1, restarts=1).model
        assert_allclose([model.emission.zero[0], model.emission.family[mean].slopes[0, 0]], [0.3, 0.5], atol=0.03)
        assert abs(model.residuals(table).to_numpy().std() - 1) < 0.05
        assert (
            abs((model.simulate(table.select("z"), rng=0).observations["y"] == 0).mean() - (table["y"] == 0).mean())
            < 0.04
        )
    table = pl.DataFrame({"y": np.where(kept, 2 * z, -z) + rng.normal(0, 0.3, 3000), "z": z})
    lines = fitted(table, hk.Mixture(hk.Regression(hk.Normal(), mean="y ~ z"), components=2), 1).model.emission
    assert_allclose(sorted(family["mean"].slopes[0, 0] for family in lines.families), [-1, 2], atol=0.05)


def test_given_zeros_stay_zero():
    fit = fitted(Z + RNG.integers(0, 2, 300), hk.Categorical([[0.5, 0.5, 0], [0.1, 0.5, 0.4]]))
    assert fit.model.emission.probs[0, 2] == 0 and fit.n_params == 3 + 3


def test_unknown_symbols():
    strict = fitted([1, 2, 3, 4, 5] * 4, hk.Categorical()).model
    for symbol in (0, 6, -1):
        with pytest.raises(hk.DataError, match=f"row 1, column 0: {symbol} is not one of the model's symbols"):
            strict.loglik([1, symbol])
    declared = hk.HMM(hk.Markov([[1.0]]), hk.Categorical([[0.9, 0.1]], symbols=["a", "?"], unknown="?"))
    assert declared.loglik(["a", "zebra", None]) == pytest.approx(np.log(0.09))


@pytest.mark.parametrize(
    ("family", "value", "reason"),
    [
        (hk.Bernoulli([0.1, 0.9]), 2, "is not 0 or 1"),
        (hk.Bernoulli([0.1, 0.9]), 0.5, "is not a count"),
        (hk.Binomial([0.1, 0.9], trials=5), 6, "is more than the 5 trials"),
        (hk.NegativeBinomial([1, 2], 1), -3, "is not a count"),
        (hk.Exponential([1, 2]), -0.5, "is negative"),
        (hk.Gamma([1, 2], 1), 0, "is not positive.*ZeroInflated"),
        (hk.LogNormal([1, 2], 1), -1, "is not positive"),
        (hk.Weibull([1, 2], 1), 0, "is not positive"),
        (hk.Beta([0.1, 0.9], 5), 1.5, "is not strictly between 0 and 1"),
        (hk.StudentT([0, 1], 1, 3), np.inf, "is not finite"),
        (hk.VonMises([0, 1], 1), 90, "is not an angle in radians"),
        (hk.WrappedCauchy([0, 1], 0.5), 90, "is not an angle in radians"),
        (hk.ZeroInflated(hk.Gamma([1, 2], 1), 0.1), -2, "is not positive"),
        (hk.Mixture([hk.Gamma([1, 2], 1), hk.Normal([0, 1], 1)], weights=np.eye(2)), -2, "is not positive"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_outside_the_support_is_named(family, value, reason):
    table = pl.DataFrame({"y": [None, None, float(value)]})
    with pytest.raises(hk.DataError, match=f"row 2, column 'y': {float(value)} {reason}"):
        hk.HMM(CHAIN, family).loglik(table)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.Beta([2], [5]), r"mean\[0\] is 2; it must be strictly between"),
        (lambda: hk.WrappedCauchy([0], [1]), r"concentration\[0\] is 1"),
        (lambda: hk.Gamma([1, 2], [1, 2, 3]), r"shape \(2,\) but sd has shape \(3,\)"),
        (lambda: hk.Binomial([0.5]), "needs trials"),
        (lambda: hk.Binomial([0.5], trials=2.5), "trials must be a whole number"),
        (lambda: hk.MultiNormal(structure="tied"), r"cov=shared\(\)"),
        (lambda: hk.MultiNormal([[0, 0]], [[[1, 0.5], [0.5, 1]]], structure="diagonal"), "is not diagonal"),
        (lambda: hk.Categorical([[1.0]], unknown="?"), "not one of the symbols"),
        (lambda: hk.ZeroInflated(hk.Poisson), "must be given a family"),
        (lambda: hk.ZeroInflated(hk.Poisson([1, 2]), [0.1] * 3), "zero has 3 values"),
        (lambda: hk.Mixture(hk.Normal()), "components must be"),
        (lambda: hk.Mixture(hk.Normal(), components=10**9), "components must be"),
        (lambda: hk.Mixture([hk.Normal(), hk.Poisson()]), "cannot join counts"),
        (lambda: hk.Mixture(hk.Normal([0, 1], 1), components=2), "all alike"),
        (lambda: hk.Mixture([hk.Normal([0, 1], 1)] * 2, weights=[0.5, 0.5]), r"components, \(2, 2\)"),
    ],
)
def test_a_bad_parameter_is_named(build, message):
    with pytest.raises(hk.ModelError, match=message):
        build()


def test_special_functions_and_betas_update_over_a_wide_range():
    from scipy.special import digamma, polygamma

    from hmmkit.emissions.base.stirling import log_minus_digamma

    a = np.geomspace(1e-3, 100, 40)
    assert_allclose(log_minus_digamma(a), [np.log(a) - digamma(a), 1 / a - polygamma(1, a)], rtol=1e-12)
    a, b = np.reshape(np.meshgrid(a, 10 * a), (2, -1))
    stats = np.stack([np.ones(len(a)), digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)], 1)
    best = hk.Beta(np.full(len(a), 0.5), 2).update(stats)
    assert_allclose([best.mean, best.concentration], [a / (a + b), a + b], rtol=1e-8)


def test_a_lone_columns_parameters_are_read_directly():
    chain = hk.Markov([[1.0]])
    assert hk.HMM(chain, {"n": hk.Poisson([3])}).emission.rate == 3
    with pytest.raises(AttributeError, match=r"emission\['n'\].rate"):
        _ = hk.HMM(chain, {"n": hk.Poisson([3]), "y": hk.Normal([0], 1)}).emission.rate
