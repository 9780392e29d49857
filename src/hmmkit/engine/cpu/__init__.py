"""The vector, threaded engine. Its functions are those of `engine.reference`, which takes over any sequence where
underflow could change the answer or which may be impossible."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.trellis import Expectation, Trellis
from hmmkit.engine.cpu import queries
from hmmkit.engine.cpu.sweep import swept
from hmmkit.engine.cpu.tasks import Task
from hmmkit.engine.fallback import ask_reference, completed_expectation, completed_logliks, untrusted


def logliks(trellis: Trellis) -> Floats:
    return completed_logliks(trellis, swept(Task(trellis, queries.LIKELIHOOD))[0])


def _by_row(task: Task, out: Any, name: str, *arguments: Any) -> Any:
    if (redo := untrusted(swept(task)[0])) is not None:
        ask_reference(name, task.trellis, *arguments, redo, out)
    return out


def step_logliks(trellis: Trellis) -> Floats:
    out = np.empty(trellis.offsets.item(-1))
    return _by_row(Task(trellis, queries.STEP_LIKELIHOODS, out), out, "step_logliks")


def _laws(trellis: Trellis, query: queries.Query, by_column: bool, name: str) -> Floats:
    """`by_column` lays each state's column in one piece, as a table holds it."""
    out = np.empty((trellis.offsets.item(-1), trellis.graph.n_visible), order="F" if by_column else "C")
    task = Task(trellis, query._replace(writes="columns"), out.T) if by_column else Task(trellis, query, out)
    return _by_row(task, out, name)


def filter(trellis: Trellis, by_column: bool = False) -> Floats:
    return _laws(trellis, queries.FILTER, by_column, "filter")


def smooth(trellis: Trellis, by_column: bool = False) -> Floats:
    return _laws(trellis, queries.SMOOTH, by_column, "smooth")


def viterbi(trellis: Trellis) -> Ints:
    out = np.empty((1, trellis.offsets.item(-1)), np.int64)
    return _by_row(Task(trellis, queries.VITERBI, out), out[0], "viterbi")


def _seeded(task: Task, seed: int) -> Task:
    task.seed = np.array([seed], np.int64)
    return task


def sample_paths(trellis: Trellis, count: int, seed: int) -> Ints:
    out = np.empty((count, trellis.offsets.item(-1)), np.int64)
    task = Task(trellis, queries.Query("paths", draws=count), out)
    return _by_row(_seeded(task, seed), out, "sample_paths", count, seed)


def expect(trellis: Trellis) -> Expectation:
    found, (first, pairs, sums) = swept(Task(trellis, queries.EXPECT))
    moves: Any = trellis.graph.moves
    if isinstance(moves, np.ndarray) or isinstance(moves := moves.probs, np.ndarray):
        pairs *= moves
    return completed_expectation(trellis, Expectation(found, first, pairs, sums), "expect")


def expect_sampled(trellis: Trellis, seed: int) -> Expectation:
    found, sums = swept(_seeded(Task(trellis, queries.EXPECT_SAMPLED), seed))
    return completed_expectation(trellis, Expectation(found, *sums), "expect_sampled", seed)
