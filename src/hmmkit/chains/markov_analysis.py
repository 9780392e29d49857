"""What can be asked of a Markov chain alone."""

from functools import cached_property
from typing import Any

import numpy as np

from hmmkit.chains.lowered import LoweredChain
from hmmkit.core.arrays import Bools, Floats, Ints, Seed, log, ratio, read_only
from hmmkit.core.errors import ModelError
from hmmkit.core.names import names_array
from hmmkit.kinetics import classes, passage, spectra
from hmmkit.kinetics.matrices import compressed, dense, flat, is_dense, positions, quickest_form
from hmmkit.kinetics.paths import draw_path
from hmmkit.kinetics.pcca import MetastableSets, pcca
from hmmkit.kinetics.stationary import stationary_law


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise ModelError(f"{name} must be a whole number, {least} or more, not {value!r:.80}")
    return int(value)


class Analysis(LoweredChain):
    """The queries of `Markov`. Times are in rows of the data, and a step is `lag` rows. None of them heeds `final`."""

    transitions: Any
    lag: int

    @property
    def n_states(self) -> int:
        return int(self.transitions.shape[0])

    def _named(self, states: Ints) -> Any:
        return states if self.states is None else names_array(self.states)[states]

    def _among(self, states: Any, role: str) -> Bools:
        return np.bincount(self.state_numbers(states, role), minlength=self.n_states) > 0

    @cached_property
    def _matrix(self) -> Any:
        if np.isnan(flat(self.transitions)).any():
            raise ModelError("the chain is a template with no transitions yet; give them, or fit it first")
        return quickest_form(self.transitions)

    def _first_law(self, start: Any) -> Floats:
        if start is None and np.isnan(self.start).any():
            raise ModelError("the chain is a template with no start yet; give one, or fit it first")
        return self.start if start is None else (among := self._among(start, "start")) / among.sum()

    def simulate(self, length: int, *, start: Any = None, rng: Seed = None) -> Any:
        """A path of `length` states, one for each step, from the state `start` or else from the chain's start law."""
        matrix, generator = self._matrix, np.random.default_rng(rng)
        first = generator.choice(self.n_states, p=self._first_law(start))
        return self._named(draw_path(matrix, first, whole_number("length", length), generator))

    def n_step(self, steps: int) -> Any:
        """(K, K): the probability of being in state j, `steps` steps after being in state i. Sparse if the chain is."""
        steps, matrix = whole_number("steps", steps, 0), self._matrix
        if not is_dense(matrix) and steps:
            power = matrix.copy()
            for _ in range(steps - 1):
                if power.nnz > self.n_states**2 / 4:
                    break
                power = power @ matrix
            else:
                return dense(power) if is_dense(self.transitions) else power
        if not steps and not is_dense(self.transitions):
            from scipy.sparse import eye_array

            return eye_array(self.n_states, format="csr")
        power, square = None, dense(matrix)
        while steps:
            if steps & 1:
                power = square.copy() if power is None else power @ square
            if steps := steps >> 1:
                # Squaring doubles any error in the row sums.
                square = square @ square
                square /= square.sum(1, keepdims=True)
        power = np.eye(self.n_states) if power is None else power
        return power if is_dense(self.transitions) else compressed(power)

    def law_after(self, steps: int, *, start: Any = None) -> Floats:
        """(K,): the law of the state `steps` steps after the state `start`, or after the chain's start law."""
        steps, matrix, law = whole_number("steps", steps, 0), self._matrix, np.array(self._first_law(start))
        if is_dense(matrix) and steps > self.n_states:
            return law @ self.n_step(steps)
        backwards = matrix.T
        for _ in range(steps):
            law = backwards @ law
        return law

    @cached_property
    def stationary(self) -> Floats:
        """(K,): the law that a step leaves unchanged. A ModelError names the closed classes if it is not unique."""
        return read_only(stationary_law(self._matrix, self.state_name))

    @property
    def classes(self) -> list[Any]:
        """The communicating classes, largest first: the sets of states that all reach each other."""
        return [self._named(states) for states in classes.communicating_classes(self._matrix)]

    @property
    def closed_classes(self) -> list[Any]:
        """The communicating classes that are never left. All other states are transient."""
        return [self._named(states) for states in classes.closed_classes(self._matrix)]

    def eigenvalues(self, count: int | None = None) -> Floats:
        """The `count` eigenvalues of largest modulus, starting with 1. By default, all of them."""
        count = self.n_states if count is None else whole_number("count", count)
        if count > self.n_states:
            raise ModelError(f"a chain of {self.n_states} states has {self.n_states} eigenvalues, not {count}")
        return spectra.eigenvalues(self._matrix, count)

    def timescales(self, count: int | None = None) -> Floats:
        """The `count` slowest relaxation times, -lag / log|eigenvalue|, in rows. By default, all K - 1."""
        count = self.n_states - 1 if count is None else whole_number("count", count)
        if count >= self.n_states:
            raise ModelError(f"a chain of {self.n_states} states has {self.n_states - 1} timescales, not {count}")
        return self.lag * spectra.timescales(self._matrix, count)

    def _leaving(self) -> Floats:
        source, target = positions(self._matrix)
        return np.bincount(source, flat(self._matrix) * (source != target))

    @property
    def mean_stays(self) -> Floats:
        """(K,): the mean length of a visit, lag / (1 - P(i, i)), in rows. Infinite for a state that is never left."""
        return ratio(self.lag, self._leaving(), np.inf)

    @property
    def lifetimes(self) -> Floats:
        """(K,): -lag / log P(i, i), in rows, as kinetics defines it. About half a step shorter than `mean_stays`."""
        leaving, staying = self._leaving(), self._matrix.diagonal()
        return ratio(self.lag, -np.where(leaving < 0.5, np.log1p(-leaving.clip(0, 0.5)), log(staying)), np.inf)

    def passage_times(self, target: Any) -> Floats:
        """(K,): the mean time from each state to the first of the `target` states. Infinite if it may never arrive."""
        return self.lag * passage.passage_steps(self._matrix, self._among(target, "target"))

    def mean_passage_time(self, source: Any, target: Any) -> float:
        """The mean first-passage time from `source` to `target`. Several sources are weighed by the stationary law."""
        sources, times = self._among(source, "source"), self.passage_times(target)
        weights = sources * (1.0 if sources.sum() == 1 else self.stationary)
        if not weights.any():
            raise ModelError("the source states are transient, so they have no stationary weights; see passage_times")
        return float(times[weights > 0] @ weights[weights > 0] / weights.sum())

    def committor(self, source: Any, target: Any, *, backward: bool = False) -> Floats:
        """(K,): the probability of reaching `target` before `source`.

        With `backward`, the probability that the stationary chain was in `source` more recently than in `target`.
        """
        sources, targets = self._among(source, "source"), self._among(target, "target")
        if (both := np.flatnonzero(sources & targets)).size:
            raise ModelError(f"state {self.state_name(both[0])} is in both source and target")
        if not backward:
            return passage.committor(self._matrix, sources, targets)
        if not (law := self.stationary).all():
            raise ModelError(
                f"state {self.state_name(int(law.argmin()))} is transient, so the chain cannot be run backward"
            )
        reverse = self._matrix.T * law / law[:, None]
        return passage.committor(reverse if is_dense(reverse) else reverse.tocsr(), targets, sources)

    def pcca(self, n_sets: int) -> MetastableSets:
        """Fuzzy metastable sets by PCCA+, with `.memberships`, `.sets` and the coarse `.transitions` between them."""
        return pcca(self._matrix, whole_number("n_sets", n_sets), self._named(np.arange(self.n_states)))
