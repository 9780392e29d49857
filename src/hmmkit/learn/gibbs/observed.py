"""The posterior of a chain whose states are seen."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import ratio
from hmmkit.core.parameters.domains import stored_entries, with_entries
from hmmkit.kinetics.matrices import compressed, is_dense, positions
from hmmkit.kinetics.reversible_draws import ReversibleDraws
from hmmkit.learn.gibbs.conjugate import dirichlet_rows

if TYPE_CHECKING:
    from hmmkit.learn.observed import ChainFit

# Above this many states, draws are kept sparse.
DENSE_DRAWS = 100


def for_drawing(fit: "ChainFit") -> "ChainFit":
    if fit.counts.ndim > 2 or not is_dense(fit.counts) or len(fit.counts) <= DENSE_DRAWS:
        return fit
    sparse = compressed(fit.model.transitions)
    counts = with_entries(sparse, fit.counts[positions(sparse)])
    return replace(fit, model=fit.model.with_values(transitions=sparse), counts=counts)


def chain_draws(fit: "ChainFit", rng: np.random.Generator) -> Iterator[Any]:
    """Endless draws, under the prior that adds no counts: a move that was never seen, either way, stays impossible."""
    chain, counts = fit.model, fit.counts
    entries, rows = stored_entries(counts)
    totals = np.bincount(rows, entries)
    # Moves that overlap in time share their evidence, but a state that was seen at all was seen once.
    shapes = entries * ratio(np.maximum(totals / fit.overlap, np.minimum(totals, 1)), totals)[rows]
    if not getattr(chain, "reversible", False):
        while True:
            yield chain.with_values(transitions=dirichlet_rows(chain.transitions, shapes, rng))
    sampler = ReversibleDraws(with_entries(counts, shapes))
    clocks = sampler.clocks_given(chain.transitions, rng)
    for _ in range(20):
        clocks = sampler.moved(clocks, rng)
    while True:
        clocks = sampler.moved(clocks, rng)
        yield chain.with_values(transitions=sampler.transitions_given(clocks, rng))
