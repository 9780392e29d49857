"""Models fitted by hmmlearn, as models of this library. hmmlearn itself is never imported."""

from typing import Any

import numpy as np

from hmmkit.chains.markov import Markov
from hmmkit.core.arrays import Floats
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import shared
from hmmkit.emissions.categorical import Categorical
from hmmkit.emissions.mixture import Mixture
from hmmkit.emissions.multinomial import Multinomial
from hmmkit.emissions.multinormal import MultiNormal
from hmmkit.emissions.normal import Normal
from hmmkit.emissions.poisson import Poisson
from hmmkit.models.hmm import HMM


def from_hmmlearn(model: Any) -> HMM:
    """The same model as a fitted GaussianHMM, GMMHMM, CategoricalHMM, MultinomialHMM or PoissonHMM.

    Tied and spherical covariances keep their form if the result is fitted further. Of VariationalGaussianHMM and
    VariationalCategoricalHMM it takes the point estimates that they sample from.
    """
    # A subclass may have a density of its own, which this cannot know, so it must use its parent's.
    kinds = (
        kind for kind in type(model).__mro__ if kind.__module__.startswith("hmmlearn") and kind.__name__ in _EMISSIONS
    )
    if (kind := next(kinds, None)) is None:
        raise ModelError(f"from_hmmlearn takes one of hmmlearn's {', '.join(_EMISSIONS)}, not a {type(model).__name__}")
    for name in ("_compute_log_likelihood", "_compute_likelihood"):
        if getattr(type(model), name, None) is not getattr(kind, name, None):
            raise ModelError(f"{type(model).__name__} has its own density; wrap it as Custom(model.{name})")
    try:
        return HMM(Markov(model.transmat_, model.startprob_), _EMISSIONS[kind.__name__](model))
    except AttributeError as error:
        raise ModelError(f"the hmmlearn model is not complete; fit it first ({error})") from None


def _gaussian(means: Any, form: str, covars: Any) -> Any:
    """`covars` has hmmlearn's short shape for its form."""
    means, covars = np.asarray(means, float), np.asarray(covars, float)
    size, width = means.shape
    if form == "diag" or width == 1:
        shape = (size,) if width == 1 else means.shape
        sd = np.broadcast_to(np.sqrt(covars.reshape(-1, *shape[1:])), shape)
        return Normal(means.reshape(shape), shared(sd) if form == "tied" else sd)
    if form == "spherical":
        return MultiNormal(means, covars.reshape(size, -1)[:, :1, None] * np.eye(width), structure="spherical")
    return MultiNormal(means, shared(np.broadcast_to(covars, (size, width, width))) if form == "tied" else covars)


def _mixture(model: Any) -> Mixture:
    """hmmlearn's tied form gives each state one matrix for all its components. Here each component has a copy."""
    means, covars, tied = np.asarray(model.means_), np.asarray(model.covars_), model.covariance_type == "tied"
    components = [
        _gaussian(means[:, m], "full" if tied else model.covariance_type, covars if tied else covars[:, m])
        for m in range(means.shape[1])
    ]
    return Mixture(components, weights=model.weights_)


def _poisson(rates: Floats) -> Any:
    return Poisson(rates[:, 0]) if rates.shape[1] == 1 else dict(enumerate(map(Poisson, rates.T)))


def _multinomial(model: Any) -> Multinomial:
    trials = np.unique([] if model.n_trials is None else model.n_trials)
    return Multinomial(model.emissionprob_, int(trials[0]) if len(trials) == 1 else None)


_EMISSIONS: dict[str, Any] = {
    # The public `covars_` is always full, and has the wrong length for a fitted spherical model.
    "GaussianHMM": lambda model: _gaussian(model.means_, model.covariance_type, model._covars_),
    "GMMHMM": _mixture,
    "CategoricalHMM": lambda model: Categorical(model.emissionprob_),
    "MultinomialHMM": _multinomial,
    "PoissonHMM": lambda model: _poisson(np.asarray(model.lambdas_, float)),
    "VariationalGaussianHMM": lambda model: _gaussian(model.means_, model.covariance_type, model._covars_),
    "VariationalCategoricalHMM": lambda model: Categorical(model.emissionprob_),
}
