import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from regression.checks import assert_exact_gradient, assert_matches_paths, assert_statistics_add, markov
from scipy import stats

import hmmkit as hk
from hmmkit.core.parameters.domains import Positive, Real

CHAIN = hk.Markov([[0.95, 0.05], [0.1, 0.9]])


@dataclass(frozen=True)
class Bell(hk.Scalar):
    """A Normal that a user might write, which has no closed form and no derivatives."""

    mean: Real = None
    sd: Positive = None

    def logpdf(self, x):
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - np.log(self.sd * np.sqrt(2 * np.pi))

    def draw(self, states, rng):
        return rng.normal(self.mean[states], self.sd[states])


@dataclass(frozen=True)
class DoubleExponential(hk.Scalar):
    """A family with a kink, where the Hessian says nothing."""

    mean: Real = None
    scale: Positive = None

    def logpdf(self, x):
        return -np.abs(x - self.mean) / self.scale - np.log(2 * self.scale)

    def draw(self, states, rng):
        return rng.laplace(self.mean[states], self.scale[states])


def line(formula, intercept, slopes):
    return hk.Predictor(formula, intercept, slopes)


def covariates(size, seed=0):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {"x": rng.normal(size=size), "g": rng.choice(["a", "b", "c"], size), "n": rng.integers(1, 9, size)}
    )


def simulate(emission, size, chain=CHAIN):
    table = covariates(size)
    path = hk.HMM(chain, hk.Poisson(np.ones(chain.n_states))).simulate(size, rng=1).states
    return table.with_columns(y=emission.draw_given(path, np.random.default_rng(2), hk.Sequences(table)))


EMISSIONS = {
    "Normal mean": lambda: hk.Regression(
        hk.Normal(sd=[0.5, 1]), mean=line("y ~ x + lag(y)", [0, 2], [[1, 0.3], [-1, 0.1]])
    ),
    "Normal both": lambda: hk.Regression(
        hk.Normal(), mean=line("y ~ x", [0, 3], [1, -1]), sd=line("~ x", [-1, 0], [0.3, -0.2])
    ),
    "Poisson": lambda: hk.Regression(
        hk.Poisson(), rate=line("y ~ x + log1p(lag(y))", [0, 2], [[0.5, 0.2], [-0.3, 0.2]])
    ),
    "Binomial": lambda: hk.Regression(hk.Binomial(trials="n"), p=line("y ~ x", [-1.5, 1.5], [1, -0.5])),
    "Gamma": lambda: hk.Regression(hk.Gamma(sd=[0.5, 3]), mean=line("y ~ x", [0, 2.5], [0.2, -0.2])),
    "StudentT": lambda: hk.Regression(
        hk.StudentT(scale=[0.5, 1], df=hk.shared(5)), mean=line("y ~ x", [0, 4], [1, -1])
    ),
    "Laplace": lambda: hk.Regression(DoubleExponential(scale=[0.5, 1]), mean=line("y ~ x", [0, 4], [1, -1])),
    "VonMises": lambda: hk.Regression(hk.VonMises(mean=[0, 2]), concentration=line("y ~ x", [2, 1], [0.5, -0.3])),
}


@given(st.integers(0, 10**6), st.integers(1, 5), st.booleans())
def test_matches_enumeration(seed, length, counts):
    rng = np.random.default_rng(seed)
    x, y, a, b = rng.normal(size=length), rng.poisson(2, length) * 1.0, rng.normal(size=2), rng.normal(0, 0.3, (2, 2))
    y[rng.random(length) < 0.2] = np.nan
    predictor = line("y ~ x + lag(y)", a, b)
    emission = (
        hk.Regression(hk.Poisson(), rate=predictor) if counts else hk.Regression(hk.Normal(sd=[1, 2]), mean=predictor)
    )
    link = a + np.stack([x, np.append(np.nan, y[:-1])], 1) @ b.T
    evidence = stats.poisson.logpmf(y[:, None], np.exp(link)) if counts else stats.norm.logpdf(y[:, None], link, [1, 2])
    model, table = hk.HMM(markov(rng, 2), emission), pd.DataFrame({"x": x, "y": y})
    assert_matches_paths(model, table, lambda path: np.nansum(evidence[np.arange(length), path]))


@pytest.mark.parametrize("name", EMISSIONS)
def test_learning_identities_and_saving(name, tmp_path):
    model, table = hk.HMM(CHAIN, EMISSIONS[name]()), simulate(EMISSIONS[name](), 100)
    model = model.with_values(emission=model.emission.adapted(model.prepare(table).columns))
    assert_exact_gradient(model, table)
    assert_statistics_add(model, [table[:40], table[40:]])
    hk.save(model, tmp_path / "model.json")
    for copy in (hk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy == model
        assert copy.loglik(table) == model.loglik(table)
    assert model.permuted(np.array([1, 0])).loglik(table) == pytest.approx(model.loglik(table))


@pytest.mark.parametrize("name", EMISSIONS)
def test_default_fit_is_as_likely_as_the_truth(name):
    truth = EMISSIONS[name]()
    table = simulate(truth, 400)
    family = truth.family.with_values(**dict.fromkeys(truth.family.parameter_names()))
    template = hk.Regression(family, **{p.parameter: p.formula.text for p in truth.predictors})
    fit = hk.fit(table, 2, emission=template, restarts=3)
    assert 0 <= fit.loglik - hk.HMM(CHAIN, truth).loglik(table) < 20
    residuals = np.asarray(fit.model.residuals(table)).ravel()[1:]
    assert stats.kstest(residuals, "norm").pvalue > 0.001


@pytest.mark.parametrize(
    ("family", "parameter", "theirs"),
    [("Poisson", "rate", sm.families.Poisson()), ("Bernoulli", "p", sm.families.Binomial())],
)
def test_one_state_is_a_glm(family, parameter, theirs):
    table = covariates(300).to_pandas().assign(x=lambda t: 2000 + 10 * t.x)
    table["y"] = (
        np.random.default_rng(1).poisson(np.exp((table.x - 2000) / 20)).clip(0, 1 if parameter == "p" else None)
    )
    glm = sm.GLM.from_formula("y ~ x + g", table, family=theirs).fit()
    fit = hk.fit(table, 1, emission=hk.Regression(getattr(hk, family)(), **{parameter: "y ~ x + g"}))
    assert fit.loglik == pytest.approx(glm.llf, abs=1e-7)
    assert fit.model.emission[parameter].labels == ("x", "g[b]", "g[c]")
    slopes, order = fit.stat(lambda m: m.emission[parameter].slopes[0]), ["x", "g[T.b]", "g[T.c]"]
    np.testing.assert_allclose(slopes.mean, glm.params[order], atol=1e-4)
    np.testing.assert_allclose(slopes.sd, glm.bse[order], rtol=0.01)


@pytest.mark.parametrize("family", [hk.Normal(sd=hk.shared()), Bell(sd=hk.shared())])
def test_some_slopes_switch_and_others_do_not(family):
    table = simulate(hk.Regression(hk.Normal(sd=0.5), mean=line("y ~ x + n", [0, 3], [[1, 0.3], [-1, 0.3]])), 200)
    theirs = sm.tsa.MarkovRegression(
        table["y"].to_numpy(), 2, exog=table["x", "n"].to_numpy(), switching_exog=[True, False]
    ).fit([0.9, 0.1, 0, 3, 1, -1, 0.3, 0.25])
    emission = hk.Regression(family, mean=["y ~ x", hk.Predictor("~ 0 + n", slopes=hk.shared())])
    fit = hk.fit(table, hk.Markov(2, start="stationary"), emission=emission, restarts=3)
    assert fit.n_params == 8
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-3)


def test_a_mark_on_the_parameter_passes_to_the_intercept():
    table = simulate(EMISSIONS["Poisson"](), 200)
    fit = hk.fit(table, 2, emission=hk.Regression(hk.Poisson(hk.fixed([1, None])), rate="y ~ n"), restarts=2)
    assert fit.model.emission["rate"].intercept[0] == 0
    assert fit.n_params == 3 + 3


@pytest.mark.parametrize("seed", range(3))
def test_regressing_one_random_walk_on_another(seed):
    steps = np.random.default_rng(seed).multivariate_normal([0, 0], 0.02**2 * np.array([[1, 0.8], [0.8, 1]]), 100)
    x, y = (steps.cumsum(0) + np.array([7.2, 7.7])).T
    fit = hk.fit({"x": x, "y": y}, 2, emission=hk.Regression(hk.Normal(), mean="~ x"))
    assert sm.OLS(y, sm.add_constant(x)).fit().llf <= fit.loglik < np.inf
    assert fit.model.emission.family.sd.min() > 1e-4


def test_a_state_on_an_exact_line_is_reported():
    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    with pytest.warns(hk.FitWarning):
        fit = hk.fit(
            {"x": x, "y": 2 * x + 1 + noise * (np.arange(100) >= 50)},
            2,
            emission=hk.Regression(hk.Normal(), mean="~ x"),
        )
    assert np.isfinite(fit.loglik)


def test_a_saturated_logit_keeps_its_tail():
    model = hk.HMM(hk.Markov([[1]]), hk.Regression(hk.Bernoulli(), p=line("y ~ x", [0], [1])))
    assert model.loglik({"x": [60.0, -60.0], "y": [0, 1]}) == pytest.approx(-120)


def test_an_array_is_its_own_lag():
    y = np.random.default_rng(0).normal(size=30)
    regression = hk.HMM(CHAIN, hk.Regression(hk.Normal(sd=1), mean=line("~ lag(y)", [0, 1], [0.5, -0.5])))
    assert regression.loglik(y) == pytest.approx(
        hk.HMM(CHAIN, hk.Autoregression(1, [0, 1], [[0.5], [-0.5]], 1)).loglik(y)
    )
    assert len(regression.simulate(10, rng=0).observations) == 10


def test_columns_may_follow_each_others_past():
    follower = hk.Regression(hk.Normal(sd=1e-9), mean=line("~ lag(a)", [0, 0], [2, 2]))
    model = hk.HMM(CHAIN, {"a": hk.Normal([0, 5], 1), "b": follower})
    rows = model.simulate(20, rng=0).observations
    np.testing.assert_allclose(rows["b"][1:], 2 * rows["a"][:-1], atol=1e-7)
    ahead = model.emission.draw_ahead(
        np.zeros((4, 3), int), np.random.default_rng(0), model.prepare(rows).columns, None
    )
    np.testing.assert_allclose(ahead["b"], 2 * np.column_stack([[rows["a"][-1]] * 4, ahead["a"][:, :-1]]), atol=1e-7)
    assert np.isfinite(model.loglik(rows.with_columns(a=rows["a"].clone().scatter(5, None))))


def test_forecast_carries_the_response_through_future_covariates():
    model = hk.HMM(
        hk.Markov([[1]]), hk.Regression(hk.Normal(sd=1e-9), mean=line("y ~ lag(y) + x + lag(x)", [1], [[0.5, 1, 10]]))
    )
    past, rng = model.prepare({"y": [0.0, 8.0], "x": [0.0, 2.0]}).columns, np.random.default_rng(0)
    paths = model.emission.draw_ahead(np.zeros((2, 2), int), rng, past, hk.Sequences({"x": [3.0, 4.0]}))
    np.testing.assert_allclose(paths, [[28, 49]] * 2)
    with pytest.raises(hk.DataError, match="covariate 'x'"):
        model.emission.draw_ahead(np.zeros((2, 2), int), rng, past, None)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hk.Regression(hk.Normal(), rate="~ x"), "no parameter 'rate'"),
        (lambda: hk.Regression(hk.Normal()), "a formula"),
        (lambda: hk.Regression(hk.Categorical(), probs="~ x"), "one number"),
        (lambda: hk.Regression(hk.Normal(), mean="y ~ y"), "its own response"),
        (lambda: hk.Regression(hk.Normal(), mean=["~ x", "~ z"]), "two intercepts"),
        (lambda: line("~ x + z", [0, 1], [[1, 2, 3]] * 2), r"slopes has shape \(2, 3\)"),
        (lambda: hk.fit(covariates(9), 2, emission=hk.Regression(hk.Normal(), mean="~ x")), "response could be"),
        (
            lambda: hk.fit({"x": [1, None, 2], "y": [1, 2, 3]}, 1, emission=hk.Regression(hk.Normal(), mean="~ x")),
            "row 1, column 'x': the covariate is missing",
        ),
    ],
)
def test_bad_input(build, message):
    with pytest.raises((hk.ModelError, hk.DataError), match=message):
        build()
