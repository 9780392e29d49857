"""Numbering the states and mixture components of a draw or a refit like those of a reference model."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.term_values import term_values
from hmmkit.emissions.circular import VonMises, WrappedCauchy
from hmmkit.emissions.component_order import ComponentMatcher
from hmmkit.learn.search.portion import portion_of
from hmmkit.models.hmm import HMM

# Rows that stand for each state.
WITNESSES = 24


def relabeller(prepared: Any, reference: Any) -> Callable[[Any], Any]:
    """A function that renumbers a model. Only an HMM has anything to renumber."""
    if not isinstance(reference, HMM):
        return lambda model: model
    if prepared.data.in_shards or prepared.data.device != "cpu":
        prepared = reference.prepare(portion_of(prepared.data, reference.chain, np.random.default_rng(0)))
    components = ComponentMatcher(reference, prepared.for_emission, prepared.data.n_rows)
    angles = angles_near(reference)
    if prepared.labels is not None or prepared.memory or reference.n_states == 1:
        return lambda model: angles(components(model))
    states = _StateMatcher(prepared, reference)
    return lambda model: angles(components(states(model)))


def angles_near(reference: Any) -> Callable[[Any], Any]:
    """A function that turns each mean direction to within half a circle of the reference's, so that they average."""
    centres = {
        path: owner.mean
        for path, owner, name in reference.parameters()
        if name == "mean" and isinstance(owner, VonMises | WrappedCauchy) and owner.mean is not None
    }

    def turned(model: Any) -> Any:
        turns = {path: np.round((model.at(path) - centre) / (2 * np.pi)) for path, centre in centres.items()}
        return model.with_paths({path: model.at(path) - 2 * np.pi * own for path, own in turns.items()})

    return turned if centres else lambda model: model


class _StateMatcher:
    """Picks the numbering under which a draw best explains rows typical of each reference state (Stephens, 2000).

    States that anything given tells apart, such as a fixed value or a prior of their own, are never exchanged.
    """

    def __init__(self, prepared: Any, reference: Any) -> None:
        self.packed, self.size = prepared.for_emission, reference.n_states
        self.template = reference.with_values(chain=reference.chain.with_values(states=None)).opened()
        self.allowed: dict[tuple[int, ...], bool] = {}
        n_rows = prepared.data.n_rows
        self.rows = np.linspace(0, n_rows - 1, min(n_rows, 4096)).astype(np.int64)
        densities = self._densities(reference)
        weights = np.exp(densities - densities.max(1, keepdims=True))
        shares = np.cumsum(weights / weights.sum(1, keepdims=True) + 1e-300, axis=0)
        levels = (np.arange(WITNESSES) + 0.5) / WITNESSES
        self.rows = self.rows[np.concatenate([np.searchsorted(share, levels * share[-1]) for share in shares.T])]

    def _densities(self, model: Any) -> Floats:
        terms = model.emission.terms(self.packed)
        return np.maximum(reduce(np.add, (term_values(term, self.rows) for term in terms)), -1e100)

    def _may_exchange(self, order: Ints) -> bool:
        if (key := tuple(order.tolist())) not in self.allowed:
            self.allowed[key] = self.template.permuted(order) == self.template.permuted(np.arange(self.size))
        return self.allowed[key]

    def __call__(self, model: Any) -> Any:
        # How well each of the draw's states (columns) explains each reference state's rows.
        scores = self._densities(model).reshape(self.size, WITNESSES, self.size).sum(1)
        if scores.argmax(1).tolist() == list(range(self.size)):
            return model
        from scipy.optimize import linear_sum_assignment

        order = linear_sum_assignment(scores, maximize=True)[1]
        gains = scores[np.arange(self.size), order].sum() > np.trace(scores)
        if not gains or not self._may_exchange(order):
            return model
        return model.permuted(order).with_paths({("chain", "states"): model.chain.states})
