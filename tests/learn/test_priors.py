"""Priors, and the posterior mode."""

import numpy as np
import pytest
from fitting_cases import gauss
from scipy import sparse, stats

import hmmkit as hk
from hmmkit.core.parameters.priors import log_prior

rng = np.random.default_rng(0)
COV = np.array([[2, 0.5], [0.5, 1]])
LAWS = {
    "dirichlet": (
        lambda v: hk.Categorical(hk.prior([[v / 4, 1 - v / 4]], dirichlet=[0.5, 3])),
        lambda v: stats.dirichlet.logpdf([v / 4, 1 - v / 4], [0.5, 3]),
    ),
    "beta": (lambda v: hk.Bernoulli(hk.prior([v / 4], beta=(2, 5))), lambda v: stats.beta.logpdf(v / 4, 2, 5)),
    "gamma": (lambda v: hk.Poisson(hk.prior([v], gamma=(3, 2))), lambda v: stats.gamma.logpdf(v, 3, scale=0.5)),
    "normal": (lambda v: hk.Normal(hk.prior([v], normal=(1, 2)), 1), lambda v: stats.norm.logpdf(v, 1, 2)),
    "variance": (
        lambda v: hk.Normal(0, hk.prior([v], variance=(3, 2))),
        lambda v: stats.invgamma.logpdf(v**2, 3, scale=2) + np.log(v),
    ),
    "inverse_wishart": (
        lambda v: hk.MultiNormal([[0, 0]], hk.prior([COV + v * np.eye(2)], inverse_wishart=(5, COV))),
        lambda v: stats.invwishart.logpdf(COV + v * np.eye(2), 5, COV),
    ),
    "tied entries count once, and held ones never": (
        lambda v: hk.Poisson(hk.prior(hk.shared(hk.fixed([v, v, v], where=[0, 0, 1]), groups=[0, 0, 1]), gamma=(3, 2))),
        lambda v: stats.gamma.logpdf(v, 3, scale=0.5),
    ),
}


@pytest.mark.parametrize("name", LAWS)
def test_log_prior_matches_scipy(name):
    part, logpdf = LAWS[name]
    assert log_prior(part(3.0)) - log_prior(part(0.7)) == pytest.approx(logpdf(3.0) - logpdf(0.7))


def test_conjugate_modes():
    counts, y = rng.poisson(4, 20), rng.standard_normal((20, 2))

    def mode(data, emission):
        fit = hk.fit(data, 1, emission=emission)
        assert fit.loglik == pytest.approx(fit.model.loglik(data))
        return fit.model.emission

    assert mode(counts, hk.Poisson(hk.prior(gamma=(3, 2)))).rate == pytest.approx((counts.sum() + 2) / 22)
    assert mode(counts > 4, hk.Bernoulli(hk.prior(beta=(2, 5)))).p == pytest.approx(((counts > 4).sum() + 1) / 25)
    assert mode(y[:, 0], hk.Normal(hk.prior(normal=(3, 0.5)), hk.fixed(1))).mean == pytest.approx(
        (y[:, 0].sum() + 12) / 24
    )
    sd = mode(y[:, 0], hk.Normal(hk.fixed(0), hk.prior(variance=(3, 2)))).sd
    assert sd**2 == pytest.approx((y[:, 0] @ y[:, 0] + 4) / 27)
    cov = mode(y, hk.MultiNormal(hk.fixed([[0, 0]]), hk.prior(inverse_wishart=(5, COV)))).cov
    np.testing.assert_allclose(cov[0], (y.T @ y + COV) / 28, atol=1e-6)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_dirichlet_prior_adds_counts(form):
    data = hk.Sequences(np.zeros(6, int), labels=[0, 0, 0, 1, 1, 1])
    chain = hk.Markov(hk.prior(form(np.full((2, 2), 0.5)), dirichlet=3))
    found = hk.fit(data, chain, emission=hk.Categorical()).model.chain.transitions
    np.testing.assert_allclose(sparse.csr_array(found).toarray(), [[4 / 7, 3 / 7], [2 / 6, 4 / 6]])


def test_every_method_finds_one_mode_and_the_prior_saves(tmp_path):
    y = gauss(0, [0, 2], 100)[0]
    emission = hk.Normal(hk.prior([0, 1], normal=(1, 0.3)), hk.prior([1, 1], variance=(4, 9)))
    start = hk.HMM(hk.Markov(hk.prior([[0.8, 0.2], [0.2, 0.8]], dirichlet=5)), emission)
    fits = [hk.fit(y, start, method=method) for method in ("auto", "em", "direct")]
    np.testing.assert_allclose([fit.history[-1] for fit in fits], fits[0].loglik + log_prior(fits[0].model), atol=1e-6)
    hk.save(fits[0].model, tmp_path / "model.json")
    assert hk.load(tmp_path / "model.json") == fits[0].model


def test_a_concentration_below_one_counts_as_flat_at_the_mode():
    y = gauss(0, [0, 4], 100)[0]
    sharp = hk.fit(y, hk.Markov(hk.prior(2, dirichlet=0.2)), restarts=2)
    assert sharp.loglik == pytest.approx(hk.fit(y, 2).loglik, abs=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.prior(), "exactly one of"),
        (lambda: hk.prior(gamma=1), r"numbers for \(shape, rate\)"),
        (lambda: hk.prior(gamma=(1, -1)), "rate is -1"),
        (lambda: hk.prior(inverse_wishart=(3, [[1, 2], [2, 1]])), "not positive definite"),
        (lambda: hk.Poisson(hk.prior(dirichlet=2)), "rate cannot have one"),
        (lambda: hk.Poisson(hk.prior([1, 2], gamma=([1, 2, 3], 1))), "do not match"),
        (lambda: hk.fit([1, 2, 3], 2, emission=hk.Poisson(hk.prior(gamma=([1, 2, 3], 1)))), "do not match"),
    ],
)
def test_bad_priors(build, message):
    with pytest.raises(hk.ModelError, match=message):
        build()
