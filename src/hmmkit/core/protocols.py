"""What a chain and an emission must provide. Both also learn, through the methods of `Part`."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.parameters.parts import Part
from hmmkit.core.terms import Term
from hmmkit.core.trellis import Graph


def _for_each_row(values: Floats, rows: Ints) -> Floats:
    return np.broadcast_to(values.reshape(len(values), -1), (len(rows), len(values), values[0].size))


class Emission(Part):
    """The law of a row given its state."""

    @property
    def n_states(self) -> int | None:
        """None for a template that does not say."""
        values = (getattr(self, name) for name in self.parameter_names())
        sizes = [value.shape[0] for value in values if value is not None and value.ndim]
        sizes += [child.n_states for _, child in self.children() if isinstance(child, Emission)]
        return next(filter(None, sizes), None)

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The columns that the emission itself asks for by name, if it does."""
        return None

    def covariate_names(self) -> tuple[str, ...]:
        """Columns that are read but not modelled."""
        return ()

    @cached_property
    def look_back(self) -> int:
        """How many earlier rows a row's density reads. The first rows of a sequence then give no evidence."""
        return max((child.look_back for _, child in self.children() if isinstance(child, Emission)), default=0)

    @cached_property
    def memory(self) -> int:
        """How many earlier states a row's density depends on.

        The terms then have K^(memory + 1) columns, one for each history: a number in base K whose last digit is the
        present state. `cumulative`, `average_given`, `quantile_given` and `draw_ahead` then work on histories too.
        """
        return max((child.memory for _, child in self.children() if isinstance(child, Emission)), default=0)

    def among(self, modelled: tuple[str, ...], own: tuple[str, ...]) -> Self:
        """The emission, told the names of all the model's columns and of its own. Lags need to know them."""
        return self

    def for_chain(self, chain: "Chain") -> Self:
        """The emission with anything that it must know of the chain that it is joined to."""
        return self

    def adapted(self, columns: Columns) -> Self:
        """The template with whatever structure it takes from its training data, such as the symbols seen."""
        return self

    def prepare(self, columns: Columns) -> Any:
        """Check the data and pack it. A fit does this once, so the result must not depend on parameter values."""
        raise NotImplementedError

    def usable(self, prepared: Any) -> Bools:
        """The cells that have all the values on which their density depends. It broadcasts to (T, D)."""
        return np.ones((1, 1), bool)

    def terms(self, prepared: Any) -> list[Term]:
        raise NotImplementedError

    def statistics(self, prepared: Any, sums: list[Statistics]) -> Statistics:
        """Turn the terms' sums into all that the M-step needs. The result adds across any split of the data."""
        return sums

    def features(self, prepared: Any, rows: Ints) -> Floats:
        """(n, F) numbers in which rows of one state lie close together, NaN where missing. Starts cluster them."""
        raise NotImplementedError

    def guess(self, prepared: Any, rows: Ints, weights: Floats) -> Self:
        """Complete a template from some rows and their (n, K) state weights. Given values are kept."""
        raise NotImplementedError

    def collapsed(self, stats: Statistics) -> Bools | None:
        """(K,): the states that have shrunk onto a point or a plane, where the likelihood has no upper bound."""
        return None

    def average(self) -> Floats:
        """The mean of a row in each state: (K,), or (K, D)."""
        raise NotImplementedError

    def average_given(self, prepared: Any, rows: Ints) -> Floats:
        """(n, K, D): the mean of each row in each state, given its covariates and the rows before it."""
        return _for_each_row(self.average(), rows)

    def quantile(self, q: Any) -> Floats:
        """The least x with P(X <= x) >= q in each state: (K,), or (K, D)."""
        raise NotImplementedError

    def quantile_given(self, prepared: Any, rows: Ints, q: float) -> Floats:
        """(n, K, D): `quantile` for each row, given its covariates and the rows before it."""
        return _for_each_row(self.quantile(q), rows)

    def cumulative(self, prepared: Any, rows: Ints) -> tuple[Floats, Floats]:
        """P(X < x) and P(X <= x) for each row, state and column, both (n, K, D). NaN where x is missing."""
        raise NotImplementedError

    def sort_key(self) -> Floats | None:
        """(K,) numbers by which interchangeable states are put in order."""
        return None

    def draw(self, states: Ints, rng: np.random.Generator) -> Any:
        """One row for each state: an array, or a dict of arrays by column name."""
        raise NotImplementedError

    def draw_given(self, states: Ints, rng: np.random.Generator, data: Sequences | None) -> Any:
        """`draw` for a path that follows the rows of `data`, which holds any covariates."""
        return self.draw(states, rng)

    def draw_ahead(self, states: Ints, rng: np.random.Generator, past: Columns, future: Sequences | None) -> Any:
        """Rows for (n, H) paths that all continue the last sequence of `past`: (n, H, ...), or a dict of such.

        Each path carries its own response forward. `future` holds the covariates of the H rows.
        """
        rows = self.draw(states.ravel(), rng)
        if isinstance(rows, dict):
            return {name: column.reshape(*states.shape, *column.shape[1:]) for name, column in rows.items()}
        return rows.reshape(*states.shape, *rows.shape[1:])


class Chain(Part):
    """The law of the hidden path."""

    states: tuple[Hashable, ...] | None

    @property
    def n_states(self) -> int:
        raise NotImplementedError

    def state_name(self, state: int) -> str:
        return str(state) if self.states is None else repr(self.states[state])

    def covariate_names(self) -> tuple[str, ...]:
        """Columns that are read but not modelled."""
        return ()

    @cached_property
    def look_back(self) -> int:
        """How many earlier rows' covariates a move reads."""
        return max((getattr(child, "look_back", 0) for _, child in self.children()), default=0)

    def adapted(self, data: Sequences) -> Self:
        """The template with whatever structure it takes from its training data."""
        return self

    def prepare(self, data: Sequences) -> Any:
        """What the moves need from the data, whatever the parameter values. None if they need nothing."""
        return None

    def observing(self, prepared: Any, columns: Columns | None) -> Any:
        """`prepared`, told the modelled columns, for moves that depend on a row being blank. None: every row is."""
        return prepared

    def graph(self, prepared: Any) -> Graph:
        raise NotImplementedError

    def final_weights(self) -> Floats | None:
        """(K,) weights on the state at the last row of each sequence, if the chain restricts it."""
        return None

    def statistics(self, prepared: Any, start: Floats, moves: Statistics) -> Statistics:
        """Turn the graph's expected counts into all that the M-step needs. The result adds across sequences."""
        return {"start": start, "moves": moves}

    def guess(self, prepared: Any, transitions: Floats) -> Self:
        """Complete a template so that it moves roughly as the positive (K, K) `transitions`. Given values are kept."""
        raise NotImplementedError
