"""Standard errors from the observed information, which is the slope of the exact gradient."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.parameters.space import Space
from hmmkit.learn.em import Objective, Point, collapsed_states
from hmmkit.learn.estimate import Estimate, as_function, as_numbers, checked_level
from hmmkit.learn.information import Information

MOST_PARAMETERS = 2000
# For a logarithm or log-odds, the information is about the number of rows that bear on it.
LEAST_INFORMATION = 1e-3
# Of the information as a correlation matrix. Below this a direction is flat.
LEAST_EIGENVALUE = 1e-6
# Stands in for an infinite coordinate.
FAR = 30.0
# Outputs beyond this many take their intervals from draws, which then need fewer calls of the function.
MOST_OUTPUTS, DRAWS = 2000, 4000
PROBES = 20


class Judged(NamedTuple):
    estimate: Estimate
    boundary: Bools
    unidentified: Bools


class Uncertainty:
    """The normal law of the estimates, in unconstrained coordinates, with boundaries and flat directions set aside."""

    def __init__(self, model: Any, data: Sequences, loglik: float) -> None:
        self.model, self.space = model, Space(model)
        if self.space.size > MOST_PARAMETERS:
            raise ModelError(
                f"standard errors are worked out for at most {MOST_PARAMETERS:,} parameters, and this model has "
                f"{self.space.size:,}; use fit.bootstrap()"
            )
        self.centre = self.space.encode(model)
        with np.errstate(all="ignore"):
            objective = Objective(model.prepare(data), model)
            point = objective.at(model)
            if abs(point.loglik - loglik) > 1e-6 * max(1, abs(loglik)):
                raise DataError("the data has been changed since the fit; fit it again")
            scales = self.space.scales(model, point.stats, with_units_only=True)
            measure = Information(objective, self.space, self.centre, getattr(data, "overlap", 1))
            information, scales = measure.matrix(scales)
        own = information.diagonal()
        faint = ~(own * scales**2 > LEAST_INFORMATION)
        extreme = ~self.space.has_units & ~(np.abs(self.centre) < 5)
        self.on_boundary = (faint & extreme) | self._at_floor(objective, point)
        self.kept = np.flatnonzero(~faint & ~self.on_boundary)
        units = own[self.kept] ** -0.5
        values, vectors = np.linalg.eigh(information[np.ix_(self.kept, self.kept)] * units * units[:, None])
        directions = np.zeros((len(values), self.space.size))
        directions[:, self.kept] = vectors.T * units
        curved = values > LEAST_EIGENVALUE
        # Rows are independent directions, each one standard error long.
        axes = directions[curved] / np.sqrt(values[curved])[:, None]
        ridges = ~curved & (self.space.has_units[self.kept] @ vectors**2 > 1 - 1e-4)
        with np.errstate(all="ignore"):
            further, level = measure.looked_closer(directions[ridges], values[ridges], axes)
        self.axes = np.vstack([axes, further])
        self.flat = np.vstack([directions[~curved & ~ridges], level, np.diag(scales)[faint & ~self.on_boundary]])
        # A step along an axis must be short in every coordinate, however long the axis is.
        self.shortness = 1e-2 / np.abs(self.axes / scales).max(1, initial=1.0)

    def _at_floor(self, objective: Objective, point: Point) -> Bools:
        """The spreads of collapsed states: the gradient still pulls them down, against the M-step's floor."""
        collapsed = collapsed_states(point)
        if collapsed is None or not collapsed.any():
            return np.zeros(self.space.size, bool)
        slope = self.space.gradient(point.model, point.stats, priors=objective.priors)
        return ~self.space.has_units & (np.abs(slope) > 0.25)

    def _moves_in_jumps(self, at: Callable[[Floats], Floats], value: Floats) -> Bools:
        """The outputs, such as counts of decoded rows, that stay put under a tiny step but not under a likely one."""
        steps = np.random.default_rng(0).standard_normal((PROBES, len(self.axes))) @ self.axes
        still = at(1e-6 * steps[0]) == at(-1e-6 * steps[0])
        if not still.any():
            return still
        return still & np.any([np.abs(at(step) - value) > 1e-6 * np.abs(value) for step in steps], axis=0)

    def stat(self, function: Any, level: float) -> Judged:
        """The delta method. Each end of an interval is the function's value at a real model, so it is in range.

        An output that moves in jumps has no slope to go by, and is judged on draws from the normal law.
        """
        function = as_function(function, self.model)

        def at(step: Floats, centre: Floats = self.centre) -> Floats:
            return np.asarray(function(self.space.decode(centre + step)), float).ravel()

        def slopes(directions: Floats, lengths: Floats) -> Floats:
            found = [(at(h * d) - at(-h * d)) / (2 * h) for d, h in zip(directions, lengths, strict=True)]
            return np.reshape(found, (len(directions), value.size))

        z, given = NormalDist().inv_cdf(0.5 + checked_level(level) / 2), as_numbers(function(self.model))
        value = given.ravel()
        with np.errstate(all="ignore"):
            loadings = slopes(self.axes, self.shortness)
            sd, noise = np.sqrt((loadings**2).sum(0)), 1e-14 * np.abs(value)
            boundary = np.zeros(value.size, bool)
            if self.on_boundary.any():
                near = np.where(self.on_boundary, np.clip(self.centre, -FAR, FAR), self.centre)
                inward = np.where(self.on_boundary, np.where(near > 0, -4.0, 4.0), 0.0)
                boundary = ~(np.abs(at(inward, near) - value) <= sd + noise)
            drift = np.abs(slopes(self.flat, np.full(len(self.flat), 1e-2))).max(0, initial=0.0)
            unidentified = ~boundary & (drift > 0.05 * sd + 100 * noise)
            sd = np.where(boundary | unidentified, np.nan, sd)
            low, high = np.where(np.isnan(sd), np.nan, [value, value])
            jumps = self._moves_in_jumps(at, value) & ~np.isnan(sd)
            varying = (sd > 0) & ~jumps
            if (by_draws := jumps | (varying & (varying.sum() > MOST_OUTPUTS))).any():
                normals = np.random.default_rng(0).standard_normal((DRAWS, len(self.axes)))
                drawn = Estimate.of_draws([at(normal @ self.axes)[by_draws] for normal in normals], level)
                low[by_draws], high[by_draws], sd[jumps] = drawn.low, drawn.high, drawn.sd[jumps[by_draws]]
            for j in np.flatnonzero(varying & ~by_draws):
                # The likeliest way for the parameters to move this output by z standard errors.
                step = z / sd[j] * loadings[:, j] @ self.axes
                ends = at(-step)[j], value[j], at(step)[j]
                low[j], high[j] = np.nanmin(ends), np.nanmax(ends)
        shaped = [array.reshape(given.shape)[()] for array in (value, sd, low, high, boundary, unidentified)]
        return Judged(Estimate(*shaped[:4]), *shaped[4:])
