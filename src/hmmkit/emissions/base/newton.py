"""Newton's method for a family whose parameters are each (K,), within its fixed and shared constraints."""

from collections.abc import Callable

import numpy as np

from hmmkit.core.arrays import Bools, Floats, ratio, read_only
from hmmkit.core.compiling import inlined, kernel
from hmmkit.core.parameters.domains import REAL
from hmmkit.core.parameters.parts import Part
from hmmkit.emissions.base.links import Derivatives, differences, links_of, shifted

# The furthest that one step may move a logarithm or a logit.
LONGEST_STEP = 1.0


def movable(family: Part, links: Floats) -> Bools:
    """(K, P): the entries that are neither fixed nor, as their `links` show, on their boundary."""
    free = np.isfinite(links)
    for position, name in enumerate(family.parameter_names()):
        if (fixed := family.constraint(name).fixed) is not None:
            free[:, position] &= ~fixed
    return free


def is_tied(family: Part) -> bool:
    return any(mark.groups is not None for mark in family.constraints.values())


def trusted_curvature(family: Part, slope: Floats, hessian: Floats, free: Bools, least: Floats) -> Floats:
    """(K, P, P) positive definite stand-ins for -hessian, stiffened until the step that they give is a modest one.

    `slope` is (K, P), and so is `least`, a floor for the curvature of real parameters.
    """
    real = np.array([family.domain(name) is REAL for name in family.parameter_names()])
    curvature = np.empty(hessian.shape)
    _trust(read_only(slope), read_only(hessian), read_only(free, bool), real, read_only(least), curvature)
    return curvature


@kernel
def _trust(slope: Floats, hessian: Floats, free: Bools, real: Bools, least: Floats, out: Floats) -> None:
    """A kernel because every update of a small fit does this, on matrices too small to hide NumPy's overhead."""
    width = len(real)
    unit, vectors, values = np.empty(width), np.empty((width, width)), np.empty((width, width))
    for k in range(len(slope)):
        # In units of each coordinate's own curvature, so that the data's units do not matter.
        stiffening = 1e-280
        for i in range(width):
            size = max(abs(hessian[k, i, i]), least[k, i] if real[i] else abs(slope[k, i]) / LONGEST_STEP)
            unit[i], stiffening = (np.sqrt(size), 1.0) if free[k, i] and size > 1e-280 else (1.0, stiffening)
        for i in range(width):
            for j in range(width):
                across = -hessian[k, i, j] / (unit[i] * unit[j]) if free[k, i] and free[k, j] else 0.0
                values[i, j], vectors[i, j] = (1.0, 1.0) if i == j else (across, 0.0)
        _diagonalise(values, vectors)
        for e in range(width):
            values[e, e] = max(abs(values[e, e]), 1e-6)
        for i in range(width):
            step = 0.0
            for j in range(width):
                for e in range(width if free[k, j] and not real[i] else 0):
                    step += vectors[i, e] * vectors[j, e] / values[e, e] * slope[k, j] / unit[j]
            stiffening = max(stiffening, abs(step) / unit[i] / LONGEST_STEP)
        for i in range(width):
            for j in range(width):
                total = 0.0
                for e in range(width):
                    total += vectors[i, e] * vectors[j, e] * values[e, e]
                out[k, i, j] = total * unit[i] * unit[j] * stiffening


@inlined
def _diagonalise(matrix: Floats, vectors: Floats) -> None:
    """Jacobi's rotations, which leave the eigenvalues on the diagonal and turn `vectors` along."""
    for _ in range(12):
        for q in range(len(matrix)):
            for p in range(q):
                if abs(matrix[p, q]) > 1e-17:
                    angle = 0.5 * np.arctan(2 * matrix[p, q] / (matrix[q, q] - matrix[p, p]))
                    c, s = np.cos(angle), np.sin(angle)
                    for turned in (matrix, vectors):
                        for i in range(len(matrix)):
                            a, b = turned[i, p], turned[i, q]
                            turned[i, p], turned[i, q] = c * a - s * b, s * a + c * b
                    for i in range(len(matrix)):
                        a, b = matrix[p, i], matrix[q, i]
                        matrix[p, i], matrix[q, i] = c * a - s * b, s * a + c * b
                    matrix[p, q] = matrix[q, p] = 0.0


def newton_step(family: Part, slope: Floats, curvature: Floats, free: Bools) -> Floats:
    """(K, P): the move in link coordinates that maximises slope . move - move . curvature . move / 2."""
    n_states, width = slope.shape
    if not is_tied(family):
        system = np.where(free[:, :, None] & free[:, None, :], curvature, np.eye(width))
        return _solved(system, slope * free) * free
    leaders = np.stack([family.constraint(name).leaders(n_states) for name in family.parameter_names()], 1)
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


def stepped[P: Part](family: P, step: Floats) -> P:
    return shifted(family, dict(zip(family.parameter_names(), step.T, strict=True)))


def climbed[P: Part](
    family: P,
    objective: Callable[[P], Floats],
    weight: Floats,
    steps: int,
    derive: Callable[[P], Derivatives] | None = None,
) -> P:
    """Maximise the sum of a (K,) objective, whose entry k adds up `weight[k]` rows. The result is never worse.

    `derive` gives the objective's derivatives, which are otherwise differenced.
    """
    names, tied = family.parameter_names(), is_tied(family)
    free = movable(family, links_of(family)) & (tied | (weight > 0))[:, None]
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
