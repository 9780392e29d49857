"""The GPU engine. Its functions are those of `engine.reference`, which takes over any sequence that is in doubt.

Results by row stay on the card if the data was there, and otherwise come back to the host.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.data.devices import Resident, to_host, within_memory
from hmmkit.core.trellis import Expectation, Trellis
from hmmkit.engine.cuda.passes import Passes
from hmmkit.engine.cuda.runtime import SIMULATED, xp
from hmmkit.engine.cuda.terms import over_chunks, sums_of
from hmmkit.engine.fallback import ask_reference, completed_expectation, completed_logliks, untrusted


def _query(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def guarded(trellis: Trellis, *arguments: Any) -> Any:
        if SIMULATED:
            return within_memory(function, trellis, *arguments)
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
    return completed_logliks(trellis, Passes(trellis).forward(keep=False))


@_query
def step_logliks(trellis: Trellis) -> Any:
    passes = Passes(trellis)
    verdicts = passes.forward(keep=True)
    with np.errstate(divide="ignore"):
        return _delivered(trellis, xp.log(passes.scale) + passes.shift, verdicts, "step_logliks")


@_query
def filter(trellis: Trellis) -> Any:
    passes = Passes(trellis)
    verdicts = passes.forward(keep=True)
    return _laws(trellis, passes.alpha, verdicts, "filter")


@_query
def smooth(trellis: Trellis) -> Any:
    passes = Passes(trellis)
    verdicts = passes.forward(keep=True)
    return _laws(trellis, passes.backward(np.ones(1), counting=False)[0], verdicts, "smooth")


@_query
def viterbi(trellis: Trellis) -> Any:
    paths, verdicts = Passes(trellis).viterbi()
    return _delivered(trellis, paths[0], verdicts, "viterbi")


@_query
def sample_paths(trellis: Trellis, count: int, seed: int) -> Any:
    passes = Passes(trellis)
    verdicts = passes.forward(keep=True)
    return _delivered(trellis, passes.sample(count, seed), verdicts, "sample_paths", count, seed)


def _weights(trellis: Trellis) -> Floats:
    return np.ones(1) if trellis.weights is None else trellis.weights


def _expectation(passes: Passes, posterior: Any, moves: Floats, name: str, *arguments: Any) -> Expectation:
    trellis, graph = passes.trellis, passes.graph
    by_column = _grouped(posterior, graph.column, graph.n_columns)
    found = Expectation(
        passes.logliks,
        over_chunks(posterior[xp.asarray(trellis.offsets[:-1])]),
        moves if isinstance(graph.moves, np.ndarray) else moves[graph.moves[:2]],
        [sums_of(term, by_column) for term in trellis.terms],
    )
    return completed_expectation(trellis, found, name, *arguments)


@_query
def expect(trellis: Trellis) -> Expectation:
    passes = Passes(trellis)
    passes.forward(keep=True)
    posterior, pairs = passes.backward(_weights(trellis), counting=True)
    return _expectation(passes, posterior, passes.matrix * pairs, "expect")


@_query
def expect_sampled(trellis: Trellis, seed: int) -> Expectation:
    passes = Passes(trellis)
    weights = np.where(np.isnan(passes.forward(keep=True)), 0.0, _weights(trellis))
    visited = (xp.arange(passes.size) == passes.sample(1, seed).T).astype(float)
    posterior = visited * xp.asarray(np.repeat(weights, np.diff(trellis.offsets)))[:, None]
    visited[xp.asarray(trellis.offsets[1:] - 1)] = 0.0
    return _expectation(passes, posterior, to_host(visited[:-1].T @ posterior[1:]), "expect_sampled", seed)
