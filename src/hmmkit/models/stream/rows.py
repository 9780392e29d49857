"""Rows on their way into a stream, and the few earlier rows that some models must see in front of them."""

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Ints
from hmmkit.core.data import changes
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import ArrayForm, form_of, rows_as_array
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.unsaid import check_one_sequence, refuse_mixed_sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.trellis import Trellis
from hmmkit.models.memory import widened, with_histories
from hmmkit.models.prepared import modelled_columns, state_codes, state_term

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

# One array for each column. Rows with no column names lie whole under UNNAMED, and times under TIMES.
type Cells = dict[Hashable, Any]
UNNAMED, TIMES = 0, 1


class NamedArrays(ArrayForm):
    """A table that costs nothing to build."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.names = tuple(cells)  # type: ignore[arg-type]
        self.n_rows = len(next(iter(cells.values()), ()))

    def column(self, name: Any) -> Any:
        return self.cells[name]


class Placed(Sequences):
    """Sequences whose errors name a row's place in the stream, not in the block."""

    place: Callable[[int], str]

    def where(self, row: int) -> str:
        return self.place(row)

    def covariate(self, name: Any) -> Any:
        return self.column(held(name) if self.has(held(name)) else name)


def held(name: Any) -> str:
    """The key of a modelled column's second copy, for reading as a covariate: in a hole it repeats and is not blank."""
    return f"{name} as a covariate"


def place_in_stream(id_: Hashable, row: Any) -> str:
    return f"row {row}" if id_ is None else f"stream {id_!r}, row {row}"


def as_sequences(cells: Cells, lengths: Any = None, timed: bool = False) -> Placed:
    """Sequences with no holes. Only a chain that reads times (`timed`) is shown them."""
    named = {name: values for name, values in cells.items() if name not in (UNNAMED, TIMES)}
    form = ArrayForm(cells[UNNAMED]) if UNNAMED in cells else NamedArrays(named)
    data = Placed(form, lengths=lengths)
    data.times, data._step_given = cells.get(TIMES) if timed else None, False
    data.place = lambda row: f"row {row}"
    return data


def one_row(row: Any) -> ArrayForm:
    row = row._asdict() if hasattr(row, "_asdict") else row
    if hasattr(row, "columns"):
        if (table := form_of(row)).n_rows != 1:
            raise DataError(f"update takes one row, but the table has {table.n_rows:,}; use extend for a block")
        return table
    if isinstance(row, Mapping) or (hasattr(row, "to_dict") and np.ndim(row) == 1 and _has_names(row)):
        return NamedArrays({name: rows_as_array([value]) for name, value in row.items()})
    return ArrayForm(rows_as_array([np.asarray(row).tolist() if hasattr(row, "__array__") else row]))


def _has_names(series: Any) -> bool:
    return all(isinstance(name, str) for name in series.index)


def uses_times(chain: Any) -> bool:
    return getattr(chain, "uses_times", False)


def covariates_of(model: "HMM") -> tuple[str, ...]:
    """Times travel apart, so a chain's column of them is not among these."""
    own = () if uses_times(model.chain) else model.chain.covariate_names()
    return tuple(dict.fromkeys([*own, *model.emission.covariate_names()]))


def check_not_mixed(model: "HMM", data: Sequences, time: str | None = None) -> None:
    """Refuse a table that interleaves several sequences, as the model's own queries do. `time` is the stream's."""
    if not data.ids_unsaid:
        return
    used = (*(model.emission.column_names or model.columns or ()), *covariates_of(model))
    if time is not None and data.has(time):
        how = "Open the stream with by={0!r}, or give it hk.Sequences(table, by=False) as one sequence"
        refuse_mixed_sequences(data, data.require(time), used, how)
    check_one_sequence(data, used)


def time_column(model: "HMM", named: str | None) -> str | None:
    return model.chain.time if named is None and uses_times(model.chain) else named


def rows_needed(model: "HMM") -> int:
    """How many earlier rows the model reads in order to weigh a new one."""
    chain, names = model.chain, (*(model.emission.column_names or model.columns or ()), *covariates_of(model))
    differenced = any(map(changes.parse, names))
    return max(model.emission.look_back, chain.look_back + moves_vary(chain)) + differenced


def moves_vary(chain: Any) -> bool:
    return bool(chain.covariate_names()) or uses_times(chain)


def lowered(model: "HMM", data: Sequences, observed: bool = True) -> Trellis:
    """The model on some rows, with a graph whose states do not depend on them, so that messages carry over.

    Future rows are not `observed`: they give no evidence, and nothing follows from their being blank.
    """
    chain, emission = model.chain, model.emission
    columns = modelled_columns(data, chain, emission, model.columns)
    for_chain = None
    if moves_vary(chain):
        for_chain = chain.prepare(data)
        if hasattr(chain, "observing"):
            for_chain = chain.observing(for_chain, columns if observed else None)
    graph, terms = chain.graph(for_chain), emission.terms(emission.prepare(columns)) if observed else []
    if emission.memory:
        graph = with_histories(graph, emission.memory)
        terms = [widened(term, graph.n_columns) for term in terms]
    if data.labels is not None:
        terms = [*terms, state_term(graph, state_codes(chain, *data.labels, data), np.eye(model.n_states))]
    return Trellis(graph, terms, data.offsets)


def cells_of(model: "HMM", data: Sequences, roles: tuple[Any, ...] = ()) -> Cells:
    """The columns that the model reads, in sorted order. For a change, that is the column of levels."""
    names, covariates = model.emission.column_names or model.columns, covariates_of(model)
    if data.names is None and any(map(changes.parse, names or ())):
        data = Columns.named(data, names).data  # which will not take prices for their changes
    if data.names is None:
        for name in covariates:
            data.require(name)
        values = data.sorted(data.form.values)
        if names is None or values.size != len(values) * len(names):
            return {UNNAMED: values}
        return dict(zip(names, values.reshape(len(values), -1).T, strict=True))

    def source(name: Any) -> Any:
        change = None if data.has(name) else changes.parse(name)
        return change[1] if change else name

    cells: Cells = {}
    for name in names or (name for name in data.names if name not in (*roles, *covariates)):
        cells[source(name)] = data.column(source(name))
    modelled = set(cells)
    for name in map(source, covariates):
        cells[held(name) if name in modelled else name] = data.covariate(name)
    return cells


def repeats_in_holes(model: "HMM", cells: Cells) -> set[Hashable]:
    return {TIMES, *(held(name) if held(name) in cells else name for name in covariates_of(model))}


def past_cells(model: "HMM", data: Sequences) -> Cells:
    """The columns as the model reads them, with any changes worked out."""
    names, covariates = model.emission.column_names or model.columns, covariates_of(model)
    if data.names is None:
        values = data.sorted(data.form.values)
        return dict(zip(names, values.reshape(len(values), -1).T, strict=True)) if names else {UNNAMED: values}
    cells: Cells = {name: data.covariate(name) for name in covariates}
    others = (*covariates, *model.chain.covariate_names())
    return cells | {name: data.column(name) for name in names or data.names if names or name not in others}


def blank_cells(model: "HMM", like: Cells, count: int) -> Cells:
    """`count` missing rows of the modelled columns. Rows seen earlier (`like`) show them if the model does not."""
    others = (TIMES, *covariates_of(model))
    names = model.emission.column_names or model.columns or [name for name in like if name not in others]
    if UNNAMED in like:
        return {UNNAMED: np.full((count, *like[UNNAMED].shape[1:]), np.nan)}
    if names or len(others) > 1:
        return {name: np.full(count, np.nan) for name in names or ["value"]}
    try:
        return {UNNAMED: np.full((count, *np.shape(model.emission.average())[1:]), np.nan)}
    except (NotImplementedError, ModelError):
        return {UNNAMED: np.full(count, np.nan)}


def common_type(*arrays: Any) -> Any:
    """A type that holds the values of all. NumPy's own would turn numbers into text."""
    kinds = {array.dtype.kind for array in arrays}
    return np.result_type(*arrays) if len(kinds) == 1 or kinds <= set("biuf") else np.dtype(object)


def with_blanks(values: Any, blank: Any) -> Any:
    """A copy that is missing where `blank` says."""
    numeric = values.dtype.kind in "biuf"
    values = values.astype(float if numeric else object)
    values[blank] = np.nan if numeric else None
    return values


def rows_of(cells: Cells, begin: Any, end: Any = None) -> Cells:
    return {name: values[begin:end] for name, values in cells.items()}


def end_to_end(*blocks: Cells) -> Cells:
    pieces = {name: [block[name] for block in blocks] for name in blocks[0]}
    return {name: np.concatenate(own, dtype=common_type(*own)) for name, own in pieces.items()}


class Tails:
    """The last `depth` rows of every stream: for each column an array (S, depth, ...), filled from the right."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self.cells: Cells = {}

    def in_front(self, cells: Cells, slots: Ints, kept: Ints, counts: Ints) -> tuple[Cells, Ints]:
        """Put kept[i] rows of slots[i] before its counts[i] new ones. Returns them all, and where the new ones are."""
        fresh = np.arange(counts.sum()) + np.repeat(np.cumsum(kept), counts)
        if not kept.any():
            return cells, fresh
        if cells.keys() != self.cells.keys() or any(v.shape[1:] != self.cells[k].shape[2:] for k, v in cells.items()):
            raise DataError(f"the rows have {_described(cells, 1)}, but earlier ones had {_described(self.cells, 2)}")
        owner, place = np.nonzero(np.arange(self.depth) >= self.depth - kept[:, None])
        old = np.ones(len(fresh) + len(owner), bool)
        old[fresh] = False
        joined = {}
        for name, values in cells.items():
            earlier = self.cells[name][slots[owner], place]
            joined[name] = np.empty((len(old), *values.shape[1:]), common_type(earlier, values))
            joined[name][old], joined[name][fresh] = earlier, values
        return joined, fresh

    def keep(self, cells: Cells, slots: Ints, ends: Ints, capacity: int) -> None:
        """Remember the rows before each of `ends`. A stream shorter than `depth` gets filler that is never read."""
        rows = np.maximum(ends[:, None] + np.arange(-self.depth, 0), 0)
        for name, values in cells.items():
            held = self.cells.get(name, values[rows[:1]])
            if len(held) < capacity:
                held = np.resize(held, (capacity, *held.shape[1:]))
            held = self.cells[name] = held.astype(common_type(held, values), copy=False)
            held[slots] = values[rows]

    def of(self, slot: int, count: int) -> Cells:
        """The rows kept for a stream that has seen `count`."""
        return {name: values[slot, max(self.depth - count, 0) :] for name, values in self.cells.items()}


def _described(cells: Cells, axes: int) -> str:
    if UNNAMED in cells:
        return f"{(*cells[UNNAMED].shape[axes:], 1)[0]} unnamed columns"
    return "the columns " + ", ".join("time" if name == TIMES else repr(name) for name in cells)
