"""The portion of a large data set on which a search runs. The rest is touched only to finish the best starts."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data.sequences import Sequences

SEARCH_ROWS = 30_000
STRETCH = 1000


def ranges(begins: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The rows of several stretches end to end, and the offsets of the stretches among them."""
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return np.arange(offsets[-1]) + np.repeat(begins - offsets[:-1], lengths), offsets


def spread_rows(n_rows: int, count: int, stretch: int) -> Ints:
    """About `count` of `n_rows` rows, as evenly spread stretches that begin at the first row and end at the last."""
    if n_rows <= count:
        return np.arange(n_rows)
    begins = np.linspace(0, n_rows - stretch, count // stretch).astype(np.int64)
    return (begins[:, None] + np.arange(stretch)).ravel()


def pieces(data: Sequences, rows: Ints) -> Sequences:
    """Some rows, in rising order. Each unbroken run of them within a sequence becomes a sequence."""
    opens = (np.diff(rows, prepend=-2) > 1) | np.isin(rows, data.offsets)
    return data.take(rows, np.append(np.flatnonzero(opens), len(rows)))


def can_be_cut(chain: Any) -> bool:
    """Whether a stretch from the middle of a sequence could itself be a sequence of this chain."""
    for _, owner, name in chain.parameters():
        if np.ndim(held := owner.constraint(name).fixed):
            forbidden = held & ~(getattr(owner, name) > 0)
            # Rates and semi-Markov jumps always hold their diagonal, which puts the states in no order.
            if forbidden.sum() > (forbidden.trace() if forbidden.ndim == 2 else 0):
                return False
    return chain.final_weights() is None


def portion_of(data: Sequences, chain: Any, rng: np.random.Generator) -> Sequences:
    """The data itself if it is small, and otherwise some whole sequences, or stretches of the long ones."""
    if data.in_shards:
        return Sequences.of(data.sample, chain)  # type: ignore[attr-defined]
    # Many short runs on little data are quicker on the CPU.
    data = data if data.device == "cpu" else Sequences.of(data.to("cpu"), chain)
    wanted = max(SEARCH_ROWS, 500 * chain.n_states)
    if data.n_rows <= 2 * wanted:
        return data
    lengths = np.diff(data.offsets)
    if lengths.max() > wanted / 10 and can_be_cut(chain):
        return pieces(data, spread_rows(data.n_rows, wanted, STRETCH))
    order = rng.permutation(len(data))
    chosen = np.sort(order[: max(4, np.searchsorted(np.cumsum(lengths[order]), wanted) + 1)])
    return data if len(chosen) == len(data) else data.take(*ranges(data.offsets[chosen], lengths[chosen]))
