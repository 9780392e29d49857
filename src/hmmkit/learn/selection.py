"""Choosing the number of states."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints, Seed
from hmmkit.core.data.lagged import Lagged
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, FitWarning, ModelError
from hmmkit.core.hints import SELECTION_HINTS, with_hints
from hmmkit.learn.describe import choice_lines
from hmmkit.learn.fit import checked_options, solve
from hmmkit.learn.problem import Problem, pose
from hmmkit.learn.progress import Monitor
from hmmkit.learn.result import Fit
from hmmkit.learn.search.flaws import FAIR_MARGIN, fair_gain, step_logliks, weighted_sum
from hmmkit.learn.search.portion import can_be_cut, pieces
from hmmkit.learn.search.rounds import Options
from hmmkit.models.display import Grid, page_html, page_text
from hmmkit.models.hmm import checked_count

CRITERIA = ("bic", "aic", "heldout")


@with_hints(SELECTION_HINTS)
@dataclass(frozen=True, repr=False)
class Selection:
    """`fits` holds a fit for each number of states, and `best` is the one that `criterion` prefers."""

    fits: dict[int, Fit]
    best: Fit
    criterion: str
    heldout: dict[int, float]

    @property
    def model(self) -> Any:
        """The best fit's model."""
        return self.best.model

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return [
            {"states": size}
            | {name: getattr(fit, name) for name in ("loglik", "n_params", "aic", "bic")}
            | ({"heldout": self.heldout[size]} if self.heldout else {})
            | {"converged": fit.converged, "degenerate": bool(fit.degenerate), "best": fit is self.best}
            for size, fit in self.fits.items()
        ]

    @cached_property
    def table(self) -> Any:
        """A Polars table with a row for each fit."""
        import polars

        return polars.DataFrame(self.rows)

    def _page(self) -> tuple[list[str], list[Grid], list[str]]:
        by = "Held-out likelihood" if self.heldout else self.criterion.upper()
        cells = [[f"{v:.2f}" if isinstance(v, float) else v for v in row.values()] for row in self.rows]
        size = self.best.model.n_states
        notes = ["That is the most that were tried, so more may be better still"] * (size == max(self.fits) > 1)
        heading = [f"{by} prefers {size} state{'s' * (size > 1)}", *choice_lines(self.best.choice)]
        return heading, [Grid("", list(self.rows[0]), cells)], notes

    def __repr__(self) -> str:
        return page_text(*self._page())

    def _repr_html_(self) -> str:
        return page_html(*self._page())


def select(
    data: Any,
    states: Iterable[Any],
    *,
    emission: Any = None,
    columns: Any = None,
    criterion: str = "bic",
    folds: int = 5,
    method: str = "auto",
    restarts: int | None = None,
    max_iter: int | None = None,
    tol: float = 1e-8,
    rng: Seed = None,
    progress: bool | None = None,
    lag: int = 1,
    stride: int = 1,
) -> Selection:
    """Fit each of `states`, which are numbers of states or chains, and choose by "bic", "aic" or "heldout".

    Held-out likelihood is cross-validated over `folds` groups of sequences or, where there are too few sequences,
    blocks of time. A fit with a degenerate state is never chosen for that state's unbounded likelihood. The other
    options are those of `fit`.
    """
    if criterion not in CRITERIA:
        raise ModelError(f"criterion must be one of {', '.join(map(repr, CRITERIA))}, not {criterion!r:.80}")
    if not isinstance(states, Iterable) or not (candidates := list(states)):
        raise ModelError(f"states must list numbers of states or chains, as in range(1, 6), not {states!r:.80}")
    options, data = checked_options(method, restarts, max_iter, tol), Sequences.of(data)
    problems: dict[int, Problem] = {}
    for candidate in candidates:
        problem = pose(data, candidate, emission, columns, lag, stride)
        if not problem.has_states or problems.setdefault(problem.template.n_states, problem) is not problem:
            raise ModelError(
                "states must list chains that differ in their number of states; to compare other models, fit each "
                "and compare their aic or bic"
            )
    if len(modelled := {problem.template.columns for problem in problems.values()}) > 1:
        raise ModelError(
            f"the chains leave different columns to model, {sorted(modelled, key=str)!r:.200}, so their likelihoods "
            "cannot be compared; name them with columns="
        )
    fits = {size: solve(problem, options, rng, Monitor(progress, None)) for size, problem in problems.items()}
    heldout = {}
    if criterion == "heldout":
        heldout = {size: _heldout(problem, folds, options, rng, progress) for size, problem in problems.items()}
    scores = {size: -heldout[size] if heldout else getattr(fit, criterion) for size, fit in fits.items()}
    best = fits[_best_size(problems, fits, scores, criterion)]
    for message in best.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return Selection(fits, best, criterion, heldout)


def _best_size(problems: dict[int, Problem], fits: dict[int, Fit], scores: dict[int, float], criterion: str) -> int:
    """A fit with more degenerate states than the leader must earn its place on the other rows."""
    best, *others = sorted(fits, key=lambda size: (len(fits[size].degenerate), scores[size]))
    for size in others:
        fit, leader = fits[size], fits[best]
        if scores[size] < scores[best] and len(fit.degenerate) > len(leader.degenerate):
            price = (np.log(fit.n_rows) / 2 if criterion == "bic" else 1) * (fit.n_params - leader.n_params)
            rival = step_logliks(problems[best], leader.model)
            if fair_gain(problems[size], fit.model, list(fit.degenerate), rival) > price + FAIR_MARGIN:
                best = size
    return best


def _folds(data: Sequences, chain: Any, count: int) -> Ints:
    """For each row, the fold that holds it out."""
    if isinstance(data, Lagged):
        # Interleaved sequences cover the same time, so each would give the others away.
        return _folds(data.whole, chain, count)[data.rows]
    lengths = np.diff(data.offsets)
    if len(lengths) >= count or not can_be_cut(chain):
        return np.repeat(np.arange(len(lengths)) % count, lengths)
    position = np.arange(data.n_rows) - np.repeat(data.offsets[:-1], lengths)
    return position * count // np.repeat(lengths, lengths)


def _heldout(problem: Problem, folds: int, options: Options, rng: Seed, progress: bool | None) -> float:
    """The sum over rows of log p(row | the rows before it), each under a model that was fitted without it."""
    data, total = problem.data, 0.0
    fold = _folds(data, problem.template.chain, checked_count("folds", folds))
    if not fold.any():
        raise DataError("held-out likelihood needs at least two folds, and this data and chain allow only one")
    for number in np.unique(fold):
        rows = np.flatnonzero(fold != number)
        model = solve(problem.on(pieces(data, rows)), options, rng, Monitor(progress, None)).model
        # What the training rows happen to lack is given about one row's worth of probability.
        model = model.loosened(min(getattr(data, "overlap", 1) / len(rows), 1))
        total += weighted_sum(data, np.where(fold == number, step_logliks(problem, model), 0))
    return total
