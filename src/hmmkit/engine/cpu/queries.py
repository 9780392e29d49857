"""The program that answers each query. `tasks` supplies its operands, in the order in which they are declared here."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hmmkit.engine.cpu import terms
from hmmkit.engine.cpu.driver import AHEAD, BACK, BLOCK, KEPT, STATE
from hmmkit.engine.cpu.moves import PANEL, Direct, GraphForm, Panels, declared
from hmmkit.engine.cpu.program import Builder, Program, View
from hmmkit.engine.cpu.stages import aged, counts, densities, ends, evidence, lanes, paths, recursions
from hmmkit.engine.cpu.stages.trial import find_best_meetings, find_meetings
from hmmkit.engine.cpu.terms import Form
from hmmkit.engine.cpu.tiles import RUN


class Query(NamedTuple):
    writes: str = ""  # "steps", "laws", "columns" (laws, transposed), "paths", or for a trial "meetings"
    in_logs: bool = False
    smooths: bool = False
    draws: int = 0  # how many paths it traces
    sums_up: bool = False


LIKELIHOOD, STEP_LIKELIHOODS, FILTER = Query(), Query("steps"), Query("laws")
SMOOTH, EXPECT = Query("laws", smooths=True), Query(smooths=True, sums_up=True)
VITERBI, EXPECT_SAMPLED = Query("paths", in_logs=True, draws=1), Query(draws=1, sums_up=True)
# How a lone table gives its evidence: like any term, as probabilities, or as those and a table of their shifts.
IN_LOGS, AS_PROBABILITIES, SHIFTED = range(3)


class Problem(NamedTuple):
    """All that a program depends on, but for its lanes."""

    query: Query
    graph: GraphForm
    terms: tuple[Form, ...]
    moves: tuple[Form, ...]  # the term for moves that vary, if they do
    table: int
    has_end: bool

    @property
    def is_aged(self) -> bool:
        """Whether the stages for `Tracks` answer it."""
        return self.graph.has_tracks and not (self.query.in_logs or self.query.draws)


@lru_cache(maxsize=512)
def program_for(problem: Problem, width: int, has_seams: bool) -> Program:
    problem = Problem(*problem)
    return (_AgedAssembly if problem.is_aged else _Assembly)(problem, width, has_seams).builder.program()


class _Assembly:
    def __init__(self, problem: Problem, width: int, has_seams: bool) -> None:
        query, graph = self.query, self.graph = problem.query, problem.graph
        self.problem, self.has_seams, self.storage = problem, has_seams, graph.storage(width)
        widest = max(graph.size, graph.n_moves * graph.varies, query.draws)
        builder = self.builder = Builder(width, widest, query.sums_up)
        self.lasting = KEPT if (query.smooths or query.draws) and not problem.is_aged else BLOCK
        self.lanes, self.add = builder.lanes, builder.add
        self._declare()
        self._forward()
        builder.turn_back()
        if query.smooths:
            self._backward()
        elif query.draws:
            self._trace()
        if query.sums_up:
            self._count()

    def _declare(self) -> None:
        builder, query, graph = self.builder, self.query, self.graph
        operand, tile = builder.operand, builder.tile
        self.logliks, self.weights, self.start = (operand(columns=1) for _ in range(3))
        width = {"steps": 1, "laws": graph.n_visible or graph.size}.get(query.writes, 0)
        self.out, self.seed = operand(np.int64 if query.writes == "paths" else float, width), operand(np.int64)
        self.may_be_lean = operand(np.int64)
        self.shifts, self.end_marks, self.end_weights = operand(columns=1), operand(np.int64), operand()
        self.entering, self.leaving, *self.seams = (operand() for _ in range(6))
        self.least, self.column, self.shown_as = operand(), operand(np.int64, 1), operand(np.int64, 1)
        self._declare_moves()
        self.terms, self.move_terms = terms.wired(builder, self.problem.terms), terms.wired(builder, self.problem.moves)
        self.rows, self.spare = tile(1, dtype=np.int64), tile(1, STATE)
        self.alpha = tile(graph.size, KEPT if self.lasting == KEPT else AHEAD)
        self.scale = tile(1, KEPT if query.smooths else AHEAD)
        self.arrivals = tile(0 if self.storage is Direct else graph.size + PANEL, STATE)

    def _declare_moves(self) -> None:
        builder, query, graph = self.builder, self.query, self.graph
        self.move_weights = builder.tile(graph.n_moves, self.lasting) if graph.varies else None
        self.moves = declared(builder, self.storage, graph.size, query.in_logs, self.move_weights)
        if self.lasting == KEPT:
            storage = Direct if query.draws and self.storage is Panels else self.storage
            self.moves_back = declared(builder, storage, graph.size, query.in_logs, self.move_weights)

    def _fill_evidence(self) -> View:
        """Returns the shifts."""
        builder, graph, table = self.builder, self.graph, self.problem.table
        # Looking a table up again costs less than keeping its values.
        life = KEPT if self.query.smooths and table == IN_LOGS else BLOCK
        self.by_column = builder.tile(graph.n_columns or graph.size, life)
        self.evidence = builder.tile(graph.size) if graph.n_columns else self.by_column
        self.add(lanes.fill_rows, self.lanes, self.rows)
        terms.fill(builder, self.terms, self.rows, self.by_column)
        shift = builder.tile(0 if table == AS_PROBABILITIES else 1)
        if table == SHIFTED:
            self.add(densities.fill_table, self.rows, self.terms[0].codes, self.shifts, shift)  # type: ignore[attr-defined]
        elif table == IN_LOGS and not self.query.in_logs:
            self.add(recursions.exponentiate, self.by_column, shift)
        self._finish_evidence()
        return shift

    def _finish_evidence(self) -> None:
        if self.graph.n_columns:
            self.add(evidence.spread, self.by_column, self.column, self.evidence)
        if self.problem.has_end:
            stage = ends.weigh_in_logs if self.query.in_logs else ends.weigh
            self.add(stage, self.lanes, self.end_marks, self.end_weights, self.evidence)

    def _forward(self) -> None:
        builder, query, add = self.builder, self.query, self.add
        shift, account = self._fill_evidence(), builder.tile(recursions.N_ACCOUNTS, STATE)
        if self.move_weights:
            terms.fill(builder, self.move_terms, self.rows, self.move_weights)
            if query.in_logs:
                add(evidence.take_logs, self.move_weights)
        messages = self.evidence, self.alpha, self.scale
        self._recur()
        if query.writes == "meetings":
            pair = (builder.tile(self.graph.size, STATE, lanes=1) for _ in range(2))
            add(find_best_meetings if query.in_logs else find_meetings, self.alpha, *pair, self.out)
            return
        if self.has_seams:
            add(lanes.record_forward_seams, self.lanes, self.alpha, *self.seams[:2])
        if query.in_logs:
            add(recursions.judge_scores, self.lanes, self.scale, account, self.logliks)
            return
        if self.graph.guarded:
            doubt = builder.tile(self.graph.size, STATE)
            add(recursions.bound_losses, self.lanes, self.moves, *messages, doubt, self.arrivals, account)
        add(recursions.add_logliks, self.lanes, self.scale, shift, self.least, self.may_be_lean, account, self.logliks)
        if query.writes == "steps":
            add(recursions.step_logliks, self.scale, shift, values := builder.tile(1))
            add(counts.write_values, self.lanes, self.rows, values, self.out)
        elif query.writes in ("laws", "columns") and not query.smooths:
            self._write_laws(self.alpha)

    def _recur(self) -> None:
        query, add = self.query, self.add
        if self.has_seams:
            add(lanes.enter_given, self.lanes, self.entering, self.evidence)
        messages = self.evidence, self.alpha, self.scale
        if query.in_logs:
            add(recursions.forward_best, self.lanes, self.moves, self.start, *messages, self.arrivals)
        else:
            add(recursions.forward, self.lanes, self.moves, self.start, *messages, self.arrivals, self.may_be_lean)

    def _folded(self, tile: View, groups: View, count: int) -> View:
        if not count:
            return tile
        self.add(counts.fold, tile, groups, sums := self.builder.tile(count))
        return sums

    def _write_laws(self, weights: View, folded: bool = False) -> None:
        weights = self._folded(weights, self.shown_as, 0 if folded else self.graph.n_visible)
        stage = counts.write_laws if self.query.writes == "laws" else counts.write_columns
        self.add(stage, self.lanes, self.rows, weights, self.out)

    def _backward(self) -> None:
        builder, size, add = self.builder, self.graph.size, self.add
        self.message, self.posterior, ending = builder.tile(size, BACK), builder.tile(size), builder.tile(size, STATE)
        looked_up = self.problem.table != IN_LOGS
        add(lanes.fill_rows, self.lanes, self.rows)
        if looked_up:
            self.terms[0].fill(self.rows, self.by_column)
        if looked_up or self.graph.n_columns:
            self._finish_evidence()
        messages = self.alpha, self.scale
        add(recursions.find_endings, self.lanes, self.weights, self.leaving, *messages, ending, self.spare)
        filled = self.message, self.posterior, self.arrivals
        add(recursions.backward, self.lanes, self.moves_back, ending, self.evidence, *messages, *filled)
        if self.has_seams:
            add(lanes.record_backward_seams, self.lanes, self.posterior, *self.seams[2:])
        if self.query.writes:
            self._write_laws(self.posterior)

    def _trace(self) -> None:
        builder, query, size, add = self.builder, self.query, self.graph.size, self.add
        path, spare = builder.tile(query.draws, BACK, np.int64, most=1), (builder.tile(1), builder.tile(size, STATE))
        trace = paths.trace_best if query.in_logs else paths.trace_drawn
        add(trace, self.lanes, self.moves_back, self.leaving, self.seed, self.alpha, path, *spare)
        if self.has_seams:
            add(lanes.record_backward_seams, self.lanes, path, *self.seams[2:])
        if query.writes:
            add(paths.write_paths, self.lanes, path, self.out)
            return
        self.message, self.posterior = builder.tile(size, BACK), builder.tile(size)
        add(paths.mark_path, self.lanes, self.weights, path, self.alpha, self.message, self.posterior, self.spare)
        add(lanes.fill_rows, self.lanes, self.rows)

    def _count(self) -> None:
        """First states, the terms' sums, and moves. Fixed moves are still to be multiplied by their probabilities."""
        builder, graph, add = self.builder, self.graph, self.add
        if self.has_seams:
            add(lanes.keep_bodies, self.lanes, self.posterior, self.message)
        if self.problem.has_end:
            add(ends.add_first_states, self.lanes, self.end_marks, self.posterior, builder.operand())
        else:
            add(counts.add_first_states, self.posterior, builder.operand(columns=1))
        weights = self._folded(self.posterior, self.column, graph.n_columns)
        for term in self.terms:
            term.add_up(self.rows, weights)
        if self.move_weights:
            add(counts.edge_products, self.moves, self.alpha, self.message, products := builder.tile(graph.n_moves))
            if self.query.smooths:
                add(counts.weigh_edges, self.move_weights, products)
            add(lanes.fill_next_rows, self.lanes, self.rows)
            self.move_terms[0].add_up(self.rows, products)
        elif self.storage in (Direct, Panels):
            stage = counts.add_outer_products if builder.width == 1 else counts.add_pair_products
            add(stage, self.alpha, self.message, builder.operand())
        else:
            add(counts.add_edge_products, self.moves, self.alpha, self.message, builder.operand(columns=1))


class _AgedAssembly(_Assembly):
    """For a graph with `Tracks`. Only the bound on underflow needs its edges, and evidence for each state."""

    def _declare_moves(self) -> None:
        super()._declare_moves()
        builder, operand = self.builder, self.builder.operand
        self.tracks = aged.Aged(operand(np.int64, 1), operand(np.int64, 1), operand(columns=2), operand())
        self.exits = builder.tile(self.graph.n_columns, STATE)
        self.saved = builder.tile(-(-self.graph.size // builder.block) * self.query.smooths, KEPT)

    def _finish_evidence(self) -> None:
        if self.graph.guarded:
            super()._finish_evidence()

    def _recur(self, again: bool = False) -> None:
        if self.query.smooths:
            self.add(*((aged.restore, self.saved, self.alpha) if again else (aged.save, self.alpha, self.saved)))
        messages = self.by_column, self.alpha, self.scale
        self.add(aged.forward, self.lanes, self.tracks, self.start, self.entering, *messages, self.exits)

    def _backward(self) -> None:
        tile, size, columns, add = self.builder.tile, self.graph.size, self.graph.n_columns, self.add
        self.posterior, self.shares, ending = tile(size), tile(columns), tile(size, STATE)
        self.totals = tile(size + columns * columns, STATE, lanes=RUN)
        add(lanes.fill_rows, self.lanes, self.rows)
        if self.problem.table != IN_LOGS:
            self.terms[0].fill(self.rows, self.by_column)
        self._recur(again=True)
        messages, carried = (self.alpha, self.scale), (tile(size, STATE), tile(columns, STATE))
        add(recursions.find_endings, self.lanes, self.weights, self.leaving, *messages, ending, self.spare)
        filled = self.posterior, self.shares, self.totals
        add(aged.backward, self.lanes, self.tracks, ending, self.by_column, *messages, *carried, *filled)
        if self.has_seams:
            add(lanes.record_backward_seams, self.lanes, self.posterior, *self.seams[2:])
        if self.query.writes:
            self._write_laws(self.shares, folded=True)

    def _count(self) -> None:
        self.add(counts.add_first_states, self.posterior, self.builder.operand(columns=1))
        for term in self.terms:
            term.add_up(self.rows, self.shares)
        self.add(aged.add_totals, self.totals, self.builder.operand())
