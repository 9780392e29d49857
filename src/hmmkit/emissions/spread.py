"""How narrow a fitted state may be. Every limit follows the data's own scale, so that units do not matter."""

from typing import TypeAlias

import numpy as np

from hmmkit.core.arrays import Bools, Floats, ratio

# Each state's (K, D) weight, mean and variance.
Moments: TypeAlias = tuple[Floats, Floats, Floats]
SD_FLOOR = 1e-9
# A few roundings, relative to the size of a number.
RESOLUTION = 1e-15
# The smallest eigenvalue of a fitted correlation matrix.
CORRELATION_FLOOR = 1e-10


def _whole(weight: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats, Floats, Bools]:
    """The data's mean, its sd, its sd within states, and whether it is constant, each (D,)."""
    share = ratio(weight, weight.sum(0))
    centre = (share * mean).sum(0)
    within = (share * np.maximum(variance, 0)).sum(0)
    sd = np.sqrt(within + (share * (mean - centre) ** 2).sum(0))
    return centre, sd, np.sqrt(within), sd <= 10 * RESOLUTION * np.abs(centre)


def variance_floor(weight: Floats, mean: Floats, variance: Floats, whole: Moments | None = None) -> Floats:
    """(K, D) from each state's (K, D) weight, mean and variance, which together give those of the whole data.

    The floor stays put during a fit, unless the states lie so far apart that it would bind on sound ones. A
    component of a mixture sees only some of the data, and is given the moments of all components as `whole`.
    """
    centre, sd, within, constant = _whole(*(whole or (weight, mean, variance)))
    floor = np.maximum(np.clip(1e-3 * within, RESOLUTION * sd, SD_FLOOR * sd), RESOLUTION * np.abs(mean))
    return np.where(constant, SD_FLOOR * np.where(centre != 0, np.abs(centre), 1.0), floor) ** 2


def on_a_point(weight: Floats, mean: Floats, variance: Floats, fitted: Floats, whole: Moments | None = None) -> Bools:
    """(K, D): where a state's `fitted` variance is at its floor. A column that is constant is no state's fault."""
    constant = _whole(*(whole or (weight, mean, variance)))[3]
    return (fitted <= 4 * variance_floor(weight, mean, variance, whole)) & (weight > 1e-6) & ~constant


def _correlation(cov: Floats) -> tuple[Floats, Floats]:
    sd = np.sqrt(cov.diagonal(0, -2, -1))
    scale = sd[..., :, None] * sd[..., None, :]
    return cov / scale, scale


def _floored_diagonal(cov: Floats, floor: Floats) -> Floats:
    return np.where(np.eye(cov.shape[-1], dtype=bool), np.maximum(cov, floor[..., None]), cov)


def floored_covariance(cov: Floats, floor: Floats) -> Floats:
    """(K, D, D) matrices made safely positive definite. Those that already are keep every bit."""
    cov = _floored_diagonal(cov, floor)
    correlation, scale = _correlation(cov)
    values, vectors = np.linalg.eigh(correlation)
    lift = (vectors * np.maximum(CORRELATION_FLOOR - values, 0)[:, None, :]) @ vectors.mT
    return cov + (lift + lift.mT) / 2 * scale


def on_a_plane(weight: Floats, mean: Floats, cov: Floats, floor: Floats) -> Bools:
    """(K,): the states with data that are flat in more directions than the whole data is. `weight` is (K, 1)."""
    share = ratio(weight, weight.sum())
    apart = mean - (share * mean).sum(0)
    whole = (share[:, :, None] * (cov + apart[:, :, None] * apart[:, None, :])).sum(0)
    every = _floored_diagonal(np.concatenate([cov, whole[None]]), np.vstack([floor, floor.min(0)]))
    flat = (np.linalg.eigvalsh(_correlation(every)[0]) <= 4 * CORRELATION_FLOOR).sum(1)
    return (flat[:-1] > flat[-1]) & (weight[:, 0] > 1e-6)


def rough_moments(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """(K, D) means and variances to start a fit from. A little of the whole data keeps an empty state defined."""
    seen = ~np.isnan(x)
    centre = ratio(np.where(seen, x, 0).sum(0), seen.sum(0))
    deviation = np.where(seen, x - centre, 0)
    weight = weights.T @ seen + 1e-3
    shift = weights.T @ deviation / weight
    whole = ratio((deviation**2).sum(0), seen.sum(0))
    variance = np.maximum((weights.T @ deviation**2 + 1e-3 * whole) / weight - shift**2, 0) + 1e-4 * whole
    return centre + shift, np.maximum(variance, variance_floor(np.ones((1, 1)), centre[None], whole[None]))
