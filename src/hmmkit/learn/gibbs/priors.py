"""Default priors: weak, proper, and scaled by the data, so that a posterior does not depend on units."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.parameters.domains import PROBABILITY, Covariances, Laws, stored_entries
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.emissions.multinormal import MultiNormal
from hmmkit.emissions.normal import Normal
from hmmkit.emissions.poisson import Poisson

# A flat law on a long row would outweigh the data, so no row's prior is worth more than this many observations.
MOST_PSEUDO_COUNTS = 8


def with_default_priors(model: Any, fitted: Any) -> Any:
    """`model` with a prior wherever a conjugate one exists. Scales come from `fitted`, which has seen the data."""
    marks: dict[Path, dict[str, Any]] = {}
    for path, owner, name in model.parameters():
        if owner.constraint(name).prior is None and (law := _default(fitted.at(path[:-1]), name)):
            numbers = {"first": np.asarray(law[1], float), "second": None if law[2] is None else np.asarray(law[2])}
            own = marks.setdefault((*path[:-1], "constraints"), dict(owner.constraints))
            own[name] = replace(owner.constraint(name), prior=law[0], **numbers)
    return model.with_paths(marks)


def _default(owner: Any, name: str) -> tuple[str, Any, Any] | None:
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
        size = value.shape[-1]
        return "inverse_wishart", size + 1, 2 * np.diag(value.diagonal(0, -2, -1).reshape(-1, size).min(0))
    if type(owner) is Poisson:
        return "gamma", 1, 1 / (3 * value.max() or 1.0)
    if type(owner) is Normal and name == "sd":
        return "variance", 1, value.min(0) ** 2
    if type(owner) in (Normal, MultiNormal):
        sd: Floats = owner.sd if type(owner) is Normal else np.sqrt(owner.cov.diagonal(0, 1, 2))
        return "normal", (value.min(0) + value.max(0)) / 2, 2 * np.ptp(value, axis=0) + 5 * sd.max(0)
    return None


def marked_priors(model: Part) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each prior as the keyword that `prior()` takes."""
    for path, owner, name in model.parameters():
        if (marks := owner.constraint(name)).prior is not None:
            numbers = [number.tolist() for number in (marks.first, marks.second) if number is not None]
            yield path, {marks.prior: tuple(numbers) if len(numbers) > 1 else numbers[0]}
