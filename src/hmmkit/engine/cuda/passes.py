"""Passes over a trellis on the card: choosing teams and overlaps, launching kernels, and checking the seams."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, log
from hmmkit.core.data.devices import to_host
from hmmkit.core.errors import DeviceError
from hmmkit.core.trellis import Graph, Trellis
from hmmkit.engine.cuda import recursions
from hmmkit.engine.cuda.evidence import source_of
from hmmkit.engine.cuda.paths import trace_kernel
from hmmkit.engine.cuda.plans import Bounds, Plan, plan_for
from hmmkit.engine.cuda.runtime import launch, launch_over, xp
from hmmkit.engine.cuda.teams import Team, product_team, tracing_team
from hmmkit.engine.fallback import untrusted
from hmmkit.engine.seams import BACKWARD, BEST, FORWARD, SAFE

MOST_STATES = 1024
# The first overlap, in mean stays of the stickiest state. Seams need about 30; a margin is dear only with many states.
STAYS, FRUGAL_STAYS, FRUGAL_FROM = 64, 40, 129
LEAST_OVERLAP, MOST_OVERLAP = 96, 512
# Paths take this many times longer to meet than messages. A failed seam multiplies the overlap by as much, until
# sequences are no longer cut at all; a fit tries the shorter one again after some passes.
GROWTH, PASSES_PER_TRIAL = 3, 12


class Moves(NamedTuple):
    matrix: Floats
    guarded: bool
    overlap: int


def _moves(graph: Graph) -> Moves:
    if graph.varies:
        raise DeviceError("the GPU cannot run a chain whose moves differ from row to row; leave the data on the CPU")
    if graph.size > MOST_STATES:
        raise DeviceError(f"the GPU runs up to {MOST_STATES:,} states, not {graph.size:,}; leave the data on the CPU")
    matrix: Any = graph.moves
    if not isinstance(matrix, np.ndarray):
        matrix = np.zeros((graph.size, graph.size))
        np.add.at(matrix, graph.moves[:2], np.asarray(graph.edges.probs))
    stays = FRUGAL_STAYS if graph.size >= FRUGAL_FROM else STAYS
    rows = int(stays / -math.log(min(max(matrix.max(), 0.5), 0.99)))
    # Few distinct values, so that a fit can reuse its plans.
    return Moves(matrix, bool(matrix.min() < SAFE), min(max(-(-rows // 16) * 16, LEAST_OVERLAP), MOST_OVERLAP))


class Passes:
    # What `forward` leaves: each sequence's log-likelihood or NaN, and on the card what it wrote for each row.
    logliks: Floats
    by_row: Any
    # How much longer than at first the last pass's overlap had to be.
    _growth = 1

    def __init__(self, trellis: Trellis) -> None:
        self.trellis, self.graph, self.bounds = trellis, trellis.graph, Bounds(trellis.offsets)
        self.n_rows, self.size = trellis.offsets.item(-1), trellis.graph.size
        if "cuda" not in self.graph.layouts:
            self.graph.layouts["cuda"] = _moves(self.graph)
        self.matrix, self.guarded, self.overlap = self.graph.layouts["cuda"]
        self.source = source_of(trellis.terms, self.n_rows, self.graph)
        self.team = product_team(self.size, deep=True)
        if self.n_rows < self.team.slots * (self.overlap // 4):
            self.team = product_team(self.size, deep=False)

    def model(self, transposed: bool = False, logs: bool = False) -> Any:
        key = ("cuda", transposed, logs)
        if key not in self.graph.layouts:
            weights = np.zeros((self.team.width + 1, self.team.width))
            weights[: self.size, : self.size] = self.matrix.T if transposed else self.matrix
            weights[-1, : self.size] = self.graph.start
            self.graph.layouts[key] = xp.asarray((log(weights) if logs else weights).ravel())
        return self.graph.layouts[key]

    def _verified(self, name: str, team: Team, kind: int, run: Callable[..., Floats], draws: int = 0) -> Floats:
        """Run with a longer and longer overlap until every seam holds in the sequences that `run` does not mark NaN.

        `run` gets the plan and a function that launches a kernel on it. Paths are traced `draws` at a time.
        """
        hints = {} if self.trellis.hints is None else self.trellis.hints
        growth, passes = hints.get(("cuda", name), (1, 0))
        if passes == PASSES_PER_TRIAL:
            growth, passes = max(1, growth // GROWTH), 0
        # The backward pass forgets at the forward one's rate.
        growth, copies = max(growth, self._growth if name == "backward" else 1), max(draws, 1)
        while True:
            overlap = self.overlap * growth * (GROWTH if draws or kind == BEST else 1)
            plan = plan_for(self.bounds, overlap, team.slots // copies, team.pieces, kind == BACKWARD)
            n_seams = len(plan.seam_sequences)
            seams = xp.empty((2, n_seams + 1, draws or self.size))
            verdicts = run(plan, (plan.blocks * copies, team.threads, plan.table, seams.ravel(), n_seams + 1))
            if n_seams:
                held = xp.empty(n_seams, np.int8)
                launch_over(recursions.check_seams, n_seams, seams[0], seams[1], kind, held)
            if not n_seams or np.isnan(verdicts[plan.seam_sequences[to_host(held) == 0]]).all():
                self._growth, hints["cuda", name] = growth, (growth, passes + 1)
                return verdicts
            growth *= GROWTH

    def _forward(self, name: str, kernel: Any, team: Team, kind: int, *arguments: Any) -> Floats:
        def run(plan: Plan, grid: Any) -> Floats:
            by_piece = xp.empty(plan.n_pieces)
            launch(kernel, *grid, self.model(logs=kind == BEST), self.source.arrays, by_piece, *arguments)
            by_piece = to_host(by_piece)
            return np.add.reduceat(by_piece, plan.heads) if len(plan.seam_sequences) else by_piece

        return self._verified(name, team, kind, run)

    def forward(self, goal: int) -> Floats:
        """Each sequence's log-likelihood, or NaN if it is not to be trusted."""
        self.by_row = xp.empty(
            {recursions.LAWS: (self.n_rows, self.size), recursions.NOTHING: 1}.get(goal, self.n_rows)
        )
        kernel = recursions.forward_kernel(self.source.value, self.team, self.guarded)
        self.logliks = self._forward("forward", kernel, self.team, FORWARD, goal, self.by_row.ravel())
        return self.logliks

    def backward(self, weights: Floats | None) -> Any:
        """The weighted posteriors, which are zero in untrusted sequences."""
        if untrusted(self.logliks) is not None:
            weights = np.where(np.isnan(self.logliks), 0.0, 1.0 if weights is None else weights)
        posterior, kernel = xp.empty(self.by_row.shape), recursions.backward_kernel(self.source.value, self.team)
        weighing = (0, xp.empty(1)) if weights is None else (1, xp.asarray(np.ascontiguousarray(weights, float)))

        def run(_: Plan, grid: Any) -> Floats:
            given = (self.model(transposed=True), self.source.arrays, self.by_row.ravel())
            launch(kernel, *grid, *given, *weighing, posterior.ravel())
            return self.logliks

        self._verified("backward", self.team, BACKWARD, run)
        return posterior

    def _traced(self, messages: Any, verdicts: Floats, count: int, seed: int | None) -> Any:
        paths, team, best = xp.empty((count, self.n_rows), np.int64), tracing_team(self.size), seed is None

        def run(_: Plan, grid: Any) -> Floats:
            given = (self.model(transposed=True, logs=best), self.team.width, messages.ravel())
            launch(trace_kernel(team, best), *grid, *given, paths.shape, seed or 0, paths.ravel())
            return verdicts

        self._verified("trace", team, BACKWARD, run, count)
        return paths

    def sample(self, count: int, seed: int) -> Any:
        return self._traced(self.by_row, self.logliks, count, seed)

    def viterbi(self) -> tuple[Any, Floats]:
        """The (T,) path, and NaN for each sequence that is not to be trusted."""
        # Comparing takes longer than loading, so a deep team would gain nothing.
        scores, team = xp.empty(self.n_rows * self.size), product_team(self.size, deep=False)
        verdicts = self._forward("best", recursions.best_kernel(self.source.value, team), team, BEST, scores)
        return self._traced(scores, verdicts, 1, None)[0], verdicts
