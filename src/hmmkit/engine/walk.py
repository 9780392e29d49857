"""Random walks on a graph, with no evidence."""

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.compiling import kernel
from hmmkit.core.term_values import term_values
from hmmkit.core.trellis import Graph


def random_walk(graph: Graph, offsets: Ints, rng: np.random.Generator) -> Ints:
    """(T,) states of the graph, starting afresh at each offset."""
    source, target, probs = graph.edges
    order = np.argsort(source, kind="stable")
    bounds, target = np.searchsorted(source[order], np.arange(graph.size + 1)), target[order].astype(np.int64)
    path = np.full(offsets[-1], -1)
    path[offsets[:-1]] = rng.choice(graph.size, len(offsets) - 1, p=graph.start)
    step = max(1, 2**17 // len(order)) if graph.varies else 2**20
    for begin in range(0, len(path), step):
        rows = np.arange(begin, min(begin + step, len(path)))
        weights = probs[None] if isinstance(probs, np.ndarray) else term_values(probs, rows)
        _walk(bounds, target, weights.take(order, axis=1), rng.random(len(rows)), path, begin)
    return path


@kernel
def _walk(bounds: Ints, target: Ints, weights: Floats, points: Floats, path: Ints, begin: int) -> None:
    for t in range(len(points)):
        if path[begin + t] >= 0:
            continue
        state, left, row = path[begin + t - 1], points[t], min(t, len(weights) - 1)
        for e in range(bounds[state], bounds[state + 1]):
            # If rounding leaves something over, the last possible move is the one that stands.
            if weights[row, e] > 0:
                path[begin + t] = target[e]
                left -= weights[row, e]
                if left < 0:
                    break
