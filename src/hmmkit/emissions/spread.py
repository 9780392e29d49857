"""How narrow a fitted state may be. Every limit follows the data's own scale, so that units do not matter."""

import numpy as np

from hmmkit.core.arrays import Floats, ratio

SD_FLOOR = 1e-9
# The smallest eigenvalue of a fitted correlation matrix.
CORRELATION_FLOOR = 1e-10


def variance_floor(weight: Floats, mean: Floats, variance: Floats) -> Floats:
    """(D,) from each state's (K, D) weight, mean and variance, which together give those of the whole data."""
    share = ratio(weight, weight.sum(0))
    centre = (share * mean).sum(0)
    sd = np.sqrt((share * (np.maximum(variance, 0) + (mean - centre) ** 2)).sum(0))
    size = np.where(centre != 0, np.abs(centre), 1.0)
    constant = sd <= 1e-14 * np.abs(centre)
    return np.where(constant, SD_FLOOR * size, np.maximum(SD_FLOOR * sd, 1e-15 * np.abs(centre))) ** 2


def floored_covariance(cov: Floats, floor: Floats) -> Floats:
    """(K, D, D) matrices made safely positive definite. Those that already are keep every bit."""
    cov = cov + np.maximum(floor - cov.diagonal(0, 1, 2), 0)[:, :, None] * np.eye(len(floor))
    sd = np.sqrt(cov.diagonal(0, 1, 2))
    scale = sd[:, :, None] * sd[:, None, :]
    values, vectors = np.linalg.eigh(cov / scale)
    lift = (vectors * np.maximum(CORRELATION_FLOOR - values, 0)[:, None, :]) @ vectors.mT
    return cov + (lift + lift.mT) / 2 * scale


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
