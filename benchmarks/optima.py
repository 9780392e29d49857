"""How often a default fit reaches the best known likelihood, over 20 seeds.

python benchmarks/optima.py [--data FOLDER] [--seeds 20] [NAME ...]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import polars as pl
from timing import print_table

import hmmkit as hk

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from fitting_cases import LOCAL_OPTIMA

CLOSE = 1e-3
# File, column, family, and the best known log-likelihood for each number of states and kind of start.
REAL = [
    ("earthquakes", "count", hk.Poisson(), {(2, None): -341.8787, (3, None): -328.5275, (4, None): -326.2850}),
    ("earthquakes", "count", hk.Poisson(), {(2, "stationary"): -342.3183, (3, "stationary"): -329.4603}),
    ("earthquakes", "count", hk.Poisson(), {(4, "stationary"): -327.8316}),
    ("fetal_lamb", "count", hk.Poisson(), {(2, None): -177.4833, (3, None): -166.2794}),
    ("fetal_lamb", "count", hk.Poisson(), {(2, "stationary"): -177.5188, (3, "stationary"): -166.4879}),
    ("geyser", "long", hk.Bernoulli(), {(2, "stationary"): -127.3110, (3, "stationary"): -126.8431}),
    ("speed", "rt", hk.Normal(), {(2, None): -88.7306}),
]


def problems(folder):
    for name, (data, size, family, best) in LOCAL_OPTIMA.items():
        yield f"simulated, {name}", data, hk.Markov(size), family, best
    if not folder.is_dir():
        return
    for file, column, family, known in REAL:
        data = pl.read_csv(folder / f"{file}.csv")[column].to_numpy()
        for (size, start), best in known.items():
            yield f"{file}, {size} states, {start or 'free'} start", data, hk.Markov(size, start), family, best
    genome = "".join((folder / "lambda_phage.fasta").read_text().splitlines()[1:])
    yield "lambda_phage, 2 states, free start", genome, hk.Markov(2), hk.Categorical(), -66678.0713


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seeds", type=int, default=20)
    arguments, rows = parser.parse_args(), []
    for name, data, chain, family, best in problems(arguments.data):
        if not arguments.names or any(part in name for part in arguments.names):
            fits = [hk.fit(data, chain, emission=family, rng=seed) for seed in range(arguments.seeds)]
            reached = sum(fit.converged and fit.loglik > best - CLOSE for fit in fits)
            starts = int(np.median([fit.n_starts for fit in fits]))
            rows.append([name, f"{best:.4f}", f"{reached} of {len(fits)}", starts])
    print_table(["Series and model", "Best known", "Seeds that reach it", "Median starts"], rows)


if __name__ == "__main__":
    main()
