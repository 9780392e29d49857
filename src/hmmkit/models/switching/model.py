"""The switching linear dynamical system."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.core.arrays import Floats, Ints, Seed, Statistics, add_statistics
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.names import names_array
from hmmkit.core.parameters.constraints import Constraint
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.trellis import Graph
from hmmkit.engine.walk import random_walk
from hmmkit.models.continuous import data as forms
from hmmkit.models.continuous.results import RegimeMoments, StateForecast, checked_size, future_inputs
from hmmkit.models.hmm import checked_count
from hmmkit.models.kalman.cautions import cautions
from hmmkit.models.kalman.drawing import draw_paths, normal_draws
from hmmkit.models.kalman.equations import EQUATIONS
from hmmkit.models.kalman.model import LinearGaussian, require_complete
from hmmkit.models.kalman.queries import blank_rows, row_moments
from hmmkit.models.kalman.small import lower_factor
from hmmkit.models.kalman.starts import data_scales, guessed
from hmmkit.models.simulation import Simulation
from hmmkit.models.switching.sweep import Sweep, SwitchingReading, history_moves, mixed

MOST_HISTORIES = 256


class SwitchingSimulation(Simulation):
    """`states` and `observations`, which unpack as a pair, and the `regimes` that produced them."""

    regimes: Any


@dataclass(frozen=True)
class SwitchingLinear(Part):
    """A Markov chain of regimes, each a LinearGaussian. Row t's regime picks the move into its state, and its values.

    Exact inference takes time exponential in the length. The filter is the generalised pseudo-Bayesian one, which keeps
    a Gaussian for each history of `memory` regimes: 1 is Kim's filter (GPB2), and each one more multiplies the time by
    K and comes closer. The default is 2 for up to four regimes, and 1 for more. The smoother is expectation correction,
    and `fit` maximises the filter's likelihood. All are exact for one regime.

    `chain` is a Markov chain, or for a template a number of regimes. `shared` names the parameters that all the systems
    have in common, such as "observation_cov". The systems need a proper start and noise in every column.
    """

    chain: Any
    systems: Any
    _: KW_ONLY
    shared: Any = ()
    memory: Any = None
    columns: Any = None

    def settle(self) -> None:
        fields = self.__dict__
        if not isinstance(self.systems, list | tuple) or not all(isinstance(s, LinearGaussian) for s in self.systems):
            raise ModelError(f"systems must be a list of LinearGaussian models, not {self.systems!r:.80}")
        counted = isinstance(self.chain, int | np.integer)
        if not counted and (type(self.chain) is not Markov or not isinstance(self.chain.transitions, np.ndarray)):
            raise ModelError(f"chain must be a Markov chain with a dense matrix, not {self.chain!r:.80}")
        if len(self.systems) != (size := self.chain if counted else self.chain.n_states):
            raise ModelError(f"the chain has {size} states, but there are {len(self.systems)} systems")
        chain = fields["chain"] = Markov(self.chain) if counted else self.chain
        if chain.final_weights() is not None or chain.lag != 1:
            raise ModelError("the chain of a SwitchingLinear cannot have a final state or a lag")
        fields["memory"] = checked_count(
            "memory", 1 + (1 < chain.n_states <= 4) if self.memory is None else self.memory
        )
        if self.memory > MOST_HISTORIES or chain.n_states**self.memory > MOST_HISTORIES:
            raise ModelError(f"{chain.n_states} regimes with memory={self.memory} make over {MOST_HISTORIES} histories")
        fields["shared"], leader = forms.as_names("shared", self.shared) or (), self.systems[0]
        fields["columns"] = forms.as_names("columns", self.columns) or leader.columns
        if unknown := set(self.shared) - set(leader.parameter_names()):
            raise ModelError(
                f"shared names {unknown.pop()!r}; the parameters are {', '.join(leader.parameter_names())}"
            )
        for number, system in enumerate(self.systems):
            self._check_system(number, system)
        held = dict.fromkeys(self.shared, Constraint(fixed=np.array(True)))
        others = (system.with_values(constraints={**system.constraints, **held}) for system in self.systems[1:])
        fields["systems"] = (leader, *others)

    def _check_system(self, number: int, system: LinearGaussian) -> None:
        leader, noise = self.systems[0], system.observation_cov
        if any(system.diffuse):
            raise ModelError(
                f"systems[{number}] has a diffuse start, under which regimes cannot be compared; give it a start_mean "
                "and a start_cov, which may be wide"
            )
        if np.ndim(noise) == 2 and not lower_factor(noise).diagonal().all():
            raise ModelError(f"systems[{number}].observation_cov is singular; every column needs noise of its own")
        if system.n_states != leader.n_states or np.shape(system.observation) != np.shape(leader.observation):
            raise ModelError(f"systems[{number}] and systems[0] differ in their number of states or of columns")
        for name in ("inputs", "columns", *self.shared):
            one, other = getattr(system, name), getattr(leader, name)
            if not (np.array_equal(one, other, equal_nan=True) if isinstance(one, np.ndarray) else one == other):
                raise ModelError(f"systems[{number}] and systems[0] differ in {name}, which they must share")

    def with_values(self, **changes: Any) -> Self:
        if "systems" in changes and self.shared:
            leader, *others = changes["systems"]
            common = {name: getattr(leader, name) for name in self.shared}
            changes["systems"] = (leader, *(system.with_values(**common) for system in others))
        return super().with_values(**changes)

    @property
    def regime_labels(self) -> Sequence[Hashable]:
        return self.chain.states or range(len(self.systems))

    @property
    def state_labels(self) -> Sequence[Hashable]:
        return self.systems[0].state_labels

    def prepare(self, data: Any) -> SwitchingReading:
        """The data checked and packed, as a fit does once."""
        look = self.systems[0].observation
        return SwitchingReading(data, self.columns, self.systems[0].inputs, len(look) if np.ndim(look) == 2 else None)

    def _swept(self, data: Any, best: bool = False) -> tuple[SwitchingReading, Sweep]:
        require_complete(self)
        reading = self.prepare(data)
        sweep = Sweep(self, reading.observed, True, best)
        forms.refuse_impossible(reading.data, sweep.logliks)
        return reading, sweep

    def _per_row(self, reading: SwitchingReading, found: RegimeMoments) -> Any:
        return forms.per_row(reading.data, RegimeMoments, (self.regime_labels, self.state_labels, None), *found)

    def _named(self, regimes: Any) -> Any:
        return regimes if self.chain.states is None else names_array(self.chain.states)[regimes]

    def loglik(self, data: Any, *, per: str | None = None) -> Any:
        """The filter's log p(data), or an array of its terms with per="sequence" or per="step"."""
        require_complete(self)
        reading = self.prepare(data)
        logliks = Sweep(self, reading.observed, False).logliks
        forms.refuse_overflow(reading.data, logliks)
        return forms.summed(reading.data, logliks, per)

    def filter(self, data: Any) -> Any:
        """The `regimes`' probabilities and the state's `mean` and `cov` at each row, given the rows up to it."""
        reading, sweep = self._swept(data)
        return self._per_row(reading, sweep.overall(*sweep.by_history()))

    def smooth(self, data: Any) -> Any:
        """The same, given all the rows."""
        reading, sweep = self._swept(data)
        return self._per_row(reading, sweep.smoothed())

    def viterbi(self, data: Any) -> Any:
        """(T,): a likely path of regimes. Each regime keeps only its best history, which may miss the likeliest."""
        reading, sweep = self._swept(data, best=True)
        return reading.data.wrap(self._named(sweep.best_path()), ["regime"])

    def forecast(self, data: Any, steps: int, *, future: Any = None) -> Any:
        """A StateForecast of the next `steps` rows, or one for each sequence. `future` is a table of their inputs."""
        reading, sweep = self._swept(data)
        steps = checked_size("steps", steps, len(reading.data) * sweep.k * (sweep.n + sweep.p) ** 2)
        ends = ([table[end - 1].copy() for table in sweep.track] for end in reading.data.offsets[1:])
        coming = future_inputs(reading.data, future, self.systems[0].inputs, steps)
        return reading.data.one_or_each([self._forecast(*each) for each in zip(ends, coming, strict=True)])

    def _forecast(self, last: list[Floats], inputs: Floats) -> StateForecast:
        blank = blank_rows(inputs, len(self.systems[0].observation))
        sweep = Sweep(self, blank, True, before=last)
        shares, means, covs = sweep.by_history()
        each = [row_moments(system, means[:, j], covs[:, j], inputs) for j, system in enumerate(sweep.systems)]
        rows = mixed(shares, *(np.stack(values, 1) for values in zip(*each, strict=True)))
        return StateForecast(
            sweep.overall(shares, means, covs), rows, partial(self._futures, last, blank), self.columns
        )

    def _futures(
        self, last: list[Floats], blank: forms.Observed, count: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        (logs, means, covs, _), n = last, self.systems[0].n_states
        graph = Graph(np.exp(logs) / np.exp(logs).sum(), history_moves(self)[:-1])
        which = random_walk(graph, np.arange(count + 1) * len(blank.first), rng).reshape(count, -1)
        before = means[which[:, 0], 0, :n]
        for history, cov in enumerate(covs):
            paths = np.flatnonzero(which[:, 0] == history)
            before[paths] += normal_draws(cov[:, :n], paths.shape, rng)
        return draw_paths(self.systems, which[:, 1:] % len(self.systems), blank.inputs, blank.first, before, rng)

    def simulate(self, length: Any, *, rng: Seed = None) -> SwitchingSimulation:
        """`states`, `observations` and `regimes`. Give a table of inputs in place of a length."""
        require_complete(self)
        data, inputs, offsets = forms.rows_to_simulate(length, self.systems[0].inputs)
        which, states, values = self._drawn(inputs, offsets, np.random.default_rng(rng))
        result = SwitchingSimulation(*forms.simulation(data, states, values, self.columns))
        result.regimes = forms.in_input_order(data, self._named(which))
        return result

    def _drawn(self, inputs: Floats, offsets: Ints, rng: np.random.Generator) -> tuple[Ints, Floats, Floats]:
        which = random_walk(self.chain.graph(None), offsets, rng)
        (states,), (values,) = draw_paths(self.systems, which[None], inputs, forms.firsts(offsets), None, rng)
        return which, states, values

    def simulated_like(self, data: Any, rng: np.random.Generator) -> Sequences:
        """New values for the data's own sequences, inputs and gaps, as a bootstrap needs."""
        reading = self.prepare(data)
        return reading.replaced(self._drawn(reading.observed.inputs, reading.data.offsets, rng)[2])

    def opened(self) -> Self:
        return self.with_values(chain=self.chain.opened(), systems=tuple(system.opened() for system in self.systems))

    def starts(self, data: Any, rng: np.random.Generator) -> list[Self]:
        """Complete models for a fit to start from. Their regimes differ in noise, since equal ones would stay so."""
        reading, size = self.prepare(data), len(self.systems)
        templates, scales, found = [s.sized(reading) for s in self.systems], data_scales(reading.observed), []
        for number in range(8):
            stay = 0.95 if number < 2 else rng.uniform(0.6, 0.99)
            chain = self.chain.guess(None, stay * np.eye(size) + (1 - stay) / size)
            sizes = np.geomspace(0.1, 3, size)[:: -1 if number % 2 else 1]
            systems = tuple(guessed(s, scales, rng, number < 2, f) for s, f in zip(templates, sizes, strict=True))
            found.append(self.with_values(chain=chain, systems=systems, columns=reading.names))
        return found

    def _repr_html_(self) -> str:
        from hmmkit.models.display import model_html

        return model_html(self)

    def cautions(self, data: Any) -> Iterator[str]:
        """The warnings for a fit that ends at this model."""
        reading = self.prepare(data)
        return cautions(self.systems[0], reading, Sweep(self, reading.observed, False).logliks)

    def expected(self, stats: Statistics) -> float:
        pairs = zip(self.systems, stats["systems"], strict=True)
        return self.chain.expected(stats["chain"]) + sum(system.expected(own) for system, own in pairs)

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        slopes: dict[Path, Any] = {("chain", *path): v for path, v in self.chain.gradient(stats["chain"]).items()}
        for number, (system, own) in enumerate(zip(self.systems, stats["systems"], strict=True)):
            for (name,), slope in system.gradient(own).items():
                path = ("systems", 0 if name in self.shared else number, name)
                slopes[path] = slopes.get(path, 0) + slope
        return slopes

    def closed_form(self, stats: Statistics) -> Self | None:
        changes: list[dict[str, Any]] = [{} for _ in self.systems]
        for position, equation in enumerate(EQUATIONS):
            sums = [own[position] for own in stats["systems"]]
            names = (*equation.coefficients, equation.noise)
            free = {n for n in names for s in self.systems if not s.constraint(n).held(getattr(s, n).shape).all()}
            if free.isdisjoint(self.shared):
                for change, system, own in zip(changes, self.systems, sums, strict=True):
                    change |= equation.best(system, own)
            elif {*free, equation.noise} <= set(self.shared):
                pooled = sums[0]._make((*reduce(add_statistics, (own[:5] for own in sums)), *sums[0][5:]))
                changes[0] |= equation.best(self.systems[0], pooled)
            else:
                return None
        # These counts are derivatives, which can fall a little under zero, and a probability of zero is for good.
        counts = {name: np.maximum(value, 1e-10) for name, value in stats["chain"].items()}
        systems = tuple(system.with_values(**change) for system, change in zip(self.systems, changes, strict=True))
        return self.with_values(chain=self.chain.update(counts), systems=systems)
