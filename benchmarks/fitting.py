"""The whole default fit, against 20 restarts of hmmlearn that are each run to convergence.

python benchmarks/fitting.py [--data FOLDER] [--limit SECONDS] [NAME ...]
"""

import argparse
import csv
import logging
import time
from pathlib import Path

import numpy as np
from hmmlearn import hmm
from timing import print_table, seconds

import hmmkit as hk

RESTARTS = 20
PEERS = {hk.Normal: hmm.GaussianHMM, hk.Poisson: hmm.PoissonHMM, hk.Categorical: hmm.CategoricalHMM}
SIMULATED = {
    "normal-two": hk.Normal([0, 5], 1),
    "poisson-two": hk.Poisson([2, 20]),
    "normal-apart": hk.Normal([0, 5, 10], 1),
    "normal-overlap": hk.Normal([0, 1.5, 3, 5], [1, 0.7, 1, 1.5]),
    "poisson": hk.Poisson([2, 6, 14]),
    "symbols": hk.Categorical(0.04 + 0.38 * np.repeat(np.eye(3), 2, axis=1)),
}


def workloads(folder):
    if folder.is_dir():
        with open(folder / "earthquakes.csv") as file:
            yield "earthquakes", np.array([int(row["count"]) for row in csv.DictReader(file)]), 3, hk.Poisson
    for rows, names in ((5000, SIMULATED), (100_000, ("poisson-two", "normal-two"))):
        for name in names:
            emission = SIMULATED[name]
            size = emission.n_states
            truth = hk.HMM(hk.Markov(0.9 * np.eye(size) + 0.1 / size), emission)
            yield f"{name}-{rows}", truth.simulate(rows, rng=0).observations, size, type(emission)


def restarted_peer(x, size, family, limit):
    """Each restart's log-likelihood, and the seconds that they took. None is begun after `limit` seconds."""
    began, scores = time.perf_counter(), []
    for seed in range(RESTARTS):
        peer = PEERS[family](size, implementation="scaling", tol=1e-4, n_iter=10_000, random_state=seed)
        scores.append(peer.fit(x[:, None]).score(x[:, None]))
        if time.perf_counter() - began > limit:
            break
    return scores, time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--limit", type=float, default=np.inf, help="cut hmmlearn short, which understates the ratio")
    arguments, rows = parser.parse_args(), []
    logging.disable(logging.WARNING)
    hmm.GaussianHMM(2).fit(np.arange(20.0)[:, None])  # pays for its imports
    for name, x, size, family in workloads(arguments.data):
        if arguments.names and name not in arguments.names:
            continue
        fit = hk.fit(x, size, emission=family())
        ours = seconds(lambda x=x, size=size, family=family: hk.fit(x, size, emission=family()), warm=False)
        scores, theirs = restarted_peer(x, size, family, arguments.limit)
        best = max(scores)
        assert fit.loglik > best - 1e-6, (name, fit.loglik, best)
        rows.append([name, size, 1e3 * ours, 1e3 * theirs, len(scores), theirs / ours, f"{fit.loglik - best:+.5f}"])
    print_table(["Data", "States", "hmmkit, ms", "hmmlearn, ms", "Its restarts", "Ratio", "Log-likelihood ahead"], rows)


if __name__ == "__main__":
    main()
