"""The parametric bootstrap: refitting to data that is simulated from the fitted model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Ints, Seed
from hmmkit.core.columns import Columns
from hmmkit.core.errors import ModelError
from hmmkit.core.forms import is_missing
from hmmkit.core.sequences import Sequences
from hmmkit.learn.estimate import Estimate
from hmmkit.learn.fit import checked_options, solve
from hmmkit.learn.portion import ranges
from hmmkit.learn.problem import Problem
from hmmkit.learn.progress import Monitor
from hmmkit.models.hmm import HMM, checked_count
from hmmkit.models.prepared import modelled_columns

if TYPE_CHECKING:
    from hmmkit.learn.result import Fit


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """`models` are the refits. Each began at the fitted model, so its states keep their meaning."""

    models: list[Any]
    n_converged: int

    def stat(self, function: Callable[[Any], Any], level: float = 0.95) -> Estimate:
        """The mean, sd and percentile interval of any function of the model."""
        return Estimate.of_draws([function(model) for model in self.models], level)

    def __repr__(self) -> str:
        return f"<Bootstrap: {len(self.models):,} refits, {self.n_converged:,} converged>"


def bootstrap(fit: "Fit", draws: int, seed: Seed) -> Bootstrap:
    rng, data = np.random.default_rng(0 if seed is None else seed), _unweighted(fit.data)
    if getattr(data, "overlap", 1) > 1:
        raise ModelError("interleaved sequences are not independent; to bootstrap, fit with stride equal to lag")
    # A parameter on its boundary starts inside, so that other data can move it.
    start, options, fits = fit.model.loosened(1e-6), checked_options(tol=1e-5), []
    for _ in range(checked_count("draws", draws)):
        problem = Problem(start, simulated_like(fit.model, data, rng))
        refit = solve(problem, options, rng, Monitor(False, None), with_warnings=False)
        fits.append((refit.model, refit.converged))
    return Bootstrap([model for model, _ in fits], sum(converged for _, converged in fits))


def _unweighted(data: Sequences) -> Sequences:
    """A weight stands for that many sequences, and each must be simulated by itself."""
    if data.weights is None:
        return data
    if (data.weights % 1).any():
        raise ModelError("the bootstrap reads weights as numbers of sequences, so they must be whole")
    copies = np.repeat(np.arange(len(data)), data.weights.astype(np.int64))
    repeated = data.take(*ranges(data.offsets[copies], np.diff(data.offsets)[copies]))
    repeated.weights = None
    return repeated


def simulated_like(model: Any, data: Sequences, rng: np.random.Generator) -> Sequences:
    """New values for the modelled columns, with the same lengths, covariates, gaps and pattern of known states."""
    from hmmkit.models.simulation import by_name, draw_states

    states: Ints | None = None
    if isinstance(model, HMM):
        states = draw_states(model, model.chain.graph(model.chain.prepare(data)), data.offsets, rng)
        rows = model.emission.draw_given(states, rng, data)
        columns = modelled_columns(data, model.chain, model.emission, model.columns)
    else:
        rows = np.concatenate([model.simulate(length, rng=rng).observations for length in np.diff(data.offsets)])
        columns = Columns.named(data, model.columns)
    if data.names is None:
        drawn = np.stack(list(rows.values()), 1) if isinstance(rows, dict) else rows
        values = _with_gaps(drawn, columns.raw())
    else:
        named = by_name(rows, columns.keys).items()
        values = {name: _with_gaps(column, data.column(name)) for name, column in named}
    simulated = data.with_values(values)
    if states is not None and data.labels is not None:
        unknown = np.array([is_missing(label) for label in data.labels[0]])[data.labels[1]]
        simulated.labels = [*model.states, None], np.where(unknown, model.n_states, states)
    return simulated


def _with_gaps(drawn: Any, seen: Any) -> Any:
    gaps = np.vectorize(is_missing, [bool])(seen) if seen.dtype == object else seen != seen
    blank: Any = np.nan if drawn.dtype.kind in "biuf" else None
    return np.where(gaps.reshape(drawn.shape), blank, drawn) if gaps.any() else drawn
