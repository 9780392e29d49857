"""Unconstrained coordinates for covariance matrices."""

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Constraint


class CholeskyCoordinates:
    """The Cholesky factor, each row in units of the anchor's sd so that steps ignore units, with a log diagonal."""

    def __init__(self, structure: str, value: Floats, constraint: Constraint) -> None:
        size = value.shape[-1]
        self.shape, self.anchor = value.shape, value.reshape(-1, size, size)
        held = constraint.held(value.shape).reshape(-1, size * size)
        if (held.any(1) != held.all(1)).any():
            raise ModelError("a covariance matrix can only be fixed whole; for zero correlations make it diagonal")
        self.free = np.flatnonzero(~held.any(1))
        self.leading, self.slot = constraint.untied(self.free, value.shape[:-2])
        self.units = np.sqrt(self.anchor[self.leading].diagonal(0, 1, 2))[:, :, None]
        self.i, self.j = np.tril_indices(size) if structure == "full" else np.diag_indices(size)
        self.width = 1 if structure == "spherical" else len(self.i)
        self.size = len(self.leading) * self.width

    def _factor(self, value: Floats) -> Floats:
        """Solved as correlations, as densities are, so that a nearly singular matrix with a density has one too."""
        cov = value.reshape(self.anchor.shape)[self.leading]
        sd = np.sqrt(cov.diagonal(0, 1, 2))
        return np.linalg.cholesky(cov / sd[:, :, None] / sd[:, None, :]) * sd[:, :, None]

    def encode(self, value: Floats) -> Floats:
        entries = (self._factor(value) / self.units)[:, self.i, self.j]
        entries[:, self.i == self.j] = np.log(entries[:, self.i == self.j])
        return entries[:, : self.width].ravel()

    def decode(self, vector: Floats) -> Floats:
        entries = np.broadcast_to(vector.reshape(-1, self.width), (len(self.leading), len(self.i))).copy()
        entries[:, self.i == self.j] = np.exp(entries[:, self.i == self.j])
        factor = np.zeros((len(self.leading), *self.shape[-2:]))
        factor[:, self.i, self.j] = entries
        factor *= self.units
        value = self.anchor.copy()
        value[self.free] = (factor @ factor.mT)[self.slot]
        return value.reshape(self.shape)

    def pull(self, value: Floats, gradient: Floats) -> Floats:
        factor = self._factor(value)
        pooled = np.zeros_like(factor)
        np.add.at(pooled, self.slot, gradient.reshape(self.anchor.shape)[self.free])
        slope = np.where(np.eye(self.shape[-1], dtype=bool), factor, self.units)
        entries = ((pooled + pooled.mT) @ factor * slope)[:, self.i, self.j]
        return entries.sum(1) if self.width == 1 else entries.ravel()
