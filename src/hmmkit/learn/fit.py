"""The `fit` function."""

import warnings
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Seed
from hmmkit.core.errors import DataError, FitWarning, ModelError
from hmmkit.emissions.base.spread import WIDEST_SCALE
from hmmkit.learn.drift import drift_warnings
from hmmkit.learn.em import Climb, collapsed_states
from hmmkit.learn.ordering import in_order
from hmmkit.learn.problem import Problem, pose
from hmmkit.learn.progress import Monitor, Step
from hmmkit.learn.result import Fit
from hmmkit.learn.search.flaws import rows_in_states, state_warnings
from hmmkit.learn.search.rounds import Options, Search
from hmmkit.models.hmm import checked_count

METHODS = ("auto", "em", "direct")
MAX_ITER = 2000
# Only plain EM has a use for updates that gain nothing, so other methods take this for a `tol` of zero.
LEAST_TOL = 1e-300


def fit(
    data: Any,
    model: Any = None,
    *,
    emission: Any = None,
    columns: Any = None,
    method: str = "auto",
    restarts: int | None = None,
    max_iter: int | None = None,
    tol: float = 1e-8,
    rng: Seed = None,
    progress: bool | None = None,
    callback: Callable[[Step], Any] | None = None,
    lag: int = 1,
    stride: int = 1,
) -> Fit:
    """Fit by maximum likelihood, or find the posterior mode if any parameter has a prior.

    `model` is a number of states, a chain, or a whole model or fit to start from. Labelled data can do without it.
    `emission` is a family or a dict of them by column; left out, one is chosen for each of `columns`.

    Parameters left open are searched for from many starts: as many as the problem seems to need, or `restarts`. A
    complete model is the only start, unless `restarts` asks for more. Without `rng` every run gives the same result.

    `method` is "auto" (accelerated EM and quasi-Newton steps), "em" (plain Baum-Welch) or "direct" (quasi-Newton steps
    alone). A climb ends when less than `tol` of log-likelihood is left to gain, or after `max_iter` updates, which
    does not count as converged.

    `progress` turns the bar on or off; by default it shows on long fits in a terminal. `callback(step)` sees the best
    model so far as `step.model`, which can be saved, and passed back to `fit` to resume. With `lag`, one step of the
    chain spans that many rows, and every `stride`-th of the interleaved sequences is used.
    """
    options, model = checked_options(method, restarts, max_iter, tol), model.model if isinstance(model, Fit) else model
    if callback is not None and not callable(callback):
        raise ModelError(f"callback must be a function of one argument, not {callback!r:.80}")
    result = solve(pose(data, model, emission, columns, lag, stride), options, rng, Monitor(progress, callback))
    for message in result.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return result


def checked_options(method: Any = "auto", restarts: Any = None, max_iter: Any = None, tol: Any = 1e-8) -> Options:
    if method not in METHODS:
        raise ModelError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r:.80}")
    if max_iter is not None and (not isinstance(max_iter, int | np.integer) or max_iter < 0):
        raise ModelError(f"max_iter must be a whole number, 0 or more, not {max_iter!r:.80}")
    if not isinstance(tol, float | int | Real) or not 0 <= float(tol) < np.inf:
        raise ModelError(f"tol must be a number, 0 or more, not {tol!r:.80}")
    least = 0.0 if method == "em" else LEAST_TOL
    restarts = None if restarts is None else checked_count("restarts", restarts)
    return Options(method, restarts, MAX_ITER if max_iter is None else int(max_iter), max(float(tol), least))


def solve(problem: Problem, options: Options, rng: Seed, monitor: Monitor, with_warnings: bool = True) -> Fit:
    """`fit`, for a problem that is already posed. Warnings are recorded but not raised."""
    try:
        # Speculative steps overflow harmlessly, and are judged by the likelihood that they give.
        with np.errstate(all="ignore"):
            outcome = Search(problem, options, rng, monitor).run()
            model, order = in_order(problem, outcome.climb.point.model)
            climb = outcome.climb
            degenerate, notes = None, None
            # With `tol=0` or `max_iter=0` the caller has asked for a number of updates, and for nothing else.
            if with_warnings and options.tol > LEAST_TOL and options.max_iter:
                _check_range(model)
                degenerate = None if (collapsed := collapsed_states(climb.point)) is None else collapsed[order]
                notes = tuple(_warnings(problem, climb, model, degenerate))
    finally:
        monitor.close()
    return Fit(
        model=model,
        loglik=climb.point.loglik,
        converged=climb.converged,
        history=np.array(climb.history),
        data=problem.data,
        n_starts=outcome.n_starts,
        n_finished=outcome.n_finished,
        n_agreed=outcome.n_agreed,
        warnings=notes or (),
        choice=problem.choice,
        degenerate=() if degenerate is None else tuple(np.flatnonzero(degenerate).tolist()),
    )


def _check_range(model: Any) -> None:
    for _, owner, name in model.parameters():
        sd = getattr(owner, name) if name == "sd" else None
        if sd is not None and not (sd.min() > WIDEST_SCALE**-1.1 and sd.max() < WIDEST_SCALE**1.1):
            raise DataError("the square of the fitted sd is out of range; change the data's unit")


def _warnings(problem: Problem, climb: Climb, model: Any, degenerate: Bools | None) -> Iterator[str]:
    if not climb.converged:
        reason = f"it reached max_iter={climb.max_iter}" if not climb.can_go_on else "EM could find no way up"
        yield f"the fit has not converged: {reason}; pass its model to fit() to go on"
    if problem.has_states:
        yield from state_warnings(model, degenerate, rows_in_states(problem, model))
        yield from drift_warnings(problem, model)
    elif hasattr(model, "cautions"):
        yield from model.cautions(problem.data)
