"""Every built-in family and chain on simulated rows: one EM update against Normal's, simulating, and residuals.

python benchmarks/families.py [families | regressions | chains]
"""

import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
from timing import print_table, seconds

import hmmkit as hk
from hmmkit.engine import reference

ROWS = 200_000
STICKY = 0.8 * np.eye(3) + 0.2 / 3
SHARES = [[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.1, 0.2, 0.7]]
CENTRES = [[0, 0], [3, 1], [6, -1]]


@dataclass(frozen=True)
class Rayleigh(hk.Scalar):
    scale: hk.Positive = None

    def logpdf(self, x):
        return np.log(x / self.scale**2) - x**2 / (2 * self.scale**2)

    def draw(self, states, rng):
        return rng.rayleigh(self.scale[states])


FAMILIES = {
    "Normal": hk.Normal([0, 3, 6], 1),
    "Categorical": hk.Categorical(SHARES),
    "Poisson": hk.Poisson([2, 8, 20]),
    "Bernoulli": hk.Bernoulli([0.1, 0.5, 0.9]),
    "Binomial": hk.Binomial([0.1, 0.5, 0.9], trials=20),
    "NegativeBinomial": hk.NegativeBinomial([2, 10, 50], 3),
    "Multinomial, 3 columns": hk.Multinomial(SHARES, trials=10),
    "Exponential": hk.Exponential([0.1, 1, 10]),
    "Gamma": hk.Gamma([1, 5, 20], [1, 3, 8]),
    "Gamma, shared sd": hk.Gamma([2, 6, 12], hk.shared([2, 2, 2])),
    "LogNormal": hk.LogNormal([0, 2, 4], 0.7),
    "Weibull": hk.Weibull([1, 2, 4], [1, 5, 20]),
    "Beta": hk.Beta([0.2, 0.5, 0.8], 15),
    "StudentT": hk.StudentT([0, 3, 6], 1, 4),
    "VonMises": hk.VonMises([-2, 0, 2], 4),
    "WrappedCauchy": hk.WrappedCauchy([-2, 0, 2], 0.7),
    "MultiNormal, 2 columns": hk.MultiNormal(CENTRES, [[[1, 0.5], [0.5, 1]]] * 3),
    "ZeroInflated Gamma": hk.ZeroInflated(hk.Gamma([1, 5, 20], [1, 3, 8]), 0.2),
    "ZeroInflated Poisson": hk.ZeroInflated(hk.Poisson([2, 8, 20]), 0.2),
    "Mixture of 2 Normals": hk.Mixture([hk.Normal([0, 5, 10], 1), hk.Normal([2, 7, 12], 1)], weights=[[0.5] * 2] * 3),
    "Mixture of 3 Normals": hk.Mixture([hk.Normal(np.array([0, 6, 12]) + 2 * m, 1) for m in range(3)], weights=SHARES),
    "A user's Rayleigh": Rayleigh([1, 3, 9]),
}


def linear(intercept, term="x"):
    return hk.Predictor(f"y ~ {term}", intercept, [[0.3], [0], [-0.3]])


REGRESSIONS = {
    "Normal": FAMILIES["Normal"],
    "Autoregression of order 2": hk.Autoregression(2, [0, 1, 2], [0.5, 0.1], 1),
    "Normal mean": hk.Regression(hk.Normal(sd=[1, 1, 1]), mean=linear([0, 3, 6])),
    "Normal mean and sd": hk.Regression(hk.Normal(), mean=linear([0, 3, 6]), sd=linear([0, 0, 0])),
    "Poisson": hk.Regression(hk.Poisson(), rate=linear([0, 1, 2])),
    "Poisson, on its own lag": hk.Regression(hk.Poisson(), rate=linear([0, 1, 2], "log1p(lag(y))")),
    "Bernoulli": hk.Regression(hk.Bernoulli(), p=linear([-2, 0, 2])),
    "StudentT": hk.Regression(hk.StudentT(scale=[1, 1, 1], df=4), mean=linear([0, 3, 6])),
    "NegativeBinomial": hk.Regression(hk.NegativeBinomial(size=[3, 3, 3]), mean=linear([0, 1, 2])),
    "Gamma": hk.Regression(hk.Gamma(sd=[1, 2, 3]), mean=linear([0, 1, 2])),
}
CHAINS = {
    "Markov": hk.Markov(STICKY),
    "HigherOrder, order 2": hk.HigherOrder([STICKY] * 3),
    "Controlled, 2 actions": hk.Controlled({0: STICKY, 1: SHARES}),
    "InputDriven, 1 covariate": hk.InputDriven(np.stack([np.log(STICKY), SHARES], 2), "~ x"),
    "ContinuousTime, all gaps distinct": hk.ContinuousTime(0.1 * (1 - np.eye(3)), time="t"),
    "SemiMarkov, Poisson stays of 5 to 13": hk.SemiMarkov((1 - np.eye(3)) / 2, hk.Poisson([4, 8, 12])),
}
GROUPS = {
    "families": {name: (CHAINS["Markov"], family) for name, family in FAMILIES.items()},
    "regressions": {name: (CHAINS["Markov"], family) for name, family in REGRESSIONS.items()},
    "chains": {name: (chain, FAMILIES["Normal"]) for name, chain in CHAINS.items()},
}


def times(model):
    """An update is an E-step and an M-step on packed data, as in a fit. The log-space engine checks the likelihood."""
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=ROWS), "t": rng.exponential(size=ROWS).cumsum(), "action": rng.integers(2, size=ROWS)}
    needed = [*model.chain.covariate_names(), *model.emission.covariate_names()]
    along = pl.DataFrame(table).select(needed) if needed else ROWS
    x = model.simulate(along, rng=0).observations
    head, prepared = model.prepare(x[:20_000]), model.prepare(x)
    assert np.isclose(head.expect(model)[0], reference.logliks(head.trellis(model)).sum(), rtol=1e-11)
    assert prepared.loglik(model.update(prepared.expect(model)[1])) >= prepared.loglik(model)
    jobs = (
        lambda: model.update(prepared.expect(model)[1]),
        lambda: model.simulate(along, rng=0),
        lambda: model.residuals(x),
    )
    return [1e3 * seconds(job, budget=0.1) for job in jobs]


if __name__ == "__main__":
    for group in sys.argv[1:] or GROUPS:
        found = {name: times(hk.HMM(*parts)) for name, parts in GROUPS[group].items()}
        plain = next(iter(found.values()))[0]
        rows = [(name, update, update / plain, *rest) for name, (update, *rest) in found.items()]
        print_table([group.title(), "EM update (ms)", "Against the first", "Simulate (ms)", "Residuals (ms)"], rows)
        print()
