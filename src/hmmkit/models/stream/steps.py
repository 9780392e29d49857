"""The filter's step for streams: exact at any magnitude, and cheap enough to call for a single row.

N counts the graph's states, C the emission's columns, K the user's states, E edges and D numeric values in a row.
Numba spends about 0.1 microseconds on each array that it is handed and far more on a record, so the graph travels as
one array of integers and one of floats, and all that a stream carries as one row of floats:

    loglik, its rounding error, rows seen, the last surprise | N log-probabilities | N probabilities | lag x E ratios

The logs let a state come back from 1e-500. The ratios are p(source | target, rows before the target) for each edge
into each of the last `lag` rows, in a ring. Smoothing is a product of them, which cannot underflow to any effect.
"""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log, read_only
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.errors import ImpossibleRow
from hmmkit.core.term_values import term_values
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine import engine_on

LOGLIK, ROUNDING, COUNT, SURPRISE, LOGS = range(5)
# A sum above this has lost nothing that matters to underflow. Below it, the sum is taken again from the logs.
TRUSTED = 1e-280
# The log of a share of the probability that changes no answer.
NEGLIGIBLE = -23.0
# Rows times states from which the vector engine repays its set-up.
LONG_BLOCK = 2**15


class PackedGraph:
    """A graph laid out for the kernels, with its edges sorted by target.

    Laws come out for the user's states or, `by_column`, for the emission's columns.
    """

    def __init__(self, graph: Graph, lag: int, by_column: bool = False) -> None:
        self.graph, self.lag, self.size = graph, lag, graph.size
        source, target, probs = graph.edges
        self.order = np.lexsort((source, target))
        self.source, self.target = source[self.order], target[self.order]
        bounds = np.searchsorted(self.target, np.arange(graph.size + 1))
        column = np.arange(graph.size) if graph.column is None else graph.column
        shown_as, self.n_shown = (column, graph.n_columns) if by_column else (graph.shown_as, graph.n_visible)
        # The states from this one on stand in for stays longer than a semi-Markov graph counts.
        self.n_exact = graph.size if by_column else graph.layouts.get("exact states", graph.size)
        sizes = [graph.size, lag, self.n_exact]
        self.ints = np.concatenate([sizes, bounds, column, shown_as, self.source]).astype(np.int64)
        steady = probs[self.order] if isinstance(probs, np.ndarray) else np.empty(0)
        self.floats = np.concatenate([log(graph.start), steady])
        self.steady = self.floats[None, graph.size :]
        self.width = LOGS + 2 * graph.size + lag * len(self.order)

    @property
    def refusal(self) -> str:
        """Why a row was not taken in."""
        reason = "is impossible under the model"
        longer = ", or makes a stay far longer than its law allows, which only a query on the whole data can follow"
        return reason + (longer if self.n_exact < self.size else ": no state that it can be in emits it")

    def laws(self, carried: Floats) -> Floats:
        """(S, N): the filter's probabilities in each carried row."""
        return carried[:, LOGS + self.size : LOGS + 2 * self.size]

    def set_laws(self, carried: Floats, laws: Floats) -> None:
        carried[:, LOGS : LOGS + 2 * self.size] = np.hstack([log(laws), laws])

    def suits_engine(self, n_rows: int) -> bool:
        """The engine drops probabilities under 1e-290, which is harmless only if every state feeds every other."""
        graph = self.graph
        mixes = graph.is_plain and isinstance(graph.moves, np.ndarray) and n_rows * graph.size >= LONG_BLOCK
        return mixes and not self.lag and self.steady.size == self.size**2 and self.steady.min() > 1e-100


def take_long_block(
    packed: PackedGraph, trellis: Trellis, rows: Ints, owners: Ints, carried: Floats
) -> tuple[Floats, Floats]:
    """`take_rows` for all of a trellis's one sequence, in the vector engine."""
    engine, graph = engine_on("cpu"), packed.graph
    if carried[0, COUNT]:
        trellis = trellis._replace(graph=Graph(read_only(packed.laws(carried)[0] @ graph.moves), graph.moves))
    laws, gain = engine.filter(trellis), engine.step_logliks(trellis)
    packed.set_laws(carried, laws[-1:])
    carried[0, :LOGS] = (
        carried[0, LOGLIK] + (gain.sum() - carried[0, ROUNDING]),
        0,
        carried[0, COUNT] + len(rows),
        -gain[-1],
    )
    return laws[:, None], gain


def take_rows(
    packed: PackedGraph, trellis: Trellis, rows: Ints, owners: Ints, carried: Floats
) -> tuple[Floats, Floats]:
    """Give row rows[t] to carried[owners[t]]. Returns `take_block`'s laws, and log p(row | the rows before it)."""
    graph, n_edges = trellis.graph, len(packed.order)
    laws, gain = np.empty((len(rows), 1 + (packed.lag > 0), packed.n_shown)), np.empty(len(rows))
    # Short enough to stay in cache, and for Ctrl-C to act.
    length = max(1, min(2**16 // (n_edges if graph.varies else graph.size), 2**25 // (n_edges * (packed.lag + 1))))
    for begin in range(0, len(rows), length):
        span = slice(begin, begin + length)
        evidence, moves = np.zeros((len(rows[span]), graph.n_columns)), packed.steady
        for term in trellis.terms:
            evidence += term_values(term, rows[span])
        if graph.varies:
            by_row: Any = graph.edges.probs
            moves = term_values(by_row, rows[span]).take(packed.order, axis=1)
        failed = take_block(packed.ints, packed.floats, moves, evidence, owners[span], carried, laws[span], gain[span])
        if failed >= 0:
            raise ImpossibleRow(int(rows[begin + failed]))
    return laws, gain


@inlined
def _unpacked(ints: Ints) -> Any:
    """bounds, column, shown_as and source. The edges into state j are bounds[j] to bounds[j + 1]."""
    size = ints[0]
    return ints[3 : size + 4], ints[size + 4 : 2 * size + 4], ints[2 * size + 4 : 3 * size + 4], ints[3 * size + 4 :]


@inlined
def _log_arriving(logs: Floats, source: Ints, moves: Floats, begin: int, end: int) -> float:
    top, total = -np.inf, 0.0
    for e in range(begin, end):
        if moves[e] > 0 and logs[source[e]] > -np.inf:
            term = logs[source[e]] + np.log(moves[e])
            if term > top:
                top, total = term, total * np.exp(top - term) + 1.0
            else:
                total += np.exp(term - top)
    return top + np.log(total)


@inlined
def _is_past_the_cut(ints: Ints, arriving: Floats, evidence: Floats) -> bool:
    """Whether a state that only stands in for longer stays would have weight enough to change the answer."""
    column, exact, other = _unpacked(ints)[1], -np.inf, -np.inf
    for j in range(ints[0]):
        if arriving[j] > -np.inf and j < ints[2]:
            exact = max(exact, arriving[j] + evidence[column[j]])
        elif arriving[j] > -np.inf:
            other = max(other, arriving[j] + evidence[column[j]])
    return other > exact + NEGLIGIBLE


@inlined
def _step(ints: Ints, start: Floats, moves: Floats, evidence: Floats, carried: Floats, work: Floats) -> bool:
    """Take in one row, or return False with `carried` untouched if no state explains it. `work` holds 2N floats."""
    size, lag, count = ints[0], ints[1], int(carried[COUNT])
    bounds, column, _, source = _unpacked(ints)
    logs, law = carried[LOGS : LOGS + size], carried[LOGS + size : LOGS + 2 * size]
    shift = top = -np.inf
    for j in range(size):
        if count == 0:
            work[j] = start[j]
        else:
            total = 0.0
            for e in range(bounds[j], bounds[j + 1]):
                total += law[source[e]] * moves[e]
            work[size + j] = total
            work[j] = np.log(total) if total > TRUSTED else _log_arriving(logs, source, moves, bounds[j], bounds[j + 1])
        if work[j] > -np.inf:
            if not evidence[column[j]] < np.inf:
                return False
            # Shifting by the best state that can be reached keeps an outlier from wiping out the digits of the rest.
            shift = max(shift, evidence[column[j]])
    if shift == -np.inf:
        return False
    if ints[2] < size and _is_past_the_cut(ints, work, evidence):
        return False
    if lag > 0 and count > 0:
        ratios = carried[LOGS + 2 * size + (count % lag) * len(source) :]
        for j in range(size):
            for e in range(bounds[j], bounds[j + 1]):
                if work[size + j] > TRUSTED:
                    ratios[e] = law[source[e]] * moves[e] / work[size + j]
                else:
                    ratios[e] = np.exp(logs[source[e]] + np.log(moves[e]) - work[j]) if work[j] > -np.inf else 0.0
    for j in range(size):
        logs[j] = work[j] + (evidence[column[j]] - shift) if work[j] > -np.inf else -np.inf
        top = max(top, logs[j])
    total = 0.0
    for j in range(size):
        law[j] = np.exp(logs[j] - top)
        total += law[j]
    log_total = np.log(total)
    for j in range(size):
        logs[j] = (logs[j] - top) - log_total
        law[j] /= total
    gain = shift + (top + log_total)
    # A compensated sum, so that the log-likelihood does not drift over billions of rows.
    corrected = gain - carried[ROUNDING]
    loglik = carried[LOGLIK] + corrected
    carried[ROUNDING] = (loglik - carried[LOGLIK]) - corrected if loglik > -np.inf else 0.0
    carried[LOGLIK], carried[COUNT], carried[SURPRISE] = loglik, count + 1, 0.0 - gain
    return True


@inlined
def _show(ints: Ints, law: Floats, out: Floats) -> None:
    shown_as = _unpacked(ints)[2]
    for k in range(len(out)):
        out[k] = 0.0
    for j in range(ints[0]):
        out[shown_as[j]] += law[j]


@inlined
def _look_back(ints: Ints, carried: Floats, rows: int, work: Floats, out: Floats) -> None:
    """The law of the state `rows` rows before the last, given all rows. If `out` has room, those in between too."""
    size, lag, count = ints[0], ints[1], int(carried[COUNT])
    bounds, _, _, source = _unpacked(ints)
    for j in range(size):
        work[j] = carried[LOGS + size + j]
    for back in range(rows):
        if len(out) > 1:
            _show(ints, work, out[rows - back])
        ratios = carried[LOGS + 2 * size + ((count - 1 - back) % lag) * len(source) :]
        for j in range(size):
            work[size + j], work[j] = work[j], 0.0
        for j in range(size):
            for e in range(bounds[j], bounds[j + 1]):
                work[source[e]] += work[size + j] * ratios[e]
    _show(ints, work, out[0])


@kernel
def look_back(ints: Ints, carried: Floats, out: Floats) -> None:
    """Fill `out` with the smoothed laws of the last len(out) rows, oldest first."""
    _look_back(ints, carried, len(out) - 1, np.empty(2 * ints[0]), out)


@kernel
def take_block(
    ints: Ints, start: Floats, moves: Floats, evidence: Floats, slots: Ints, carried: Floats, laws: Floats, gain: Floats
) -> int:
    """Row t goes to carried[slots[t]]. Returns the first row that is impossible, or -1.

    `moves` is (n, E), or (1, E) for all rows. laws[t, 0] gets the filter and, with a lag, laws[t, 1] the smoother.
    """
    size, lag = ints[0], ints[1]
    work = np.empty(2 * size)
    for t in range(len(slots)):
        own = carried[slots[t]]
        if not _step(ints, start, moves[min(t, len(moves) - 1)], evidence[t], own, work):
            return t
        gain[t] = -own[SURPRISE]
        _show(ints, own[LOGS + size :], laws[t, 0])
        if lag > 0 and own[COUNT] > lag:
            _look_back(ints, own, lag, work, laws[t, 1:])
        elif lag > 0:
            for k in range(laws.shape[2]):
                laws[t, 1, k] = np.nan
    return -1


@kernel
def take_row(ints: Ints, floats: Floats, row: Floats, carried: Floats, out: Floats) -> bool:
    """Work out one row's evidence and take it in, or return False with `carried` untouched.

    `row` holds C, D, R | D values | C log-densities known already | C + 2N spare | C constants | C x D means, then
    either (R = 0) C x D inverse sds with C x D constants, or C x D x D lower triangular whitening matrices.
    """
    size, n_columns, width, correlated = ints[0], int(row[0]), int(row[1]), row[2] > 0
    x, known, evidence = row[3:], row[3 + width :], row[3 + width + n_columns :]
    work, constant = evidence[n_columns:], evidence[n_columns + 2 * size :]
    mean, scale = constant[n_columns:], constant[n_columns * (width + 1) :]
    for c in range(n_columns):
        total = known[c] + constant[c]
        for d in range(width):
            at = c * width + d
            if correlated:
                z = 0.0
                for i in range(d + 1):
                    z += scale[at * width + i] * (x[i] - mean[c * width + i])
                total -= 0.5 * z * z
            elif not np.isnan(x[d]):
                total += scale[n_columns * width + at] - 0.5 * ((x[d] - mean[at]) * scale[at]) ** 2
        evidence[c] = total
    if not _step(ints, floats, floats[size:], evidence, carried, work):
        return False
    _show(ints, carried[LOGS + size :], out)
    return True
