"""The observed information, measured by differences of the exact gradient."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.parameters.space import PLAIN_STEP, Space, representable
from hmmkit.learn.em import Objective

# A step for differences, as a share of a standard error.
SHORT = 1e-2
# Across a kink the slope is a staircase, which is measured over this many standard errors each way.
WIDE = 3.0


class Information:
    """Of the model's coordinates. Interleaved sequences count each stretch of time `overlap` times."""

    def __init__(self, objective: Objective, space: Space[Any], centre: Floats, overlap: int) -> None:
        self.objective, self.space, self.centre, self.overlap = objective, space, centre, overlap

    def times(self, direction: Floats, step: float) -> Floats:
        """The information times a direction, from the gradients that lie a step along it each way."""

        def slope(move: Floats) -> Floats:
            point = self.objective.tried(lambda: self.space.decode(self.centre + move))
            if point.value == -np.inf:
                return np.zeros(len(move))
            return self.space.gradient(point.model, point.stats, priors=self.objective.priors)

        return np.nan_to_num(slope(-step * direction) - slope(step * direction)) / (2 * step * self.overlap)

    def matrix(self, scales: Floats) -> tuple[Floats, Floats]:
        """Also returns `scales`, the coordinates' rough standard errors, put right where a kink misled them."""
        rows, scales = np.zeros((self.space.size, self.space.size)), scales.copy()
        for i in np.flatnonzero(np.isfinite(self.centre)).tolist():
            if not self.space.has_units[i]:
                rows[i] = self._row(i, PLAIN_STEP)
                continue
            rows[i], wider = self._row(i, SHORT * scales[i]), self._row(i, scales[i])
            # A kink, as at the centre of Laplace's density, bends without limit or not at all, seen from close by.
            if wider[i] * scales[i] ** 2 * self.overlap > 1e-3 and not 0.5 < rows[i, i] / wider[i] < 2:
                rows[i], scales[i] = self._across_kinks(i, wider)
        return (rows + rows.T) / 2, scales

    def _row(self, i: int, step: float) -> Floats:
        return self.times(np.eye(1, self.space.size, i)[0], representable(self.centre[i], step))

    def _across_kinks(self, i: int, row: Floats) -> tuple[Floats, float]:
        for _ in range(4):
            wider = self._row(i, WIDE * (row[i] * self.overlap) ** -0.5)
            row = wider if wider[i] > 0 else row
        return row, (row[i] * self.overlap) ** -0.5

    def looked_closer(self, flat: Floats, values: Floats, axes: Floats) -> tuple[Floats, Floats]:
        """Sort directions that seem flat, with curvatures near `values`, into further axes and those that are flat.

        A slope on a covariate far from zero moves almost with the intercept. The little that tells them apart is lost
        in differences along each, but shows in one along the ridge itself. Each of `axes` is a standard error long.
        """
        rows, sound = np.zeros(flat.shape), np.zeros(len(flat), bool)
        for j, direction in enumerate(flat):
            curvature = max(abs(values[j]), 1e-15)
            for _ in range(2):
                rows[j] = self.times(direction, SHORT * curvature**-0.5)
                curvature = max(rows[j] @ direction, 1e-30)
            # Rounding, and the tangent of a ridge that is flat but curved, give another answer for another step.
            again = self.times(direction, 2 * SHORT * curvature**-0.5) @ direction
            sound[j] = curvature > 1e-24 and abs(again / curvature - 1) < 0.02
        lengths = np.einsum("jp,jp->j", rows[sound], flat[sound])[:, None] ** -0.5
        rows, tried = rows[sound] * lengths, flat[sound] * lengths
        shared = rows @ axes.T
        rest = rows @ tried.T - shared @ shared.T
        values, vectors = np.linalg.eigh((rest + rest.T) / 2)
        directions, curved = vectors.T @ (tried - shared @ axes), values > 1e-2
        if not curved.any():
            return flat[:0], flat
        sizes = np.linalg.norm(vectors * lengths, axis=0)[:, None]
        level = np.vstack([flat[~sound], (directions / sizes)[~curved]])
        # What is flat is weighed against the axes, so it must be as long as the longest of them.
        errors = values[curved, None] ** -0.5
        return directions[curved] * errors, level * (sizes[curved] * errors).max()
