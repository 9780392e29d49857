"""`sample_posterior`: Gibbs sampling by forward filtering and backward sampling (Chodera et al., 2011)."""

import threading
import warnings
from collections.abc import Iterator
from copy import copy
from itertools import count, islice
from typing import Any

import numpy as np

from hmmkit.chains.higher_order import HigherOrder
from hmmkit.chains.markov import Markov
from hmmkit.chains.markov_analysis import whole_number
from hmmkit.core.arrays import Floats, Seed, Statistics
from hmmkit.core.errors import DataError, FitWarning, ModelError
from hmmkit.core.parameters.domains import flat_entries
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.parameters.priors import has_priors
from hmmkit.core.parameters.space import Space
from hmmkit.core.threads import in_parallel
from hmmkit.learn.fit import fit
from hmmkit.learn.gibbs.conjugate import Conjugates
from hmmkit.learn.gibbs.hamiltonian import Hamiltonian
from hmmkit.learn.gibbs.observed import chain_draws, for_drawing
from hmmkit.learn.gibbs.posterior import Posterior
from hmmkit.learn.gibbs.priors import marked_priors, with_default_priors
from hmmkit.learn.observed import ChainFit, counted_chain
from hmmkit.learn.problem import pose
from hmmkit.learn.relabelling import angles_near, relabeller
from hmmkit.learn.result import Fit
from hmmkit.models.display import parameter_name
from hmmkit.models.hmm import HMM

MOST_VALUES = 2**29
# From this many rows x states, a sweep is mostly kernels, so chains gain from threads of their own.
THREADED_WORK = 100_000
# Each chain starts from a draw that has seen this share of the evidence, so that chains start apart.
FIRST_EVIDENCE = 0.25


def sample_posterior(
    data: Any,
    model: Any = None,
    *,
    emission: Any = None,
    columns: Any = None,
    lag: int = 1,
    draws: int = 1000,
    burn_in: int = 100,
    thin: int = 1,
    chains: int = 4,
    relabel: bool = True,
    rng: Seed = None,
) -> Posterior:
    """Draw models from their posterior: `draws` for each of `chains` chains, after `burn_in`, keeping every `thin`-th.

    `model` is a complete model or a fit, to start from; a fit alone also brings its data. A number of states or a
    template, with `emission`, `columns` and `lag` as for `fit`, is fitted first. A complete chain with no emission, as
    from `fit_chain`, takes the data as its own states. Parameters keep their `prior`, `fixed` and `shared` marks, and
    the others get weak priors that follow the data's scale. At a lag, only every lag-th row is used, since overlapping
    moves are not independent.

    With `relabel`, each draw's states and mixture components are numbered like those of the starting model. A
    FitWarning tells when the chains disagree. Without `rng` every run gives the same result.
    """
    if model is None and isinstance(data, Fit | ChainFit):
        data, model = getattr(data, "data", None), data
    draws, thin, chains = whole_number("draws", draws), whole_number("thin", thin), whole_number("chains", chains)
    burn_in = whole_number("burn_in", burn_in, 0)
    streams = np.random.default_rng(0 if rng is None else rng).spawn(chains)
    observed = isinstance(model, Markov | HigherOrder) and emission is None and not model.open_parameters()
    if observed or isinstance(model, ChainFit):
        found = for_drawing(model if isinstance(model, ChainFit) else _refitted(data, model, columns, lag))
        model, walks = found.model, [chain_draws(found, stream) for stream in streams]
        paths: list[Path] = [("transitions",)]
        priors: dict[str, Any] = {"transitions": {"dirichlet": 0.0}}
        threaded = False
    else:
        sampler = _Sampler(data, _started(data, model, emission, columns, lag), columns, lag, relabel)
        model, priors, paths = sampler.model, sampler.priors(), list(Space(sampler.model).blocks)
        walks = [sampler.walk(stream, burn_in) for stream in streams]
        threaded = sampler.work >= THREADED_WORK
    shapes = {path: _stored_shape(model.at(path)) for path in paths}
    if (total := chains * draws * sum(int(np.prod(shape)) for shape in shapes.values())) > MOST_VALUES:
        raise ModelError(f"the draws would hold {total:,} numbers, and the limit is {MOST_VALUES:,}; take fewer")
    values = {path: np.empty((chains, draws, *shape)) for path, shape in shapes.items()}
    _record(walks, values, range(burn_in, burn_in + draws * thin, thin), threaded)
    posterior = Posterior(model, values, chains, draws, priors)
    for message in posterior.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return posterior


def _stored_shape(value: Any) -> tuple[int, ...]:
    return value.shape if isinstance(value, np.ndarray) else (value.nnz,)


def _record(walks: list[Iterator[Any]], values: dict[Path, Floats], kept: range, threaded: bool) -> None:
    """Run each chain, and write the parameters of its `kept` sweeps into `values`."""
    abandoned = threading.Event()

    @np.errstate(all="ignore")
    def run(chain: int) -> None:
        for place, model in enumerate(islice(_until(abandoned, walks[chain]), kept.start, kept[-1] + 1, kept.step)):
            for path, drawn in values.items():
                drawn[chain, place].flat = flat_entries(model.at(path))

    try:
        in_parallel(run, range(len(walks))) if threaded else list(map(run, range(len(walks))))
    finally:
        # After Ctrl-C, other threads must not run their chains to the end.
        abandoned.set()


def _until(abandoned: threading.Event, walk: Iterator[Any]) -> Iterator[Any]:
    while not abandoned.is_set():
        yield next(walk)


def _refitted(data: Any, chain: Any, column: Any, lag: int) -> ChainFit:
    if has_priors(chain):
        raise ModelError("an observed chain takes no prior; to give one, use an HMM on data with labels=")
    options: dict[str, Any] = {"order": getattr(chain, "order", 1), "reversible": getattr(chain, "reversible", False)}
    options |= {"lag": chain.lag if lag == 1 else lag, "column": column}
    for connected in (True, False)[: 2 - options["reversible"]]:
        try:
            found = counted_chain(data, connected=connected, **options)
        except DataError:
            if options["reversible"] or not connected:
                raise
            continue
        if (found.model.n_states, found.model.states) == (chain.n_states, chain.states):
            return found
    raise DataError(
        "the data's states are not the chain's. A chain alone takes the data as its states, as `fit_chain` does; "
        "for a hidden chain, give emission= as well"
    )


def _started(data: Any, model: Any, emission: Any, columns: Any, lag: int) -> Any:
    if isinstance(model, Fit):
        model = model.model
    complete = isinstance(model, Part) and hasattr(model, "loglik") and not model.open_parameters()
    return (
        model if complete and emission is None else fit(data, model, emission=emission, columns=columns, lag=lag).model
    )


def _tempered(stats: Statistics) -> Statistics:
    if isinstance(stats, dict):
        return {key: _tempered(value) for key, value in stats.items()}
    if isinstance(stats, list | tuple):
        return [_tempered(value) for value in stats]
    return None if stats is None else FIRST_EVIDENCE * stats


class _Sampler:
    """A sweep moves the other parameters with the path summed out, then draws a path, then the conjugate parameters."""

    def __init__(self, data: Any, model: Any, columns: Any, lag: int, relabel: bool) -> None:
        hidden = isinstance(model, HMM)
        lag = getattr(model.chain, "lag", 1) if hidden and lag == 1 else lag
        problem = pose(data, model, None, columns, lag, stride=lag)
        prepared = self.prepared = problem.prepared
        model = self.model = problem.template
        with np.errstate(all="ignore"):
            start = model.loosened(1e-9)
            loglik, stats = prepared.expect(start)
            if not np.isfinite(loglik):
                raise DataError("the data is impossible under the model, whatever its free parameters")
            start = with_default_priors(start, start.update(stats))
            in_memory, weights = hidden and hasattr(prepared, "engine"), problem.data.weights
            # A path drawn once cannot stand for a sequence that counts more or less than once.
            exact = in_memory and (weights is None or np.isin(weights, (0, 1)).all())
            self.conjugates = Conjugates(start, stats, prepared.for_emission) if exact else None
            covered = self.conjugates.covers if self.conjugates else lambda path: False
            self.metropolis = Hamiltonian(prepared, start, lambda path: not covered(path), problem.data.n_rows)
            self.relabelled = relabeller(prepared, model) if relabel else angles_near(model)
        self.start, self.stats = start, stats
        self.work = problem.data.n_rows * model.n_states if in_memory and problem.data.device == "cpu" else 0

    def priors(self) -> dict[str, Any]:
        found, metropolis = dict(marked_priors(self.start)), self.metropolis
        for path, own in metropolis.space.slices.items():
            found.setdefault(path, {"normal in coordinates": (metropolis.centres[own], metropolis.widths[own])})
        return {parameter_name(self.model, path): found[path] for path in Space(self.model).blocks}

    def walk(self, rng: np.random.Generator, burn_in: int) -> Iterator[Any]:
        # Each chain has its own step size and engine hints, so results do not depend on how chains share threads.
        metropolis = copy(self.metropolis)
        prepared = metropolis.prepared = copy(self.prepared)
        prepared.hints = {}
        conjugates = self.conjugates if self.conjugates and self.conjugates.draws else None
        point = metropolis.scattered(rng) if metropolis.space.size else None
        model = self.start if point is None else point.model
        if conjugates:
            scattered = conjugates.drawn(model, _tempered(self.stats), rng)
            model = scattered if np.isfinite(prepared.loglik(scattered)) else model
        for sweep in count():
            if point is not None:
                point = metropolis.moved(
                    metropolis.at(point.vector, model) if conjugates else point, rng, sweep < burn_in
                )
                model = point.model
            if conjugates:
                model = conjugates.drawn(model, prepared.expect(model, seed=int(rng.integers(2**63)))[1], rng)
            yield self.relabelled(model) if sweep >= burn_in else model
