"""Running the kernels over one tile at a time, in blocks short enough to interrupt."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.models.continuous.data import Observed
from hmmkit.models.kalman import passes, scores
from hmmkit.models.kalman.cells import numbers, zeros
from hmmkit.models.kalman.passes import BEGIN, END, Found, Tile
from hmmkit.models.kalman.plan import CURRENT, N_SLOTS, Plan, empty_plan, workspace
from hmmkit.models.kalman.small import lower_factor
from hmmkit.models.kalman.system import FLAT, ROLE, System

NOTHING = np.empty((0, 2))
# The bytes of a plan that is not kept, which are used again and again, and the first two sizes of one that is.
RING_BYTES, FIRST_BYTES, SECOND_BYTES = 2**19, 2**21, 2**28


def block_rows(n: int, p: int, share: int = 1) -> int:
    return int(min(max(3e8 / share / (n + p + 4) ** 3, 1), 2**17))


def step_bytes(system: System) -> int:
    return (system.p + 2 * system.n + 5) * system.sources[0, 0].nbytes


class Later(NamedTuple):
    """What the rows after a tile say about its first lane."""

    mean: Floats  # (n,): that of the last sources
    cov: Floats  # (n, n)
    slope: Floats  # (p + n,): the next row's r, and then the first two parts of its table, as in `scores`
    curve: Floats
    response: Floats


class Sweep:
    """A filter and its working memory. If the system is `backward`, it keeps all that a backward pass needs."""

    def __init__(self, system: System, n_steps: int) -> None:
        self.system, self.lanes, n, p = system, numbers(system.start).shape[-1], system.n, system.p
        self.joint, self.block = system.of_state.shape[2], block_rows(n, p)
        self.backward, self.work = system.sources.shape[2] > self.joint, workspace(system, self.lanes)
        slots = 3 + min(n_steps, (FIRST_BYTES if self.backward else RING_BYTES) // step_bytes(system))
        self.plan = empty_plan(system, slots, self.lanes, self.backward)
        self.track, self.squares = self._zeros(1, 2, self.joint), self._zeros(6, n, n)

    def _zeros(self, *shape: int) -> Any:
        return zeros(*shape, lanes=self.lanes)

    def filter(
        self, observed: Observed, pieces: Ints, found: Found, weights: Floats = NOTHING, carries_on: bool = False
    ) -> None:
        starts, lengths = np.zeros(len(pieces) + 1, np.int64), pieces[:, :, END] - pieces[:, :, BEGIN]
        starts[1:] = lengths if lengths.size == 1 else lengths.max(1).cumsum()
        size, t = int(starts[-1]), 0
        if self.backward and len(self.track) < size:
            self.track = self._zeros(size, 2, self.joint)
        if self.backward and 4 * self.plan.cursor[N_SLOTS] > size:
            self._forget(1)
        rows = read_only(observed.y), read_only(observed.inputs), read_only(weights)
        slots = np.empty(len(self.track), np.int64)
        tile = self.tile = Tile(*rows, pieces, starts, slots, self.track, carries_on, False)
        while t < size:
            end = min(t + self.block, size)
            t = passes.forward(self.system, self.plan, self.work, tile, found, self.squares, t, end)
            if t < end:
                most = max(8 * len(self.plan.steps), SECOND_BYTES // step_bytes(self.system))
                self.plan = self._larger(min(size - t + size // 4, most))

    def _forget(self, kept: int) -> None:
        self.plan.follow[:kept], self.plan.cursor[N_SLOTS] = -1, kept

    def _larger(self, more: int) -> Plan:
        larger = empty_plan(self.system, len(self.plan.steps) + more, self.lanes, True)
        for new, old in zip(larger, self.plan, strict=True):
            new[: len(old)] = old
        return larger

    def saved(self) -> tuple[Any, ...]:
        """All that the next row needs."""
        return self.plan.steps[self.plan.cursor[CURRENT]].copy(), self.work.given.copy()

    def latest(self) -> tuple[Floats, Floats] | None:
        """The mean and the factor that the first lane has reached. None while some state is diffuse."""
        n, p = self.system.n, self.system.p
        step = numbers(self.plan.steps)[self.plan.cursor[CURRENT], p:, self.joint - n : self.joint, 0]
        return None if step[n + ROLE].max() >= FLAT else (numbers(self.work.given)[0, :n, 0], step[:n])

    def restore(self, saved: tuple[Any, ...]) -> None:
        self.plan.steps[1], self.work.given[:] = saved
        self.plan.cursor[CURRENT] = 1
        self._forget(2)

    def _backwards(self, block: int | None = None) -> Iterator[tuple[int, int]]:
        size, block = int(self.tile.starts[-1]), block or self.block
        return ((begin, min(begin + block, size)) for begin in reversed(range(0, size, block)))

    def smooth(self, found: Found, later: Later | None = None) -> Floats:
        """Returns (2, n, n): the covariances, summed under each of the weights."""
        n, rows = self.system.n, self._zeros(3, self.system.n + 2)
        numbers(self.squares)[4:] = 0
        if later:
            numbers(rows)[0, :n, 0], numbers(self.squares)[0, :, :n, 0] = later.mean, later.cov
            self.tile = self.tile._replace(followed=True)
        for span in self._backwards():
            passes.smooth(self.system, self.plan, self.tile, found, self.squares, rows, *span)
        return numbers(self.squares)[4:, :, :n].sum(-1)

    def score(self, found: Found, later: Later | None = None) -> list[Floats]:
        """The sums that `scores` defines: N for first rows and for others, and the moves' and values' Stein terms."""
        n, p, joint, padded = self.system.n, self.system.p, self.joint, self.squares.shape[2]
        table, stein = (p + n, joint + 2 * padded), (p + n, n)
        shapes = table, (n, joint + n), (2, n, n), stein, (4, p + n)
        work = scores.Scratch(*(self._zeros(*shape) for shape in shapes))
        sums = scores.Sums(self._zeros(2, *table), self._zeros(*stein))
        if later:
            numbers(work.slopes)[0, : p + n, 0] = later.slope
            numbers(work.table)[:, joint - p - n : joint + n, 0] = np.hstack([later.curve, later.response])
        for span in self._backwards():
            scores.score(self.system, self.plan, self.tile, found, work, sums, *span)
        tables, steins = (numbers(each).sum(-1) for each in sums)
        return [tables[:, :, joint - n - p : joint], steins[:, :n], tables[:, :p, joint + padded :][..., :n].sum(0)]

    def deviations(self, ends: Any, count: int, rng: np.random.Generator) -> Floats:
        """(T, count, n) draws from the smoothed law, less its mean, after a filter of all the rows in one lane."""
        n, slots = self.system.n, self.tile.slots
        draws, scratch, following = np.empty((len(slots), count, n)), zeros(2, count, n), np.roll(slots, -1)
        for span in self._backwards(max(1, min(self.block, 2**22 // (count * n)))):
            rows = slice(*span)
            rng.standard_normal(out=draws[rows])
            roots = lower_factor(self.plan.spread[following[rows], :, :n])
            passes.sample_backward(self.system, self.plan, slots[rows], ends[rows], roots, draws[rows], scratch)
        return draws
