"""Coefficients of which some are fixed and some are tied across states: their shapes, and Newton steps in them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, read_only
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.parts import Part
from hmmkit.core.protocols import Chain, Emission

# Directions flatter than this, once every coefficient has unit curvature, are ones that the data does not decide.
FLAT = 1e-13


def repeat_for_states(part: Part, shapes: Mapping[str, tuple[int, ...]], n_states: int = 0) -> None:
    """Check parameters against their shapes for one state. One that is given for a single state holds for all."""
    given = {name: getattr(part, name) for name in shapes if getattr(part, name) is not None}
    sizes = (len(value) if value.ndim > len(shapes[name]) else min(value.ndim, 1) for name, value in given.items())
    n_states = max([n_states, *sizes])
    for name, value in given.items():
        full = (n_states, *shapes[name])
        if value.shape not in (full, (1, *full[1:]), full[1:], ()) or (value.ndim and not n_states):
            wanted = ", ".join(map(str, (n_states if n_states > 1 else "states", *shapes[name])))
            raise ModelError(f"{name} has shape {value.shape}; it must have shape ({wanted})")
        if n_states:
            part.__dict__[name] = read_only(np.broadcast_to(value, full).copy())


def states_for(emission: Emission, chain: Chain) -> int:
    """A template that is written for a single state takes the chain's number of them."""
    n_states = emission.n_states
    return chain.n_states if n_states is None or (n_states == 1 and emission.open_parameters()) else n_states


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


def unshared(numbers: Ints) -> Bools:
    """The entries that are neither fixed nor tied."""
    return (numbers >= 0) & (np.bincount(numbers.ravel() + 1)[numbers + 1] == 1)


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
