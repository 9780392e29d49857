"""Simulated workloads for the core operations: nine fixed shapes, and shapes drawn at random."""

from dataclasses import dataclass

import numpy as np

import hmmkit as hk


@dataclass
class Workload:
    name: str
    family: str  # "normal", "full", "symbols" or "poisson"
    start: np.ndarray
    transitions: np.ndarray
    parameters: tuple
    sequences: list  # ragged, for hmmkit and the peers that allow it
    batch: np.ndarray  # the same number of rows in equal lengths, for the others

    def model(self):
        kind = {"normal": hk.Normal, "full": hk.MultiNormal, "symbols": hk.Categorical, "poisson": hk.Poisson}
        return hk.HMM(hk.Markov(self.transitions, self.start), kind[self.family](*self.parameters))


def _parameters(rng, family, states, size):
    if family == "symbols":
        return (rng.dirichlet(np.ones(size), states),)
    if family == "poisson":
        return (np.linspace(10, 10 * max(states, 2), states) ** min(1, 5.3 / np.log(10 * states)),)
    mean = rng.normal(size=(states, size)) * 2 / size**0.25
    if family == "normal":
        return mean, rng.uniform(0.7, 1.4, mean.shape)
    factor = rng.normal(size=(states, size, size)) / 3
    return mean, np.eye(size) / 2 + factor @ factor.mT


def build(name, family, size, states, count, length, transitions=None, start=None, parameters=None, ragged=False):
    rng = np.random.default_rng(list(name.encode()))
    if transitions is None:
        transitions = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
    start = np.full(states, 1 / states) if start is None else start
    workload = Workload(
        name, family, start, transitions, parameters or _parameters(rng, family, states, size), [], None
    )
    lengths = np.full(count, length)
    if ragged:
        # Lengths come in mirrored pairs, so that they add up to the batch's rows.
        spread = rng.integers(0, 2 * length // 3 + 1, count // 2)
        lengths[: count // 2 * 2] += rng.permutation(np.concatenate([spread, -spread]))
    model = workload.model()
    workload.sequences = [model.simulate(int(n), rng=rng)[1] for n in lengths]
    equal = [model.simulate(length, rng=rng)[1] for _ in lengths] if ragged else workload.sequences
    workload.batch = np.stack(equal)
    return workload


_ADVANCE = 0.88 * np.eye(8) + 0.12 * np.eye(8, k=1)
_ADVANCE[-1, -1] = 1
_SLOW = {
    "transitions": np.array([[1 - 2e-4, 2e-4], [1e-4, 1 - 1e-4]]),
    "parameters": (np.array([[0.27, 0.21, 0.20, 0.32], [0.245, 0.25, 0.30, 0.205]]),),
}
FIXED = {
    "long-gauss": (("normal", 1, 3, 1, 1_000_000), {}),
    "long-dna": (("symbols", 4, 4, 1, 1_000_000), {}),
    "slow-mixing": (("symbols", 4, 2, 1, 1_000_000), _SLOW),
    "many-short": (("full", 4, 8, 5000, 60), {"ragged": True}),
    "speech": (("normal", 39, 16, 200, 300), {"ragged": True}),
    "left-right": (("normal", 13, 8, 1000, 60), {"ragged": True, "transitions": _ADVANCE, "start": np.eye(8)[0]}),
    "mid-k": (("symbols", 100, 64, 1, 50_000), {}),
    "large-k": (("symbols", 1000, 512, 32, 100), {}),
    "tiny": (("poisson", 1, 3, 1, 107), {}),
}


def workload(name):
    """A fixed workload, or for "random-N" one whose shape comes from seed N."""
    if name in FIXED:
        shape, options = FIXED[name]
        return build(name, *shape, **options)
    rng = np.random.default_rng(int(name.removeprefix("random-")))

    def between(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    family = str(rng.choice(["normal", "full", "symbols", "poisson"]))
    states = between(2, 40 if family == "full" else 1000)
    size = {"normal": between(1, 30), "full": between(2, 10), "symbols": between(2, 500), "poisson": 1}[family]
    # Rows are limited so that the slowest peer finishes in seconds.
    rows = min(between(20_000, 1_000_000), max(2000, 300_000_000 // (states * (states + 20 * size**0.5))).__round__())
    count = 1 if rng.random() < 0.4 else between(2, rows // 30)
    label = f"{name}: {family} {size}, {states} states, {count} x {rows // count}"
    return build(label, family, size, states, count, rows // count, ragged=count > 1)
