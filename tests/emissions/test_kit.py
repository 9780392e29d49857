"""Every family passes the kit, and the kit catches faulty ones."""

import pickle
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from scipy.special import gammaln, log_ndtr

import hmmkit as hk
from hmmkit import testing
from hmmkit.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Rayleigh(hk.Scalar):
    """Magnitudes of two-dimensional Gaussian noise."""

    scale: hk.Positive | None = None

    def logpdf(self, x: Floats) -> Floats:
        return np.log(x / self.scale**2) - x**2 / (2 * self.scale**2)

    def draw(self, states: Ints, rng: np.random.Generator) -> Floats:
        return rng.rayleigh(self.scale[states])


@dataclass(frozen=True)
class Logistic(hk.Scalar):
    centre: hk.Real = None
    width: hk.Positive = None

    def logpdf(self, x):
        z = np.abs(x - self.centre) / self.width
        return -z - 2 * np.log1p(np.exp(-z)) - np.log(self.width)

    def draw(self, states, rng):
        return rng.logistic(self.centre[states], self.width[states])


@dataclass(frozen=True)
class Laplace(hk.Scalar):
    centre: hk.Real = None
    width: hk.Positive = None

    def logpdf(self, x):
        return -np.abs(x - self.centre) / self.width - np.log(2 * self.width)

    def draw(self, states, rng):
        return rng.laplace(self.centre[states], self.width[states])


@dataclass(frozen=True)
class SkewNormal(hk.Scalar):
    """Its `slant` is real but free of units, and has no effect at all on rows far above the centre."""

    slant: hk.Real = None
    centre: hk.Real = None
    width: hk.Positive = None

    def logpdf(self, x):
        z = (x - self.centre) / self.width
        return 0.5 * np.log(2 / np.pi) - z * z / 2 + log_ndtr(self.slant * z) - np.log(self.width)

    def draw(self, states, rng):
        z, other = rng.standard_normal((2, len(states)))
        return self.centre[states] + self.width[states] * np.where(other < self.slant[states] * z, z, -z)


@dataclass(frozen=True)
class Geometric(hk.Scalar):
    p: hk.Probability = None
    discrete: ClassVar[bool] = True

    def logpdf(self, x):
        return np.log(self.p) + x * np.log1p(-self.p)

    def draw(self, states, rng):
        return rng.geometric(self.p[states]) - 1


COVS = np.array([[[1, 0.5], [0.5, 2]], [[2, -0.3], [-0.3, 0.5]]])
MEANS = [[0, 0], [3, 2]]
FAMILIES = {
    "normal": hk.Normal([0, 4], [1, 2]),
    "normal columns": hk.Normal(MEANS, [[1, 2], [1, 0.5]]),
    "normal shared sd": hk.Normal(hk.fixed([0, 4], where=[True, False]), hk.shared([1.5, 1.5])),
    "normal shared mean": hk.Normal(hk.shared([1, 1]), [1, 6]),
    "full": hk.MultiNormal(MEANS, COVS),
    "diagonal": hk.MultiNormal(MEANS, COVS * np.eye(2), structure="diagonal"),
    "spherical": hk.MultiNormal(MEANS, [np.eye(2), 2 * np.eye(2)], structure="spherical"),
    "shared cov": hk.MultiNormal(MEANS, hk.shared(COVS[[0, 0]])),
    "fixed mean entry": hk.MultiNormal(hk.fixed(MEANS, where=[[True, False], [False, False]]), COVS),
    "shared means": hk.MultiNormal(hk.shared([[1, 2], [1, 2]]), COVS * [[[1]], [[20]]]),
    "categorical": hk.Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], symbols="abc"),
    "poisson": hk.Poisson([2, 11]),
    "poisson groups": hk.Poisson(hk.shared([2, 2, 11], groups=[0, 0, 1])),
    "bernoulli": hk.Bernoulli([0.1, 0.85]),
    "binomial": hk.Binomial([0.2, 0.7], trials=12),
    "multinomial": hk.Multinomial([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]], trials=9),
    "negative binomial": hk.NegativeBinomial([2, 30], [1.5, 6]),
    "shared size": hk.NegativeBinomial([2, 30], hk.shared([3, 3])),
    "exponential": hk.Exponential([0.1, 3]),
    "gamma": hk.Gamma([1, 9], [1.3, 3]),
    "gamma shared sd": hk.Gamma([2, 9], hk.shared([1.5, 1.5])),
    "lognormal": hk.LogNormal([0, 3], [1, 0.5]),
    "lognormal fixed": hk.LogNormal([0, 3], hk.fixed([1, 0.5])),
    "weibull": hk.Weibull([0.8, 4], [1, 9]),
    "beta": hk.Beta([0.2, 0.8], [4, 20]),
    "student": hk.StudentT([0, 7], [1, 2], [3, 5]),
    "student fixed df": hk.StudentT([0, 7], [1, 2], hk.fixed([4, 4])),
    "von mises": hk.VonMises([0.2, 3], [6, 2]),
    "von mises shared": hk.VonMises([0.2, 3], hk.shared([4, 4])),
    "wrapped cauchy": hk.WrappedCauchy([0.2, -3], [0.8, 0.6]),
    "inflated gamma": hk.ZeroInflated(hk.Gamma([1, 9], [1, 3]), [0.4, 0.1]),
    "inflated normal": hk.ZeroInflated(hk.Normal([-1, 5], [1, 1]), [0.4, 0.1]),
    "inflated poisson": hk.ZeroInflated(hk.Poisson([3, 15]), [0.4, 0.1]),
    "normal mixture": hk.Mixture([hk.Normal([0, 12], 1), hk.Normal([4, 17], 1)], weights=[[0.3, 0.7], [0.5, 0.5]]),
    "unlike mixture": hk.Mixture([hk.Gamma([1, 30], [1, 2]), hk.Weibull(8, [9, 50])], weights=[[0.6, 0.4]] * 2),
    "mixed columns": hk.Mixture(
        [{"a": hk.Normal([0, 10], 1), "b": hk.Poisson([1, 1])}, {"a": hk.Normal([4, 15], 1), "b": hk.Poisson([9, 9])}],
        weights=[[0.5, 0.5]] * 2,
    ),
    "rayleigh": Rayleigh([1, 5]),
    "logistic": Logistic([0, 8], [1, 0.5]),
    "tiny logistic": Logistic([0, 8e-6], [1e-6, 5e-7]),
    "distant logistic": Logistic([1e9, 1e9 + 8000], [1000, 500]),
    "skew normal": SkewNormal([3, -2], [50, 70], [2, 3]),
    "geometric": Geometric([0.6, 0.05]),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_passes_the_kit(name):
    testing.check_family(FAMILIES[name], rows=400)
    assert pickle.loads(pickle.dumps(FAMILIES[name])) == FAMILIES[name]


def test_a_density_with_a_kink_is_fitted():
    model = hk.HMM(hk.Markov([[0.9, 0.1], [0.1, 0.9]]), Laplace([0, 6], [1, 2]))
    x = model.simulate(1500, rng=0).observations
    fit = hk.fit(x, 2, emission=Laplace())
    assert fit.loglik > model.loglik(x)
    assert fit.model.emission.centre == pytest.approx([0, 6], abs=0.2)


def test_a_users_family_gets_missing_data_errors_and_residuals():
    x = hk.HMM(hk.Markov([[1.0]]), Rayleigh([2.0])).simulate(500, rng=0).observations
    x[::10] = np.nan
    fit = hk.fit(x, 1, emission=Rayleigh())
    scale = np.sqrt(np.nanmean(x**2) / 2)
    found = fit.stat(lambda model: model.emission.scale)
    assert found.mean == pytest.approx([scale], rel=1e-6)
    assert found.sd == pytest.approx([scale / np.sqrt(4 * 450)], rel=1e-3)
    from scipy.stats import norm, rayleigh

    assert fit.model.residuals(x) == pytest.approx(norm.ppf(rayleigh.cdf(x, scale=scale)), abs=1e-5, nan_ok=True)
    x[7] = -1
    for call in (lambda: hk.fit(x, 2, emission=Rayleigh()), lambda: fit.model.loglik(x)):
        with pytest.raises(hk.DataError, match=r"row 7, column 0: -1.0 is outside the support of Rayleigh"):
            call()


@dataclass(frozen=True)
class Unnormalised(Rayleigh):
    def logpdf(self, x):
        return super().logpdf(x) + 0.01


@dataclass(frozen=True)
class BadSampler(Rayleigh):
    def draw(self, states, rng):
        return 1.15 * super().draw(states, rng)


@dataclass(frozen=True)
class BadGradient(hk.Poisson):
    def gradient(self, stats):
        return {path: 1.1 * slope for path, slope in super().gradient(stats).items()}


@dataclass(frozen=True)
class BadUpdate(hk.Poisson):
    def closed_form(self, stats):
        return self.with_values(rate=1.01 * super().closed_form(stats).rate)


@dataclass(frozen=True)
class BadStatistics(hk.Poisson):
    def statistics(self, prepared, sums):
        stats = super().statistics(prepared, sums)
        return {name: value / stats["weight"] for name, value in stats.items()}


@dataclass(frozen=True)
class BadDensity(hk.Poisson):
    def logpdf(self, x):
        return x * np.log(self.rate) - self.rate - gammaln(x + 2)


@pytest.mark.parametrize(
    ("family", "fault"),
    [
        (Unnormalised([1, 5]), "integrates to"),
        (BadDensity([1, 5]), "integrates to"),
        (BadSampler([1, 5]), "draws do not fit"),
        (BadGradient([1, 5]), "the gradient in rate"),
        (BadUpdate([1, 5]), "numerical search beats"),
        (BadStatistics([1, 5]), "added up"),
    ],
)
def test_the_kit_catches_a_fault(family, fault):
    with pytest.raises(AssertionError, match=fault):
        testing.check_family(family)
