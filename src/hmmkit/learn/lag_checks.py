"""Whether a chain is Markov at its lag: implied timescales, and the Chapman-Kolmogorov test."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.chains.markov_analysis import whole_number
from hmmkit.core.arrays import Floats, Ints, Seed, ratio
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import FitWarning, ModelError
from hmmkit.emissions.categorical import Categorical
from hmmkit.kinetics.matrices import dense
from hmmkit.learn.estimate import checked_level
from hmmkit.learn.fit import fit
from hmmkit.learn.lagged import check_lag, unlagged
from hmmkit.learn.observed import counted_chain
from hmmkit.models.hmm import HMM

DRAWS = 200


class ImpliedTimescales(NamedTuple):
    """A chain is Markov from the lag at which its timescales stop rising. All times are in rows."""

    lags: Ints  # (L,)
    timescales: Floats  # (L, count), NaN where a chain has too few states
    low: Floats | None  # the ends of the intervals, if a level was given
    high: Floats | None
    fits: list[Any]


class ChapmanKolmogorov(NamedTuple):
    """[l, i, j] is the probability of being in set or hidden state j, `lags[l]` rows after being in i."""

    lags: Ints  # (L,)
    predicted: Floats  # (L, m, m), by several steps of the model
    estimated: Floats  # (L, m, m), by one step of a model fitted at the longer lag
    low: Floats | None  # the ends of the intervals of `estimated`, if a level was given
    high: Floats | None

    @property
    def error(self) -> float:
        """The largest difference between prediction and estimate."""
        return float(np.abs(self.predicted - self.estimated).max())


def _measured(fits: list[Any], measures: Iterable[Callable[[Any], Floats]], level: Any, rng: Seed) -> list[Any]:
    """Each fit's value, and the ends of its interval: from the posterior if observed, the curvature if hidden."""
    generator, values, ends = np.random.default_rng(0 if rng is None else rng), [], []
    for found, measure in zip(fits, measures, strict=True):
        values.append(measure(found.model))
        if level is not None:
            options = {} if isinstance(found.model, HMM) else {"draws": DRAWS, "rng": generator}
            ends.append(found.stat(measure, level, **options)[2:])
    return [np.array(values), *(np.swapaxes(ends, 0, 1) if ends else (None, None))]


def implied_timescales(
    data: Any,
    lags: Any,
    count: int | None = None,
    *,
    hidden: Any = None,
    emission: Any = None,
    reversible: bool = True,
    column: Any = None,
    level: float | None = None,
    rng: Seed = None,
) -> ImpliedTimescales:
    """The `count` slowest timescales of a chain fitted at each of `lags`. With `level`, their intervals too.

    The chain is that of the observed states, or with `hidden`, a number of states or a Markov template, that of an HMM
    whose `emission` is Categorical unless given.
    """
    data, lags = unlagged(data), list(np.atleast_1d(lags).tolist())
    if not lags:
        raise ModelError("lags must hold at least one lag")
    for lag in lags:
        check_lag(data, lag)
    level, count = None if level is None else checked_level(level), count and whole_number("count", count)
    if hidden is None:
        if emission is not None:
            raise ModelError("an emission needs hidden states; give their number as hidden=")
        fits: list[Any] = _observed_fits(data, lags, reversible, column)
        count = count or min(5, max(found.model.n_states for found in fits) - 1)
    else:
        chain = hidden if isinstance(hidden, Markov) else Markov(whole_number("hidden", hidden), reversible=reversible)
        options = {"emission": Categorical() if emission is None else emission, "columns": column, "rng": rng}
        fits = [fit(data, chain.with_values(lag=lag), lag=lag, **options) for lag in lags]
        count = count or chain.n_states - 1

    def slowest(model: Any) -> Floats:
        chain = getattr(model, "chain", model)
        known = min(count, chain.n_states - 1)
        return np.append(chain.timescales(known) if known else [], np.full(count - known, np.nan))

    return ImpliedTimescales(np.array(lags), *_measured(fits, [slowest] * len(fits), level, rng), fits)  # type: ignore[call-arg]


def _observed_fits(data: Sequences, lags: list[int], reversible: bool, column: Any) -> list[Any]:
    """With one warning for all the lags at which states were left out."""
    fits = [counted_chain(data, lag, reversible, column) for lag in lags]
    if cut := [f"{len(found.left_out):,} at lag {found.model.lag}" for found in fits if found.left_out]:
        message = (
            f"the counts are disconnected, so states outside the largest connected set were left out: {', '.join(cut)}"
        )
        warnings.warn(message, FitWarning, stacklevel=3)
    return fits


def chapman_kolmogorov(
    data: Any,
    model: Any,
    n_sets: int | None = None,
    *,
    steps: int = 5,
    column: Any = None,
    level: float | None = None,
    rng: Seed = None,
) -> ChapmanKolmogorov:
    """Compare 1 to `steps` steps of a model with one step of the same model fitted at that many times its lag.

    An HMM is compared between its hidden states. A Markov chain is compared between its `n_sets` PCCA+ sets, or, left
    out, between its states. `model` may be a fit. With `level`, the estimates come with intervals.
    """
    data, model = unlagged(data), getattr(model, "model", model)
    chain, level = getattr(model, "chain", model), None if level is None else checked_level(level)
    if not isinstance(chain, Markov):
        raise ModelError(f"the test needs a Markov chain, or an HMM with one, not a {type(chain).__name__}")
    check_lag(data, chain.lag * whole_number("steps", steps))
    lags = chain.lag * np.arange(1, steps + 1)
    if isinstance(model, HMM):
        if n_sets not in (None, chain.n_states):
            raise ModelError(f"an HMM is tested between its {chain.n_states} hidden states; leave out n_sets")
        predicted = [dense(chain.n_step(step)) for step in range(1, steps + 1)]
        fits: list[Any] = []
        for lag in lags.tolist():
            # Starting from the model keeps its states' numbers, and its structural zeros need not hold any longer.
            start = Markov(
                predicted[len(fits)],
                "stationary" if chain.stationary_start else None,
                states=chain.states,
                reversible=chain.reversible,
                lag=lag,
            )
            fits.append(
                fit(
                    data,
                    model.with_values(chain=start, emission=model.emission.loosened(1e-4)),
                    columns=column,
                    lag=lag,
                )
            )
        measures = [lambda refit: refit.chain.transitions] * steps
    else:
        sets = chain.pcca(chain.n_states if n_sets is None else n_sets)
        predicted, laws = [], sets.distributions
        for _ in lags:
            laws = laws @ chain.transitions
            predicted.append(laws @ sets.memberships)
        fits = _observed_fits(data, lags.tolist(), chain.reversible, column)
        measures = [_between_sets(chain, sets, found.model) for found in fits]
    return ChapmanKolmogorov(lags, np.array(predicted), *_measured(fits, measures, level, rng))


def _between_sets(chain: Markov, sets: Any, refit: Markov) -> Callable[[Any], Floats]:
    """One step of a chain with the states of `refit`, from set to set, over the states that it shares with `chain`."""
    number = {name: state for state, name in enumerate(chain.states or range(chain.n_states))}
    own = np.array([number.get(name, -1) for name in refit.states or range(refit.n_states)])
    laws, memberships = sets.distributions[:, own] * (own >= 0), sets.memberships[own] * (own >= 0)[:, None]

    def measure(other: Any) -> Floats:
        moved = laws @ other.transitions @ memberships
        return ratio(moved, moved.sum(1, keepdims=True), np.nan)

    return measure
