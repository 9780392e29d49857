"""Moves that depend on a few numbers in each row, in a form whose memory never grows as rows x moves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, read_only
from hmmkit.core.terms import Computed, Table, Term

# The most entries in a table of distinct moves. Beyond it they are worked out afresh for each block of rows.
TABLE_CELLS = 2**20
_SMALL_TABLE = 2**12


class Drivers(NamedTuple):
    """The move into row t depends on `inputs[codes[t]]`, or without codes on `inputs[t]`."""

    inputs: Floats  # (M, F)
    codes: Ints | None

    @classmethod
    def of(cls, inputs: Floats, n_edges: int) -> "Drivers":
        if len(inputs) * n_edges <= _SMALL_TABLE:
            return cls(inputs, read_only(np.arange(len(inputs)), np.int64))
        # Sorting one number for each row is far quicker than sorting rows.
        keys = inputs @ np.sqrt(np.arange(2, inputs.shape[1] + 2) * np.pi)
        distinct = np.unique(keys)
        if len(distinct) * n_edges <= TABLE_CELLS:
            codes, table = np.searchsorted(distinct, keys), np.empty((len(distinct), inputs.shape[1]))
            table[codes] = inputs
            if np.array_equal(table[codes], inputs):
                return cls(table, read_only(codes, np.int64))
        return cls(inputs, None)

    def term(self, weights: Callable[[Floats], Floats], sums: Callable[[Floats, Floats], Statistics]) -> Term:
        """`weights` takes (n, F) inputs to (n, E) weights. `sums` takes them and (n, E) counts to statistics."""
        if self.codes is not None:
            return Table(self.codes, read_only(weights(self.inputs)))
        return Computed(lambda rows: weights(self.inputs[rows]), lambda rows, counts: sums(self.inputs[rows], counts))

    def statistics(self, moves: Statistics, sums: Callable[[Floats, Floats], Statistics]) -> Statistics:
        """What `sums` gives over all rows, from the engine's sums for `term`."""
        return moves if self.codes is None else sums(self.inputs, moves)
