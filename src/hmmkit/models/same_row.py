"""Columns that read others in their own row, whose values also say something of the state."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log
from hmmkit.core.term_values import term_values
from hmmkit.emissions.by_column import ByColumn, names_in
from hmmkit.emissions.mixture import Mixture


def readers(family: Any, modelled: tuple[Any, ...], own: tuple[Any, ...] = ()) -> set[Any]:
    """The columns whose law depends on another of the `modelled` ones in the same row."""
    if isinstance(family, ByColumn):
        return {name for key, inner in family.items() for name in readers(inner, modelled, names_in(key))}
    if hasattr(family, "inner"):
        return {name for _, inner in family.inner() for name in readers(inner, modelled, own)}
    read = {name for name, lag in getattr(family, "uses", ()) if not lag} | set(family.covariate_names())
    return set(own) if read & set(modelled) else set()


def in_turn(family: Any, prepared: Any, rows: Ints, reading: set[Any]) -> tuple[Floats, Floats, Floats]:
    """`cumulative`, and the (n, C, D) log-density of the cells on which each column is conditioned.

    A column that is `reading` is conditioned on all that are not, and on the earlier ones that are.
    """
    if isinstance(family, Mixture) and all(isinstance(inner, ByColumn) for inner in family.families):
        each = (in_turn(inner, own, rows, reading) for inner, own in zip(family.families, prepared, strict=True))
        below, through, logs = map(np.array, zip(*each, strict=True))
        logs = logs + log(family.weights.T)[:, None, :, None]
        total = np.logaddexp.reduce(logs)
        shares = np.exp(logs - np.where(total > -np.inf, total, 0))
        return (shares * below).sum(0), (shares * through).sum(0), total
    if not isinstance(family, ByColumn):
        below, through = family.cumulative(prepared, rows)
        return below, through, np.zeros(below.shape)
    size, found = (family.n_states or 0) ** (family.memory + 1), {}
    so_far = np.zeros((len(rows), size, 1))

    def for_histories(values: Floats) -> Floats:
        return np.tile(values, (1, size // values.shape[1], 1))

    pieces = zip(family.names, family.families, prepared, strict=True)
    for key, inner, own in sorted(pieces, key=lambda piece: bool(reading & set(names_in(piece[0])))):
        below, through, logs = map(for_histories, in_turn(inner, own, rows, reading))
        found[key] = below, through, logs + np.where([name in reading for name in names_in(key)], so_far, 0)
        so_far = so_far + sum(for_histories(term_values(term, rows)[:, :, None]) for term in inner.terms(own))
    below, through, logs = (np.concatenate(blocks, 2) for blocks in zip(*map(found.get, family.names), strict=True))
    return below, through, logs
