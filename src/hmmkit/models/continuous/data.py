"""Rows of numbers and inputs, read and checked as an HMM's are."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.models.hmm import checked_count
from hmmkit.models.simulation import Simulation, with_columns


class Observed(NamedTuple):
    y: Floats  # (T, p), NaN where missing
    inputs: Floats  # (T, k)
    first: Bools  # (T + 1,): whether each row begins a sequence, and then True


def as_names(field: str, given: Any) -> tuple[Any, ...] | None:
    if given is None:
        return None
    names = tuple(given) if isinstance(given, list | tuple | range | np.ndarray) else (given,)
    if not all(isinstance(name, str | int | np.integer) for name in names) or len(set(names)) < len(names):
        raise ModelError(f"{field} must be a list of distinct names, not {given!r:.80}")
    return tuple(name.item() if isinstance(name, np.generic) else name for name in names)


def firsts(offsets: Ints) -> Bools:
    first = np.zeros(offsets[-1] + 1, bool)
    first[offsets] = True
    return first


def sequences_of(data: Any) -> Sequences:
    data = Sequences.of(data)
    if data.labels is not None:
        raise DataError("labels are for hidden Markov models; give a known continuous state as a column with no noise")
    if data.device != "cpu":
        raise DataError(f"models with continuous states run on data in this process's memory, not on {data.device}")
    return data


def input_values(data: Sequences, names: tuple[Any, ...]) -> Floats:
    """(T, k). An array's inputs are named by position."""
    if not names:
        return np.empty((data.n_rows, 0))
    for name in names if data.names is None else ():
        if not isinstance(name, int):
            data.require(name)
        if not 0 <= name < (width := Columns(data).width):
            raise DataError(f"the model reads an input from column {name}, but the data has {width} columns")
    columns = Columns(data, names, carry=True)
    values = columns.numbers()
    if not columns.complete:
        columns.refuse(np.isnan(values), "is missing, but an input needs a value in every row")
    return values


def modelled(data: Sequences, names: tuple[Any, ...] | None, inputs: tuple[Any, ...]) -> Columns:
    """The named columns or, with no names, all that are not inputs."""
    if data.names is None and inputs:
        return Columns(data, tuple(position for position in range(Columns(data).width) if position not in inputs))
    if data.names is not None and names is None:
        read = {data.require(name) for name in inputs}
        names = tuple(name for name in data.names if name not in read)
    return Columns.named(data, names)


class Reading:
    """Data that has been checked for one structure of model. `width` is None if any number of columns will do."""

    def __init__(self, data: Any, names: tuple[Any, ...] | None, inputs: tuple[Any, ...], width: int | None) -> None:
        self.data = sequences_of(data)
        given, columns = input_values(self.data, inputs), modelled(self.data, names, inputs)
        self.columns = columns
        self.names = names if self.data.names is None else columns.keys
        if names is None and self.data.names is not None and width is not None and columns.width > width:
            listed = ", ".join(map(repr, columns.keys or ()))
            raise DataError(
                f"the table has the columns {listed:.200}, but the model takes {width}; choose with the model's "
                "columns=, or name a column of times with Sequences(table, time=)"
            )
        self.observed = Observed(columns.numbers(width), given, firsts(self.data.offsets))

    def replaced(self, values: Floats) -> Sequences:
        """The same sequences, inputs and gaps, with other values."""
        data, values = self.data, np.where(np.isnan(self.observed.y), np.nan, values)
        if data.names is not None:
            return data.with_values(dict(zip(self.columns.keys or (), values.T, strict=True)))
        whole = Columns(data).numbers().copy()
        whole[:, np.array(self.columns.keys or range(whole.shape[1]))] = values
        return data.with_values(whole)

    def row_weights(self) -> Floats:
        weights = np.ones(len(self.data)) if self.data.weights is None else self.data.weights
        return read_only(np.repeat(weights, np.diff(self.data.offsets)))


def summed(data: Sequences, logliks: Floats, per: str | None = None) -> Any:
    """Each row's log-likelihood, added up as the caller asked."""
    if per not in (None, "sequence", "step"):
        raise ModelError(f'per must be "sequence" or "step", not {per!r}')
    if per == "step":
        return data.wrap(logliks, ["loglik"])
    totals = logliks.sum(keepdims=True) if len(data) == 1 else np.add.reduceat(logliks, data.offsets[:-1])
    if per == "sequence":
        return totals
    weights = data.weights
    return float(totals.sum() if weights is None else weights[weights > 0] @ totals[weights > 0])


def refuse_impossible(data: Sequences, logliks: Floats) -> None:
    """Raise for the first row that the model cannot explain."""
    if not np.isfinite(logliks.sum()):
        row = int(np.argmin(np.isfinite(logliks)))
        refuse_overflow(data, logliks[: row + 1])
        raise DataError(f"{data.where(row)} is impossible under the model: no state that it can be in emits it")


def refuse_overflow(data: Sequences, logliks: Floats) -> None:
    if np.isnan(logliks.sum()):
        place = data.where(int(np.argmax(np.isnan(logliks))))
        raise DataError(f"{place}: the state has grown past the range of a float; the model is explosive there")


def per_row(data: Sequences, record: Any, labels: Sequence[Sequence[Hashable] | None], *arrays: Floats) -> Any:
    """A record of per-row results in the caller's form, or a list of records for a list of sequences.

    An array whose labels are None has no form as a table, so it stays an array, in the input's row order.
    """
    fields = [
        data.wrap(array, names) if names is not None else in_input_order(data, array)
        for array, names in zip(arrays, labels, strict=True)
    ]
    return [record(*each) for each in zip(*fields, strict=True)] if isinstance(fields[0], list) else record(*fields)


def cut(data: Sequences, values: Any, axis: int = 0) -> Any:
    """Rows in the input's order, as a list if the input was a list of sequences."""
    if data.form.lengths is None:
        return values
    edges = np.concatenate([[0], np.cumsum(data.form.lengths)]).tolist()
    return [values[(slice(None),) * axis + (slice(begin, end),)] for begin, end in pairwise(edges)]


def in_input_order(data: Sequences | None, values: Any) -> Any:
    return values if data is None else cut(data, data.unsorted(values))


def rows_to_simulate(length: Any, inputs: tuple[Any, ...]) -> tuple[Sequences | None, Floats, Ints]:
    """The table that a simulation follows, if any, with its inputs and offsets."""
    if not (length is None or np.isscalar(length)):
        data = sequences_of(length)
        return data, input_values(data, inputs), data.offsets
    if inputs:
        raise ModelError(f"the model reads the column {inputs[0]!r}; give simulate a table with it, not a length")
    return None, np.empty((checked_count("length", length), 0)), np.array([0, length])


def simulation(data: Sequences | None, states: Any, y: Floats, names: tuple[Any, ...] | None) -> Simulation:
    """As an HMM's: one unnamed column is flat, named columns are a table, and a table that was given is added to."""
    states, flat = in_input_order(data, states), y[:, 0] if y.shape[1:] == (1,) else y
    if data is None and names is None:
        return Simulation(states, flat)
    if data is not None and data.names is None:
        return Simulation(states, in_input_order(data, flat))
    y = y.reshape(len(y), -1)
    names = names or (("y",) if y.shape[1] == 1 else tuple(f"y{d}" for d in range(y.shape[1])))
    columns = dict(zip(map(str, names), y.T, strict=True))
    if data is not None:
        return Simulation(states, with_columns(data, columns))
    import polars

    return Simulation(states, polars.DataFrame(columns))
