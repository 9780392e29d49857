import numpy as np
import pytest
from hmmlearn import hmm, vhmm

import hmmkit as hk

RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(120, 3)) + 3 * (np.arange(120) // 20 % 2)[:, None]
COUNTS = RNG.poisson(3, (120, 3))
OPTIONS = {"n_components": 2, "n_iter": 3, "random_state": 0}
FORMS = ["full", "diag", "tied", "spherical"]


def check(theirs, rows):
    ours, data = hk.from_hmmlearn(theirs), hk.Sequences(rows, lengths=[50, 70])
    assert ours.loglik(data) == pytest.approx(theirs.score(rows, [50, 70]), rel=1e-10)
    np.testing.assert_allclose(ours.smooth(data), theirs.predict_proba(rows, [50, 70]), atol=1e-9)
    # Paths can tie, so it is their probabilities that must agree.
    assert ours.path_logprob(ours.viterbi(data), data) == pytest.approx(theirs.decode(rows, [50, 70])[0], rel=1e-10)
    return ours


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", [hmm.GaussianHMM, hmm.GMMHMM, vhmm.VariationalGaussianHMM])
def test_gaussians(kind, form, width):
    rows, more = REAL[:, :width], {"n_mix": 2} if kind is hmm.GMMHMM else {}
    theirs = kind(covariance_type=form, **OPTIONS, **more).fit(rows)
    ours = check(theirs, rows)
    if kind is hmm.GaussianHMM:
        counts = theirs._get_n_fit_scalars_per_param()
        assert hk.fit(rows, ours, max_iter=1, method="em", tol=1e9).n_params >= counts["t"] + counts["m"] + counts["c"]
        assert hk.fit(rows, ours, max_iter=1, method="em", tol=1e9).n_params <= sum(counts.values())


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        (hmm.CategoricalHMM, COUNTS[:, :1]),
        (vhmm.VariationalCategoricalHMM, COUNTS[:, :1]),
        (hmm.PoissonHMM, COUNTS[:, :1]),
        (hmm.PoissonHMM, COUNTS),
        (hmm.MultinomialHMM, COUNTS),
        (hmm.MultinomialHMM, RNG.multinomial(8, [0.2, 0.3, 0.5], 120)),
    ],
)
def test_counts_and_symbols(kind, rows):
    check(kind(**OPTIONS).fit(rows), rows)


def test_parameters_set_by_hand():
    theirs = hmm.GaussianHMM(2, "spherical")
    theirs.startprob_, theirs.transmat_ = np.array([1.0, 0]), np.array([[0.9, 0.1], [0.2, 0.8]])
    theirs.means_, theirs.covars_ = np.array([[0.0, 0, 0], [3, 3, 3]]), np.array([1.0, 2])
    check(theirs, REAL)


def test_what_cannot_be_converted():
    class Own(hmm.PoissonHMM):
        def _compute_log_likelihood(self, rows):
            return np.zeros((len(rows), 2))

    for model, message in (
        (hmm.GaussianHMM(2), "fit it first"),
        ("model", "one of hmmlearn's"),
        (Own(), "own density"),
    ):
        with pytest.raises(hk.ModelError, match=message):
            hk.from_hmmlearn(model)
