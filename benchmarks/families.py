"""One EM update of every built-in family on a million simulated rows, against Normal's in the same run."""

import sys
from dataclasses import dataclass

import numpy as np
from timing import print_table, seconds

import hmmkit as hk
from hmmkit.engine import reference

ROWS = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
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
    "A user's Rayleigh, in NumPy": Rayleigh([1, 3, 9]),
}


def update_time(family):
    """An E-step and an M-step on packed data, as inside a fit. The log-space engine checks the likelihood."""
    model = hk.HMM(hk.Markov(0.8 * np.eye(3) + 0.2 / 3), family)
    x = model.simulate(ROWS, rng=0).observations
    head, prepared = model.prepare(x[:20_000]), model.prepare(x)
    assert np.isclose(head.expect(model)[0], reference.logliks(head.trellis(model)).sum(), rtol=1e-11)
    assert prepared.loglik(model.update(prepared.expect(model)[1])) >= prepared.loglik(model)
    return seconds(lambda: model.update(prepared.expect(model)[1]), budget=0.2)


if __name__ == "__main__":
    times = {name: update_time(family) for name, family in FAMILIES.items()}
    rows = [(name, 1e3 * time, time / times["Normal"]) for name, time in times.items()]
    print_table(["Family", "EM update (ms)", "Against Normal"], rows)
