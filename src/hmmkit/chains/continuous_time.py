"""A chain that runs in continuous time and is seen at irregular times.

An absorbing state whose entry is timed exactly is two states of the graph: entered and reported, and entered during
blank rows. The second can never be reported later, since its report would have come at the time of entry.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.chains.exponential import Exponentials, Powers, pace_of
from hmmkit.chains.gaps import SECONDS_IN, Gaps, blank_rows, gap_lengths, moved_back, row_times
from hmmkit.chains.lowered import LoweredChain, is_stationary, renumbered, square_size, template_size, with_marks_of
from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, ratio, read_only, weighted_log_sum
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.hints import with_hints
from hmmkit.core.parameters.domains import NonNegative, Simplex
from hmmkit.core.parameters.parts import Path
from hmmkit.core.terms import Computed, Series, Table, Term
from hmmkit.core.trellis import Edges, Graph
from hmmkit.kinetics.stationary import some_stationary_law, stationary_law
from hmmkit.kinetics.stationary_start import start_potential

MAX_STATES = 256
# The most jumps that the fastest state may expect in a gap, for one series to serve every gap.
SERIES_JUMPS = 64


@with_hints({"transitions": "use transitions_over(gap), or rates"})
@dataclass(frozen=True, init=False)
class ContinuousTime(LoweredChain):
    """`rates[i, j]` is the rate of jumping from state i to state j. A number of states makes a template.

    The diagonal may be zero or minus the row's sum, and is kept as zero. Zeros stay zero when the chain is fitted.
    Gaps come from the data's time column, or else from the column named `time`; dates are measured in `unit`.
    `exact` lists absorbing states, such as death, that are recorded at the very time they are entered.
    `start` is the law of the first state, or "stationary", and `final` lists the states that a sequence may end in.
    """

    rates: NonNegative
    start: Simplex
    exact: tuple[int, ...] | None
    time: str | None
    unit: str
    states: Any
    final: tuple[int, ...] | None
    stationary_start: bool

    state_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"rates": (0, 1)}
    uses_times: ClassVar[bool] = True

    def __init__(
        self,
        rates: Any,
        start: Any = None,
        *,
        exact: Any = None,
        time: str | None = None,
        unit: str = "days",
        states: Any = None,
        final: Any = None,
    ) -> None:
        blank = template_size(rates)
        if blank:
            rates = with_marks_of(rates, np.full((blank, blank), np.nan))
        stationary = is_stationary(start)
        settings = {"exact": None, "time": time, "unit": unit, "states": states, "stationary_start": stationary}
        self.build(final, rates=rates, start=None if stationary else start, **settings)
        if exact is not None:
            absorbing = np.unique(self.state_numbers(exact, "exact"))
            rates = np.array(self.rates)
            rates[absorbing] = np.nan_to_num(rates[absorbing])
            self.__dict__.update(exact=tuple(absorbing.tolist()), rates=rates)
            self.settle()
            self.rates.setflags(write=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stationary_start and not np.isnan(self.rates).any():
            self.__dict__["start"] = self.stationary
            self.start.setflags(write=False)

    def settle(self) -> None:
        size = square_size("rates", self.rates)
        if size > MAX_STATES:
            raise ModelError(f"rates has {size:,} states; the limit in continuous time is {MAX_STATES}")
        if self.constraint("rates").groups is not None:
            raise ModelError("rates cannot be shared between states, whose rows have their zeros in different places")
        diagonal, rates = self.rates.diagonal(), np.where(np.eye(size, dtype=bool), 0.0, self.rates)
        wrong = (diagonal != 0) & (np.abs(diagonal + rates.sum(1)) > 1e-6 * np.abs(diagonal))
        if wrong.any():
            state = int(wrong.argmax())
            raise ModelError(
                f"rates[{state}, {state}] is {diagonal[state]:g}; it must be 0, or minus the sum of the row's other "
                f"rates ({-rates[state].sum():g}). Rates are not probabilities"
            )
        self.__dict__["rates"] = rates
        self.hold_zeros("rates")
        if not isinstance(self.time, str | None):
            raise ModelError(f"time must name a column, not {self.time!r:.80}")
        if not isinstance(self.unit, str) or self.unit not in SECONDS_IN:
            raise ModelError(f"unit must be one of {', '.join(SECONDS_IN)}, not {self.unit!r:.80}")
        self.settle_ends(not np.isnan(rates).any(), ("start",) if self.stationary_start else ())
        self.settle_state_list("exact")
        for state in self.exact or ():
            if rates[state].any():
                raise ModelError(f"exact holds state {self.state_name(state)}, which can be left; it must be absorbing")

    @property
    def n_states(self) -> int:
        return len(self.rates)

    @property
    def generator(self) -> Floats:
        """The rates, with minus each row's sum on the diagonal."""
        return self.rates - np.diag(self.rates.sum(1))

    @property
    def lifetimes(self) -> Floats:
        """(K,): the mean length of a stay in each state."""
        return ratio(1.0, self.rates.sum(1), np.inf)

    @property
    def _pace(self) -> float:
        return 2 * pace_of(self.rates)

    @property
    def _jumps(self) -> Floats:
        """A chain in discrete time with the same stationary law."""
        return np.eye(self.n_states) + self.generator / self._pace

    @property
    def stationary(self) -> Floats:
        """(K,): the long-run share of time in each state."""
        return stationary_law(self._jumps, self.state_name)

    def transitions_over(self, gap: Any) -> Floats:
        """The (K, K) transition matrix over a length of time, or one for each of several."""
        gaps = np.asarray(gap, float)
        if not (np.isfinite(gaps) & (gaps >= 0)).all():
            raise ModelError(f"gap must be a length of time, 0 or more, not {gap!r:.80}")
        return Exponentials(self.rates, gaps.ravel()).matrices.reshape(gaps.shape + self.rates.shape)

    def with_values(self, **changes: Any) -> Self:
        copy = super().with_values(**changes)
        if not copy.stationary_start or np.isnan(copy.rates).any():
            return copy
        return super(ContinuousTime, copy).with_values(start=some_stationary_law(copy._jumps))

    def covariate_names(self) -> tuple[str, ...]:
        return () if self.time is None else (self.time,)

    def adapted(self, data: Sequences) -> Self:
        return self if self.time else self.with_values(time=data.time)

    def prepare(self, data: Sequences) -> Gaps:
        lengths = gap_lengths(data, self.time, self.unit)
        others = None if data.names is None else tuple(name for name in data.names if name != self.time)
        return self._gaps(lengths, self.exact is not None and blank_rows(Columns(data, others)))

    def observing(self, prepared: Gaps, columns: Columns | None) -> Gaps:
        return prepared if self.exact is None else self._gaps(prepared.lengths, columns is None or blank_rows(columns))

    def _gaps(self, lengths: Floats, blank: Any) -> Gaps:
        return Gaps(read_only(lengths), np.broadcast_to(blank, len(lengths)), self.n_states)

    @cached_property
    def _layout(self) -> tuple[Ints, Ints, Ints]:
        """The edges' sources and targets, and each state's column. They follow the structure, not the values."""
        size, exact = self.n_states, np.array(self.exact or (), np.int64)
        held = self.constraint("rates").held(self.rates.shape)
        reach = np.eye(size) + ((self.rates > 0) | ~held)
        for _ in range(size.bit_length()):
            reach = np.sign(reach @ reach)
        column = np.append(np.arange(size), exact)
        reach = reach[np.ix_(column, column)]
        absorbing = np.flatnonzero(np.isin(column, exact))
        reach[absorbing] = np.eye(len(column))[absorbing]
        source, target = np.nonzero(reach)
        return source, target, column

    @cached_property
    def _entering(self) -> tuple[Bools, Bools, Bools]:
        """The edges that are reported entries, those into an unreported state, and those that stay reported."""
        source, target, _ = self._layout
        reported = np.isin(target, self.exact or ())
        return reported & (source != target), target >= self.n_states, reported & (source == target)

    def _edge_weights(self, matrices: Floats, blank: Bools) -> Floats:
        (source, target, column), (entering, unreported, resting) = self._layout, self._entering
        weights = matrices[:, column[source], column[target]]
        if self.exact:
            densities = matrices[:, source[entering]] * self.rates[:, target[entering]].T
            weights[:, entering] = densities.sum(2) * ~blank[:, None]
            weights[:, unreported] *= blank[:, None]
            weights[:, resting] = 1.0
        return weights

    def _series(self, gaps: Gaps) -> Powers | None:
        """The powers whose mixtures give every move, where that is the quickest way."""
        jumps = pace_of(self.rates) * gaps.longest
        return None if gaps.table or jumps > SERIES_JUMPS or gaps.blank.any() else Powers(self.rates, jumps)

    def _moves(self, gaps: Gaps) -> Term:
        def weights(lengths: Floats, blank: Bools) -> Floats:
            return self._edge_weights(Exponentials(self.rates, lengths).matrices, blank)

        def sums(rows: Ints, counts: Floats) -> Statistics:
            return self._from_counts(gaps.lengths[rows], gaps.blank[rows], counts)

        if gaps.table:
            return Table(gaps.table[0], read_only(weights(*gaps.table[1:])))
        if powers := self._series(gaps):
            coefficients = self._edge_weights(powers.matrices, gaps.blank[:1]).T
            return Series(gaps.lengths[:, None], read_only([powers.pace]), read_only(coefficients))
        return Computed(lambda rows: weights(gaps.lengths[rows], gaps.blank[rows]), sums)

    def graph(self, prepared: Gaps | None) -> Graph:
        if prepared is None:
            raise ModelError("a continuous-time chain needs the rows' times: give Sequences(table, time=...)")
        source, target, column = self._layout
        moves = Edges(source, target, self._moves(prepared))
        return Graph(np.pad(self.start, (0, len(column) - self.n_states)), moves, column if self.exact else None)

    def _from_counts(self, lengths: Floats, blank: Bools, counts: Floats) -> Statistics:
        exponentials = Exponentials(self.rates, lengths)
        return self._jumps_and_time(exponentials, ratio(counts, self._edge_weights(exponentials.matrices, blank)))

    def _jumps_and_time(self, origin: Exponentials | Powers, by_edge: Floats) -> Statistics:
        """The expected number of each jump and time in each state, from a gradient in the weights of the edges."""
        (source, target, column), entering, matrices = self._layout, self._entering[0], origin.matrices
        plain = ~entering & ~np.isin(column[source], self.exact or ())
        by_matrix, by_rate = np.zeros(matrices.shape), np.zeros(self.rates.shape)
        by_matrix[:, source[plain], column[target[plain]]] = by_edge[:, plain]
        for edge in np.flatnonzero(entering):
            by_matrix[:, source[edge]] += by_edge[:, edge, None] * self.rates[:, target[edge]]
            by_rate[:, target[edge]] += by_edge[:, edge] @ matrices[:, source[edge]]
        by_generator = origin.pull(by_matrix)
        return {"jumps": self.rates * (by_generator + by_rate), "time": by_generator.diagonal().copy()}

    def statistics(self, prepared: Gaps, start: Floats, moves: Statistics) -> Statistics:
        if prepared.table:
            moves = self._from_counts(*prepared.table[1:], moves)
        elif powers := self._series(prepared):
            moves = self._jumps_and_time(powers, moves.T)
        return {"start": start[: self.n_states], **moves}

    def expected(self, stats: Statistics) -> float:
        moves = weighted_log_sum(stats["jumps"], self.rates) - float(stats["time"] @ self.rates.sum(1))
        return moves + weighted_log_sum(stats["start"], self.start)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        by_start = ratio(stats["start"], self.start)
        by_rate = ratio(stats["jumps"], self.rates) - stats["time"][:, None]
        if self.stationary_start:
            potential = start_potential(self._jumps, self.start, by_start) / self._pace
            by_rate += self.start[:, None] * (potential - potential[:, None])
        return {("rates",): by_rate, ("start",): by_start}

    def closed_form(self, stats: Statistics) -> Self | None:
        if self.stationary_start:
            return None
        best = ratio(stats["jumps"], stats["time"][:, None], self.rates)
        rates = np.where(self.constraint("rates").held(best.shape), self.rates, best)
        return self.with_values(rates=rates, start=self.best_law("start", stats["start"]))

    def guess(self, prepared: Gaps | None, transitions: Floats) -> Self:
        gaps = np.empty(0) if prepared is None else prepared.lengths[prepared.lengths > 0]
        typical = gaps.mean() if len(gaps) else 1.0
        return self.filled(rates=transitions / typical, start=np.full(self.n_states, 1 / self.n_states))

    def permuted(self, order: Ints) -> Self:
        return super().permuted(order).with_values(exact=renumbered(self.exact, order))

    def entry_times(self, path: Ints, data: Sequences, rng: np.random.Generator) -> Any:
        """A simulated path's times, with each first row in an `exact` state moved back to a drawn time of entry."""
        times, lengths = row_times(data, self.time), gap_lengths(data, self.time, self.unit)
        rows = np.flatnonzero(np.isin(path, self.exact or ()) & (path != np.roll(path, 1)) & (lengths > 0))
        if not len(rows):
            return times

        def entered_within(spans: Floats) -> Floats:
            return self.transitions_over(spans)[np.arange(len(rows)), path[rows - 1], path[rows]]

        goal, early, width = rng.random(len(rows)) * entered_within(lengths[rows]), np.zeros(len(rows)), lengths[rows]
        for _ in range(40):
            width = width / 2
            early += width * (entered_within(lengths[rows] - early - width) > goal)
        return moved_back(times, np.bincount(rows, early, len(times)), self.unit)
