import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from regression.checks import assert_exact_gradient, assert_matches_paths, assert_statistics_add, markov
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import hmmkit as hk
from hmmkit.core.parameters.space import Space, maximise


def random_emission(rng, n_states, order, width, deviations):
    constant, coefficients = rng.normal(size=(n_states, width)), rng.normal(0, 0.25, (n_states, order, width, width))
    if width == 1:
        return hk.Autoregression(
            order, constant[:, 0], coefficients[..., 0, 0], rng.uniform(0.5, 2, n_states), deviations
        )
    root = rng.normal(size=(n_states, width, width))
    return hk.VectorAutoregression(order, constant, coefficients, root @ root.mT + np.eye(width), deviations)


def by_definition(emission, y, path):
    y = y.reshape(len(y), -1)
    order, width, total = emission.order, y.shape[1], 0.0
    constant = emission.constant.reshape(-1, width)
    for t in range(order, len(y)):
        seen, state = ~np.isnan(y[t]), path[t]
        if np.isnan(y[t - order : t]).any() or not seen.any():
            continue
        lags = [y[t - j] - emission.deviations * constant[path[t - j]] for j in range(1, order + 1)]
        matrices = emission.coefficients[state].reshape(order, width, width)
        mean = constant[state] + sum(matrix @ lag for matrix, lag in zip(matrices, lags, strict=True))
        if width == 1:
            total += -0.5 * ((y[t, 0] - mean[0]) / emission.sd[state]) ** 2 - np.log(
                emission.sd[state] * np.sqrt(2 * np.pi)
            )
        else:
            total += multivariate_normal.logpdf(y[t, seen], mean[seen], emission.cov[state][seen][:, seen])
    return total


@given(st.integers(0, 10**6), st.integers(1, 2), st.integers(1, 2), st.booleans(), st.integers(1, 5), st.booleans())
def test_matches_enumeration(seed, order, width, deviations, length, gap):
    rng = np.random.default_rng(seed)
    model, y = (
        hk.HMM(markov(rng, 2), random_emission(rng, 2, order, width, deviations)),
        rng.normal(size=(length, width)),
    )
    if gap:
        y[rng.integers(length), 0] = np.nan
    assert_matches_paths(model, y, lambda path: by_definition(model.emission, y, path))


CHAINS = {
    "stationary": lambda rng: hk.Markov(rng.dirichlet([2, 2], 2), start="stationary"),
    "zeros": lambda rng: hk.Markov([[0.7, 0.3], [0, 1]], [1, 0]),
    "higher order": lambda rng: hk.HigherOrder(rng.dirichlet([2, 2], (2, 2))),
    "input driven": lambda rng: hk.InputDriven(rng.normal(size=(2, 2, 2)) * (1 - np.eye(2))[..., None], "~ x"),
    "controlled": lambda rng: hk.Controlled({a: rng.dirichlet([2, 2], 2) for a in (0, 1)}, by="action"),
    "semi-Markov": lambda rng: hk.SemiMarkov([[0, 1], [1, 0]], stay=hk.Poisson([1.0, 2.0])),
}


@pytest.mark.parametrize("name", CHAINS)
def test_hamiltons_form_joins_any_chain_and_any_other_column(name):
    rng = np.random.default_rng(1)
    chain, emission, y, n = (
        CHAINS[name](rng),
        random_emission(rng, 2, 2, 1, True),
        rng.normal(size=6),
        rng.poisson(2, 6),
    )
    table = pl.DataFrame({"y": y, "n": n, "x": rng.normal(size=6), "action": rng.integers(2, size=6)})
    model = hk.HMM(chain, {"y": emission, "n": hk.Poisson([1, 3])})
    alone, paths = hk.HMM(chain, {"n": hk.Poisson([1, 3])}), np.array(list(itertools.product(range(2), repeat=6)))
    joint = np.array([alone.path_logprob(path, table) + by_definition(emission, y, path) for path in paths])
    assert model.loglik(table) == pytest.approx(logsumexp(joint), abs=1e-10)
    assert model.viterbi(table)["state"].to_list() == paths[joint.argmax()].tolist()
    np.testing.assert_allclose(
        model.smooth(table).to_numpy()[:, 1], np.exp(joint - logsumexp(joint)) @ paths, atol=1e-10
    )
    assert_exact_gradient(model, table)


@pytest.mark.parametrize("deviations", [False, True])
@pytest.mark.parametrize("width", [1, 2])
def test_statistics_gradient_and_update(width, deviations):
    rng = np.random.default_rng(2)
    model = hk.HMM(markov(rng, 2), random_emission(rng, 2, 2, width, deviations))
    y = model.simulate(120, rng=1).observations.reshape(120, -1).copy()
    y[[10, 50], 0] = np.nan
    data = hk.Sequences(y, lengths=[70, 50])
    model = model.with_values(emission=model.emission.adapted(model.prepare(data).columns))
    assert_exact_gradient(model, data)
    assert_statistics_add(model, [y[:70], y[70:]])
    stats, best = model.prepare(data).expect(model)[1]["emission"], model.emission
    for _ in range(40 if deviations else 1):
        best = best.update(stats)
    assert np.abs(Space(best).gradient(best, stats)).max() < 1e-6


def test_fixed_and_shared_entries_reach_the_numerical_optimum():
    rng = np.random.default_rng(3)
    coefficients = hk.shared(hk.fixed([[0.1, -0.2]] * 2, where=[False, True]))
    emission = hk.Autoregression(2, hk.fixed([3, 1], where=[True, False]), coefficients, [1, 2], origin=(5.0,))
    model = hk.HMM(markov(rng, 2), emission)
    stats = model.prepare(rng.normal(5, 2, 200)).expect(model)[1]["emission"]
    best = emission
    for _ in range(30):
        best = best.update(stats)
    assert best.constant[0] == 3
    assert best.coefficients[:, 1].tolist() == [-0.2, -0.2]
    assert best.expected(stats) == pytest.approx(maximise(emission, stats).expected(stats), abs=1e-6)


def test_one_state_is_least_squares_in_any_units():
    from statsmodels.tsa.api import VAR

    rng = np.random.default_rng(4)
    y = hk.HMM(hk.Markov([[1]]), random_emission(rng, 1, 2, 3, False)).simulate(300, rng=0).observations
    theirs = VAR(y).fit(2)
    for shift, scale in [(0, 1), (1e9, 1), (0, 1e-12)]:
        fit = hk.fit(y * scale + shift, 1, emission=hk.Autoregression(order=2))
        np.testing.assert_allclose(fit.model.emission.coefficients[0], theirs.coefs, atol=1e-6)
        assert fit.loglik + 298 * 3 * np.log(scale) == pytest.approx(theirs.llf, abs=1e-3)


@pytest.mark.parametrize("deviations", [False, True])
def test_simulated_rows_have_uniform_residuals(deviations):
    from scipy.stats import kstest

    rng = np.random.default_rng(5)
    model = hk.HMM(markov(rng, 3), random_emission(rng, 3, 2, 1, deviations))
    (path, y), emission = model.simulate(4000, rng=0), model.emission
    lags = np.stack([(y - deviations * emission.constant[path])[2 - j : len(y) - j] for j in (1, 2)], 1)
    noise = (y[2:] - emission.constant[path[2:]] - (emission.coefficients[path[2:]] * lags).sum(1)) / emission.sd[
        path[2:]
    ]
    assert kstest(noise, norm.cdf).pvalue > 0.01
    column = path[2:] + deviations * (3 * path[1:-1] + 9 * path[:-2])
    below, _ = emission.cumulative(model.prepare(y).for_emission, np.arange(2, 4000))
    np.testing.assert_allclose(below[np.arange(3998), column, 0], norm.cdf(noise), atol=1e-12)


def test_forecast_carries_the_response_forward():
    model = hk.HMM(hk.Markov([[1]]), hk.Autoregression(1, [1.0], [[0.5]], [1.0]))
    paths = model.emission.draw_ahead(
        np.zeros((20000, 3), int), np.random.default_rng(0), model.prepare([0.0, 10.0]).columns, None
    )
    np.testing.assert_allclose(paths.mean(0), [6, 4, 3], atol=0.03)
    np.testing.assert_allclose(paths.var(0), [1, 1.25, 1.3125], rtol=0.04)
    np.testing.assert_allclose(model.forecast([0.0, 10.0, np.nan], 2).mean, [4, 3], atol=0.03)


def test_hamiltons_gnp(shared_data, references):
    table, published = pl.read_csv(shared_data / "hamilton_gnp.csv"), references["hamilton_gnp"]["ms_ar4"]
    y = table["growth"].to_numpy()
    fit = hk.fit(y, hk.Markov(2, start="stationary"), emission=hk.Autoregression.hamilton(4))
    assert fit.loglik == pytest.approx(published["loglik"], abs=1e-5)
    assert (fit.n_params, fit.n_rows) == (9, 131)
    se = published["se"]
    np.testing.assert_allclose(fit.stat(lambda m: m.chain.transitions[:, 0]).sd, [se["p00"], se["p10"]], rtol=0.01)
    np.testing.assert_allclose(fit.stat(lambda m: m.emission.constant).sd, se["mean"], rtol=0.01)
    np.testing.assert_allclose(fit.stat(lambda m: m.emission.coefficients[0]).sd, se["ar"], rtol=0.01)
    for query, column in [(fit.model.filter, "ref_filtered_high"), (fit.model.smooth, "ref_smoothed_high")]:
        np.testing.assert_allclose(query(y)[4:, 1], table[column].to_numpy()[4:], atol=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.Autoregression(0), "order is 0"),
        (lambda: hk.Autoregression(10**9), "order is 1000000000"),
        (lambda: hk.Autoregression(2, [0, 1], [[0.5], [0.5]], 1), r"coefficients has shape \(2, 1\)"),
        (lambda: hk.fit(np.arange(99.0), 5, emission=hk.Autoregression.hamilton(12)), r"5\^13 histories"),
        (lambda: hk.fit([1.0, 2.0], 2, emission=hk.Autoregression(4)), "longest sequence has 2"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("width", [1, 2])
def test_saves_and_loads(width, tmp_path):
    rng = np.random.default_rng(6)
    model = hk.HMM(markov(rng, 2), random_emission(rng, 2, 2, width, True))
    hk.save(model, tmp_path / "model.json")
    assert hk.load(tmp_path / "model.json") == model


def test_values_written_for_one_state_hold_for_all():
    y = np.random.default_rng(0).normal(size=80)
    fit = hk.fit(y, 2, emission=hk.Autoregression(2, coefficients=hk.fixed([None, 0])), restarts=2)
    assert fit.model.emission.coefficients[:, 1].tolist() == [0, 0]
    assert fit.n_params == 3 + 6
    with pytest.raises(hk.ModelError, match="the chain has 2 states, but the emission has 1"):
        hk.HMM(fit.model.chain, hk.Autoregression(1, [0], [[0.5]], [1]))
