"""loglik, smooth, viterbi and five EM updates, beside the fastest of four peers, with the answers compared.

python benchmarks/core.py                  the nine fixed workloads
python benchmarks/core.py --random 12      twelve shapes drawn at random; --seed changes them
python benchmarks/core.py speech tiny      some workloads
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from peers import PEERS, UPDATES, ours
from timing import print_table, seconds
from workloads import FIXED, workload

OPERATIONS = ["loglik", "smooth", "viterbi", "em"]


def agrees(operation, theirs, call, peer):
    mine = call(peer.get("compared_updates", UPDATES)) if operation == "em" else call()
    if operation == "loglik":
        return abs(float(theirs) - mine) <= 1e-8 * abs(mine)
    if operation == "em":
        # pomegranate also fits where sequences end, which is another model.
        fitted = peer.get("fitted_transitions")
        return fitted is None or np.abs(np.asarray(fitted(theirs)) - mine.model.chain.transitions).max() < 1e-4
    theirs = np.asarray(theirs).reshape(-1, *mine.shape[1:])[: len(mine)]
    # Tied paths may differ in a few rows.
    return (theirs != mine).mean() < 2e-3 if operation == "viterbi" else np.abs(theirs - mine).max() < 1e-6


def _is_out(cell, forward_pass, operation):
    best = min((cell[name] for name in PEERS if name in cell), default=np.inf)
    return operation != "viterbi" and forward_pass > 1 and forward_pass * (4 if operation == "em" else 1) > best


def race(work):
    """For each operation: our time, and each peer's. A peer that fails or disagrees is named on stderr."""
    mine = {equal: ours(work, equal) for equal in (False, True)}
    times = {operation: {"hmmkit": seconds(mine[False][operation])} for operation in OPERATIONS}
    for name, build in PEERS.items():
        peer = build(work)
        for operation in OPERATIONS if peer else ():
            # Five updates hold five forward passes, so a peer whose one pass is already too slow cannot be fastest.
            if operation != "loglik" and _is_out(times[operation], times["loglik"].get(name, 0), operation):
                continue
            began = time.perf_counter()
            try:
                answer = peer[operation]()
            except Exception as error:
                print(f"{work.name}, {operation}: {name} failed: {error!r:.100}", file=sys.stderr)
                continue
            first = time.perf_counter() - began
            again = first < 1 or peer.get("compiles")
            times[operation][name] = seconds(peer[operation], warm=False) if again else first
            if not agrees(operation, answer, mine[peer["equal"]][operation], peer):
                print(f"{work.name}, {operation}: {name} DISAGREES", file=sys.stderr)
                times[operation]["disagreeing"] = [*times[operation].get("disagreeing", []), name]
    return times


def fastest(cell):
    return min((cell[name], name) for name in PEERS if name in cell)


def report(results):
    def text(cell):
        theirs, name = fastest(cell)
        return f"**{theirs / cell['hmmkit']:.1f}x** ({cell['hmmkit'] * 1e3:.3g} ms; {name})"

    print_table(["Workload", *OPERATIONS], [[name, *map(text, cells.values())] for name, cells in results.items()])
    ratios = [fastest(cell)[0] / cell["hmmkit"] for cells in results.values() for cell in cells.values()]
    print(f"\nGeometric mean {np.exp(np.mean(np.log(ratios))):.1f}x, lowest {min(ratios):.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--random", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="also write every time, in seconds, to this file")
    options = parser.parse_args()
    names = options.names + [f"random-{options.seed + n}" for n in range(options.random)] or list(FIXED)
    results = {}
    for work in map(workload, names):
        results[work.name] = race(work)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    report(results)
    # A peer can be wrong too, so a cell fails only if none of them agrees.
    cells = [cell for operations in results.values() for cell in operations.values()]
    sys.exit(any(set(cell) & set(PEERS) <= set(cell.get("disagreeing", ())) for cell in cells))


if __name__ == "__main__":
    main()
