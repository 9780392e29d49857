"""Large sparse graphs: the memory of Viterbi, and smoothing beside pomegranate's SparseHMM. The data is simulated.

python benchmarks/chains.py [viterbi | smooth STATES ...]
"""

import resource
import sys

import numpy as np
from scipy.sparse import csr_array
from timing import print_table, seconds

import hmmkit as hk

EDGES, SYMBOLS = 5, 20


def sparse_model(size):
    """Each state stays, moves to the next, or jumps to one of three others chosen at random."""
    rng = np.random.default_rng(0)
    band = (size - 2) // (EDGES - 2)
    jumps = 2 + band * np.arange(EDGES - 2) + rng.integers(band, size=(size, EDGES - 2))
    steps = np.column_stack([np.zeros(size, int), np.ones(size, int), jumps])
    source = np.repeat(np.arange(size), EDGES)
    probs = rng.dirichlet(np.full(EDGES, 3.0), size).ravel()
    transitions = csr_array((probs, (source, (source + steps.ravel()) % size)), (size, size))
    return hk.HMM(hk.Markov(transitions), hk.Categorical(rng.dirichlet(np.ones(SYMBOLS), size)))


def best_score(model, x):
    """The joint log-probability of the best path, in plain NumPy."""
    into, evidence = model.chain.transitions.tocsc(), np.log(model.emission.probs.T)
    score, moves = np.log(model.chain.start) + evidence[x[0]], np.log(into.data)
    for symbol in x[1:]:
        score = np.maximum.reduceat(score[into.indices] + moves, into.indptr[:-1]) + evidence[symbol]
    return score.max()


def viterbi(size=100_000, rows=1000):
    model = sparse_model(size)
    x = model.simulate(rows, rng=0).observations
    path = model.viterbi(x)
    took = seconds(lambda: model.viterbi(x), warm=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    score = np.log(model.chain.start[path[0]]) + np.log(model.chain.transitions[path[:-1], path[1:]]).sum()
    np.testing.assert_allclose(score + np.log(model.emission.probs[path, x]).sum(), best_score(model, x), rtol=1e-12)
    print_table(["States", "Rows", "Seconds", "Peak memory of the process, MB"], [[size, rows, took, peak / 1e6]])


class Indexed(list):
    """pomegranate looks each edge's ends up in its list of states, which would take it hours on the largest graph."""

    def __init__(self, items):
        super().__init__(items)
        self.places = {id(item): place for place, item in enumerate(self)}

    def index(self, item):
        return self.places[id(item)]


def peer_model(model):
    import torch
    from pomegranate.distributions import Categorical
    from pomegranate.hmm import SparseHMM

    laws = Indexed(Categorical(torch.tensor(row[None], dtype=torch.float32)) for row in model.emission.probs)
    moves = model.chain.transitions.tocoo()
    edges = [[laws[i], laws[j], p] for i, j, p in zip(moves.row, moves.col, moves.data.tolist(), strict=True)]
    start = torch.tensor(model.chain.start, dtype=torch.float32)
    return SparseHMM(laws, edges=edges, starts=start, ends=start.clone())


def smooth(sizes, rows=1000):
    import torch

    table = []
    for size in sizes:
        model = sparse_model(size)
        x = model.simulate(rows, rng=0).observations
        peer, batch, found = peer_model(model), torch.tensor(x)[None, :, None], []
        peer.predict_proba(batch[:, :2])
        theirs = seconds(lambda: found.append(peer.predict_proba(batch)[0].numpy()), warm=False)  # noqa: B023
        ours = seconds(lambda: model.smooth(x))  # noqa: B023
        # Its recursions are in single precision whatever it is given.
        assert np.abs(model.smooth(x) - found[0]).sum(1).max() < 0.01
        table.append([size, rows, 1e3 * ours, 1e3 * theirs, theirs / ours])
    print_table(["States", "Rows", "hmmkit, ms", "pomegranate, ms", "Ratio"], table)


if __name__ == "__main__":
    if sys.argv[1:2] != ["smooth"]:
        viterbi()
    if sys.argv[1:2] != ["viterbi"]:
        smooth(list(map(int, sys.argv[2:])) or [1000, 10_000, 30_000])
