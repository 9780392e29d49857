"""The sets that parameters live in: how each is checked, and its unconstrained coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import numpy as np

from hmmkit.core.arrays import Floats, Ints, log, ratio
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.cholesky import CholeskyCoordinates
from hmmkit.core.parameters.constraints import Constraint

# Rows printed to six decimals pass; they are then rescaled, so that the model is a true law.
SUM_TOLERANCE = 1e-5
type StateName = Callable[[int], str]


class Coordinates(Protocol):
    """The free numbers of one parameter. A value on its boundary has an infinite coordinate.

    Those of `Real` parameters are in the data's units. All others must be free of units, as logarithms are.
    """

    size: int

    def encode(self, value: Any) -> Floats: ...

    def decode(self, vector: Floats) -> Any: ...

    def pull(self, value: Any, gradient: Any) -> Floats:
        """Turn a gradient in the parameter's entries into one in its coordinates."""


class Domain:
    def checked(self, name: str, value: Any, state_name: StateName) -> Any:
        """The value to keep, or a ModelError. NaN marks an entry that a template leaves open."""
        raise NotImplementedError

    def coordinates(self, value: Any, constraint: Constraint) -> Coordinates:
        raise NotImplementedError

    def filled(self, given: Floats, guess: Floats) -> Floats:
        """The given entries, and the guess where they are open."""
        return np.where(np.isnan(given), guess, given)

    def loosened(self, value: Any, constraint: Constraint, share: float) -> Any:
        """The value drawn about `share` of the way in from its boundary, which EM can never leave."""
        return value


def entry_name(name: str, index: Any) -> str:
    return f"{name}[{', '.join(str(i) for i in index)}]" if len(index) else name


@dataclass(frozen=True)
class Interval(Domain):
    """Entries that vary separately. `slope` is the derivative of `unlink`, as a function of the value."""

    rule: str
    allows: Callable[[Floats], Any]
    link: Callable[[Floats], Floats]
    unlink: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]

    def checked(self, name: str, value: Floats, state_name: StateName) -> Floats:
        bad = ~((np.isfinite(value) & self.allows(value)) | np.isnan(value))
        if bad.any():
            index = tuple(np.argwhere(bad)[0])
            raise ModelError(f"{entry_name(name, index)} is {value[index]:g}; it must be {self.rule}")
        return value

    def coordinates(self, value: Floats, constraint: Constraint) -> Coordinates:
        return _IntervalCoordinates(self, value, constraint)

    def loosened(self, value: Floats, constraint: Constraint, share: float) -> Floats:
        if self is PROBABILITY:
            inside = np.clip(value, share / 2, 1 - share / 2)
        elif self is NON_NEGATIVE:
            inside = np.where(value < 1e-6 * share * value.max(), share * value.max(), value)
        else:
            return value
        return np.where(constraint.held(value.shape), value, inside)


class _IntervalCoordinates:
    def __init__(self, domain: Interval, value: Floats, constraint: Constraint) -> None:
        self.domain, self.anchor = domain, value
        self.free = constraint.free_entries(value.shape)
        self.leading, self.slot = constraint.untied(self.free, value.shape)
        self.size = len(self.leading)

    def encode(self, value: Floats) -> Floats:
        return self.domain.link(value.ravel()[self.leading])

    def decode(self, vector: Floats) -> Floats:
        value = self.anchor.copy()
        value.flat[self.free] = self.domain.unlink(vector)[self.slot]
        return value

    def pull(self, value: Floats, gradient: Floats) -> Floats:
        return np.bincount(self.slot, (gradient * self.domain.slope(value)).ravel()[self.free], self.size).astype(float)


def stored_entries(value: Any) -> tuple[Floats, Ints]:
    """A dense or CSR array's stored entries, flat, and the row of each."""
    if isinstance(value, np.ndarray):
        return value.ravel(), np.arange(value.size) // value.shape[-1]
    return value.data, np.repeat(np.arange(value.shape[0]), np.diff(value.indptr))


def with_entries(value: Any, entries: Floats) -> Any:
    """An array laid out like `value`, dense or CSR, that holds the flat `entries`."""
    if isinstance(value, np.ndarray):
        return entries.reshape(value.shape)
    return type(value)((entries, value.indices, value.indptr), shape=value.shape)


class Laws(Domain):
    """Probabilities that sum to one along the last axis. The array may be CSR."""

    def checked(self, name: str, value: Any, state_name: StateName) -> Any:
        if value.ndim == 0 or 0 in value.shape:
            raise ModelError(f"{name} must be a list of probabilities, or one such list for each state")
        if isinstance(value, np.ndarray) and value.min() >= 0 and np.abs(value.sum(-1) - 1).max() <= 1e-12:
            return value
        entries, rows = stored_entries(value)

        def row_name(row: int) -> str:
            if value.ndim == 2:
                return f"{name} row {state_name(row)}"
            return entry_name(name, np.unravel_index(row, value.shape[:-1]))

        bad = np.flatnonzero((entries < 0) | np.isinf(entries))
        if len(bad):
            raise ModelError(f"{row_name(rows[bad[0]])} holds {entries[bad[0]]:g}; a probability must lie in [0, 1]")
        n_rows = np.prod(value.shape[:-1], dtype=int)
        sums = np.bincount(rows, np.nan_to_num(entries), n_rows)
        closed = np.bincount(rows, np.isnan(entries), n_rows) == 0
        bad = np.flatnonzero(np.where(closed, np.abs(sums - 1), sums - 1) > SUM_TOLERANCE)
        if len(bad):
            subject = "each row" if value.ndim > 1 else "it"
            raise ModelError(f"{row_name(bad[0])} sums to {sums[bad[0]]:.9g}; {subject} must sum to 1")
        # Rows that are right to rounding keep every bit.
        return with_entries(value, entries / np.where(closed & (np.abs(sums - 1) > 1e-12), sums, 1.0)[rows])

    def coordinates(self, value: Any, constraint: Constraint) -> Coordinates:
        return _LawCoordinates(value, constraint)

    def filled(self, given: Floats, guess: Floats) -> Floats:
        open_ = np.isnan(given)
        if open_.all():
            return (guess + 1e-12) / (guess + 1e-12).sum(-1, keepdims=True)
        share = np.where(open_, guess + 1e-12, 0.0)
        left = np.maximum(1 - np.nansum(given, -1, keepdims=True), 0)
        return np.where(open_, ratio(share * left, share.sum(-1, keepdims=True)), given)

    def loosened(self, value: Any, constraint: Constraint, share: float) -> Any:
        entries, rows = stored_entries(value)
        free = ~constraint.held(value.shape if isinstance(value, np.ndarray) else entries.shape).ravel()
        even = ratio(np.bincount(rows, entries * free), np.bincount(rows, free))[rows]
        mixed = with_entries(value, np.where(free, entries + share * (even - entries), entries))
        if type(self) is Laws:
            return mixed
        # A narrower domain may not hold the mixture, but its coordinates lead only to values that it does.
        coordinates = self.coordinates(mixed, constraint)
        return coordinates.decode(coordinates.encode(mixed)) if coordinates.size else value


class _LawCoordinates:
    """Log-odds of each free entry against its row's largest. The free entries share what the fixed ones leave."""

    def __init__(self, value: Any, constraint: Constraint) -> None:
        self.anchor = value
        entries, rows = stored_entries(value)
        shape = value.shape if isinstance(value, np.ndarray) else entries.shape
        self.free = constraint.free_entries(shape)
        probs, rows, opens = entries[self.free], rows[self.free], np.ones(len(self.free), bool)
        opens[1:] = rows[1:] != rows[:-1]
        self.starts, self.row = opens.nonzero()[0], opens.cumsum() - 1
        self.mass = np.bincount(self.row, probs)
        tops = (~(probs < np.maximum.reduceat(probs, self.starts)[self.row])).nonzero()[0]
        bases = tops[tops.searchsorted(self.starts)][self.row]
        self.moving = (bases != np.arange(len(bases))).nonzero()[0]
        self.leading, self.slot = constraint.untied(self.free[self.moving], shape)
        self.base = self.free[bases[self.free.searchsorted(self.leading)]]
        self.size = len(self.leading)

    def encode(self, value: Any) -> Floats:
        entries = flat_entries(value)
        with np.errstate(divide="ignore"):
            return np.log(entries[self.leading]) - np.log(np.maximum(entries[self.base], 1e-300))

    def decode(self, vector: Floats) -> Any:
        entries = flat_entries(self.anchor).copy()
        if self.size:
            odds = np.zeros(len(self.free))
            odds[self.moving] = np.minimum(vector, 1e300)[self.slot]
            odds = np.exp(odds - np.maximum.reduceat(odds, self.starts)[self.row])
            entries[self.free] = odds * (self.mass / np.bincount(self.row, odds))[self.row]
        return with_entries(self.anchor, entries)

    def pull(self, value: Any, gradient: Any) -> Floats:
        probs = flat_entries(value)[self.free]
        weighted = probs * flat_entries(gradient)[self.free]
        centred = weighted - probs * ratio(np.bincount(self.row, weighted), self.mass)[self.row]
        return np.bincount(self.slot, centred[self.moving], self.size).astype(float)

    def curvature(self, value: Any, gradient: Any) -> Floats:
        """Minus the second derivative in each coordinate, of a sum of counts x log(entries) with this gradient."""
        probs = flat_entries(value)[self.free]
        totals = np.bincount(self.row, np.abs(probs * flat_entries(gradient)[self.free]))[self.row]
        share = ratio(probs, self.mass[self.row])
        return np.bincount(self.slot, (totals * share * (1 - share))[self.moving], self.size)


def flat_entries(value: Any) -> Floats:
    return value.ravel() if isinstance(value, np.ndarray) else value.data


@dataclass(frozen=True)
class Covariances(Domain):
    """Symmetric positive definite matrices on the last two axes: "full", "diagonal" or "spherical"."""

    structure: str = "full"

    def checked(self, name: str, value: Floats, state_name: StateName) -> Floats:
        if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
            raise ModelError(f"{name} has shape {value.shape}; it must hold square matrices")
        for index in np.ndindex(value.shape[:-2]):
            matrix, where = value[index], entry_name(name, index)
            if np.isnan(matrix).all():
                continue
            if not np.isfinite(matrix).all() or (matrix.diagonal() <= 0).any():
                raise ModelError(f"{where} must be finite, with positive variances on its diagonal")
            # Judged as correlations, so that the columns' units do not matter.
            sd = np.sqrt(matrix.diagonal())
            correlation = matrix / sd / sd[:, None]
            if np.abs(correlation - correlation.T).max() > 1e-9:
                raise ModelError(f"{where} is not symmetric")
            try:
                np.linalg.cholesky(matrix)
            except np.linalg.LinAlgError:
                raise ModelError(f"{where} is not positive definite") from None
            plain = np.diag(matrix.diagonal()) if self.structure == "diagonal" else np.eye(len(sd)) * matrix[0, 0]
            if self.structure != "full" and (matrix != plain).any():
                raise ModelError(f"{where} is not {self.structure}")
        return value

    def coordinates(self, value: Floats, constraint: Constraint) -> Coordinates:
        return CholeskyCoordinates(self.structure, value, constraint)


def _logit(p: Floats) -> Floats:
    return log(p) - log(1 - p)


def _logistic(odds: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -odds))


REAL = Interval("finite", np.isfinite, np.positive, np.positive, np.ones_like)
POSITIVE = Interval("positive and finite", lambda v: v > 0, log, np.exp, np.positive)
NON_NEGATIVE = Interval("finite and not negative", lambda v: v >= 0, log, np.exp, np.positive)
PROBABILITY = Interval("in [0, 1]", lambda v: (v >= 0) & (v <= 1), _logit, _logistic, lambda p: p * (1 - p))
SIMPLEX = Laws()
COVARIANCE = Covariances()

# A field with one of these annotations is a parameter. It accepts anything array-like and holds a read-only array.
type Real = Annotated[Any, REAL]
type Positive = Annotated[Any, POSITIVE]
type NonNegative = Annotated[Any, NON_NEGATIVE]
type Probability = Annotated[Any, PROBABILITY]
type Simplex = Annotated[Any, SIMPLEX]
type Covariance = Annotated[Any, COVARIANCE]
