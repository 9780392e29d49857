"""Running the kernels over data, in blocks short enough to interrupt."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hmmkit.core.arrays import Bools, Floats
from hmmkit.models.continuous.data import Observed
from hmmkit.models.kalman import passes, scores
from hmmkit.models.kalman.plan import (
    CURRENT,
    FINITE,
    FLAT,
    LOST,
    N_SLOTS,
    SEEN,
    STEADY,
    Kind,
    Loadings,
    empty_plan,
    extend,
    workspace,
)
from hmmkit.models.kalman.small import lower_factor, padded, zeros


def block_rows(n: int, p: int, share: int = 1) -> int:
    return int(np.clip(3e8 / share / (n + p + 4) ** 3, 1, 2**17))


def shift(offset: Floats, weights: Floats, inputs: Floats) -> Floats:
    """An equation's known part for each row, or one row for all."""
    return offset + inputs @ weights.T if weights.size else offset[None]


def _loadings(model: Any) -> Loadings:
    def beside(states: Floats, observation: Floats) -> Floats:
        return np.concatenate([padded(states @ observation.T), padded(states)], axis=-1)

    n, p = model.n_states, len(model.observation)
    moves, noise = np.stack([model.transition.T, np.eye(n)]), np.zeros((2, n + p, n))
    noise[0, :n] = lower_factor(model.transition_cov).T
    of_noise, root = beside(noise, model.observation), lower_factor(model.observation_cov)
    of_noise[:, n:, :p] = root.T
    sizes = beside(np.abs(moves), np.abs(model.observation))
    return Loadings(beside(moves, model.observation), sizes, of_noise, not root.diagonal().all())


class Sweep:
    """A filter that takes rows as they come. With `backward` it keeps all that a backward pass needs."""

    def __init__(self, model: Any, n_rows: int, backward: bool = False, leftover: Kind = FINITE) -> None:
        self.model, self.backward, self.leftover = model, backward, leftover
        n, p = self.n, self.p = model.n_states, len(model.observation)
        self.loadings, self.work = _loadings(model), workspace(n, p, backward)
        self.block, self.most_slots = block_rows(n, p), n_rows + 2
        self.plan = empty_plan(min(self.most_slots, 16 + 2**18 // (n + p + 4) ** 2), n, p, backward)
        self.plan.factor[0] = padded(lower_factor(model.start_cov).T + np.diag(model.diffuse))
        self.plan.kinds[0], self.plan.follow[0] = np.where(model.diffuse, FLAT, FINITE), -1
        self.cursor, self.scratch = np.array([1, 0, -1, 0]), zeros(4, max(n, p))
        self.equations = padded(model.transition.T), padded(model.observation.T), padded(model.start_mean[None])

    def blocks(self, observed: Observed, logliks: Floats, with_means: bool) -> Iterator[tuple[slice, passes.Rows]]:
        """Filter the rows. Unless the sweep is `backward`, a block's slots last only until the next is asked for."""
        model, size, begin = self.model, len(observed.y), 0
        means = np.empty((size * with_means, self.n))
        innovations = np.empty((size * self.backward, self.p))
        self.rows = passes.Rows(observed.y, observed.first, np.empty(size, np.int64), means, innovations)
        while begin < size:
            rows = self._rows(begin, min(begin + self.block, size))
            done = extend(self.loadings, self.plan, self.work, self.cursor, *rows[:3], self.leftover)
            span = slice(begin, begin + done)
            if done:
                drift = shift(model.transition_offset, model.transition_input, observed.inputs[span])
                bias = shift(model.observation_offset, model.observation_input, observed.inputs[span])
                system, block = passes.Means(*self.equations, padded(drift), padded(bias)), self._rows(begin, span.stop)
                passes.forward(system, self.plan, block, logliks[span], self.scratch)
                yield span, block
            if done < len(rows.y):
                self._make_room(size / (begin + done))
            begin += done

    def run(self, observed: Observed) -> Floats:
        """Each row's log-likelihood."""
        logliks = np.empty(len(observed.y))
        for _ in self.blocks(observed, logliks, self.backward):
            pass
        return logliks

    def _rows(self, begin: int, end: int) -> passes.Rows:
        y, first, *rest = self.rows
        return passes.Rows(y[begin:end], first[begin : end + 1], *(array[begin:end] for array in rest))

    def _make_room(self, pace: float) -> None:
        """`pace` is the number of rows over the number done."""
        used = self.cursor[N_SLOTS]
        if self.backward:
            larger = empty_plan(min(int(used * max(2, min(1.1 * pace, 64))), self.most_slots), self.n, self.p, True)
            for new, old in zip(larger, self.plan, strict=True):
                new[:used] = old
            self.plan = larger
            return
        self.restore(self.saved())

    def saved(self) -> tuple[Any, ...]:
        """All that the next row needs."""
        slot = self.cursor[CURRENT]
        return self.plan.factor[slot].copy(), self.plan.kinds[slot].copy(), self.scratch.copy()

    def restore(self, saved: tuple[Any, ...]) -> None:
        """Go on from a saved row, with every slot free again but that row's and the start's."""
        self.plan.factor[1], self.plan.kinds[1], self.scratch = saved
        self.plan.follow[:2] = -1
        self.cursor[[N_SLOTS, CURRENT, STEADY]] = 2, 1, -1

    def _backwards(self, block: int | None = None) -> Iterator[tuple[slice, passes.Rows]]:
        size, block = len(self.rows.y), block or self.block
        for begin in reversed(range(0, size, block)):
            yield slice(begin, min(begin + block, size)), self._rows(begin, min(begin + block, size))

    def filtered_covariances(self, slots: Any) -> Floats:
        low = slots.min()
        span = slice(low, slots.max() + 1)
        factor, flat = self.plan.factor[span, :, : self.n], self.plan.kinds[span] == FLAT
        covs = factor.mT @ factor
        if flat.any():
            mark_unknown(covs, ((factor != 0) & flat[:, :, None]).any(1))
        return covs.take(slots - low, axis=0)

    def last(self) -> tuple[Floats, Floats]:
        """The filtered mean and covariance at the latest row."""
        return self.scratch[0, : self.n].copy(), self.filtered_covariances(self.cursor[[CURRENT]])[0]

    def smoothed_means(self) -> Floats:
        scratch = zeros(4, self.n)
        for _, rows in self._backwards():
            passes.smooth_means(self.plan, rows, scratch)
        return self.rows.means

    def smoothed_covariances(self) -> Floats:
        covs, scratch = np.empty((len(self.rows.y), self.n, self.n)), zeros(4, self.n, self.n)
        for span, rows in self._backwards():
            passes.smooth_covariances(self.plan, rows, self.leftover, covs[span], scratch)
        return covs

    def unknown(self, observed: Observed) -> Bools | None:
        """(T, n): the states that even all the rows leave diffuse. None if there are none."""
        if not (self.cursor[LOST] or (self.plan.kinds[self.rows.slots[observed.first[1:]]] == FLAT).any()):
            return None
        flat = Sweep(self.model, len(observed.y), True, FLAT)
        flat.run(observed)
        used = slice(1, flat.cursor[N_SLOTS])
        before = (flat.plan.factor[used, :, : self.n] ** 2 * (flat.plan.kinds[used] == FLAT)[:, :, None]).sum(1)
        unknown = flat.smoothed_covariances().diagonal(0, 1, 2) > 1e-12 * before[flat.rows.slots - 1]
        return unknown if unknown.any() else None

    def deviations(self, count: int, rng: np.random.Generator) -> Floats:
        """(T, count, n) draws from the smoothed law, less its mean."""
        draws, scratch = np.empty((len(self.rows.y), count, self.n)), zeros(2, count, self.n)
        following = np.append(self.rows.slots[1:], self.rows.slots[0])
        for span, rows in self._backwards(max(1, min(self.block, 2**22 // (count * self.n)))):
            rng.standard_normal(out=draws[span])
            roots = lower_factor(self.plan.spread[following[span], :, : self.n])
            passes.sample_backward(self.plan, rows, roots, draws[span], scratch)
        return draws

    def residuals(self) -> Floats:
        """(T, p) standardised innovations, NaN for values that the likelihood does not score."""
        errors = np.empty(self.rows.y.shape)
        for span, rows in self._backwards():
            whitened = np.einsum("tj,tji->ti", rows.innovations, self.plan.whiten[rows.slots, :, : self.p])
            errors[span] = np.where(self.plan.roles[rows.slots] == SEEN, whitened, np.nan)
        return errors

    def scores(self, weights: Floats) -> tuple[Floats, Floats, scores.Sums]:
        """Each row's r for the states and for the values, and the sums, as `scores` defines them."""
        n, p, transition, observation = self.n, self.p, self.model.transition, self.model.observation
        system = scores.Both(padded(transition), self.equations[0], padded(observation), self.equations[1])
        sums = scores.Sums(zeros(2, n, n), zeros(2, n, n), zeros(n, n), zeros(p, p), zeros(p, n))
        shapes = (scores.N_SQUARE, n, n), (2, p, n), (3, p, p), (n, p), (2, 1, n), (1, p)
        scratch = scores.Scratch(*(zeros(*shape) for shape in shapes))
        scratch.square[scores.IDENTITY, :, :n] = np.eye(n)
        slopes = np.empty((len(weights), n))
        for span, rows in self._backwards():
            scores.score(system, self.plan, rows, weights[span], slopes[span], sums, scratch)
        sizes = n, n, n, p, n
        return slopes, self.rows.innovations, scores.Sums(*(a[..., :k] for a, k in zip(sums, sizes, strict=True)))


def mark_unknown(covs: Floats, unknown: Bools) -> None:
    """A state that is still diffuse has an infinite variance, and no covariance with any other."""
    covs[unknown[:, :, None] | unknown[:, None, :]] = np.nan
    rows, states = np.nonzero(unknown)
    covs[rows, states, states] = np.inf
