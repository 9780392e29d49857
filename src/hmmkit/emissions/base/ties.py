"""Closed-form updates under fixed and shared constraints."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, ratio
from hmmkit.core.parameters.parts import Part


def pooled(part: Part, name: str, sums: Floats) -> Floats:
    """Per-state sums, each replaced by the total over the states that share the parameter with it."""
    constraint = part.constraint(name)
    if constraint.groups is None:
        return sums
    leaders, totals = constraint.leaders(len(sums)), np.zeros(sums.shape)
    np.add.at(totals, leaders, sums)
    return totals[leaders]


def tied_maximum(part: Part, name: str, values: Floats) -> Floats:
    """Per-state values, each replaced by the largest among the states that share the parameter with it."""
    constraint = part.constraint(name)
    if constraint.groups is None:
        return values
    leaders, largest = constraint.leaders(len(values)), np.full(values.shape, -np.inf)
    np.maximum.at(largest, leaders, values)
    return largest[leaders]


def unless_fixed(part: Part, name: str, value: Floats) -> Floats:
    """`value` in the parameter's shape, with the fixed entries as they are now."""
    old, held = getattr(part, name), part.constraint(name).fixed
    return value.reshape(old.shape) if held is None else np.where(held, old, value.reshape(old.shape))


def best_ratio(part: Part, name: str, top: Floats, bottom: Floats) -> Any:
    """The update of a parameter whose estimate is a ratio of sums. An entry with no data stays as it is."""
    old = getattr(part, name)
    if not part.constraints and old.shape == top.shape:
        return ratio(top, bottom, old)
    old = old.reshape(top.shape)
    return unless_fixed(part, name, ratio(pooled(part, name, top), pooled(part, name, bottom), old))
