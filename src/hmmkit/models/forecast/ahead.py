"""Forecasts: the law of the states and the rows that come after the data."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Seed
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.names import names_array
from hmmkit.models.forecast.ends import last_laws
from hmmkit.models.forecast.gaps import bridged
from hmmkit.models.forecast.law import Outlook, Piece, is_numeric, symbols_of
from hmmkit.models.forecast.rows import future_cells, given_times, horizon_of, index_dates
from hmmkit.models.hmm import HMM, checked_count
from hmmkit.models.simulation import Simulation
from hmmkit.models.stream.gaps import rows_since_whole
from hmmkit.models.stream.rows import TIMES, Cells, as_sequences, past_cells, time_column, uses_times

if TYPE_CHECKING:
    from hmmkit.models.stream.bank import Bank

# Sequences times steps times states.
MOST_CELLS = 2**28


class Forecast:
    """The law of the next `steps` states and rows of one sequence. `model.forecast()` makes one.

    `mean`, `sd` and `quantile` are (steps,) for one column and (steps, D) for several, with NaN for symbols.
    `forecast["name"]` is the forecast of one column. They are exact, except past the first step of a model with lags:
    there quantiles, and means other than an autoregression's, come from 20,000 simulated paths with a fixed seed.
    So does the mean of an angle, which is its mean direction, and a column that reads another in the same row.
    """

    def __init__(self, outlook: Outlook, id: Hashable = None, times: Any = None, column: int | None = None) -> None:
        self._outlook, self._column = outlook, column
        #: The sequence's id, if the data had ids.
        self.id = id
        #: The future times, if they were given or the data's were regular.
        self.times = times

    @property
    def model(self) -> HMM:
        return self._outlook.model

    @property
    def steps(self) -> int:
        return self._outlook.horizon.steps

    @property
    def columns(self) -> tuple[Any, ...]:
        """The modelled columns' names, or their numbers if they have none."""
        names = self._outlook.names or tuple(range(self._outlook.width))
        return names if self._column is None else names[self._column : self._column + 1]

    def __getitem__(self, column: Any) -> "Forecast":
        names = self._outlook.names or tuple(range(self._outlook.width))
        if column not in names:
            raise KeyError(f"the forecast has no column {column!r}; its columns are {', '.join(map(repr, names))}")
        return Forecast(self._outlook, self.id, self.times, names.index(column))

    def _pieces(self) -> list[Piece]:
        pieces, at = self._outlook.pieces(), self._column
        return [piece for piece in pieces if at is None or piece.positions.start <= at < piece.positions.stop]

    def _by_column(self, summary: Any) -> Floats:
        pieces, values = self._pieces(), np.full((len(self._outlook.ahead), self._outlook.width), np.nan)
        # With no column of numbers at all, the first one says so.
        for piece in [piece for piece in pieces if is_numeric(piece.family)] or pieces:
            values[:, piece.positions] = summary(piece)
        return values.reshape(-1, *self._outlook.shape) if self._column is None else values[:, self._column]

    @property
    def states(self) -> Floats:
        """(steps, K): the probability of each state."""
        return self._outlook.states

    @cached_property
    def mean(self) -> Floats:
        """The mean of each future row."""
        return self._by_column(self._outlook.mean)

    @cached_property
    def sd(self) -> Floats:
        """The standard deviation of each future row, or the circular one of an angle.

        It comes from the simulated paths where there is no formula: past the first step of a model with lags, and for
        angles, binomials, multinomials, regressions that are not Normal, and families of your own.
        """
        return self._by_column(self._outlook.sd)

    def quantile(self, q: Any) -> Floats:
        """The least value that each future row stays at or under with probability q. A list adds a first axis."""
        levels = np.asarray(q)
        if levels.dtype.kind != "f" or levels.ndim > 1 or not ((levels > 0) & (levels < 1)).all() or not levels.size:
            raise ModelError(f"q must be a probability between 0 and 1, or a list of them, not {q!r:.80}")
        if levels.ndim:
            return np.stack([self.quantile(level) for level in levels])
        return self._by_column(lambda piece: self._outlook.quantile(piece, float(levels)))

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The ends of the central interval that holds each future row with probability `level`, or more for counts."""
        if not 0 < level < 1:
            raise ModelError(f"level must lie between 0 and 1, not {level!r}")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @property
    def symbols(self) -> tuple[Hashable, ...] | None:
        """The symbols that `probabilities` is about; None unless the forecast is of one column of symbols."""
        pieces = self._pieces()
        return symbols_of(pieces[0].family) if len(pieces) == 1 else None

    @cached_property
    def probabilities(self) -> Floats:
        """(steps, M): the probability of each of `symbols`."""
        if self.symbols is None:
            raise ModelError('only one column of symbols has probabilities; choose it with forecast["name"]')
        return self._outlook.probabilities(self._pieces()[0])

    def simulate(self, count: int, *, rng: Seed = None) -> Simulation:
        """`count` futures: their (count, steps) states, and their rows as `sample` gives them."""
        if checked_count("count", count) * self.steps > MOST_CELLS:
            raise ModelError(f"{count:,} paths of {self.steps:,} steps are more than {MOST_CELLS:,} rows")
        states, rows = self._outlook.simulate(int(count), np.random.default_rng(rng))
        if self._column is not None or (isinstance(rows, dict) and len(rows) == 1):
            own = isinstance(rows, dict)
            rows = rows[self.columns[0]] if own else rows.reshape(*states.shape, -1)[:, :, self._column]
        return Simulation(self.model.state_names(states), rows)

    def sample(self, count: int, *, rng: Seed = None) -> Any:
        """Whole future paths of rows: (count, steps), (count, steps, D), or a dict of them for several families."""
        return self.simulate(count, rng=rng).observations

    def table(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Any:
        """A Polars table with a row for each step: the states' probabilities, and each column's mean and quantiles."""
        import polars

        table: dict[str, Any] = {"step": np.resize(np.arange(1, self.steps + 1), len(self.states))}
        if self.times is not None:
            table["time"] = (
                self.times.astype("M8[us]") if self.times.dtype in ("M8[s]", "M8[m]", "M8[h]") else self.times
            )
        table |= {f"p({state})": self.states[:, k] for k, state in enumerate(self.model.states)}
        numeric = any(is_numeric(piece.family) for piece in self._pieces())
        summaries = {"mean": self.mean} | {f"{100 * q:g}%": self.quantile(q) for q in quantiles} if numeric else {}
        for position, name in enumerate(self.columns):
            own, prefix = self[name], f"{name} " * (len(self.columns) > 1)
            if is_numeric(own._pieces()[0].family):
                table |= {prefix + key: v.reshape(len(v), -1)[:, position] for key, v in summaries.items()}
            if own.symbols is not None:
                table[f"{prefix}likeliest"] = _as_column(names_array(own.symbols)[own.probabilities.argmax(1)])
                shown = own.symbols if len(own.symbols) <= 50 else ()
                table |= {f"p({name or 'symbol'}={symbol})": own.probabilities[:, m] for m, symbol in enumerate(shown)}
        return polars.DataFrame(table)

    def __repr__(self) -> str:
        whose = "" if self.id is None else f" for {self.id!r}"
        return f"<Forecast{whose}: {self.steps:,} step{'s' * (self.steps != 1)}>"

    def __str__(self) -> str:
        from hmmkit.models.display import page_text, table_page

        return page_text(*table_page(self.table()))

    def _repr_html_(self) -> str:
        from hmmkit.models.display import table_html

        return table_html(self.table())


class Forecasts(list[Forecast]):
    """One `Forecast` for each sequence, in the data's order. `by_id` finds them by id."""

    def __init__(self, whole: Outlook, ids: list[Any], by: Any, times: Any) -> None:
        each = [None] * len(ids) if times is None else times.reshape(len(ids), -1)
        super().__init__(Forecast(whole.of(at), id_, each[at]) for at, id_ in enumerate(ids))
        self._whole, self._by = Forecast(whole, None, times), by
        self.by_id: dict[Any, Forecast] = {forecast.id: forecast for forecast in self}

    def table(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Any:
        """The forecasts' tables one under another, after the sequences' ids."""
        import polars

        table, several = self._whole.table(quantiles), isinstance(self._by, tuple)
        for at, name in enumerate(self._by if several else [self._by or "sequence"]):
            ids = _as_column(names_array([id_[at] if several else id_ for id_ in self.by_id]).repeat(self[0].steps))
            table = table.insert_column(at, polars.Series(f"{name} id" if name in table.columns else str(name), ids))
        return table


def _as_column(names: Any) -> Any:
    return list(map(str, names)) if names.dtype == object else names


def forecast(model: HMM, data: Any, steps: int, *, future: Any = None, times: Any = None) -> Forecast | Forecasts:
    """The law of the `steps` rows after the data: a `Forecast`, or `Forecasts` for several sequences.

    `future` is a table of those rows' covariates, if the model has any: one for all sequences, a list of tables, or a
    table with the data's column of ids. `times` are their times, which are otherwise taken from `future` or continue
    the data's regular ones.
    """
    rows = model.prepare(data).columns.data
    if rows.device != "cpu" and rows.names is None:
        rows = rows.with_values(rows.sorted(rows.form.values))  # a forecast is small work, done on the host
    steps, ids = _checked_steps(model, steps, len(rows)), rows.ids or list(range(len(rows)))
    time = time_column(model, rows.time)
    coming = future_cells(model, future, ids if len(ids) > 1 or rows.ids else [None], rows.by, time, steps)
    if times is None and TIMES not in coming and rows.step is not None:
        coming[TIMES] = np.concatenate([rows.times_after(sequence, steps) for sequence in range(len(rows))])
    elif (
        times is None
        and TIMES not in coming
        and not uses_times(model.chain)
        and (dates := index_dates(rows)) is not None
    ):
        times = Sequences(dates, time=dates).times_after(0, steps)
    past = past_cells(model, rows)
    if rows.times is not None or time is not None:
        past[TIMES] = rows.column(time) if rows.times is None else rows.times
    since = rows_since_whole(model, past, rows.offsets).clip(0)
    outlook, times = _outlook(model, last_laws(model, rows, since), past, rows.offsets, since, steps, coming, times)
    return Forecasts(outlook, ids, rows.by, times) if rows.one_or_each([None]) else Forecast(outlook, None, times)


def forecast_stream(bank: "Bank", id_: Hashable, steps: int, future: Any, times: Any) -> Forecast:
    model, gap = bank.model, bank.gaps.get(id_)
    tail, since = (bank.tail(id_), 0) if gap is None else (gap.cells, gap.since)
    steps = _checked_steps(model, steps, 1)
    coming = future_cells(model, future, [id_], bank.by, bank.time, steps)
    past = past_cells(model, as_sequences(tail)) if tail else {}
    if TIMES in tail:
        past[TIMES] = tail[TIMES]
        if times is None and TIMES not in coming and bank.step:
            coming[TIMES] = bank.step.after(tail[TIMES][-1], np.arange(1, steps + 1))
    laws = bank.packed.laws(bank.carried[[bank.slots[id_]]]) if bank.count(id_) else None
    laws, offsets = laws if gap is None else gap.law[None], np.array([0, len(next(iter(tail.values()), ()))])
    outlook, times = _outlook(model, laws, past, offsets, np.array([since]), steps, coming, times)
    return Forecast(outlook, id_, times)


def _checked_steps(model: HMM, steps: Any, count: int) -> int:
    if getattr(model.chain, "lag", 1) > 1:
        raise ModelError(f"one step of this chain spans {model.chain.lag} rows, so it cannot forecast single rows")
    if checked_count("steps", steps) * count * model.n_states > MOST_CELLS:
        raise ModelError(f"steps is {steps:,}; sequences x steps x states may be at most {MOST_CELLS:,}")
    return int(steps)


def _outlook(
    model: HMM, laws: Floats | None, past: Cells, offsets: Ints, since: Ints, steps: int, coming: Cells, times: Any
) -> tuple[Outlook, Any]:
    """The `laws` are for the rows before the last `since` of each sequence. Also returns the future times, or None."""
    count = len(offsets) - 1
    listed = coming.pop(TIMES, None)
    times = listed if times is None else given_times(times, count, steps)
    if uses_times(model.chain):
        if times is None:
            raise DataError("the chain runs in continuous time, so the forecast needs times=, the future times")
        if TIMES in past:
            _require_later(past[TIMES][offsets[1:] - 1], times.reshape(count, steps))
        coming[TIMES] = times
    outlook = Outlook(model, horizon_of(model, past, offsets, steps, coming), laws)
    if since.any():
        _checked_steps(model, steps + int(since.max()), 1)
        outlook = bridged(outlook, past, offsets, since)
    outlook.states  # noqa: B018  (a fault in the future rows is reported now, not at the first use)
    return outlook, times


def _require_later(last: Any, times: Any) -> None:
    if (last.dtype.kind == "M") != (times.dtype.kind == "M"):
        raise DataError("the forecast's times and the data's must both be dates, or both numbers")
    before = np.column_stack([last, times[:, :-1]])
    if (backwards := times < before).any():
        raise DataError(f"the forecast's time {times[backwards][0]} comes before {before[backwards][0]}")
