from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hmmkit as hk

MOVES = np.array([[0.8, 0.2], [0.35, 0.65]])


def by_enumeration(pdf, cdf, given):
    """P(X_t <= x_t | other rows), from (T, K) densities and distribution functions, for a start of (0.3, 0.7)."""
    length = len(pdf)
    paths = np.array(list(product(range(2), repeat=length)))
    prior = np.array([0.3, 0.7])[paths[:, 0]] * MOVES[paths[:, :-1], paths[:, 1:]].prod(1)
    densities, levels = np.nan_to_num(pdf, nan=1.0)[np.arange(length), paths], []
    for t in range(length):
        weight = prior * (densities[:, :t] if given == "past" else np.delete(densities, t, 1)).prod(1)
        levels.append(weight @ cdf[t, paths[:, t]] / weight.sum())
    return stats.norm.ppf(levels)


@pytest.mark.parametrize("given", ["past", "rest"])
def test_residuals_are_their_definition(given):
    chain = hk.Markov(MOVES, start=[0.3, 0.7])
    x, law = np.array([0.3, 2.5, np.nan, -1, 4, 1.5]), stats.norm([0, 3], [1, 2])
    model = hk.HMM(chain, hk.Normal([0, 3], [1, 2]))
    for found, part in zip(model.residuals([x, x[:4]], given=given), (x[:, None], x[:4, None]), strict=True):
        assert_allclose(found, by_enumeration(law.pdf(part), law.cdf(part), given), atol=1e-10)
    n, law = np.array([[0], [4], [7], [1], [2]]), stats.poisson([1, 5])
    wanted = by_enumeration(law.pmf(n), law.cdf(n) - law.pmf(n) / 2, given)
    assert_allclose(hk.HMM(chain, hk.Poisson([1, 5])).residuals(n, given=given, counts="middle"), wanted, atol=1e-10)


def test_an_unlikely_state_still_counts():
    """At the last row the filter gives state 0 nothing, yet the forecast was mostly state 0."""
    model = hk.HMM(hk.Markov(MOVES), hk.Normal([0, 100], 1))
    assert model.residuals([0, 100.0])[1] == pytest.approx(stats.norm.ppf(0.8 + 0.2 / 2))


def test_long_sequences_do_not_depend_on_blocks():
    model = hk.HMM(hk.Markov(MOVES), hk.Normal([0, 2], 1))
    x = model.simulate(70_000, rng=0).observations
    assert_allclose(
        model.residuals(x, given="rest")[65_500:65_600], model.residuals(x[65_000:66_000], given="rest")[500:600]
    )


MIXED = {
    "step": hk.ZeroInflated(hk.Gamma([1, 6], [1, 3]), [0.3, 0.05]),
    "angle": hk.VonMises([3, 0], [1, 4]),
    "calls": hk.NegativeBinomial([1, 6], [2, 2]),
    "kind": hk.Categorical([[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]], symbols=["a", "b", "c"]),
    ("u", "v"): hk.MultiNormal([[0, 0], [2, 1]], [[[1, 0.6], [0.6, 1]]] * 2),
}


@pytest.mark.parametrize(
    "chain", [hk.Markov(MOVES), hk.SemiMarkov([[0, 1], [1, 0]], stay=hk.Poisson([3, 8]))], ids=["markov", "semi-markov"]
)
def test_the_true_model_gives_white_normal_residuals(chain):
    model = hk.HMM(chain, MIXED)
    table = model.simulate(4000, rng=1).observations
    found = model.residuals(table)
    assert isinstance(found, pl.DataFrame) and found.columns == table.columns
    for column in found.to_numpy().T:
        assert stats.kstest(column, "norm").pvalue > 1e-3
        assert abs(np.corrcoef(column[1:], column[:-1])[0, 1]) < 0.055


def test_a_wrong_model_shows():
    x = hk.HMM(hk.Markov([[0.95, 0.05], [0.05, 0.95]]), hk.Poisson([2, 9])).simulate(2000, rng=0).observations
    found = hk.fit(x, 1, emission=hk.Poisson()).model.residuals(x)
    assert found.std() > 1.5 and np.corrcoef(found[1:], found[:-1])[0, 1] > 0.4


def test_mistakes_are_named():
    model = hk.HMM(hk.Markov(MOVES), hk.Poisson([0, 0]))
    with pytest.raises(hk.DataError, match="row 1 is impossible"):
        model.residuals([0, 2])
    with pytest.raises(hk.ModelError, match="given must be"):
        model.residuals([0, 0], given="future")
    with pytest.raises(hk.ModelError, match="distribution function"):
        hk.HMM(hk.Markov(MOVES), hk.Custom(lambda x: np.zeros((len(x), 2)))).residuals([0, 1])


@pytest.mark.parametrize(
    "family", [hk.VonMises([3, -2.5], [2, 300]), hk.WrappedCauchy([3, -2.5], [0.5, 0.9])], ids=type
)
def test_an_angle_is_measured_from_opposite_its_forecast(family):
    from scipy.stats import kstest

    model = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), family)
    assert kstest(model.residuals(model.simulate(3000, rng=0).observations), "norm").pvalue > 1e-3
    across = [model.residuals(np.array([angle]))[0] for angle in (np.pi, -np.pi)]
    assert abs(across[0]) < 1 and across[0] == pytest.approx(across[1])
    many = np.linspace(-np.pi, np.pi, 2000)[:, None]
    np.testing.assert_allclose(family.cdf(many)[::20], family.cdf(many[::20]), rtol=0, atol=1e-13)


def test_a_lowered_chains_forecasts_match_those_in_log_space():
    from scipy.stats import norm

    chain = hk.HigherOrder([[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.6, 0.4]]])
    # The wider gap leaves nothing of the other state in the filter.
    for gap in (2, 25, 60):
        model = hk.HMM(chain, hk.Normal([0, gap], 1))
        x = model.simulate(12, rng=3).observations
        laws = [model.filter(np.append(x[:t], np.nan))[-1] for t in range(len(x))]
        wanted = norm.ppf((laws * norm.cdf(x[:, None], [0, gap])).sum(1))
        np.testing.assert_allclose(model.residuals(x), wanted, atol=1e-9)
