"""Coefficients of which some are fixed and some are tied across states: their shapes, and Newton steps in them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, Ints
from hmmkit.core.errors import ModelError
from hmmkit.core.parts import Part

# Directions flatter than this, once every coefficient has unit curvature, are ones that the data does not decide.
FLAT = 1e-13


def repeat_for_states(part: Part, shapes: Mapping[str, tuple[int, ...]], n_states: int | None = None) -> None:
    """Check parameters against their shapes for one state. One given without the axis of states holds for all."""
    given = {name: getattr(part, name) for name in shapes if getattr(part, name) is not None}
    n_states = next((len(value) for name, value in given.items() if value.ndim > len(shapes[name])), n_states)
    for name, value in given.items():
        full = (n_states, *shapes[name])
        if n_states is None and not value.ndim:
            continue
        if not n_states or value.shape not in (full, full[1:], ()):
            wanted = ", ".join(map(str, (n_states or "states", *shapes[name])))
            raise ModelError(f"{name} has shape {value.shape}; it must have shape ({wanted})")
        part.__dict__[name] = np.broadcast_to(value, (n_states, *shapes[name])).copy()
        if np.shape(held := part.constraint(name).fixed) == full[1:] != ():
            mask = np.tile(held, (n_states, *[1] * held.ndim))
            part.__dict__["constraints"] = {**part.constraints, name: replace(part.constraint(name), fixed=mask)}


def checked_origin(origin: Any, size: int | None) -> tuple[float, ...] | None:
    if origin is None:
        return None
    numbers = isinstance(origin, tuple | list) and all(isinstance(value, int | float) for value in origin)
    if not numbers or not np.isfinite(np.array(origin, float)).all() or size not in (None, len(origin)):
        raise ModelError(f"origin must hold one finite number for each regressor, not {origin!r:.80}")
    return tuple(map(float, origin))


def slots(part: Part, name: str) -> Ints:
    """Shaped like a parameter: -1 where it is fixed, and otherwise a number that tied entries share."""
    value, constraint = getattr(part, name), part.constraint(name)
    numbers = np.arange(value.size).reshape(value.shape)
    if name not in part.constraints:
        return numbers
    return np.where(constraint.held(value.shape), -1, numbers[constraint.leaders(len(value))])


def side_by_side(*blocks: Ints) -> Ints:
    """The slots of several parameters, joined along the last axis and kept distinct."""
    stacked = [np.where(block < 0, -1, block * len(blocks) + i) for i, block in enumerate(blocks)]
    return np.concatenate(stacked, axis=-1)


def is_free(numbers: Ints) -> bool:
    """Whether no entry is fixed or tied."""
    return bool(numbers.min(initial=0) >= 0 and np.bincount(numbers.ravel()).max(initial=0) <= 1)


def _spectrum(curvature: Floats) -> tuple[Floats, Floats, Floats]:
    scale = np.sqrt(np.abs(curvature.diagonal(0, -2, -1)))[..., None]
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(curvature / scale / scale.mT)
    return scale, np.abs(values)[..., None], vectors


def uphill(curvature: Floats) -> Floats:
    """Symmetric matrices with their negative eigenvalues made positive, so that a Newton step climbs."""
    scale, values, vectors = _spectrum(curvature)
    return (scale * vectors) @ (values * (scale * vectors).mT)


def solved(curvature: Floats, gradient: Floats) -> Floats:
    """curvature^-1 gradient for (..., F, F) and (..., F, n), with no move along a flat direction."""
    scale, values, vectors = _spectrum(curvature)
    return vectors @ (vectors.mT @ (gradient / scale) / np.where(values > FLAT, values, np.inf)) / scale


def newton_step(numbers: Ints, gradient: Floats, curvature: Floats) -> Floats:
    """The (K, F) step that maximises the sum over states of gradient . step - step . curvature . step / 2."""
    free = numbers >= 0
    both = free[:, :, None] & free[:, None, :]
    if is_free(numbers[free]):
        return free * solved(curvature * both, (gradient * free)[:, :, None])[:, :, 0]
    distinct, position = np.unique(numbers, return_inverse=True)
    size, position = len(distinct), position.reshape(numbers.shape)
    cells = position[:, :, None] * size + position[:, None, :]
    pooled = np.bincount(cells.ravel(), (curvature * both).ravel(), size**2).reshape(size, size)
    return free * solved(pooled, np.bincount(position.ravel(), (gradient * free).ravel())[:, None])[position, 0]
