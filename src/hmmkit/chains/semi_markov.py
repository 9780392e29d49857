"""Chains whose stays have a law of their own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hmmkit.chains.age_graph import Cut, age_graph
from hmmkit.chains.lowered import (
    LoweredChain,
    check_edges,
    is_stationary,
    normalised,
    square_size,
    template_size,
    with_marks_of,
)
from hmmkit.chains.stays import (
    MAX_AGES,
    StayCounts,
    StayLaw,
    StayTable,
    for_states,
    guessed_stay,
    padded,
    spread,
    stay_statistics,
)
from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, ratio, read_only, weighted_log_sum
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Marked
from hmmkit.core.parameters.domains import Simplex
from hmmkit.core.parameters.parts import Path
from hmmkit.core.protocols import Emission
from hmmkit.core.trellis import Graph
from hmmkit.kinetics.stationary import some_stationary_law, stationary_law
from hmmkit.kinetics.stationary_start import start_potential


def _as_stay(stay: Any, transitions: Any) -> Any:
    if hasattr(stay, "symbols"):
        raise ModelError("give tabulated stays as an array, whose first column is a stay of one row, or as a number")
    if isinstance(stay, int | np.integer):
        if not 1 <= stay <= MAX_AGES:
            raise ModelError(f"the longest stay must be from 1 to {MAX_AGES:,} rows, not {stay}")
        size = len(transitions.value if isinstance(transitions, Marked) else transitions)
        check_edges(size * size * int(stay), f"a chain of {size} states with stays of {stay:,} rows")
        return StayTable(np.full((size, stay), np.nan))
    return stay if isinstance(stay, Emission | StayTable) else StayTable(stay)


@dataclass(frozen=True, init=False)
class SemiMarkov(LoweredChain):
    """Each state lasts for a length drawn from `stay`, then moves on by `transitions`, whose diagonal is zero.

    A number of states makes a template. With a family of counts, such as `Poisson()` or `NegativeBinomial()`, a stay
    lasts one row plus the count. With an array, `stay[k, a]` is the probability that state k lasts a + 1 rows, and a
    number is the template of such a table. A 1 on the diagonal makes a state that is never left.

    A stay begins at the first row, in a state drawn from `start`; with "stationary" it is already under way. The last
    stay is unfinished. `final` lists the states that a sequence may end in.
    """

    transitions: Simplex
    stay: Any
    start: Simplex
    states: Any
    final: tuple[int, ...] | None
    stationary_start: bool

    state_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"transitions": (0, 1)}

    def __init__(
        self, transitions: Any, stay: Any, start: Any = None, *, states: Any = None, final: Any = None
    ) -> None:
        if size := template_size(transitions):
            transitions = with_marks_of(transitions, np.where(np.eye(size), float(size == 1), np.nan))
        stationary = is_stationary(start)
        parts = {"transitions": transitions, "stay": _as_stay(stay, transitions)}
        self.build(final, **parts, start=None if stationary else start, states=states, stationary_start=stationary)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stationary_start and self._is_complete:
            stationary_law(self.transitions, self.state_name)
            self.__dict__["start"] = self.with_values().start

    def settle(self) -> None:
        size, stay = square_size("transitions", self.transitions), self.stay
        diagonal = np.nan_to_num(self.transitions.diagonal())
        if (wrong := (diagonal != 0) & (diagonal != 1)).any():
            state = int(wrong.argmax())
            raise ModelError(
                f"transitions[{state}, {state}] is {diagonal[state]:g}; it must be 0, since `stay` sets how long a "
                "state lasts, or 1 for a state that is never left"
            )
        if self.constraint("transitions").groups is not None:
            raise ModelError("transitions cannot be shared between states, since each row has its own zero")
        others = np.where(diagonal[:, None] == 1, np.nan_to_num(self.transitions), self.transitions)
        self.__dict__["transitions"] = np.where(np.eye(size, dtype=bool), diagonal, others)
        self.hold_zeros("transitions")
        if not isinstance(stay, StayTable) and not (isinstance(stay, Emission) and getattr(stay, "discrete", False)):
            raise ModelError(f"stay must be a family of counts, such as Poisson(), or a table, not {stay!r:.80}")
        if stay.n_states not in (None, size):
            raise ModelError(f"the chain has {size} states, but stay has values for {stay.n_states}")
        self.__dict__["stay"] = for_states(stay, self._absorbing)
        self.settle_ends(self._is_complete, ("start",) if self.stationary_start else ())

    @property
    def _is_complete(self) -> bool:
        return not np.isnan(self.transitions).any() and not self.stay.open_parameters()

    @property
    def n_states(self) -> int:
        return len(self.transitions)

    @property
    def _absorbing(self) -> Bools:
        return self.transitions.diagonal() > 0

    def _law(self, ages: int) -> StayLaw:
        """Good for at least this many ages. A longer one rounds otherwise, so earlier calls would sway the answer."""
        laws: dict[int, StayLaw] = self.__dict__.setdefault("_laws", {})
        if (served := 1 << (max(ages, 64) - 1).bit_length()) not in laws:
            laws[served] = StayLaw.of(self.stay, served, self._absorbing, self.stationary_start)
        return laws[served]

    @cached_property
    def _mean_stays(self) -> Floats:
        law = self._law(1) if self.stationary_start else StayLaw.of(self.stay, 1, self._absorbing, True)
        return np.exp(law.remaining[0])

    @property
    def lifetimes(self) -> Floats:
        """(K,): the mean number of rows in a stay."""
        return np.where(self._absorbing, np.inf, self._mean_stays)

    @property
    def stationary(self) -> Floats:
        """(K,): the long-run share of rows in each state."""
        return normalised(stationary_law(self.transitions, self.state_name) * self._mean_stays)

    def stay_probabilities(self, longest: int) -> Floats:
        """(K, longest): the probability that a stay in each state lasts 1, 2, ... rows."""
        return np.exp(self._law(longest).end[:longest].T) * ~self._absorbing[:, None]

    def with_values(self, **changes: Any) -> Self:
        copy = super().with_values(**changes)
        if not copy.stationary_start or not copy._is_complete:
            return copy
        start = normalised(some_stationary_law(copy.transitions) * copy._mean_stays)
        copy.__dict__["start"] = read_only(start)
        return copy

    def _ages_needed(self, log_tail: float, most: int) -> Ints:
        """(K,): how many ages, up to `most`, leave older stays a log-probability below `log_tail`."""
        ages = 64
        while ages < most and self._law(ages).reach[ages].max() > log_tail:
            ages *= 2
        return np.maximum(1, np.minimum(most, (self._law(ages).reach[:ages] > log_tail).sum(0)))

    def first_cut(self, longest: int) -> Cut:
        """Where `models.cut` begins, for sequences of at most `longest` rows."""
        if not isinstance(self.stay, StayTable):
            # Data seldom spares a cut that the usual stay outlasts.
            longest = min(longest, max(64, int(self._ages_needed(-2, 1024).max())))
        return Cut(self._ages_needed(-37, longest))

    def outlasting(self, cut: Cut, longest: int) -> Bools:
        """(K,): the states whose stays can outlast the cut."""
        reach = self._law(int(cut.ages.max())).reach[cut.ages, np.arange(self.n_states)]
        return (cut.ages < longest) & (reach > -np.inf)

    def longest_stays(self, path: Ints, offsets: Ints) -> Ints:
        """(K,): the longest run of each of the user's states in a path."""
        changes = np.append(True, path[1:] != path[:-1])
        changes[offsets[:-1]] = True
        begins, longest = np.flatnonzero(changes), np.zeros(self.n_states, np.int64)
        np.maximum.at(longest, path[begins], np.diff(begins, append=len(path)))
        return longest

    @cached_property
    def _graph_for_any_data(self) -> Graph:
        if (ages := int(self._ages_needed(-37, MAX_AGES).max())) == MAX_AGES and self._law(ages).reach[
            ages
        ].max() > -20:
            raise ModelError(f"stays can last more than {MAX_AGES:,} rows, which is the limit")
        ages = max(ages, int(self._ages_needed(-230, 4096).max()))
        graph, reach = self.graph(Cut(ages)), self._law(2 * ages).reach[ages - 1 : 2 * ages]
        # Keeping the last hazard is exact where no stay goes on, or where the hazard has stopped changing.
        hazards = np.diff(np.maximum(reach[:, reach[1] > -np.inf], -1e300), axis=0)
        if (np.ptp(hazards, axis=0) > 1e-10).any():
            graph.layouts["exact states"] = graph.size - graph.size // ages
        return graph

    def graph(self, prepared: Cut | None = None) -> Graph:
        """Without a cut, one deep enough for streams and simulation, which cannot look at their data first."""
        if prepared is None:
            return self._graph_for_any_data
        law = self._law(int(np.max(prepared.ages)))
        return age_graph(law, self.transitions, self.start, self.stationary_start, prepared)

    def _by_age(self, cut: Cut | None, start: Floats, moves: Floats) -> tuple[Floats, Floats, Floats]:
        """A graph's counts of first states, of staying and of each way to leave, as (ages, lanes, ...) arrays."""
        n_lanes, left = 1 + self.stationary_start, np.nonzero(self.transitions)[0]
        counted = (cut or Cut(len(start) // n_lanes // self.n_states)).counted(n_lanes, self.n_states)
        first, lasted, switched = np.zeros(counted.shape), np.zeros(counted.shape), np.zeros(counted[:, :, left].shape)
        first[counted], lasted[counted], switched[counted[:, :, left]] = start, moves[: len(start)], moves[len(start) :]
        return first[0], lasted, switched

    def ages_reached(self, cut: Cut, start: Floats, moves: Floats, negligible: float) -> Ints:
        """(K,), from a graph's expected counts: how many ages more than a negligible number of stays reach."""
        lasted = self._by_age(cut, start, moves)[1].sum(1)
        return 1 + (lasted > negligible).sum(0)

    def statistics(self, prepared: Cut | None, start: Floats, moves: Statistics) -> Statistics:
        (first, lasted, switched), (left, entered) = self._by_age(prepared, start, moves), np.nonzero(self.transitions)
        transitions = np.zeros(self.transitions.shape)
        transitions[left, entered] = switched.sum((0, 1))
        ended = switched @ np.eye(self.n_states)[left]
        unfinished = np.concatenate([first[None], lasted[:-1]]) - ended
        unfinished[0, 0] += transitions.sum(0)
        unfinished[:-1] -= lasted[:-1]
        return {"start": first[-1], "transitions": transitions, "stays": StayCounts(ended, np.maximum(unfinished, 0))}

    def expected(self, stats: Statistics) -> float:
        counts = stats["stays"]
        law = self._law(len(counts.ended))
        pairs = [(counts.ended[:, 0], law.end), (counts.unfinished[:, 0], law.reach)]
        if self.stationary_start:
            remaining = law.remaining
            pairs += [
                (counts.ended[:, 1], law.reach - remaining[0]),
                (counts.unfinished[:, 1], remaining - remaining[0]),
            ]
        stays = sum(float(count[count > 0] @ logs[: len(count)][count > 0]) for count, logs in pairs)
        return stays + sum(weighted_log_sum(stats[name], getattr(self, name)) for name in ("start", "transitions"))

    def _stay_weights(self, stats: Statistics) -> tuple[Floats, Floats]:
        """Two sets of weights whose difference is the derivative of `expected` in the log-probability of each age."""
        law = self._law(len(stats["stays"].ended))
        ended, unfinished = (padded(counts, len(law.end)) for counts in vars(stats["stays"]).values())
        reached, against = unfinished[:, 0], np.zeros(law.end.shape)
        if self.stationary_start:
            remaining = law.remaining
            reached = reached + ended[:, 1] + spread(unfinished[:, 1], law.reach, remaining)
            by_mean = stats["start"].sum() * self.start * np.exp(law.reach - remaining[0])
            against = spread(by_mean, law.end, law.reach)
        favour = ended[:, 0] + spread(reached, law.end, law.reach)
        if law.beyond.any():
            # Where the tail is too long to hold, reaching an age is not having ended before it.
            shares = reached[:, law.beyond] * np.exp(-law.reach[:, law.beyond])
            later = np.cumsum(shares[::-1], axis=0)[::-1] - shares
            favour[:, law.beyond] = ended[:, 0, law.beyond]
            against[:, law.beyond] = np.maximum(later, 0) * np.exp(law.end[:, law.beyond])
        # A family skips ages with no weight, and most ages have next to none.
        kept = ~self._absorbing & (favour + against > 1e-20 * favour.sum(0))
        return favour * kept, against * kept

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        by_move = ratio(stats["transitions"], self.transitions)
        if self.stationary_start:
            visits = some_stationary_law(self.transitions)
            by_visits = ratio(stats["start"] - stats["start"].sum() * self.start, visits)
            by_move = by_move + np.outer(visits, start_potential(self.transitions, visits, by_visits))
        slopes: dict[Path, Any] = {("transitions",): by_move, ("start",): ratio(stats["start"], self.start)}
        for sign, weights in zip((1, -1), self._stay_weights(stats), strict=True):
            if sign > 0 or weights.any():
                for path, slope in self.stay.gradient(stay_statistics(self.stay, weights)).items():
                    slopes["stay", *path] = slopes.get(("stay", *path), 0) + sign * slope
        return slopes

    def closed_form(self, stats: Statistics) -> Self | None:
        """Unfinished stays are completed under the present law, which makes this a step of EM for the stays."""
        if self.stationary_start or self._law(len(stats["stays"].ended)).beyond.any():
            return None
        stay = self.stay.update(stay_statistics(self.stay, self._stay_weights(stats)[0]))
        return self.with_values(
            stay=stay, **{name: self.best_law(name, stats[name]) for name in ("transitions", "start")}
        )

    def guess(self, prepared: Any, transitions: Floats) -> Self:
        chain = self.filled(transitions=transitions, start=np.full(self.n_states, 1 / self.n_states))
        return chain.with_values(stay=guessed_stay(self.stay, transitions.diagonal()))
