"""The library's own starts allow every row, though a family's support depends on its parameters."""

from dataclasses import dataclass

import numpy as np
import pytest

import hmmkit as hk
from hmmkit.learn.search import portion


@dataclass(frozen=True)
class GEV(hk.Scalar):
    location: hk.Real = None
    scale: hk.Positive = None
    shape: hk.Real = None

    def logpdf(self, x):
        u = 1 + self.shape * (x - self.location) / self.scale
        return np.where(u > 0, -np.log(self.scale) - (1 + 1 / self.shape) * np.log(u) - u ** (-1 / self.shape), -np.inf)

    def draw(self, states, rng):
        standard = (rng.exponential(size=states.shape) ** -self.shape[states] - 1) / self.shape[states]
        return self.location[states] + self.scale[states] * standard


TRUTH = hk.HMM(hk.Markov([[0.95, 0.05], [0.1, 0.9]]), {"x": GEV([0, 3], [1, 2], [-0.3, -0.4]), "n": hk.Poisson([2, 7])})
TEMPLATE = {"x": GEV(), "n": hk.Poisson()}


@pytest.mark.parametrize("seed", [1, 2])
def test_a_lone_start_allows_the_rows_that_it_was_not_guessed_from(seed):
    table = TRUTH.simulate(5000, rng=seed).observations
    assert hk.fit(table, 2, emission=TEMPLATE, restarts=1).loglik > TRUTH.loglik(table)


@pytest.mark.parametrize("labelled", [False, True])
def test_a_row_beyond_the_support_of_the_searched_portion(monkeypatch, labelled):
    monkeypatch.setattr(portion, "SEARCH_ROWS", 2000)
    states, table = TRUTH.simulate(5000, rng=0)
    table[2500, "x"], states[2500] = 12.0, 1
    fit = hk.fit(hk.Sequences(table, labels=states if labelled else None), 2, emission=TEMPLATE, restarts=1)
    assert fit.converged
    np.testing.assert_allclose(fit.model.emission["n"].rate, [2, 7], atol=0.2)
