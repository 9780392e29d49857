"""Densities, distribution functions and estimates, against scipy.stats."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import hmmkit as hk
from hmmkit.emissions.base.links import differences

# Each takes a number in (0, 1) and two positive ones, and gives the family and SciPy's.
PAIRS = {
    "normal": lambda u, a, b: (hk.Normal([a], [b]), stats.norm(a, b)),
    "poisson": lambda u, a, b: (hk.Poisson([a]), stats.poisson(a)),
    "bernoulli": lambda u, a, b: (hk.Bernoulli([u]), stats.bernoulli(u)),
    "binomial": lambda u, a, b: (hk.Binomial([u], trials=1 + int(9 * a)), stats.binom(1 + int(9 * a), u)),
    "negative binomial": lambda u, a, b: (hk.NegativeBinomial([a], [b]), stats.nbinom(b, b / (a + b))),
    "exponential": lambda u, a, b: (hk.Exponential([a]), stats.expon(scale=1 / a)),
    "gamma": lambda u, a, b: (hk.Gamma([a * b], [np.sqrt(a) * b]), stats.gamma(a, scale=b)),
    "lognormal": lambda u, a, b: (hk.LogNormal([np.log(a)], [2 * u]), stats.lognorm(2 * u, scale=a)),
    "weibull": lambda u, a, b: (hk.Weibull([a], [b]), stats.weibull_min(a, scale=b)),
    "beta": lambda u, a, b: (hk.Beta([a / (a + b + 1)], [a + b + 1]), stats.beta(a, b + 1)),
    "student": lambda u, a, b: (hk.StudentT([u], [b], [a + 1]), stats.t(a + 1, u, b)),
    "von mises": lambda u, a, b: (hk.VonMises([0], [a]), stats.vonmises(a)),
}
POSITIVE = st.floats(-1, 3.7).map(np.exp)
LEVELS = np.array([0.001, 0.13, 0.52, 0.91, 0.9993])


def alone(family):
    return hk.HMM(hk.Markov([[1.0]]), family)


@pytest.mark.parametrize("name", PAIRS)
@settings(max_examples=15)
@given(u=st.floats(0.02, 0.98), a=POSITIVE, b=POSITIVE)
def test_the_law_is_scipys(name, u, a, b):
    family, law = PAIRS[name](u, a, b)
    x = family.quantile(LEVELS[:, None])[:, 0]
    wanted = law.logpmf(x) if family.discrete else law.logpdf(x)
    assert_allclose(family.logpdf(x[:, None])[:, 0], wanted, rtol=1e-10, atol=1e-11)
    assert_allclose(alone(family).loglik(x, per="step"), wanted, rtol=1e-10, atol=1e-11)
    assert_allclose(family.cdf(x[:, None])[:, 0], law.cdf(x), atol=1e-9)
    assert_allclose(*((x, law.ppf(LEVELS)) if family.discrete else (law.cdf(x), LEVELS)), atol=1e-8)
    assert_allclose(family.average(), 0 if name == "von mises" else law.mean(), rtol=1e-10, atol=1e-12)


def test_wrapped_cauchy_is_scipys():
    x, family = np.linspace(-3, 3, 13), hk.WrappedCauchy([-np.pi], [0.7])
    assert_allclose(alone(family).loglik(x, per="step"), stats.wrapcauchy.logpdf(x + np.pi, 0.7), rtol=1e-12)
    assert_allclose(family.cdf(x[:, None])[:, 0], stats.wrapcauchy.cdf(x + np.pi, 0.7), atol=1e-12)


def test_several_columns_are_scipys():
    x, probs = np.array([[3, 0, 1], [0, 0, 0], [2, 7, 0]]), [0.3, 0.7, 0]
    wanted = [-np.inf, 0, stats.multinomial.logpmf(x[2], 9, probs)]
    assert_allclose(alone(hk.Multinomial([probs])).loglik(list(x[:, None]), per="sequence"), wanted, rtol=1e-12)
    mean, cov = [1, 2, 3], [[2, 1, 0], [1, 2, 0.5], [0, 0.5, 1]]
    wanted = stats.multivariate_normal.logpdf(x, mean, cov)
    assert_allclose(alone(hk.MultiNormal([mean], [cov])).loglik(x, per="step"), wanted, rtol=1e-12)


def test_wrappers_are_their_definitions():
    x = np.array([0, 1, 0, 7, 3.0])
    for inner, density in ((hk.Poisson([2]), stats.poisson.pmf(x, 2)), (hk.Gamma([4], [2]), stats.gamma.pdf(x, 4))):
        family, wanted = hk.ZeroInflated(inner, 0.3), np.log(0.3 * (x == 0) + 0.7 * density)
        assert_allclose(alone(family).loglik(x, per="step"), wanted, rtol=1e-12)
        assert_allclose(family.logpdf(x[:, None])[:, 0], wanted, rtol=1e-12)
        assert family.quantile(0.29) == 0 and family.cdf(family.quantile(0.8)) >= 0.8 - 1e-12
    mixture = hk.Mixture([hk.Normal([0], 1), hk.StudentT([5], 2, 3)], weights=[[0.25, 0.75]])
    wanted = np.log(0.25 * stats.norm.pdf(x) + 0.75 * stats.t.pdf(x, 3, 5, 2))
    assert_allclose(alone(mixture).loglik(x, per="step"), wanted, rtol=1e-12)
    assert_allclose(mixture.logpdf(x[:, None])[:, 0], wanted, rtol=1e-12)
    assert_allclose(mixture.cdf(mixture.quantile(LEVELS[:, None]))[:, 0], LEVELS, rtol=1e-10)
    # Both densities underflow here, and their logarithms must not.
    far = hk.Mixture([hk.Normal([0], 1), hk.Normal([1], 1)], weights=[[0.5, 0.5]])
    assert alone(far).loglik([1001.0]) == pytest.approx(stats.norm.logpdf(1000) + np.log(0.5), rel=1e-14)


def test_extreme_shapes_reach_their_limits():
    x = np.array([0.0, 3, 20])
    assert_allclose(alone(hk.NegativeBinomial([5], [1e15])).loglik(x), stats.poisson.logpmf(x, 5).sum(), rtol=1e-12)
    assert_allclose(alone(hk.StudentT([1], [2], [1e15])).loglik(x), stats.norm.logpdf(x, 1, 2).sum(), rtol=1e-11)
    for family, sd in (
        (hk.Gamma([0.5], [1e-7]), 1e-7),
        (hk.VonMises([0.5], [1e14]), 1e-7),
        (hk.Beta([0.5], [25e12]), 1e-7),
    ):
        assert alone(family).loglik([0.5 + sd]) == pytest.approx(stats.norm.logpdf(sd, 0, sd), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("student", {}),
        ("gamma", {"floc": 0}),
        ("weibull", {"floc": 0}),
        ("lognormal", {"floc": 0}),
        ("beta", {"floc": 0, "fscale": 1}),
        ("von mises", {"fscale": 1}),
    ],
)
def test_one_state_gives_the_maximum_likelihood_estimate(name, held):
    family, law = PAIRS[name](0.4, 2.0, 3.0)
    x = law.rvs(1000, random_state=0)
    best = law.dist.logpdf(x, *law.dist.fit(x, **held)).sum()
    assert best - 1e-7 <= hk.fit(x, 1, emission=type(family)()).loglik <= best + 1e-4


@pytest.mark.parametrize("name", PAIRS)
def test_parameters_may_vary_by_row(name):
    """Regression relies on this, and on derivatives that agree with the density."""
    pairs = [PAIRS[name](u, 2.0, b) for u, b in ((0.3, 1.5), (0.6, 4.0), (0.8, 0.7))]
    names, x = pairs[0][0].parameter_names(), np.array([family.quantile(0.7) for family, _ in pairs])
    by_row = pairs[0][0].with_values(**{n: np.array([[getattr(f, n)[0]] * 2 for f, _ in pairs]) for n in names})
    for method, argument in (("logpdf", x), ("cdf", x), ("quantile", np.full((3, 1), 0.4))):
        wanted = [[getattr(family, method)(argument[[t]])[0, 0]] * 2 for t, (family, _) in enumerate(pairs)]
        assert_allclose(getattr(by_row, method)(argument), wanted, rtol=1e-12, atol=1e-12)
    for found, wanted in zip(
        by_row.derivatives(x, names), differences(lambda f: f.logpdf(x), by_row, names), strict=True
    ):
        assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)
