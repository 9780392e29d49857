"""A model as the kernels read it: one regression of a row's values and states on the states before.

The joint columns are padding, then the p values, then the n states, so that they end with a whole run. A first axis of
length two is for any row (0) and for the first of a sequence (1), where the states before are the start itself.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from hmmkit.core.arrays import Floats
from hmmkit.core.compiling import inlined
from hmmkit.engine.cpu.simd import every
from hmmkit.models.kalman.cells import RUN, Cells, cell, padded, part, wide
from hmmkit.models.kalman.small import lower_factor

# What a column does. A FLAT value pins down a flat source, a FLAT state is one, and an IMPLIED value has no noise left.
MISSING, SEEN, FLAT, IMPLIED = 0.0, 1.0, 2.0, 3.0
# The last rows of a step. Each column has the inverse of its sd and its role; then come the log of the density's peak,
# the number of steps since one had gaps, and whether this one was tame.
INVERSE, ROLE, PEAK = 0, 1, 2
# What is left of a source this many times wider than the values' noise may be nothing but rounding.
WIDE = 1e5
# A covariance is safe to form while no variance is over this many times what its own noise alone would leave.
TAME = 1e3
_RAMP = 1.0 * (np.arange(2 * RUN) >= RUN - 1)[None]


class System(NamedTuple):
    of_state: Cells  # (2, n + 1 + k, joint): the weights on the states, on one, and on the inputs
    back: Cells  # (p + n, n): those on the states, transposed
    sizes: Cells  # (2, n + 1, joint): the states' and the noise's loadings, had nothing cancelled
    # (2, n + r, width): the loadings of r sources of noise, a triangle. For a backward pass there are n more columns,
    # which are the identity in the first n rows.
    sources: Cells
    noise: Cells  # (p + n + 1, width): their covariance, and the most variance that the old sources may add and be TAME
    start: Cells  # (p + n + 3, width): slot 0 of a plan
    start_mean: Cells  # (1, n)
    units: Cells  # (1, n): how much one of each state moves the values, to a power of two
    ramp: Cells  # (1, 2 RUN): ones from column RUN - 1 on
    n: int
    p: int
    wide: float  # the sd from which a source is wide. Negative if the values' noise is singular, when every one is.
    can_be_tame: bool
    kind: float  # 0 to find the covariances of the finite sources, and 1 for those of the flat ones


def shift(offset: Floats, weights: Floats, inputs: Floats) -> Floats:
    """An equation's known part for each row, or one row for all."""
    return offset + inputs @ weights.T if weights.size else offset[None]


def system_of(model: Any, lanes: int, backward: bool, flat: bool = False) -> System:
    known = model.__dict__.setdefault("_systems", {})
    if (key := (lanes, backward, flat)) not in known:
        known[key] = _built(model, *key)
    return known[key]


@np.errstate(all="ignore")
def without_residue(transition: Floats) -> Floats:
    """A rotation's sin(pi) or cos(pi / 2) is meant as zero, and must not pin down a diffuse state.

    Two entries that face each other are compared with their diagonal, which takes no account of the states' units.
    """
    facing, own = np.abs(transition * transition.T), np.abs(transition.diagonal())
    residue = (facing > 0) & (facing < 1e-28 * np.outer(own, own))
    np.fill_diagonal(residue, own**2 < 1e-28 * facing.max(1))
    return np.where(residue, 0.0, transition)


@np.errstate(all="ignore")
def reaches(model: Any, transition: Floats) -> Floats:
    """(n,): each state's weight where it first shows in the values, in their noise's sd. Zero if it never does."""
    look = np.abs(model.observation)
    sd = np.sqrt(look**2 @ model.transition_cov.diagonal() + model.observation_cov.diagonal())
    found, weights = (look / np.where(sd > 0, sd, 1)[:, None]).max(0), np.abs(transition)
    while (new := np.where(found == 0, found @ weights, 0)).any():
        found += new
    return found


def _built(model: Any, lanes: int, backward: bool, flat: bool) -> System:
    n, p, k = model.n_states, len(model.observation), len(model.inputs)
    joint = wide(n + p)
    values, states = slice(joint - n - p, joint - n), slice(joint - n, joint)
    shown, moves = np.zeros((n, joint)), np.zeros((2, n + 1 + k, n))
    shown[:, values], shown[:, states], moves[1, :n] = model.observation.T, np.eye(n), np.eye(n)
    transition, units = model.transition, np.ones(n)
    if any(model.diffuse):
        transition = without_residue(transition)
        units = np.ldexp(1.0, np.frexp(reaches(model, transition))[1].clip(-200, 200))
    moves[0, :n], moves[0, n], moves[0, n + 1 :] = transition.T, model.transition_offset, model.transition_input.T
    of_state = moves @ shown
    of_state[:, n, values] += model.observation_offset
    of_state[:, n + 1 :, values] += model.observation_input.T

    roots = lower_factor(model.transition_cov).T, lower_factor(model.observation_cov).T
    shocks, errors = (root[root.diagonal() > 0] for root in roots)
    sources = np.zeros((2, n + len(shocks) + len(errors), joint + n * backward))
    noise, first_noise = sources[:, n:, values.start : joint]
    noise[: len(shocks)] = shocks @ shown[:, values.start :]
    noise[len(shocks) :, :p] = first_noise[: len(errors), :p] = errors
    if len(shocks):
        noise[:] = np.linalg.qr(noise, "r")
    sources[:, :n, joint:] = np.eye(n, n * backward)
    cov = np.zeros((p + n + 1, sources.shape[2]))
    cov[:-1] = noise.T @ sources[0, n:]
    if len(noise) == p + n:
        cov[-1, values.start : joint] = TAME * noise.diagonal() ** 2 - (noise**2).sum(0)
    bare = np.abs(moves[:, : n + 1])
    bare[0, n] = np.abs(shocks).sum(0)
    sizes = bare @ np.abs(shown)
    sizes[:, n, values] += np.abs(errors).sum(0)

    reach = (np.abs(model.observation).max(1) / errors.diagonal()).max() if len(errors) == p else -1.0
    # As a step of a plan has it: the factor, and each state's role.
    start, diffuse = np.zeros((p + n + 3, sources.shape[2])), np.array(model.diffuse)
    start[p : p + n, states], start[p + n + ROLE, states] = (
        lower_factor(model.start_cov).T + np.diag(diffuse / units),
        SEEN + diffuse,
    )
    arrays = of_state, of_state[0, :n, values.start :].T, sizes, sources, cov, start, model.start_mean[None]
    tame = bool((cov[-1, values.start : joint] > 0).all())
    fields: list[Any] = [*(padded(array, lanes) for array in (*arrays, units[None], _RAMP))]
    return System._make([*fields, n, p, float(WIDE / (reach or 1e-300)), tame, float(flat)])


# A kernel with no reference counts may not return a view, so this is inlined before types are checked.
@njit(inline="always")
def factor_of(system: System, step: Cells) -> Cells:
    return part(step, system.p, system.of_state.shape[2] - system.n, system.n, system.n)


@inlined
def role_of(system: System, step: Cells, column: int) -> Cells:
    """`column` counts from the first value."""
    size = system.p + system.n
    return cell(step, size + ROLE, system.of_state.shape[2] - size + column)


@inlined
def is_finite(system: System, step: Cells) -> bool:
    """Whether no state is diffuse in any lane."""
    finite = True
    for i in range(system.n):
        finite &= every(role_of(system, step, system.p + i) < FLAT)
    return finite
