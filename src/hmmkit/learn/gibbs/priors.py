"""Default priors: weak, proper, and scaled by the data, so that a posterior does not depend on units."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.parameters.domains import PROBABILITY, Covariances, Laws, stored_entries
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.emissions.mixture import Mixture
from hmmkit.emissions.multinormal import MultiNormal
from hmmkit.emissions.normal import Normal
from hmmkit.emissions.poisson import Poisson

# A flat law on a long row would outweigh the data, so no row's prior is worth more than this many observations.
MOST_PSEUDO_COUNTS = 8


def with_default_priors(model: Any, fitted: Any) -> Any:
    """`model` with a prior wherever a conjugate one exists. Scales come from `fitted`, which has seen the data."""
    marks: dict[Path, dict[str, Any]] = {}
    peers: dict[tuple[Any, ...], list[Part]] = {}
    for path, owner, _ in fitted.parameters():
        peers.setdefault(_role(fitted, path), []).append(owner)
    for path, owner, name in model.parameters():
        if owner.constraint(name).prior is None and (law := _default(peers[_role(fitted, path)], owner, name)):
            numbers = {"first": np.asarray(law[1], float), "second": None if law[2] is None else np.asarray(law[2])}
            own = marks.setdefault((*path[:-1], "constraints"), dict(owner.constraints))
            own[name] = replace(owner.constraint(name), prior=law[0], **numbers)
    return model.with_paths(marks)


def _role(model: Part, path: Path) -> tuple[Any, ...]:
    """Alike components of a mixture have one role. They share a prior, which then favours no numbering of them."""
    place = (
        None if isinstance(key, int) and isinstance(model.at(path[: depth - 1]), Mixture) else key
        for depth, key in enumerate(path)
    )
    return *place, type(model.at(path[:-1])), np.shape(model.at(path))


def _default(peers: list[Part], owner: Part, name: str) -> tuple[str, Any, Any] | None:
    def pooled(name: str) -> Floats:
        return np.concatenate([getattr(peer, name) for peer in peers])

    value, domain = getattr(owner, name), owner.domain(name)
    if value is None:
        return None
    if isinstance(domain, Laws):
        entries, rows = stored_entries(value)
        free = ~owner.constraint(name).held(value.shape if isinstance(value, np.ndarray) else entries.shape)
        return "dirichlet", min(1, MOST_PSEUDO_COUNTS / max(np.bincount(rows, free.ravel()).max(), 1)), None
    if domain is PROBABILITY:
        return "beta", 1, 1.0
    if isinstance(domain, Covariances):
        variances = np.reshape([getattr(peer, name) for peer in peers], (-1, *value.shape[-2:])).diagonal(0, 1, 2)
        return "inverse_wishart", value.shape[-1] + 1, 2 * np.diag(variances.min(0))
    if type(owner) is Poisson:
        return "gamma", 1, 1 / (3 * pooled("rate").max() or 1.0)
    if type(owner) is Normal and name == "sd":
        return "variance", 1, pooled("sd").min(0) ** 2
    if type(owner) in (Normal, MultiNormal):
        mean, sd = pooled("mean"), pooled("sd") if type(owner) is Normal else np.sqrt(pooled("cov").diagonal(0, 1, 2))
        return "normal", (mean.min(0) + mean.max(0)) / 2, 2 * np.ptp(mean, axis=0) + 5 * sd.max(0)
    return None


def marked_priors(model: Part) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each prior as the keyword that `prior()` takes."""
    for path, owner, name in model.parameters():
        if (marks := owner.constraint(name)).prior is not None:
            numbers = [number.tolist() for number in (marks.first, marks.second) if number is not None]
            yield path, {marks.prior: tuple(numbers) if len(numbers) > 1 else numbers[0]}
