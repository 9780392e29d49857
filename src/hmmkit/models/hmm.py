"""The hidden Markov model: a chain, an emission, and the questions that can be asked of data."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Seed, Statistics
from hmmkit.core.errors import DataError, ImpossibleRow, ModelError
from hmmkit.core.forms import factorise, form_of
from hmmkit.core.names import names_array
from hmmkit.core.parts import Part, Path
from hmmkit.core.protocols import Chain
from hmmkit.core.sequences import Sequences
from hmmkit.core.trellis import Trellis
from hmmkit.emissions.by_column import as_emission
from hmmkit.models.prepared import Prepared, state_codes, state_term


class BestPath(NamedTuple):
    states: Any
    logprob: float  # log p(path, data)
    probability: float  # p(path | data)


class Messages(NamedTuple):
    """alpha * beta is the smoothed law, and the product of `scale` is the likelihood."""

    alpha: Floats
    beta: Floats
    scale: Floats


class Simulation(NamedTuple):
    states: Any
    observations: Any


def checked_count(name: str, count: Any) -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ModelError(f"{name} must be a whole number, 1 or more, not {count!r}")
    return int(count)


@dataclass(frozen=True)
class HMM(Part):
    """A complete, immutable model. `columns` names the table columns that a single family reads."""

    chain: Any
    emission: Any
    columns: tuple[str, ...] | None = None

    def settle(self) -> None:
        if not isinstance(self.chain, Chain):
            raise ModelError(f"chain must be a chain, such as Markov(transitions), not a {type(self.chain).__name__}")
        emission = self.__dict__["emission"] = as_emission(self.emission).for_chain(self.chain)
        if missing := self.open_parameters():
            raise ModelError(
                f"a model needs values for {', '.join(missing)}; to estimate them, pass the parts to fit()"
            )
        if emission.n_states != self.chain.n_states:
            held = f"has {emission.n_states}" if emission.n_states else "needs one value for each"
            raise ModelError(f"the chain has {self.chain.n_states} states, but the emission {held}")
        if self.columns is not None:
            self.__dict__["columns"] = (self.columns,) if isinstance(self.columns, str) else tuple(self.columns)

    @property
    def n_states(self) -> int:
        return self.chain.n_states

    @property
    def states(self) -> Sequence[Hashable]:
        """The states' names, or their numbers if they have none."""
        return self.chain.states or range(self.n_states)

    def prepare(self, data: Any) -> Prepared:
        return Prepared(Sequences.of(data), self.chain, self.emission, self.columns)

    def loglik(self, data: Any, *, per: str | None = None) -> Any:
        """log p(data), or an array of its terms with per="sequence" or per="step"."""
        prepared = self.prepare(data)
        if per is None:
            return prepared.loglik(self)
        if per == "sequence":
            return prepared.engine.logliks(prepared.trellis(self))
        if per == "step":
            return prepared.data.wrap(prepared.engine.step_logliks(prepared.trellis(self)), ["loglik"])
        raise ModelError(f'per must be "sequence" or "step", not {per!r}')

    def filter(self, data: Any) -> Any:
        """(T, K): p(state t | rows up to t)."""
        prepared = self.prepare(data)
        return prepared.data.wrap(_ask(prepared, prepared.engine.filter, prepared.trellis(self, False)), self.states)

    def smooth(self, data: Any) -> Any:
        """(T, K): p(state t | all rows)."""
        prepared = self.prepare(data)
        return prepared.data.wrap(_ask(prepared, prepared.engine.smooth, prepared.trellis(self)), self.states)

    def viterbi(self, data: Any) -> Any:
        """(T,): the most probable path."""
        prepared = self.prepare(data)
        trellis = prepared.trellis(self)
        return prepared.data.wrap(self._named(trellis, _ask(prepared, prepared.engine.viterbi, trellis)), ["state"])

    def path_logprob(self, path: Any, data: Any) -> float:
        """log p(path, data). A path holds names, numbers, or rows of probabilities whose largest is taken."""
        prepared = self.prepare(data)
        trellis = prepared.trellis(self)
        given = state_term(trellis.graph, self._path_codes(path, prepared.data), np.eye(self.n_states))
        return prepared.total(prepared.engine.logliks(trellis._replace(terms=[*trellis.terms, given])))

    def best_paths(self, data: Any, count: int) -> list[Any]:
        """The `count` most probable paths, best first; fewer if fewer are possible. One such list per sequence."""
        from hmmkit.engine import details

        prepared, count = self.prepare(data), checked_count("count", count)
        trellis = prepared.trellis(self)
        found = []
        for sequence, loglik in enumerate(prepared.engine.logliks(trellis)):
            paths, logprobs = _ask(prepared, details.best_paths, trellis, sequence, count)
            ranked = zip(self._named(trellis, paths), logprobs.tolist(), strict=True)
            found.append([BestPath(path, logprob, float(np.exp(logprob - loglik))) for path, logprob in ranked])
        return prepared.data.one_or_each(found)

    def sample_paths(self, data: Any, count: int, *, rng: Seed = None) -> Any:
        """(count, T) paths drawn from p(path | data), or a list of such arrays for a list of sequences."""
        prepared, seed = self.prepare(data), int(np.random.default_rng(rng).integers(2**63))
        trellis, rows = prepared.trellis(self), prepared.data
        paths = _ask(prepared, prepared.engine.sample_paths, trellis, checked_count("count", count), seed)
        paths = rows.unsorted(self._named(trellis, paths).T).T
        return paths if rows.form.lengths is None else [paths[:, begin:end] for begin, end in pairwise(rows.offsets)]

    def pair_probabilities(self, data: Any) -> Any:
        """(T - 1, K, K): p(state t, state t + 1 | all rows). One such array per sequence."""
        from hmmkit.engine import details

        prepared = self.prepare(data)
        pairs = _ask(prepared, details.pair_probabilities, prepared.trellis(self))
        return prepared.data.one_or_each([pairs[begin + 1 : end] for begin, end in pairwise(prepared.data.offsets)])

    def messages(self, data: Any) -> Any:
        """The scaled recursions' alpha, beta and scale, for teaching. One such record per sequence."""
        from hmmkit.engine import details

        prepared = self.prepare(data)
        trellis, sequences = prepared.trellis(self), range(len(prepared.data))
        return prepared.data.one_or_each([Messages(*_ask(prepared, details.messages, trellis, s)) for s in sequences])

    def simulate(self, length: int, *, rng: Seed = None) -> Simulation:
        """A path of states and the rows that it emits. Named columns come as a Polars table."""
        from hmmkit.engine.walk import random_walk

        generator, graph = np.random.default_rng(rng), self.chain.graph(None)
        states = graph.shown_as[random_walk(graph, np.array([0, checked_count("length", length)]), generator)]
        rows = self.emission.draw_given(states, generator, None)
        if isinstance(rows, dict):
            import polars

            rows = polars.DataFrame({str(name): column for name, column in rows.items()})
        return Simulation(self.state_names(states), rows)

    def residuals(self, data: Any, **options: Any) -> Any:
        """Pseudo-residuals, which are standard normal if the model is right. See `models.residuals.residuals`."""
        from hmmkit.models.residuals import residuals

        return residuals(self, data, **options)

    def stream(self, **options: Any) -> Any:
        """A live filter in constant memory. See `models.stream.Stream`."""
        from hmmkit.models.stream import open_stream

        return open_stream(self, **options)

    def forecast(self, data: Any, steps: int, **options: Any) -> Any:
        """The law of the next `steps` states and rows. See `models.forecast.Forecast`."""
        from hmmkit.models.forecast import forecast

        return forecast(self, data, steps, **options)

    def _repr_html_(self) -> str:
        from hmmkit.models.display import model_html

        return model_html(self)

    def state_names(self, states: Ints) -> Any:
        """State numbers as names, if the states have names."""
        return states if self.chain.states is None else names_array(self.chain.states)[states]

    def _named(self, trellis: Trellis, path: Ints) -> Any:
        return self.state_names(path if trellis.graph.is_plain else trellis.graph.shown_as[path])

    def _path_codes(self, path: Any, data: Sequences) -> Ints:
        form = form_of(path)
        values = form.values if form.names is None else np.stack([form.column(name) for name in form.names], 1)
        if len(values) != data.n_rows:
            raise DataError(f"the path has {len(values)} rows, but the data has {data.n_rows}")
        if values.ndim == 2 and values.shape[1] == self.n_states and not isinstance(self.states[0], tuple):
            values = np.array(values.argmax(1) if self.chain.states is None else self.state_names(values.argmax(1)))
        values = values[:, 0] if values.shape[1:] == (1,) else values
        return state_codes(self.chain, *factorise(data.sorted(values)), data)

    def expected(self, stats: Statistics) -> float:
        return float(self.chain.expected(stats["chain"]) + self.emission.expected(stats["emission"]))

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        parts = (("chain", self.chain), ("emission", self.emission))
        return {(name, *path): value for name, part in parts for path, value in part.gradient(stats[name]).items()}

    def update(self, stats: Statistics) -> Self:
        return self.with_values(
            chain=self.chain.update(stats["chain"]), emission=self.emission.update(stats["emission"])
        )


def _ask(prepared: Prepared, query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except ImpossibleRow as error:
        place = prepared.data.where(error.row)
        raise DataError(f"{place} is impossible under the model: no state that it can be in emits it") from None
