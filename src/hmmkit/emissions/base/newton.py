"""Newton's method for a family whose parameters are each (K,), within its fixed and shared constraints."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from hmmkit.core.arrays import Bools, Floats, ratio
from hmmkit.core.parameters.domains import REAL
from hmmkit.core.parameters.parts import Part
from hmmkit.emissions.base.links import Derivatives, differences, links_of, shifted

P = TypeVar("P", bound=Part)
# The furthest that one step may move a logarithm or a logit.
LONGEST_STEP = 1.0


def movable(family: Part) -> Bools:
    """(K, P): the entries that are neither fixed nor on their boundary."""
    names = family.parameter_names()
    links = zip(names, links_of(family, names), strict=True)
    return np.stack([np.isfinite(link) & ~family.constraint(name).held(link.shape) for name, link in links], 1)


def trusted_curvature(family: Part, slope: Floats, hessian: Floats, free: Bools, least: Floats | None = None) -> Floats:
    """(K, P, P) positive definite stand-ins for -hessian, stiffened until the step that they give is a modest one.

    `slope` is (K, P), and so is `least`, a floor for the curvature of real parameters.
    """
    identity = np.eye(slope.shape[1])
    real = np.array([family.domain(name) is REAL for name in family.parameter_names()])
    slope, curvature = slope * free, -hessian * free[:, :, None] * free[:, None, :]
    floor = np.where(real, 0.0 if least is None else least, np.abs(slope) / LONGEST_STEP)
    diagonal = np.maximum(np.abs(curvature.diagonal(0, 1, 2)), floor * free)
    # In units of each coordinate's own curvature, so that the data's units do not matter.
    unit = np.sqrt(np.where(diagonal > 1e-280, diagonal, 1.0))
    scale = unit[:, :, None] * unit[:, None, :]
    values, vectors = np.linalg.eigh(np.where(identity, 1.0, curvature / scale))
    values = np.maximum(np.abs(values), 1e-6)[:, None, :]
    step = ((vectors / values) @ vectors.mT @ (slope / unit)[:, :, None])[:, :, 0] / unit
    stiffening = np.maximum((np.abs(step) * ~real).max(1) / LONGEST_STEP, 1)
    stiffening = np.where((diagonal > 1e-280).any(1), stiffening, 1e-280)
    return (vectors * values) @ vectors.mT * scale * stiffening[:, None, None]


def newton_step(family: Part, slope: Floats, curvature: Floats, free: Bools) -> Floats:
    """(K, P): the move in link coordinates that maximises slope . move - move . curvature . move / 2."""
    n_states, width = slope.shape
    leaders = np.stack([family.constraint(name).leaders(n_states) for name in family.parameter_names()], 1)
    if (leaders == np.arange(n_states)[:, None]).all():
        system = np.where(free[:, :, None] & free[:, None, :], curvature, np.eye(width))
        return _solved(system, slope * free) * free
    slots, slot = np.unique(np.where(free, leaders * width + np.arange(width), -1), return_inverse=True)
    slot, used = slot.reshape(slope.shape), slots >= 0
    system, move = np.zeros((len(slots), len(slots))), np.zeros(len(slots))
    np.add.at(system, (slot[:, :, None], slot[:, None, :]), curvature)
    move[used] = _solved(system[used][:, used], np.bincount(slot.ravel(), slope.ravel())[used])
    return move[slot]


def _solved(system: Floats, right: Floats) -> Floats:
    unit = np.sqrt(system.diagonal(0, -2, -1))
    scaled = system / unit[..., :, None] / unit[..., None, :]
    return np.linalg.solve(scaled, (right / unit)[..., None])[..., 0] / unit


def stepped(family: P, step: Floats) -> P:
    return shifted(family, dict(zip(family.parameter_names(), step.T, strict=True)))


def climbed(
    family: P,
    objective: Callable[[P], Floats],
    weight: Floats,
    steps: int,
    derive: Callable[[P], Derivatives] | None = None,
) -> P:
    """Maximise the sum of a (K,) objective, whose entry k adds up `weight[k]` rows. The result is never worse.

    `derive` gives the objective's derivatives, which are otherwise differenced.
    """
    names = family.parameter_names()
    tied = any(family.constraint(name).groups is not None for name in names)
    free = movable(family) & (tied | (weight > 0))[:, None]
    for _ in range(steps):
        value, gradient, hessian = derive(family) if derive else differences(objective, family, names, weight + 1e-300)
        curvature = trusted_curvature(family, gradient.T, hessian.T, free, ratio(gradient**2, 4 * weight).T)
        step = newton_step(family, gradient.T, curvature, free)
        last = (step * gradient.T).sum() <= 1e-7 * weight.sum()
        for _ in range(1 if last else 12):
            with np.errstate(all="ignore"):
                gain = objective(stepped(family, step)) - value
            worse = np.full(len(gain), not gain.sum() >= 0) if tied else ~(gain >= 0)
            if not worse.any():
                break
            step[worse] /= 4
        step[worse] = 0
        family = stepped(family, step)
        if last or not step.any():
            break
    return family
