"""How narrow a fitted state may be. Every limit follows the data's own scale, so that units do not matter."""

import numpy as np

from hmmkit.core.arrays import Bools, Floats, ratio
from hmmkit.core.errors import DataError

# Each state's (K, D) weight, mean and variance.
type Moments = tuple[Floats, Floats, Floats]
SD_FLOOR = 1e-9
# Variances, and their floors, leave the range of doubles beyond this spread or its inverse.
WIDEST_SCALE = 1e140
# A few roundings, relative to the size of a number.
RESOLUTION = 1e-15
# The smallest eigenvalue of a fitted correlation matrix.
CORRELATION_FLOOR = 1e-10
# The variance, as a share of the data's, given to a direction with none. It is far above rounding in the likelihood.
FILLING = 1e-6


def _whole(weight: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats, Floats, Bools]:
    """The data's mean, its sd, its sd within states, and whether it is constant, each (D,)."""
    share = ratio(weight, weight.sum(0))
    centre = (share * mean).sum(0)
    within = (share * np.maximum(variance, 0)).sum(0)
    sd = np.sqrt(within + (share * (mean - centre) ** 2).sum(0))
    return centre, sd, np.sqrt(within), sd <= 10 * RESOLUTION * np.abs(centre)


def _size(centre: Floats) -> Floats:
    return np.where(centre != 0, np.abs(centre), 1.0)


def variance_floor(weight: Floats, mean: Floats, variance: Floats, whole: Moments | None = None) -> Floats:
    """(K, D) from each state's (K, D) weight, mean and variance, which together give those of the whole data.

    The floor stays put during a fit, unless the states lie so far apart that it would bind on sound ones. A
    component of a mixture sees only some of the data, and is given the moments of all components as `whole`.
    """
    centre, sd, within, constant = _whole(*(whole or (weight, mean, variance)))
    floor = np.maximum(np.clip(1e-3 * within, RESOLUTION * sd, SD_FLOOR * sd), RESOLUTION * np.abs(mean))
    return np.where(constant, SD_FLOOR * _size(centre), floor) ** 2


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


def _within_and_whole(weight: Floats, mean: Floats, cov: Floats, floor: Floats) -> Floats:
    """(2, D, D): the data's covariance within states, and its whole covariance. `weight` is (K, 1)."""
    share = ratio(weight, weight.sum())
    apart = mean - (share * mean).sum(0)
    within = (share[:, :, None] * cov).sum(0)
    return _floored_diagonal(np.stack([within, within + apart.T @ (share * apart)]), floor.min(0))


def filling(weight: Floats, mean: Floats, cov: Floats, floor: Floats) -> Floats:
    """(D, D): a spread for the directions in which all the data is flat, as when one column copies another.

    It is the same for every state and at every update, so it moves no estimate and no label.
    """
    within, whole = _within_and_whole(weight, mean, cov, floor)
    values, vectors = np.linalg.eigh(_correlation(within)[0])
    if values[0] > CORRELATION_FLOOR:
        return np.zeros_like(whole)
    sd = np.sqrt(whole.diagonal())[:, None]
    flat = np.linalg.qr(vectors[:, values <= CORRELATION_FLOOR] * (sd / np.sqrt(within.diagonal())[:, None]))[0]
    values, vectors = np.linalg.eigh(flat.T @ _correlation(whole)[0] @ flat)
    directions = sd * (flat @ vectors[:, values <= CORRELATION_FLOOR])
    return FILLING * directions @ directions.T


def on_a_plane(weight: Floats, cov: Floats) -> Bools:
    """(K,): the states with data whose fitted correlations are at their floor. `weight` is (K, 1)."""
    return (np.linalg.eigvalsh(_correlation(cov)[0])[:, 0] <= 4 * CORRELATION_FLOOR) & (weight[:, 0] > 1e-6)


def data_scale(moments: Moments) -> Floats:
    """(D,): the data's sd or, if it is constant, its size."""
    centre, sd, _, constant = _whole(*moments)
    return np.where(constant, _size(centre), sd)


def rough_moments(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """(K, D) means and variances to start a fit from. A little of the whole data keeps an empty state defined."""
    seen = ~np.isnan(x)
    centre = ratio(np.where(seen, x, 0).sum(0), seen.sum(0))
    deviation = np.where(seen, x - centre, 0)
    reach = np.abs(deviation).max(0, initial=0)
    if (extreme := (reach > WIDEST_SCALE) | ((reach > 0) & (reach < 1 / WIDEST_SCALE))).any():
        raise DataError(f"the values vary by {reach[extreme][0]:.0e}, whose square is out of range; change the unit")
    weight = weights.T @ seen + 1e-3
    shift = weights.T @ deviation / weight
    whole = ratio((deviation**2).sum(0), seen.sum(0))
    variance = np.maximum((weights.T @ deviation**2 + 1e-3 * whole) / weight - shift**2, 0) + 1e-4 * whole
    return centre + shift, np.maximum(variance, variance_floor(np.ones((1, 1)), centre[None], whole[None]))
