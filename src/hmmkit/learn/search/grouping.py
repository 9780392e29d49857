"""Rough ways of putting rows into groups, for starting values. All take (n, F) standardised features."""

import numpy as np

from hmmkit.core.arrays import Floats, Ints, ratio


def standardised(x: Floats) -> Floats:
    """Each column with mean 0 and variance 1, and 0 where it is missing or constant."""
    seen = ~np.isnan(x)
    count = seen.sum(0)
    # Taking off one of the column's own values first is exact, however far from zero they all lie.
    x = np.where(seen, x - x[seen.argmax(0), np.arange(x.shape[1])], 0.0)
    x = ratio(x, np.abs(x).max(0))
    deviation = np.where(seen, x - ratio(x.sum(0), count), 0.0)
    return ratio(deviation, np.sqrt(ratio((deviation**2).sum(0), count)))


def ranked(x: Floats) -> Floats:
    """Standardised ranks, on which long tails and outliers have no pull. Equal values share a rank."""
    ranks = np.empty_like(x)
    for column, values in enumerate(x.T):
        ordered = np.sort(values)
        ranks[:, column] = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return standardised(ranks)


def nearest(x: Floats, centres: Floats) -> Ints:
    return (np.dot(x, centres.T) - 0.5 * (centres**2).sum(1)).argmax(1)


def group_means(x: Floats, weights: Floats, otherwise: Floats | float = 0.0) -> Floats:
    return ratio(np.dot(weights.T, x), np.dot(np.ones(len(x)), weights)[:, None], otherwise)


def clusters(x: Floats, count: int, rng: np.random.Generator, rounds: int = 4) -> Ints:
    """k-means from centres that are drawn far apart (Arthur and Vassilvitskii, 2007)."""
    centres, squares = np.empty((count, x.shape[1])), (x**2).sum(1)
    distance = np.full(len(x), np.inf)
    for k in range(count):
        cumulative = np.cumsum(distance if k else np.ones(len(x)))
        tried = x[cumulative.searchsorted(rng.random(3 if k else 1) * cumulative[-1]).clip(0, len(x) - 1)]
        after = np.minimum(distance, np.maximum(squares - np.dot(2 * tried, x.T) + (tried**2).sum(1)[:, None], 0))
        best = after.sum(1).argmin()
        centres[k], distance = tried[best], after[best]
    groups = nearest(x, centres)
    for _ in range(rounds):
        previous, centres = centres, group_means(x, np.eye(count).take(groups, 0), centres)
        if np.abs(centres - previous).max() < 0.02:
            break
        groups = nearest(x, centres)
    return groups


def main_direction(x: Floats, rng: np.random.Generator, rounds: int) -> Floats:
    """The rows along a random direction, which each round turns towards the one in which they vary most."""
    x = x - x.mean(0)
    direction: Floats = rng.standard_normal((x.shape[1],))
    for _ in range(rounds):
        direction = x.T @ (x @ direction)
        direction = ratio(direction, np.abs(direction).max())
    return x @ (direction * np.sign(direction[0]) if rounds and direction[0] else direction)


def slices(values: Floats, shares: Floats, rng: np.random.Generator) -> Ints:
    """Groups of the given shares of the rows, from the lowest values up. Ties fall at random."""
    shuffled = rng.permutation(len(values))
    groups = np.empty(len(values), np.int64)
    position = (np.arange(len(values)) + 0.5) / len(values)
    groups[shuffled[np.argsort(values[shuffled], kind="stable")]] = np.cumsum(shares)[:-1].searchsorted(position)
    return groups
