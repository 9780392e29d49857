"""A part's free parameters as one unconstrained vector, and the numerical M-step that this allows."""

from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Statistics
from hmmkit.core.parameters.ascent import Position, ascend, rounding, within
from hmmkit.core.parameters.domains import REAL, flat_entries
from hmmkit.core.parameters.parts import Part, Path
from hmmkit.core.parameters.priors import has_priors, log_prior, prior_slopes

# For differences: of a coordinate that is free of units, and of one with units as a share of its scale.
PLAIN_STEP, SCALED_STEP = 1e-3, 3e-2
# The most that one step may change a logarithm or log-odds. A longer one could strand a probability near zero.
REACH = 2.0


class Space[P: Part]:
    """Coordinates around a complete part. Fixed entries have none, and tied entries share one.

    With `wanted`, only the parameters at the paths that it accepts have any.
    """

    def __init__(self, anchor: P, wanted: Callable[[Path], bool] | None = None) -> None:
        self.anchor = anchor
        self.blocks: dict[Path, Any] = {}
        self.slices: dict[Path, slice] = {}
        self.size = 0
        self._with_units: set[Path] = set()
        self._steps: dict[Path, Floats] = {}
        for path, owner, name in anchor.parameters():
            if (value := getattr(owner, name)) is None or (wanted and not wanted(path)):
                continue
            block = owner.domain(name).coordinates(value, owner.constraint(name))
            if block.size:
                self.blocks[path], self.slices[path] = block, slice(self.size, self.size + block.size)
                self.size += block.size
                if owner.domain(name) is REAL:
                    self._with_units.add(path)

    @cached_property
    def has_units(self) -> Bools:
        """For each coordinate, whether it is in the data's units rather than a logarithm or a ratio."""
        sizes = [block.size for block in self.blocks.values()]
        return np.repeat(np.array([path in self._with_units for path in self.blocks], bool), sizes)

    @cached_property
    def reach(self) -> Floats:
        return np.where(self.has_units, np.inf, REACH)

    def encode(self, part: P) -> Floats:
        """Infinite where a parameter is on its boundary."""
        return np.concatenate([np.empty(0), *(block.encode(part.at(path)) for path, block in self.blocks.items())])

    def decode(self, vector: Floats) -> P:
        values = {path: block.decode(vector[self.slices[path]]) for path, block in self.blocks.items()}
        return self.anchor.with_paths(values)

    def gradient(self, part: P, stats: Statistics, *, priors: bool = False) -> Floats:
        """Of `part.expected(stats)`. By Fisher's identity it is the log-likelihood's, if `part` gave the statistics.

        With `priors`, the gradient of the bounded `log_prior` is added.
        """
        known = part.gradient(stats)
        result = np.empty(self.size)
        for path, block in self.blocks.items():
            exact = path in known
            result[self.slices[path]] = (
                block.pull(part.at(path), known[path]) if exact else self._differences(part, stats, path)
            )
        for path, slopes in prior_slopes(part).items() if priors else ():
            if path in self.blocks:
                result[self.slices[path]] += self.blocks[path].pull(part.at(path), slopes)
        return result

    def _along(self, part: P, path: Path, height: Callable[[P], float]) -> Callable[[int, float], float]:
        """`height` after a move in one coordinate of one parameter."""
        block = self.blocks[path]
        centre = block.encode(part.at(path))

        def moved(coordinate: int, step: float) -> float:
            vector = centre.copy()
            vector[coordinate] += step
            return height(part.with_paths({path: block.decode(vector)}))

        return moved

    def _differences(self, part: P, stats: Statistics, path: Path) -> Floats:
        """Fourth-order central differences. They touch the statistics alone, never the data."""
        centre = self.blocks[path].encode(part.at(path))
        if path not in self._steps:
            scaled = path in self._with_units
            self._steps[path] = (
                SCALED_STEP * self._measured_scales(part, stats, path) if scaled else np.full(len(centre), PLAIN_STEP)
            )
        at, slopes = self._along(part, path, lambda moved: moved.expected(stats)), np.zeros(len(centre))
        for i in np.flatnonzero(np.isfinite(centre)).tolist():
            step = representable(centre[i], self._steps[path][i])
            slopes[i] = (8 * (at(i, step) - at(i, -step)) - (at(i, 2 * step) - at(i, -2 * step))) / (12 * step)
        return slopes

    def scales(self, part: P, stats: Statistics, *, with_units_only: bool = False) -> Floats:
        """Each coordinate's standard error if the states and all other coordinates were known, roughly.

        This is where steps get their size from, so that nothing depends on the data's units.
        """
        known, scales = part.gradient(stats), np.ones(self.size)
        for path, block in self.blocks.items():
            if with_units_only and path not in self._with_units:
                continue
            if path in known and hasattr(block, "curvature"):
                slopes = flat_entries(known[path]) + np.ravel(prior_slopes(part).get(path, 0.0))
                scales[self.slices[path]] = (block.curvature(part.at(path), slopes) + 1e-12) ** -0.5
            else:
                scales[self.slices[path]] = self._measured_scales(part, stats, path)
        return scales

    @property
    def n_measured(self) -> int:
        """How many coordinates `scales` must measure one at a time."""
        return sum(block.size for block in self.blocks.values() if not hasattr(block, "curvature"))

    def _measured_scales(self, part: P, stats: Statistics, path: Path) -> Floats:
        def height(moved: P) -> float:
            return moved.expected(stats) + (log_prior(moved, bounded=True) if with_priors else 0.0)

        with_priors, centre = has_priors(part), self.blocks[path].encode(part.at(path))
        at, level, scales = self._along(part, path, height), height(part), np.ones(len(centre))
        noise = 100 * rounding(level)
        for i in np.flatnonzero(np.isfinite(centre)).tolist():
            if path not in self._with_units:
                bend = abs(2 * level - at(i, 0.1) - at(i, -0.1))
                scales[i] = 0.1 / np.sqrt(bend + noise) if np.isfinite(bend) else PLAIN_STEP
                continue
            scales[i] = abs(centre[i]) or 1.0
            step = 0.1 * scales[i]
            for _ in range(12):
                bend = abs(2 * level - at(i, step) - at(i, -step))
                if max(1e-4, noise) < bend < max(10, 1e3 * noise):
                    scales[i] = step / np.sqrt(bend)
                    break
                step *= min(max((bend + 1e-300) ** -0.5, 1e-6), 1e4) if np.isfinite(bend) else 1e-4
        return scales


def representable(centre: Any, step: Any) -> Any:
    """The step nearest to `step` that floating point can really take from `centre`."""
    return (centre + np.maximum(step, 16 * np.spacing(np.abs(centre)))) - centre


def maximise[P: Part](part: P, stats: Statistics) -> P:
    """Raise `part.expected(stats)`, with any priors, numerically. The result is never worse than `part`."""
    space, priors = Space(part), has_priors(part)
    origin = space.encode(part)
    inside = np.flatnonzero(np.isfinite(origin))
    if not len(inside):
        return part

    def visit(vector: Floats, least: float, candidate: Any = None) -> Position | None:
        if candidate is None:
            whole = origin.copy()
            whole[inside] = vector
            candidate = space.decode(whole)
        try:
            value = candidate.expected(stats) + (log_prior(candidate, bounded=True) if priors else 0.0)
        except np.linalg.LinAlgError:
            return None
        if not least < value < np.inf:
            return None
        slope = space.gradient(candidate, stats, priors=priors)[inside]
        return Position(vector, value, slope, within(variances * slope, reach), candidate)

    with np.errstate(all="ignore"):
        variances, reach = space.scales(part, stats)[inside] ** 2, space.reach[inside]
        if (start := visit(origin[inside], -np.inf, part)) is None:
            return part
        for position in islice(ascend(visit, start, reach, 1e-11), 200):
            part = position.found
    return part
