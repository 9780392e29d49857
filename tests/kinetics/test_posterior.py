"""The sampler, against calibration, exact posteriors, a published one, and ArviZ."""

import pickle
from functools import partial

import calibration
import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array

import hmmkit as hk
from hmmkit.learn.gibbs.convergence import convergence

brief = pytest.mark.filterwarnings("ignore:the chains disagree")
TWO = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), hk.Normal([0.0, 4], [1.0, 1.5]))


def assert_mean(post, function, truth, error=0.0):
    """Within four Monte Carlo standard errors."""
    found = post.stat(function)
    allowed = 4 * np.sqrt(found.sd**2 / post.convergence(function).ess + np.square(error))
    assert (np.abs(found.mean - truth) < allowed).all(), (found.mean, truth, allowed)


@pytest.mark.parametrize("name", calibration.CASES)
def test_calibration(name):
    assert (
        calibration.p_value(calibration.ranks(calibration.CASES[name], 20 if name == "gamma" else 40, thin=2)) > 0.005
    )


def test_calibration_notices_a_wrong_prior():
    def distort(model):
        return hk.HMM(model.chain, hk.Poisson(hk.prior(model.emission.rate, gamma=([2, 12], 3.0))))

    assert calibration.p_value(calibration.ranks(calibration.poisson, 40, thin=2, distort=distort)) < 0.005


def test_earthquakes(shared_data, references):
    counts = np.loadtxt(shared_data / "earthquakes.csv", delimiter=",", skiprows=1, usecols=1)
    published = references["earthquakes"]["posterior_3"]
    post = hk.sample_posterior(counts, hk.Markov(3, "stationary"), emission=hk.Poisson(hk.prior(gamma=(1, 0.01))))
    assert_mean(post, lambda model: model.emission.rate, published["rate_mean"], published["rate_mcse"])
    assert post.stat(lambda m: m.chain.transitions).mean == pytest.approx(
        np.array(published["transition_mean"]), abs=0.02
    )
    assert (np.diff(post.samples["rate"]) > 0).all()


@pytest.mark.parametrize("weight", [1.0, 1 + 1e-9], ids=["conjugate", "metropolis"])
def test_reversible_posterior_matches_importance_sampling(weight):
    path = np.array([0, 0, 1, 2, 2, 0, 1, 1, 2, 0])
    prior = calibration.reversible_prior()
    likelihood = prior[:, path[:-1], path[1:]].prod(1)
    chain = hk.Markov(hk.prior(prior[0], dirichlet=calibration.CYCLING), hk.fixed([1, 0, 0]), reversible=True)
    model = hk.HMM(chain, hk.Categorical(hk.fixed(np.eye(3))))
    post = hk.sample_posterior(hk.Sequences(path, weights=[weight]), model, draws=300, chains=2, burn_in=30)
    assert_mean(post, lambda m: m.chain.transitions, np.average(prior, 0, likelihood), 0.003)
    flows = post.trace(lambda m: m.chain.stationary[:, None] * m.chain.transitions)
    assert flows == pytest.approx(flows.mT)


@pytest.mark.parametrize("weight", [1.0, 1 + 1e-9], ids=["conjugate", "metropolis"])
def test_one_state_has_the_textbook_posteriors(weight):
    rng = np.random.default_rng(0)
    table = {"n": rng.poisson(3, 5), "y": rng.normal(size=5), "a": rng.normal(size=5), "b": rng.normal(size=5)}
    table["hit"] = np.array([1, 0, 0, 1, 1])
    table |= {"won": np.array([3, 0, 4, 2, 1]), "red": np.array([2, 0, 1, 5, 0]), "blue": np.array([1, 1, 0, 0, 1])}
    emission = {
        "won": hk.Binomial(hk.prior([0.5], beta=(2, 1)), trials=4),
        ("red", "blue"): hk.Multinomial(hk.prior([[0.5, 0.5]], dirichlet=2)),
        "n": hk.Poisson(hk.prior([1.0], gamma=(0.5, 1))),
        "y": hk.Normal(hk.fixed([0.0]), hk.prior([1.0], variance=(2, 3))),
        "hit": hk.Bernoulli(hk.prior([0.5], beta=(1, 3))),
        ("a", "b"): hk.MultiNormal(hk.fixed([[0.0, 0]]), hk.prior([np.eye(2)], inverse_wishart=(4, np.eye(2)))),
    }
    post = hk.sample_posterior(
        hk.Sequences(table, weights=[weight]), hk.HMM(hk.Markov([[1]]), emission), draws=300, chains=2
    )
    pairs = np.stack([table["a"], table["b"]])
    assert_mean(post, lambda m: m.emission["n"].rate, (0.5 + table["n"].sum()) / 6)
    assert_mean(post, lambda m: m.emission["y"].sd ** -2, 4.5 / (3 + table["y"] @ table["y"] / 2))
    assert_mean(post, lambda m: m.emission["hit"].p, 4 / 9)
    assert_mean(post, lambda m: m.emission["won"].p, 12 / 23)
    assert_mean(post, lambda m: m.emission["red", "blue"].probs[0, 0], 10 / 15)
    assert_mean(post, lambda m: np.linalg.inv(m.emission["a", "b"].cov), 9 * np.linalg.inv(np.eye(2) + pairs @ pairs.T))


@brief
@pytest.mark.parametrize("family", [hk.Normal(), hk.StudentT(df=hk.fixed(5.0))])
def test_default_priors_ignore_units(family):
    x = TWO.simulate(100, rng=0).observations
    means = [
        (
            hk.sample_posterior(x * unit + 7 * unit, 2, emission=family, draws=15, burn_in=0, chains=1).samples["mean"]
            / unit
        )
        for unit in (1, 1e-6, 1e6)
    ]
    assert means[1] == pytest.approx(means[0], abs=0.01)
    assert means[2] == pytest.approx(means[0], abs=0.01)


def test_intervals_at_a_lag_do_not_count_overlapping_pairs():
    """Repeating every row ten times adds no information."""
    x = TWO.simulate(400, rng=1).observations
    widths = []
    for lag in (1, 10):
        fit = hk.fit(np.repeat(x, lag), TWO, lag=lag)
        post = hk.sample_posterior(np.repeat(x, lag), fit, draws=200, chains=2, burn_in=20)
        observed = hk.fit_chain(np.repeat(x > 2, lag), lag=lag, reversible=True)
        hidden = [found.stat(lambda m: m.chain.transitions[0, 1]).sd for found in (fit, post)]
        widths.append([*hidden, observed.stat(lambda chain: chain.transitions[0, 1]).sd])
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


def test_observed_chain_has_dirichlet_rows():
    path = TWO.chain.simulate(200, rng=0)
    fit = hk.fit_chain(path)
    for chain in (fit.model, hk.fit_chain(path, reversible=True).model):
        leaving = hk.sample_posterior(path, chain, draws=250).samples["transitions"][..., 0, 1].ravel()
        assert stats.kstest(leaving, stats.beta(*fit.counts[0, ::-1]).cdf).pvalue > 0.01


@brief
def test_relabelling_undoes_switches_in_whatever_tells_the_states_apart():
    model = hk.HMM(hk.Markov([[0.8, 0.2], [0.2, 0.8]]), hk.Normal(hk.fixed([0.0, 0]), [2.0, 1.0]))
    sample = partial(hk.sample_posterior, model.simulate(15, rng=0).observations, model, draws=200, chains=1)
    assert 0.1 < (np.diff(sample(relabel=False).samples["sd"]) > 0).mean() < 0.9
    assert (np.diff(sample().samples["sd"]) < 0).all()


@brief
def test_mixture_components_keep_their_numbers_and_share_their_priors():
    mixture = hk.Mixture([hk.Poisson([3.0]), hk.Poisson([3.5])], weights=[[0.5, 0.5]])
    model = hk.HMM(hk.Markov([[1]]), mixture)
    x = model.simulate(20, rng=0).observations
    loose, post = (hk.sample_posterior(x, model, draws=100, burn_in=20, chains=1, relabel=on) for on in (False, True))
    before, after = (p.trace(lambda m: [family.rate[0] for family in m.emission.families]) for p in (loose, post))
    assert 0.1 < (np.diff(before) > 0).mean() < 0.9
    assert np.array_equal(after, np.sort(before))
    assert post.trace(lambda m: m.loglik(x)) == pytest.approx(loose.trace(lambda m: m.loglik(x)))
    assert post.priors["families[0].rate"] == post.priors["families[1].rate"]


def test_chains_that_disagree_are_reported():
    x = np.random.default_rng(0).normal(size=2000)
    with pytest.warns(hk.FitWarning, match=r"chains disagree.*R-hat"):
        hk.sample_posterior(x, hk.HMM(TWO.chain, hk.Normal([-0.1, 0.1], [1.0, 1])), draws=50, burn_in=0)


def test_diagnostics_and_export_agree_with_arviz():
    arviz = pytest.importorskip("arviz")
    model = hk.HMM(hk.Markov(TWO.chain.transitions, "stationary", states=["calm", "wild"]), TWO.emission)
    post = hk.sample_posterior(TWO.simulate(150, rng=0).observations, model, draws=201, burn_in=20)
    exported = post.to_arviz()
    assert list(exported.posterior["mean"].coords["mean_dim_0"]) == ["calm", "wild"]
    for name in post.samples:
        assert post.r_hat[name] == pytest.approx(arviz.rhat(exported)[name].values, abs=1e-6)
        assert post.ess[name] == pytest.approx(arviz.ess(exported)[name].values, rel=0.05)
    ring = hk.HMM(hk.Markov(csr_array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]])), hk.Poisson([1.0, 9, 30]))
    listed = hk.sample_posterior(ring.simulate(99, rng=0).observations, ring, draws=3, chains=1).to_arviz()
    assert list(listed.posterior.coords["transitions_dim_0"][:3]) == ["0, 0", "0, 1", "1, 1"]
    assert np.isnan(convergence(np.ones((2, 10))).r_hat)


@brief
def test_result_is_repeatable_and_portable():
    x = TWO.simulate(200, rng=0).observations
    post, again = (hk.sample_posterior(x, TWO, draws=20, burn_in=5, thin=2, chains=2, rng=3) for _ in range(2))
    assert list(post) == list(pickle.loads(pickle.dumps(again)))
    assert len(post) == 40
    assert np.array_equal(post.trace("sd"), post.samples["sd"])
    fit = hk.fit(x, TWO, lag=2)
    assert hk.sample_posterior(fit, draws=1, burn_in=1)[0] == hk.sample_posterior(x, fit, draws=1, burn_in=1)[0]
    assert post.summary().height == 10
    assert "transitions[0, 1]" in repr(post)
    assert np.std([run.observations for run in post.simulate(200, 20, rng=0)]) == pytest.approx(x.std(), rel=0.15)
    assert post.forecast(x, 3, 7, rng=0).shape == (7, 3)


def _models():
    rates, moves = hk.Poisson([1.0, 9]), np.array([[0.9, 0.1], [0.2, 0.8]])
    ring = csr_array([[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]])
    yield hk.HMM(hk.Markov(ring, "stationary", reversible=True), hk.Poisson([1.0, 6, 15]))
    yield hk.HMM(hk.Markov(ring), hk.Poisson([1.0, 6, 15]))
    yield hk.HMM(hk.HigherOrder(np.stack([moves, moves])), rates)
    yield hk.HMM(hk.SemiMarkov([[0, 1], [1, 0]], stay=hk.Poisson([4.0, 6])), rates)
    yield hk.HMM(hk.Markov(moves), hk.ZeroInflated(hk.NegativeBinomial([2.0, 20], [5.0, 5]), [0.2, 0.1]))
    yield hk.HMM(hk.Markov(moves), hk.VonMises([0.0, 2], [5.0, 5]))
    yield hk.HMM(hk.Markov(moves), hk.MultiNormal([[0.0, 0], [4, 4]], [np.eye(2)] * 2, structure="diagonal"))


@brief
@pytest.mark.parametrize(
    "model", list(_models()), ids=lambda m: f"{type(m.chain).__name__}-{type(m.emission).__name__}"
)
def test_draws_of_other_models_lose_the_expected_likelihood(model):
    """Twice the drop from the maximum is about chi-squared, with the number of parameters as its mean."""
    x = model.simulate(300, rng=0).observations
    fit = hk.fit(x, model)
    post = hk.sample_posterior(x, fit, draws=40, burn_in=15, chains=1)
    assert 0.4 < 2 * (fit.loglik - post.stat(lambda m: m.loglik(x)).mean) / fit.n_params < 1.6


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"draws": 0}, hk.ModelError, "draws must be"),
        ({"burn_in": -1}, hk.ModelError, "burn_in must be"),
        ({"draws": 10**9}, hk.ModelError, "take fewer"),
        ({"lag": 50}, hk.DataError, "longer than every trajectory"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        hk.sample_posterior(np.arange(10.0), TWO, **options)
