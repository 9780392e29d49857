"""Standard errors where plain differences of the gradient mislead."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import laplace

import hmmkit as hk

TRUTH = hk.HMM(hk.Markov([[0.95, 0.05], [0.1, 0.9]]), hk.Normal([0, 4], 1))


@dataclass(frozen=True)
class Peaked(hk.Scalar):
    """Laplace's law."""

    centre: hk.Real = None
    width: hk.Positive = None

    def logpdf(self, x):
        return laplace.logpdf(x, self.centre, self.width)

    def draw(self, states, rng):
        return rng.laplace(self.centre[states], self.width[states])


@pytest.mark.parametrize("seed", range(4))
def test_the_centre_of_a_kinked_density(seed):
    truth = hk.HMM(TRUTH.chain, Peaked([0, 20], [1, 2]))
    states, x = truth.simulate(2000, rng=seed)
    found = hk.fit(x, truth).stat(lambda m: m.emission.centre).sd
    # The median of n such values has a standard error of width / sqrt(n).
    assert_allclose(found, [1, 2] / np.sqrt(np.bincount(states)), rtol=0.25)


def table():
    rng = np.random.default_rng(0)
    states, x = TRUTH.simulate(300, rng=rng)
    z = rng.normal(size=300)
    return pl.DataFrame({"x": x + z / 2, "n": rng.poisson(np.exp(1 + 1.5 * states + z / 4)), "z": z})


FAR = {
    "Normal": (2, {"x": hk.Regression(hk.Normal(), mean="~ z")}, "z", lambda m: m.emission["x"]["mean"].slopes),
    "Poisson": (2, {"n": hk.Regression(hk.Poisson(), rate="~ z")}, "z", lambda m: m.emission["n"]["rate"].slopes),
    "lags": (2, {"x": hk.Autoregression(1)}, "x", lambda m: m.emission["x"].coefficients),
    "moves": (hk.InputDriven(2, "~ z"), {"x": hk.Normal()}, "z", lambda m: m.chain.coefficients[:, :, 1]),
}


@pytest.mark.parametrize("shift", [1e2, 1e3, 1e4, 1e5, 1e6])
@pytest.mark.parametrize("case", FAR)
def test_moving_a_covariate_leaves_the_error_of_its_slope(case, shift):
    chain, emission, column, slopes = FAR[case]
    near, far = (
        hk.fit(table().with_columns(pl.col(column) + by), chain, emission=emission, restarts=2).stat(slopes).sd
        for by in (0, shift)
    )
    assert np.isfinite(near).all()
    assert_allclose(far, near, rtol=0.01)


@pytest.mark.parametrize("shift", [0, 1e5])
@pytest.mark.parametrize(("family", "name", "column"), [(hk.Normal(), "mean", "x"), (hk.Poisson(), "rate", "n")])
def test_a_repeated_covariate_is_still_not_identified(family, name, column, shift):
    rows = table().with_columns(z=pl.col("z") + shift, twin=3 * (pl.col("z") + shift))
    fit = hk.fit(rows, 2, emission={column: hk.Regression(family, **{name: "~ z + twin"})}, restarts=2)
    assert np.isnan(fit.stat(lambda m: m.emission[column][name].slopes).sd).all()
