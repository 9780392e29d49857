"""What is built on the filter: the states that stay diffuse, draws of paths, and forecasts."""

from functools import partial
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats
from hmmkit.core.errors import DataError
from hmmkit.models.continuous.data import Observed, Reading, refuse_impossible
from hmmkit.models.continuous.results import Moments, StateForecast, checked_size, future_inputs
from hmmkit.models.kalman.drawing import draw_paths, normal_draws
from hmmkit.models.kalman.passes import Found
from hmmkit.models.kalman.pieces import whole
from hmmkit.models.kalman.plan import FADED
from hmmkit.models.kalman.running import Query
from hmmkit.models.kalman.sweep import NOTHING, Sweep
from hmmkit.models.kalman.system import reaches, shift, system_of, without_residue


def unknown_states(query: Query) -> Bools | None:
    """(T, n): the states that even all the rows leave diffuse. None if there are none. The query needs its errors."""
    model, observed = query.model, query.observed
    spent = np.isinf(query.errors).nonzero()[0]
    heads = query.offsets[query.offsets.searchsorted(spent, "right") - 1]
    faded = _may_fade(model, int((spent - heads).max(initial=0)))
    if len(spent) == sum(model.diffuse) * (len(query.offsets) - 1) and not faded:
        return None
    before, after = (Query(model, observed, smoothed=each, covs=True, flat=True).covs for each in (False, True))
    residue = 1e-12 * before.diagonal(0, 1, 2)
    for head, row in zip(heads, spent, strict=True) if faded else ():
        residue[head:row] = 0  # a source that was given up is tiny beside the others
    unknown = after.diagonal(0, 1, 2) > residue
    return unknown if unknown.any() else None


def _may_fade(model: Any, wait: int) -> bool:
    """Whether the filter may have had to renew a flat source that waits this many rows for its value."""
    if wait < model.n_states:
        return False
    rates = np.abs(np.linalg.eigvals(model.transition))
    return bool(rates.min(initial=1, where=rates > 0) ** wait < FADED**0.5)


def mark_unknown(covs: Floats, unknown: Bools) -> None:
    """A state that is still diffuse has an infinite variance, and no covariance with any other."""
    covs[unknown[:, :, None] | unknown[:, None, :]] = np.nan
    rows, states = np.nonzero(unknown)
    covs[rows, states, states] = np.inf


def deviations(query: Query, count: int, rng: np.random.Generator) -> Floats:
    """(T, count, n) draws from the smoothed law, less its mean."""
    sweep = Sweep(system_of(query.model, 1, True)._replace(can_be_tame=False), len(query.logliks))
    sweep.filter(query.observed, whole(query.offsets)[:, None], Found(query.logliks[:, None], *[NOTHING] * 4))
    return sweep.deviations(query.observed.first[1:], count, rng)


def blank_rows(inputs: Floats, width: int) -> Observed:
    """Rows with no values, which carry on from what came before."""
    first = np.arange(len(inputs) + 1) == len(inputs)
    return Observed(np.full((len(inputs), width), np.nan), inputs, first)


def row_moments(system: Any, means: Floats, covs: Floats, inputs: Floats) -> Moments:
    mean = means @ system.observation.T + shift(system.observation_offset, system.observation_input, inputs)
    return Moments(mean, system.observation @ covs @ system.observation.T + system.observation_cov)


def forecast_from(model: Any, mean: Floats, cov: Floats, inputs: Floats, place: str) -> StateForecast:
    """From the filtered law at the last row."""
    unknown = cov.diagonal() == np.inf
    if unknown.any():
        # A state that never shows in the values, as half of a season's last harmonic, may stay diffuse.
        model = model.with_values(transition=without_residue(model.transition))
        unknown &= reaches(model, model.transition) == 0
        cov = np.where(unknown | unknown[:, None], 0.0, cov)
    if not np.isfinite(cov).all():
        raise DataError(
            f"{place}: too few values have been seen to pin down the diffuse start, so nothing can be forecast"
        )
    blank, transition = blank_rows(inputs, len(model.observation)), model.transition
    diffuse = transition[:, unknown].any(1)
    ahead = model.with_values(
        start_mean=transition @ mean + shift(model.transition_offset, model.transition_input, inputs[:1])[0],
        start_cov=np.where(diffuse | diffuse[:, None], 0.0, transition @ cov @ transition.T + model.transition_cov),
        diffuse=tuple(diffuse.tolist()),
    )
    begun = blank._replace(first=blank.first | (np.arange(len(blank.first)) == 0))
    found = Query(ahead, begun, means=True, covs=True)
    states = Moments(found.means, found.covs)
    draw = partial(_futures, model, mean, cov, blank)
    rows = row_moments(model, found.means, np.nan_to_num(found.covs, posinf=0) if unknown.any() else found.covs, inputs)
    return StateForecast(states, rows, draw, model.columns, normal=True)


def _futures(
    model: Any, mean: Floats, cov: Floats, blank: Observed, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    before = mean + normal_draws(cov, (count,), rng)
    return draw_paths([model], np.zeros((count, len(blank.y)), int), blank.inputs, blank.first, before, rng)


def forecasts(model: Any, reading: Reading, steps: int, future: Any) -> Any:
    data, observed = reading.data, reading.observed
    steps = checked_size("steps", steps, len(data) * (model.n_states + observed.y.shape[1]) ** 2)
    found, n = Query(model, observed, ends=True), model.n_states
    refuse_impossible(data, found.logliks)
    each = zip(found.ends, future_inputs(data, future, model.inputs, steps), data.offsets[1:] - 1, strict=True)
    return data.one_or_each(
        [forecast_from(model, end[:n], end[n:].reshape(n, n), inputs, data.where(row)) for end, inputs, row in each]
    )
