"""A semi-Markov chain as a graph of ages.

Its states are (age, lane, state), in that order, and each state's oldest age loops on itself. Under a stationary start
the first stay has a lane to itself, in which age counts from the first row and the hazard is that of a stay already
under way. So no past is left unseen, and each of the user's paths is exactly one path of the graph.
"""

from typing import Any, NamedTuple

import numpy as np

from hmmkit.chains.lowered import check_edges
from hmmkit.chains.stays import StayLaw
from hmmkit.core.arrays import Bools, Floats, log
from hmmkit.core.trellis import Edges, Graph, Tracks


class Cut(NamedTuple):
    """Count `ages` ages. Older stays are "kept" at the last hazard, "dropped", or "favoured" with an upper bound.

    A cut for known data has (K,) ages, one for each state. One for any data has a single number.
    """

    ages: Any
    tail: str = "kept"

    def counted(self, n_lanes: int, size: int) -> Bools:
        """(ages, lanes, K): which are states of the graph."""
        return np.arange(np.max(self.ages))[:, None, None] < np.zeros((n_lanes, size), int) + self.ages


def age_graph(law: StayLaw, transitions: Floats, start: Floats, stationary: bool, cut: Cut) -> Graph:
    """Its edges are each state's staying, and then each state's leaving for each other that `transitions` allows."""
    size, (left, entered), ages = len(start), np.nonzero(transitions), int(np.max(cut.ages))
    lanes = [(law.end, law.reach), *([(law.reach, law.remaining)] if stationary else [])]
    check_edges(ages * len(lanes) * (size + len(left)), f"a chain of {size} states with stays of {ages:,} rows")
    end, reach = (np.stack(pair, 1) for pair in zip(*lanes, strict=True))
    alive = reach[:-1] > -np.inf
    base = np.where(alive, reach[:-1], 0)
    leave, stay = np.where(alive, np.exp(end[:-1] - base), 1)[:ages], np.exp(reach[1:] - base)
    counted, oldest = cut.counted(len(lanes), size), (cut.ages - 1, slice(None), np.arange(size))
    if cut.tail == "favoured":
        leave[oldest], stay[oldest] = (
            1,
            stay.max(0, where=np.arange(len(stay))[:, None, None] >= cut.ages - 1, initial=0).T,
        )
    if np.ndim(cut.ages):
        # Were one lane's loop likelier than the other's, it would gain on it without limit.
        stay[oldest] = stay[oldest].max(1, keepdims=True)
    stay = stay[:ages]
    spread = _spread(stay, leave, counted, transitions) if np.ndim(cut.ages) else None
    stay[oldest] *= cut.tail != "dropped"

    state = counted.cumsum().reshape(counted.shape) - 1
    older, leaves = np.roll(state, -1, 0), counted[:, :, left]
    older[oldest] = state[oldest]
    source = np.concatenate([state[counted], state[:, :, left][leaves]])
    target = np.concatenate([older[counted], entered[leaves.nonzero()[2]]])
    probs = np.concatenate([stay[counted], (leave[:, :, left] * transitions[left, entered])[leaves]])
    first = np.zeros(counted.shape)
    first[0, -1] = start
    graph = Graph(first[counted], Edges(source, target, probs), counted.nonzero()[2])
    if spread is not None:
        graph.layouts["places"] = np.flatnonzero(counted)
        by_track = counted.transpose(1, 2, 0)
        states, *weights = (each.transpose(1, 2, 0)[by_track] for each in (state, stay, leave))
        graph.tracks = Tracks(np.append(0, by_track.sum(2).cumsum()), states, np.stack(weights, 1), transitions, spread)
    return graph


def _spread(stay: Floats, leave: Floats, counted: Bools, transitions: Floats) -> float:
    """A bound on the log of how much likelier any later rows can be from one state than from another.

    Any path of the user's states can be followed from any state of the graph: by at most one change of state, and then
    one stay from some age. After that stay, or once it is as long as the cut, the two ways have the same weights. No
    weight is over one, so the bound is the least likely change times the least likely stay. It does not hold for a
    dropped tail, but that graph serves only as a lower bound, which underflow cannot raise.
    """
    size, depth = len(transitions), counted.sum(0)
    if size == 1 or not (change := transitions[~np.eye(size, dtype=bool)].min()) or not stay[counted].all():
        return np.inf
    # Stays that end at each age up to twice the cut, counting only their last `depth + 1` rows.
    held = np.minimum(np.arange(2 * len(stay) + 2)[:, None, None], depth - 1)
    staying, leaving = (log(np.take_along_axis(weights, held, 0)) for weights in (stay, leave))
    reached = staying.cumsum(0) - staying
    begun = np.take_along_axis(reached, np.maximum(np.arange(len(held))[:, None, None] - depth - 1, 0), 0)
    return -float((reached - begun + leaving).min() + leaving.min() + np.log(change))
