"""Formulas that are played from a tape must give what NumPy, and SciPy's special functions, make of them."""

import gc
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special

import hmmkit as hk
from hmmkit.core.terms import Computed
from hmmkit.core.tracing import tape
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.emissions.base.stirling import log_minus_digamma, peak
from hmmkit.engine import cpu, reference

ROWS = 3000
CHAIN = hk.Markov([[0.9, 0.1], [0.2, 0.8]])


def line(*intercept, term="x"):
    return hk.Predictor(f"y ~ {term}", intercept, np.full((2, term.count("+") + 1), [[0.3], [-0.2]]))


@dataclass(frozen=True)
class Gompertz(hk.Scalar):
    shape: hk.Positive = None
    rate: hk.Positive = None

    def logpdf(self, x):
        total = np.log(self.shape * self.rate) + self.rate * x
        total -= self.shape * np.expm1(self.rate * x)
        return np.where((x >= 0) & (self.rate > 0), total, -np.inf)

    def draw(self, states, rng):
        return np.log1p(rng.exponential(1 / self.shape[states])) / self.rate[states]


@dataclass(frozen=True)
class Sigmoid(hk.Scalar):
    centre: hk.Real = None
    variance: hk.Positive = None

    def logpdf(self, x):
        z = (x - self.centre) / np.sqrt(self.variance)
        return -z - 2 * np.logaddexp(0, -z) - np.log(self.variance) / 2

    def draw(self, states, rng):
        return rng.logistic(self.centre[states], self.variance[states] ** 0.5)


@dataclass(frozen=True)
class InverseGamma(hk.Scalar):
    shape: hk.Positive = None
    scale: hk.Positive = None

    def logpdf(self, x):
        return np.log((self.scale / x) ** self.shape / x) - self.scale * x**-1 - special.gammaln(self.shape)

    def draw(self, states, rng):
        return self.scale[states] / rng.gamma(self.shape[states])


EMISSIONS = {
    "Normal": hk.Regression(hk.Normal(), mean=line(0, 3, term="x + I(x**2)"), sd=line(0, 0.5)),
    "Poisson": hk.Regression(hk.Poisson(), rate=line(0, 2, term="log1p(lag(y))")),
    "large Poisson": hk.Regression(hk.Poisson(), rate=line(5, 14)),
    "Bernoulli": hk.Regression(hk.Bernoulli(), p=line(-2, 2)),
    "Binomial": hk.Regression(hk.Binomial(trials="n"), p=line(-1, 1)),
    "large Binomial": hk.Regression(hk.Binomial(trials=5000), p=line(-1, 1)),
    "NegativeBinomial": hk.Regression(hk.NegativeBinomial(), mean=line(0, 7), size=line(-1, 3)),
    "StudentT": hk.Regression(hk.StudentT(scale=[1, 2], df=[3, 40]), mean=line(0, 4)),
    "Gamma": hk.Regression(hk.Gamma(sd=[2, 0.5]), mean=line(0, 2)),
    "Exponential": hk.Regression(hk.Exponential(), rate=line(0, 2)),
    "LogNormal": hk.Regression(hk.LogNormal(log_sd=[1, 0.5]), log_mean=line(0, 2)),
    "Weibull": hk.Regression(hk.Weibull(shape=[1, 3]), scale=line(0, 2)),
    "Beta": hk.Regression(hk.Beta(concentration=[5, 30]), mean=line(-1, 1)),
    "WrappedCauchy": hk.Regression(hk.WrappedCauchy(mean=[0, 2]), concentration=line(0, 1)),
    "Gompertz": Gompertz([0.1, 2], [1, 3]),
    "logistic": Sigmoid([1000, 1005], [1, 4]),
    "InverseGamma": InverseGamma([2, 20], [1, 50]),
    "regressed InverseGamma": hk.Regression(InverseGamma(scale=[1, 50]), shape=line(1, 3)),
}


def simulated(model):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.normal(size=ROWS), "n": rng.integers(1, 30, ROWS)})
    needed = model.emission.covariate_names()
    rows = model.simulate(table.select(needed or ["x"]), rng=0).observations
    return rows.select(*needed, y=pl.when(pl.int_range(ROWS) % 50 != 0).then("y"))


@pytest.mark.parametrize("name", EMISSIONS)
def test_a_tape_gives_the_values_and_sums_of_numpy(name):
    model = hk.HMM(CHAIN, EMISSIONS[name])
    trellis = model.prepare(simulated(model)).trellis(model)
    found, wanted = cpu.expect(trellis), reference.expect(trellis)
    assert trellis.terms[0].tape(True) is not None
    assert_allclose(found.logliks, wanted.logliks, 1e-12)
    for key in ("slope", "hessian", "moments"):
        # NumPy's derivatives may be differences.
        assert_allclose(found.sums[0][key], sums := wanted.sums[0][key], 1e-5, 1e-6 * np.abs(sums).max() + 1e-4)
    if not getattr(model.emission, "family", model.emission).discrete:
        assert_allclose(found.sums[0]["value"], wanted.sums[0]["value"], 1e-9)


def played(function, x):
    """function(x * 1), where the 1 is a coefficient. Each row is a sequence, whose likelihood is the value."""
    recipe = tape.Recipe(x, 0, None, np.ones((1, 1)), lambda trace, x: function(trace.coefficient(0) * x), None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tape.Trace, "sampled", lambda *_: 0.0)
        recorded = recipe._replace(values=lambda rows: 0.0).recorded(False)._replace(coefficients=np.ones((1, 1)))
    term = Computed(lambda rows: np.full((len(rows), 1), -np.inf), None, lambda _: recorded)
    return cpu.logliks(Trellis(Graph(np.ones(1), np.ones((1, 1))), [term], np.arange(len(x) + 1)))


@pytest.mark.parametrize(
    "function",
    [np.log, np.log1p, np.sqrt, np.abs, lambda x: np.log(np.exp(x) * 2), lambda x: np.maximum(np.log(x), -3), peak],
)
@np.errstate(all="ignore")
def test_elementary_steps_hold_over_the_whole_range(function):
    x = np.concatenate([[0, -0.5, -1, -2, -700, -800, 5e-324, 709], np.geomspace(1e-310, 1e300, 500)])
    x = np.append(x, np.linspace(0.1, 20, 500))
    x = x[x >= 0] if function is peak else x[~(function(x) == np.inf)]
    assert_allclose(played(function, x), np.fmax(function(x), -np.inf), 1e-14, 2e-14)


def test_the_gamma_functions_match_scipy():
    x = np.geomspace(1e-6, 100, 1000)
    assert_allclose(played(lambda a: log_minus_digamma(a)[0], x), np.log(x) - special.digamma(x), 1e-12)
    assert_allclose(played(lambda a: log_minus_digamma(a)[1], x), 1 / x - special.polygamma(1, x), 1e-12)


def by_scipy(x, mean):
    from scipy.stats import norm

    return norm.logpdf(x, mean)


def by_type(x, mean):
    return by_scipy(x, mean) if isinstance(mean, np.ndarray) else -x * mean


def by_catching(x, mean):
    try:
        return by_scipy(x, mean)
    except TypeError:
        return -1e3


def by_branch(x, mean):
    return by_scipy(x, 0) + (x * mean - mean**2 / 2 if np.all(mean < 10) else 0)


def by_negative_power(x, mean):
    return by_scipy(x, 0) + x * mean - mean ** (0 * mean + 2) / 2


def by_long_sum(x, mean):
    return sum(by_scipy(x, 0) + (x + k) * mean - k * mean - mean * mean / 2 for k in range(40)) / 40


@pytest.mark.parametrize("formula", [by_scipy, by_type, by_catching, by_branch, by_negative_power, by_long_sum])
def test_what_cannot_be_recorded_faithfully_is_left_to_numpy(formula):
    @dataclass(frozen=True)
    class Awkward(hk.Scalar):
        mean: hk.Real = None

        def logpdf(self, x):
            return formula(x, self.mean)

    plain = hk.HMM(CHAIN, hk.Normal([-2, 2], 1))
    x = plain.simulate(ROWS, rng=0).observations
    assert hk.HMM(CHAIN, Awkward([-2, 2])).loglik(x) == pytest.approx(plain.loglik(x), rel=1e-12)


def extreme_value(x, a, b):
    reduced = np.where(a == 0, x / b, np.log1p(a * x / b) / a)
    return -np.log(b) - (1 + a) * reduced - np.exp(-reduced)


DELICATE = {
    "a special case": (extreme_value, [0, 0]),
    "beside a special case": (extreme_value, [0.1, 0.3]),
    "xlogy of zero": (lambda x, a, b: special.xlogy(a, x + 1) - x / b - np.log(b), [0, 0]),
    "a root of zero": (lambda x, a, b: a + np.log(b) - np.sqrt(b * x), [0, 1]),
    "a log of zero": (lambda x, a, b: -np.exp(a * np.log(x / b)) - np.log(b) - a, [0.7, 1.2]),
    "a division by zero": (lambda x, a, b: a / (1 + b / x) - x / b - np.log(b), [0.7, 1.2]),
    "betaln of a huge value": (lambda x, a, b: special.betaln(b * 1e14, 0.5) + a * x / 9 - x / b, [0.7, 1.2]),
}


@pytest.mark.parametrize("name", DELICATE)
def test_the_gradient_is_the_slope_of_numpy_s_likelihood(name):
    formula, start = DELICATE[name]

    @dataclass(frozen=True)
    class Delicate(hk.Scalar):
        a: hk.Real = None
        b: hk.Positive = None

        def logpdf(self, x):
            return formula(x, self.a, self.b)

    def loglik(values):
        with np.errstate(all="ignore"):
            return hk.HMM(CHAIN, hk.Custom(lambda x: formula(x.reshape(-1, 1), *values))).loglik(x)

    x, values = np.random.default_rng(0).exponential(2, ROWS).round(), np.array([start, [1.3, 3.6]])
    model = hk.HMM(CHAIN, Delicate(*values))
    prepared = model.prepare(x)
    found, stats = prepared.expect(model)
    assert (prepared.trellis(model).terms[0].tape(True) is None) == (name == "a special case")
    assert found == pytest.approx(loglik(values), rel=1e-12)
    wanted = [(loglik(values + move) - loglik(values - move)) / 2e-5 for move in 1e-5 * np.eye(4).reshape(4, 2, 2)]
    assert_allclose(np.ravel(list(model.emission.gradient(stats["emission"]).values())), wanted, 1e-4, 1e-3)


@dataclass(frozen=True)
class Spread(hk.Scalar):
    mean: hk.Real = None
    sd: Any = 1.0

    def logpdf(self, x):
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - np.log(self.sd) - np.log(2 * np.pi) / 2


def test_a_tape_serves_one_setting_and_goes_with_its_data():
    x = np.random.default_rng(0).normal(size=ROWS)
    gc.collect()
    before, prepared = set(tape._tapes), hk.HMM(CHAIN, Spread([0, 1])).prepare(x)
    for sd in (1.0, 2.0):
        wanted = hk.HMM(CHAIN, hk.Normal([0, 1], sd)).loglik(x)
        assert prepared.loglik(hk.HMM(CHAIN, Spread([0, 1], sd))) == pytest.approx(wanted, rel=1e-12)
    assert set(tape._tapes) - before
    del prepared
    gc.collect()
    assert not set(tape._tapes) - before
