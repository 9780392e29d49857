"""The Metropolis step for parameters with no conjugate draw.

It targets the exact likelihood, summed over hidden paths, in unconstrained coordinates. Proposals are Hamiltonian:
they follow the gradient that an E-step gives anyway, but only the likelihood decides whether one is accepted.
"""

from collections.abc import Callable
from itertools import islice
from math import isfinite, isnan
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, log, ratio
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.ascent import Position, ascend, within
from hmmkit.core.parameters.domains import Covariances, Interval, Laws, flat_entries
from hmmkit.core.parameters.parts import Path
from hmmkit.core.parameters.priors import LAWS
from hmmkit.core.parameters.space import Space, representable

# The default prior's sd for a logarithm or log-odds.
LOG_SD = 3.0
# Above this many coordinates, proposals ignore their correlations.
MOST_CORRELATED = 300
ACCEPTANCE, MOST_LEAPS = 0.8, 24


class Point(NamedTuple):
    vector: Floats
    model: Any
    value: float  # the log posterior density, up to a constant
    slope: Floats


def _marked_prior(owner: Any, name: str, block: Any, vector: Floats) -> tuple[float, Floats]:
    """The log-density of one parameter's coordinates, Jacobian included, and its gradient."""
    value, marks, domain = getattr(owner, name), owner.constraint(name), owner.domain(name)
    entries = value if isinstance(value, np.ndarray) else flat_entries(value)
    counted = marks.counted(entries.shape)
    if isinstance(domain, Laws):
        # The Jacobian of log-odds is the product of the entries. For flows, this defines the prior.
        powers = marks.first * counted
        return float((powers * log(np.where(counted, entries, 1))).sum()), block.pull(value, ratio(powers, entries))
    numbers = (np.broadcast_to(number, entries.shape) for number in (marks.first, marks.second))
    terms, slopes = LAWS[marks.prior].terms(entries, *numbers)
    density, gradient = np.where(counted, terms, 0).sum(), block.pull(value, np.where(counted, slopes, 0))
    if isinstance(domain, Interval):
        here, ahead = (log(domain.slope(domain.unlink(vector + shift))) for shift in (0, 1e-5))
        return float(density + here.sum()), gradient + (ahead - here) / 1e-5
    assert isinstance(domain, Covariances)
    # From a Cholesky factor with a log diagonal, the Jacobian is a power of each diagonal entry.
    powers = np.where(block.i == block.j, value.shape[-1] + 1 - block.i if domain.structure == "full" else 2, 0)
    powers = np.tile(powers[: block.width], len(block.leading))
    return float(density + powers @ vector), gradient + powers


class Hamiltonian:
    """Parameters with no prior of their own get a normal one in their coordinates: `centres` and `widths`."""

    def __init__(self, prepared: Any, model: Any, wanted: Callable[[Path], bool], n_rows: int) -> None:
        self.prepared, self.space = prepared, Space(model, wanted)
        space, blocks = self.space, self.space.blocks
        self.marked = [path for path in blocks if model.at(path[:-1]).constraint(path[-1]).prior is not None]
        self.step, self.n_tuned = 0.9 * max(space.size, 1) ** -0.25, 0
        self.centres, self.widths = np.zeros(space.size), np.full(space.size, np.inf)
        if not space.size:
            return
        loose = model.loosened(1e-2)
        vector = np.nan_to_num(space.encode(loose), posinf=LOG_SD, neginf=-LOG_SD)
        start = self.at(vector, model)
        if start.value == -np.inf:
            raise ModelError("the model to start from has no posterior density; fit it first, or check its priors")
        self._set_default_priors(start, n_rows)
        self.mode = self._climbed(self.at(self.centres, model))
        scales = self._scales(self.mode)
        # A draw from the normal approximation is root @ (standard normals), or root * them if it is a vector.
        self.root = scales if space.size > MOST_CORRELATED else self._root(self.mode, scales, np.arange(space.size))

    def at(self, vector: Floats, model: Any) -> Point:
        """`model` gives the parameters that have no coordinates here."""
        space = self.space
        try:
            model = model.with_paths({path: b.decode(vector[space.slices[path]]) for path, b in space.blocks.items()})
            value, stats = self.prepared.expect(model)
            if not isfinite(value):
                return Point(vector, model, -np.inf, vector)
            distance = (vector - self.centres) / self.widths
            value, slope = value - distance @ distance / 2, space.gradient(model, stats) - distance / self.widths
            for path in self.marked:
                own = space.slices[path]
                density, gradient = _marked_prior(model.at(path[:-1]), str(path[-1]), space.blocks[path], vector[own])
                value += density
                slope[own] += gradient
        except (np.linalg.LinAlgError, ModelError):
            return Point(vector, model, -np.inf, vector)
        return Point(vector, model, value if isfinite(value) else -np.inf, np.where(np.isfinite(slope), slope, 0.0))

    def _scales(self, point: Point) -> Floats:
        scales = self.space.scales(point.model, self.prepared.expect(point.model)[1])
        return np.minimum(scales, np.where(self.space.has_units, self.widths, 1.0))

    def _shifted(self, point: Point, coordinate: int, step: float) -> Point:
        vector = point.vector.copy()
        vector[coordinate] += step
        return self.at(vector, point.model)

    def _root(self, point: Point, scales: Floats, chosen: Any) -> Floats:
        """A square root of the inverse curvature in the `chosen` coordinates."""
        curvature = np.diag(scales[chosen] ** -2.0)
        for row, i in enumerate(chosen.tolist()):
            step = representable(point.vector[i], 0.01 * scales[i])
            below, above = self._shifted(point, i, -step), self._shifted(point, i, step)
            if min(below.value, above.value) > -np.inf:
                curvature[row] = (below.slope - above.slope)[chosen] / (2 * step)
        units = scales[chosen]
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2 * units * units[:, None])
        root = units[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-10))
        # A flat direction would otherwise fling a logarithm out of sight.
        return root / np.maximum(np.abs(root[~self.space.has_units[chosen]]).max(0, initial=0) / LOG_SD, 1)

    def _set_default_priors(self, start: Point, n_rows: int) -> None:
        """Centred on the start. A coordinate with units gets less than the information of one row."""
        space, scales = self.space, self._scales(start)
        open_ = np.ones(space.size, bool)
        for path in self.marked:
            open_[space.slices[path]] = False
        widths = np.where(space.has_units, 3 * np.sqrt(n_rows) * scales, LOG_SD)
        if 0 < len(chosen := np.flatnonzero(open_ & space.has_units)) <= MOST_CORRELATED:
            # Correlated coefficients are far less certain together than each is alone.
            widths[chosen] = np.maximum(widths[chosen], 20 * np.linalg.norm(self._root(start, scales, chosen), axis=1))
        centres = start.vector.copy()
        for i in np.flatnonzero(open_ & ~space.has_units & (scales >= 1) & (np.abs(centres) > 5))[:50].tolist():
            # A fit may run out along a plateau, as degrees of freedom do. The prior belongs at the plateau's edge.
            inward = -2 * np.sign(centres[i])
            while (
                abs(centres[i]) > 2
                and self._shifted(start, i, centres[i] + inward - start.vector[i]).value > start.value - 2
            ):
                centres[i] += inward
        self.centres, self.widths = centres, np.where(open_, widths, np.inf)

    def _climbed(self, point: Point) -> Point:
        variances, reach = self._scales(point) ** 2, self.space.reach

        def position(found: Point) -> Position:
            return Position(found.vector, found.value, found.slope, within(variances * found.slope, reach), found)

        def visit(vector: Floats, least: float) -> Position | None:
            return position(found) if (found := self.at(vector, point.model)).value > least else None

        return [point, *(there.found for there in islice(ascend(visit, position(point), reach, 1e-3), 100))][-1]

    def _along(self, normals: Floats) -> Floats:
        return self.root * normals if self.root.ndim == 1 else self.root @ normals

    def _force(self, point: Point) -> Floats:
        return self.root * point.slope if self.root.ndim == 1 else point.slope @ self.root

    def scattered(self, rng: np.random.Generator) -> Point:
        """Somewhere for a chain to start, further from the mode than a typical draw where that is still plausible."""
        offset = 1.5 * self._along(rng.standard_normal(self.space.size))
        for _ in range(20):
            point = self.at(self.mode.vector + offset, self.mode.model)
            if point.value > self.mode.value - 2 * self.space.size - 3:
                return point
            offset /= 1.5
        return self.mode

    def moved(self, here: Point, rng: np.random.Generator, tune: bool) -> Point:
        """One Metropolis step. With `tune` the step size adapts, which is for burn-in only."""
        momentum, step = rng.standard_normal(self.space.size), self.step * rng.uniform(0.5, 1.3)
        before, there = here.value - momentum @ momentum / 2, here
        for leap in range(min(int(rng.uniform(1.0, 2.5) / step) + 1, MOST_LEAPS)):
            momentum = momentum + (step if leap else step / 2) * self._force(there)
            there = self.at(there.vector + step * self._along(momentum), here.model)
            if there.value == -np.inf:
                break
        momentum = momentum + step / 2 * self._force(there)
        gain = -np.inf if isnan(gain := there.value - momentum @ momentum / 2 - before) else gain
        if tune:
            self.n_tuned += 1
            self.step = min(
                self.step * np.exp((np.exp(min(gain, 0)) - ACCEPTANCE) * 3 / (self.n_tuned + 9) ** 0.6), 1.5
            )
        return there if gain > -rng.standard_exponential() else here
