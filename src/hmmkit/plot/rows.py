"""What a picture is of: the model, its columns, and their rows as plain arrays in time order."""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import ArrayForm, factorise
from hmmkit.core.data.lagged import Lagged
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.subsets import Subset
from hmmkit.core.errors import DataError, ModelError
from hmmkit.emissions.by_column import ByColumn
from hmmkit.models.forecast.rows import index_dates
from hmmkit.models.hmm import HMM
from hmmkit.models.prepared import modelled_columns, state_codes
from hmmkit.models.stream.rows import check_not_mixed


class InOrder(Subset):
    """Some sequences, whose results are plain arrays in sorted order, with the rows of holes."""

    def __init__(self, whole: Sequences, first: int = 0, last: int | None = None, most_rows: int | None = None) -> None:
        offsets = whole.offsets[first : None if last is None else last + 2]
        if most_rows is not None and offsets[-1] - offsets[0] > most_rows:
            offsets = np.append(offsets[offsets < offsets[0] + most_rows], offsets[0] + most_rows)
        super().__init__(whole, np.arange(offsets[0], offsets[-1]), offsets - offsets[0])
        self.ids = whole.ids and whole.ids[first : first + len(self)]
        if not first and (dates := index_dates(whole)) is not None:
            self.times = dates[self.rows]
        # Results are not to be cut into a list, even if the data came as one, nor left on a GPU.
        self.form = ArrayForm(whole.form.values) if whole.names is None else copy(whole.form)
        self.form.lengths, self.device = None, "cpu"

    def wrap(self, values: Any, labels: Sequence[Hashable]) -> Any:
        return values

    def unsorted(self, values: Any) -> Any:
        return values


def with_part(given: Any, attribute: str, needed: str) -> Any:
    """`given`, which a picture can only use if it has that attribute."""
    if not hasattr(given, attribute):
        raise ModelError(f"this picture needs {needed}, not a {type(given).__name__}")
    return given


def fit_of(source: Any) -> Any:
    """A selection stands for its best fit."""
    return getattr(source, "best", source)


def model_of(source: Any) -> Any:
    """Fits and posteriors hold a model."""
    return getattr(fit_of(source), "model", source)


def hidden_markov(source: Any) -> HMM:
    return with_part(model_of(source), "emission", "a hidden Markov model or its fit")


def rows_of(source: Any, data: Any, sequence: Any = None, most_rows: int | None = None) -> InOrder:
    """`data`, or else the fit's own; of data in shards, its sample. `sequence` picks one by id or position."""
    if data is None and (data := getattr(fit_of(source), "data", None)) is None:
        raise DataError("this picture needs data: pass it after the model, or pass a fit")
    whole = Sequences.of(data, _chain(source))
    whole = Sequences.of(whole.sample, _chain(source)) if whole.in_shards else whole  # type: ignore[attr-defined]
    whole = whole.whole if isinstance(whole, Lagged) else whole
    if isinstance(model := model_of(source), HMM):
        check_not_mixed(model, whole)
    if sequence is None:
        return InOrder(whole, most_rows=most_rows)
    if whole.ids is not None and sequence in whole.ids:
        sequence = whole.ids.index(sequence)
    elif not isinstance(sequence, int | np.integer) or not 0 <= sequence < len(whole):
        raise DataError(f"the data has no sequence {sequence!r}; it has {whole.ids or list(range(len(whole)))!r:.200}")
    return InOrder(whole, sequence, sequence, most_rows)


def _chain(source: Any) -> Any:
    return getattr(model_of(source), "chain", None)


def decoded(model: HMM, rows: InOrder, decoder: str) -> Ints:
    """(T,) state numbers."""
    if decoder in ("filter", "smooth"):
        return np.asarray(getattr(model, decoder)(rows).argmax(1))
    if decoder != "viterbi":
        raise ModelError(f'decoder must be "viterbi", "smooth" or "filter", not {decoder!r}')
    path = model.viterbi(rows)
    return path if model.chain.states is None else state_codes(model.chain, *factorise(path), rows)


class Variable(NamedTuple):
    """One modelled column, its family, and its position among that family's columns and among all."""

    name: Any
    family: Any
    within: int
    position: int
    columns: Columns

    @property
    def title(self) -> Any:
        return self.name if isinstance(self.name, str) else f"column {self.name}" if self.name is not None else "value"

    def symbols(self) -> tuple[Sequence[Any], Floats] | None:
        """The family's symbols and each row's position among them, NaN where missing; None for numbers."""
        if (known := getattr(self.family, "symbols", None)) is None:
            return None
        distinct, codes = self.columns.symbols()
        position = {symbol: at for at, symbol in enumerate(known)}
        return known, np.array([position.get(value, np.nan) for value in distinct], float)[codes]

    def numbers(self) -> Floats:
        return self.columns.numbers()[:, 0]


def inputs_of(model: Any) -> tuple[Any, ...]:
    """The covariates of a model with continuous states."""
    return tuple(getattr(getattr(model, "systems", [model])[0], "inputs", ()))


def variables(model: Any, rows: Sequences) -> list[Variable]:
    if isinstance(model, HMM):
        emission, whole = model.emission, modelled_columns(rows, model.chain, model.emission, model.columns)
        names = emission.column_names or model.columns
    else:
        from hmmkit.models.continuous.data import modelled

        emission, names = None, getattr(model, "columns", None)
        whole = modelled(rows, names, inputs_of(model))
    keys = whole.keys or tuple(range(whole.width))
    names = names or (keys if whole.width > 1 or whole.keys else (None,))
    if hasattr(emission, "symbols"):
        return [Variable(names[0] if len(names) == 1 else ", ".join(map(str, names)), emission, 0, 0, whole)]
    owners = [(emission, within) for within in range(whole.width)]
    if isinstance(emission, ByColumn):
        sizes = (len(key) if isinstance(key, tuple) else 1 for key in emission)
        owners = [(own, at) for own, size in zip(emission.values(), sizes, strict=True) for at in range(size)]
    return [Variable(names[at], *owners[at], at, Columns(rows, (keys[at],))) for at in range(whole.width)]


def variable(model: Any, rows: Sequences, column: Any, or_any: bool = False) -> Variable:
    """By name or position; the first by default. With `or_any`, the name may be of a column that is not modelled."""
    found = variables(model, rows)
    for own in (
        *(own for own in found if own.name == column),
        *(own for own in found if own.position == (column or 0)),
    ):
        return own
    if or_any and isinstance(column, str) and rows.names is not None:
        return Variable(column, None, 0, 0, Columns(rows, (column,)))
    raise DataError(f"the model has no column {column!r}; it has {[own.name for own in found]!r:.200}")
