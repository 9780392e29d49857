"""Terms in plain NumPy: the definition that the vector kernels are tested against."""

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics
from hmmkit.core.terms import Computed, Gaussian, Linear, Mixed, Quadratic, Table, Term


def term_values(term: Term, rows: Ints) -> Floats:
    """(n, C)"""
    match term:
        case Table(codes, values):
            return values[codes[rows]]
        case Gaussian(x, mean, inverse_sd, constant):
            with np.errstate(over="ignore"):
                return np.nansum(constant - 0.5 * ((x[rows, None] - mean) * inverse_sd) ** 2, axis=2)
        case Quadratic(x, mean, whiten, constant):
            with np.errstate(over="ignore"):
                values = constant - 0.5 * (((x[rows] - mean[:, None]) @ whiten.mT) ** 2).sum(2).T
            return np.where(np.isnan(x[rows]).any(1, keepdims=True), 0.0, values)
        case Linear(features, coefficients):
            return np.where(np.isnan(features[rows, :1]), 0.0, features[rows] @ coefficients.T)
        case Mixed():
            return np.logaddexp.reduce(_branch_values(term, rows))
        case Computed(function, _):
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
        case Mixed(branches, _):
            values = _branch_values(term, rows)
            total = np.logaddexp.reduce(values)
            shares = weights * np.exp(values - np.where(total > -np.inf, total, 0))
            paired = zip(branches, shares, strict=True)
            return shares.sum(1).T, [[term_sums(inner, rows, share) for inner in branch] for branch, share in paired]
        case Computed(_, function):
            return None if function is None else function(rows, weights)


def _branch_values(term: Mixed, rows: Ints) -> Floats:
    """(M, n, C), with the weights."""
    values = np.array([sum(term_values(inner, rows) for inner in branch) for branch in term.branches])
    return values + term.log_weights.T[:, None]
