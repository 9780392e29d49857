"""One climb towards a maximum: Baum-Welch, its acceleration, and quasi-Newton steps on the exact gradient."""

from collections.abc import Callable
from contextlib import suppress
from math import inf, isfinite, sqrt
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Statistics
from hmmkit.core.parameters.ascent import Position, ascend, rounding
from hmmkit.core.parameters.parts import Part
from hmmkit.core.parameters.priors import log_prior
from hmmkit.core.parameters.space import Space

HALVINGS = 8
# Cycles of squared extrapolation before quasi-Newton steps, which cost more and converge sooner, take over.
CYCLES = 3
# With more coordinates to measure than this, the closing check of the gradient would cost more than the fit.
MOST_MEASURED = 300


class Point(NamedTuple):
    model: Any
    loglik: float
    value: float  # what is climbed: the log-likelihood, plus the log-density of any priors
    stats: Statistics


def _family(part: Part) -> list[Part]:
    members = [part]
    for member in members:
        members += [child for _, child in member.children()]
    return members


class Objective:
    """The only way in which a climb touches data. `on_pass` is called before each pass over it."""

    def __init__(self, prepared: Any, template: Part, on_pass: Callable[[], None] | None = None) -> None:
        self.prepared, self.on_pass = prepared, on_pass
        family = _family(template)
        self.priors = any(mark.prior for part in family for mark in part.constraints.values())
        # Pseudo-counts that depend on the data belong to no objective, so such an update may lower the likelihood.
        self.smoothed = any(getattr(part, "smoothing", 0) for part in family)

    def apart(self) -> "Objective":
        """A copy for one climb. What the engine learns of one model would mislead it about an unlike one."""
        if not hasattr(type(self.prepared), "afresh"):
            return self
        twin = object.__new__(Objective)
        twin.__dict__.update(self.__dict__, prepared=self.prepared.afresh())
        return twin

    def at(self, model: Any, with_stats: bool = True) -> Point:
        if self.on_pass:
            self.on_pass()
        loglik, stats = self.prepared.expect(model) if with_stats else (self.prepared.loglik(model), None)
        value = loglik + log_prior(model, bounded=True) if self.priors else loglik
        return Point(model, loglik, value if isfinite(value) else -inf, stats)

    def tried(self, make: Callable[[], Any]) -> Point:
        """`at` a speculative model, which may be so far out that it cannot even be built."""
        try:
            return self.at(make())
        except (ValueError, ArithmeticError):
            return Point(None, -inf, -inf, None)


def collapsed_states(point: Point) -> Bools | None:
    """Which states have shrunk onto a point or a plane. None if the model has none that could."""
    emission = getattr(point.model, "emission", None)
    return None if emission is None else emission.collapsed(point.stats["emission"])


def has_collapsed(point: Point) -> bool:
    return (states := collapsed_states(point)) is not None and bool(states.any())


class Climb:
    """Updates that never lower the objective, at most `max_iter` of them. Running out is never convergence."""

    def __init__(self, objective: Objective, model: Any, max_iter: int) -> None:
        self.objective, self.max_iter = objective, max_iter
        self.point = objective.at(model)
        self.history = [self.point.value]
        self.converged = False
        # Whether the last EM update could find no way up.
        self.stalled = False
        self.on_update: Callable[[Climb], None] | None = None

    @property
    def value(self) -> float:
        return self.point.value

    @property
    def can_go_on(self) -> bool:
        return len(self.history) <= self.max_iter and self.value > -inf

    def _accept(self, point: Point) -> None:
        self.point = point
        self.history.append(point.value)
        if self.on_update:
            self.on_update(self)

    def update(self, with_stats: bool = True) -> bool:
        """One EM update. An inexact M-step may overshoot, so one that lowers the objective is halved."""
        here = self.point
        try:
            there = self.objective.at(here.model.update(here.stats), with_stats)
        except np.linalg.LinAlgError:
            self.stalled = True
            return False
        if there.value < here.value - 250 * rounding(here.value) and not self.objective.smoothed:
            there = self._shortened(there)
        self.stalled = there is here
        if not self.stalled:
            self._accept(there)
        return not self.stalled

    def _shortened(self, overshot: Point) -> Point:
        space = Space(self.point.model)
        origin = space.encode(self.point.model)
        step = _step_to(space, origin, overshot.model, 16 * space.reach)
        for _ in range(HALVINGS):
            step = step / 2
            there = self.objective.tried(lambda step=step: space.decode(origin + step))  # type: ignore[misc]
            if there.value > self.value:
                return there
        return self.point

    def _settled(self, tol: float) -> bool:
        """Whether the last gain, and all that would follow if gains kept shrinking at this rate, are below `tol`."""
        last = self.history[-1] - self.history[-2]
        if self.objective.smoothed:
            return abs(last) < max(tol, rounding(self.value))
        if last <= rounding(self.value):
            return True
        before = self.history[-2] - self.history[-3] if len(self.history) > 2 else 0.0
        return last < before and last * before / (before - last) < tol

    def em(self, tol: float, count: float = inf) -> None:
        """Plain updates, at most `count` of them. With a `tol` of zero they never stop early."""
        self.converged, last = False, len(self.history) + count
        while self.can_go_on and len(self.history) < last:
            if not self.update(with_stats=tol > 0 or len(self.history) < self.max_iter):
                self.converged = tol > 0 and (self._is_on_a_floor() or self._promise() < max(tol, 1e-6))
                return
            if tol > 0 and self._settled(tol):
                self.converged = True
                return

    def accelerated(self, tol: float) -> None:
        """EM with extrapolation, in turns with quasi-Newton steps that use the EM step as their first guess."""
        if self.objective.smoothed:
            self.em(tol)
            return
        while self.can_go_on:
            self._squarem(tol)
            if self.converged or not self.can_go_on:
                return
            before = self.value
            if not self._is_on_a_floor():
                self.quasi_newton(tol, from_em=not self.stalled)
            if self.value - before < tol and not self.stalled:
                self.em(tol, 2)
                self.converged = self.converged or (self.can_go_on and self.value - before < tol)
            elif self.stalled and self.value - before < tol:
                self.converged = self.can_go_on
            if self.converged:
                return

    def supervised(self, tol: float) -> None:
        """Where every state is known, one update usually ends the climb, and the statistics alone can show it."""
        if self.can_go_on and self.update():
            model, _, value, stats = self.point
            further = model.update(stats).expected(stats) - model.expected(stats)
            self.converged = abs(further) < max(tol, 100 * rounding(value))

    def _squarem(self, tol: float) -> None:
        """Squared extrapolation (Varadhan and Roland, 2008). The step length comes from the gains, free of units."""
        space, longest = None, 4.0
        for _ in range(CYCLES):
            points = [self.point]
            for _ in range(2):
                self.em(tol, 1)
                if self.converged or self.stalled or not self.can_go_on:
                    return
                points.append(self.point)
            first, second = np.diff([point.value for point in points]).tolist()
            length = min(longest, 1 / (1 - sqrt(second / first))) if 0 <= second < first else longest
            if length < 1.5:
                continue
            space = space or Space(self.point.model)
            there = self._extrapolated(space, [point.model for point in points], length)
            if there.value > self.value:
                self._accept(there)
                longest *= 3 if length == longest else 1
            else:
                longest = max(2.0, length / 3)

    def _extrapolated(self, space: Space[Any], models: list[Any], length: float) -> Point:
        start, middle, end = map(space.encode, models)
        leap = (start - end) + 2 * length * (middle - start) + length**2 * (end - 2 * middle + start)
        leap = np.clip(np.where(np.isfinite(leap), leap, 0.0), -space.reach, space.reach)
        far = self.objective.tried(lambda: space.decode(end + leap))
        # The closing update damps the leap, and restores whatever bounds the M-step keeps.
        return far if far.value == -inf else self.objective.tried(lambda: far.model.update(far.stats))

    def quasi_newton(self, tol: float, from_em: bool = False) -> None:
        """Climb on the exact gradient. Parameters that are exactly on their boundary stay there."""
        space = Space(self.point.model)
        origin = space.encode(self.point.model)
        inside = np.flatnonzero(np.isfinite(origin))
        reach = space.reach[inside]
        variances = None if from_em else space.scales(self.point.model, self.point.stats)[inside] ** 2

        def position(vector: Floats, point: Point) -> Position:
            slope = space.gradient(point.model, point.stats, priors=self.objective.priors)[inside]
            if variances is None:
                step = _step_to(space, whole(vector), point.model.update(point.stats), space.reach)[inside]
            else:
                step = np.clip(variances * slope, -reach, reach)
            return Position(vector, point.value, slope, step, point)

        def whole(vector: Floats) -> Floats:
            filled = origin.copy()
            filled[inside] = vector
            return filled

        def visit(vector: Floats, least: float) -> Position | None:
            if collapsing or (point := self.objective.tried(lambda: space.decode(whole(vector)))).value <= least:
                return None
            if has_collapsed(point):
                collapsing.append(point)
                return None
            return position(vector, point)

        # Once a state is on its way to collapse, only EM may take it there, since EM stops at the floor.
        collapsing: list[Point] = []
        self.converged = False
        if not self.can_go_on:
            return
        for reached in ascend(visit, position(origin[inside], self.point), reach, tol):
            self._accept(reached.found)
            if not self.can_go_on:
                return
        if collapsing:
            self.em(tol, 10)

    def direct(self, tol: float) -> None:
        """Quasi-Newton steps, unless a spread is at its floor. Each restart measures the scales afresh."""
        while self.can_go_on and not self.converged:
            before = self.value
            if self.objective.smoothed or self._is_on_a_floor():
                self.accelerated(tol)
                return
            self.quasi_newton(tol)
            self.converged = self.can_go_on and self.value - before <= tol

    def _is_on_a_floor(self) -> bool:
        """Whether the M-step holds a spread up against the gradient, which would lead through that floor for ever."""
        collapsed = collapsed_states(self.point)
        if collapsed is None or collapsed.any():
            return collapsed is not None
        # A column that is constant in all the data is at its floor too, though no state is to blame.
        emission, stats = self.point.model.emission, self.point.stats["emission"]
        space = Space(emission)
        origin, slope = space.encode(emission), np.where(space.has_units, 0.0, space.gradient(emission, stats))
        for i in np.argsort(-np.abs(slope))[:4]:
            if abs(slope[i]) > 0.25:
                # Below a floor the expected log-likelihood rises in a straight line.
                further = space.decode(origin + 2 * np.sign(slope[i]) * (np.arange(space.size) == i))
                with suppress(np.linalg.LinAlgError):
                    if further.expected(stats) - emission.expected(stats) > 1.8 * abs(slope[i]):
                        return True
        return False

    def _promise(self) -> float:
        """What the gradient says could still be gained if the states were known."""
        model, _, _, stats = self.point
        space = Space(model)
        slope = space.gradient(model, stats, priors=self.objective.priors)
        step = np.clip(space.scales(model, stats) ** 2 * slope, -space.reach, space.reach)
        return float(np.nansum(step * slope)) / 2

    def confirm(self, tol: float, always: bool) -> None:
        """An inexact M-step can come to rest where the gradient is not zero. Finish on the gradient if it has."""
        if not self.converged or self.objective.smoothed or self._is_on_a_floor():
            return
        measurable = not always and Space(self.point.model).n_measured <= MOST_MEASURED
        if always or (measurable and self._promise() > 10 * max(tol, rounding(self.value))):
            self.converged = False
            self.direct(tol)


def _step_to(space: Space[Any], origin: Floats, model: Any, reach: Floats) -> Floats:
    step = space.encode(model) - origin
    return np.clip(np.where(np.isnan(step), 0.0, step), -reach, reach)
