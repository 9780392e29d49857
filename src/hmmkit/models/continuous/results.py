"""Estimates of continuous states, and forecasts."""

from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Seed
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.models.continuous.data import input_values, sequences_of
from hmmkit.models.hmm import checked_count
from hmmkit.models.simulation import Simulation

# The most numbers that one forecast, or one set of draws, may hold.
MOST_NUMBERS = 2**29
QUANTILE_PATHS = 20_000


def _sd(estimate: Any) -> Floats:
    return np.sqrt(np.maximum(estimate.cov.diagonal(0, 1, 2), 0))


class Moments(NamedTuple):
    """The state at each row: `mean` is (T, n), or a table for a table, and `cov` is a (T, n, n) array."""

    mean: Any
    cov: Floats

    @property
    def sd(self) -> Floats:
        """(T, n) standard deviations."""
        return _sd(self)


class RegimeMoments(NamedTuple):
    """`regimes` is (T, K), the probability of each regime. `mean` and `cov` are the state's, over all regimes."""

    regimes: Any
    mean: Any
    cov: Floats

    @property
    def sd(self) -> Floats:
        """(T, n) standard deviations."""
        return _sd(self)


class ParticleMoments(NamedTuple):
    """`mean` and `cov` as in Moments. `effective_size` is (T,): about how many independent draws they rest on."""

    mean: Any
    cov: Floats
    effective_size: Floats

    @property
    def sd(self) -> Floats:
        """(T, n) standard deviations."""
        return _sd(self)


def checked_size(name: str, count: Any, each: int) -> int:
    if checked_count(name, count) * each > MOST_NUMBERS:
        raise ModelError(f"{name} is {count:,}, which makes more than {MOST_NUMBERS:,} numbers")
    return int(count)


def future_inputs(data: Sequences, future: Any, inputs: tuple[Any, ...], steps: int) -> list[Floats]:
    """(steps, k) for each sequence, from one table for all, a list of tables, or a table with the data's ids."""
    if not inputs:
        return [np.empty((steps, 0))] * len(data)
    if future is None:
        raise DataError(
            f"the model reads the column {inputs[0]!r}; give its next {steps} values in a table, as future="
        )
    coming = sequences_of(future)
    if data.ids is not None and coming.ids is None and isinstance(data.by, str) and coming.has(data.by):
        coming = Sequences(future, by=data.by)
    if (np.diff(coming.offsets) != steps).any():
        raise DataError(
            f"future must have {steps} rows for each sequence, not {np.diff(coming.offsets).tolist()!r:.80}"
        )
    alone = coming.names is None and coming.form.values.size == coming.n_rows * len(inputs)
    each = list(input_values(coming, tuple(range(len(inputs))) if alone else inputs).reshape(len(coming), steps, -1))
    if data.ids is not None and coming.ids is not None:
        by_id = dict(zip(coming.ids, each, strict=True))
        if absent := [id_ for id_ in data.ids if id_ not in by_id]:
            raise DataError(f"future has no rows for sequence {absent[0]!r}")
        return [by_id[id_] for id_ in data.ids]
    if len(each) not in (1, len(data)):
        raise DataError(f"future has {len(each)} sequences, but the data has {len(data)}")
    return each * (len(data) // len(each))


class StateForecast:
    """The law of the rows after one sequence, and of their continuous states. `model.forecast()` makes one.

    `states` is what `filter` would give for those rows. `mean`, `sd` and `quantile` are (steps,) for one column and
    (steps, p) for several. Quantiles are exact for a LinearGaussian, and otherwise those of 20,000 seeded paths.
    """

    def __init__(
        self,
        states: Any,
        rows: Moments | None,
        draw: Callable[[int, np.random.Generator], tuple[Any, Floats]],
        columns: tuple[Any, ...] | None,
        normal: bool = False,
    ) -> None:
        self.states, self.steps, self.columns = states, len(states.cov), columns
        self._rows, self._draw, self._normal = rows, draw, normal

    @cached_property
    def _paths(self) -> Floats:
        count = min(QUANTILE_PATHS, max(1000, 2**24 // self.steps))
        return self.sample(count, rng=0).reshape(count, self.steps, -1)

    @cached_property
    def _moments(self) -> Moments:
        if self._rows is not None:
            return self._rows
        mean = self._paths.mean(0)
        return Moments(mean, np.einsum("dti,dtj->tij", self._paths - mean, self._paths - mean) / len(self._paths))

    def _shaped(self, values: Floats) -> Floats:
        return values[..., 0] if values.shape[-1] == 1 else values

    @property
    def mean(self) -> Floats:
        """The mean of each future row."""
        return self._shaped(self._moments.mean)

    @property
    def sd(self) -> Floats:
        """The standard deviation of each future value."""
        return self._shaped(self._moments.sd)

    @property
    def cov(self) -> Floats:
        """(steps, p, p): the covariance of each future row."""
        return self._moments.cov

    def quantile(self, q: Any) -> Floats:
        """The value that each future row stays under with probability q. A list adds a first axis."""
        levels = np.asarray(q)
        if levels.dtype.kind != "f" or levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ModelError(f"q must be a probability between 0 and 1, or a list of them, not {q!r:.80}")
        if not self._normal:
            return self._shaped(np.quantile(self._paths, levels, axis=0, method="inverted_cdf"))
        return self.mean + np.multiply.outer(np.vectorize(NormalDist().inv_cdf)(levels), self.sd)

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The ends of the central interval that holds each future value with probability `level`."""
        low, high = self.quantile([(1 - level) / 2, (1 + level) / 2] if 0 < level < 1 else level)
        return low, high

    def simulate(self, count: int, *, rng: Seed = None) -> Simulation:
        """`count` futures: their states, and their rows as `sample` gives them."""
        count = checked_size("count", count, self.steps * self.states.cov.shape[1])
        states, rows = self._draw(count, np.random.default_rng(rng))
        return Simulation(states, self._shaped(rows))

    def sample(self, count: int, *, rng: Seed = None) -> Floats:
        """Whole future paths of rows: (count, steps), or (count, steps, p)."""
        return self.simulate(count, rng=rng).observations

    def table(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Any:
        """A Polars table with a row for each step, and each column's mean and quantiles."""
        import polars

        summaries = {"mean": self.mean} | {f"{100 * q:g}%": self.quantile(q) for q in quantiles}
        names, table = self.columns or range(self.mean[0].size), {"step": np.arange(1, self.steps + 1)}
        for position, name in enumerate(names):
            prefix = f"{name} " * (len(names) > 1)
            table |= {prefix + key: values.reshape(self.steps, -1)[:, position] for key, values in summaries.items()}
        return polars.DataFrame(table)

    def __repr__(self) -> str:
        return f"<StateForecast: {self.steps:,} step{'s' * (self.steps != 1)}>"
