"""The parametric bootstrap: refitting to data that is simulated from the fitted model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Seed
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import is_missing
from hmmkit.core.data.lagged import Lagged
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.subsets import Subset
from hmmkit.core.errors import ModelError
from hmmkit.learn.estimate import Estimate, as_function
from hmmkit.learn.fit import checked_options, solve
from hmmkit.learn.problem import Problem
from hmmkit.learn.progress import Monitor
from hmmkit.learn.relabelling import relabeller
from hmmkit.learn.search.portion import ranges
from hmmkit.models.hmm import HMM, checked_count
from hmmkit.models.prepared import modelled_columns
from hmmkit.models.simulation import by_name, draw_along

if TYPE_CHECKING:
    from hmmkit.learn.result import Fit


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """`models` are the refits. Their states and mixture components are numbered like those of the fitted model."""

    models: list[Any]
    n_converged: int

    def stat(self, function: Callable[[Any], Any], level: float = 0.95) -> Estimate:
        """The mean, sd and percentile interval of any function of the model, or of a parameter by name."""
        function = as_function(function, self.models[0])
        return Estimate.of_draws([function(model) for model in self.models], level)

    def __repr__(self) -> str:
        return f"<Bootstrap: {len(self.models):,} refits, {self.n_converged:,} converged>"


def bootstrap(fit: "Fit", draws: int, seed: Seed) -> Bootstrap:
    rng, data, model = np.random.default_rng(0 if seed is None else seed), fit.data, fit.model
    lag = data.lag if isinstance(data, Lagged) else 1
    if isinstance(data, Lagged):
        # One of the interleaved sequences holds about as much as they all do.
        data, model = Lagged(data.whole, lag, lag), model.with_paths({("chain", "lag"): 1})
    if isinstance(data, Subset) or data.weights is not None:
        data = _written_out(model, data)
    # A parameter on its boundary starts inside, so that other data can move it.
    start, options, models, n_converged = model.loosened(1e-6), checked_options(tol=1e-4), [], 0
    relabelled = relabeller(model.prepare(data), model)
    for _ in range(checked_count("draws", draws)):
        problem = Problem(start, simulated_like(model, data, rng))
        refit = solve(problem, options, rng, Monitor(False, None), with_warnings=False)
        refitted = relabelled(refit.model)
        models.append(refitted if lag == 1 else refitted.with_paths({("chain", "lag"): lag}))
        n_converged += refit.converged
    return Bootstrap(models, n_converged)


def _written_out(model: Any, data: Sequences) -> Sequences:
    """Plain sequences. A weight stands for that many of them, and each must be simulated by itself."""
    copies = np.ones(len(data)) if data.weights is None else data.weights
    if (copies % 1).any():
        raise ModelError("the bootstrap reads weights as numbers of sequences, so they must be whole")
    chosen = np.repeat(np.arange(len(data)), copies.astype(np.int64))
    rows, offsets = ranges(data.offsets[chosen], np.diff(data.offsets)[chosen])
    if data.names is None:
        values = Columns(data).raw()[rows]
    else:
        read = (*model.chain.covariate_names(), *model.emission.covariate_names()) if isinstance(model, HMM) else None
        values = {name: data.covariate(name)[rows] for name in (data.names if read is None else read)}
        values |= {name: data.column(name)[rows] for name in _modelled(model, data).keys or ()}
    times = None if data.times is None else data.times[rows]
    plain = Sequences(values, lengths=np.diff(offsets), time=times, step=False)
    plain.labels = None if data.labels is None else (data.labels[0], data.labels[1][rows])
    return plain


def _modelled(model: Any, data: Sequences) -> Columns:
    if isinstance(model, HMM):
        return modelled_columns(data, model.chain, model.emission, model.columns)
    return Columns.named(data, model.columns)


def simulated_like(model: Any, data: Sequences, rng: np.random.Generator) -> Sequences:
    """New values for the modelled columns, with the same lengths, covariates, gaps and pattern of known states."""
    if not isinstance(model, HMM):
        return model.simulated_like(data, rng)
    states, times = draw_along(model, data, rng)
    rows, columns = model.emission.draw_given(states, rng, data), _modelled(model, data)
    if data.names is None:
        values = _with_gaps(np.stack(list(rows.values()), 1) if isinstance(rows, dict) else rows, columns.raw())
    else:
        values = {name: _with_gaps(drawn, data.column(name)) for name, drawn in by_name(rows, columns.keys).items()}
    if times is not None and data.times is None:
        values[model.chain.time] = times
    simulated = data.with_values(values)
    if times is not None and data.times is not None:
        simulated.times = times
    if data.labels is not None:
        unknown = np.array([is_missing(label) for label in data.labels[0]])[data.labels[1]]
        simulated.labels = [*model.states, None], np.where(unknown, model.n_states, states)
    return simulated


def _with_gaps(drawn: Any, seen: Any) -> Any:
    gaps = np.vectorize(is_missing, [bool])(seen) if seen.dtype == object else seen != seen
    blank: Any = np.nan if drawn.dtype.kind in "biuf" else None
    return np.where(gaps.reshape(drawn.shape), blank, drawn) if gaps.any() else drawn
