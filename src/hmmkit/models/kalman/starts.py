"""Starting values for a template, in the data's own units."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, ratio
from hmmkit.core.errors import DataError
from hmmkit.models.continuous.data import Observed


def data_scales(observed: Observed) -> tuple[Floats, Floats]:
    """Each column's mean, and the variance of its changes from one value to the next."""
    means, variances = [], []
    for position, column in enumerate(observed.y.T):
        rows = np.flatnonzero(~np.isnan(column))
        if len(rows) < 2 or (column[rows] == column[rows[0]]).all():
            raise DataError(f"column {position} has fewer than two distinct values, so its noise cannot be estimated")
        changes = np.diff(column[rows])
        within = changes[np.diff(np.cumsum(observed.first)[rows]) == 0]
        means.append(column[rows].mean())
        variances.append(np.mean((within if within.any() else changes) ** 2))
    return np.array(means), np.array(variances)


def _state_variances(model: Any, variances: Floats) -> Floats:
    """For each state, the variance of a shock that would first show in the data at the size of its changes."""
    reach, found = model.observation / np.sqrt(variances)[:, None], np.zeros(model.n_states)
    for _ in range(model.n_states):
        found = np.where(found > 0, found, (reach**2).max(0))
        if found.all():
            break
        reach = reach @ model.transition
    return ratio(np.ones(len(found)), found, 1.0)


def guessed(model: Any, scales: tuple[Floats, Floats], rng: np.random.Generator, plain: bool, size: float = 1) -> Any:
    """Complete a template whose shapes are known. Unless `plain`, the guess is random. `size` scales the shocks."""
    (centre, variances), n, p = scales, model.n_states, len(scales[0])

    def share(count: int) -> Floats:
        return np.full(count, 0.3) if plain else 10 ** rng.uniform(-2.5, 0, count)

    persistence = np.linspace(0.9, 0.3, n) if plain else rng.uniform(-0.5, 1, n)
    loadings = (np.eye(p, n) + 0.3 if plain else rng.normal(size=(p, n))) * np.sqrt(variances)[:, None]
    model = model.filled(
        transition=np.diag(persistence) + rng.normal(0, 0.05 if plain else 0.3 / np.sqrt(n), (n, n)),
        observation=loadings,
        transition_offset=np.zeros(n),
        observation_offset=centre,
        transition_input=np.zeros(model.transition_input.shape),
        observation_input=np.zeros(model.observation_input.shape),
    )
    states = _state_variances(model, variances)
    return model.filled(
        transition_cov=np.diag(states * share(n) * size),
        observation_cov=np.diag(variances * share(p)),
        start_mean=np.linalg.lstsq(model.observation, centre - model.observation_offset)[0],
        start_cov=np.diag(10 * states),
    )
