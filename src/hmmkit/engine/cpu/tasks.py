"""What each query does on one tile. `sweep` decides which tiles, and checks the seams between them."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, log, read_only
from hmmkit.core.terms import Table, Term
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine.cpu import counts, paths, recursions, terms
from hmmkit.engine.cpu import curves as curves  # registers its kernels
from hmmkit.engine.cpu import mixed as mixed  # registers its kernels
from hmmkit.engine.cpu import varying as varying  # registers its kernels
from hmmkit.engine.cpu.access import Tile
from hmmkit.engine.cpu.lanes import fill_rows
from hmmkit.engine.cpu.moves import Moves, is_dense, laid_out
from hmmkit.engine.cpu.packing import TilePlan
from hmmkit.engine.cpu.recursions import Seams
from hmmkit.engine.cpu.simd import LANES
from hmmkit.engine.cpu.workspace import Workspace
from hmmkit.engine.seams import SAFE, TINY

# Tiles of up to FEW columns get kernels compiled for that number, if there are enough rows to repay the compiling.
FEW, MANY_ROWS = 4, 200_000
AMPLE = 1e-100
NOTHING = np.empty((0, 0))
_NO_SHIFT = {1: NOTHING, LANES: np.empty((0, 0, LANES))}


class Frame:
    """One tile's arrays while a task works on them."""

    __slots__ = ("lanes", "moves", "rows", "shape", "tiles", "unrolled", "width", "workspace")
    moves: Moves
    tiles: tuple[Tile, Tile, Tile, Tile]  # evidence, shift, forward messages, their sums

    def __init__(self, plan: TilePlan, workspace: Workspace, unrolled: bool) -> None:
        self.lanes, self.workspace, self.unrolled = plan.lanes, workspace, unrolled and plan.lanes.ndim == 3
        self.shape = (plan.steps, plan.lanes.shape[2:])
        self.width = LANES if plan.lanes.ndim == 3 else 1
        self.rows = workspace.tile("rows", (plan.steps, 1, *self.shape[1]), np.int64)
        fill_rows(plan.lanes, self.rows, -1)

    def tile(self, name: str, columns: int) -> Tile:
        marks = (1,) * (columns - 1) if self.unrolled and columns <= FEW else ()
        return self.workspace.tile(name, (self.shape[0], columns, *self.shape[1], *marks))

    def folded(self, tile: Tile, group: Ints, count: int) -> Tile:
        sums = self.tile("columns", count)
        counts.fold(tile, read_only(group, np.int64), sums)
        return sums

    def slots(self, out: Floats) -> Tile:
        """Each cell's row in `out`, whose spare last row takes the cells that do not count. Overwrites `rows`."""
        fill_rows(self.lanes, self.rows, len(out) - 1)
        return self.rows


def _as_probabilities(graph: Graph, term: Term, n_rows: int) -> Table | None:
    """A lone small table is exponentiated once, not row by row, unless it needs shifting to stay in range."""
    if type(term) is not Table or len(term.values) > max(n_rows // 2, 256):
        return None
    values, probs = graph.layouts.get("table", (None, None))
    if values is not term.values:
        tops = term.values.max(1)
        probs = None
        if tops.max() <= 0 and not ((tops < -200) & (tops > -np.inf)).any():
            probs = read_only(np.where(term.values > np.log(TINY), np.exp(term.values), 0.0))
        graph.layouts["table"] = term.values, probs
    return None if probs is None else Table(term.codes, probs)


def _needs_guard(graph: Graph) -> bool:
    if "guard" not in graph.layouts:
        probs = graph.moves if isinstance(graph.moves, np.ndarray) else graph.moves.probs
        graph.layouts["guard"] = not (
            isinstance(probs, np.ndarray) and probs.size == graph.size**2 and probs.min() >= SAFE
        )
    return bool(graph.layouts["guard"])


class Likelihood:
    """The forward pass alone. Other tasks add a `finish`."""

    in_logs = False
    # The width of what passes backwards across a seam. Zero if nothing does.
    backward_width = 0
    sums_up = False
    # Set by the sweep: messages at the seams, and for each piece its weight and its log-likelihood or NaN.
    forward_seams: Seams
    backward_seams: Seams
    weights: Floats
    logliks: Floats
    # The messages that pieces start from, forward and backward, when those are known.
    entering: Floats
    leaving: Floats

    def __init__(self, trellis: Trellis) -> None:
        self.trellis, self.graph = trellis, trellis.graph
        self.start = self.graph.start
        self.guarded = _needs_guard(self.graph)
        self.unrolled = (
            self.graph.size <= FEW and self.graph.is_plain and trellis.offsets[-1] - trellis.offsets[0] >= MANY_ROWS
        )
        lone = len(trellis.terms) == 1 and not self.in_logs
        self.table = _as_probabilities(self.graph, trellis.terms[0], trellis.offsets[-1]) if lone else None

    def evidence(self, frame: Frame) -> tuple[Tile, Tile]:
        graph = self.graph
        tile = frame.tile("evidence" if graph.column is None else "columns", graph.n_columns)
        shift = _NO_SHIFT[frame.width]
        if self.table is not None:
            terms.fill(self.table, frame.rows, tile, False)
        else:
            if not self.trellis.terms:
                tile.fill(0.0)
            for position, term in enumerate(self.trellis.terms):
                terms.fill(term, frame.rows, tile, position > 0)
            if not self.in_logs:
                shift = frame.tile("shift", 1)
                recursions.exponentiate(tile, shift)
        if graph.column is not None:
            columns, tile = tile, frame.tile("evidence", graph.size)
            counts.spread(columns, read_only(graph.column, np.int64), tile)
        if graph.log_end is not None:
            steps, _, lanes = np.nonzero(frame.rows.reshape(len(tile), 1, -1) == self.trellis.offsets[-1] - 1)
            cells = tile.reshape(len(tile), graph.size, -1)
            last = cells[steps, :, lanes]
            cells[steps, :, lanes] = last + graph.log_end if self.in_logs else last * np.exp(graph.log_end)
        return tile, shift

    def moves(self, frame: Frame) -> Moves:
        moves: Any = laid_out(self.graph, frame.width, False, self.in_logs)
        if self.graph.varies:
            weights = frame.tile("moves", len(moves.edge))
            terms.fill(self.graph.edges.probs, frame.rows, weights, False)
            if self.in_logs:
                with np.errstate(divide="ignore"):
                    np.log(weights, out=weights)
            moves = moves._replace(weights=weights)
        return moves

    def forward(self, frame: Frame, known: bool) -> None:
        """With `known`, each piece starts from the message that the piece before it found."""
        evidence, shift = self.evidence(frame)
        alpha = frame.tile("alpha", self.graph.size) if self.guarded or self.backward_width else evidence
        frame.moves, frame.tiles = self.moves(frame), (evidence, shift, alpha, frame.tile("scale", 1))
        given, least = self.entering if known else NOTHING, TINY if self.guarded else SAFE
        start = read_only(self.start)
        recursions.forward(frame.lanes, frame.moves, start, given, frame.tiles, self.forward_seams, self.logliks, least)

    def verify(self, frame: Frame) -> None:
        """Mark the pieces of a forward pass in which underflow could matter."""
        # Where every state holds this much, what underflow could have taken is far below the rounding of each.
        if self.guarded and not self.in_logs and not (frame.width == 1 and frame.tiles[2].min() > AMPLE):
            recursions.bound_losses(frame.lanes, frame.moves, frame.tiles, self.logliks)

    def finish(self, frame: Frame, known: bool) -> Statistics:
        """Write the tile's results, or return its sums."""


class StepLikelihoods(Likelihood):
    def __init__(self, trellis: Trellis) -> None:
        super().__init__(trellis)
        self.out = np.empty((trellis.offsets[-1] + 1, 1))

    def finish(self, frame: Frame, known: bool) -> None:
        _, shift, _, scale = frame.tiles
        counts.write_logliks(scale, shift, frame.slots(self.out), self.out)


class Filter(Likelihood):
    def __init__(self, trellis: Trellis) -> None:
        super().__init__(trellis)
        self.out = np.empty((trellis.offsets[-1] + 1, self.graph.n_visible))

    def finish(self, frame: Frame, known: bool) -> None:
        graph, laws = self.graph, frame.tiles[2]
        laws = laws if graph.is_plain else frame.folded(laws, graph.shown_as, graph.n_visible)
        counts.write_laws(laws, frame.slots(self.out), self.out)


def _backward(task: Likelihood, frame: Frame, known: bool, posterior: Tile) -> None:
    moves: Any = laid_out(task.graph, frame.width, True)
    if task.graph.varies:
        moves = moves._replace(weights=frame.moves[-1])
    given = task.leaving if known else NOTHING
    recursions.backward(frame.lanes, moves, task.weights, given, frame.tiles, posterior, task.backward_seams)


class Smoother(Filter):
    def __init__(self, trellis: Trellis) -> None:
        super().__init__(trellis)
        self.backward_width = self.graph.size

    def finish(self, frame: Frame, known: bool) -> None:
        _backward(self, frame, known, frame.tiles[2])
        super().finish(frame, known)


class PathSampler(Likelihood):
    def __init__(self, trellis: Trellis, count: int, seed: int, keep: bool = True) -> None:
        super().__init__(trellis)
        self.backward_width, self.seed = count, seed
        self.out = np.empty((count * keep, trellis.offsets[-1]), np.int64)

    def finish(self, frame: Frame, known: bool) -> Statistics:
        moves = laid_out(self.graph, LANES, False, self.in_logs) if is_dense(self.graph, frame.width) else frame.moves
        given, seams = self.leaving if known else NOTHING, self.backward_seams
        paths.trace(frame.lanes, moves, frame.tiles[2], given, frame.tile("path", 1), seams, self.out, self.seed)


class Viterbi(PathSampler):
    in_logs = True

    def __init__(self, trellis: Trellis) -> None:
        super().__init__(trellis, 1, -1)
        self.start = log(self.start) if self.graph.log_start is None else self.graph.log_start

    def forward(self, frame: Frame, known: bool) -> None:
        scores, _ = self.evidence(frame)
        frame.moves, frame.tiles = self.moves(frame), (scores, None, scores, None)
        given, start = self.entering if known else NOTHING, self.start
        recursions.forward_best(frame.lanes, frame.moves, start, given, scores, self.forward_seams, self.logliks)


def _tile_sums(task: Likelihood, frame: Frame, posterior: Tile) -> Statistics:
    """First states, moves and the terms' sums. Fixed moves are still to be multiplied by their probabilities."""
    graph, (message, _, alpha, _) = task.graph, frame.tiles
    first = np.zeros(graph.size)
    counts.add_first_states(frame.lanes, posterior, first)
    if graph.varies:
        counts.edge_posteriors(frame.moves, alpha, message)
        pairs = terms.sums(graph.edges.probs, frame.rows, frame.moves[-1])
    elif not is_dense(graph, frame.width):
        pairs = np.zeros(graph.n_moves)
        counts.add_edge_products(frame.moves, alpha, message, pairs)
        pairs = graph.shaped_like_moves(pairs)
    elif frame.width == 1:
        with np.errstate(all="ignore"):
            pairs = alpha[:-1].T @ message[1:]
    else:
        pairs = np.zeros((-(-graph.size // 4) * 4,) * 2)
        (counts.add_few_pair_products if graph.size <= FEW else counts.add_pair_products)(alpha, message, pairs)
        pairs = pairs[: graph.size, : graph.size]
    by_column = posterior if graph.column is None else frame.folded(posterior, graph.column, graph.n_columns)
    return first, pairs, [terms.sums(term, frame.rows, by_column) for term in task.trellis.terms]


class Expecter(Likelihood):
    sums_up = True

    def __init__(self, trellis: Trellis) -> None:
        super().__init__(trellis)
        self.backward_width = self.graph.size

    def finish(self, frame: Frame, known: bool) -> Statistics:
        posterior = frame.tile("posterior", self.graph.size)
        _backward(self, frame, known, posterior)
        return _tile_sums(self, frame, posterior)


class SampledCounter(PathSampler):
    """The counts and sums of one drawn path."""

    sums_up = True

    def __init__(self, trellis: Trellis, seed: int) -> None:
        super().__init__(trellis, 1, seed, keep=False)

    def finish(self, frame: Frame, known: bool) -> Statistics:
        super().finish(frame, known)
        posterior, (message, _, alpha, _) = frame.tile("posterior", self.graph.size), frame.tiles
        paths.mark_path(frame.lanes, frame.tile("path", 1), self.weights, posterior, message, alpha)
        if self.graph.varies:
            frame.moves[-1].fill(1.0)
        return _tile_sums(self, frame, posterior)
