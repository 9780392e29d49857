"""Covariances that may be singular, and whose zeros are structure."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, log, ratio
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Constraint
from hmmkit.core.parameters.domains import Coordinates, Covariances, StateName
from hmmkit.models.kalman.small import lower_factor


def blocks_of(linked: Bools) -> list[Ints]:
    """The groups of variables that a symmetric pattern joins. A variable with a false diagonal is in none."""
    blocks, left = [], linked.diagonal().copy()
    while left.any():
        block = linked[np.argmax(left)]
        while (wider := linked[block].any(0)).sum() > block.sum():
            block = wider
        blocks.append(np.flatnonzero(block))
        left &= ~block
    return blocks


def free_blocks(value: Floats, constraint: Constraint) -> list[Ints]:
    """The diagonal blocks that a fit may change."""
    free = ~constraint.held(value.shape)
    blocks = [block for block in blocks_of(free | (value != 0)) if free[np.ix_(block, block)].any()]
    if any((~free & (value != 0))[np.ix_(block, block)].any() for block in blocks):
        raise ModelError("correlated noises can only be fixed together; fix the whole block of the covariance, or none")
    return blocks


def whitening(cov: Floats) -> tuple[Floats, float, Bools]:
    """A generalised inverse, half the log of the determinant, and the variables that these are taken over."""
    root = lower_factor(cov)
    kept = root.diagonal() > 0
    sd = np.where(kept, np.sqrt(cov.diagonal()), 1.0)
    inverse = np.linalg.inv(np.where(kept & kept[:, None], root / sd[:, None], np.eye(len(cov)))) * kept / sd
    return inverse.T @ inverse, float(np.log(root.diagonal()[kept]).sum()), kept


@dataclass(frozen=True)
class Noises(Covariances):
    """Positive semi-definite matrices. If `proportional`, a fit changes only the size of each block."""

    proportional: bool = False

    def checked(self, name: str, value: Floats, state_name: StateName) -> Floats:
        if np.isinf(value).any() or (value.diagonal() < 0).any():
            raise ModelError(f"{name} must be finite, with no negative variance on its diagonal")
        sd = np.sqrt(value.diagonal())
        scale, open_ = sd * sd[:, None], np.isnan(value)
        if (np.abs(value - value.T) > 1e-9 * scale).any() or (open_ != open_.T).any():
            raise ModelError(f"{name} is not symmetric")
        closed = np.ix_(~open_.any(1), ~open_.any(1))
        # Judged as correlations, so that units do not matter.
        correlation = ratio(value[closed], scale[closed])
        if (np.abs(value) > scale * (1 + 1e-9)).any() or np.linalg.eigvalsh(correlation).min(initial=0) < -1e-9:
            raise ModelError(f"{name} is not positive semi-definite")
        return (value + value.T) / 2

    def filled(self, given: Floats, guess: Floats) -> Floats:
        """An open variance is made large enough for any covariances that are given."""
        known, variances = np.nan_to_num(given), np.where(np.isnan(given), guess, given).diagonal()
        explained = 2 * len(given) * ratio(known**2, np.broadcast_to(variances, given.shape)).sum(1)
        return np.where(np.isnan(given), np.diag(variances + explained), given)

    def coordinates(self, value: Floats, constraint: Constraint) -> Coordinates:
        return _NoiseCoordinates(value, free_blocks(value, constraint), self.proportional)


class _NoiseCoordinates:
    """For each block, the log of its sd relative to the anchor's or, where its shape is free, its Cholesky factor."""

    def __init__(self, value: Floats, blocks: list[Ints], proportional: bool) -> None:
        self.anchor, self.units = value, np.sqrt(np.where(value.diagonal() > 0, value.diagonal(), 1.0))
        self.scaled = blocks if proportional else []
        self.inside = np.zeros(value.shape, bool)
        for block in [] if proportional else blocks:
            self.inside[np.ix_(block, block)] = True
        self.i, self.j = np.nonzero(np.tril(self.inside))
        self.logged = self.i == self.j
        self.size = len(self.i) + len(self.scaled)

    def encode(self, value: Floats) -> Floats:
        if self.scaled:
            return log(np.array([value[b, b].sum() / self.anchor[b, b].sum() for b in self.scaled])) / 2
        entries = lower_factor(value)[self.i, self.j] / self.units[self.i]
        entries[self.logged] = log(entries[self.logged])
        return entries

    def decode(self, vector: Floats) -> Floats:
        if self.scaled:
            value = self.anchor.copy()
            for block, coordinate in zip(self.scaled, vector, strict=True):
                value[np.ix_(block, block)] *= np.exp(2 * coordinate)
            return value
        factor = np.zeros(self.anchor.shape)
        factor[self.i, self.j] = np.where(self.logged, np.exp(vector * self.logged), vector) * self.units[self.i]
        return np.where(self.inside, factor @ factor.T, self.anchor)

    def pull(self, value: Floats, gradient: Floats) -> Floats:
        if self.scaled:
            return np.array([2 * (gradient * value)[np.ix_(block, block)].sum() for block in self.scaled])
        factor = lower_factor(value)
        slope = np.where(self.logged, factor[self.i, self.j], self.units[self.i])
        return ((gradient + gradient.T) @ factor)[self.i, self.j] * slope


type Noise = Annotated[Any, Noises()]
