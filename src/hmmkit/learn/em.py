"""Baum-Welch."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from hmmkit.core.arrays import Statistics

Expect: TypeAlias = Callable[[Any], tuple[float, Statistics]]


class Climb(NamedTuple):
    model: Any
    history: list[float]  # the log-likelihood at the start and after each update
    converged: bool


def climb(expect: Expect, model: Any, max_iter: int, tol: float) -> Climb:
    """Update until one gains less than `tol`. Running out of updates is never convergence."""
    loglik, stats = expect(model)
    history = [loglik]
    for _ in range(max_iter):
        model = model.update(stats)
        loglik, stats = expect(model)
        history.append(loglik)
        if tol > 0 and history[-1] - history[-2] < tol:
            return Climb(model, history, True)
    return Climb(model, history, False)
