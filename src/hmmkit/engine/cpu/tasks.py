"""A query on one trellis: the arrays for its program, and running that on a job. `sweep` decides which jobs."""

import math
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Statistics, add_statistics, log, read_only
from hmmkit.core.compiling import kernel
from hmmkit.core.terms import Table
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine.cpu.moves import Direct, GraphForm, Panels, Sparse, laid_out
from hmmkit.engine.cpu.packing import Job, listed_rows
from hmmkit.engine.cpu.queries import AS_PROBABILITIES, IN_LOGS, SHIFTED, Problem, Query, program_for
from hmmkit.engine.cpu.simd import exp
from hmmkit.engine.cpu.stages.aged import edge_totals
from hmmkit.engine.cpu.terms import WIRINGS, ComputedWiring, Lowered, collected
from hmmkit.engine.cpu.workspace import run_program
from hmmkit.engine.seams import SAFE, TINY

NOTHING, NO_NUMBERS = np.empty((0, 0)), np.zeros(1, np.int64)
LEAN = np.ones(1, np.int64)
_LEAST = {False: np.array([SAFE]), True: np.array([TINY])}
# With fewer cells of evidence, or fewer rows for each of a table's, exponentiating it beforehand is no saving.
LEAST_CELLS, ROWS_PER_ENTRY = 4000, 2
# A run of rows with evidence fainter than this would take a stretch of lean steps below SAFE.
LOG_FAINT = -18


class Seams(NamedTuple):
    """Messages at the seams, each (seams + 1, N): those that pieces start from when they are known, forward and
    backward, and then those that the pieces on either side of each seam found."""

    entering: Floats = NOTHING
    leaving: Floats = NOTHING
    forward_before: Floats = NOTHING
    forward_after: Floats = NOTHING
    backward_before: Floats = NOTHING
    backward_after: Floats = NOTHING


NO_SEAMS = Seams()


def _form_of(graph: Graph) -> GraphForm:
    moves, size = graph.moves, len(graph.start)
    listed = not isinstance(moves, np.ndarray)
    probs: Any = moves.probs if listed else moves  # type: ignore[union-attr]
    guarded = not (isinstance(probs, np.ndarray) and probs.size == size * size and probs.item(probs.argmin()) >= SAFE)
    n_moves = graph.n_moves if guarded else size * size
    if graph.column is None and graph.visible is None:
        return GraphForm(size, n_moves, listed, listed and graph.varies, guarded)
    n_columns = 0 if graph.column is None else graph.n_columns
    # With the spread of the futures so bounded, underflow is as harmless as it is under moves that are all likely.
    guarded &= graph.tracks is None or graph.tracks.spread > -math.log(SAFE)
    return GraphForm(size, n_moves, listed, graph.varies, guarded, n_columns, graph.n_visible, graph.tracks is not None)


def _graph_arrays(graph: Graph, problem: Problem, lanes: int) -> tuple[Any, ...]:
    query, form, storage = problem.query, problem.graph, problem.graph.storage(lanes)
    column = NO_NUMBERS if graph.column is None else np.ascontiguousarray(graph.column, np.int64)
    shown_as = np.ascontiguousarray(graph.shown_as, np.int64) if form.n_visible else NO_NUMBERS
    moves = back = laid_out(graph, storage, lanes, False, query.in_logs)
    if graph.tracks and problem.is_aged:
        return _LEAST[form.guarded], column, shown_as, *moves, *map(np.ascontiguousarray, graph.tracks[:4])
    if query.smooths and storage is not Direct:
        back = laid_out(graph, storage, lanes, True, False)
    elif query.draws and storage in (Direct, Panels):
        back = laid_out(graph, Direct, lanes, True, query.in_logs)
    return _LEAST[form.guarded], column, shown_as, *moves, *(back if query.smooths or query.draws else ())


@kernel
def _exponentiate_rows(values: Floats, probs: Floats, shifts: Floats) -> tuple[bool, bool]:
    """Whether any row was shifted, and whether any is left faint."""
    shifted = faint = False
    for row in range(len(values)):
        top = -np.inf
        for column in range(values.shape[1]):
            top = max(top, values[row, column])
        shift = shifts[row, 0] = 0.0 if -200 < top <= 0 or top == -np.inf else top
        shifted, faint = shifted or shift != 0, faint or -np.inf < top - shift < LOG_FAINT
        for column in range(values.shape[1]):
            probs[row, column] = exp(values[row, column] - shift)
    return shifted, faint


def _as_probabilities(graph: Graph, values: Floats) -> tuple[Floats, Floats, bool]:
    """A table's probabilities, the shifts of its rows unless it is in range without, and whether a row is faint."""
    if (held := graph.layouts.get("table")) is None or held[0] is not values:
        probs, shifts = np.empty(values.shape), np.empty((len(values), 1))
        shifted, faint = _exponentiate_rows(read_only(values), probs, shifts)
        held = graph.layouts["table"] = values, probs, shifts if shifted else NOTHING, faint
    return held[1:]


def _log_start(graph: Graph) -> Floats:
    if graph.ends is not None:
        return log(graph.start)
    if "log start" not in graph.layouts:
        graph.layouts["log start"] = log(graph.start)
    return graph.layouts["log start"]


class Task(Lowered):
    """The sweep sets `logliks`, for each piece its log-likelihood or NaN, and its `weights` if they are not all one."""

    logliks: Floats
    weights = shifts = NOTHING
    seed, end = NO_NUMBERS, (NO_NUMBERS, NOTHING)

    def __init__(self, trellis: Trellis, query: Query, out: Any = NOTHING) -> None:
        graph, terms, offsets, _, _ = self.trellis = trellis
        self.arrays, self.terms, self.computed, self.query, self.out = [], [], [], query, out
        if (form := graph.layouts.get("form")) is None:
            form = graph.layouts["form"] = _form_of(graph)
        forms, moves, table = tuple(map(self.add, terms)), (), IN_LOGS
        if form.varies:
            self.n_evidence_terms = len(self.terms)
            moves = (self.add(graph.moves.probs),)  # type: ignore[union-attr,assignment,arg-type]
        self.start = np.ascontiguousarray(_log_start(graph) if query.in_logs else graph.start, float)
        self.n_rows = n_rows = offsets.item(-1) - offsets.item(0)
        scaled = form.guarded or form.has_tracks or query.in_logs or query.writes == "steps"
        self.may_be_lean = NO_NUMBERS if scaled else LEAN
        if n_rows * form.size >= LEAST_CELLS and not query.in_logs and len(terms) == 1 and type(terms[0]) is Table:
            table = self._exponentiate(graph, terms[0].values)
        if (ends := graph.ends) is not None:
            weights = np.ascontiguousarray(ends.logs if query.in_logs else np.exp(ends.logs), float)
            self.end = np.column_stack([offsets[:-1], offsets[1:] - 1, ends.codes]), weights
        # A plain tuple with the fields of a Problem, which is quicker to make.
        self.problem: Any = (query, form, forms, moves, table, ends is not None)

    def _exponentiate(self, graph: Graph, values: Floats) -> int:
        if len(values) * ROWS_PER_ENTRY > self.n_rows:
            return IN_LOGS
        self.arrays[1], self.shifts, faint = _as_probabilities(graph, values)
        self.may_be_lean = NO_NUMBERS if faint else self.may_be_lean
        return SHIFTED if len(self.shifts) else AS_PROBABILITIES

    def run(self, job: Job, seams: Seams = NO_SEAMS, problem: Any = None) -> Statistics:
        """Returns the job's sums, if the query has any. `problem` may ask another query of the same arrays."""
        query, form, _, _, _, _ = problem = problem or self.problem
        graph, (lanes, calls) = self.trellis.graph, job
        program = program_for(problem, lanes, seams is not NO_SEAMS)
        if (moves := graph.layouts.get((query, lanes))) is None:
            moves = graph.layouts[query, lanes] = _graph_arrays(graph, Problem(*problem), lanes)
        out = self.out if query.writes else NOTHING
        settings = self.seed, self.may_be_lean, self.shifts
        common = (self.logliks, self.weights, self.start, out, *settings, *self.end, *seams, *moves)
        sums = self._blank_sums(form, lanes) if query.sums_up else ()
        for table, span in calls:
            if self.computed:
                self._run_with_numpy(program, table, span, common, sums)
            else:
                run_program(program, table, span, (*common, *self.arrays, *sums))
        return self._collected(form, sums) if sums else None

    def _blank_sums(self, form: GraphForm, lanes: int) -> list[Any]:
        sums = [np.zeros(self.end[1].shape if len(self.end[1]) else form.size)]
        for term in self.terms:
            sums.append(WIRINGS[type(term)].blank(term, lanes))
        if form.has_tracks and self.query.smooths:
            sums.append(np.zeros((2, form.size + form.n_columns**2)))
        elif not form.varies:
            sums.append(np.zeros(form.n_moves if form.storage(lanes) is Sparse else (form.size, form.size)))
        return sums

    def _collected(self, form: GraphForm, sums: Any) -> Statistics:
        graph, rest = self.trellis.graph, iter(sums)
        first, by_term = next(rest), collected(self.trellis.terms, rest)
        if form.varies:
            return first, collected([graph.edges.probs], rest)[0], by_term  # type: ignore[list-item]
        if form.has_tracks and self.query.smooths:
            return first, edge_totals(graph, sums[-1]), by_term
        return first, sums[-1] if sums[-1].ndim == 2 else graph.shaped_like_moves(sums[-1]), by_term

    def _run_with_numpy(self, program: Any, table: Floats, span: int, common: tuple[Any, ...], sums: Any) -> None:
        graph, rows, arrays, blocks = self.trellis.graph, listed_rows(table), list(self.arrays), list(sums)
        for n, position in self.computed:
            columns = graph.n_moves if graph.varies and n >= self.n_evidence_terms else graph.n_columns
            arrays[position] = ComputedWiring.values_at(self.terms[n], rows, columns)
            if sums:
                blocks[n + 1] = np.zeros((len(rows), columns))
        run_program(program, table, span, (*common, *arrays, *blocks))
        for n, _ in self.computed if sums else ():
            if (summer := self.terms[n].sums) is not None:
                sums[n + 1] = add_statistics(sums[n + 1], summer(rows, blocks[n + 1]))
