"""Memory, growth with rows, use of a second core, and the share of the matrix-product rate, on simulated data.

python benchmarks/resources.py memory | speed
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from timing import print_table, seconds
from workloads import build, workload

import hmmkit as hk

QUERIES = {
    "loglik": lambda model, x: model.loglik(x),
    "em": lambda model, x: hk.fit(x, model, method="em", max_iter=1, tol=0),
    "filter": lambda model, x: model.filter(x),
    "smooth": lambda model, x: model.smooth(x),
    "viterbi": lambda model, x: model.viterbi(x),
    "sample_paths": lambda model, x: model.sample_paths(x, 1),
}


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def peak(chain, query):
    """In a process of its own, so that no earlier call has left its buffers."""
    moves = 0.8 * np.eye(8) + 0.025 if chain == "mixing" else np.roll(np.eye(8), 1, axis=1)
    model = hk.HMM(hk.Markov(moves), hk.Normal(np.arange(8.0) / (1 if chain == "mixing" else 1000), 1))
    x = np.random.default_rng(0).normal(0, 2, 10_000_000)
    QUERIES[query](model, x[:10_000])
    Path("/proc/self/clear_refs").write_text("5")
    before, result = _megabytes("VmRSS"), QUERIES[query](model, x)
    print(_megabytes("VmHWM") - before - getattr(result, "nbytes", 0) / 1e6)


def memory():
    def measured(*arguments):
        return float(subprocess.check_output([sys.executable, __file__, "peak", *arguments]))

    rows = [[chain, *(measured(chain, query) for query in QUERIES)] for chain in ("mixing", "periodic")]
    print_table(["MB beyond input and result", *QUERIES], rows)


def _least(*calls):
    """Each call's best of five turns. Other work on the machine can only add time, and would spoil a ratio."""
    return np.min([[seconds(call, 0.1) for call in calls] for _ in range(5)], axis=0)


def _on_threads(count, call):
    os.environ["HMMKIT_THREADS"] = str(count)
    call()
    del os.environ["HMMKIT_THREADS"]


def _gain(call):
    one, two = _least(lambda: _on_threads(1, call), lambda: _on_threads(2, call))
    return one / two


def speed():
    rows = []
    for work in [
        *map(workload, ("long-gauss", "many-short", "large-k")),
        build("10 million rows", "normal", 1, 8, 1, 10**7),
    ]:
        model = work.model()
        prepared = model.prepare(work.sequences)
        calls = (lambda p=prepared, m=model: p.loglik(m), lambda p=prepared, m=model: p.expect(m))
        rows.append([work.name, *map(_gain, calls)])
    print_table(["Two threads over one", "loglik", "E-step"], rows)

    x, queries = work.batch[0], list(QUERIES.values())[:5]
    rows = [
        [f"{n:,}", *(seconds(lambda q=q, n=n: q(model, x[:n]), 0.1) / n * 1e9 for q in queries)]
        for n in (10**5, 10**6, 10**7)
    ]
    print_table(["Rows; ns for each", *list(QUERIES)[:5]], rows)

    timed = []
    for states in (256, 512, 1000):
        work = build("dense", "symbols", 20, states, 64, 100)
        model = work.model()
        prepared, products = model.prepare(work.sequences), 2 * 64 * 99 * states**2
        loglik, expect = _least(lambda p=prepared, m=model: p.loglik(m), lambda p=prepared, m=model: p.expect(m))
        timed.append((states, products / loglik, 3 * products / expect))
    square = np.random.default_rng(0).random((2000, 2000))
    rate = 2 * 2000**3 / _least(lambda: square @ square)[0]
    print_table(
        [f"States; % of {rate / 1e9:.0f} GFLOP/s", "loglik", "E-step"],
        [[k, 100 * a / rate, 100 * b / rate] for k, a, b in timed],
    )


if __name__ == "__main__":
    {"memory": memory, "speed": speed, "peak": peak}[sys.argv[1]](*sys.argv[2:])
