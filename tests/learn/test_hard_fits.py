"""Inputs on which fits commonly end in NaN, an obscure error or a wrong answer."""

import warnings

import numpy as np
import pytest
from fitting_cases import LOCAL_OPTIMA, assert_valid, chain, from_means, gauss, recovered, sticky

import hmmkit as hk
from hmmkit.core.parameters.space import Space

pytestmark = pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
x, z = gauss(0, [0, 5])
BEST = -638.1879
GAUSSIAN = pytest.mark.parametrize("family", [hk.Normal(), hk.MultiNormal(), None], ids=str)


def check(data, model, truth, **options):
    fit = hk.fit(data, model, **options)
    assert_valid(fit, data)
    assert recovered(fit, data, truth) >= 0.98
    assert fit.converged
    return fit


def test_the_plain_case_has_the_known_maximum():
    with warnings.catch_warnings(action="error"):
        fit = check(x, 2, z)
    assert fit.loglik == pytest.approx(BEST, abs=1e-4)
    np.testing.assert_allclose(fit.model.emission.mean, [-0.1178, 5.1205], atol=1e-4)
    np.testing.assert_allclose(fit.model.emission.sd**2, [0.9730, 0.9557], atol=1e-4)


@GAUSSIAN
def test_constant_column(family):
    check(np.hstack([x, np.full_like(x, 3.0)]), 2, z, emission=family)


@GAUSSIAN
@pytest.mark.parametrize("scale", [1, 1e6])
def test_duplicated_column(family, scale):
    check(scale * np.hstack([x, x]), 2, z, emission=family)


@GAUSSIAN
def test_more_states_than_values(family):
    check(z[:, None].astype(float), 4, z, emission=family)


def test_a_state_that_gets_no_data():
    fit = check(x, from_means([0, 5, 1000]), z)
    assert fit.loglik > -639.2
    assert "state 2 holds no rows" in fit.warnings[0]


@pytest.mark.parametrize("model", [from_means([0, 5, 10]), 3], ids=["given", "searched"])
def test_repeated_exact_values(model):
    y, w = gauss(1, [0, 5, 10])
    y[w == 0] = 0
    fit = check(y, model, w, emission=hk.Normal() if model == 3 else None)
    assert fit.degenerate == (0,)
    assert "state 0 is degenerate" in fit.warnings[0]


@GAUSSIAN
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin_change_no_label(family, scale, shift):
    data = scale * x + shift
    fit = check(data, 2, z, emission=family)
    assert fit.loglik + 400 * np.log(scale) == pytest.approx(BEST, abs=1e-3)
    assert (fit.model.viterbi(data) == hk.fit(x, 2, emission=family).model.viterbi(x)).all()


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e9, 0), (1, 1e9)])
def test_units_of_one_column_change_no_label_when_states_overlap(scale, shift):
    rng, w = chain(6, 3, 500)
    data = np.array([[0, 0], [1.5, 0], [0.5, 1.5]])[w] + rng.standard_normal((500, 2))
    moved = data * [1, scale] + [0, shift]
    plain, other = (hk.fit(rows, 3).model.viterbi(rows) for rows in (data, moved))
    assert (plain == other).all()


def test_a_state_seen_only_at_the_last_row():
    y = np.append(x[:-1], 50)
    assert_valid(hk.fit(y, from_means([0, 5, 50])), y)


def test_one_sequence_of_one_row():
    check(hk.Sequences(x, lengths=[200, 1, 199]), 2, z)


@pytest.mark.parametrize("model", [from_means([0, 5]), 2], ids=["given", "searched"])
def test_every_sequence_has_one_row(model):
    check(hk.Sequences(x, lengths=[1] * 400), model, z)


@pytest.mark.parametrize("method", ["auto", "em", "direct"])
def test_the_objective_never_falls(method):
    fit = hk.fit(0.01 * x, from_means([0, 0.05], 0.01), method=method)
    assert np.diff(fit.history).min() > -1e-9
    assert fit.history[-1] == fit.loglik
    np.testing.assert_allclose(fit.model.emission.sd, [0.00986, 0.00978], rtol=1e-3)


def test_an_unseen_symbol_is_impossible_without_a_prior():
    rng, w = chain(5, 2, 400)
    train, probs = w + (rng.random(400) < 0.3), [[0.5, 0.3, 0.1, 0.1], [0.1, 0.5, 0.3, 0.1]]
    plain, smoothed = (
        hk.fit(train, hk.HMM(sticky(2), hk.Categorical(given))).model.loglik([0, 1, 2, 2, 3, 0])
        for given in (probs, hk.prior(probs, dirichlet=1.1))
    )
    assert plain == -np.inf
    assert np.isfinite(smoothed)


@pytest.mark.parametrize("name", LOCAL_OPTIMA)
def test_default_fits_escape_local_optima(name):
    data, size, family, best = LOCAL_OPTIMA[name]
    for seed in range(3):
        assert hk.fit(data, size, emission=family, rng=seed).loglik == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("method", ["auto", "em", "direct"])
def test_reaching_the_limit_is_not_convergence(method):
    with pytest.warns(hk.FitWarning, match="max_iter=2"):
        fit = hk.fit(x, from_means([2, 3]), method=method, max_iter=2)
    assert not fit.converged
    assert len(fit.history) == 3


def test_missing_values_are_fitted_and_infinite_ones_refused():
    y = x.copy()
    y[100] = np.nan
    assert check(y, 2, z).n_rows == 399
    y[100] = np.inf
    with pytest.raises(hk.DataError, match=r"row 100.*inf"):
        hk.fit(y, 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_lone_outlier_is_named(seed):
    y = np.append(np.random.default_rng(seed).standard_normal(100), 50)
    with pytest.warns(hk.FitWarning, match="state 1 holds only one row"):
        fit = hk.fit(y, 2, emission=hk.Normal())
    assert_valid(fit, y)
    assert fit.model.viterbi(y).tolist() == [0] * 100 + [1]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_small_spreads_are_found_in_any_units(unit):
    blocks = unit * np.random.default_rng(0).standard_normal((4, 50)) * [[0.006], [0.018], [0.006], [0.018]]
    fit = hk.fit(blocks.ravel(), hk.HMM(sticky(2, 0.98), hk.Normal([0, 0], [0.006 * unit, 0.018 * unit])))
    assert np.diff(fit.history).min() > -1e-9
    np.testing.assert_allclose(fit.model.emission.sd, [blocks[::2].std(), blocks[1::2].std()], rtol=0.05)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_block_of_exact_zeros(mixed):
    y = np.append(np.zeros(50), 3 + np.random.default_rng(0).standard_normal(50))
    fit = check(y, 2, np.arange(100) // 50, emission=hk.Mixture(hk.Normal(), components=2) if mixed else hk.Normal())
    spreads = [getattr(owner, name) for _, owner, name in fit.model.parameters() if name == "sd"]
    assert np.min(spreads) >= 0.99e-9 * y.std()


def test_a_state_collapsed_on_ties_does_not_beat_a_sound_fit():
    y = x.round(1)
    y[[50, 51, 52, 53]] = y[50]
    collapsed = hk.fit(y, hk.HMM(sticky(3), hk.Normal([0, 5, y[50, 0]], [1, 1, 1e-3])))
    searched = hk.fit(y, 3, emission=hk.Normal())
    assert collapsed.degenerate == (2,)
    assert collapsed.loglik > searched.loglik
    assert searched.degenerate == ()
    among_others = hk.fit(y, collapsed.model, restarts=4)
    assert among_others.degenerate == ()


@pytest.mark.parametrize("symbol", [0, 6])
def test_unknown_symbols_have_one_policy(symbol):
    model = hk.fit(np.random.default_rng(0).integers(1, 6, 60), 2, emission=hk.Categorical(), restarts=1).model
    with pytest.raises(hk.DataError, match=f"row 2.*{symbol} is not one of"):
        model.loglik([1, 2, symbol])


def test_ten_full_covariance_states_on_a_circle():
    angle = 2 * np.pi * np.arange(300) / 24
    data = np.stack([np.random.default_rng(0).random(300), np.sin(angle), np.cos(angle)], 1)
    fit = hk.fit(data, 10, emission=hk.MultiNormal(), restarts=6)
    assert_valid(fit, data)
    flat = np.flatnonzero(np.linalg.eigvalsh(fit.model.emission.cov)[:, 0] < 1e-9).tolist()
    assert list(fit.degenerate) == flat
    assert not flat or ", ".join(map(str, flat)) in " ".join(fit.warnings)


def test_a_nearly_singular_covariance_with_a_density_has_coordinates():
    rng, template, dense = np.random.default_rng(0), hk.MultiNormal([[0, 0, 0]], [np.eye(3)]), 0
    for root in rng.standard_normal((40, 1, 3, 2)):
        family = template.with_values(cov=root @ root.mT)
        try:
            hk.HMM(hk.Markov([[1]]), template).with_values(emission=family).loglik(np.zeros((1, 3)))
        except np.linalg.LinAlgError:
            continue
        dense += np.isfinite(Space(family).encode(family)).all()
    assert dense > 5


def test_two_regimes_of_regression_beat_least_squares():
    import polars as pl

    steps = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 100)
    a, b = (0.02 * steps.cumsum(0) + [7.2, 7.7]).T
    table = pl.DataFrame({"a": a, "b": b})
    fit = hk.fit(table, 2, emission=hk.Regression(hk.Normal(), mean="~ b"))
    assert_valid(fit, table)
    assert fit.loglik > -50 * (np.log(2 * np.pi * np.var(a - np.polyval(np.polyfit(b, a, 1), b))) + 1)


def test_a_state_needs_more_rows_the_more_it_can_fit_exactly():
    import polars as pl

    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(80, 3))
    table = pl.DataFrame(inputs, list("abc")).with_columns(y=inputs @ [1, 0.5, 0] + rng.normal(size=80))
    fit = hk.fit(table, 2, emission=hk.Regression(hk.Normal(), mean="y ~ a + b + c"))
    assert fit.model.smooth(table).to_numpy().sum(0).min() > 10
    inputs[:5] += 20
    assert "fewer than 7.5 rows" in hk.fit(inputs, 2, emission=hk.MultiNormal(), restarts=3).warnings[0]


def test_student_noise_gets_the_likeliest_scale():
    from scipy import stats

    y = 2 * np.random.default_rng(0).standard_t(3, 500)
    df, mean, scale = stats.t.fit(y)
    found = hk.fit(y, 1, emission=hk.StudentT()).model.emission
    np.testing.assert_allclose([found.df[0], found.mean[0], found.scale[0]], [df, mean, scale], atol=2e-3)


def test_a_model_can_be_rebuilt_from_its_parameters():
    model = hk.fit(x, 2, emission=hk.MultiNormal()).model
    chain, emission = model.chain, model.emission
    rebuilt = hk.HMM(hk.Markov(chain.transitions, chain.start), hk.MultiNormal(emission.mean, emission.cov))
    assert rebuilt.loglik(x) == model.loglik(x)
    assert emission.cov.shape == (2, 1, 1)


def test_mismatched_shapes_are_refused_at_once():
    with pytest.raises(hk.ModelError, match=r"\(2, 1\).*\(2, 3\)"):
        hk.Normal(np.zeros((2, 1)), np.ones((2, 3)))


def test_a_start_that_the_first_row_contradicts():
    model = hk.HMM(hk.Markov([[0.9, 0.1], [0, 1]], [1, 0]), hk.Normal([0, 10], 1))
    assert model.loglik([10, 10]) == pytest.approx(-54.14046, abs=1e-5)


def test_one_row_and_the_step_after_three():
    model = hk.HMM(sticky(2, 0.9), hk.Categorical([[0.6, 0.4], [0.4, 0.6]]))
    np.testing.assert_allclose(model.smooth([0]), [[0.6, 0.4]])
    assert model.viterbi([0]).tolist() == [0]
    assert model.loglik([0]) == pytest.approx(np.log(0.5))
    np.testing.assert_allclose(model.forecast([0, 0, 1], 1).states, [[0.533, 0.467]], atol=5e-4)


def test_columns_are_matched_by_name_and_ids_may_interleave():
    import polars as pl

    table = pl.DataFrame({"id": np.arange(400) // 200, "day": np.arange(400) % 200, "a": x[:, 0], "b": -x[::-1, 0]})
    mixed = table.sort("day", "id").select("b", "day", "a", "id")
    model = hk.fit(hk.Sequences(mixed, by="id", time="day"), 2, columns=["a", "b"], restarts=2).model
    apart = np.concatenate([model.viterbi(part.select("a", "b").to_numpy()) for part in table.partition_by("id")])
    together = model.viterbi(hk.Sequences(mixed, by="id", time="day"))["state"].to_numpy()
    assert (together.reshape(200, 2).T.ravel() == apart).all()
    with pytest.raises(hk.DataError, match="no column 'b'"):
        model.viterbi(table.drop("b"))


def test_minus_one_is_never_the_last_symbol():
    with pytest.raises(hk.DataError, match="-1 is not one of"):
        hk.fit(np.array([0, 1, 2, -1, 1]), 2, emission=hk.Categorical(symbols=[0, 1, 2]))
