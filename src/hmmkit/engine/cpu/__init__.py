"""The vector, threaded engine. Its functions are those of `engine.reference`, which takes over any sequence where
underflow could change the answer or which may be impossible."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.trellis import Expectation, Trellis
from hmmkit.engine.cpu import short, tasks
from hmmkit.engine.cpu.sweep import Sweep
from hmmkit.engine.fallback import ask_reference, completed_expectation, completed_logliks, untrusted


def logliks(trellis: Trellis) -> Floats:
    if short.applies(trellis) and (quick := short.run(trellis, short.LIKELIHOOD)) is not None:
        return quick
    return completed_logliks(trellis, Sweep(tasks.Likelihood(trellis)).logliks)


def _by_row(task: Any, out: Any, name: str, *arguments: Any) -> Any:
    if (redo := untrusted(Sweep(task).logliks)) is not None:
        ask_reference(name, task.trellis, *arguments, redo, out)
    return out


def step_logliks(trellis: Trellis) -> Floats:
    task = tasks.StepLikelihoods(trellis)
    return _by_row(task, task.out[:-1, 0], "step_logliks")


def filter(trellis: Trellis) -> Floats:
    if short.applies(trellis) and (quick := short.run(trellis, short.FILTER)) is not None:
        return quick
    task = tasks.Filter(trellis)
    return _by_row(task, task.out[:-1], "filter")


def smooth(trellis: Trellis) -> Floats:
    if short.applies(trellis) and (quick := short.run(trellis, short.SMOOTH)) is not None:
        return quick
    task = tasks.Smoother(trellis)
    return _by_row(task, task.out[:-1], "smooth")


def viterbi(trellis: Trellis) -> Ints:
    if short.applies(trellis) and (quick := short.viterbi(trellis)) is not None:
        return quick
    task = tasks.Viterbi(trellis)
    return _by_row(task, task.out[0], "viterbi")


def sample_paths(trellis: Trellis, count: int, seed: int) -> Ints:
    task = tasks.PathSampler(trellis, count, seed)
    return _by_row(task, task.out, "sample_paths", count, seed)


def _expectation(task: tasks.Likelihood, weigh: bool, name: str, *arguments: Any) -> Expectation:
    sweep, graph = Sweep(task), task.graph
    first, pairs, sums = sweep.sums
    if weigh and not graph.varies:
        pairs = pairs * (graph.moves if isinstance(graph.moves, np.ndarray) else graph.moves.probs)
    return completed_expectation(task.trellis, Expectation(sweep.logliks, first, pairs, sums), name, *arguments)


def expect(trellis: Trellis) -> Expectation:
    if short.applies(trellis) and (quick := short.run(trellis, short.COUNT)) is not None:
        return quick
    return _expectation(tasks.Expecter(trellis), True, "expect")


def expect_sampled(trellis: Trellis, seed: int) -> Expectation:
    return _expectation(tasks.SampledCounter(trellis, seed), False, "expect_sampled", seed)
