"""Terms in plain NumPy: the definition that the vector kernels are tested against."""

from itertools import pairwise

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, ratio
from hmmkit.core.terms import (
    Circular,
    Computed,
    Extreme,
    Gaussian,
    Linear,
    Logit,
    Mixed,
    Quadratic,
    Series,
    Student,
    Table,
    Term,
)


def term_values(term: Term, rows: Ints) -> Floats:
    """(n, C)"""
    match term:
        case Table(codes, values):
            return values.take(codes[rows], axis=0)
        case Gaussian(x, mean, inverse_sd, constant):
            with np.errstate(over="ignore"):
                return np.nansum(constant - 0.5 * ((x[rows, None] - mean) * inverse_sd) ** 2, axis=2)
        case Quadratic(x, mean, whiten, constant):
            with np.errstate(over="ignore"):
                values = constant - 0.5 * (((x[rows] - mean[:, None]) @ whiten.mT) ** 2).sum(2).T
            return np.where(np.isnan(x[rows]).any(1, keepdims=True), 0.0, values)
        case Linear(features, coefficients):
            return np.where(np.isnan(features[rows, :1]), 0.0, features[rows] @ coefficients.T)
        case Student() | Extreme() | Circular():
            return np.where(np.isnan(term.x[rows, :1]), 0.0, _curve(term, rows)[0])
        case Mixed():
            return np.logaddexp.reduce(_branch_values(term, rows))
        case Logit(features, coefficients, bounds):
            probs = coefficients @ features.take(rows, 0).T
            for low, high in pairwise(np.unique(bounds)):
                odds = np.exp(probs[low:high] - probs[low:high].max(0))
                probs[low:high] = odds / odds.sum(0)
            return probs.T
        case Series():
            return _poisson(term, rows) @ term.coefficients.T
        case Computed(function):
            return function(rows)


def term_sums(term: Term, rows: Ints, weights: Floats) -> Statistics:
    match term:
        case Table(codes, values):
            sums = np.zeros(values.shape)
            np.add.at(sums, codes[rows], weights)
            return sums
        case Gaussian(x, mean, _, _):
            deviation = x[rows, None] - mean
            seen = weights[:, :, None] * ~np.isnan(deviation)
            deviation = np.nan_to_num(deviation)
            return np.stack([seen.sum(0), (seen * deviation).sum(0), (seen * deviation * deviation).sum(0)])
        case Quadratic(x, mean, _, _):
            whole = ~np.isnan(x[rows]).any(1)
            extended = np.pad(x[rows[whole]] - mean[:, None], ((0, 0), (0, 0), (0, 1)), constant_values=1)
            return extended.mT @ (weights[whole].T[:, :, None] * extended)
        case Linear(features, _):
            seen = ~np.isnan(features[rows, 0])
            return weights[seen].T @ features[rows[seen]]
        case Student() | Extreme() | Circular():
            used = np.where(np.isnan(term.x[rows, :1]), 0.0, weights)
            return np.stack([(used * np.where(used > 0, feature, 0.0)).sum(0) for feature in _curve(term, rows)[1]], 1)
        case Mixed(branches, _):
            values = _branch_values(term, rows)
            total = np.logaddexp.reduce(values)
            shares = weights * np.exp(values - np.where(total > -np.inf, total, 0))
            paired = zip(branches, shares, strict=True)
            return shares.sum(1).T, [[term_sums(inner, rows, share) for inner in branch] for branch, share in paired]
        case Logit():
            return _logit_sums(term, rows, weights)
        case Series():
            return ratio(weights, term_values(term, rows)).T @ _poisson(term, rows)
        case Computed(_, function):
            return None if function is None else function(rows, weights)


def _logit_sums(term: Logit, rows: Ints, weights: Floats) -> Floats:
    x, probs, sums = term.features[rows], term_values(term, rows), np.zeros(term.shape_of_sums())
    for low, high in pairwise(term.bounds):
        for e in range(low, high):
            expected = weights[:, low:high].sum(1) * probs[:, e]
            sums[e, 0] = (weights[:, e] - expected) @ x
            pairs = np.tril((expected * probs[:, e + 1 : high].T)[:, None] * x.T @ x).reshape(-1, x.shape[1])
            sums[e, 1 : 1 + len(pairs)] = pairs
    return sums


def _poisson(term: Series, rows: Ints) -> Floats:
    """(n, J)"""
    mean, chances = term.pace * term.x[rows, 0], np.empty((term.coefficients.shape[1], len(rows)))
    chances[0] = np.exp(-mean)
    for j in range(1, len(chances)):
        np.multiply(chances[j - 1], mean / j, out=chances[j])
    return chances.T


def _branch_values(term: Mixed, rows: Ints) -> Floats:
    """(M, n, C), with the weights."""
    values = np.array([sum(term_values(inner, rows) for inner in branch) for branch in term.branches])
    return values + term.log_weights.T[:, None]


@np.errstate(all="ignore")
def _curve(term: Student | Extreme | Circular, rows: Ints) -> tuple[Floats, list[Floats | float]]:
    """The (n, C) values, and what is summed."""
    x = term.x[rows, :1]
    if isinstance(term, Student):
        mean, inverse_scale, df, constant = term.coefficients.T
        z = (x - mean) * inverse_scale
        y = z * z / df
        u, logs = 1 / (1 + y), np.log1p(y)
        return constant - (df + 1) / 2 * logs, [1, z, z * z, logs, y * u, y * u * u, z * u, z * y * u * u]
    if isinstance(term, Extreme):
        centre, shape, constant = term.coefficients.T
        z = (x - centre) * shape
        e = np.exp(z)
        return constant + z - e - x, [1, z, z * z, e, e * z, e * z * z]
    (cosine, sine, rho, constant), y = term.coefficients.T, term.x[rows, 1:]
    q = (x - cosine) ** 2 + (y - sine) ** 2
    d = (1 - rho) ** 2 + rho * q
    a, b = (y * cosine - x * sine) / d, (q - 2 * (1 - rho)) / d
    return constant - np.log(d), [1, 1 / d, a, b, a * a, a * b, b * b]
