"""The law of future rows. Given its covariates, a row is a mixture of the states' laws, and everything is exact.

A row with lags is such a mixture only while the rows that it looks back at are known. After that the mean of an
autoregression is still exact, and the rest comes from a fixed set of simulated paths.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, ratio, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.term_values import term_values
from hmmkit.core.terms import Computed
from hmmkit.core.trellis import Graph
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.by_column import ByColumn
from hmmkit.emissions.circular import VonMises, WrappedCauchy
from hmmkit.emissions.regression.autoregression import Autoregression, VectorAutoregression
from hmmkit.engine.walk import random_walk
from hmmkit.models.forecast.rows import Horizon
from hmmkit.models.same_row import readers
from hmmkit.models.stream.filters import Filters, PackedGraph
from hmmkit.models.stream.rows import UNNAMED, Cells, as_sequences, lowered, rows_of, uses_times
from hmmkit.models.stream.steps import COUNT

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

# Simulated paths stand in where there is no formula: this many, or fewer where they would hold more than MOST_DRAWN.
PATHS, MOST_DRAWN = 20_000, 2 * 10**7


class Piece(NamedTuple):
    """One family, the columns that it models, and their positions among all that are modelled."""

    family: Any
    keys: tuple[Any, ...] | None
    positions: slice


class Outlook:
    """The futures of S sequences, from `laws`: (S, N), of the graph's state at each one's last row.

    Results have a row for each sequence and step, and a column for each modelled column.
    """

    def __init__(self, model: "HMM", horizon: Horizon, laws: Floats | None) -> None:
        self.model, self.horizon, self.laws, self.ahead = model, horizon, laws, horizon.ahead
        self.names: Any = None if UNNAMED in horizon.cells else horizon.modelled
        self.shape = horizon.cells[UNNAMED].shape[1:] if self.names is None else (len(self.names),)
        self.shape = () if self.shape == (1,) else self.shape
        self.width = (*self.shape, 1)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Outlook, (self.model, self.horizon, self.laws)

    @cached_property
    def _begins(self) -> Ints:
        return np.cumsum(self.horizon.lengths) - self.horizon.lengths

    def of(self, sequence: int) -> "Outlook":
        laws = None if self.laws is None else self.laws[sequence : sequence + 1]
        return Outlook(self.model, self.horizon.of(sequence, self._begins[sequence]), laws)

    def _rows(self, cells: Cells) -> Sequences:
        data = as_sequences(cells, self.horizon.lengths, uses_times(self.model.chain))
        ends, steps = data.offsets[1:], self.horizon.steps
        data.place = lambda row: f"step {row + 1 + steps - ends[np.searchsorted(ends, row, 'right')]} of the forecast"
        return data

    @cached_property
    def _data(self) -> Sequences:
        return self._rows(self.horizon.cells)

    @cached_property
    def _filtered(self) -> tuple[Floats, Graph]:
        """A filter through rows with no evidence: the weights of the emission's columns, and the graph it needed."""
        trellis, count = lowered(self.model, self._data, observed=False), len(self.horizon.kept)
        packed = PackedGraph.of(self.model, trellis.graph, by_column=True)
        filters = Filters(self.model, packed.deepened(self.model, 0 if self.laws is None else len(self.laws[0])), count)
        if self.laws is not None:
            filters.packed.set_laws(filters.carried, self.laws)
            filters.carried[:, COUNT] = 1
        laws, _ = filters.take(trellis, self.ahead, np.arange(count).repeat(self.horizon.steps), self._data.where)
        return laws[:, 0], filters.packed.graph

    @property
    def _graph(self) -> Graph:
        return self._filtered[1]

    @cached_property
    def states(self) -> Floats:
        return self._weights_for(self.model.n_states)

    def _weights_for(self, width: int) -> Floats:
        """For a family that remembers fewer states than the model does. The present state is a history's last digit."""
        return self._filtered[0].reshape(len(self.ahead), -1, width).sum(1)

    def pieces(self) -> Iterator[Piece]:
        emission = self.model.emission
        if not isinstance(emission, ByColumn):
            yield Piece(emission, self.names, slice(0, self.width))
            return
        for key, family in emission.items():
            keys = key if isinstance(key, tuple) else (key,)
            first = emission.column_names.index(keys[0])
            yield Piece(family, keys, slice(first, first + len(keys)))

    def _prepared(self, piece: Piece, values: Floats | None = None, rows: Ints | None = None) -> Any:
        """The family's view of the rows, with `values` at some future ones."""
        if values is None:
            return piece.family.prepare(Columns(self._data, piece.keys))
        cells = dict(self.horizon.cells)
        for position, key in enumerate(piece.keys or (UNNAMED,)):
            cells[key] = cells[key].copy()
            cells[key][rows] = values[:, position] if piece.keys else values.reshape(-1, *cells[key].shape[1:])
        return piece.family.prepare(Columns(self._rows(cells), piece.keys))

    def probabilities(self, piece: Piece) -> Floats:
        """(S steps, M), of the family's symbols."""
        family = piece.family
        if not hasattr(family, "probs_given"):
            return self.states @ family.probs
        probs = family.probs_given(self._prepared(piece), self.ahead)
        exact = np.einsum("nc,ncm->nm", self._weights_for(probs.shape[1]), probs)

        def shares(drawn: Any) -> Floats:
            return np.stack([(drawn[:, :, 0] == symbol).mean(0) for symbol in family.symbols], 1)

        return self._completed(exact, piece, shares)

    def mean(self, piece: Piece) -> Floats:
        family = piece.family
        if symbols_of(family) is not None:
            return (self.probabilities(piece) @ _as_numbers(family.symbols))[:, None]
        if is_angular(family):
            return self._completed(self._unknown(piece), piece, lambda drawn: np.angle(np.exp(1j * drawn).sum(0)))
        if family is self.model.emission and isinstance(family, Autoregression | VectorAutoregression):
            return np.vstack([self.of(sequence)._linear_mean() for sequence in range(len(self.horizon.kept))])
        try:
            means = family.average_given(self._prepared(piece), self.ahead)
            weights = self._weights_for(means.shape[1])[:, :, None]
            exact = (weights * np.where(weights > 0, means, 0.0)).sum(1)
        except NotImplementedError:
            return self._completed(self._unknown(piece), piece, lambda drawn: drawn.astype(float).mean(0))
        if not family.look_back and not readers(family, self.horizon.modelled, piece.keys or ()):
            return exact  # it reads no unknown value, so NaN is the answer: the law has no mean
        return self._completed(exact, piece, lambda drawn: drawn.astype(float).mean(0))

    def sd(self, piece: Piece) -> Floats:
        from hmmkit.models.forecast.spread import mixed_variance, variances_given

        family, exact = piece.family, self._unknown(piece)
        if symbols_of(family) is not None:
            numbers = _as_numbers(family.symbols)[None]
            return np.sqrt(mixed_variance(self.probabilities(piece), numbers, 0 * numbers))[:, None]
        if is_angular(family):
            return self._completed(exact, piece, lambda drawn: _circular_sd(drawn.astype(float)))
        with suppress(NotImplementedError):
            variances = variances_given(family, prepared := self._prepared(piece), self.ahead)
            means = family.average_given(prepared, self.ahead)
            exact = np.sqrt(mixed_variance(self._weights_for(means.shape[1])[:, :, None], means, variances))
        return self._completed(exact, piece, lambda drawn: drawn.astype(float).std(0))

    def quantile(self, piece: Piece, q: float) -> Floats:
        if symbols_of(piece.family) is not None:
            numbers = _as_numbers(piece.family.symbols)
            order = np.argsort(numbers)
            below = self.probabilities(piece)[:, order].cumsum(1) < q - 1e-14
            return numbers[order][below.sum(1).clip(max=len(order) - 1), None]
        try:
            exact = self._mixture_quantile(piece, q)
        except (NotImplementedError, DataError):  # the latter where a quantile rounds to the edge of the support
            exact = self._unknown(piece)
        return self._completed(
            exact, piece, lambda drawn: np.quantile(drawn.astype(float), q, 0, method="inverted_cdf")
        )

    def _unknown(self, piece: Piece) -> Floats:
        return np.full((len(self.ahead), piece.positions.stop - piece.positions.start), np.nan)

    def _mixture_quantile(self, piece: Piece, q: float) -> Floats:
        """The least x with P(X <= x) >= q. It lies between the states' own quantiles, where bisection finds it."""
        family, found = piece.family, self._unknown(piece)
        # Only the first step's lags are all known, and a trial value there must not feed a later step.
        at = np.arange(0, len(found), self.horizon.steps if family.look_back else 1)
        own = family.quantile_given(self._prepared(piece), self.ahead[at], q)
        known = np.isfinite(own).all((1, 2))
        at, own = at[known], own[known]
        if not len(at):
            return found
        rows, weights = self.ahead[at], self._weights_for(own.shape[1])[at, :, None]

        def through(x: Floats) -> Any:
            """P(X < x) and P(X <= x)."""
            if isinstance(family, Scalar) and x.shape[1] == 1 and not family.covariate_names() and not family.discrete:
                return [(weights * family.cdf(x)[:, :, None]).sum(1)] * 2
            return [(weights * side).sum(1) for side in family.cumulative(self._prepared(piece, x, rows), rows)]

        low, high = own.min(1).astype(float), own.max(1).astype(float)
        below, reached = through(high)
        whole = (own % 1 == 0).all((0, 1)) & ((below < reached).all(0) | getattr(family, "discrete", False))
        high = np.where(through(low)[1] >= q, low, high)
        closest = np.where(whole, 1, 1e-13 * np.minimum(high - low, np.maximum(abs(low), abs(high))))
        for _ in range(200):
            middle = np.where(whole, np.ceil(low / 2 + high / 2), low / 2 + high / 2)
            middle[(low < 0) & (high > 0)] = 0  # which an inflated law may have for its quantile exactly
            is_open = (low < middle) & (middle < high) & (high - low > closest)
            if not is_open.any():
                break
            enough = through(np.where(is_open, middle, high))[1] >= q
            low, high = np.where(is_open & ~enough, middle, low), np.where(is_open & enough, middle, high)
            closest = np.where(whole, 1, np.minimum(closest, 1e-13 * np.maximum(abs(low), abs(high))))
        found[at] = high
        return found

    def _completed(self, exact: Floats, piece: Piece, summary: Any) -> Floats:
        """Fill the gaps in `exact` with a summary of the (paths, steps, columns) simulated values."""
        exact = exact.reshape(len(self.horizon.kept), self.horizon.steps, -1).copy()
        for sequence in np.flatnonzero(np.isnan(exact).any((1, 2))):
            drawn = (self if len(exact) == 1 else self.of(int(sequence)))._simulated
            if isinstance(drawn, dict):
                drawn = np.stack([drawn[key] for key in piece.keys or ()], 2)
            estimate = summary(drawn.reshape(*drawn.shape[:2], -1))
            exact[sequence] = np.where(np.isnan(exact[sequence]), estimate, exact[sequence])
        return exact.reshape(len(self.ahead), -1)

    # The rest is for one sequence.

    @cached_property
    def _simulated(self) -> Any:
        count = int(np.clip(MOST_DRAWN // (self.horizon.steps * self.width), 200, PATHS))
        return self.simulate(count, np.random.default_rng(0))[1]

    def _moves(self, steps: Ints) -> Floats:
        """(n, E): the weights of the moves into some future rows."""
        probs: Any = self._graph.edges.probs
        return probs[None] if isinstance(probs, np.ndarray) else term_values(probs, self.ahead[steps])

    def simulate(self, count: int, rng: np.random.Generator) -> tuple[Ints, Any]:
        """(count, steps) states, and the rows that they emit."""
        graph, steps = self._graph, self.horizon.steps
        # Each walk begins at the last row seen, if there is one.
        lead, moves = int(self.laws is not None), graph.edges
        if graph.varies:
            moves = moves._replace(probs=Computed(lambda rows: self._moves(rows % (steps + lead) - lead)))
        start = graph.start if self.laws is None else self._deep(self.laws[0] / self.laws[0].sum())
        walks = random_walk(Graph(start, moves), np.arange(count + 1) * (steps + lead), rng).reshape(count, -1)
        paths, future = walks[:, lead:], as_sequences(rows_of(self.horizon.cells, self.horizon.kept[0]))
        columns, past = paths if graph.column is None else graph.column[paths], self._past(walks[:, 0], rng)
        return graph.shown_as[paths], self.model.emission.draw_ahead(columns, rng, past, future)

    def _deep(self, values: Floats) -> Floats:
        """With zeros for any ages that the graph has gained."""
        return np.concatenate([values, np.zeros((self._graph.size - len(values), *values.shape[1:]))])

    def _past(self, states: Ints, rng: np.random.Generator) -> Columns:
        """The rows that paths from these states of the graph carry on from: one sequence for all, or one for each."""
        kept = int(self.horizon.kept[0])
        past = as_sequences(rows_of(self.horizon.cells, 0, max(kept, 1)))
        past.place = lambda row: f"the row {kept - row} before the forecast"
        return Columns(past, self.names)

    def _lags(self, order: int) -> Floats:
        """(N, order, D): the mean of the last rows, given each state of the graph."""
        recent = Columns(self._data, self.names).numbers()[: self.horizon.kept[0]][-order:]
        if self.laws is None or len(recent) < order or np.isnan(recent).any():
            raise DataError(f"the forecast needs {order} rows in a row with no missing value, to carry on from")
        return np.tile(recent, (len(self.laws[0]), 1, 1))

    def _linear_mean(self) -> Floats:
        """The mean is linear in the lags, so it is enough to carry their means given each state of the graph."""
        family, graph, steps = self.model.emission, self._graph, self.horizon.steps
        (source, target, _), size, order = graph.edges, graph.size, family.order
        lags, means = self._deep(self._lags(order)), np.empty((steps, self.width))
        law = self._deep(np.ravel(self.laws))  # type: ignore[arg-type]
        column = np.arange(size) if graph.column is None else graph.column
        newest = read_only(np.arange(size) * (order + 1) + order, np.int64)
        for step in range(steps):
            flow = law[source] * self._moves(np.array([step]))[0]
            law, window = np.bincount(target, flow, size), np.zeros((size, order + 1, self.width))
            np.add.at(window[:, :order], target, ratio(flow, law[target])[:, None, None] * lags[source])
            prepared = family.prepare(Columns(Sequences(window.reshape(-1, self.width))))
            window[:, order] = family.average_given(prepared, newest)[np.arange(size), column]
            lags, means[step] = window[:, 1:], law @ window[:, order]
        return means


def symbols_of(family: Any) -> tuple[Hashable, ...] | None:
    return getattr(family, "symbols", None)


def is_angular(family: Any) -> bool:
    """Whether the values are directions, whose mean is not their average."""
    return isinstance(family, VonMises | WrappedCauchy) or any(is_angular(child) for _, child in family.children())


def _circular_sd(angles: Floats) -> Floats:
    return np.sqrt(np.abs(2 * np.log(np.abs(np.exp(1j * angles).mean(0)))))


def is_numeric(family: Any) -> bool:
    return all(isinstance(symbol, int | float) for symbol in symbols_of(family) or ())


def _as_numbers(symbols: tuple[Hashable, ...]) -> Floats:
    if not all(isinstance(symbol, int | float) for symbol in symbols):
        raise ModelError("the symbols are not numbers, so they have no mean or quantiles; see `probabilities`")
    return np.array(symbols, float)
