"""The GPU engine. Its functions are those of `engine.reference`, which takes over any sequence that is in doubt.

Results by row stay on the card if the data was there, and otherwise come back to the host.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.devices import Resident, to_host, within_memory
from hmmkit.core.errors import DeviceError
from hmmkit.core.trellis import Expectation, Trellis
from hmmkit.engine.cuda.passes import Passes
from hmmkit.engine.cuda.plans import first_rows
from hmmkit.engine.cuda.recursions import LAWS, NOTHING, STEP_LOGLIKS
from hmmkit.engine.cuda.runtime import SIMULATED, xp
from hmmkit.engine.cuda.sums import move_counts, over_rows, sums_of
from hmmkit.engine.fallback import ask_reference, completed_expectation, completed_logliks, untrusted


def _query(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def guarded(trellis: Trellis, *arguments: Any) -> Any:
        if SIMULATED:
            return within_memory(function, trellis, *arguments)
        if xp.cuda.runtime.getDevice():
            raise DeviceError("only the first visible GPU can be used; choose it with CUDA_VISIBLE_DEVICES")
        # Kernels run on the default stream, so the caller's work must end first and CuPy's must go there too.
        xp.cuda.get_current_stream().synchronize()
        with xp.cuda.Stream.null:
            result = within_memory(function, trellis, *arguments)
            xp.cuda.Stream.null.synchronize()
        return result

    return guarded


def _delivered(trellis: Trellis, result: Any, verdicts: Floats, name: str, *arguments: Any) -> Any:
    if (redo := untrusted(verdicts)) is not None:
        return ask_reference(name, trellis, *arguments, redo, to_host(result))
    resident = any(isinstance(term[0], Resident) for term in trellis.terms)
    return Resident(result) if resident else to_host(result)


def _grouped(values: Any, group: Ints | None, count: int) -> Any:
    return values if group is None else values @ xp.asarray(np.eye(count)[group])


def _laws(trellis: Trellis, laws: Any, verdicts: Floats, name: str) -> Any:
    graph = trellis.graph
    return _delivered(
        trellis, _grouped(laws, None if graph.is_plain else graph.shown_as, graph.n_visible), verdicts, name
    )


@_query
def logliks(trellis: Trellis) -> Floats:
    return completed_logliks(trellis, Passes(trellis).forward(NOTHING))


def _filtered(trellis: Trellis, goal: int = LAWS) -> Passes:
    passes = Passes(trellis)
    passes.forward(goal)
    return passes


@_query
def step_logliks(trellis: Trellis) -> Any:
    passes = _filtered(trellis, STEP_LOGLIKS)
    return _delivered(trellis, passes.by_row, passes.logliks, "step_logliks")


@_query
def filter(trellis: Trellis) -> Any:
    passes = _filtered(trellis)
    return _laws(trellis, passes.by_row, passes.logliks, "filter")


@_query
def smooth(trellis: Trellis) -> Any:
    passes = _filtered(trellis)
    return _laws(trellis, passes.backward(None), passes.logliks, "smooth")


@_query
def viterbi(trellis: Trellis) -> Any:
    return _delivered(trellis, *Passes(trellis).viterbi(), "viterbi")


@_query
def sample_paths(trellis: Trellis, count: int, seed: int) -> Any:
    passes = _filtered(trellis)
    return _delivered(trellis, passes.sample(count, seed), passes.logliks, "sample_paths", count, seed)


def _expectation(passes: Passes, posterior: Any, count_moves: Callable[[], Floats]) -> Expectation:
    """`count_moves` is called once the first rows of `posterior`, into which no move leads, have been made zero."""
    graph, firsts = passes.graph, first_rows(passes.bounds)
    by_column = _grouped(posterior, graph.column, graph.n_columns)
    start, sums = over_rows(posterior[firsts]), [sums_of(term, by_column) for term in passes.trellis.terms]
    posterior[firsts] = 0.0
    moves = count_moves()
    return Expectation(
        passes.logliks, start, moves if isinstance(graph.moves, np.ndarray) else moves[graph.moves[:2]], sums
    )


@_query
def expect(trellis: Trellis) -> Expectation:
    passes = _filtered(trellis)
    posterior = passes.backward(trellis.weights)
    found = _expectation(
        passes, posterior, lambda: move_counts(passes.by_row, posterior, passes.matrix, passes.model())
    )
    return completed_expectation(trellis, found, "expect")


@_query
def expect_sampled(trellis: Trellis, seed: int) -> Expectation:
    passes = _filtered(trellis)
    weights = np.where(np.isnan(passes.logliks), 0.0, 1.0 if trellis.weights is None else trellis.weights)
    visited = (xp.arange(passes.size) == passes.sample(1, seed).T).astype(float, order="C")
    posterior = visited * xp.asarray(np.repeat(weights, np.diff(trellis.offsets)))[:, None]
    found = _expectation(passes, posterior, lambda: to_host(visited[:-1].T @ posterior[1:]))
    return completed_expectation(trellis, found, "expect_sampled", seed)
