"""Simulating linear systems."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints
from hmmkit.models.kalman.small import bare_kernel, lower_factor
from hmmkit.models.kalman.system import shift


def normal_draws(cov: Floats, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    return rng.standard_normal((*shape, len(cov))) @ lower_factor(cov).T


def draw_paths(
    systems: Sequence[Any], which: Ints, inputs: Floats, first: Bools, before: Floats | None, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """(count, T, n) states and (count, T, p) values, where row t of path d follows system `which[d, t]`.

    `before` is the (count, n) state ahead of row 0, unless that row begins a sequence.
    """
    (count, length), first = which.shape, first[: which.shape[1]]
    states = np.zeros((count, length + 1, systems[0].n_states))
    states[:, 0] = 0 if before is None else before
    values = np.empty((count, length, len(systems[0].observation)))
    for number, system in enumerate(systems):
        paths, rows = np.nonzero((which == number) & ~first)
        drift = shift(system.transition_offset, system.transition_input, inputs[rows])
        states[paths, rows + 1] = drift + normal_draws(system.transition_cov, rows.shape, rng)
        paths, rows = np.nonzero((which == number) & first)
        states[paths, rows + 1] = system.start_mean + normal_draws(system.start_cov, rows.shape, rng)
    moves = np.full((count, length + 1), -1)
    moves[:, 1:] = np.where(first, -1, which)
    _accumulate(np.stack([system.transition for system in systems]), moves, states)
    states = states[:, 1:]
    for number, system in enumerate(systems):
        paths, rows = np.nonzero(which == number)
        mean = states[paths, rows] @ system.observation.T
        mean += shift(system.observation_offset, system.observation_input, inputs[rows])
        values[paths, rows] = mean + normal_draws(system.observation_cov, rows.shape, rng)
    return states, values


@bare_kernel
def _accumulate(transitions: Floats, which: Ints, paths: Floats) -> None:
    """paths[d, t] += transitions[which[d, t]] @ paths[d, t - 1] from row 1 on, where `which` is not negative."""
    for d in range(len(paths)):
        for t in range(1, paths.shape[1]):
            system = which[d, t]
            for i in range(paths.shape[2] if system >= 0 else 0):
                total = paths[d, t, i]
                for k in range(paths.shape[2]):
                    total += transitions[system, i, k] * paths[d, t - 1, k]
                paths[d, t, i] = total
