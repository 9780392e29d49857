"""A Gaussian response that is linear in its regressors: the core of Normal regression and of autoregression.

A row is z = (x, y), with F regressors and D responses. Each of the C columns has a centre near its rows, through which
its line passes, so that sums of squares keep their digits.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Floats, Ints, Statistics, ratio, read_only
from hmmkit.core.terms import Computed, Quadratic, Term
from hmmkit.emissions.base.spread import floored_covariance, on_a_plane, on_a_point, variance_floor
from hmmkit.emissions.multinormal import whitening
from hmmkit.emissions.regression.steps import is_free, newton_step, side_by_side, solved, unshared

# A residual variance is a difference of sums of squares. Below this share of them it is rounding error.
RESOLUTION = 1e-14


class Rows(NamedTuple):
    z: Floats  # (T, F + D)
    partial: Bools | None = None  # (T,), rows that have their regressors and only some of their responses


class Ties(NamedTuple):
    """`slots` of the three parameters. A covariance has one for the whole matrix."""

    constant: Ints  # (K, D)
    slopes: Ints  # (K, D, F)
    cov: Ints  # (K,)

    @property
    def own_coefficients(self) -> int:
        """How many rows a state's line can pass through exactly, while its own noise shrinks to nothing."""
        if not unshared(self.cov).any():
            return 1
        counts = unshared(self.constant) + unshared(self.slopes).sum(2)
        return int(counts.max()) + self.constant.shape[1] - 1


@lru_cache(16)
def _histories(n_states: int, memory: int) -> Ints:
    """(C, memory + 1): the state behind each lag in turn, and then the present one."""
    backs = np.array([*range(1, memory + 1), 0])
    return read_only(np.arange(n_states ** (memory + 1))[:, None] // n_states**backs % n_states, np.int64)


@dataclass(frozen=True, eq=False)
class Line:
    """y = constant + slopes x + noise.

    With `memory`, x holds that many earlier responses, and each y and x is measured from its own state's constant.
    """

    constant: Floats  # (K, D)
    slopes: Floats  # (K, D, F)
    cov: Floats  # (K, D, D)
    origin: Floats  # (F,), a point near the regressors
    memory: int = 0

    @property
    def _histories(self) -> Ints:
        return _histories(len(self.constant), self.memory)

    @cached_property
    def centres(self) -> Floats:
        """(C, F + D)"""
        if self.memory:
            return self.constant[self._histories].reshape(len(self._histories), -1)
        origin = self.origin[None].repeat(len(self.constant), 0)
        return np.concatenate([origin, self.constant + self.slopes @ self.origin], axis=1)

    @cached_property
    def _residual(self) -> Floats:
        """(K, D, F + D): from z - centre to the noise."""
        return np.concatenate([-self.slopes, np.eye(self.cov.shape[1])[None].repeat(len(self.cov), 0)], axis=2)

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        if self.cov.shape[1] > 1:
            return whitening(self.cov)
        return self.cov**-0.5, -0.5 * np.log(2 * np.pi * self.cov[:, 0, 0])

    @cached_property
    def _precision(self) -> Floats:
        return self._whitening[0].mT @ self._whitening[0]

    def by_column(self, values: Floats) -> Floats:
        """From (K, ...) to (C, ...)."""
        return values[self._histories[:, -1]] if self.memory else values

    def _by_state(self, values: Floats) -> Floats:
        return values.reshape(-1, len(self.constant), *values.shape[1:]).sum(0) if self.memory else values

    @cached_property
    def _coefficients(self) -> tuple[Floats, ...]:
        whiten, constant = self._whitening
        return tuple(map(read_only, (self.centres, self.by_column(whiten @ self._residual), self.by_column(constant))))

    def terms(self, prepared: Rows) -> list[Term]:
        whole = Quadratic(prepared.z, *self._coefficients)
        if prepared.partial is None:
            return [whole]
        return [whole, Computed(partial(self._marginal_logpdf, prepared), partial(self._completed_sums, prepared))]

    def predicted(self, x: Floats) -> Floats:
        """(n, C, D) means of the response."""
        size = self.slopes.shape[2]
        moved = (x - self.centres[:, None, :size]) @ self.by_column(self.slopes).mT
        return (self.centres[:, None, size:] + moved).swapaxes(0, 1)

    def _patterns(self, prepared: Rows, rows: Ints) -> Iterator[tuple[Ints, Bools, Floats, Floats, Floats]]:
        """For each pattern of gaps: its positions in `rows`, the responses seen, their whitening, and the noise."""
        positions, size = np.flatnonzero(np.asarray(prepared.partial)[rows]), self.slopes.shape[2]
        z = prepared.z[rows[positions]]
        noise = (z[:, None, size:] - self.predicted(z[:, :size])).swapaxes(0, 1)
        patterns, which = np.unique(~np.isnan(z[:, size:]), axis=0, return_inverse=True)
        for index, seen in enumerate(patterns):
            members, (whiten, constant) = which.ravel() == index, whitening(self.cov[:, seen][:, :, seen])
            own = noise[:, members][:, :, seen]
            yield positions[members], seen, self.by_column(whiten), self.by_column(constant), own

    def _marginal_logpdf(self, prepared: Rows, rows: Ints) -> Floats:
        values = np.zeros((len(rows), len(self.centres)))
        for positions, _, whiten, constant, noise in self._patterns(prepared, rows):
            values[positions] = constant - 0.5 * ((noise @ whiten.mT) ** 2).sum(2).T
        return values

    def _completed_sums(self, prepared: Rows, rows: Ints, weights: Floats) -> Floats:
        """A Quadratic's sums, with each gap replaced by its law given the rest of the row."""
        (count, width), size, cov = self.centres.shape, self.slopes.shape[2], self.by_column(self.cov)
        sums = np.zeros((count, width + 1, width + 1))
        for positions, seen, whiten, _, noise in self._patterns(prepared, rows):
            loading, x = whiten @ cov[:, seen], prepared.z[rows[positions], :size] - self.centres[:, None, :size]
            y = x @ self.by_column(self.slopes).mT + noise @ whiten.mT @ loading
            completed, weight = np.concatenate([x, y, np.ones_like(y[..., :1])], 2), weights[positions].T[:, :, None]
            sums += completed.mT @ (weight * completed)
            sums[:, size:-1, size:-1] += weight.sum(1)[:, None] * (cov - loading.mT @ loading)
        return sums

    def statistics(self, sums: list[Statistics]) -> Statistics:
        """Moments about the centres that the E-step used. Those add too, so they come with a count to divide by."""
        return {"moments": sum(sums), "centres": self.centres, "blocks": 1}

    def _moments(self, stats: Statistics) -> Floats:
        """(C, F + D + 1, F + D + 1), about this line's centres."""
        moments, moved = stats["moments"], stats["centres"] / stats["blocks"] - self.centres
        if not moved.any():
            return moments
        moments = moments.copy()
        moments[:, :-1] += moved[:, :, None] * moments[:, -1:]
        moments[:, :, :-1] += moved[:, None] * moments[:, :, -1:]
        return moments

    def _scatter(self, pooled: Floats) -> Floats:
        return self._residual @ pooled[:, :-1, :-1] @ self._residual.mT

    def expected(self, stats: Statistics) -> float:
        pooled = self._by_state(self._moments(stats))
        return float(pooled[:, -1, -1] @ self._whitening[1] - 0.5 * (self._precision * self._scatter(pooled)).sum())

    @cached_property
    def _noise_by_constant(self) -> Floats:
        """(C, D, K D): how fast each history's noise falls as the constants rise."""
        (n_states, width), count = self.constant.shape, len(self._histories)
        picks = np.eye(n_states * width).reshape(n_states, width, -1)[self._histories]
        return self.by_column(self._residual) @ picks.reshape(count, -1, n_states * width)

    def _by_constant(self, moments: Floats) -> Floats:
        pull = self.by_column(self._precision @ self._residual) @ moments[:, :-1, -1:]
        return (self._noise_by_constant.mT @ pull).sum(0).reshape(self.constant.shape) if self.memory else pull[..., 0]

    def gradient(self, stats: Statistics) -> tuple[Floats, Floats, Floats]:
        """In the constant, the slopes and the covariance."""
        moments, precision = self._moments(stats), self._precision
        pooled, by_constant = self._by_state(moments), self._by_constant(moments)
        by_slopes = precision @ self._residual @ pooled[:, :-1, : self.slopes.shape[2]]
        if not self.memory:
            by_slopes += by_constant[:, :, None] * self.origin
        by_cov = 0.5 * (precision @ self._scatter(pooled) @ precision - pooled[:, -1:, -1:] * precision)
        return by_constant, by_slopes, by_cov

    def updated(self, stats: Statistics, ties: Ties) -> "Line":
        """Each parameter in turn at its best given the others: the maximum, unless ties or `memory` couple them."""
        line = self._best_constant(stats, ties) if self.memory else self
        return line._best_slopes(stats, ties)._best_cov(stats, ties.cov)

    def _best_constant(self, stats: Statistics, ties: Ties) -> "Line":
        moments, slope = self._moments(stats), self._noise_by_constant
        curvature = (moments[:, -1:, -1:] * slope.mT @ self.by_column(self._precision) @ slope).sum(0)
        step = newton_step(ties.constant.reshape(1, -1), self._by_constant(moments).reshape(1, -1), curvature[None])
        return replace(self, constant=self.constant + step.reshape(self.constant.shape))

    def _best_slopes(self, stats: Statistics, ties: Ties) -> "Line":
        pooled, size = self._by_state(self._moments(stats)), self.slopes.shape[2]
        used = [*range(size), -1][: size + (not self.memory)]
        square, cross = pooled[:, used][:, :, used], self._residual @ pooled[:, :-1, used]
        numbers = ties.slopes if self.memory else side_by_side(ties.slopes, ties.constant[:, :, None])
        # A free constant can follow the slopes, so those are solved about the origin, where they are well conditioned.
        centred = bool(self.memory) or is_free(ties.constant)
        if not centred:
            raw = np.eye(size + 1)
            raw[:-1, -1] = self.origin
            square, cross = raw @ square @ raw.T, cross @ raw.T
        if is_free(numbers):
            step = solved(square, cross.mT).mT
        else:
            shape = (len(cross), cross[0].size)
            curvature = (self._precision[:, :, None, :, None] * square[:, None, :, None, :]).reshape(*shape, -1)
            step = newton_step(numbers.reshape(shape), (self._precision @ cross).reshape(shape), curvature)
            step = step.reshape(cross.shape)
        rise = 0.0 if self.memory else step[..., -1] - centred * (step[..., :size] @ self.origin)
        return replace(self, constant=self.constant + rise, slopes=self.slopes + step[..., :size])

    def _response(self, pooled: Floats) -> tuple[Floats, Floats, Floats]:
        """Each state's (K, 1) weight, and the (K, D) mean and variance of its responses."""
        size, weight = self.slopes.shape[2], pooled[:, -1, -1:]
        shift, square = ratio(pooled[:, -1, size:-1], weight), ratio(pooled.diagonal(0, 1, 2)[:, size:-1], weight)
        return weight, self.centres[: len(pooled), size:] + shift, square - shift**2

    def _floor(self, pooled: Floats) -> Floats:
        """(D,): the least variance that a state may have."""
        square = ratio(pooled.diagonal(0, 1, 2)[:, self.slopes.shape[2] : -1].sum(0), pooled[:, -1, -1].sum())
        return np.maximum(variance_floor(*self._response(pooled)).max(0), RESOLUTION * square)

    def _best_cov(self, stats: Statistics, numbers: Ints) -> "Line":
        pooled, together = self._by_state(self._moments(stats)), (numbers[:, None] == numbers).astype(float)
        scatter = (together @ self._scatter(pooled).reshape(len(numbers), -1)).reshape(self.cov.shape)
        cov = ratio((scatter + scatter.mT) / 2, (together @ pooled[:, -1, -1])[:, None, None], self.cov)
        floor = self._floor(pooled)
        cov = np.maximum(cov, floor) if len(floor) == 1 else floored_covariance(cov, floor)
        return replace(self, cov=np.where(numbers[:, None, None] < 0, self.cov, cov))

    def collapsed(self, stats: Statistics, ties: Ties) -> Bools:
        """States whose line passes through all their rows, in some direction."""
        pooled, variance = self._by_state(self._moments(stats)), self.cov.diagonal(0, 1, 2)
        (weight, mean, spread), floor = self._response(pooled), self._floor(pooled)
        varies = on_a_point(weight, mean, spread, np.zeros_like(mean))
        found = (varies & (variance < 100 * floor)).any(1)
        if len(floor) > 1:
            found |= on_a_plane(weight, self.cov)
        return found & (ties.cov >= 0)


def mean_of_rows(values: Floats) -> Floats:
    """Of the values that are not missing in each column; zero if there are none."""
    seen = ~np.isnan(values)
    return ratio(np.where(seen, values, 0).sum(0), seen.sum(0))


def rough_line(z: Floats, width: int, weights: Floats) -> Line:
    """Weighted least squares to start a fit from. A little of the whole data keeps an empty state defined."""
    whole, n_states, size = ~np.isnan(z).any(1), weights.shape[1], z.shape[1] - width
    centre = mean_of_rows(z)
    extended = np.pad(z[whole] - centre, ((0, 0), (0, 1)), constant_values=1)
    weights = weights[whole] + 0.5 / max(int(whole.sum()), 1)
    moments = np.stack([extended.T @ (column[:, None] * extended) for column in weights.T])
    constant, cov = np.tile(centre[size:], (n_states, 1)), np.tile(np.eye(width), (n_states, 1, 1))
    line = Line(constant, np.zeros((n_states, width, size)), cov, centre[:size])
    ties = Ties(*(np.arange(a.size).reshape(a.shape) for a in (constant, line.slopes, constant[:, 0])))
    return line.updated(line.statistics([moments]), ties)


def line_features(z: Floats, width: int) -> Floats:
    """The response, and its residuals from one line for all rows: their sign, their size and their tilt."""
    size, line = z.shape[1] - width, rough_line(z, width, np.ones((len(z), 1)))
    noise = z[:, size:] - line.predicted(z[:, :size])[:, 0]
    tilt = np.sign(z[:, : min(size, 3)] - line.origin[:3]) * noise[:, :1]
    return np.concatenate([np.where(np.isnan(noise), np.nan, z[:, size:]), noise, np.abs(noise), tilt], axis=1)
