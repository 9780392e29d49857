"""Learning. A model is three regressions, target = weights @ regressors + noise: the start, the moves and the values.

Their statistics are derivatives of the log-likelihood, so the gradient is exact even for an equation without noise.
"""

from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, ratio
from hmmkit.models.kalman.noise import blocks_of, free_blocks, whitening
from hmmkit.models.kalman.small import lower_factor


class Sums(NamedTuple):
    """What an E-step finds for one equation. All of it adds across sequences."""

    weight: float
    slope: Floats  # the derivative in the weights
    excess: Floats  # twice the derivative in the covariance
    squares: Floats  # the regressors' expected products
    precision: Floats  # minus the second derivative in the offset, row by row
    # The parameters that the E-step used, with a count to divide them by.
    weights: Floats
    cov: Floats
    blocks: int = 1


class Equation(NamedTuple):
    coefficients: tuple[str, ...]
    noise: str

    def weights(self, model: Any) -> Floats:
        return np.column_stack([getattr(model, name) for name in self.coefficients])

    def free(self, model: Any) -> Bools:
        held = [model.constraint(name).held(getattr(model, name).shape) for name in self.coefficients]
        return ~np.column_stack(held)

    def split(self, model: Any, weights: Floats) -> dict[str, Floats]:
        values = [getattr(model, name) for name in self.coefficients]
        pieces = np.split(weights, np.cumsum([value.size // len(value) for value in values])[:-1], axis=1)
        return {n: p.reshape(v.shape).copy() for n, p, v in zip(self.coefficients, pieces, values, strict=True)}

    def sums(self, model: Any, weight: float, slope: Floats, excess: Floats, squares: Floats, curve: Floats) -> Sums:
        symmetric = (excess + excess.T) / 2
        return Sums(weight, slope, symmetric, squares, curve, self.weights(model), getattr(model, self.noise))

    def _about(self, model: Any, sums: Sums) -> tuple[Floats, Floats, Floats]:
        """The move in the weights, the E-step's covariance, and how far the errors' squares exceed weight times it."""
        moved, old = self.weights(model) - sums.weights / sums.blocks, sums.cov / sums.blocks
        crossed = old @ sums.slope @ moved.T
        return moved, old, moved @ sums.squares @ moved.T - crossed - crossed.T

    def _noiseless(self, sums: Sums) -> tuple[Floats, Floats]:
        """The slope and a curvature in the directions that have no noise, where EM's own function has neither."""
        old = sums.cov / sums.blocks
        inverse, _, kept = whitening(old)
        if kept.all():
            return np.zeros(sums.slope.shape), np.zeros(old.shape)
        null = np.eye(len(old)) - inverse @ old
        return null @ sums.slope, null @ sums.precision @ null.T / max(sums.weight, 1.0)

    def expected(self, model: Any, sums: Sums) -> float:
        moved, old, growth = self._about(model, sums)
        inverse, half_log_det, kept = whitening(getattr(model, self.noise))
        if kept.sum() < np.count_nonzero(lower_factor(old).diagonal()):
            return -np.inf
        errors = sums.weight * old + old @ sums.excess @ old + growth
        slope, curvature = self._noiseless(sums)
        noiseless = ((slope - curvature @ moved @ sums.squares / 2) * moved).sum()
        return float(noiseless - sums.weight * half_log_det - (inverse * errors).sum() / 2)

    def gradient(self, model: Any, sums: Sums) -> dict[str, Floats]:
        cov = getattr(model, self.noise)
        moved, old, growth = self._about(model, sums)
        if not moved.any() and (cov == old).all():
            return self.split(model, sums.slope) | {self.noise: sums.excess / 2}
        inverse, (slope, curvature) = whitening(cov)[0], self._noiseless(sums)
        by_weights = inverse @ old @ sums.slope + slope - (inverse + curvature) @ moved @ sums.squares
        by_cov = inverse @ (sums.weight * (old - cov) + old @ sums.excess @ old + growth) @ inverse / 2
        return self.split(model, by_weights) | {self.noise: by_cov}

    def best(self, model: Any, sums: Sums) -> dict[str, Floats]:
        """The best weights for the present noise, and then the best noise for them."""
        if sums.weight <= 0:
            return {}
        values = self.split(model, self.weights(model) + self._best_move(model, sums))
        cov = getattr(model, self.noise)
        _, old, growth = self._about(model.with_values(**values), sums)
        errors, new = old + (old @ sums.excess @ old + growth) / sums.weight, cov.copy()
        for block in free_blocks(cov, model.constraint(self.noise)):
            inside = np.ix_(block, block)
            found = (errors[inside] + errors[inside].T) / 2
            if self.noise in model.proportional:
                inverse, _, kept = whitening(cov[inside])
                new[inside] *= max((inverse * found).sum() / max(kept.sum(), 1), 1e-3)
            else:
                # A covariance that became singular could never grow again.
                new[inside] = found if lower_factor(found).diagonal().all() else cov[inside] / 2
        return values | {self.noise: new}

    def _best_move(self, model: Any, sums: Sums) -> Floats:
        free, move = self.free(model), np.zeros(sums.slope.shape)
        if not free.any():
            return move
        cov = getattr(model, self.noise)
        inverse, _, kept = whitening(cov)
        slope = self.gradient(model, sums)
        slopes = np.column_stack([slope[name] for name in self.coefficients])
        # EM cannot move the weights of a row without noise of its own. Steps along the gradient do that.
        for block in (block for block in blocks_of(cov != 0) if kept[block].all()):
            if (free[block] == free[block[0]]).all():
                columns = np.flatnonzero(free[block[0]])
                target = cov[np.ix_(block, block)] @ slopes[np.ix_(block, columns)]
                move[np.ix_(block, columns)] = _solved(sums.squares[np.ix_(columns, columns)], target.T).T
                continue
            rows, columns = np.nonzero(free[block])
            rows = block[rows]
            normal = inverse[np.ix_(rows, rows)] * sums.squares[np.ix_(columns, columns)]
            move[rows, columns] = _solved(normal, slopes[rows, columns, None])[:, 0]
        return move


def _solved(normal: Floats, targets: Floats) -> Floats:
    """Least squares in units that make the diagonal one."""
    scale = ratio(np.ones(len(normal)), np.sqrt(np.abs(normal.diagonal())))[:, None]
    return scale * np.linalg.lstsq(normal * scale * scale.T, targets * scale, rcond=1e-14)[0]


START = Equation(("start_mean",), "start_cov")
MOVES = Equation(("transition", "transition_offset", "transition_input"), "transition_cov")
VALUES = Equation(("observation", "observation_offset", "observation_input"), "observation_cov")
EQUATIONS = (START, MOVES, VALUES)


def regressors(means: Floats, inputs: Floats) -> Floats:
    """(n + 1 + k, T). NumPy is slow along rows as short as these would be the other way round."""
    design = np.ones((means.shape[1] + 1 + inputs.shape[1], len(means)))
    design[: means.shape[1]], design[means.shape[1] + 1 :] = means.T, inputs.T
    return design


def plus_corner(matrix: Floats, corner: Floats) -> Floats:
    matrix[: corner.shape[0], : corner.shape[1]] += corner
    return matrix
