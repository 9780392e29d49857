"""The order of a fit's states, so that state 0 means the same in one fit as in the next."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.emissions.by_column import ByColumn
from hmmkit.learn.problem import Problem


def in_order(problem: Problem, model: Any) -> tuple[Any, Any]:
    """The model with its states sorted, if nothing that the caller gave tells them apart, and the order used.

    Names alone say nothing about the rows, so they stay where they are, and the first goes to the lowest state.
    """
    template = problem.template
    if problem.is_complete or not problem.has_states:
        return model, slice(None)
    if any(model.emission.children()):
        from hmmkit.emissions.component_order import components_in_order

        model = components_in_order(model, template)
    if problem.data.labels is not None or (key := _key(model.emission)) is None:
        return model, slice(None)
    if (np.diff(order := np.argsort(key, kind="stable")) == 1).all():
        return model, slice(None)
    names = {("chain", "states"): model.chain.states}
    if template.permuted(order).with_paths(names) != template.permuted(np.arange(len(order))):
        return model, slice(None)
    return model.permuted(order).with_paths(names), order


def _key(emission: Any) -> Floats | None:
    """Calm and wild markets have about the same mean, and sorting by that would leave their order to chance."""
    if (location := emission.sort_key()) is None or (spread := _spread(emission)) is None:
        return location
    rising = np.argsort(spread)
    return spread if (np.abs(np.diff(location[rising])) < np.diff(spread[rising])).all() else location


def _spread(emission: Any) -> Floats | None:
    """Of the first column, for the families whose spread is free of their location."""
    first: Any = emission.families[0] if isinstance(emission, ByColumn) else emission
    kind = type(first).__name__
    if kind == "Regression":
        return None if {"sd", "scale"} & {own.parameter for own in first.predictors} else _spread(first.family)
    if kind in ("MultiNormal", "VectorAutoregression"):
        return np.sqrt(first.cov[:, 0, 0])
    if kind in ("Normal", "Autoregression"):
        return first.sd.reshape(len(first.sd), -1)[:, 0]
    return first.scale if kind == "StudentT" else None
