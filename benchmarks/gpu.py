"""The GPU engine beside dynamax's sequential and parallel scans (float64, data on the card), and beside our CPU engine.

With the hardware checks:  NUMBA_ENABLE_CUDASIM=0 pytest tests/engine/test_cuda.py && python benchmarks/gpu.py
"""

import os
import sys
import time

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import cupy
import numpy as np
from peers import dynamax, dynamax_model
from timing import print_table, seconds
from workloads import build

import hmmkit as hk

SHAPES = [(1, 10_000_000, 4), (1, 1_000_000, 16), (100_000, 100, 8), (256, 1000, 256)]
OPERATIONS = ["loglik", "smooth", "viterbi", "em"]
# A sequential scan takes microseconds for each step, so on a long sequence it is timed on this many rows and scaled.
SCAN_ROWS = 20_000


def simulated(count, length, states):
    work = build(f"gpu {states}", "normal", 1, states, 1, count * length)
    work.batch = work.batch.reshape(count, length, 1)
    return work


def ours(work):
    model, (count, length, _) = work.model(), work.batch.shape
    data = hk.Sequences(cupy.asarray(work.batch.ravel()), lengths=np.full(count, length))
    return {
        "loglik": lambda: model.loglik(data),
        "smooth": lambda: model.smooth(data),
        "viterbi": lambda: model.viterbi(data),
        "em": lambda: model.update(model.prepare(data).expect(model)[1]),
    }


def parallel_scans(work):
    """dynamax has a parallel filter and smoother, but no parallel Viterbi. Its EM here is their E-step alone."""
    import jax
    from dynamax.hidden_markov_model import parallel_inference

    model, params, _, x = dynamax_model(work)

    def compiled(function, pick):
        run = jax.jit(jax.vmap(lambda params, x: pick(function(*model._inference_args(params, x, None))), (None, 0)))
        return lambda: jax.block_until_ready(run(params, x))

    return {
        "loglik": compiled(parallel_inference.hmm_filter, lambda found: found.marginal_loglik),
        "smooth": compiled(parallel_inference.hmm_smoother, lambda found: found.smoothed_probs),
        "em": compiled(parallel_inference.hmm_smoother, lambda found: (found.smoothed_probs, found.trans_probs)),
    }


def peer_times(work):
    count, length, _ = work.batch.shape
    whole, times = work.batch, {operation: {} for operation in OPERATIONS}
    work.batch = whole[:, :SCAN_ROWS]
    sequential, mine = dynamax(work, updates=1), ours(work)
    assert abs(float(sequential["loglik"]()) / mine["loglik"]() - 1) < 1e-9
    assert np.abs(np.asarray(sequential["smooth"]()).ravel() - mine["smooth"]().get().ravel()).max() < 1e-7
    assert (np.asarray(sequential["viterbi"]()).ravel() != mine["viterbi"]().get()).mean() < 1e-4
    assert np.abs(sequential["em"]().transitions.transition_matrix - mine["em"]().chain.transitions).max() < 1e-6
    for operation in OPERATIONS:
        times[operation]["sequential"] = seconds(sequential[operation]) * length / work.batch.shape[1]
    work.batch = whole
    # A parallel scan holds a matrix for each row.
    if count * length * len(work.start) ** 2 * 8 < 2**33:
        for operation, call in parallel_scans(work).items():
            try:
                times[operation]["parallel"] = seconds(call)
            except Exception as error:
                print(f"parallel {operation} failed: {error!r:.100}", file=sys.stderr)
    return times


def whole_fit():
    rows, cells = simulated(1, 10_000_000, 4).batch.ravel(), []
    for device in ("cpu", "cuda"):
        for _ in range(2):
            began = time.perf_counter()
            fit = hk.fit(hk.Sequences(rows).to(device), 4, emission=hk.Normal())
        cells.append([device, time.perf_counter() - began, f"{fit.loglik:.4f}"])
    print_table([f"Default fit from host data, {os.cpu_count()} cores", "Seconds", "Log-likelihood"], cells)


def main():
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    whole_fit()
    rows = []
    for shape in SHAPES:
        work = simulated(*shape)
        mine = {operation: seconds(call) for operation, call in ours(work).items()}
        theirs = peer_times(work)
        cells = []
        for operation, own in mine.items():
            best, scan = min((value, name) for name, value in theirs[operation].items())
            cells.append(f"**{best / own:,.1f}x** ({own * 1e3:.3g} ms; {scan} {best * 1e3:,.1f} ms)")
        rows.append(["{:,} x {:,}, {} states".format(*shape), *cells])
        print(*rows[-1], file=sys.stderr, flush=True)
    print_table(["Data", *OPERATIONS], rows)


if __name__ == "__main__":
    main()
