"""Numbering the components of mixtures, which the likelihood leaves open in each state."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.term_values import term_values
from hmmkit.emissions.mixture import Mixture
from hmmkit.emissions.zero_inflated import Inflated

# The most rows on which a draw's components are compared with the reference's.
WITNESSES = 512


def components_in_order(model: Any, template: Any) -> Any:
    """The model with each state's components sorted by location, where nothing in the template tells them apart."""
    for path in _mixture_paths(model):
        mixture = model.at(path)
        exchanges = _Exchanges(mixture, template.at(path))
        model = model.with_paths(exchanges.moved(mixture, partial(_sorted, mixture), path))
    return model


class ComponentMatcher:
    """Renumbers the components of a posterior draw, so that they best explain the rows of the reference's.

    The draw's states must already be numbered like the reference's. `packed` is the emission's prepared data.
    """

    def __init__(self, reference: Any, packed: Any, n_rows: int) -> None:
        self.rows = np.linspace(0, n_rows - 1, min(n_rows, WITNESSES)).astype(np.int64)
        self.mixtures = []
        for path in _mixture_paths(reference):
            mixture, own = reference.at(path), _packed_at(packed, path[1:])
            joint = self._densities(mixture, own) + log(mixture.weights.T)[:, None]
            shares = np.exp(joint - np.logaddexp.reduce(joint, (0, 2), keepdims=True))
            self.mixtures.append((path, own, shares, _Exchanges(mixture, mixture.opened())))

    def _densities(self, mixture: Mixture, packed: list[Any]) -> Floats:
        """(M, n, K)"""
        branches = (family.terms(own) for family, own in zip(mixture.families, packed, strict=True))
        return np.maximum([np.sum([term_values(term, self.rows) for term in terms], 0) for terms in branches], -1e100)

    def __call__(self, model: Any) -> Any:
        for path, packed, shares, exchanges in self.mixtures:
            mixture = model.at(path)
            # How well, in each state, each of the draw's components (last axis) explains each reference one's rows.
            scores = shares.transpose(2, 0, 1) @ self._densities(mixture, packed).T
            model = model.with_paths(exchanges.moved(mixture, partial(_matched, scores), path))
        return model


def _mixture_paths(part: Part, path: Path = ()) -> Iterator[Path]:
    """Outer mixtures come before those that they hold."""
    if isinstance(part, Mixture):
        yield path
    for prefix, child in part.children():
        yield from _mixture_paths(child, path + prefix)


def _packed_at(packed: Any, path: Path) -> Any:
    """The prepared data of the family at `path`. A tuple of families packs to a list."""
    for key in path:
        packed = packed[key] if isinstance(key, int) else packed.inner if isinstance(packed, Inflated) else packed
    return packed


def _sorted(mixture: Mixture, members: Ints, states: Ints) -> Ints:
    """By location, and where that ties, by each parameter in turn."""

    def key(member: int) -> list[float]:
        family = mixture.families[member]
        values = [family.sort_key(), *(family.at(path) for path, _, _ in family.parameters())]
        return [number for value in values if value is not None for number in value[states].mean(0).ravel().tolist()]

    return np.searchsorted(members, sorted(members, key=key))


def _matched(scores: Floats, members: Ints, states: Ints) -> Ints:
    own = scores[states].sum(0)[members][:, members]
    if (own.diagonal() >= own.max(1)).all():
        return np.arange(len(members))
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(own, maximize=True)[1]


class _Exchanges:
    """Which components may change places, and in which sets of states they must do so together."""

    def __init__(self, mixture: Mixture, template: Mixture) -> None:
        self.shape = size, count = mixture.weights.shape
        marks = template.constraint("weights")
        given = [value for value in (template.weights, marks.fixed, marks.first, marks.second) if value is not None]
        weights = np.nan_to_num([np.broadcast_to(value, self.shape) for value in given], nan=-1).reshape(-1, count)
        traits = [(template.families[m], mixture.families[m].opened(), weights[:, m].tolist()) for m in range(count)]
        kind = np.array([traits.index(own) for own in traits])
        alike = (np.flatnonzero(kind == first) for first in np.unique(kind))
        self.sets = [
            members for members in alike if len(members) > 1 and any(mixture.families[members[0]].parameters())
        ]
        tied = any(owner.constraint(name).groups is not None for _, owner, name in mixture.parameters())
        self.states = [np.arange(size)] if tied else list(np.arange(size)[:, None])

    def moved(self, mixture: Mixture, choose: Callable[[Ints, Ints], Ints], prefix: Path) -> dict[Path, Any]:
        """The values that change, by their paths, when `choose(members, states)` orders each set of alike ones."""
        order = np.indices(self.shape)[1]
        for members in self.sets:
            for states in self.states:
                order[states[:, None], members] = members[choose(members, states)]
        if (order == np.arange(self.shape[1])).all():
            return {}
        values: dict[Path, Any] = {(*prefix, "weights"): np.take_along_axis(mixture.weights, order, 1)}
        for members in self.sets:
            for path, _, _ in mixture.families[members[0]].parameters():
                stacked = np.stack([mixture.families[m].at(path) for m in members])
                for m in members.tolist():
                    picked = stacked[np.searchsorted(members, order[:, m]), np.arange(self.shape[0])]
                    values[(*prefix, "families", m, *path)] = picked
        return values
