"""Passes over a trellis on the card: cutting it into pieces, launching kernels, and checking the seams."""

import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log
from hmmkit.core.data.devices import to_host
from hmmkit.core.errors import DeviceError
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine.cuda import kernels
from hmmkit.engine.cuda.kernels import FEW, Team
from hmmkit.engine.cuda.runtime import BLOCK, CARD_THREADS, launch, launch_over, xp
from hmmkit.engine.cuda.terms import over_chunks, source_of
from hmmkit.engine.pieces import Pieces
from hmmkit.engine.seams import BACKWARD, BEST, FORWARD, SAFE

MOST_STATES = 1024
# A failed seam multiplies the overlap by GROWTH, until sequences are no longer cut at all.
FIRST_OVERLAP, GROWTH = 192, 4
SHARED_CELLS = 2048


class Plan(NamedTuple):
    pieces: Pieces
    team: Team
    table: Any  # on the card, longest piece first, padded with empty pieces to whole blocks
    blocks: int

    def launch(self, kernel: Any, *arguments: Any) -> None:
        launch(kernel, self.blocks, self.team.size * self.team.per_block, self.table, *arguments)


_plans: dict[int, dict[tuple[int, int], Plan]] = {}


def plan_for(offsets: Ints, size: int, overlap: int) -> Plan:
    """Kept for as long as the offsets live, which is as long as their data."""
    if id(offsets) not in _plans:
        _plans[id(offsets)] = {}
        weakref.finalize(offsets, _plans.pop, id(offsets), None)
    known = _plans[id(offsets)]
    if (size, overlap) not in known:
        known[size, overlap] = _plan(offsets.copy(), size, overlap)
    return known[size, overlap]


def _plan(offsets: Ints, size: int, overlap: int) -> Plan:
    pieces = Pieces(offsets, max(overlap, -(-int(offsets[-1]) * size // CARD_THREADS)))
    # With many states the matrix is the traffic, and each reading of it should serve several pieces.
    deep = size > 2 * FEW and len(pieces.all) * size >= CARD_THREADS // 2
    team = Team(size, min(8, SHARED_CELLS // size) if deep else 1, max(1, BLOCK // 2 // size))
    first = np.maximum(pieces.begin - overlap, offsets[pieces.sequence])
    stop = np.minimum(pieces.end + overlap, offsets[pieces.sequence + 1])
    table = np.stack([first, pieces.begin, pieces.end, stop, pieces.seam_in, pieces.seam_out, pieces.all])
    blocks = -(-len(first) // (team.depth * team.per_block))
    table = table[:, np.argsort(first - stop, kind="stable")]
    table = np.pad(table, ((0, 0), (0, blocks * team.depth * team.per_block - len(first))))
    return Plan(pieces, team, xp.asarray(np.ascontiguousarray(table)), blocks)


def _matrix(graph: Graph) -> Floats:
    if graph.varies:
        raise DeviceError("the GPU cannot run a chain whose moves differ from row to row; leave the data on the CPU")
    if graph.size > MOST_STATES:
        raise DeviceError(f"the GPU runs up to {MOST_STATES:,} states, not {graph.size:,}; leave the data on the CPU")
    if isinstance(graph.moves, np.ndarray):
        return graph.moves
    matrix = np.zeros((graph.size, graph.size))
    np.add.at(matrix, graph.moves[:2], np.asarray(graph.moves.probs))
    return matrix


class Passes:
    def __init__(self, trellis: Trellis) -> None:
        self.trellis, self.graph = trellis, trellis.graph
        self.n_rows, self.size = int(trellis.offsets[-1]), trellis.graph.size
        self.matrix = _matrix(self.graph)
        self.source = source_of(trellis.terms, self.n_rows, self.graph.n_columns)
        self.overlap = FIRST_OVERLAP if self.size <= FEW else -(-FIRST_OVERLAP * 2 // 3)

    def model(self, transposed: bool = False, logs: bool = False) -> Any:
        key = ("cuda", transposed, logs)
        if key not in self.graph.layouts:
            weights = np.vstack([self.matrix.T if transposed else self.matrix, self.graph.start])
            column = np.arange(self.size) if self.graph.column is None else self.graph.column
            self.graph.layouts[key] = xp.asarray(np.vstack([log(weights) if logs else weights, column]), order="C")
        return self.graph.layouts[key]

    @cached_property
    def shift(self) -> Any:
        shift = xp.empty(self.n_rows)
        launch_over(kernels.shifter(self.source.value), self.n_rows, self.source.arrays, self.graph.n_columns, shift)
        return shift

    def _verified(self, width: int, run: Callable[[Plan, Any], Any], kind: int) -> Any:
        """Run with a longer and longer overlap until every seam holds. `run` fills in the two sides of the seams."""
        while True:
            plan = plan_for(self.trellis.offsets, self.size, self.overlap)
            seams = xp.empty((2, plan.pieces.n_seams + 1, width))
            result = run(plan, seams)
            if not plan.pieces.n_seams:
                return result
            held = xp.empty(plan.pieces.n_seams, bool)
            launch_over(kernels.check_seams, len(held), seams[0], seams[1], kind, held)
            held = to_host(held)
            if held.all() or np.isnan(result[plan.pieces.sequence[plan.pieces.after_seam[1:][~held]]]).all():
                return result
            self.overlap *= GROWTH

    def _by_sequence(self, plan: Plan, by_piece: Any) -> Floats:
        by_piece = to_host(by_piece)
        return np.add.reduceat(by_piece, plan.pieces.heads) if plan.pieces.n_seams else by_piece

    def forward(self, keep: bool) -> Floats:
        """Each sequence's log-likelihood, or NaN if it is not to be trusted. With `keep`, fills alpha and scale."""
        self.alpha, self.scale = xp.empty((self.n_rows * keep, self.size)), xp.empty(self.n_rows * keep)

        def run(plan: Plan, seams: Any) -> Floats:
            kernel = kernels.forward_kernel(self.source.value, plan.team, bool(self.matrix.min() < SAFE))
            logliks = xp.empty(len(plan.pieces.all))
            plan.launch(kernel, self.model(), self.source.arrays, self.shift, self.alpha, self.scale, seams, logliks)
            return self._by_sequence(plan, logliks)

        self.logliks: Floats = self._verified(self.size, run, FORWARD)
        return self.logliks

    def backward(self, weights: Floats, counting: bool) -> tuple[Any, Floats | None]:
        """The weighted posteriors and, when counting, the moves' counts before their probabilities are applied."""
        posterior, size = xp.empty(self.alpha.shape), self.size
        weights = np.where(np.isnan(self.logliks), 0.0, weights)

        def run(plan: Plan, seams: Any) -> Floats:
            shape = (len(plan.pieces.all), size, size) if size <= FEW else (self.n_rows, size, 1)
            self.pairs = xp.empty(shape if counting else (0, 0, 0))
            kernel, found = (
                kernels.backward_kernel(self.source.value, plan.team, counting),
                (self.shift, self.alpha, self.scale),
            )
            by_piece = xp.asarray(weights[plan.pieces.sequence])
            plan.launch(kernel, self.model(True), self.source.arrays, found, by_piece, posterior, self.pairs, seams)
            return self.logliks

        self._verified(size, run, BACKWARD)
        if not counting:
            return posterior, None
        return posterior, over_chunks(self.pairs) if size <= FEW else to_host(self.alpha[:-1].T @ self.pairs[1:, :, 0])

    def sample(self, count: int, seed: int) -> Any:
        paths = xp.empty((count, self.n_rows), np.int64)

        def run(plan: Plan, seams: Any) -> Floats:
            arguments = (plan.table, self.model(True), self.alpha, seed, paths, seams)
            launch_over(kernels.trace_random, plan.table.shape[1] * count, *arguments)
            return self.logliks

        self._verified(count, run, BACKWARD)
        return paths

    def viterbi(self) -> tuple[Any, Floats]:
        """The (1, T) path, and NaN for each sequence that is not to be trusted."""
        came_from, paths = xp.empty((self.n_rows, self.size), np.int16), xp.empty((1, self.n_rows), np.int64)

        def score(plan: Plan, seams: Any) -> Floats:
            kernel, verdicts = kernels.best_kernel(self.source.value, plan.team), xp.zeros(len(plan.pieces.all))
            plan.launch(kernel, self.model(logs=True), self.source.arrays, came_from, seams, verdicts)
            return self._by_sequence(plan, verdicts)

        verdicts = self._verified(self.size, score, BEST)

        def trace(plan: Plan, seams: Any) -> Floats:
            launch_over(kernels.trace_best, plan.table.shape[1], plan.table, came_from, paths, seams)
            return verdicts

        self._verified(1, trace, BACKWARD)
        return paths, verdicts
