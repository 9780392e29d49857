"""The hidden Markov model: a chain, an emission, and the questions that can be asked of data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hmmkit.core.arrays import Ints, Seed, Statistics
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.hints import MODEL_HINTS, with_hints
from hmmkit.core.names import names_array
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.protocols import Chain, Emission
from hmmkit.emissions.by_column import as_emission
from hmmkit.models import paths
from hmmkit.models.paths import ask
from hmmkit.models.plain import is_plain, plain_answer
from hmmkit.models.prepared import Prepared, modelled_columns

if TYPE_CHECKING:
    from hmmkit.models.simulation import Simulation


def checked_count(name: str, count: Any) -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise ModelError(f"{name} must be a whole number, 1 or more, not {count!r}")
    return int(count)


@with_hints(MODEL_HINTS)
@dataclass(frozen=True)
class HMM(Part):
    """A complete, immutable model: a chain, and a family or a dict of families by column.

    `columns` names the table columns that a single family reads. Queries take an array, a list of sequences, a table
    or `Sequences`, and results with a value for each row come back in the same form.
    """

    chain: Any
    emission: Any
    columns: tuple[str, ...] | None = None

    def settle(self) -> None:
        if not isinstance(self.chain, Chain):
            raise ModelError(f"chain must be a chain, such as Markov(transitions), not a {type(self.chain).__name__}")
        as_given = as_emission(self.emission)
        emission = self.__dict__["emission"] = as_given.for_chain(self.chain)
        as_given.check_labels(self.chain.states)
        if missing := self.open_parameters():
            raise ModelError(
                f"a model needs values for {', '.join(missing)}; to estimate them, pass the parts to fit()"
            )
        if emission.n_states != self.chain.n_states:
            held = f"has {emission.n_states}" if emission.n_states else "needs one value for each"
            raise ModelError(f"the chain has {self.chain.n_states} states, but the emission {held}")
        for _, owner, name in emission.parameters():
            if isinstance(owner, Emission) and owner.n_states is None:
                raise ModelError(f"{type(owner).__name__}'s {name} is a single number; it needs one for each state")
        if self.columns is not None:
            self.__dict__["columns"] = (self.columns,) if isinstance(self.columns, str) else tuple(self.columns)
            self.__dict__["emission"] = emission.among(self.columns, self.columns)

    @property
    def n_states(self) -> int:
        return self.chain.n_states

    @property
    def states(self) -> Sequence[Hashable]:
        """The states' names, or their numbers if they have none."""
        return self.chain.states or range(self.n_states)

    @cached_property
    def _is_plain(self) -> bool:
        return is_plain(self)

    def prepare(self, data: Any) -> Any:
        """The data, checked and packed for this model's structure. Any query accepts the result in place of data."""
        if isinstance(data, Prepared):
            return data
        data = Sequences.of(data, self.chain)
        if data.in_shards:
            from hmmkit.models.sharded import ShardedPrepared

            return ShardedPrepared(data, self)
        if data.ids_unsaid:
            from hmmkit.core.data.unsaid import check_one_sequence

            modelled = modelled_columns(data, self.chain, self.emission, self.columns).keys or ()
            check_one_sequence(data, [*modelled, *self.chain.covariate_names(), *self.emission.covariate_names()])
        return Prepared(data, self.chain, self.emission, self.columns)

    def loglik(self, data: Any, *, per: str | None = None) -> Any:
        """log p(data), or an array of its terms with per="sequence" or per="step"."""
        if per is None and (logliks := plain_answer(self, data, "logliks")) is not None:
            return logliks.item()
        prepared = self.prepare(data)
        if per is None:
            return prepared.loglik(self)
        if per == "sequence":
            return prepared.logliks(self)
        if per == "step" and prepared.data.in_shards:
            return prepared.table(self, "loglik")
        if per == "step":
            return prepared.data.wrap(prepared.engine.step_logliks(prepared.trellis(self)), ["loglik"])
        raise ModelError(f'per must be "sequence" or "step", not {per!r}')

    def filter(self, data: Any) -> Any:
        """(T, K): p(state t | rows up to t)."""
        if (laws := plain_answer(self, data, "filter")) is not None:
            return laws
        return paths.laws(self, self.prepare(data), "filter")

    def smooth(self, data: Any) -> Any:
        """(T, K): p(state t | all rows)."""
        if (laws := plain_answer(self, data, "smooth")) is not None:
            return laws
        return paths.laws(self, self.prepare(data), "smooth")

    def viterbi(self, data: Any) -> Any:
        """(T,): the most probable path."""
        if (path := plain_answer(self, data, "viterbi")) is not None:
            return self.state_names(path)
        prepared = self.prepare(data)
        if prepared.data.in_shards:
            return prepared.table(self, "viterbi")
        path = paths.viterbi(self, prepared)
        if self.chain.states is None:
            return prepared.data.wrap(path, ["state"])
        return prepared.data.wrap_names(path, names_array(self.chain.states), "state")

    def path_logprob(self, path: Any, data: Any) -> float:
        """log p(path, data). A path holds names, numbers, or rows of probabilities whose largest is taken."""
        return paths.path_logprob(self, self.prepare(data), path)

    def best_paths(self, data: Any, count: int) -> list[Any]:
        """The `count` most probable paths, best first; fewer if fewer are possible. One such list per sequence."""
        prepared = self.prepare(data)
        return prepared.data.one_or_each(paths.best_paths(self, prepared, checked_count("count", count)))

    def sample_paths(self, data: Any, count: int, *, rng: Seed = None) -> Any:
        """(count, T) paths drawn from p(path | data), or a list of such arrays for a list of sequences."""
        prepared, seed = self.prepare(data), int(np.random.default_rng(rng).integers(2**63))
        trellis, rows = prepared.trellis(self), prepared.data
        drawn = ask(self, prepared, prepared.engine.sample_paths, trellis, checked_count("count", count), seed)
        drawn = rows.unsorted(self.state_names(paths.shown_path(trellis.graph, drawn)).T).T
        return drawn if rows.form.lengths is None else np.split(drawn, np.cumsum(rows.form.lengths)[:-1], axis=1)

    def pair_probabilities(self, data: Any) -> Any:
        """(T - 1, K, K): p(state t, state t + 1 | all rows). One such array per sequence."""
        pairs = paths.pair_probabilities(self, prepared := self.prepare(data))
        return prepared.data.one_or_each([pairs[begin + 1 : end] for begin, end in pairwise(prepared.data.offsets)])

    def messages(self, data: Any) -> Any:
        """The scaled recursions' alpha, beta and scale, for teaching. One such record per sequence."""
        prepared = self.prepare(data)
        trellis, sequences = prepared.trellis(self), range(len(prepared.data))
        return prepared.data.one_or_each([paths.messages(self, prepared, trellis, sequence) for sequence in sequences])

    def simulate(self, length: Any, *, rng: Seed = None) -> "Simulation":
        """A path of states and the rows that it emits. Named columns come as a Polars table.

        In place of a length, give a table or Sequences with the covariates, actions or times that the model reads.
        The observations are then that table with the simulated columns added; one with no name is called "y".
        """
        from hmmkit.models.simulation import simulate_along, simulate_length

        generator = np.random.default_rng(rng)
        if length is None or np.isscalar(length):
            return simulate_length(self, checked_count("length", length), generator)
        data = Sequences.of(length, self.chain)
        if data.names is None and not isinstance(length, Sequences):
            raise ModelError("simulate takes one length, a table or Sequences, not a list or an array")
        return simulate_along(self, data, generator)

    def residuals(self, data: Any, *, given: str = "past", counts: str = "random", rng: Seed = None) -> Any:
        """Pseudo-residuals, which are standard normal if the model is right.

        Each value is judged `given` the "past", or the "rest" of the rows. A count covers an interval of probability,
        in which `counts` takes a "random" point or the "middle".
        """
        from hmmkit.models.residuals import residuals

        return residuals(self, data, given=given, counts=counts, rng=rng)

    def stream(self, *, lag: int = 0, by: Any = None, time: Any = None, step: Any = None, resume: Any = None) -> Any:
        """A live filter in constant memory: a `Stream`, or with `by`, the name of a column of ids, `Streams`.

        `lag` is how many rows `smoothed` trails the newest by. `time` names a column of times, in which a gap of
        several times `step` is crossed as missing rows. `resume` takes a stream's `checkpoint()`.
        """
        from hmmkit.models.stream.live import open_stream

        return open_stream(self, lag=lag, by=by, time=time, step=step, resume=resume)

    def forecast(self, data: Any, steps: int, *, future: Any = None, times: Any = None) -> Any:
        """The law of the next `steps` states and rows: a `Forecast`, or `Forecasts` for several sequences.

        `future` is a table of those rows' covariates, if the model has any, and `times` are their times.
        """
        from hmmkit.models.forecast.ahead import forecast

        return forecast(self, data, steps, future=future, times=times)

    def _repr_html_(self) -> str:
        from hmmkit.models.display import model_html

        return model_html(self)

    def state_names(self, states: Ints) -> Any:
        """State numbers as names, if the states have names."""
        return states if self.chain.states is None else names_array(self.chain.states)[states]

    def expected(self, stats: Statistics) -> float:
        return float(self.chain.expected(stats["chain"]) + self.emission.expected(stats["emission"]))

    def gradient(self, stats: Statistics) -> dict[Path, Any]:
        parts = (("chain", self.chain), ("emission", self.emission))
        return {(name, *path): value for name, part in parts for path, value in part.gradient(stats[name]).items()}

    def update(self, stats: Statistics) -> Self:
        return self.with_values(
            chain=self.chain.update(stats["chain"]), emission=self.emission.update(stats["emission"])
        )
