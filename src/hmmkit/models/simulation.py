"""Drawing paths and rows from a model, for a length or along a table of covariates, actions or times."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Ints, read_only
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ImpossibleRow, ModelError
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine import engine_on
from hmmkit.engine.walk import random_walk
from hmmkit.models.prepared import state_term

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM


class Simulation(NamedTuple):
    states: Any
    observations: Any


def simulate_length(model: "HMM", length: int, rng: np.random.Generator) -> Simulation:
    if needed := (*model.chain.covariate_names(), *model.emission.covariate_names()):
        raise ModelError(f"the model reads the column {needed[0]!r}; give simulate a table with it, not a length")
    states = draw_states(model, model.chain.graph(None), np.array([0, length]), rng)
    rows = by_name(model.emission.draw_given(states, rng, None), model.columns)
    if isinstance(rows, dict):
        import polars

        rows = polars.DataFrame({name: _as_column(column) for name, column in rows.items()})
    return Simulation(model.state_names(states), rows)


def simulate_along(model: "HMM", data: Sequences, rng: np.random.Generator) -> Simulation:
    states, times = draw_along(model, data, rng)
    rows = model.emission.draw_given(states, rng, data)
    if data.names is not None:
        width = 1 if isinstance(rows, dict) or np.ndim(rows) == 1 else np.shape(rows)[1]
        rows = by_name(rows, model.columns or (("y",) if width == 1 else tuple(f"y{d}" for d in range(width))))
    elif isinstance(rows, dict):
        rows = np.stack(list(rows.values()), 1)
    named = model.state_names(states)
    if not isinstance(rows, dict):
        return Simulation(data.wrap(named, ["state"]), data.wrap(rows, range(np.size(rows[0]))))
    if times is not None and (clock := data.time or model.chain.time) is not None:
        rows[clock] = times
    table = with_columns(data, rows)
    return Simulation(_per_sequence(data, data.unsorted(named)), table)


def draw_along(model: "HMM", data: Sequences, rng: np.random.Generator) -> tuple[Ints, Any]:
    """States for the sorted rows of `data`. Also the rows' times, if exactly timed entries have moved them."""
    chain = model.chain
    states = draw_states(model, chain.graph(chain.observing(chain.prepare(data), None)), data.offsets, rng)
    return states, chain.entry_times(states, data, rng) if getattr(chain, "exact", None) else None


def draw_states(model: "HMM", graph: Graph, offsets: Ints, rng: np.random.Generator) -> Ints:
    """(T,) numbers of the user's states, from the chain's `graph`, starting afresh at each offset."""
    modelled = model.emission.column_names or model.columns or ()
    if fed_back := [name for name in model.chain.covariate_names() if name in modelled]:
        raise ModelError(f"the transitions read the modelled column {fed_back[0]!r}, so the model cannot simulate")
    if (final := model.chain.final_weights()) is None:
        return graph.shown_as[random_walk(graph, offsets, rng)]
    codes = np.ones(offsets[-1], np.int64)
    codes[offsets[1:] - 1] = 0
    trellis = Trellis(graph, [state_term(graph, read_only(codes, np.int64), final[None])], offsets)
    try:
        return graph.shown_as[engine_on("cpu").sample_paths(trellis, 1, int(rng.integers(2**63)))[0]]
    except ImpossibleRow:
        raise ModelError("the chain cannot reach a final state in that many rows") from None


def by_name(rows: Any, names: tuple[str, ...] | None) -> Any:
    if isinstance(rows, dict):
        return {str(name): column for name, column in rows.items()}
    if names is None:
        return rows
    if rows.ndim == 1 and len(names) > 1:
        rows = np.array(rows.tolist(), object)  # symbols that are tuples, with an entry for each column
    return dict(zip(names, rows.reshape(len(rows), -1).T, strict=True))


def _as_column(values: Any) -> Any:
    return values.tolist() if values.dtype == object else values


def with_columns(data: Sequences, columns: dict[str, Any]) -> Any:
    """The user's table, or list of tables, with columns added that are given in sorted order."""
    form: Any = data.form
    return form.extended({name: data.unsorted(values) for name, values in columns.items()})


def _per_sequence(data: Sequences, values: Any) -> Any:
    if data.form.lengths is None:
        return values
    return np.split(values, np.cumsum(data.form.lengths)[:-1])
