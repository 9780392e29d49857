"""The first use of each feature, in a new process with an empty kernel cache, on simulated data.

python benchmarks/first_use.py [GROUP, name or 'pattern*' ...] [--large] [--cache FOLDER]

Features that compile the same kernels take the same time, so by default only those of DISTINCT are run. With --cache,
each process starts from a copy of that cache, which leaves what a feature compiles beyond it.
"""

import argparse
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from catalogue import SUBJECTS, Shape, chosen, simulated
from features import forms
from timing import print_table

LIMIT = 20  # seconds
DISTINCT = (
    *("loglik", "smooth", "viterbi", "best_paths", "sample_paths", "pair_probabilities", "residuals"),
    *(f"{part} EM" for part in ("MultiNormal", "Categorical", "StudentT", "Mixture", "by column", "Hamilton")),
    *(f"{part} EM" for part in ("Poisson regression", "sparse Markov", "SemiMarkov", "InputDriven", "ContinuousTime")),
    *("fit", "fit Words", "summary", "bootstrap", "Gibbs posterior", "fit_chain and queries", "fit at a lag"),
    *("forecast", "forecast with lags", "stream extend", "OnlineEM", "Normal simulate", "decode shards", "report"),
    *("LinearGaussian smooth", "LinearGaussian EM", "SwitchingLinear smooth", "SwitchingLinear fit"),
    "ParticleModel smooth",
)


def new_shape():
    return Shape(np.random.default_rng(2))


def use(name, rows_file):
    """Runs in the new process. The rows were simulated beforehand, since that compiles kernels too."""
    warnings.simplefilter("ignore")
    feature = chosen([name])[name][1]
    table = pickle.loads(Path(rows_file).read_bytes())
    feature.call(SUBJECTS[feature.subject](new_shape()), forms(table, [len(table)], feature, True)["arrays"]())


def first_use(name, feature, options):
    """Seconds of processor time, and of the clock, imports included."""
    with tempfile.TemporaryDirectory() as folder:
        rows, cache = Path(folder, "rows"), Path(folder, "cache")
        n_rows = 10 * feature.usual if options.large else min(feature.usual, 1000)
        rows.write_bytes(pickle.dumps(simulated(feature, new_shape(), n_rows)[1]))
        if options.cache:
            shutil.copytree(options.cache, cache)
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        command = [sys.executable, __file__, "--use", name, rows]
        subprocess.run(command, check=True, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)})
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--large", action="store_true", help="ten times the usual rows, which may take other kernels")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--use", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.use:
        return use(*options.use)

    rows = []
    for name, (_, feature) in chosen(options.parts or DISTINCT).items():
        processor, clock = first_use(name, feature, options)
        print(f"{name}: {processor:.1f} s", file=sys.stderr)
        rows.append([name, processor, clock, "over" if processor > LIMIT else ""])
    print_table(["First use", "processor, s", "clock, s", f"limit of {LIMIT} s"], rows)


if __name__ == "__main__":
    main()
