"""The default search on simulated problems that are drawn at random, beside many restarts that share no code with it.

python benchmarks/random_optima.py [--first 1000] [--count 50]
"""

import argparse
import time
import warnings

import numpy as np
from timing import print_table

import hmmkit as hk

RESTARTS = 40
FAMILIES = ("Normal", "Normal, several columns", "MultiNormal", "Poisson", "Categorical")


def random_moves(rng, size):
    """Sticky, arbitrary or cyclic."""
    moves, lean = rng.dirichlet(np.full(size, 0.7), size), 1 - 10 ** rng.uniform(-1.7, -0.4)
    usual = (np.eye(size), np.eye(size), moves, np.roll(np.eye(size), 1, 1))[rng.integers(4)]
    return lean * usual + (1 - lean) * moves


def random_emission(rng, family, size):
    if family == "Poisson":
        return hk.Poisson((0.5 + np.cumsum(rng.uniform(0.4, 2, size))) ** 2)
    if family == "Categorical":
        return hk.Categorical(rng.dirichlet(np.full(rng.integers(4, 25), 0.4), size) + 1e-9)
    if family == "Normal":
        return hk.Normal(np.cumsum(rng.uniform(0.5, 4, size)), np.exp(rng.normal(0, 0.4, size)))
    mean = rng.normal(0, rng.uniform(0.8, 2.5), (size, rng.integers(2, 6)))
    if family == "MultiNormal":
        root = np.eye(mean.shape[1]) + rng.normal(0, 0.3, (*mean.shape, mean.shape[1]))
        return hk.MultiNormal(mean, root @ root.mT)
    return hk.Normal(mean, np.exp(rng.normal(0, 0.4, mean.shape)))


def problem(seed):
    """A family's name, the true model, and a series from it with 50 to 1,000 rows for each of its 2 to 6 states."""
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    size = int(rng.integers(2, 7))
    truth = hk.HMM(hk.Markov(random_moves(rng, size)), random_emission(rng, family, size))
    return family, truth, truth.simulate(int(50 * size * 20 ** rng.random()), rng=rng).observations


def random_start(rng, truth, x):
    """Random rows as the states' centres, with the spread of the whole data."""
    size, kind = truth.n_states, type(truth.emission)
    centres = x[rng.choice(len(x), size, replace=False)]
    if kind is hk.Poisson:
        emission = hk.Poisson(centres + rng.random(size))
    elif kind is hk.Categorical:
        emission = hk.Categorical(rng.dirichlet(np.ones(truth.emission.probs.shape[1]), size))
    elif kind is hk.Normal:
        emission = hk.Normal(centres, np.broadcast_to(x.std(0), centres.shape))
    else:
        emission = hk.MultiNormal(centres, [np.cov(x.T)] * size)
    stay = 0.9 * rng.integers(2)
    return hk.HMM(hk.Markov(stay * np.eye(size) + (1 - stay) * rng.dirichlet(np.ones(size), size)), emission)


def restarted(seed):
    """The log-likelihoods reached from the true model and then from each random start. A flawed fit counts as none."""
    (_, truth, x), rng = problem(seed), np.random.default_rng(seed)
    fits = (hk.fit(x, start, tol=1e-4) for start in [truth, *(random_start(rng, truth, x) for _ in range(RESTARTS))])
    return [-np.inf if fit.warnings else fit.loglik for fit in fits]


def searched(seed):
    _, truth, x = problem(seed)
    return hk.fit(x, truth.n_states, emission=type(truth.emission)()).loglik


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--count", type=int, default=50)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", hk.FitWarning)
    seeds, found, spent = range(arguments.first, arguments.first + arguments.count), [], []
    for method in (searched, restarted):
        began = time.process_time()
        found.append(np.array([method(seed) for seed in seeds]))
        spent.append(time.process_time() - began)
    ours, others = found
    best, rows = np.maximum(ours, others.max(1)), []
    for name, reached, seconds in (
        ("The default search", ours, spent[0]),
        ("One climb from the true model", others[:, 0], None),
        *((f"Best of {n} random starts", others[:, 1 : n + 1].max(1), spent[1] * n / (RESTARTS + 1)) for n in (1, 20)),
        (f"Best of {RESTARTS} random starts", others[:, 1:].max(1), spent[1] * RESTARTS / (RESTARTS + 1)),
    ):
        rows.append([name, *(int((reached > best - gap).sum()) for gap in (0.01, 1, 5)), seconds or ""])
    print_table([f"Of {len(seeds)} problems", "Within 0.01 of the best", "Within 1", "Within 5", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
