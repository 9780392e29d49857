"""Forecasts whose lags reach rows that are partly missing. A particle filter draws what is missing, given the rest."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.errors import DataError
from hmmkit.core.formula.inputs import absent
from hmmkit.core.term_values import term_values
from hmmkit.models.forecast.law import PATHS, Outlook, Piece
from hmmkit.models.forecast.rows import Horizon
from hmmkit.models.particle.weights import Weights
from hmmkit.models.stream.filters import PackedGraph
from hmmkit.models.stream.rows import TIMES, UNNAMED, Cells, as_sequences, common_type, lowered, uses_times, with_blanks

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

# This share of the moves is drawn evenly, so that some particles take a rare move that the next values call for.
EVEN = 0.1


class Cloud(NamedTuple):
    states: Ints  # (n,), of the graph, rising
    recent: Cells  # (n, rows, ...) for each column


class Imputed(Outlook):
    """The future of one sequence, from equally likely completions of its last rows."""

    def __init__(self, model: "HMM", horizon: Horizon, cloud: Cloud, size: int) -> None:
        self.cloud, self.counts = cloud, np.bincount(cloud.states, minlength=size)
        super().__init__(model, horizon, self.counts[None] / len(cloud.states))

    def __reduce__(self) -> tuple[Any, ...]:
        return Imputed, (self.model, self.horizon, self.cloud, len(self.counts))

    def of(self, sequence: int) -> Outlook:
        return self

    def _past(self, states: Ints, rng: np.random.Generator) -> Columns:
        chosen = (np.cumsum(self.counts) - self.counts)[states] + rng.integers(self.counts[states])
        return _columns({name: values[chosen] for name, values in self.cloud.recent.items()}, self.names)

    def _lags(self, order: int) -> Floats:
        values = _columns(self.cloud.recent, self.names).numbers().reshape(len(self.cloud.states), -1, self.width)
        sums = np.zeros((len(self.counts), order, self.width))
        np.add.at(sums, self.cloud.states, values[:, -order:])
        return sums / np.maximum(self.counts, 1)[:, None, None]


def _columns(recent: Cells, keys: Any) -> Columns:
    count, length = next(iter(recent.values())).shape[:2]
    cells = {name: values.reshape(-1, *values.shape[2:]) for name, values in recent.items()}
    return Columns(as_sequences(cells, np.full(count, length)), keys)


def _moved(source: Ints, probs: Floats, states: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """An edge out of each state, and the log of its probability over that with which it was drawn."""
    order = np.flatnonzero(probs > 0)
    order = order[np.argsort(source[order], kind="stable")]
    bounds = np.searchsorted(source[order], np.arange(source.max() + 2))
    offered = (1 - EVEN) * probs[order] + EVEN / np.diff(bounds)[source[order]]
    passed = np.concatenate([[0], np.cumsum(offered)])
    points = passed[bounds[states]] + rng.random(len(states))
    picks = (np.searchsorted(passed, points, "right") - 1).clip(bounds[states], bounds[states + 1] - 1)
    return order[picks], log(probs[order] / offered)[picks]


class _Row:
    """One row with gaps, as each particle has drawn it after its own `recent` rows."""

    def __init__(self, outlook: Outlook, recent: Cells, given: Cells, columns: Ints, rng: np.random.Generator) -> None:
        self.recent, self.columns, modelled = recent, columns, outlook.horizon.modelled
        past = _columns(recent, outlook.names)
        drawn = outlook.model.emission.draw_ahead(columns[:, None], rng, past, as_sequences(given))
        if not isinstance(drawn, dict):
            each = [drawn] if UNNAMED in given else np.moveaxis(drawn.reshape(len(drawn), 1, -1), 2, 0)
            drawn = dict(zip(modelled, each, strict=True))
        self.seen = {name: ~absent(given[name]) for name in modelled}
        self.completed = {name: np.broadcast_to(own, (len(columns), *own.shape)) for name, own in given.items()}
        self.drawn = self.completed | {name: drawn[name].reshape(self.completed[name].shape) for name in modelled}
        for name in modelled:
            kind = common_type(given[name], self.drawn[name])
            self.completed[name] = np.where(self.seen[name], given[name].astype(kind), self.drawn[name].astype(kind))

    def after(self, row: Cells) -> Cells:
        pairs = {name: (values, row[name]) for name, values in self.recent.items()}
        return {name: np.concatenate(pair, 1, dtype=common_type(*pair)) for name, pair in pairs.items()}

    def _evidence(self, piece: Piece, row: Cells) -> Floats:
        columns = _columns(self.after(row), piece.keys)
        terms = piece.family.terms(piece.family.prepare(columns))
        values = (term_values(term, columns.data.offsets[1:] - 1) for term in terms)
        return np.sum([own[np.arange(len(own)), self.columns % own.shape[1]] for own in values], 0)

    def log_weights(self, piece: Piece) -> Floats:
        """The density of the completed values, over that with which the missing ones were drawn."""
        keys, logs = piece.keys or (UNNAMED,), self._evidence(piece, self.completed)
        if all(self.seen[name].all() for name in keys):
            return logs
        blanked = {k: with_blanks(self.drawn[k], np.broadcast_to(self.seen[k], self.drawn[k].shape)) for k in keys}
        return logs - self._evidence(piece, self.drawn | blanked)


def imputed(outlook: Outlook, cells: Cells, since: int) -> Imputed:
    """`cells` end with the `since` rows that lead up to the outlook's future. Its `laws` are for the row before."""
    model, rng, weights = outlook.model, np.random.default_rng(0), Weights(PATHS)
    (law,) = outlook.laws  # type: ignore[misc]
    data = as_sequences(cells, timed=uses_times(model.chain))
    graph = PackedGraph.of(model, lowered(model, data).graph).deepened(model, len(law)).graph
    (source, target, probs), begin = graph.edges, data.n_rows - since
    cells, back = {name: values for name, values in cells.items() if name != TIMES}, model.emission.look_back
    recent = {name: values[None, begin - back : begin].repeat(PATHS, 0) for name, values in cells.items()}
    states, logs = _moved(np.zeros(len(law), int), law, np.zeros(PATHS, int), rng)
    for t in range(begin, data.n_rows):
        moves = probs if isinstance(probs, np.ndarray) else term_values(probs, np.array([t]))[0]
        edges, by_move = _moved(source, moves, states, rng)
        states, logs = target[edges], logs + by_move
        columns = states if graph.column is None else graph.column[states]
        row = _Row(outlook, recent, {name: values[t : t + 1] for name, values in cells.items()}, columns, rng)
        if any(seen.any() for seen in row.seen.values()):
            logs = logs + sum(map(row.log_weights, outlook.pieces()))
        if not np.isfinite(weights.multiply(read_only(logs))):
            raise DataError(f"row {data.n_rows - t} from the end is impossible whatever values are missing before it")
        chosen = weights.systematic(rng.random(), PATHS)
        chosen = chosen[np.argsort(states[chosen], kind="stable")]
        recent = {name: values[chosen, 1:] for name, values in row.after(row.completed).items()}
        states, logs = states[chosen], np.zeros(PATHS)
        weights.reset()
    return Imputed(model, outlook.horizon, Cloud(states, recent), graph.size)
