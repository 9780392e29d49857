"""Whether chains of draws agree, and how many independent draws they are worth (Vehtari et al., 2021)."""

from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats


class Convergence(NamedTuple):
    """Rank-normalised split R-hat and bulk effective sample size. NaN for a quantity that never varies."""

    r_hat: Floats
    ess: Floats


def convergence(draws: Floats) -> Convergence:
    """Of (chains, draws, ...) values."""
    n_chains, half = len(draws), draws.shape[1] // 2
    columns = draws.reshape(*draws.shape[:2], -1)
    r_hat, ess = np.full((2, columns.shape[2]), np.nan)
    varying = np.flatnonzero(columns.max((0, 1)) > columns.min((0, 1))) if half > 1 else np.empty(0, int)
    for begin in range(0, len(varying), 32):
        chosen = varying[begin : begin + 32]
        block = np.moveaxis(columns[:, :, chosen], 2, 0)
        halves = np.stack([block[:, :, :half], block[:, :, -half:]], 2).reshape(len(chosen), 2 * n_chains, half)
        with np.errstate(all="ignore"):
            bulk, tails = (
                _normal_scores(halves),
                _normal_scores(np.abs(halves - np.median(halves, (1, 2), keepdims=True))),
            )
            r_hat[chosen], ess[chosen] = np.fmax(_r_hat(bulk), _r_hat(tails)), _ess(bulk)
    return Convergence(r_hat.reshape(draws.shape[2:])[()], ess.reshape(draws.shape[2:])[()])


def _normal_scores(values: Floats) -> Floats:
    """Each value's normal quantile by its rank among all chains. Ties, as from refused steps, share a rank."""
    from scipy.special import ndtri

    flat = values.reshape(len(values), -1)
    count, order = flat.shape[1], flat.argsort(1)
    ordered, places = np.take_along_axis(flat, order, 1), np.arange(count)
    twice_rank = np.broadcast_to(2 * places, flat.shape)
    if (tied := ordered[:, 1:] == ordered[:, :-1]).any():
        first = np.maximum.accumulate(np.where(np.pad(tied, ((0, 0), (1, 0))), 0, places), 1)
        last = np.minimum.accumulate(np.where(np.pad(tied, ((0, 0), (0, 1))), count, places)[:, ::-1], 1)[:, ::-1]
        twice_rank = first + last
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, ndtri((np.arange(2 * count - 1) / 2 + 0.625) / (count + 0.25))[twice_rank], 1)
    return scores.reshape(values.shape)


def _variances(scores: Floats) -> tuple[Floats, Floats]:
    """Within chains, and over all of them."""
    within = scores.var(2, ddof=1).mean(1)
    return within, within * (1 - 1 / scores.shape[2]) + scores.mean(2).var(1, ddof=1)


def _r_hat(scores: Floats) -> Floats:
    within, overall = _variances(scores)
    return np.sqrt(overall / within)


def _ess(scores: Floats) -> Floats:
    """By Geyer's initial monotone sequence."""
    (within, overall), length, count = _variances(scores), scores.shape[2], scores[0].size
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(scores - scores.mean(2, keepdims=True), padded)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(1), padded)[:, :length] / length
    correlation = 1 - (within[:, None] - covariance) / overall[:, None]
    correlation[:, 0] = 1
    pairs = correlation[:, : length // 2 * 2].reshape(len(scores), -1, 2).sum(2)
    return count / np.maximum(2 * np.minimum.accumulate(np.maximum(pairs, 0), 1).sum(1) - 1, 1 / np.log10(count))
