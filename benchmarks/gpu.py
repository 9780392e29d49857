"""The GPU engine beside dynamax's sequential and parallel scans (float64, data on the card), and beside our CPU engine.

`python run.py gpu` installs what this needs, and runs the hardware checks first.
"""

import os
import time
from dataclasses import replace

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
import cupy
import jax
import numpy as np
from peers import dynamax, dynamax_model
from timing import print_table, seconds
from workloads import build

import hmmkit as hk

SHAPES = [(1, 10_000_000, 4), (1, 1_000_000, 16), (100_000, 100, 8), (256, 1000, 256)]
OPERATIONS = ["loglik", "smooth", "viterbi", "em"]
# A sequential scan takes microseconds for each step, so on a long sequence it is timed on this many rows and scaled.
SCAN_ROWS = 20_000
# A scan whose one timed call is this many times slower than its rival is not timed again.
BEATEN = 2
FIT_ROWS = 10_000_000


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


def checked_sequential_scans(work):
    """The checks also pay for compiling."""
    work = replace(work, batch=work.batch[:, :SCAN_ROWS])
    theirs, mine = dynamax(work, updates=1), ours(work)
    assert abs(float(theirs["loglik"]()) / mine["loglik"]() - 1) < 1e-9
    assert np.abs(np.asarray(theirs["smooth"]()).ravel() - mine["smooth"]().get().ravel()).max() < 1e-7
    assert (np.asarray(theirs["viterbi"]()).ravel() != mine["viterbi"]().get()).mean() < 1e-4
    assert np.abs(theirs["em"]().transitions.transition_matrix - mine["em"]().chain.transitions).max() < 1e-6
    return theirs


def peer_times(work):
    """For each operation in turn, the better scan's time and name."""
    count, length, _ = work.batch.shape
    sequential, factor = checked_sequential_scans(work), length / min(length, SCAN_ROWS)
    # A parallel scan holds a matrix for each row.
    parallel = parallel_scans(work) if count * length * len(work.start) ** 2 * 8 < 2**33 else {}
    for operation in OPERATIONS:
        scans = {"sequential" + ", scaled up," * (factor > 1): (sequential[operation], factor)}
        try:
            if operation in parallel:
                found = parallel[operation]()
                assert operation != "loglik" or abs(float(found.sum()) / ours(work)["loglik"]() - 1) < 1e-9
                scans["parallel"] = (parallel[operation], 1)
        except jax.errors.JaxRuntimeError as error:
            print(f"  the parallel scan failed: {error!r:.100}", flush=True)
        once = {name: seconds(call, 1e-9, warm=False) * times for name, (call, times) in scans.items()}
        close = [name for name in scans if once[name] < BEATEN * min(once.values())]
        yield min((seconds(scans[name][0], warm=False) * scans[name][1], name) for name in close)


def whole_fit():
    rows = simulated(1, FIT_ROWS, 4).batch.ravel()
    print(f"A default fit of {FIT_ROWS:,} rows from host data, with {os.cpu_count()} cores:", flush=True)
    found = []
    for device in ("cuda", "cpu"):
        for given in (rows[: FIT_ROWS // 10], rows):  # the first pays for compiling
            began = time.perf_counter()
            found.append(hk.fit(hk.Sequences(given).to(device), 4, emission=hk.Normal()).loglik)
        print(f"  {device}: {time.perf_counter() - began:.3g} s, log-likelihood {found[-1]:.4f}", flush=True)
    assert abs(found[1] / found[3] - 1) < 1e-8


def main():
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), flush=True)
    assert jax.default_backend() == "gpu", "JAX cannot use the GPU; install jax[cuda13]"
    works, mine = {"{:,} x {:,}, {} states".format(*shape): simulated(*shape) for shape in SHAPES}, {}
    for title, work in works.items():
        mine[title] = {operation: seconds(call) for operation, call in ours(work).items()}
        print(f"{title}:", ", ".join(f"{name} {own * 1e3:.3g} ms" for name, own in mine[title].items()), flush=True)
    whole_fit()
    rows = []
    for title, work in works.items():
        cupy.get_default_memory_pool().free_all_blocks()
        rows.append([title])
        for (operation, own), (best, scan) in zip(mine[title].items(), peer_times(work), strict=True):
            rows[-1].append(f"**{best / own:,.1f}x** ({own * 1e3:.3g} ms; {scan} {best * 1e3:,.1f} ms)")
            print(f"{title}, {operation}: {rows[-1][-1]}", flush=True)
    print_table(["Data", *OPERATIONS], rows)


if __name__ == "__main__":
    main()
